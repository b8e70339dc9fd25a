"""Reads plain arrays from HDF5. It does not use Keras, so no code that a file holds is ever run."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from yolo3.errors import InvalidFileError, describe_error
from yolo3.formats.stored import CorruptModelError
from yolo3.model.architecture import Weights, WeightShapes

LayerDatasets = dict[str, list[Any]]  # like `Weights`, but with HDF5 datasets that have not been read


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise `CorruptModelError` for any of the errors that h5py and zipfile raise for a corrupt file."""
    try:
        yield
    except PermissionError:
        raise
    except (OSError, LookupError, ValueError, TypeError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise CorruptModelError(path, describe_error(error)) from error


def find_datasets(group: Any) -> dict[str, Any]:
    """Return every dataset below `group`, by its HDF5 path. Links and data in other files are omitted."""
    datasets = {}

    def collect_dataset(hdf5_path: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            datasets[hdf5_path] = item

    group.visititems(collect_dataset)
    return datasets


def read_arrays(path: Path, layer_datasets: LayerDatasets, expected_shapes: WeightShapes) -> Weights:
    """Read the arrays that `expected_shapes` lists. The size of each is checked before it is read."""
    weights: Weights = {}
    for name, shapes in expected_shapes.items():
        datasets = layer_datasets.get(name, [])
        if [dataset.size for dataset in datasets] != [math.prod(shape) for shape in shapes]:
            stored_shapes = [dataset.shape for dataset in datasets] or "none"
            raise InvalidFileError(
                path, f"layer {name} needs arrays of shape {shapes}, but the file has {stored_shapes}"
            )
        weights[name] = [
            np.asarray(dataset, np.float32).reshape(shape)
            for dataset, shape in zip(datasets, shapes, strict=True)
        ]
    return weights
