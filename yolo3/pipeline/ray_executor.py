"""Spreads files over Ray's workers, and writes their rows in the order of the sources."""

import itertools
import logging
import os
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from yolo3._util.overwriting import OverwritePolicy
from yolo3._util.signals import defer_signals, preserve_signal_handlers
from yolo3._util.threads import count_usable_cores
from yolo3.errors import InvalidOptionError, MissingExtraError, Yolo3Error, describe_error
from yolo3.pipeline.processing import Pipeline
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.ray_worker import LogMessage, SourceSummary, TaskResult, WorkerConfig, process_task
from yolo3.pipeline.sinks.base import Sink
from yolo3.pipeline.sinks.row_sinks import RowSink
from yolo3.pipeline.sources import Source
from yolo3.runtime.workarounds import disable_ray_api_server

log = logging.getLogger(__name__)

_IMAGES_PER_TASK = 32
_MAX_ATTEMPT_COUNT = 3  # for one file, before it is assumed to be what kills the workers
_MAX_QUEUED_TASKS_PER_WORKER = 100  # Finished tasks wait in the queue for a slow one before them.
_POLL_INTERVAL = 1.0
_CONNECT_TIMEOUT = 10.0
_NODE_TIMEOUT = 30.0


class ClusterConnectionError(Yolo3Error):
    """Ray cannot be started or reached at `address`."""

    def __init__(self, address: str, cause: str) -> None:
        super().__init__(f"cannot connect to the Ray head node at {address}: {cause}")
        self.address = address


class NoWorkerNodesError(Yolo3Error):
    """The cluster has no node with a CPU, so no task can run."""


@dataclass(frozen=True)
class RayConfig:
    address: str  # "local", "auto", or the head node's HOST:PORT
    create_processor: Callable[[], Processor]  # Each worker calls it once, so it must be picklable.
    cores_per_worker: int

    def __post_init__(self) -> None:
        if not find_spec("ray"):
            raise MissingExtraError("`ray`", "ray")

    def validate_sources(self, sources: list[Source]) -> None:
        if not sources:
            raise Yolo3Error("`ray` needs its files on the command line")
        for source in sources:
            if source.is_stream:
                raise Yolo3Error(f"{source.name}: `ray` is for files; cameras run concurrently without it")


@dataclass(eq=False)
class RayTask:
    sources: list[Source]
    is_sequence: bool = False  # Its images are tracked, so they must stay together.
    reference: Any = None  # Ray's reference to the result, while that is pending
    result: TaskResult | None = None
    failure_count: int = 0


class RayExecutor:
    """Processes files on Ray's workers, with the same outputs and listener calls as in this process."""

    def __init__(
        self, pipeline: Pipeline, config: RayConfig, sinks: Sequence[Sink], policy: OverwritePolicy
    ) -> None:
        self._pipeline = pipeline
        self._config = config
        self._row_sinks = [sink for sink in sinks if isinstance(sink, RowSink)]
        worker_sinks = [sink for sink in sinks if not isinstance(sink, RowSink)]
        for sink in worker_sinks:
            if not sink.runs_on_workers:
                raise Yolo3Error(f"`ray` does not support the output of {type(sink).__name__}")
        row_formats = {sink.name: sink.row_format for sink in self._row_sinks}
        self._worker_config = WorkerConfig(
            Path.cwd(), config.create_processor, row_formats, worker_sinks, policy
        )

    def run(self, sources: list[Source]) -> None:
        with _connect(self._config.address) as ray:
            dispatcher = TaskDispatcher(ray, self._worker_config, self._config.cores_per_worker)
            for task_sources, result in dispatcher.run(_create_tasks(sources, self._pipeline.processor)):
                self._replay_reports(result, task_sources)
                self._write_rows(result)
                self._pipeline.writer.status.has_missing_sources |= result.has_missing_sources
                for error in result.errors:
                    self._pipeline.listener.on_error(error)

    def _replay_reports(self, result: TaskResult, sources: list[Source]) -> None:
        listener = self._pipeline.listener
        sources_by_stem = {source.stem: source for source in sources}
        for report in result.reports:
            match report:
                case SourceSummary():
                    source = sources_by_stem[report.stem]
                    listener.on_source_start(source, report.frame_limit)
                    for frame_index, prediction in report.predictions:
                        listener.on_prediction(source, frame_index, prediction)
                    listener.on_source_end(source, report.frame_count, report.seconds)
                case LogMessage():
                    log.log(report.level, "%s", report.text)
                case _:
                    listener.on_totals(report)

    def _write_rows(self, result: TaskResult) -> None:
        """Append a task's rows, and its records with their positions moved to where the rows now are."""
        if not result.records:
            return
        writer = self._pipeline.writer
        with defer_signals():
            writer.create_journal()
            for sink in self._row_sinks:
                sink.append_rows(result.rows[sink.name])
            offsets = {name: end - len(result.rows[name]) for name, end in writer.get_positions().items()}
            for record in result.records:
                positions = {name: offset + record.positions.get(name, 0) for name, offset in offsets.items()}
                writer.append_record(record._replace(positions=positions))


