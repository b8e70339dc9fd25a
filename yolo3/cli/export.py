"""Export a model to ONNX, OpenVINO, LiteRT, SavedModel or Darknet."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from yolo3 import options
from yolo3.cli import arguments, console, models, summary
from yolo3.cli.notation import parse_path
from yolo3.errors import InvalidFileError, Yolo3Error, reject_unused_options
from yolo3.export.formats import EXPORT_FORMATS

if TYPE_CHECKING:
    from yolo3.arrays import SizeHW
    from yolo3.datasets import Dataset
    from yolo3.formats import StoredModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help=arguments.DEFAULT_MODEL_HELP)
    parser.add_argument("--format", required=True, choices=EXPORT_FORMATS)
    parser.add_argument(
        "--output", metavar="PATH", help="default: the model's name, in the working directory"
    )
    arguments.add_overwrite_argument(parser)
    arguments.add_anchor_arguments(parser)
    arguments.add_model_classes_argument(parser)
    arguments.add_size_argument(parser, "fix the input to one image of this size")

    group = parser.add_argument_group("int8, for openvino and litert")
    group.add_argument("--int8", action="store_true", help="quantize; needs --calibrate")
    group.add_argument(
        "--calibrate", type=parse_path, metavar="IMAGES", help="typical images: a directory or a dataset"
    )
    arguments.add_validation_argument(group, "the labels of --calibrate")

    group = parser.add_argument_group("post-processing inside the graph, for onnx and savedmodel")
    group.add_argument("--nms", action="store_true", help="include decoding and NMS")
    arguments.add_postprocess_arguments(group, default_iou=None)


def run(args: argparse.Namespace) -> int:
    from yolo3.export import export_model

    _check_options(args)
    model = models.open_model(args)
    calibration_paths, validation_dataset = _read_quantization_data(args, model) if args.int8 else ([], None)

    precision_text = " in int8" if args.int8 else ""
    console.print_message(f"Exporting {model.path.name} to {args.format}{precision_text}")
    default_name = model.path.stem.replace(".", "_") + ("-int8" if args.int8 else "")
    export_path = export_model(
        model,
        args.format,
        arguments.resolve_file_or_directory(args.output) or default_name,
        size_hw=args.size,
        calibration=calibration_paths,
        nms=args.nms,
        score=args.score,
        iou=options.DEFAULT_IOU if args.iou is None else args.iou,
        agnostic_nms=args.agnostic_nms,
        overwrite=args.overwrite,
    )
    console.print_result(f"Wrote {export_path}, and checked it against the Keras model")
    stored_defaults = models.format_stored_defaults(model.spec)
    if args.format == "darknet" and stored_defaults:
        console.print_message(
            f"Darknet's files cannot store this model's defaults, which are: {stored_defaults}"
        )
    if validation_dataset and validation_dataset.count_boxes_per_class().any():
        _print_ap_comparison(model, export_path, args.size, validation_dataset)
    return 0


def _check_options(args: argparse.Namespace) -> None:
    if args.int8 and not args.calibrate:
        raise Yolo3Error("--int8 needs --calibrate")
    if not args.int8:
        reject_unused_options(arguments.select_options(args, "calibrate", "val"), "without --int8")
    if not args.nms:
        reject_unused_options(arguments.select_options(args, "score", "iou"), "without --nms")


def _read_quantization_data(
    args: argparse.Namespace, model: StoredModel
) -> tuple[list[Path], Dataset | None]:
    """Return the calibration images, and the dataset on which to compare AP, if there is one."""
    from yolo3.datasets import read_dataset

    if model.spec.COMMAND != "detect":
        reject_unused_options(
            {"val": args.val}, "on a segmentation model; evaluate its export with yolo3 eval"
        )
        return _find_calibration_images(args.calibrate), None
    dataset = _read_calibration_dataset(args.calibrate)
    paths = (
        [sample.path for sample in dataset.samples] if dataset else _find_calibration_images(args.calibrate)
    )
    if args.val:
        dataset = read_dataset(args.val, purpose="test")
    return paths, dataset.prepare_for_evaluation(model.spec.class_names, "the model") if dataset else None


def _read_calibration_dataset(path: Path) -> Dataset | None:
    """Return the dataset at `path`, or None if `path` is a directory without valid labels."""
    from yolo3.datasets import read_dataset

    try:
        return read_dataset(path)
    except Yolo3Error as error:
        if not path.is_dir():
            raise
        console.print_message(f"Calibrating without labels. {str(error).splitlines()[0]}")
        return None


def _find_calibration_images(directory: Path) -> list[Path]:
    from yolo3.datasets.paths import find_images

    # Trying images/ first excludes the masks of a segmentation dataset.
    paths = find_images(directory / "images") or find_images(directory)
    if not paths:
        raise InvalidFileError(directory, "is not a directory with images to calibrate on")
    return paths


def _print_ap_comparison(
    model: StoredModel, export_path: Path, size_hw: SizeHW | None, dataset: Dataset
) -> None:
    from yolo3.detector import YOLO
    from yolo3.evaluation import evaluate

    quantized = YOLO(export_path)
    original = YOLO(model, model_image_size=size_hw, full_padding=quantized.full_padding)
    for title, yolo in (("Before", original), ("In int8", quantized)):
        evaluation = evaluate(yolo, dataset)
        ap = summary.format_percent(evaluation.ap)
        ap50 = summary.format_percent(evaluation.ap50)
        console.print_result(f"{title}: AP {ap}, AP50 {ap50} on {len(dataset)} images")
