"""Runs one verb: parses its arguments, and converts its exceptions to messages and exit statuses."""

import argparse
import atexit
import gc
import signal
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from types import ModuleType

from yolo3._util.signals import Terminated, interrupt_on_stop_signals
from yolo3.cli import console
from yolo3.cli.option_names import OptionRenderer
from yolo3.cli.parser import ArgumentParser
from yolo3.errors import MissingLibraryError, Yolo3Error, describe_error
from yolo3.runtime import cuda

type Verbs = Mapping[str, ModuleType]

_VERBS_THAT_NEED_KERAS = ("demo", "convert", "train", "shrink", "export")


def create_parser(verb: ModuleType, program: str | None = None) -> ArgumentParser:
    parser = ArgumentParser(program, description=verb.__doc__)
    verb.add_arguments(parser)
    return parser


def run_verb(verbs: Verbs, verb_name: str, arguments: Sequence[str], program: str | None = None) -> int:
    """Run `verbs[verb_name]` with `arguments`, and return the exit status. The help calls it `program`."""
    verb = verbs[verb_name]
    parser = create_parser(verb, program)
    args = parser.parse_command_line(arguments)
    atexit.register(gc.freeze)  # Garbage collection at exit takes an eighth of a short run.
    if getattr(args, "gpu_num", None) == 0:
        cuda.hide_gpus()
    renderer = OptionRenderer(parser, fallback_parsers=map(create_parser, verbs.values()))
    with console.configure_output(renderer.render):
        try:
            _require_libraries(verb_name, args)
            _disable_pillow_pixel_limit()
            with interrupt_on_stop_signals():
                return int(verb.run(args))
        except KeyboardInterrupt as interrupt:
            console.print_message("Stopped.")
            return 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
        except BrokenPipeError:  # The reader of the rows on standard output has exited.
            console.discard_output(sys.stdout)
        except Yolo3Error as error:
            console.print_error(error)
        except OSError as error:
            cause = describe_error(error)
            console.print_error(f"{error.filename}: {cause}" if error.filename else cause)
        except MemoryError:
            console.print_error("out of memory; use a smaller --size, --batch or image")
        except ModuleNotFoundError as error:
            console.print_error(MissingLibraryError(error.name))
    return 1


def _require_libraries(verb_name: str, args: argparse.Namespace) -> None:
    """Raise before any work is done if the command needs a library that the lean install omits."""
    if verb_name in _VERBS_THAT_NEED_KERAS or getattr(args, "engine", None) == "keras":
        _require_module("keras")
    if verb_name == "data" or getattr(args, "plots", None):
        _require_module("matplotlib")


def _require_module(name: str) -> None:
    if name not in sys.modules and not find_spec(name):
        raise MissingLibraryError(name)


def _disable_pillow_pixel_limit() -> None:
    """Leave the check to yolo3's own limit, which admits the images of the largest phone cameras."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None
