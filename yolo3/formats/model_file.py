"""yolo3's own model files: Keras's `.keras` or `.h5` format, with the model's spec added."""

import io
import logging
import zipfile
from pathlib import Path
from typing import Any

from yolo3._util.files import PathLike
from yolo3._util.overwriting import OverwritePolicy
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats.stored import StoredWeights
from yolo3.model.architecture import Weights
from yolo3.model.base import AbstractModel, Model
from yolo3.model.spec import ModelSpec

MODEL_SUFFIXES = (".keras", ".h5")
SPEC_MEMBER = "yolo3.json"  # in a .keras archive
SPEC_ATTRIBUTE = "yolo3"  # on the root of an .h5 file

MAX_SPEC_BYTES = 2**24


def check_model_suffix(path: Path) -> None:
    """Raise unless a model file can be written under the name of `path`."""
    if path.suffix not in MODEL_SUFFIXES:
        raise InvalidFileError(path, "a model file's name must end in .keras or .h5")


def save_model(model: AbstractModel, path: PathLike, *, overwrite: bool = False) -> None:
    """Write `model` as a self-describing `.keras` or `.h5` file. `overwrite` allows replacing any file."""
    path = Path(path).expanduser()
    check_model_suffix(path)
    policy = OverwritePolicy("convert", model.files, overwrite=overwrite)
    policy.register_outputs(path)
    loaded_model = model.load()
    with policy.atomic_write(path) as temporary_path:
        ModelWriter().write(loaded_model, temporary_path)


class ModelWriter:
    """Writes model files from a separate float32 Keras network, so that none records a training precision.

    The network is built once, so all the models that one writer is given must have the same layers.
    """

    def __init__(self) -> None:
        self._network: Any = None

    def write(self, model: Model, path: Path, extra_members: dict[str, bytes] | None = None) -> None:
        """Write `model` directly to `path`, in the format of its suffix.

        `extra_members` are further files to add to a `.keras` archive.
        """
        from yolo3.model.keras_builder import set_weights

        if self._network is None:
            self._network = model.spec.to_keras(model.weights)
        else:
            set_weights(self._network, model.weights)
        if path.suffix == ".keras":
            members = {SPEC_MEMBER: model.spec.to_json().encode(), **(extra_members or {})}
            self._network.save(path)
            append_zip_members(path, members)
        else:
            _write_h5(self._network, model.spec, path)


def open_keras_file(path: Path) -> StoredWeights | None:
    """Open the `.keras` archive at `path`, or return None if it has no spec."""
    text = read_spec_member(path)
    return None if text is None else StoredWeights(parse_spec(path, text), path, _read_weights)


def open_h5_file(path: Path) -> StoredWeights | None:
    """Open the HDF5 file at `path`, or return None if it has no spec."""
    import h5py

    from yolo3.formats.hdf5 import translate_read_errors

    with translate_read_errors(path), h5py.File(path) as file:
        text = file.attrs.get(SPEC_ATTRIBUTE)
    return None if text is None else StoredWeights(parse_spec(path, text), path, _read_weights)


def read_spec_member(path: Path) -> bytes | None:
    """Return the spec's JSON from the zip archive at `path`, or None if it has none."""
    from yolo3.formats.hdf5 import translate_read_errors

    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        if SPEC_MEMBER not in archive.namelist():
            return None
        with archive.open(SPEC_MEMBER) as member:
            return member.read(MAX_SPEC_BYTES)


def parse_spec(path: Path, text: str | bytes) -> ModelSpec:
    """Return the spec in the JSON `text`. An error names `path`, the file that `text` came from."""
    try:
        return ModelSpec.from_json(text)
    except Yolo3Error as error:
        raise InvalidFileError(path, str(error)) from None


def append_zip_members(path: Path, members: dict[str, bytes]) -> None:
    """Add `members` to the zip archive at `path`. A file of another type gets an archive appended to it."""
    # Given a path that it fails to open, `ZipFile` tries again in a mode that truncates the file.
    with path.open("r+b") as file, zipfile.ZipFile(file, "a") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def _write_h5(network: Any, spec: ModelSpec, path: Path) -> None:
    import h5py

    class InMemoryHdf5File(h5py.File):  # type: ignore[misc]
        """The file is assembled in memory, since HDF5 cannot close a file on a full disk."""

        def __str__(self) -> str:
            return path.name  # Keras selects the format by this

    keras_log = logging.getLogger("absl")  # it warns against .h5, which the caller has requested
    was_disabled = keras_log.disabled
    keras_log.disabled = True
    buffer = io.BytesIO()
    try:
        with InMemoryHdf5File(buffer, "w") as file:
            network.save(file, include_optimizer=False)
            file.attrs[SPEC_ATTRIBUTE] = spec.to_json()
    finally:
        keras_log.disabled = was_disabled
    path.write_bytes(buffer.getbuffer())


def _read_weights(path: Path, spec: ModelSpec) -> Weights:
    from yolo3.formats.hdf5 import read_arrays
    from yolo3.formats.keras_arrays import open_layer_datasets

    with open_layer_datasets(path) as layer_datasets:
        return read_arrays(path, layer_datasets, spec.weight_shapes)
