"""The interface that all models share, and the model whose weights are in memory.

Models on disk are in `yolo3/formats/stored.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from yolo3.arrays import SizeHW
from yolo3.errors import Yolo3Error
from yolo3.model.architecture import Architecture, Weights
from yolo3.model.spec import ModelSpec


@dataclass(frozen=True, eq=False)
class AbstractModel(ABC):
    """A model that an engine can run, whether it is in memory or on disk."""

    spec: ModelSpec

    @abstractmethod
    def load(self) -> Model:
        """Return the model with its weights in memory. Raise `Yolo3Error` if any is NaN or infinite."""

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a digest that differs for another model, and for this one after further training."""

    @abstractmethod
    def make_error(self, cause: str) -> Yolo3Error:
        """Return an error with `cause` that names this model."""

    @property
    def files(self) -> list[Path]:
        """Return the files that the model was read from, which no output may replace."""
        return []

    @property
    def has_fixed_size(self) -> bool:
        """Return whether the model takes only the input size in its spec."""
        return self.spec.FIXED_SIZE

    def resolve_input_size(self, requested_hw: SizeHW | None) -> SizeHW:
        """Return `requested_hw`, or the model's input size if that is None. Raise if it is unsupported."""
        architecture = self.spec.architecture
        if self.has_fixed_size and requested_hw not in (None, architecture.input_hw):
            height, width = architecture.input_hw
            raise self.make_error(f"takes one input size, {width}x{height}")
        input_hw = (int(requested_hw[0]), int(requested_hw[1])) if requested_hw else architecture.input_hw
        return architecture.check_input_size(input_hw)

    def with_spec(self, spec: ModelSpec) -> Self:
        """Return a copy with `spec`, which must describe the same weights."""
        return replace(self, spec=spec)

    def with_input_size(self, input_hw: SizeHW) -> Self:
        """Return a copy whose default input size is `input_hw`."""
        architecture = replace(self.spec.architecture, input_hw=self.resolve_input_size(input_hw))
        return self.with_spec(replace(self.spec, architecture=architecture))

    def require_command(self, command: str) -> None:
        """Raise unless `command`, which is "detect" or "segment", can run this model."""
        if not self.spec.class_count:
            raise self.make_error(f"this is a backbone with no [yolo] heads, so it cannot {command}")
        if command != self.spec.COMMAND:
            raise self.make_error(f"this model cannot {command}; it is for: yolo3 {self.spec.COMMAND}")
        channels = self.spec.architecture.channels
        if channels not in (1, 3):
            raise self.make_error(f"takes {channels} channels, but images have 1 or 3")

    def to_keras(self, policy: str = "float32") -> Any:
        """Return the network as a Keras model with its weights, in the dtype `policy`."""
        return self.spec.to_keras(self.load().weights, policy)

    def to_openvino(self) -> Any:
        """Return the network as an OpenVINO graph, which the caller may modify."""
        return self.spec.to_openvino(dict(self.load().weights))  # a copy, since the builder empties it

    def _require_finite(self, weights: Weights) -> None:
        for name, arrays in weights.items():
            if not np.isfinite([(array.min(), array.max()) for array in arrays]).all():
                raise self.make_error(
                    f"layer {name} holds NaN or infinite weights; "
                    "its training diverged, or the file is corrupt"
                )


@dataclass(frozen=True, eq=False)
class Model(AbstractModel):
    """A spec with its weights in memory. Until it is run or saved, `weights` may omit layers."""

    weights: Weights

    @property
    def architecture(self) -> Architecture:
        return self.spec.architecture

    def load(self) -> Model:
        self._require_finite(self.weights)
        return self

    def compute_fingerprint(self) -> str:
        digest = xxhash.xxh3_64(self.spec.to_json().encode())
        for name in self.spec.weight_shapes:
            for array in self.weights[name]:
                digest.update(array.tobytes())
        return digest.hexdigest()

    def make_error(self, cause: str) -> Yolo3Error:
        return Yolo3Error(f"the model in memory: {cause}")
