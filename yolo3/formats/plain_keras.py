"""Opens models that Keras saved without a spec: keras-yolo3's, its forks', and those that users build."""

import functools
import json
import logging
import re
import zipfile
from collections.abc import Callable, Collection, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from yolo3.anchors import Anchors, format_masks, make_even_masks
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats import keras_graph
from yolo3.formats.hdf5 import LayerDatasets, read_arrays, translate_read_errors
from yolo3.formats.keras_arrays import (
    WEIGHTS_MEMBER,
    infer_anchors_per_head,
    is_archive,
    match_built_in_network,
    open_layer_datasets,
)
from yolo3.formats.lists import read_anchors, read_class_names
from yolo3.formats.model_file import MAX_SPEC_BYTES
from yolo3.formats.stored import Assumption, StoredWeights
from yolo3.model import networks
from yolo3.model.architecture import (
    DARKNET_EPSILON,
    INPUT_NAME,
    KERAS_EPSILON,
    Architecture,
    Weights,
    WeightShapes,
    get_conv_name,
    get_norm_name,
)
from yolo3.model.layers import Conv
from yolo3.model.spec import ModelSpec, YoloV3Spec


class _ListType(NamedTuple):
    """A list that a plain Keras file lacks."""

    default_file_names: tuple[str, str]  # the files that keras-yolo3's users edit
    read: Callable[[Path], Sized]
    option: str  # that names another file


_LIST_TYPES = {
    "anchors": _ListType(("yolo_anchors.txt", "tiny_yolo_anchors.txt"), read_anchors, "anchors_path"),
    "classes": _ListType(("coco_classes.txt", "voc_classes.txt"), read_class_names, "classes_path"),
}
# david8862's and zzh8829's forks give each anchor to one head, whereas keras-yolo3's tiny model shares one.
_FORK_LAYER_NAMES = re.compile("predict_conv|yolo_output|yolo_darknet")


class UnresolvedListError(InvalidFileError):
    """A model's anchors or class names are in no default file, or in two. `option` can name the file."""

    def __init__(self, model_path: Path, cause: str, option: str) -> None:
        super().__init__(model_path, f"{cause}. Name the file with `{option}`.")
        self.option = option


def open_plain_keras(path: Path, anchor_count: int | None) -> StoredWeights:
    """Open the file at `path` with keras-yolo3's default anchor and class lists, or else with placeholders.

    `anchor_count` is the length of the user's anchor list, if there is one.
    """
    architecture, stored_names = _read_network(path, anchor_count)
    list_paths = {}
    assumptions = {}
    deferred_errors = {}
    if architecture.heads:
        for subject, count in (("anchors", architecture.anchor_count), ("classes", architecture.class_count)):
            try:
                list_paths[subject] = _find_default_list(path, subject, count)
            except Yolo3Error as error:
                deferred_errors[subject] = error
            else:
                message = f"{path} does not hold its {subject}; using {list_paths[subject]}"
                assumptions[subject] = Assumption(logging.WARNING, message)
        if "anchors" in list_paths:
            architecture = architecture.with_anchors(read_anchors(list_paths["anchors"]))
        else:
            architecture = architecture.with_anchors(_get_fallback_anchors(architecture.anchor_count))
        masks = format_masks([head.mask for head in architecture.heads])
        message = f"{path} does not hold its anchor masks; using {masks}. `masks` sets others"
        assumptions["masks"] = Assumption(logging.INFO, message)
    if "classes" in list_paths:
        class_names = read_class_names(list_paths["classes"])
    else:
        class_names = tuple(map(str, range(architecture.class_count)))
    return StoredWeights(
        YoloV3Spec(architecture, class_names, "letterbox"),
        path,
        functools.partial(_read_weights, stored_names=stored_names),
        companions=tuple(list_paths.values()),
        names_guessed=True,
        assumptions=assumptions,
        deferred_errors=deferred_errors,
    )


def _get_fallback_anchors(anchor_count: int) -> Anchors:
    for anchors in (networks.TINY_ANCHORS, networks.YOLO_ANCHORS):
        if len(anchors) == anchor_count:
            return anchors
    return networks.make_placeholder_anchors(anchor_count)


def _find_default_list(model_path: Path, subject: str, count: int) -> Path:
    """Return the default file for `subject` that has `count` entries, in model_data/ or beside the model."""
    file_names, read, option = _LIST_TYPES[subject]
    for directory in (Path("model_data"), model_path.parent):
        paths = [directory / name for name in file_names]
        contents = {path: read(path) for path in paths if path.is_file()}
        matches = [path for path, content in contents.items() if len(content) == count]
        if len({contents[path] for path in matches}) > 1:
            cause = f"both {matches[0]} and {matches[1]} have its {count} {subject}"
            raise UnresolvedListError(model_path, cause, option)
        if matches:
            return matches[0]
    raise UnresolvedListError(
        model_path,
        f"a plain Keras file does not hold its {subject}. This one has {count}, "
        f"and no model_data/{file_names[0]} or {file_names[1]} has that many",
        option,
    )


