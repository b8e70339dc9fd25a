"""The `yolo3` command.

Each verb is a module with `add_arguments(parser)` and `run(args)`, and its docstring is its help. A verb
imports heavy modules only when it runs, so that `--help` is fast.
"""

import sys
from collections.abc import Sequence
from typing import NoReturn

from yolo3 import __version__
from yolo3.cli import anchors, convert, data, demo, detect, evaluate, export, segment, serve, shrink, train
from yolo3.cli.dispatch import Verbs, run_verb
from yolo3.cli.parser import ArgumentParser

VERBS: Verbs = {
    "demo": demo,
    "convert": convert,
    "detect": detect,
    "data": data,
    "train": train,
    "eval": evaluate,
    "anchors": anchors,
    "shrink": shrink,
    "export": export,
    "serve": serve,
    "segment": segment,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line `arguments`, by default this process's, and return the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    verb_name, *verb_arguments = arguments or ["--help"]
    if verb_name not in VERBS:
        _exit_with_top_level_message(verb_name)
    return run_verb(VERBS, verb_name, verb_arguments, program=f"yolo3 {verb_name}")


def run_script(verb_name: str) -> int:
    """Run one verb with this process's arguments, for scripts such as yolo_video.py."""
    return run_verb(VERBS, verb_name, sys.argv[1:])


def _exit_with_top_level_message(argument: str) -> NoReturn:
    """Print the help, the version or a usage error for a first `argument` that is not a verb."""
    parser = ArgumentParser(prog="yolo3", description="YOLOv3 on Keras 3.")
    parser.add_argument("--version", action="version", version=f"yolo3 {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, verb in VERBS.items():
        subparsers.add_parser(name, help=verb.__doc__)
    parser.command_line = [argument]
    parser.parse_args([argument])
    parser.error("a command is required")
