"""The table of outputs. To add an output, write a module in this package and add a row to `OUTPUTS`.

The module defines `create_sinks(context: SinkContext) -> list[Sink]`. Copy `detections_csv.py` for one
file of rows, or `masks.py` for a file for each image. Both inherit resuming and support for Ray.

The command-line option, its help, the lock, the journal's settings and the skipping of output directories
inside a source directory all follow from the row. `--help` reads this module, so it imports no sink.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum


class PathKind(Enum):
    """What an output's path names. The value is the option's metavar."""

    FILE = "FILE"
    DIRECTORY = "DIR"
    FILE_OR_DIRECTORY = "PATH"  # a directory if it exists as one or has no suffix


@dataclass(frozen=True)
class OutputSpec:
    name: str  # of the option, and the key in `OutputConfig.paths`
    path_kind: PathKind
    module_name: str  # of the file in this package that defines `create_sinks(context)`
    help_by_command: Mapping[str, str]  # Only these commands have the option.
    accepts_stdout: bool = False  # The path `-` is standard output.
    # The suffixes that name another format. Each has the end of its error message, after the option's name.
    wrong_suffixes: Mapping[str, str] = field(default_factory=dict)


ANNOTATED_OUTPUT = "output"  # It is also the default, where there is no display.
_NOT_CSV = dict.fromkeys((".json", ".jsonl", ".xlsx"), "writes CSV; give it a name that ends in .csv")

OUTPUTS = (
    OutputSpec(
        ANNOTATED_OUTPUT,
        PathKind.FILE_OR_DIRECTORY,
        "annotated",
        {
            "detect": "annotated images or video; a directory if it has no suffix",
            "segment": "tinted images or video; a directory if it has no suffix",
        },
    ),
    OutputSpec(
        "json",
        PathKind.FILE,
        "json_lines",
        {"detect": "JSON Lines; - is standard output"},
        accepts_stdout=True,
        wrong_suffixes={".csv": "writes JSON Lines; for a spreadsheet, use `csv`"},
    ),
    OutputSpec(
        "csv",
        PathKind.FILE,
        "detections_csv",
        {"detect": "CSV with a row for each detection; - is standard output"},
        accepts_stdout=True,
        wrong_suffixes=_NOT_CSV,
    ),
    OutputSpec(
        "events",
        PathKind.FILE,
        "events_csv",
        {"detect": "CSV of the events at lines and zones; - is standard output"},
        accepts_stdout=True,
        wrong_suffixes=_NOT_CSV,
    ),
    OutputSpec("labels", PathKind.DIRECTORY, "labels", {"detect": "YOLO label files, and a video's frames"}),
    OutputSpec("crops", PathKind.DIRECTORY, "crops", {"detect": "each object as a JPEG file"}),
    OutputSpec("masks", PathKind.DIRECTORY, "masks", {"segment": "PNG files of class ids"}),
)


def get_output_specs(command: str) -> list[OutputSpec]:
    """Return the outputs that `command` offers, in the order of its help."""
    return [spec for spec in OUTPUTS if command in spec.help_by_command]
