"""Running the command line in forks of a process that has imported Keras, so that each starts quickly."""

import multiprocessing
import os
import resource
import sys

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    ["yolo3.runtime.openvino", "yolo3.model.keras_builder", "yolo3.training.trainer"]
)


def fork_cli(*arguments, cache_directory, max_file_bytes=None, published_models=None):
    """Start `yolo3 ARGUMENTS`, and return its `multiprocessing.Process`, with the pipe `process.stderr`.

    A write beyond `max_file_bytes` fails as on a full disk. `published_models` extends `PUBLISHED_MODELS`.
    """
    reader, writer = _FORK_SERVER.Pipe(duplex=False)
    process = _FORK_SERVER.Process(
        target=_run_cli,
        args=(list(map(str, arguments)), cache_directory, max_file_bytes, published_models, writer),
    )
    process.start()
    process.stderr = os.fdopen(os.dup(reader.fileno()))
    return process


def _run_cli(arguments, cache_directory, max_file_bytes, published_models, stderr_connection):
    from yolo3.cli import main
    from yolo3.formats.published import PUBLISHED_MODELS

    os.dup2(stderr_connection.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.environ["YOLO3_CACHE"] = str(cache_directory)
    PUBLISHED_MODELS.update(published_models or {})
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.exit(main(arguments))
