"""Declares the options that several verbs share, and converts their values."""

import argparse
from pathlib import Path

from yolo3 import options
from yolo3.cli.notation import parse_masks, parse_path, parse_size
from yolo3.errors import InvalidOptionError
from yolo3.pipeline.sinks.table import PathKind, get_output_specs

type ArgumentGroup = argparse._ActionsContainer  # The base class of parsers and their groups.

MODEL_HELP = (
    "a .keras, .h5 or Darknet .weights file, an export, or one of yolov3, yolov3-spp, yolov3-tiny, "
    "yolo-fastest and yolo-fastest-xl to download"
)
DEFAULT_MODEL_HELP = f"{MODEL_HELP} (default: model_data/yolo.h5 or .keras, else yolov3)"


# Models and engines


def add_detector_arguments(parser: argparse.ArgumentParser, repeat_help: str = "") -> None:
    """Add the options that `models.create_detector` reads. With `repeat_help`, --model is repeatable."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        "--model_path",
        action="append" if repeat_help else "store",
        help=f"{DEFAULT_MODEL_HELP}. {repeat_help}" if repeat_help else DEFAULT_MODEL_HELP,
    )
    add_anchor_arguments(group, "--anchors_path")
    group.add_argument(
        "--full-padding", action="store_true", help="pad to the full input size, as Darknet does; slower"
    )
    group.add_argument(
        "--tile", action="store_true", help="also detect in overlapping tiles, for small objects"
    )
    group.add_argument(
        "--tile-size",
        type=int,
        metavar="N",
        help="the side of the smallest tiles; implies --tile (default: 1.5 times the input size)",
    )
    add_engine_arguments(group)


def add_anchor_arguments(group: ArgumentGroup, *anchors_aliases: str) -> None:
    group.add_argument("--anchors", *anchors_aliases, metavar="FILE", help="replace the model's anchors")
    group.add_argument(
        "--masks",
        dest="anchor_masks",
        type=parse_masks,
        metavar="3,4,5/0,1,2",
        help="each head's anchor indices, coarsest head first",
    )


def add_model_classes_argument(group: ArgumentGroup, *aliases: str) -> None:
    group.add_argument("--classes", *aliases, metavar="FILE", help="replace the model's class names")


def add_engine_arguments(group: ArgumentGroup) -> None:
    add_size_argument(group, "the input size (default: the model's)")
    group.add_argument(
        "--engine", choices=options.ENGINES, default="auto", help="auto: keras on a GPU, else openvino"
    )
    add_precision_argument(group, default="auto")
    group.add_argument(
        "--threads", type=int, metavar="N", help="CPU threads for the network (default: all cores)"
    )
    add_gpu_count_argument(group, "GPUs to split each batch over; 0 uses the CPU")


def add_size_argument(group: ArgumentGroup, help_text: str, dest: str = "size") -> None:
    group.add_argument("--size", dest=dest, type=parse_size, metavar="N|WxH", help=help_text)


def add_precision_argument(group: ArgumentGroup, default: str | None) -> None:
    group.add_argument(
        "--precision", choices=options.PRECISIONS, default=default, help="auto: the fastest on this device"
    )


def add_gpu_count_argument(group: ArgumentGroup, help_text: str) -> None:
    group.add_argument("--gpu_num", type=int, default=1, metavar="N", help=f"{help_text} (default: 1)")


# Post-processing


def add_postprocess_arguments(group: ArgumentGroup, default_iou: float | None = options.DEFAULT_IOU) -> None:
    """Add --score, --iou and --agnostic-nms."""
    group.add_argument(
        "--score",
        type=float,
        help=f"the minimum score (default: the model's, from training; else {options.DEFAULT_SCORE})",
    )
    add_iou_argument(group, default_iou)
    group.add_argument(
        "--agnostic-nms",
        action=argparse.BooleanOptionalAction,
        help="let boxes suppress those of other classes (default: the model's, from training; else no)",
    )


def add_iou_argument(group: ArgumentGroup, default: float | None = options.DEFAULT_IOU) -> None:
    group.add_argument(
        "--iou",
        type=float,
        default=default,
        help=f"the IoU threshold of NMS (default: {options.DEFAULT_IOU})",
    )


def add_only_argument(group: ArgumentGroup) -> None:
    group.add_argument("--only", metavar="NAMES", help="keep only these classes, such as person,car")


def get_selected_classes(args: argparse.Namespace) -> list[str] | None:
    """Return the class names in --only, or None if it is not set."""
    if args.only is None:
        return None
    class_names = options.split_names(args.only)
    if not class_names:
        raise InvalidOptionError("only", args.only, "a list of classes such as person,car")
    return class_names


# Datasets


def add_data_arguments(
    parser: argparse.ArgumentParser,
    help_text: str = "directories or label files, in any formats",
    *,
    is_required: bool = True,
) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+" if is_required else "*", help=help_text)
    parser.add_argument(
        "--images", metavar="DIR", help="the image directory, if it is not where the label format expects it"
    )
    parser.add_argument("--skip-bad", action="store_true", help="skip images with errors, and list them")


def add_data_classes_argument(group: ArgumentGroup, help_text: str) -> None:
    group.add_argument("--classes", metavar="NAMES", help=help_text)


def add_validation_argument(group: ArgumentGroup, default_help: str) -> None:
    group.add_argument("--val", metavar="DATA", help=f"labeled validation data (default: {default_help})")


# Outputs


def add_overwrite_argument(group: ArgumentGroup) -> None:
    group.add_argument(
        "--overwrite", action="store_true", help="also replace files that this command did not write"
    )


def add_resume_argument(group: ArgumentGroup) -> None:
    group.add_argument("--resume", action="store_true", help="resume an interrupted run of the same command")


def add_font_argument(group: ArgumentGroup) -> None:
    group.add_argument("--font", metavar="FILE", help="a TrueType or OpenType font for drawing class names")


def add_json_argument(group: ArgumentGroup, content_help: str) -> None:
    group.add_argument(
        "--json", type=parse_path, metavar="FILE", help=f"{content_help}; - is standard output"
    )


def add_pipeline_arguments(parser: argparse.ArgumentParser, verb_name: str) -> None:
    """Add an option for each row of the pipeline's table of outputs, and the options of every pipeline."""
    group = parser.add_argument_group(
        "outputs (default: a window or, with no display, a new directory in detections/)"
    )
    for spec in get_output_specs(verb_name):
        group.add_argument(
            f"--{spec.name.replace('_', '-')}",
            metavar=spec.path_kind.value,
            help=spec.help_by_command[verb_name],
        )
    add_font_argument(group)
    group.add_argument("--no-show", action="store_true", help="open no window")
    add_overwrite_argument(group)
    add_resume_argument(group)
    parser.add_argument(
        "--trust-certificate",
        action="append",
        default=[],
        metavar="SHA256|FILE",
        help="accept this TLS certificate, such as a camera's self-signed one: its fingerprint or PEM file",
    )


def resolve_pipeline_outputs(args: argparse.Namespace, verb_name: str) -> dict[str, Path | None]:
    """Return the path of each output of `add_pipeline_arguments` that is set, by the output's name."""
    paths: dict[str, Path | None] = {}
    for spec in get_output_specs(verb_name):
        text = getattr(args, spec.name)
        if spec.path_kind is PathKind.FILE_OR_DIRECTORY:
            paths[spec.name] = resolve_file_or_directory(text)
        elif text is not None:
            paths[spec.name] = parse_path(text)
    return paths


def resolve_file_or_directory(text: str | None) -> Path | None:
    """Return the output path `text`. A trailing slash creates it as a directory, even if it has a suffix."""
    if not text:
        return None
    path = parse_path(text)
    if text.endswith(("/", "\\")):
        path.mkdir(parents=True, exist_ok=True)
    return path


# Parsed arguments


def select_options(args: argparse.Namespace, *names: str) -> dict[str, object]:
    """Return the values of the options `names`, by name."""
    return {name: getattr(args, name) for name in names}


def replace_options(args: argparse.Namespace, **values: object) -> argparse.Namespace:
    """Return a copy of `args` with `values` set."""
    return argparse.Namespace(**vars(args) | values)
