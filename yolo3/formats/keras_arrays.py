"""Finds each layer's arrays in any file that Keras saves, and the built-in network that they fit."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from yolo3.anchors import STANDARD_ANCHORS_PER_HEAD
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats.hdf5 import LayerDatasets, find_datasets, translate_read_errors
from yolo3.model import networks
from yolo3.model.architecture import Architecture

WEIGHTS_MEMBER = "model.weights.h5"  # of a .keras archive

_VARIABLE_ORDER = ("kernel", "depthwise_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance")
# Weights hardly compress, so a larger member is a decompression bomb.
_MAX_COMPRESSION_RATIO = 4
_COMPRESSION_SLACK_BYTES = 2**26
_BUILT_IN_DETECTORS = (
    (networks.build_yolov3, 3),
    (networks.build_yolov3_spp, 3),
    (networks.build_yolov3_tiny, 2),
)  # with the head count of each


@contextmanager
def open_layer_datasets(path: Path) -> Iterator[LayerDatasets]:
    """Yield the unread datasets of the Keras file at `path`, by layer name and in Keras's order."""
    with translate_read_errors(path), h5py.File(_extract_weights(path) if is_archive(path) else path) as file:
        datasets = find_datasets(file.get("model_weights", file))
        is_keras_3 = any(hdf5_path.split("/")[-2:-1] == ["vars"] for hdf5_path in datasets)
        yield _group_keras_3_datasets(path, datasets) if is_keras_3 else _group_keras_2_datasets(datasets)


def is_archive(path: Path) -> bool:
    """Return whether the file at `path` is a zip archive, as a .keras file is."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def match_built_in_network(
    layer_datasets: LayerDatasets, anchor_count: int | None
) -> tuple[Architecture, dict[str, str]]:
    """Return the built-in network that has exactly these arrays, and the stored name of each of its layers.

    `anchor_count` is the length of the user's anchor list, if there is one.
    """
    # Keras stores layers by depth, but numbers their names in order of creation, which is Darknet's order.
    names = sorted(layer_datasets, key=_parse_name_number)
    shapes = {name: [dataset.shape for dataset in layer_datasets[name]] for name in names}
    conv_names = [name for name in names if shapes[name] and len(shapes[name][0]) == 4]
    if not conv_names:
        raise Yolo3Error("this HDF5 file holds no convolutions in a layout that Keras writes")
    norm_names = [name for name in names if len(shapes[name]) == 4]
    # The heads may be named, and so numbered, separately. Sorting by array count puts them, which have
    # 2 arrays, between the other convolutions with 1 and the batch norms with 4.
    stored_names = sorted([*conv_names, *norm_names], key=lambda name: len(shapes[name]))
    head_filters = max((shapes[name][0][-1] for name in conv_names if len(shapes[name]) == 2), default=0)
    input_channels = shapes[stored_names[0]][0][2]
    for network in _iter_candidate_networks(head_filters, anchor_count):
        candidate = replace(network, input_hw=(416, 416), channels=input_channels)
        expected_shapes = candidate.weight_shapes
        layer_names = sorted(expected_shapes, key=lambda name: len(expected_shapes[name]))
        if [shapes[name] for name in stored_names] == [expected_shapes[name] for name in layer_names]:
            return candidate, dict(zip(layer_names, stored_names, strict=True))
    raise Yolo3Error(
        f"its {len(conv_names)} convolutions are not those of YOLOv3, YOLOv3-SPP, YOLOv3-tiny or "
        "Darknet-53, and it holds no network. Use the full model file, or the Darknet cfg and weights."
    )


def infer_anchors_per_head(head_filters: int, head_count: int, anchor_count: int | None) -> int:
    """Return 3, unless the user's `anchor_count` implies another number that fits `head_filters`."""
    anchors_per_head, remainder = divmod(anchor_count or 0, head_count)
    if anchors_per_head == 0 or remainder:
        return STANDARD_ANCHORS_PER_HEAD
    values_per_anchor, remainder = divmod(head_filters, anchors_per_head)
    return anchors_per_head if remainder == 0 and values_per_anchor > 5 else STANDARD_ANCHORS_PER_HEAD


def _extract_weights(path: Path) -> io.BytesIO:
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(WEIGHTS_MEMBER)
        if member.file_size > _MAX_COMPRESSION_RATIO * member.compress_size + _COMPRESSION_SLACK_BYTES:
            raise InvalidFileError(path, "its weights decompress to far more than real weights would")
        return io.BytesIO(archive.read(member))


def _group_keras_3_datasets(path: Path, datasets: dict[str, Any]) -> LayerDatasets:
    """Group datasets stored as <type>_<count>/vars/<index>, where `vars` has the layer's name."""
    layer_datasets: LayerDatasets = defaultdict(list)
    for hdf5_path, dataset in sorted(datasets.items()):
        if "optimizer" in hdf5_path.split("/"):
            continue
        if "name" not in dataset.parent.attrs:
            raise InvalidFileError(
                path,
                "its Keras version stored no layer names; save it as .h5 with that version",
            )
        layer_datasets[dataset.parent.attrs["name"]].append(dataset)
    return dict(layer_datasets)


def _group_keras_2_datasets(datasets: dict[str, Any]) -> LayerDatasets:
    """Group datasets stored as <layer>/<scope>/<variable>, or as <nested model>/<layer>/<variable>."""
    groups: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for hdf5_path, dataset in datasets.items():
        *group_names, dataset_name = hdf5_path.split("/")
        if group_names:
            variable_name = re.sub(r"(_\d+)?(:\d+)?$", "", dataset_name)
            groups[group_names[0]][group_names[-1]][variable_name] = dataset
    layer_datasets = {}
    for outer_name, scopes in groups.items():
        for inner_name, variables in scopes.items():
            layer_name = inner_name if len(scopes) > 1 else outer_name
            layer_datasets[layer_name] = [variables[name] for name in _VARIABLE_ORDER if name in variables]
    return layer_datasets


def _parse_name_number(layer_name: str) -> int:
    """Return the number that `layer_name` ends in, or 0."""
    return int(re.sub(r".*?(\d*)$", r"0\1", layer_name, count=1))


def _iter_candidate_networks(head_filters: int, anchor_count: int | None) -> Iterator[Architecture]:
    for build_network, head_count in _BUILT_IN_DETECTORS:
        anchors_per_head = infer_anchors_per_head(head_filters, head_count, anchor_count)
        class_count = max(1, head_filters // anchors_per_head - 5)
        yield build_network(class_count, networks.make_placeholder_anchors(anchors_per_head * head_count))
    yield networks.build_darknet53()
