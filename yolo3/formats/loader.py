"""Opens any model: it detects the format, and applies the user's anchors, masks and class names."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import overload

from yolo3._util.files import PathLike, require_file
from yolo3.anchors import Masks
from yolo3.class_names import COCO, VOC, match_names
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats import darknet_weights
from yolo3.formats.darknet import find_cfg, open_darknet
from yolo3.formats.lists import read_anchors, read_class_names
from yolo3.formats.model_file import open_h5_file, open_keras_file
from yolo3.formats.published import PUBLISHED_MODELS, DownloadCallback, fetch_weights
from yolo3.formats.saved_model import SPEC_FILE, open_saved_model
from yolo3.formats.stored import StoredModel, StoredWeights
from yolo3.model.architecture import Architecture
from yolo3.model.base import AbstractModel
from yolo3.model.networks import BUILT_IN_NETWORKS
from yolo3.model.spec import ModelSpec, YoloV3Spec
from yolo3.redaction import redact_url

log = logging.getLogger(__name__)

_DEFAULT_PATHS = (Path("model_data/yolo.h5"), Path("model_data/yolo.keras"))
_DEFAULT_MODEL_NAME = "yolov3"
_MIN_SHARED_NAME_FRACTION = 0.9  # for two class lists to count as the same; a few may be spelled differently
_ZIP_SIGNATURE = b"PK\x03\x04"
_HDF5_SIGNATURE = b"\x89HDF"


class ModelNotFoundError(Yolo3Error):
    """`path` is neither a file nor the name of a published model."""

    def __init__(self, path: Path) -> None:
        published_names = ", ".join(PUBLISHED_MODELS)
        super().__init__(
            f"{redact_url(str(path))}: no such file, and not a published model ({published_names})"
        )


@overload
def open_model[ModelType: AbstractModel](
    model: ModelType,
    anchors_path: PathLike | None = None,
    classes_path: PathLike | None = None,
    on_download: DownloadCallback | None = None,
    *,
    masks: Masks | None = None,
) -> ModelType: ...


@overload
def open_model(
    model: PathLike | None = None,
    anchors_path: PathLike | None = None,
    classes_path: PathLike | None = None,
    on_download: DownloadCallback | None = None,
    *,
    masks: Masks | None = None,
) -> StoredModel: ...


def open_model(
    model: PathLike | AbstractModel | None = None,
    anchors_path: PathLike | None = None,
    classes_path: PathLike | None = None,
    on_download: DownloadCallback | None = None,
    *,
    masks: Masks | None = None,
) -> AbstractModel:
    """Open a file that yolo3 wrote, a plain Keras file, Darknet's `.weights`, or a published model by name.

    `anchors_path`, `classes_path` and `masks` override the model's own values, also for a `model` that is
    already open. Anything that has to be assumed is logged.
    """
    anchors_file = require_file(anchors_path) if anchors_path else None
    classes_file = require_file(classes_path) if classes_path else None
    if not isinstance(model, AbstractModel):
        model = read_model(model, on_download, anchors_file)
    if isinstance(model, StoredModel):
        _report_assumptions(
            model, overrides={"anchors": anchors_file, "classes": classes_file, "masks": masks}
        )
        companions = (*model.companions, *filter(None, (anchors_file, classes_file)))
        model = replace(model, companions=companions, assumptions={}, deferred_errors={})
    return model.with_spec(_apply_overrides(model.spec, anchors_file, classes_file, masks))


def read_model(
    model: PathLike | None, on_download: DownloadCallback | None = None, anchors: Path | None = None
) -> StoredModel:
    """Return `model` as it is stored, with placeholders for any class names and anchors that it lacks.

    The file `anchors` serves only to infer the number of anchors per head in a plain Keras file.
    """
    if model:
        path = Path(model).expanduser()
    else:
        path = next(filter(Path.is_file, _DEFAULT_PATHS), Path(_DEFAULT_MODEL_NAME))
    if str(path) in PUBLISHED_MODELS and not path.is_file() and not (path / SPEC_FILE).exists():
        spec = YoloV3Spec(BUILT_IN_NETWORKS[path.name](), COCO, PUBLISHED_MODELS[path.name].resize)
        return StoredWeights(spec, fetch_weights(path.name, on_download), darknet_weights.read_spec_weights)
    return _read_model_file(path, anchors)


def should_rename_classes(model: StoredModel, class_names: tuple[str, ...]) -> bool:
    """Return whether a dataset's `class_names` name the classes of `model`, in the model's order.

    If not, they are a selection or a permutation of the model's own names, and must be matched by name.
    """
    model_names = model.spec.class_names
    if len(class_names) != len(model_names):
        return False
    model_ids = match_names(class_names, model_names)
    matches = {class_id: model_id for class_id, model_id in enumerate(model_ids) if model_id >= 0}
    if model_names in (COCO, VOC):  # guessed now, or by the conversion that stored them
        is_reordered = any(class_id != model_id for class_id, model_id in matches.items())
        return not (is_reordered and len(matches) >= _MIN_SHARED_NAME_FRACTION * len(model_names))
    has_numeric_names = model_names == tuple(map(str, range(len(model_names))))
    return model.names_guessed or not matches or (has_numeric_names and len(matches) < len(model_names))


def _report_assumptions(model: StoredModel, overrides: dict[str, object]) -> None:
    """Raise the model's deferred errors and log its assumptions, except for the subjects in `overrides`."""
    for subject, error in model.deferred_errors.items():
        if not overrides[subject]:
            raise error
    for subject, assumption in model.assumptions.items():
        if not overrides.get(subject):
            log.log(assumption.log_level, assumption.message)


