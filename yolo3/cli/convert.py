"""Convert a Darknet model to a Keras file that stores its classes and anchors."""

import argparse
from typing import TYPE_CHECKING

from yolo3.cli import arguments, console
from yolo3.cli.notation import parse_path

if TYPE_CHECKING:
    from yolo3.model.spec import ModelSpec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "cfg",
        type=parse_path,
        help="the network; yolov3.cfg, yolov3-spp.cfg, yolov3-tiny.cfg and darknet53.cfg are built in",
    )
    parser.add_argument("weights", type=parse_path, help="its Darknet weights")
    parser.add_argument("output", type=parse_path, help="the .keras or .h5 file to write")
    parser.add_argument(
        "--classes",
        type=parse_path,
        metavar="NAMES",
        help="class names, one per line (default: COCO's for 80 classes, VOC's for 20, else numbers)",
    )
    parser.add_argument(
        "--resize",
        choices=["letterbox", "stretch"],
        help="how images were resized in training (default: inferred from the cfg and the weights' header)",
    )
    parser.add_argument(
        "-p", "--plot_model", action="store_true", help="also draw the network, as OUTPUT.png"
    )
    parser.add_argument(
        "-w", "--weights_only", action="store_true", help="writes the same file, which load_weights reads too"
    )
    arguments.add_overwrite_argument(parser)


def run(args: argparse.Namespace) -> int:
    from yolo3._util.overwriting import OverwritePolicy
    from yolo3.formats import open_model, save_model
    from yolo3.formats.darknet import open_darknet
    from yolo3.formats.model_file import check_model_suffix

    check_model_suffix(args.output)
    model = open_model(open_darknet(args.cfg, args.weights, args.resize), classes_path=args.classes)
    architecture = model.spec.architecture
    plot_path = args.output.with_suffix(".png")
    policy = OverwritePolicy("convert", model.files, overwrite=args.overwrite)
    policy.register_outputs(args.output)
    if args.plot_model:
        policy.register_outputs(plot_path)

    console.print_message(
        f"Converting {len(architecture.layers)} layers with {architecture.parameter_count:,} weights"
    )
    save_model(model, args.output, overwrite=args.overwrite)
    console.print_result(f"Wrote {args.output}: {_describe_model(model.spec)}")
    if args.plot_model:
        from yolo3.model.diagram import draw_architecture

        with policy.atomic_write(plot_path) as temporary_path:
            draw_architecture(architecture, args.cfg.stem, temporary_path)
        console.print_result(f"Wrote {plot_path}")
    return 0


def _describe_model(spec: ModelSpec) -> str:
    architecture = spec.architecture
    head_count = len(architecture.heads)
    if not head_count:
        return "a backbone, with no heads"
    heads = "1 head" if head_count == 1 else f"{head_count} heads"
    height, width = architecture.input_hw
    return f"{heads}, {architecture.class_count} classes, {spec.resize} to {width}x{height}"
