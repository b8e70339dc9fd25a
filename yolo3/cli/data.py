"""Validate and summarize datasets, or merge and convert them."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo3 import options
from yolo3._util.files import STDOUT_PATHS
from yolo3.cli import arguments, console, summary
from yolo3.cli.notation import parse_path
from yolo3.errors import InvalidOptionError, Yolo3Error, reject_unused_options

if TYPE_CHECKING:
    from yolo3._util.overwriting import OverwritePolicy
    from yolo3.datasets import Dataset
    from yolo3.media.drawing import Annotator

_MAX_DUPLICATES_SHOWN = 3
_TOTAL_KEYS_BY_TITLE = {"Images": "pictures", "  without boxes": "background_pictures", "Boxes": "boxes"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser)
    arguments.add_data_classes_argument(
        parser, "names the classes of numbered labels; selects and orders named ones"
    )
    arguments.add_json_argument(parser, "all statistics")
    parser.add_argument(
        "--sheet",
        type=parse_path,
        metavar="FILE",
        help=f"a contact sheet of images with their labels (default: {options.DEFAULT_SHEET_NAME})",
    )
    arguments.add_font_argument(parser)
    parser.add_argument(
        "--output", type=parse_path, metavar="DIR", help="a new directory for the merged dataset"
    )
    parser.add_argument(
        "--format", choices=options.LABEL_FORMATS, help="the output's label format (default: yolo)"
    )
    arguments.add_overwrite_argument(parser)


def run(args: argparse.Namespace) -> int:
    from yolo3.datasets import DatasetReader
    from yolo3.datasets.statistics import compute_statistics
    from yolo3.media.drawing import Annotator

    if not args.output:
        reject_unused_options({"format": args.format}, "without --output")
    if args.sheet and args.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InvalidOptionError("sheet", str(args.sheet), "a .jpg or .png file")
    annotator = Annotator(args.font)
    sheet_path = args.sheet or Path(options.DEFAULT_SHEET_NAME)

    splits = DatasetReader(args.data, args.classes, args.images, skip_bad=args.skip_bad).read_splits()
    input_paths = [path for dataset in splits.values() for path in dataset.input_paths]
    policy = summary.create_overwrite_policy("data", args, input_paths, [args.sheet] if args.sheet else [])
    if args.output:
        _check_output_directory(args.output, other_outputs=[args.json, sheet_path])
        policy.register_outputs(args.output, is_directory=True)

    for split, dataset in splits.items():
        summary.print_dataset_warnings(dataset, split.capitalize())
    statistics = compute_statistics(splits)
    _render_messages(statistics)
    summary.write_summary(_format_statistics(statistics), statistics, args.json, policy)
    if args.output:
        _convert_dataset(splits, args.output, args.format or "yolo", policy)
    if args.sheet:
        _write_sheet(splits, sheet_path, annotator, policy)
    else:
        try:  # The user did not ask for this file, so failing to write it is not an error.
            policy.register_outputs(sheet_path)
            _write_sheet(splits, sheet_path, annotator, policy)
        except Yolo3Error as error:
            console.print_message(f"No contact sheet was written. {error}")
    return 0


def _check_output_directory(directory: Path, other_outputs: list[Path | None]) -> None:
    """Raise if replacing all of `directory` would delete the working directory or one of `other_outputs`."""
    resolved_directory = directory.resolve()
    if Path.cwd().is_relative_to(resolved_directory):
        raise Yolo3Error(f"{directory}: contains the working directory; name a new directory as --output")
    for path in other_outputs:
        if path and path not in STDOUT_PATHS and path.resolve().is_relative_to(resolved_directory):
            raise Yolo3Error(
                f"{path}: is inside --output, which is replaced entirely; choose a path outside it"
            )


def _render_messages(statistics: dict[str, Any]) -> None:
    """Replace the option names in the messages that `statistics` contains with flags, in place."""
    render = console.render_option_names
    for split in statistics["parts"].values():
        split["notes"] = {render(warning): count for warning, count in split["notes"].items()}
    statistics["unused"] = {path: render(reason) for path, reason in statistics["unused"].items()}
    statistics["skipped"] = [render(error) for error in statistics["skipped"]]


def _write_sheet(
    splits: dict[str, Dataset], path: Path, annotator: Annotator, policy: OverwritePolicy
) -> None:
    from yolo3.datasets.contact_sheet import write_contact_sheet

    with policy.atomic_write(path) as temporary_path:
        write_contact_sheet(splits, temporary_path, annotator)
    console.print_message(f"Some images with their labels: {path}")


def _convert_dataset(
    splits: dict[str, Dataset], directory: Path, label_format: str, policy: OverwritePolicy
) -> None:
    from yolo3.datasets.writers import FORMATS_WITH_IGNORE_FLAGS, write_dataset

    with policy.atomic_write_group(directory) as temporary_path:
        write_dataset(splits, temporary_path, label_format)
    samples = [sample for dataset in splits.values() for sample in dataset.samples]
    ignored_count = sum(int(sample.ignore_mask.sum()) for sample in samples)
    if ignored_count and label_format not in FORMATS_WITH_IGNORE_FLAGS:
        console.print_message(
            f"{ignored_count} crowd or difficult boxes are left out, since only voc and coco can mark them"
        )
    console.print_message(f"Wrote {len(samples)} images and their labels to {directory}, as {label_format}")


def _format_statistics(statistics: dict[str, Any]) -> str:
    splits = statistics["parts"]
    rows: list[list[object]] = [["", *splits]]
    for title, key in _TOTAL_KEYS_BY_TITLE.items():
        rows.append([title, *(split[key] for split in splits.values())])
    unique_class_names = list(dict.fromkeys(statistics["classes"]))
    counts_per_split = [list(split["boxes_per_class"].values()) for split in splits.values()]
    lines = [summary.format_table(rows + summary.make_class_rows(unique_class_names, counts_per_split))]
    if statistics["box_sizes"]:
        lines += _format_box_sizes(statistics["box_sizes"])
    lines += _format_duplicates(statistics["duplicates"])
    return "\n".join(lines)


def _format_box_sizes(box_sizes: dict[str, Any]) -> list[str]:
    from yolo3.datasets.statistics import REFERENCE_INPUT_SIZE, TINY_BOX_SIZE

    p5, median, p95 = ("{:.0f}x{:.0f}".format(*box_sizes[key]) for key in ("p5", "median", "p95"))
    lines = [f"Box sizes in pixels: median {median}, 5th percentile {p5}, 95th percentile {p95}."]
    if box_sizes["tiny"]:
        lines.append(
            f"{box_sizes['tiny']} boxes are under {TINY_BOX_SIZE} pixels at --size {REFERENCE_INPUT_SIZE}; "
            "a larger size helps."
        )
    return lines


def _format_duplicates(groups: list[list[dict[str, str]]]) -> list[str]:
    cross_split_count = sum(len({copy["part"] for copy in group}) > 1 for group in groups)
    heading = f"Images that occur more than once: {len(groups)}"
    if cross_split_count:
        heading += f"; {cross_split_count} are in several splits, and training excludes those"
    examples = [
        "  " + " = ".join(f"{copy['path']} ({copy['part']})" for copy in group[:2])
        for group in groups[:_MAX_DUPLICATES_SHOWN]
    ]
    return [f"{heading}.", *examples]
