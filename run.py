#!/usr/bin/env python3
"""Run yolo3 from a fresh clone, creating .venv and installing into it when needed.

python run.py detect photo.jpg   any yolo3 command
python run.py test [--slow]      the tests, with any of pytest's options; -n0 uses one process

Any Python from 3.6 can start this script, so it avoids newer syntax. yolo3 itself runs on the version in
.python-version.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
VENV_PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()

# A file's tests stay in one process, since they share trained models.
PARALLEL_TEST_OPTIONS = ["--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile"]

# A free-threaded build prints a version such as 3.14t. TensorFlow has no wheels for those.
PRINT_VERSION = "import sys; print('%d.%d' % sys.version_info[:2] + getattr(sys, 'abiflags', ''))"


def read_output(command: "list[str]") -> str:
    """Return the standard output of `command`, or an empty string if it is missing or fails."""
    try:
        return os.fsdecode(subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL)).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def is_required_python(command: "list[str]") -> bool:
    """Run `command` to check its version, since a name on the path can be a shim for a missing Python."""
    return read_output([*command, "-I", "-S", "-c", PRINT_VERSION]) == REQUIRED_VERSION


def find_python() -> "list[str]":
    """Return the command that starts the required Python, or exit with installation instructions."""
    for command in (
        [sys.executable],
        [f"python{REQUIRED_VERSION}"],
        ["python3"],
        ["python"],
        ["py", f"-{REQUIRED_VERSION}"],
    ):
        if is_required_python(command):
            return command
    uv_python = read_output(["uv", "python", "find", "--system", "--no-project", REQUIRED_VERSION])
    if uv_python and is_required_python([uv_python]):
        return [uv_python]
    sys.exit(
        f"error: yolo3 needs Python {REQUIRED_VERSION}, the newest that TensorFlow supports, and found none; "
        f"install it from https://www.python.org/downloads/ or with `uv python install {REQUIRED_VERSION}`"
    )


def run_or_exit(command: "list[str]", action: str) -> None:
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr):
        sys.exit(f"error: cannot {action}; the cause is above")


def install_project(extras: str) -> None:
    """Install into .venv, unless that was done for this Python, directory and pyproject.toml."""
    stamp_path = VENV / f"installed{extras}.stamp"
    stamp = os.fsencode(ROOT) + b"\n" + (ROOT / "pyproject.toml").read_bytes()
    is_usable = is_required_python([str(VENV_PYTHON)])
    if is_usable and stamp_path.exists() and stamp_path.read_bytes() == stamp:
        return
    if not is_usable:
        python = find_python()
        print(f"Creating {VENV} with Python {REQUIRED_VERSION}.", file=sys.stderr)
        if VENV.is_symlink():  # its target may be in use elsewhere
            VENV.unlink()
        run_or_exit([*python, "-m", "venv", "--clear", str(VENV)], f"create {VENV}")
    print(f"Installing into {VENV}; this takes a few minutes, once.", file=sys.stderr)
    pip = [str(VENV_PYTHON), "-m", "pip"]
    if not read_output([*pip, "--version"]):  # uv creates environments without it
        run_or_exit([str(VENV_PYTHON), "-m", "ensurepip"], "install pip")
    run_or_exit([*pip, "install", "--quiet", "--editable", f".{extras}"], "install yolo3")
    stamp_path.write_bytes(stamp)


def wait_for_command(command: "list[str]") -> int:
    """Return the exit status of `command`, which gets Ctrl-C too and must not be killed before it saves."""
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which the child would inherit
    return subprocess.call(command)


def main(arguments: "list[str]") -> None:
    if arguments[:1] == ["test"]:
        install_project("[dev]")
        os.chdir(ROOT)
        command = [str(VENV_PYTHON), "-m", "pytest", *PARALLEL_TEST_OPTIONS, *arguments[1:]]
    else:
        install_project("")
        command = [str(VENV_PYTHON), "-P", "-m", "yolo3", *(arguments or ["--help"])]
    if os.name == "nt":  # exec does not wait there
        sys.exit(wait_for_command(command))
    os.execv(VENV_PYTHON, command)


if __name__ == "__main__":
    main(sys.argv[1:])
