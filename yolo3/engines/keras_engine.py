"""The engine that runs the Keras model: the reference in float32, and the default on a GPU."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from yolo3.arrays import Floats, Pixels, SizeHW
from yolo3.decode import OBJECTNESS, Candidates, Head, Tensor, to_logit
from yolo3.engines.interface import Engine
from yolo3.errors import Yolo3Error
from yolo3.model.base import AbstractModel
from yolo3.model.keras_builder import DTYPE_POLICIES
from yolo3.runtime.backend import device_scope, has_gpu, keras, precision_scope
from yolo3.runtime.devices import create_data_parallel
from yolo3.runtime.workarounds import get_min_cpu_batch_size

ops = keras.ops

GPU_BATCH_SIZE = 16
INITIAL_TOP_K = 256  # the anchors of each head that are copied from the GPU, until more pass the threshold
_TOP_K_GROWTH_FACTOR = 8  # large, since each value of k costs a compilation

type _OutputTransform = Callable[[list[Tensor]], Any]


class ForkedProcessError(Yolo3Error):
    """The Keras engine is used in a process that was forked after its creation."""

    def __init__(self) -> None:
        super().__init__(
            "Keras cannot run in a forked process; use multiprocessing's 'spawn' or 'forkserver'"
        )


class KerasEngine(Engine):
    """Runs the Keras model `network` on the CPU, on a GPU, or on the devices of `distribution`."""

    name = "keras"
    concurrency = 3  # One call runs while the others preprocess and postprocess.

    def __init__(self, network: Any, precision: str, on_gpu: bool, distribution: Any = None) -> None:
        self.network = network
        self.precision = precision
        self._on_gpu = on_gpu
        self._distribution = distribution
        self._device_count = distribution.device_mesh.devices.size if distribution else 1
        self.batch_size = self._device_count * (GPU_BATCH_SIZE if on_gpu else 1)
        self._min_batch_size = 1 if on_gpu else get_min_cpu_batch_size()
        self._programs_by_name: dict[str, Any] = {}
        self._first_input_hw: SizeHW | None = None
        self._top_k = INITIAL_TOP_K
        self._lock = threading.Lock()
        self._process_id = os.getpid()

    @classmethod
    def open(cls, model: AbstractModel, precision: str, gpu_num: int) -> KerasEngine:
        """Build `model` on up to `gpu_num` GPUs. The `precision` "auto" is f16 there, and f32 on the CPU."""
        distribution = create_data_parallel(gpu_num) if gpu_num > 1 else None
        on_gpu = gpu_num > 0 and has_gpu()
        if precision == "auto":
            precision = "f16" if on_gpu else "f32"
        with device_scope(on_gpu, distribution):
            return cls(model.to_keras(DTYPE_POLICIES[precision]), precision, on_gpu, distribution)

    def accepts_shape(self, input_hw: SizeHW) -> bool:
        """Accept only the first shape on a GPU, where each one costs a compilation and splits batches."""
        self._first_input_hw = self._first_input_hw or input_hw
        return not self._on_gpu or input_hw == self._first_input_hw

    def run(self, images: Pixels, *, throughput: bool = False) -> list[Floats]:
        return self._predict("all logits", lambda outputs: outputs, images, throughput)

    def find_candidates(
        self, images: Pixels, heads: Sequence[Head], threshold: float, *, throughput: bool = False
    ) -> list[list[Candidates]]:
        """Copy only the top-k anchors by objectness from a GPU, since an image has megabytes of logits."""
        if not self._on_gpu:
            return super().find_candidates(images, heads, threshold, throughput=throughput)
        while True:
            k = self._top_k
            transform = functools.partial(_select_top_anchors_by_head, heads=heads, k=k)
            selections = self._predict(f"top {k}", transform, images, throughput)
            if all(_contains_all_candidates(logits, k, threshold) for _, _, logits in selections):
                break
            # The larger k is kept, since later batches will be similar.
            self._top_k = max(self._top_k, k * _TOP_K_GROWTH_FACTOR)
        return [
            [
                Candidates(tuple(grid_hw[index].tolist()), positions[index], logits[index])
                for grid_hw, positions, logits in selections
            ]
            for index in range(len(images))
        ]

    def _predict(self, name: str, transform: _OutputTransform, images: Pixels, throughput: bool) -> Any:
        """Return `transform` of the network's outputs for `images`. The program is cached under `name`."""
        if os.getpid() != self._process_id:  # The backend would wait for threads that only the parent has.
            raise ForkedProcessError
        batch = self._pad_batch(images, throughput)
        with self._lock, device_scope(self._on_gpu, self._distribution), precision_scope(self.precision):
            if name not in self._programs_by_name:
                program = _InferenceProgram(self.network, transform)
                if keras.backend.backend() == "tensorflow":
                    program.jit_compile = self._on_gpu  # XLA is slower on a CPU.
                self._programs_by_name[name] = program
            outputs = self._programs_by_name[name].predict_on_batch(batch)
        return keras.tree.map_structure(lambda array: array[: len(images)], outputs)

    def _pad_batch(self, images: Pixels, throughput: bool) -> Pixels:
        """Return `images` with blank ones appended, since XLA compiles for each batch size."""
        multiple = self.batch_size if throughput else self._device_count
        padding_count = max(-len(images) % multiple, self._min_batch_size - len(images))
        return np.pad(images, [(0, padding_count), (0, 0), (0, 0), (0, 0)]) if padding_count else images


class _InferenceProgram(keras.Model):  # type: ignore[misc]
    """The computation on the device: scaling the uint8 images, `network`, and then `transform`."""

    def __init__(self, network: Any, transform: _OutputTransform) -> None:
        super().__init__(name="program", dtype="float32")
        self.network = network
        self.transform = transform
        self.built = True

    def call(self, images: Tensor) -> Any:
        return self.transform(keras.tree.flatten(self.network(ops.cast(images, "float32") / 255)))


def _select_top_anchors_by_head(
    outputs: list[Tensor], heads: Sequence[Head], k: int
) -> list[tuple[Tensor, Tensor, Tensor]]:
    return [_select_top_anchors(output, head, k) for output, head in zip(outputs, heads, strict=True)]


def _select_top_anchors(output: Tensor, head: Head, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the fields of `Candidates` for the `k` anchors with the highest objectness in each image.

    Their shapes are (B, 2), (B, k) and (B, k, 5 + C), with a smaller k if the head has fewer anchors.
    """
    batch_size, row_count, column_count, _ = ops.shape(output)
    logits = ops.reshape(output, (batch_size, -1, 5 + head.classes))
    anchor_count = row_count * column_count * len(head.mask)
    k = min(anchor_count, k) if isinstance(anchor_count, int) else ops.minimum(anchor_count, k)
    _, positions = ops.top_k(logits[..., OBJECTNESS], k)
    positions = ops.sort(positions)  # so that equal scores have the same order as on a CPU
    grid_hw = ops.broadcast_to(ops.stack([row_count, column_count]), (batch_size, 2))
    return grid_hw, positions, ops.take_along_axis(logits, positions[..., None], axis=1)


def _contains_all_candidates(top_logits: Floats, k: int, threshold: float) -> bool:
    """Return whether no anchor outside the top `k` of any image can reach `threshold`."""
    if top_logits.shape[1] < k:
        return True
    return bool((top_logits[..., OBJECTNESS].min(axis=1) < to_logit(threshold)).all())
