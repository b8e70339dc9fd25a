"""Fit anchors to a dataset and print them as an anchors file, or draw anchors on an image."""

import argparse
from pathlib import Path

from yolo3.cli import arguments, console, summary
from yolo3.cli.notation import parse_numbers, parse_path
from yolo3.errors import InvalidOptionError, Yolo3Error, reject_unused_options

_MAX_ANCHOR_COUNT = 100
_DEFAULT_ANCHOR_COUNT = 9
_DEFAULT_INPUT_HW = (416, 416)
_DEFAULT_PRIOR_SIZES = (0.75, 0.5, 0.25)
_DEFAULT_PRIOR_RATIOS = (1.0, 2.0, 0.5)
_DEFAULT_OUTPUT_PATH = Path("anchors.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser, is_required=False)
    arguments.add_data_classes_argument(parser, "the class names, as for train")
    parser.add_argument(
        "--count", type=int, help=f"9 for YOLOv3, 6 for tiny (default: {_DEFAULT_ANCHOR_COUNT})"
    )
    arguments.add_size_argument(parser, "the input size (default: 416)")

    group = parser.add_argument_group("drawing instead of fitting")
    group.add_argument("--draw", type=parse_path, metavar="IMAGE", help="the image to draw on")
    group.add_argument("--at", type=parse_numbers, metavar="X,Y", help="the pixel (default: the center)")
    group.add_argument(
        "--sizes",
        type=parse_numbers,
        metavar="S,S",
        help="as fractions of the image (default: 0.75,0.5,0.25)",
    )
    group.add_argument(
        "--ratios", type=parse_numbers, metavar="R,R", help="width to height (default: 1,2,0.5)"
    )
    group.add_argument("--model", help="draw this model's anchors")
    group.add_argument("--output", type=parse_path, metavar="FILE", help=f"default: {_DEFAULT_OUTPUT_PATH}")
    arguments.add_overwrite_argument(group)


def run(args: argparse.Namespace) -> int:
    if args.draw:
        fitting_options = arguments.select_options(args, "images", "skip_bad", "classes", "count", "size")
        reject_unused_options({"data": bool(args.data)} | fitting_options, "with --draw")
        _draw_anchors(args)
    else:
        drawing_options = arguments.select_options(
            args, "at", "sizes", "ratios", "model", "output", "overwrite"
        )
        reject_unused_options(drawing_options, "without --draw")
        _fit_anchors(args)
    return 0


def _fit_anchors(args: argparse.Namespace) -> None:
    if not args.data:
        raise Yolo3Error("name labeled DATA to fit anchors to, or an image for --draw")
    anchor_count = _DEFAULT_ANCHOR_COUNT if args.count is None else args.count
    if not 1 <= anchor_count <= _MAX_ANCHOR_COUNT:
        raise InvalidOptionError("count", anchor_count, f"from 1 to {_MAX_ANCHOR_COUNT}")

    import numpy as np

    from yolo3.datasets import read_dataset
    from yolo3.yolov3.anchor_fitting import compute_mean_iou, fit_anchors, get_box_sizes

    dataset = read_dataset(args.data, args.classes, args.images, skip_bad=args.skip_bad)
    summary.print_dataset_warnings(dataset)
    box_sizes = get_box_sizes(dataset, args.size or _DEFAULT_INPUT_HW)
    anchors = fit_anchors(box_sizes, anchor_count)
    console.print_result(", ".join(f"{width:g},{height:g}" for width, height in anchors))
    mean_iou = compute_mean_iou(box_sizes, np.array(anchors))
    console.print_message(f"Mean IoU with the {len(box_sizes)} boxes: {mean_iou:.2f}")


def _draw_anchors(args: argparse.Namespace) -> None:
    from yolo3._util.overwriting import OverwritePolicy
    from yolo3.dense_anchors.drawing import draw_model_anchors, draw_priors
    from yolo3.formats import open_model
    from yolo3.media.image_writer import encode_image
    from yolo3.media.images import read_image

    pixels = read_image(args.draw)
    output_path = args.output or _DEFAULT_OUTPUT_PATH
    policy = OverwritePolicy("anchors", [args.draw], overwrite=args.overwrite)
    policy.register_outputs(output_path)
    height, width = pixels.shape[:2]
    point_xy = _to_pixel(args.at) if args.at else (width // 2, height // 2)
    if args.model:
        prior_options = arguments.select_options(args, "sizes", "ratios")
        reject_unused_options(prior_options, "with --model, which has its own anchors")
        with console.show_download_progress() as on_download:
            model = open_model(args.model, on_download=on_download)
        annotated = draw_model_anchors(pixels, point_xy, model)
    else:
        sizes = args.sizes or _DEFAULT_PRIOR_SIZES
        annotated = draw_priors(pixels, point_xy, sizes, args.ratios or _DEFAULT_PRIOR_RATIOS)
    policy.write_bytes(output_path, encode_image(output_path, annotated))
    console.print_result(f"Wrote {output_path}")


def _to_pixel(coordinates: list[float]) -> tuple[int, int]:
    if len(coordinates) != 2 or not all(coordinate.is_integer() for coordinate in coordinates):
        raise InvalidOptionError("at", coordinates, "a pixel, as two integers X,Y")
    x, y = coordinates
    return int(x), int(y)
