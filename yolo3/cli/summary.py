"""Formats tables, and writes a verb's summary as text or JSON."""

import argparse
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo3._util.files import STDOUT_PATHS
from yolo3.cli import console

if TYPE_CHECKING:
    from yolo3._util.overwriting import OverwritePolicy
    from yolo3.datasets import Dataset

_MAX_CLASS_ROWS = 15
_CLASS_ROWS_PER_END = 5
_MAX_CLASS_NAME_LENGTH = 40


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return `rows` as text, with the first column aligned left and the others right."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(justify="right" if index else "left", no_wrap=True) for index in range(len(rows[0]))]
    table = Table(*columns, box=None, show_header=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    buffer = io.StringIO()
    Console(file=buffer, width=10_000, color_system=None, markup=False, emoji=False).print(table)
    return buffer.getvalue().rstrip("\n")


def make_class_rows(
    class_names: Sequence[str], counts_per_split: Sequence[Sequence[object]]
) -> list[list[object]]:
    """Return a table row for each class. Of many classes, keep only the most and least frequent ones."""
    rows = [
        [f"  {name[:_MAX_CLASS_NAME_LENGTH]}", *counts]
        for name, *counts in zip(class_names, *counts_per_split, strict=True)
    ]
    if len(rows) <= _MAX_CLASS_ROWS:
        return rows
    rows.sort(key=lambda row: row[1:], reverse=True)
    ellipsis_row = [f"  ({len(rows) - 2 * _CLASS_ROWS_PER_END} more)", *[""] * len(counts_per_split)]
    return [*rows[:_CLASS_ROWS_PER_END], ellipsis_row, *rows[-_CLASS_ROWS_PER_END:]]


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def print_dataset_warnings(dataset: Dataset, title: str = "Labels") -> None:
    for warning in dataset.format_warnings(title):
        console.print_message(warning)


def create_overwrite_policy(
    verb_name: str, args: argparse.Namespace, input_paths: Iterable[Path], output_paths: Iterable[Path] = ()
) -> OverwritePolicy:
    """Return a policy that protects `input_paths` and --font, with `output_paths` and --json registered."""
    from yolo3._util.overwriting import OverwritePolicy

    policy = OverwritePolicy(verb_name, input_paths, overwrite=args.overwrite)
    if args.font:
        policy.add_inputs([Path(args.font)])
    policy.register_outputs(*output_paths)
    if args.json and args.json not in STDOUT_PATHS:
        policy.register_outputs(args.json)
    return policy


def write_summary(text: str, values: dict[str, Any], json_path: Path | None, policy: OverwritePolicy) -> None:
    """Print `text`, and write `values` to `json_path`. JSON on standard output replaces the text."""
    if json_path in STDOUT_PATHS:
        console.print_result(json.dumps(values))
        return
    console.print_result(text)
    if json_path:
        policy.write_text(json_path, json.dumps(values, indent=2) + "\n")
