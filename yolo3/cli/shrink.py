"""Make a model smaller and faster, for a labeled dataset or for unlabeled footage."""

import argparse
from typing import TYPE_CHECKING

from yolo3.cli import arguments, console, models, summary
from yolo3.cli.notation import parse_path

if TYPE_CHECKING:
    from yolo3.shrink import ShrinkResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser, "a labeled dataset, or videos and images with no labels")
    parser.add_argument("--model", required=True, help=arguments.MODEL_HELP)
    parser.add_argument("--output", required=True, type=parse_path, metavar="FILE", help="a .keras file")
    arguments.add_only_argument(parser)
    arguments.add_validation_argument(parser, "a split of DATA")
    parser.add_argument(
        "--extra-val", metavar="DATA", help="more labeled validation images; may be added with --resume"
    )
    parser.add_argument(
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="write no model that loses more AP than this (default: 1, or no limit with --speedup)",
    )
    parser.add_argument(
        "--speedup", type=float, metavar="X", help="target this speedup instead of searching for the highest"
    )
    parser.add_argument("--epochs", type=int, metavar="N", help="per round (default: more for fewer images)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    arguments.add_anchor_arguments(parser)
    arguments.add_model_classes_argument(parser)
    arguments.add_gpu_count_argument(parser, "0 trains and measures latency on the CPU")
    arguments.add_overwrite_argument(parser)
    arguments.add_resume_argument(parser)


def run(args: argparse.Namespace) -> int:
    from yolo3.shrink import shrink_model

    only = arguments.get_selected_classes(args)
    model = models.open_model(args)
    try:
        with console.show_stage_progress() as on_progress:
            result = shrink_model(
                model,
                args.data,
                args.output,
                only=only,
                val=args.val,
                extra_val=args.extra_val,
                images=args.images,
                skip_bad=args.skip_bad,
                speedup=args.speedup,
                max_loss=args.max_loss,
                epochs=args.epochs,
                seed=args.seed,
                gpu_num=args.gpu_num,
                resume=args.resume,
                overwrite=args.overwrite,
                on_progress=on_progress,
            )
    except KeyboardInterrupt:
        console.print_message("To resume, run the same command with --resume")
        raise
    _print_result(result, has_validation_labels=bool(args.val or args.extra_val))
    return 0


def _print_result(result: ShrinkResult, has_validation_labels: bool) -> None:
    rows = [["", "AP", "AP50", "ms", "MB", "Input"]]
    for title, metrics in (("Before", result.before), ("After", result.after)):
        height, width = metrics.size_hw
        accuracy = [summary.format_percent(metrics.ap), summary.format_percent(metrics.ap50)]
        cost = [f"{metrics.milliseconds:.2f}", f"{metrics.megabytes:.1f}"]
        rows.append([title, *accuracy, *cost, f"{width}x{height}"])
    console.print_result(summary.format_table(rows))

    reference = "their labels"
    if result.is_for_footage and not has_validation_labels:
        reference = "the original model's pseudo-labels, not ground truth"
    console.print_result(f"AP is on {result.comparison.image_count} validation images, against {reference}.")
    console.print_result(console.render_option_names(result.comparison.format_evidence()))
    speedup = result.before.milliseconds / result.after.milliseconds
    console.print_result(
        f"Wrote {result.path}, which is {speedup:.1f}x as fast and detects: {', '.join(result.class_names)}"
    )
    if result.is_for_footage:
        console.print_result(
            "It is specialized to this footage. For another scene, camera or lighting, add footage of that."
        )