class TaskDispatcher:
    """Keeps the workers busy, retries the tasks of those that die, and yields the results in order."""

    def __init__(
        self,
        ray: Any,
        worker_config: WorkerConfig,
        cores_per_worker: int,
        *,
        poll_interval: float = _POLL_INTERVAL,
        node_timeout: float = _NODE_TIMEOUT,
    ) -> None:
        self._ray = ray
        self._config_reference = ray.put(worker_config)
        self._cores_per_worker = cores_per_worker
        self._poll_interval = poll_interval
        self._node_timeout = node_timeout
        self._remote_function = ray.remote(max_retries=0)(process_task)
        self._queue: deque[RayTask] = deque()

    def run(self, tasks: Iterator[RayTask]) -> Iterator[tuple[list[Source], TaskResult]]:
        queue = self._queue
        while True:
            for task in itertools.islice(tasks, self._get_free_capacity()):
                self._submit(task)
                queue.append(task)
            if not queue:
                return
            pending_tasks = {task.reference: task for task in queue if not task.result}
            ready_references, _ = self._ray.wait(list(pending_tasks), timeout=self._poll_interval)
            for reference in ready_references:
                self._collect_result(pending_tasks[reference])
            while queue and (result := queue[0].result):
                yield queue.popleft().sources, result

    def _get_free_capacity(self) -> int:
        """Return how many more tasks to submit to the nodes that are alive now."""
        core_counts = self._wait_for_nodes()
        self._limit_task_cores(max(core_counts))
        worker_count = sum(core_count // self._cores_per_worker for core_count in core_counts)
        pending_count = sum(not task.result for task in self._queue)
        queue_capacity = _MAX_QUEUED_TASKS_PER_WORKER * worker_count - len(self._queue)
        return max(0, min(2 * worker_count - pending_count, queue_capacity))

    def _wait_for_nodes(self) -> list[int]:
        """Return the CPU count of each live node. If none has a CPU, wait for one until the timeout."""
        deadline = time.monotonic() + self._node_timeout
        while True:
            live_nodes = [node for node in self._ray.nodes() if node["Alive"]]
            core_counts = [int(node["Resources"].get("CPU", 0)) for node in live_nodes]
            if any(core_counts):
                return core_counts
            if time.monotonic() >= deadline:
                raise NoWorkerNodesError(
                    f"the Ray cluster has had no node with a CPU for {self._node_timeout:.0f} s; "
                    "add one with 'ray start'"
                )
            time.sleep(self._poll_interval)

    def _limit_task_cores(self, max_core_count: int) -> None:
        """Make all tasks fit a node of `max_core_count` CPUs. Ray keeps a larger task pending forever."""
        if self._cores_per_worker <= max_core_count:
            return
        log.warning(
            "Each worker gets %d of the %d cores requested, since no node has more",
            max_core_count,
            self._cores_per_worker,
        )
        self._cores_per_worker = max_core_count
        for task in self._queue:
            if not task.result:
                self._ray.cancel(task.reference)
                self._submit(task)

    def _submit(self, task: RayTask) -> None:
        function = self._remote_function.options(num_cpus=self._cores_per_worker)
        task.reference = function.remote([self._config_reference], task.sources)

    def _collect_result(self, task: RayTask) -> None:
        try:
            task.result = self._ray.get(task.reference)
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, Yolo3Error | OSError | MemoryError):
                raise error.cause from None
            raise
        except self._ray.exceptions.RayError:  # The worker or its node has died.
            self._retry(task)
        else:
            task.reference = None

    def _retry(self, task: RayTask) -> None:
        task.failure_count += 1
        first_source = task.sources[0]
        has_several_sources = len(task.sources) > 1
        if task.failure_count < _MAX_ATTEMPT_COUNT:
            log.warning("A worker died on %s; another takes over", first_source.name)
            self._submit(task)
        elif has_several_sources and not task.is_sequence:
            self._split(task)
        else:
            name = first_source.directory_name if has_several_sources else first_source.name
            error = Yolo3Error(f"{name}: skipped, since {_MAX_ATTEMPT_COUNT} workers have died on it")
            task.result = TaskResult(errors=[error])

    def _split(self, task: RayTask) -> None:
        """Replace `task` with one for each of its images, to find the one that kills the workers."""
        index = self._queue.index(task)
        del self._queue[index]
        for source in reversed(task.sources):
            single_task = RayTask([source])
            self._submit(single_task)
            self._queue.insert(index, single_task)


def _create_tasks(sources: list[Source], processor: Processor) -> Iterator[RayTask]:
    """Yield a task for each video, for each tracked image sequence, and for each batch of other images."""
    for is_image, group in itertools.groupby(sources, lambda source: source.is_image):
        if not is_image:
            yield from (RayTask([source]) for source in group)
            continue
        for sequence_name, images in itertools.groupby(group, processor.get_sequence_name):
            if sequence_name:
                yield RayTask(list(images), is_sequence=True)
            else:
                batches = itertools.batched(images, _IMAGES_PER_TASK, strict=False)
                yield from (RayTask(list(batch)) for batch in batches)


@contextmanager
def _connect(address: str) -> Iterator[Any]:
    """Yield the module `ray`, connected to the cluster at `address` or to a new local one."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would upload the working directory and build a new environment for its workers.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    local_options: dict[str, object] = {}
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray to loopback.
        local_options = {"num_cpus": count_usable_cores(), "num_gpus": 0, "include_dashboard": False}
    elif address != "auto":
        _require_reachable(address)
    import ray

    try:
        with disable_ray_api_server(), preserve_signal_handlers():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local_options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise ClusterConnectionError(address, str(error)) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _require_reachable(address: str) -> None:
    """Raise an error unless `address` accepts a connection. Ray itself would retry for minutes."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not (url.hostname and url.port):
            raise ValueError
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT).close()
    except ValueError:
        raise InvalidOptionError("ray", address, "local, auto, or the head node as HOST:PORT") from None
    except OSError as error:
        raise ClusterConnectionError(address, describe_error(error)) from None
