"""Generate scenes, train a small model on them, evaluate it and detect with it. Needs no network or data."""

import argparse
import shlex
from pathlib import Path

from yolo3.cli import console, detect, evaluate, train
from yolo3.cli.dispatch import Verbs, run_verb
from yolo3.cli.notation import parse_path

_VERBS: Verbs = {"train": train, "eval": evaluate, "detect": detect}
_COMMAND_TEMPLATES = (
    "train ./train.txt --model ./small.cfg --from-scratch --epochs 20 --lr 0.004 --out ./run",
    "eval ./test.txt --model ./run/best.keras --json ./scores.json --plots ./plots",
    "detect ./picture.png ./video.mp4 --model ./run/best.keras --output ./detected --no-show",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=parse_path, metavar="DIR", help="the demo's directory (default: the next free demo/NNN)"
    )


def run(args: argparse.Namespace) -> int:
    from yolo3._util.files import create_numbered_directory
    from yolo3.demo.files import write_demo_files
    from yolo3.training.checkpoint import require_unused_directory

    directory = args.out or create_numbered_directory(Path("demo"))
    require_unused_directory(directory)
    console.print_message(f"Generating scenes in {directory}")
    write_demo_files(directory)
    for command in make_commands(directory):
        console.print_message(f"\n$ yolo3 {shlex.join(command)}")
        verb_name, *verb_arguments = command
        if status := run_verb(_VERBS, verb_name, verb_arguments, program=f"yolo3 {verb_name}"):
            return status
    console.print_result(
        f"\nSee {directory / 'detected'} for an image and a video, and {directory / 'plots'} for plots.\n"
        "This model knows only these shapes. For real photos: yolo3 detect photo.jpg --model yolo-fastest-xl"
    )
    return 0


def make_commands(directory: Path) -> list[list[str]]:
    """Return the demo's command lines, with the templates' relative paths inside `directory`."""
    return [
        [str(directory / word) if word.startswith("./") else word for word in template.split()]
        for template in _COMMAND_TEMPLATES
    ]