def _apply_overrides(
    spec: ModelSpec, anchors_path: Path | None, classes_path: Path | None, masks: Masks | None
) -> ModelSpec:
    architecture = spec.architecture
    if anchors_path:
        architecture = _replace_anchors(architecture, anchors_path)
    if masks:
        architecture = architecture.with_masks(masks)
    class_names = read_class_names(classes_path, spec.class_count) if classes_path else spec.class_names
    return replace(spec, architecture=architecture, class_names=class_names)


def _replace_anchors(architecture: Architecture, anchors_path: Path) -> Architecture:
    anchors = read_anchors(anchors_path, architecture.anchor_count)
    is_yolov2 = any(head.softmax for head in architecture.heads)
    if is_yolov2 and max(map(max, anchors)) < architecture.stride:
        raise InvalidFileError(
            anchors_path,
            "these anchors seem to be in cells, as in YOLOv2's cfg; "
            f"multiply them by {architecture.stride} to give pixels",
        )
    return architecture.with_anchors(anchors)


def _read_model_file(path: Path, anchors_path: Path | None) -> StoredModel:
    # The readers that need OpenVINO or h5py are imported on demand, to keep start-up fast.
    if not os.path.exists(path):
        raise ModelNotFoundError(path)
    if path.is_dir():
        return open_saved_model(path)
    if path.suffix.lower() in (".xml", ".onnx", ".tflite"):
        from yolo3.formats.graphs import open_graph

        return open_graph(path)
    with path.open("rb") as file:
        signature = file.read(4)
    if signature in (_ZIP_SIGNATURE, _HDF5_SIGNATURE):
        model = open_keras_file(path) if signature == _ZIP_SIGNATURE else open_h5_file(path)
        if model:
            return model
        from yolo3.formats.plain_keras import open_plain_keras

        return open_plain_keras(path, len(read_anchors(anchors_path)) if anchors_path else None)
    if path.suffix.lower() in (".weights", ".backup"):
        darknet_weights.read_header(path)  # a failed download is a better diagnosis than a missing cfg
        return open_darknet(find_cfg(path), path)
    raise InvalidFileError(
        path,
        "its content is not that of a .keras or .h5 model, "
        "and its name does not end in .weights, .onnx, .xml or .tflite",
    )
