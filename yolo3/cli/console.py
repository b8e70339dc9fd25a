"""Terminal output: results go to standard output, and messages, errors and progress to standard error."""

import errno
import functools
import io
import logging
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, TextIO, override

from yolo3.redaction import redact_urls

if TYPE_CHECKING:
    from rich.progress import Progress

type ProgressCallback = Callable[[float, float | None], None]

_LOG_INTERVAL_SECONDS = 10  # Between progress lines, where standard error is not a terminal.
_BAR_DELAY_SECONDS = 0.3  # Shorter work shows no bar.

_render_options: Callable[[str], str] = str


@contextmanager
def configure_output(render_options: Callable[[str], str]) -> Iterator[None]:
    """Within the block, print the library's log records, and pass all messages through `render_options`."""
    global _render_options
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    previous_render_options = _render_options
    _render_options = render_options
    try:
        with _print_log_records():
            yield
    finally:
        _render_options = previous_render_options


def render_option_names(message: str) -> str:
    """Return a `message` of the library with the running verb's flags in place of its option names."""
    return _render_options(message)


def print_result(text: str) -> None:
    _print_line(text, sys.stdout)


def print_message(message: str) -> None:
    _print_line(render_option_names(message), sys.stderr)


def print_error(error: Exception | str) -> None:
    print_message(redact_urls(f"error: {error}"))


def discard_output(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so that later writes and the flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def print_error_on_crash(error: Exception) -> Iterator[None]:
    """Have a child process print `error` if this process dies within the block, as JAX can make it do."""
    program = "import sys; sys.stdin.read() or print(sys.argv[1], file=sys.stderr)"
    command = [sys.executable, "-I", "-S", "-c", program, render_option_names(f"error: {error}")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"alive")


@contextmanager
def show_progress(title: str, unit: str, get_status: Callable[[], str] = str) -> Iterator[ProgressCallback]:
    """Yield a function that takes the completed amount, and the total if it is known.

    A terminal shows a bar that ends with `get_status()`. Any other stream gets a line at intervals.
    """
    with ExitStack() as stack:
        if sys.stderr.isatty():
            yield _ProgressBar(title, unit, get_status, stack).update
        else:
            yield _ProgressLog(title, unit).update


@contextmanager
def show_stage_progress() -> Iterator[Callable[[str, float, float], None]]:
    """Do as `show_progress` for work in stages. The function takes the stage's title first."""
    callbacks: dict[str, ProgressCallback] = {}

    def update(title: str, completed: float, total: float) -> None:
        if title not in callbacks:
            stack.close()
            callbacks[title] = stack.enter_context(show_progress(title, "steps"))
        callbacks[title](completed, total)

    with ExitStack() as stack:
        yield update


@contextmanager
def show_download_progress() -> Iterator[Callable[[int, int], None]]:
    """Do as `show_progress` for a download. The function takes byte counts."""
    with show_progress("Downloading", "MB") as update:
        yield lambda byte_count, total_byte_count: update(byte_count / 1e6, total_byte_count / 1e6)


class _ProgressLog:
    def __init__(self, title: str, unit: str) -> None:
        self._title = title
        self._unit = unit
        self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
        # The rate is measured from the first update, which excludes the start-up time.
        self._first_update: tuple[float, float] | None = None

    def update(self, completed: float, total: float | None) -> None:
        now = time.monotonic()
        if self._first_update is None:
            self._first_update = (now, completed)
        if now < self._next_log_time:
            return
        self._next_log_time = now + _LOG_INTERVAL_SECONDS
        line = f"{self._title}: {_format_count(completed, total, self._unit)}"
        first_time, first_completed = self._first_update
        if total and first_completed < completed < total:
            seconds_per_unit = (now - first_time) / (completed - first_completed)
            line += f", {timedelta(seconds=round(seconds_per_unit * (total - completed)))} left"
        print_message(line)


class _ProgressBar:
    """A bar that appears after a delay, and disappears when `stack` closes."""

    def __init__(self, title: str, unit: str, get_status: Callable[[], str], stack: ExitStack) -> None:
        self._title = title
        self._unit = unit
        self._get_status = get_status
        self._stack = stack
        self._appear_time = time.monotonic() + _BAR_DELAY_SECONDS
        self._update_task: Callable[..., None] | None = None

    def update(self, completed: float, total: float | None) -> None:
        if time.monotonic() < self._appear_time:
            return
        if self._update_task is None:
            self._update_task = self._stack.enter_context(_DISPLAY.add_task(self._title))
        self._update_task(
            completed=completed,
            total=total,
            count=_format_count(completed, total, self._unit),
            status=_escape_control_characters(self._get_status()),
        )


class _ProgressDisplay:
    """Holds the bars of all threads, since a terminal can have only one live display."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @functools.cached_property
    def _progress(self) -> Progress:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
        from rich.table import Column

        def create_text_column(template: str, max_width: int | None = None) -> TextColumn:
            return TextColumn(template, markup=False, table_column=Column(no_wrap=True, max_width=max_width))

        return Progress(
            create_text_column("{task.description}", max_width=30),
            BarColumn(20),
            create_text_column("{task.fields[count]}"),
            TimeRemainingColumn(),
            create_text_column("{task.fields[status]}", max_width=60),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # Piped results must not be diverted to the terminal.
        )

    @contextmanager
    def add_task(self, title: str) -> Iterator[Callable[..., None]]:
        """Show a bar within the block, and yield Rich's `update` for it."""
        with self._lock:
            task = self._progress.add_task(_escape_control_characters(title), total=None, count="", status="")
            self._progress.start()
        try:
            yield functools.partial(self._progress.update, task)
        finally:
            with self._lock:
                self._progress.remove_task(task)
                if not self._progress.tasks:
                    self._progress.stop()
                    del self._progress


_DISPLAY = _ProgressDisplay()


class _ConsoleHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        print_message(redact_urls(record.getMessage()))


@contextmanager
def _print_log_records() -> Iterator[None]:
    logger = logging.getLogger("yolo3")
    previous_handlers = logger.handlers
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.handlers = [_ConsoleHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.handlers = previous_handlers
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def _format_count(completed: float, total: float | None, unit: str) -> str:
    return f"{completed:.0f} of {total:.0f} {unit}" if total else f"{completed:.0f} {unit}"


def _print_line(text: str, stream: TextIO) -> None:
    try:
        # One write includes the newline, so that the lines of several threads do not interleave.
        print(f"{_escape_control_characters(text)}\n", end="", file=stream, flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        discard_output(stream)  # The reader has exited, as head does, but the output files are still due.


def _escape_control_characters(text: str) -> str:
    """Keep file names and class names from injecting terminal escape sequences."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
