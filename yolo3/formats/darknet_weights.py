"""Darknet's weights files: a short header, then each convolution's float32 arrays in order."""

import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolo3.errors import InvalidFileError
from yolo3.model.architecture import DARKNET_EPSILON, Architecture, Weights, get_conv_name, get_norm_name
from yolo3.model.spec import ModelSpec

_VERSION_STRUCT = struct.Struct("<3i")
_WEIGHT_DTYPE = np.dtype("<f4")


class WeightCountError(InvalidFileError):
    """The file at `path` holds `stored_count` weights, but its cfg needs `expected_count`."""

    def __init__(self, path: Path, stored_count: int, expected_count: int, cfg_name: str, hint: str) -> None:
        super().__init__(
            path, f"holds {stored_count:,} weights, but {cfg_name} needs {expected_count:,}. {hint}"
        )
        self.stored_count = stored_count
        self.expected_count = expected_count


@dataclass(frozen=True)
class WeightsHeader:
    """Darknet's version, followed by the number of images seen, which has 8 bytes from version 0.2 on."""

    version: tuple[int, int, int]

    @property
    def byte_count(self) -> int:
        major, minor, _ = self.version
        return _VERSION_STRUCT.size + (8 if major * 10 + minor >= 2 else 4)


def read_header(path: Path) -> WeightsHeader:
    """Return the header of the weights at `path`. The error for a failed download says what the file is."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.lstrip().startswith((b"<", b"\xef\xbb\xbf<")):
        raise InvalidFileError(path, "this is a web page, not weights; the download failed")
    if start.startswith(b"version https://git-lfs"):
        raise InvalidFileError(path, "this is a Git LFS pointer, not weights; run git lfs pull")
    if len(start) < 16 or not all(0 <= number < 1000 for number in _VERSION_STRUCT.unpack_from(start)):
        raise InvalidFileError(
            path, f"not a Darknet weights file ({path.stat().st_size:,} bytes, with no valid header)"
        )
    return WeightsHeader(_VERSION_STRUCT.unpack_from(start))


def count_stored_weights(path: Path) -> float:
    """Return the number of weights in the file at `path`. It may be fractional if the file is truncated."""
    return (path.stat().st_size - read_header(path).byte_count) / _WEIGHT_DTYPE.itemsize


def check_weight_count(path: Path, architecture: Architecture, cfg_name: str) -> None:
    """Raise `WeightCountError`, with the likely cause, unless the size of `path` fits `architecture`."""
    stored_count = count_stored_weights(path)
    if stored_count != architecture.parameter_count:
        hint = _describe_count_mismatch(path, stored_count, architecture)
        raise WeightCountError(path, int(stored_count), architecture.parameter_count, cfg_name, hint)


def find_backbone(path: Path, architecture: Architecture) -> Architecture | None:
    """Return the first layers of `architecture` if the file at `path` holds exactly those, and no head."""
    stored_count = count_stored_weights(path)
    if not architecture.heads:
        return None
    weight_count = 0
    for index in range(architecture.head_indices[0] - 1):
        weight_count += _count_layer_weights(architecture, get_conv_name(index))
        weight_count += _count_layer_weights(architecture, get_norm_name(index))
        if weight_count == stored_count > 0:
            return replace(architecture, layers=architecture.layers[: index + 1])
    return None


def read_spec_weights(path: Path, spec: ModelSpec) -> Weights:
    """Return the weights for `spec`. This is `read_weights` in the form that `StoredWeights` calls."""
    return read_weights(path, spec.architecture)


def read_weights(path: Path, architecture: Architecture) -> Weights:
    """Return the weights for `architecture` from the file at `path`, whose size the caller has checked."""
    weights: Weights = {}
    with path.open("rb") as file:
        file.seek(read_header(path).byte_count)
        for index in architecture.conv_indices:
            kernel_shape = architecture.weight_shapes[get_conv_name(index)][0]
            height, width, input_channels, filters = kernel_shape
            has_batch_norm = get_norm_name(index) in architecture.weight_shapes
            vectors = [np.fromfile(file, _WEIGHT_DTYPE, filters) for _ in range(4 if has_batch_norm else 1)]
            values = np.fromfile(file, _WEIGHT_DTYPE, math.prod(kernel_shape))
            kernel = values.reshape(filters, input_channels, height, width).transpose(2, 3, 1, 0)
            if has_batch_norm:
                biases, scales, means, variances = vectors
                weights[get_conv_name(index)] = [kernel]
                weights[get_norm_name(index)] = [scales, biases, means, variances]
            else:
                weights[get_conv_name(index)] = [kernel, *vectors]
    return weights


def write_weights(
    path: Path, architecture: Architecture, weights: Weights, version: tuple[int, int, int]
) -> None:
    """Write `weights` to `path`, under a header with Darknet's `version` and 0 images seen."""
    with path.open("wb") as file:
        file.write(_VERSION_STRUCT.pack(*version).ljust(WeightsHeader(version).byte_count, b"\0"))
        for index in architecture.conv_indices:
            kernel, *vectors = weights[get_conv_name(index)]
            if get_norm_name(index) in weights:
                scales, biases, means, variances = weights[get_norm_name(index)]
                # A cfg cannot state the epsilon, so the difference is added to the variances.
                if architecture.epsilon != DARKNET_EPSILON:
                    variances = variances + (architecture.epsilon - DARKNET_EPSILON)
                vectors = [biases, scales, means, variances]
            for array in [*vectors, kernel.transpose(3, 2, 0, 1)]:
                file.write(np.ascontiguousarray(array, _WEIGHT_DTYPE).data)


def _count_layer_weights(architecture: Architecture, layer_name: str) -> int:
    return sum(map(math.prod, architecture.weight_shapes.get(layer_name, [])))


def _describe_count_mismatch(path: Path, stored_count: float, architecture: Architecture) -> str:
    head_weight_count = sum(
        _count_layer_weights(architecture, get_conv_name(index - 1)) for index in architecture.head_indices
    )
    weights_per_class = head_weight_count / (5 + architecture.class_count)
    if weights_per_class:
        class_count = (
            architecture.class_count + (stored_count - architecture.parameter_count) / weights_per_class
        )
        if class_count >= 1 and class_count.is_integer():
            return (
                f"The weights are for {int(class_count)} classes, "
                f"and the cfg has classes={architecture.class_count}."
            )
    if find_backbone(path, architecture):
        return (
            "It ends at a layer boundary, so it is probably a backbone such as darknet53.conv.74. "
            "Train from it, or convert it with a cfg of only those layers, such as darknet53.cfg."
        )
    if stored_count < architecture.parameter_count:
        return "The download may be truncated, or the cfg is for another network."
    return "The cfg is probably for another network."
