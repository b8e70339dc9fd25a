"""Helpers that run the command line, in this process or in a subprocess."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
YOLO3 = [sys.executable, "-m", "yolo3"]

# CI and the test process set these, which would hide errors that a user's environment shows.
_EXCLUDED_VARIABLES = ("CI", "OPENVINO_TELEMETRY_OPTOUT", "TF_CPP_MIN_LOG_LEVEL")


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_cli(capfd, *arguments):
    """Run `yolo3 ARGUMENTS` in this process, and return its exit status and output."""
    from yolo3.cli import main

    capfd.readouterr()
    status = main([str(argument) for argument in arguments])
    return CommandResult(status, *capfd.readouterr())


def make_environment(**variables):
    """Return a user's environment with `variables` set. A variable whose value is None is removed."""
    inherited = {name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES}
    environment = inherited | {"PYTHONPATH": ROOT} | variables
    return {name: str(value) for name, value in environment.items() if value is not None}


def start_process(*command, **variables):
    """Start `command` with text pipes as its standard streams, and `variables` in its environment."""
    return subprocess.Popen(
        [str(argument) for argument in command],
        env=make_environment(**variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=_restore_default_signal_handlers,
    )


def _restore_default_signal_handlers():
    """Undo the shell's SIG_IGN, which a test run in the background would pass on to the subprocess."""
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_DFL)


def wait_for_process(process, stdin="", timeout=300):
    """Send `stdin` to `process`, and return its result. Kill it if it runs for over `timeout` seconds."""
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    finally:
        process.kill()
    return CommandResult(process.returncode, stdout, stderr)


def run_subprocess(*command, stdin="", **variables):
    """Run `command` with `variables` in its environment, and return its exit status and output."""
    return wait_for_process(start_process(*command, **variables), stdin)


def read_json_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def count_rows(path):
    """Return the number of complete lines in `path`, or 0 if it does not exist."""
    return Path(path).read_bytes().count(b"\n") if Path(path).exists() else 0


def wait_until(condition, timeout=60):
    """Poll until `condition()` is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def run_yolo3_server(*arguments, program=YOLO3, **variables):
    """Run `yolo3 serve` on a free port, and yield the URL that it prints and its process."""
    process = start_process(*program, "serve", "--port", 0, *arguments, **variables)
    try:
        first_line = process.stdout.readline()
        assert first_line, process.stderr.read()
        yield first_line.split()[-1], process
    finally:
        process.terminate()
        result = wait_for_process(process)
    assert result.status == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
