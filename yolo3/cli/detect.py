"""Detect objects in images, directories, videos, cameras and streams."""

import argparse
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from yolo3.cli import arguments, console, models, notation
from yolo3.errors import Yolo3Error, reject_unused_options

if TYPE_CHECKING:
    from yolo3.pipeline.processor import DetectionProcessor
    from yolo3.pipeline.ray_executor import RayConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="an image, a directory, a video, a camera number or a stream URL",
    )
    parser.add_argument(
        "--image", nargs="*", metavar="PATH", help="images; with none, prompt for their names"
    )
    parser.add_argument("--input", action="append", default=[], metavar="SOURCE", help="the same as SOURCE")
    arguments.add_model_classes_argument(parser, "--classes_path")
    arguments.add_detector_arguments(parser)
    _add_filter_arguments(parser.add_argument_group("filtering"))
    _add_tracking_arguments(
        parser.add_argument_group(
            "tracking and counting (--line and --zone can be repeated, and imply --track)"
        )
    )
    _add_sampling_arguments(parser.add_argument_group("frame selection"))
    arguments.add_pipeline_arguments(parser, "detect")
    parser.add_argument("--blur", action="store_true", help="blur the objects instead of drawing their boxes")
    parser.add_argument(
        "--ray", metavar="local|ADDRESS", help="distribute the files over Ray workers, here or in a cluster"
    )


def _add_filter_arguments(group: arguments.ArgumentGroup) -> None:
    arguments.add_postprocess_arguments(group)
    arguments.add_only_argument(group)
    group.add_argument(
        "--group",
        type=notation.parse_group,
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="merge several classes into one, such as vehicle=car,bus,truck",
    )


def _add_tracking_arguments(group: arguments.ArgumentGroup) -> None:
    group.add_argument("--track", action="store_true", help="give objects ids across frames, and count them")
    group.add_argument(
        "--line",
        type=notation.parse_line,
        action="append",
        default=[],
        metavar="NAME=x1,y1,x2,y2",
        help="count crossings; 'in' is from left to right, seen from the first point toward the second",
    )
    group.add_argument(
        "--zone",
        type=notation.parse_zone,
        action="append",
        default=[],
        metavar="NAME=x1,y1,x2,y2,x3,y3,...",
        help="count and time the visits to a polygon, or to a rectangle given by two corners",
    )
    group.add_argument(
        "--anchor-point",
        choices=("center", "bottom"),
        help="the point of a box that counts at lines and zones; bottom suits the floor (default: center)",
    )
    group.add_argument(
        "--track-timeout",
        type=notation.parse_seconds,
        metavar="SECONDS",
        help="how long an undetected object keeps its id (default: 4, or 600 if it is stationary)",
    )


def _add_sampling_arguments(group: arguments.ArgumentGroup) -> None:
    group.add_argument("--every", type=int, default=1, metavar="N", help="detect in every Nth frame")
    group.add_argument(
        "--start",
        type=notation.parse_seconds,
        default=0,
        metavar="T",
        help="the start time, such as 90 or 1:30",
    )
    group.add_argument("--end", type=notation.parse_seconds, metavar="T", help="the end time")
    group.add_argument("--skip-still", action="store_true", help="reuse the last result while nothing moves")


def run(args: argparse.Namespace) -> int:
    source_names = [*args.sources, *args.input, *(args.image or [])]
    if not source_names and args.image is None:
        raise Yolo3Error("no SOURCE: name an image, directory, video, camera or stream, or use --image")

    from yolo3.cli.pipeline_command import PipelineCommand
    from yolo3.cli.reporters import DetectionFormatter

    command = PipelineCommand("detect", args, show_window=not (args.no_show or args.ray))
    sources = command.find_sources(*source_names)
    if source_names and not sources:
        return 1
    ray_config = _create_ray_config(args) if args.ray else None
    processor = _create_processor(args)
    sampling_option = processor.sampling.get_first_override()
    if sampling_option and all(source.is_image for source in sources):
        reject_unused_options({sampling_option: True}, "on images, since it selects a video's frames")
    later_names = () if source_names else _prompt_for_names()
    return command.run(processor, DetectionFormatter(), sources, later_names, ray_config)


def _create_ray_config(args: argparse.Namespace) -> RayConfig:
    """Return the configuration of workers that each run on the CPU, with one core by default."""
    from yolo3.pipeline.ray_executor import RayConfig

    worker_args = arguments.replace_options(args, threads=args.threads or 1, gpu_num=0)
    create_processor = functools.partial(_create_processor, worker_args, is_quiet=True)
    return RayConfig(args.ray, create_processor, cores_per_worker=worker_args.threads)


def _create_processor(args: argparse.Namespace, *, is_quiet: bool = False) -> DetectionProcessor:
    from yolo3.media.sampling import Sampling
    from yolo3.pipeline.processor import DetectionProcessor
    from yolo3.tracking.regions import Line, Zone

    sampling = Sampling(args.every, args.start, args.end, args.skip_still)
    lines = [Line(name or f"line{number}", *points) for number, (name, points) in enumerate(args.line, 1)]
    zones = [Zone(name or f"zone{number}", points) for number, (name, points) in enumerate(args.zone, 1)]
    groups: dict[str, list[str]] = {}
    for name, members in args.group:
        groups.setdefault(name, []).extend(members)
    only = arguments.get_selected_classes(args)

    model = models.open_model(args)
    yolo = models.create_detector(
        args, model, score=args.score, only=only, groups=groups, agnostic_nms=args.agnostic_nms
    )
    if not is_quiet:
        models.print_engine("Detecting", model, yolo)
        stored_defaults = models.format_stored_defaults(model.spec)
        if stored_defaults and None in (args.score, args.agnostic_nms):
            console.print_message(f"This model's defaults, which did best in validation: {stored_defaults}")
    return DetectionProcessor(
        yolo,
        sampling,
        track=args.track,
        regions=[*lines, *zones],
        blur=args.blur,
        anchor_point=args.anchor_point,
        track_timeout=args.track_timeout,
    )


def _prompt_for_names() -> Iterator[str]:
    """Yield the file names on standard input, one per line."""
    while True:
        if sys.stdin.isatty():
            print("Image file (Ctrl-D ends): ", end="", file=sys.stderr, flush=True)
        try:
            name = input().strip()  # input() runs Tk's event loop while it waits.
        except EOFError:
            return
        if not name:
            continue
        # A terminal quotes or escapes the name of a file that is dragged into it.
        yield name if Path(name).exists() else name.strip("'\"").replace("\\ ", " ")
