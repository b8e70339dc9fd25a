"""Models on disk, in any format. The spec is read on opening, and the weights only on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.model.architecture import Weights
from yolo3.model.base import AbstractModel, Model
from yolo3.model.spec import ModelSpec

_FINGERPRINT_BYTES = 2**18  # from each end of a file
_TEXT_SUFFIXES = (".cfg", ".names", ".txt")


class CorruptModelError(InvalidFileError):
    """The model file at `path` is corrupt or truncated."""

    def __init__(self, path: Path, detail: str | None = None) -> None:
        cause = "the model file is corrupt or truncated"
        super().__init__(path, f"{cause} ({detail})" if detail else cause)


class NoWeightsError(InvalidFileError):
    """The export at `path` is only a graph, but the operation needs the weights by layer."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            path,
            "an export of this type runs on the openvino engine, but does not hold the weights that "
            "Keras needs; use the model that it was exported from",
        )


class Assumption(NamedTuple):
    """A log message about a value that a reader chose because the model's files do not state it."""

    log_level: int
    message: str


@dataclass(frozen=True, eq=False)
class StoredModel(AbstractModel):
    """A model on disk. It is either `StoredWeights` or an `ExternalGraph`."""

    path: Path  # holds the weights
    companions: tuple[Path, ...] = field(default=(), kw_only=True)  # such as a cfg, class names or anchors
    names_guessed: bool = field(default=False, kw_only=True)  # the class names follow only from their count
    # Both are keyed by subject. `open_model` logs the assumptions and raises the errors, except those
    # about "anchors", "classes" or "masks" if its caller provides that.
    assumptions: dict[str, Assumption] = field(default_factory=dict, kw_only=True)
    deferred_errors: dict[str, Yolo3Error] = field(default_factory=dict, kw_only=True)

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.companions]

    def make_error(self, cause: str) -> Yolo3Error:
        return InvalidFileError(self.path, cause)

    def compute_fingerprint(self) -> str:
        """Return a digest of the spec and of both ends of each binary file, which training always changes."""
        digest = xxhash.xxh3_64(self.spec.to_json().encode())
        for path in self.files:
            if path.is_file() and path.suffix not in _TEXT_SUFFIXES:  # their content is in the spec
                with path.open("rb") as file:
                    digest.update(file.read(_FINGERPRINT_BYTES))
                    file.seek(max(0, path.stat().st_size - _FINGERPRINT_BYTES))
                    digest.update(file.read())
        return digest.hexdigest()

    def require_weights(self) -> None:
        """Raise `NoWeightsError` if `load` would, without reading anything."""


@dataclass(frozen=True, eq=False)
class StoredWeights(StoredModel):
    """A model whose file holds its weights by layer, so it can be run, trained and exported."""

    reader: Callable[[Path, ModelSpec], Weights]

    def load(self) -> Model:
        weights = self.reader(self.path, self.spec)
        self._require_finite(weights)
        return Model(self.spec, weights)


@dataclass(frozen=True, eq=False)
class ExternalGraph(StoredModel):
    """A model that is only a graph, such as an ONNX export. OpenVINO can run it, but Keras cannot."""

    graph: Any  # an `openvino.Model`

    @property
    def has_fixed_size(self) -> bool:
        return super().has_fixed_size or self.graph.input().partial_shape.is_static

    @property
    def is_quantized(self) -> bool:
        return any(node.get_type_name() == "FakeQuantize" for node in self.graph.get_ops())

    def load(self) -> Model:
        raise NoWeightsError(self.path)

    def require_weights(self) -> None:
        raise NoWeightsError(self.path)

    def to_openvino(self) -> Any:
        return self.graph.clone()
