"""Running and timing whole processes."""

import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
WORK_DIRECTORY = BENCHMARKS_DIRECTORY / ".work"
YOLO3 = [sys.executable, "-m", "yolo3"]

# As on a user's machine, Python keeps its compiled modules.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
# A child's peak memory starts from its parent's, so a small process starts the command.
_MEASURING_PROGRAM = """import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(bool(status))"""


class Measurement(NamedTuple):
    seconds: float
    peak_mb: float


def time_command(*command: object, repeats: int = 1) -> Measurement:
    """Return the median time and peak memory of `repeats` runs of `command`, from start to exit."""
    measurements = [
        map(float, run_command(sys.executable, "-c", _MEASURING_PROGRAM, *command).split())
        for _ in range(repeats)
    ]
    return Measurement(*map(statistics.median, zip(*measurements, strict=True)))


def run_command(*command: object) -> str:
    """Return the standard output of `command`, or exit with its error."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=_ENVIRONMENT)
    if result.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{result.stderr[-2000:]}")
    return result.stdout
