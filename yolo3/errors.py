"""The errors that invalid input raises.

A message names an option as a Python caller knows it, in backticks: `overwrite`, or `gpu_num=0` with a value.
The command line replaces those with its flags when it prints the message.
"""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo3.redaction import redact_urls


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """A position in an input file. `record` names an element of a file without lines, such as `images[3]`."""

    path: Path
    line: int | None = None
    record: str | None = None

    def __str__(self) -> str:
        line = "" if self.line is None else f":{self.line}"
        record = "" if self.record is None else f": {self.record}"
        return f"{self.path}{line}{record}"


class Yolo3Error(Exception):
    """An error that the user can correct. Its message names the file, the line and the cause."""

    def __init__(self, message: str) -> None:
        """Redact `message`, since any path that it names may be a URL with a password."""
        super().__init__(redact_urls(message))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the error without calling `__init__`, whose parameters differ in subclasses."""
        return _restore_error, (type(self), *self.args), vars(self)


class InvalidFileError(Yolo3Error):
    """An input file is malformed or unsupported at `location`."""

    def __init__(self, location: SourceLocation | Path, cause: str) -> None:
        self.location = location if isinstance(location, SourceLocation) else SourceLocation(location)
        self.cause = cause
        super().__init__(f"{self.location}: {cause}")


class InvalidOptionError(Yolo3Error):
    """The option `name` has a `value` that is not what `expected` describes."""

    def __init__(self, name: str, value: object, expected: str) -> None:
        super().__init__(f"`{name}` is {value!r}, but must be {expected}")
        self.name = name
        self.value = value
        self.expected = expected


class UnusedOptionError(Yolo3Error):
    """The option `name` is set, but would have no effect."""

    def __init__(self, name: str, condition: str) -> None:
        super().__init__(f"`{name}` has no effect {condition}")
        self.name = name


class MissingLibraryError(Yolo3Error):
    """`module` is one of the libraries that the lean install omits."""

    def __init__(self, module: str | None) -> None:
        target = "matplotlib" if module == "matplotlib" else ".  (in yolo3's source directory)"
        super().__init__(f"this needs {module}, which is not installed; run: pip install {target}")
        self.module = module


class MissingExtraError(Yolo3Error):
    """`feature` needs the optional dependencies of `extra`."""

    def __init__(self, feature: str, extra: str, hint: str = "") -> None:
        project_directory = Path(__file__).parents[1]
        if (project_directory / "pyproject.toml").is_file():
            target = f"--editable {shlex.quote(f'{project_directory}[{extra}]')}"
        else:
            target = f"'.[{extra}]'  (in yolo3's source directory)"
        command = f"{shlex.quote(sys.executable)} -m pip install {target}"
        super().__init__(f"{feature} needs the extra {extra!r}; run: {command}\n{hint}".rstrip())
        self.extra = extra


def reject_unused_options(options: Mapping[str, object], condition: str) -> None:
    """Raise `UnusedOptionError` for the first of `options` whose value is neither None nor False.

    `condition` completes the sentence "OPTION has no effect", as in "without `int8`".
    """
    for name, value in options.items():
        if value is not None and value is not False:
            raise UnusedOptionError(name, condition)


def describe_error(error: BaseException) -> str:
    """Return the cause of a library's error, without its error number or the path that it repeats."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _restore_error(error_type: type[Yolo3Error], *arguments: object) -> Yolo3Error:
    return error_type.__new__(error_type, *arguments)
