"""The Keras side of training: the network, its loss and its optimizer."""

import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from yolo3.decode import Tensor
from yolo3.engines import Engine, open_engine
from yolo3.engines.keras_engine import KerasEngine
from yolo3.errors import Yolo3Error
from yolo3.model.architecture import Weights, get_conv_name, get_norm_name
from yolo3.model.base import Model
from yolo3.model.keras_builder import DTYPE_POLICIES, get_weights, set_weights
from yolo3.runtime.backend import device_scope, has_gpu, keras
from yolo3.runtime.workarounds import use_cpu_kernels
from yolo3.training.checkpoint import TrainingState
from yolo3.training.config import Recipe
from yolo3.training.data_loader import Batch
from yolo3.training.distributed import Cluster, WorkerLostError
from yolo3.training.task import TaskLoss

_MIN_STEPS_FOR_XLA = 300  # a shorter run does not recover the compilation time

# JAX has one exception class for all runtime failures, so only the status in its text tells them apart.
_OUT_OF_MEMORY_STATUS = re.compile("MemoryError|ResourceExhausted|RESOURCE_EXHAUSTED")
_FAILED_COLLECTIVE_STATUS = re.compile("gloo|nccl|UNAVAILABLE", re.IGNORECASE)


class TrainStep:
    """Holds the network and its optimizer on the devices, and runs one optimizer step at a time."""

    def __init__(self, state: TrainingState, loss: TaskLoss, total_steps: int, cluster: Cluster) -> None:
        recipe = state.job.recipe
        self._cluster = cluster
        self._precision = state.job.precision
        self._distribution = cluster.create_distribution()
        self._on_gpu = cluster.gpu_num > 0 and has_gpu()
        self._gpu_engine: KerasEngine | None = None
        keras.utils.set_random_seed(recipe.seed)  # for dropout
        with self._enter_device_scope():
            self._network = self._build_network(state.model, recipe)
            self._adam = keras.optimizers.AdamW(recipe.peak_lr, weight_decay=recipe.weight_decay)
            self._adam.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
            optimizer = self._adam
            if self._precision == "f16":
                optimizer = keras.optimizers.LossScaleOptimizer(self._adam)
            use_xla = keras.backend.backend() == "jax" or (self._on_gpu and total_steps >= _MIN_STEPS_FOR_XLA)
            self._model = _NetworkWithLoss(self._network, loss)
            self._model.compile(optimizer, jit_compile=use_xla, auto_scale_loss=False)
            optimizer.build(self._model.trainable_variables)
            if state.optimizer_state:
                self._restore_optimizer_state(state.optimizer_state)

    def upload_batch(self, batch: Batch) -> Batch:
        """Copy `batch` to this worker's first device. A thread calls this while the previous step runs."""
        with nullcontext() if self._distribution else device_scope(self._on_gpu):
            return Batch(*keras.tree.map_structure(keras.ops.convert_to_tensor, tuple(batch)))

    def run(self, batch: Batch, learning_rate: float) -> dict[str, float]:
        """Take an optimizer step on this worker's `batch`, and return the global batch's loss terms."""
        try:
            with self._enter_device_scope():
                self._adam.learning_rate = learning_rate
                logs = self._model.train_on_batch(batch.images, batch.targets, return_dict=True)
        except Exception as error:
            if _OUT_OF_MEMORY_STATUS.search(repr(error)):
                raise Yolo3Error(
                    f"out of memory with {len(batch.images)} images; lower `batch` or `size_hw`"
                ) from error
            if self._cluster.workers > 1 and _FAILED_COLLECTIVE_STATUS.search(repr(error)):
                raise WorkerLostError(self._cluster.join_timeout) from error
            raise
        return {tracker.name: float(logs[tracker.name]) for tracker in self._model.term_trackers}

    def get_weights(self) -> Weights:
        return get_weights(self._network)

    def get_optimizer_state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._state_variables]

    def open_validation_engine(self, model: Model) -> Engine:
        """Return an engine for `model`, which holds the current weights.

        A CPU uses OpenVINO. A GPU runs the live network, or a local copy if that is spread over devices.
        """
        if not self._on_gpu:
            return open_engine(model, "openvino")
        if self._gpu_engine is None:
            network = self._network
            if self._distribution:
                with device_scope(self._on_gpu):
                    network = model.to_keras(DTYPE_POLICIES[self._precision])
            self._gpu_engine = KerasEngine(network, self._precision, self._on_gpu)
        elif self._distribution:
            set_weights(self._gpu_engine.network, model.weights)
        return self._gpu_engine

    def _build_network(self, model: Model, recipe: Recipe) -> Any:
        """Return `model` as a Keras network whose first `recipe.freeze` convolutions are frozen."""
        network = model.spec.to_keras(model.weights, DTYPE_POLICIES[self._precision])
        frozen_indices = model.architecture.conv_indices[: recipe.freeze]
        frozen_convs_by_norm = {get_norm_name(index): get_conv_name(index) for index in frozen_indices}
        frozen_names = {*frozen_convs_by_norm, *frozen_convs_by_norm.values()}
        for layer in network.layers:
            layer.trainable = layer.name not in frozen_names
        if keras.backend.backend() == "tensorflow" and not self._on_gpu:
            use_cpu_kernels(network, frozen_convs_by_norm)
        return network

    def _restore_optimizer_state(self, arrays: list[np.ndarray]) -> None:
        """Assign `arrays` to the optimizer's variables.

        In f16, the loss scale's scalars come first. They are skipped if the run has changed its precision.
        """
        variables = self._state_variables
        if len(arrays) != len(variables):
            variables = variables[-(len(self._adam.variables) + len(self._seed_variables)) :]
        skipped_arrays = arrays[: -len(variables)]
        arrays = arrays[-len(variables) :]
        shapes_match = [array.shape for array in arrays] == [variable.shape for variable in variables]
        if not shapes_match or any(array.ndim for array in skipped_arrays):
            raise Yolo3Error("the checkpoint's optimizer state does not match recipe.json; was that edited?")
        for variable, array in zip(variables, arrays, strict=True):
            variable.assign(array)

    def _enter_device_scope(self) -> AbstractContextManager[object]:
        return device_scope(self._on_gpu, self._distribution)

    @property
    def _state_variables(self) -> list[Any]:
        return [*self._model.optimizer.variables, *self._seed_variables]

    @property
    def _seed_variables(self) -> list[Any]:
        """The random state of the dropout layers."""
        return [variable for variable in self._network.variables if variable.name == "seed_generator_state"]


class _NetworkWithLoss(keras.Model):  # type: ignore[misc]
    """Takes uint8 images, and tracks each term of the loss."""

    def __init__(self, network: Any, loss: TaskLoss) -> None:
        super().__init__(name="with_loss", dtype="float32")
        self.network = network
        self.compute_terms = loss.compute_terms
        self.term_trackers = [keras.metrics.Mean(name) for name in loss.term_names]
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.network(keras.ops.cast(images, "float32") / 255, training=training)

    def compute_loss(
        self, x: Tensor = None, y: Tensor = None, y_pred: Tensor = None, *_: Any, **__: Any
    ) -> Tensor:
        terms = self.compute_terms(keras.tree.flatten(y_pred), y)
        for tracker, term in zip(self.term_trackers, terms, strict=True):
            tracker.update_state(term)
        return sum(terms)
