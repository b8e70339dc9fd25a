"""The argument parser that all verbs use."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn, override

from yolo3.redaction import redact_urls


class ArgumentParser(argparse.ArgumentParser):
    """Rejects a repeated option that takes one value, and redacts URLs in its errors."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.command_line: Sequence[str] = ()
        for action_name in (None, "store"):
            self.register("action", action_name, _StoreOnce)

    def parse_command_line(self, command_line: Sequence[str]) -> argparse.Namespace:
        """Parse `command_line`, in which options and positional arguments may alternate."""
        self.command_line = command_line
        return self.parse_intermixed_args(command_line)

    def get_flags_by_name(self) -> dict[str, str]:
        """Return each argument's flag or metavar, by its destination and by its flags as identifiers."""
        flags = {}
        for action in self._actions:
            long_flags = [flag for flag in action.option_strings if flag.startswith("--")]
            if action.const is not False:  # `--no-flip` is the opposite of its destination, `flip`.
                flags[action.dest] = long_flags[0] if long_flags else str(action.metavar or action.dest)
            flags |= {flag.removeprefix("--").replace("-", "_"): flag for flag in long_flags}
        return flags

    @override
    def error(self, message: str) -> NoReturn:
        super().error(redact_urls(message, self.command_line))


class _StoreOnce(argparse.Action):
    """Stores a value, and rejects a second one. argparse's own action silently keeps the last of several."""

    _is_stored = False

    @override
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if self._is_stored:
            raise argparse.ArgumentError(self, "is given more than once, but cannot be repeated")
        self._is_stored = True
        setattr(namespace, self.dest, values)