def _read_network(path: Path, anchor_count: int | None) -> tuple[Architecture, dict[str, str]]:
    """Return the architecture, with placeholder anchors, and the stored name of each layer with weights."""
    config, hdf5_names = _read_config_and_names(path)
    with open_layer_datasets(path) as layer_datasets:
        try:
            graph = json.loads(config or "{}").get("config")
            if isinstance(graph, dict) and "output_layers" in graph:
                architecture, stored_names = _read_graph(graph, anchor_count)
            else:  # a weights-only file, or a subclassed model
                architecture, stored_names = match_built_in_network(layer_datasets, anchor_count)
                # Only a `yolo_body` with Darknet's epsilon has this name: see `BodyWeightLoader`.
                epsilon = DARKNET_EPSILON if get_norm_name(0) in layer_datasets else KERAS_EPSILON
                architecture = replace(architecture, epsilon=epsilon)
        except Yolo3Error as error:
            raise InvalidFileError(path, str(error)) from None
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
            raise InvalidFileError(path, f"its network has an unsupported structure ({error!r})") from None
    is_depthwise = any(isinstance(layer, Conv) and layer.groups > 1 for layer in architecture.layers)
    if is_depthwise or _FORK_LAYER_NAMES.search(f"{config!r} {hdf5_names}"):
        anchors_per_head = max((len(head.mask) for head in architecture.heads), default=0)
        architecture = architecture.with_masks(make_even_masks(len(architecture.heads), anchors_per_head))
    return architecture, stored_names


def _read_config_and_names(path: Path) -> tuple[str | bytes | None, Collection[str]]:
    """Return the model's Keras configuration as JSON, if any, and all names in an HDF5 file."""
    with translate_read_errors(path):
        if not is_archive(path):
            with h5py.File(path) as file:
                # Keras 2 names a layer's group after the layer, and Keras 3 stores the name in an attribute.
                names: list[str] = []
                file.visititems(lambda hdf5_path, item: names.extend([hdf5_path, item.attrs.get("name", "")]))
                return file.attrs.get("model_config"), names
        with zipfile.ZipFile(path) as archive:
            member_names = archive.namelist()
            if not {"config.json", WEIGHTS_MEMBER} <= set(member_names):
                is_pytorch = any(name.endswith(".pkl") for name in member_names)
                file_type = "a PyTorch file" if is_pytorch else "a zip archive"
                raise InvalidFileError(path, f"this is {file_type}, not a Keras model")
            with archive.open("config.json") as member:
                return member.read(MAX_SPEC_BYTES), ()


def _read_graph(graph: dict[str, Any], anchor_count: int | None) -> tuple[Architecture, dict[str, str]]:
    nodes = keras_graph.flatten_graph(graph)
    if INPUT_NAME in nodes and any(re.fullmatch(r"head_\d+", name) for name in nodes):
        raise Yolo3Error(
            "this is a yolo3 model that Keras saved again, without the description of how to decode its "
            "outputs; use the file that yolo3 wrote"
        )
    architecture, head_conv_indices, stored_names = keras_graph.trace_network(nodes)
    layers = list(architecture.layers)
    if head_conv_indices:
        head_count = len(head_conv_indices)
        head_filters = architecture.shapes[head_conv_indices[0]].channels
        anchors_per_head = infer_anchors_per_head(head_filters, head_count, anchor_count)
        anchors = networks.make_placeholder_anchors(anchors_per_head * head_count)
        heads = networks.make_heads(head_count, anchors, class_count=head_filters // anchors_per_head - 5)
        for conv_index, head in zip(head_conv_indices, heads, strict=True):
            layers[conv_index + 1] = head
    return replace(architecture, layers=tuple(layers)), stored_names


def _read_weights(path: Path, spec: ModelSpec, stored_names: dict[str, str]) -> Weights:
    with open_layer_datasets(path) as stored_datasets:
        datasets = {
            name: list(stored_datasets.get(stored_name.partition("@")[0], []))
            for name, stored_name in stored_names.items()
        }
        weights = read_arrays(path, datasets, _get_stored_shapes(spec, datasets))
    for index in spec.architecture.conv_indices:
        conv_arrays = weights[get_conv_name(index)]
        # A kernel with MobileNet's asymmetric padding becomes a larger one that starts with zeros.
        growth = spec.weight_shapes[get_conv_name(index)][0][0] - len(conv_arrays[0])
        if growth:
            conv_arrays[0] = np.pad(conv_arrays[0], [(growth, 0), (growth, 0), (0, 0), (0, 0)])
        # Darknet has no bias before a batch norm, so it is subtracted from the mean.
        if get_norm_name(index) in weights and len(conv_arrays) > 1:
            weights[get_norm_name(index)][2] -= conv_arrays.pop()
    return weights


def _get_stored_shapes(spec: ModelSpec, datasets: LayerDatasets) -> WeightShapes:
    """Return the shapes that the file must have. A kernel may be 2 smaller than in `spec`, or have a bias."""
    shapes = dict(spec.weight_shapes)
    for index in spec.architecture.conv_indices:
        name = get_conv_name(index)
        (size, _, input_channels, filters), *bias_shapes = shapes[name]
        if datasets[name] and datasets[name][0].shape[0] == size - 2:
            size -= 2
        if len(datasets[name]) > 1:
            bias_shapes = [(filters,)]
        shapes[name] = [(size, size, input_channels, filters), *bias_shapes]
    return shapes
