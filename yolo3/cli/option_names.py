"""Replaces the option names in the library's messages with command-line flags.

The library writes an option in backticks under its Python name, with or without a value. For example,
`gpu_num=0` becomes "--gpu_num 0", `overwrite` "--overwrite", and the recipe's `crop=256` "--set crop=256".
"""

import re
from collections.abc import Iterable
from functools import cached_property

from yolo3.cli.parser import ArgumentParser
from yolo3.training.config import RECIPE_KEYS

# The Python parameters whose flag has another name. All other flags come from the parsers.
FLAGS_BY_PARAMETER = {
    "anchors_path": "--anchors",
    "calibration": "--calibrate",
    "classes_path": "--classes",
    "font_path": "--font",
    "groups": "--group",
    "model_image_size": "--size",
    "model_path": "--model",
    "regions": "--line or --zone",
    "size_hw": "--size",
    "threshold": "--score",
    "tile": "--tile-size",
    "trusted_certificates": "--trust-certificate",
}
# Boolean values that are not spelled as the flag with or without "no-".
_FLAGS_BY_SETTING = {"tile=True": "--tile"}

OPTION_PATTERN = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`\n]*))?`")


class OptionRenderer:
    """Renders option names as the flags of `parser`.

    A name that `parser` lacks is looked up in `fallback_parsers`, which are consumed only when needed.
    """

    def __init__(self, parser: ArgumentParser, fallback_parsers: Iterable[ArgumentParser] = ()) -> None:
        self._flags = parser.get_flags_by_name() | FLAGS_BY_PARAMETER
        self._fallback_parsers = fallback_parsers
        self._command_line = parser.command_line

    def render(self, message: str) -> str:
        """Return `message` with each option name replaced. Other text in backticks is unchanged."""
        return OPTION_PATTERN.sub(self._render_match, message)

    def _render_match(self, match: re.Match[str]) -> str:
        if any(match[0] in argument for argument in self._command_line):  # the user's text, such as a path
            return match[0]
        name, value = match["name"], match["value"]
        if flag := _FLAGS_BY_SETTING.get(f"{name}={value}"):
            return flag
        if value == "False" and (flag := self._find_flag(f"no_{name}")):
            return flag
        if flag := self._find_flag(name):
            return flag if value in (None, "True") else f"{flag} {_strip_quotes(value)}"
        if name in RECIPE_KEYS:
            if value in ("True", "False"):
                value = value.lower()
            return f"--set {name}" if value is None else f"--set {name}={value}"
        return match[0]

    def _find_flag(self, name: str) -> str | None:
        return self._flags.get(name) or self._fallback_flags.get(name)

    @cached_property
    def _fallback_flags(self) -> dict[str, str]:
        return {
            name: flag
            for parser in self._fallback_parsers
            for name, flag in parser.get_flags_by_name().items()
        }


def _strip_quotes(value: str) -> str:
    """Return the repr of a string without its quotes, unless a shell needs them too."""
    match = re.fullmatch(r"'([\w./:,=+-]+)'", value)
    return match[1] if match else value
