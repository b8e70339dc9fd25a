"""Opens the model that the options name, and creates its detector or segmenter."""

import argparse
from typing import TYPE_CHECKING, Any

from yolo3 import options
from yolo3.cli import arguments, console
from yolo3.cli.notation import parse_path
from yolo3.errors import Yolo3Error

if TYPE_CHECKING:
    from yolo3.detector import YOLO
    from yolo3.fcn import Segmenter
    from yolo3.formats import StoredModel
    from yolo3.model.spec import ModelSpec
    from yolo3.predictor import Predictor


def split_by_model(args: argparse.Namespace, *single_model_options: str) -> list[argparse.Namespace]:
    """Return a copy of `args` for each value of a repeatable --model.

    With several models, reject `single_model_options`, since they do not say which model they apply to.
    """
    model_paths = args.model or [None]
    if len(model_paths) > 1:
        for name in single_model_options:
            if getattr(args, name):
                raise Yolo3Error(f"`{name}` is for one model, but there are {len(model_paths)}")
    return [arguments.replace_options(args, model=model_path) for model_path in model_paths]


def read_model(args: argparse.Namespace) -> StoredModel:
    """Return --model as it is stored, after downloading it if necessary."""
    from yolo3 import formats

    with console.show_download_progress() as on_download:
        return formats.read_model(args.model, on_download, args.anchors and parse_path(args.anchors))


def open_model(args: argparse.Namespace) -> StoredModel:
    """Return --model with --anchors, --classes and --masks applied."""
    from yolo3 import formats

    return formats.open_model(read_model(args), args.anchors, args.classes, masks=args.anchor_masks)


def create_detector(args: argparse.Namespace, model: StoredModel, **detector_options: Any) -> YOLO:
    from yolo3.detector import YOLO

    return YOLO(
        model,
        iou=args.iou,
        model_image_size=args.size,
        gpu_num=args.gpu_num,
        engine=args.engine,
        precision=args.precision,
        full_padding=args.full_padding,
        threads=args.threads,
        font_path=args.font,
        tile=args.tile if args.tile_size is None else args.tile_size,
        **detector_options,
    )


def create_segmenter(args: argparse.Namespace, model: StoredModel) -> Segmenter:
    from yolo3.fcn import Segmenter

    return Segmenter(
        model,
        args.size,
        args.gpu_num,
        engine=args.engine,
        precision=args.precision,
        font_path=args.font,
        threads=args.threads,
    )


def print_engine(activity: str, model: StoredModel, predictor: Predictor) -> None:
    """Print the engine and precision with which `predictor` runs `model`. `activity` starts the line."""
    engine = predictor.engine
    console.print_message(f"{activity} with {model.path.name} on {engine.name}, in {engine.precision}")


def format_stored_defaults(spec: ModelSpec) -> str:
    """Return the flags that equal the defaults stored in `spec`, or "" if those are the general defaults."""
    flags = []
    if spec.score != options.DEFAULT_SCORE:
        flags.append(f"--score {spec.score:g}")
    if spec.agnostic_nms:
        flags.append("--agnostic-nms")
    return " ".join(flags)
