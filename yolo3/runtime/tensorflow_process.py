"""Running functions that need Keras on TensorFlow, in a subprocess unless it is already loaded here.

The subprocess releases TensorFlow's gigabyte of memory and its threads when it exits, and hides its logs.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable

from yolo3.errors import Yolo3Error, describe_error

_MAX_CAUSE_LENGTH = 500
_OPENVINO_WRITE_ERROR = "basic_ios::clear: iostream error"  # all that OpenVINO reports of a full disk


def run_with_tensorflow[Result](function: Callable[[], Result], error_prefix: str) -> Result:
    """Return `function()`, called with Keras on TensorFlow. It and its result must be picklable.

    A library's exception becomes a `Yolo3Error` whose message starts with `error_prefix`.
    """
    if "keras" in sys.modules and sys.modules["keras"].backend.backend() == "tensorflow":
        return _call_and_wrap_errors(function, error_prefix)
    environment = {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # An export may run a batch of one; see `get_min_cpu_batch_size`.
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((function, error_prefix)),
        env=os.environ | environment,
        capture_output=True,
    )
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"status {process.returncode}"
        raise Yolo3Error(f"{error_prefix}: {cause}")
    result = pickle.loads(process.stdout)
    if isinstance(result, Yolo3Error):
        raise result
    return result


def _call_and_wrap_errors[Result](function: Callable[[], Result], error_prefix: str) -> Result:
    try:
        return function()
    except Yolo3Error:
        raise
    except Exception as error:  # Each converter has its own exception types, even for a full disk.
        cause = " ".join(describe_error(error).split())[:_MAX_CAUSE_LENGTH]
        cause = cause.replace(_OPENVINO_WRITE_ERROR, "is the disk full?")
        raise Yolo3Error(f"{error_prefix}: {cause}") from error


def _run_subprocess_main() -> None:
    """Call the function that is pickled on standard input, and pickle its result to standard output."""
    result_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Converters print to standard output.
    function, error_prefix = pickle.load(sys.stdin.buffer)
    try:
        result = _call_and_wrap_errors(function, error_prefix)
    except Yolo3Error as error:
        result = error
    with result_stream:
        pickle.dump(result, result_stream)
    os._exit(0)  # TensorFlow's orderly shutdown takes a second.


if __name__ == "__main__":
    _run_subprocess_main()
