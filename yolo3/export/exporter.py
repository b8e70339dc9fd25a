"""`export_model`: validates the options, writes the export, and verifies it before it gets its name."""

import functools
import importlib
import importlib.util
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolo3 import options
from yolo3._util.files import PathLike
from yolo3._util.overwriting import OverwritePolicy
from yolo3.arrays import SizeHW
from yolo3.errors import InvalidFileError, InvalidOptionError, MissingExtraError
from yolo3.export.formats import EXPORT_FORMATS
from yolo3.export.request import ExportRequest, NmsThresholds
from yolo3.export.verification import verify_export
from yolo3.formats import StoredModel, open_model
from yolo3.model.base import AbstractModel
from yolo3.runtime.tensorflow_process import run_with_tensorflow

_MAX_CALIBRATION_IMAGES = 300
_SAVED_MODEL_ENTRIES = {"assets", "assets.extra", "fingerprint.pb", "saved_model.pb", "variables"}


def export_model(
    model: PathLike | AbstractModel,
    format: str,
    output: PathLike,
    *,
    size_hw: SizeHW | None = None,
    calibration: Sequence[PathLike] = (),
    nms: bool = False,
    score: float | None = None,
    iou: float = options.DEFAULT_IOU,
    agnostic_nms: bool | None = None,
    overwrite: bool = False,
) -> Path:
    """Export `model`, verify the export against the Keras model, and return the path that opens it.

    docs/export.md describes the options.
    """
    model = open_model(model)
    if agnostic_nms is not None:
        model = model.with_spec(replace(model.spec, agnostic_nms=agnostic_nms))
    score = model.spec.score if score is None else score
    options.require_fractions(score=score, iou=iou)
    _require_support(model, format, int8=bool(calibration), nms=nms)
    _require_extras(format, int8=bool(calibration))

    export_format = EXPORT_FORMATS[format]
    path = _resolve_output_path(Path(output).expanduser(), format)
    policy = OverwritePolicy("export", [*model.files, *map(Path, calibration)], overwrite=overwrite)
    companion_paths = map(path.with_suffix, export_format.companion_suffixes)
    policy.register_outputs(path, *companion_paths, is_directory=not export_format.suffix)

    if size_hw:
        model = model.with_input_size(size_hw)
    if isinstance(model, StoredModel):
        model.require_weights()
    model_has_fixed_size = model.has_fixed_size or model.spec.architecture.requires_fixed_size
    request = ExportRequest(
        model,
        fixed_size=bool(size_hw) or nms or export_format.requires_fixed_size or model_has_fixed_size,
        nms=NmsThresholds(score, iou) if nms else None,
        calibration_paths=_sample_calibration_paths(calibration),
    )
    with policy.atomic_write_group(path) as temporary_path:
        write = functools.partial(_write_and_verify, request, format, temporary_path)
        run_with_tensorflow(write, f"{path}: cannot be written")
    return path


def _write_and_verify(request: ExportRequest, format: str, path: Path) -> None:
    format_module = importlib.import_module(f"yolo3.export.{format}_format")
    network = request.model.to_keras()
    format_module.write_export(request, network, path)
    verify_export(request, network, format_module.load_runner(path), format)


def _sample_calibration_paths(paths: Sequence[PathLike]) -> tuple[Path, ...]:
    step = max(1, math.ceil(len(paths) / _MAX_CALIBRATION_IMAGES))
    return tuple(map(Path, paths[::step]))


def _require_support(model: AbstractModel, format: str, *, int8: bool, nms: bool) -> None:
    spec = model.spec
    if format not in EXPORT_FORMATS:
        raise InvalidOptionError("format", format, f"one of {', '.join(EXPORT_FORMATS)}")
    if spec.EXPORT_FORMATS and format not in spec.EXPORT_FORMATS:
        raise model.make_error(
            f"a model of the family {spec.FAMILY} exports to {', '.join(spec.EXPORT_FORMATS)}, "
            f"but not to {format}"
        )
    if int8 and not EXPORT_FORMATS[format].supports_int8:
        names = [name for name, export_format in EXPORT_FORMATS.items() if export_format.supports_int8]
        raise InvalidOptionError("format", format, f"{' or '.join(names)} for int8")
    if nms and not EXPORT_FORMATS[format].supports_nms:
        names = [name for name, export_format in EXPORT_FORMATS.items() if export_format.supports_nms]
        raise InvalidOptionError("format", format, f"{' or '.join(names)} with `nms`")
    if nms and not spec.architecture.heads:
        raise model.make_error("has no [yolo] heads, which `nms` needs")


def _require_extras(format: str, *, int8: bool) -> None:
    modules_by_extra = {format: EXPORT_FORMATS[format].required_modules}
    if int8:
        modules_by_extra["int8"] = EXPORT_FORMATS[format].int8_modules
    for extra, modules in modules_by_extra.items():
        if not all(map(importlib.util.find_spec, modules)):
            raise MissingExtraError("this export", extra)


def _resolve_output_path(path: Path, format: str) -> Path:
    suffix = EXPORT_FORMATS[format].suffix
    if not suffix:
        # Even `overwrite` does not delete a directory that has other content.
        if path.is_dir() and (path.samefile(".") or _has_foreign_entries(path)):
            raise InvalidFileError(path, "holds more than a SavedModel; choose a new directory")
        return path
    if path.is_dir():
        path /= "model"
    if path.suffix not in ("", suffix):
        raise InvalidFileError(path, f"the name of a {format} export must end in {suffix}")
    return path.with_suffix(suffix)


def _has_foreign_entries(directory: Path) -> bool:
    return any(entry.name not in _SAVED_MODEL_ENTRIES for entry in directory.iterdir())
