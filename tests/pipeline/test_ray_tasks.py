"""What a task returns, and the CPUs that tasks request on a simulated cluster. No test here starts Ray."""

import logging
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.squares import make_scene
from tests.support.videos import write_clip
from yolo3._util.overwriting import OverwritePolicy
from yolo3.media.sampling import Sampling
from yolo3.pipeline import ray_worker
from yolo3.pipeline.journal import SourceRecord
from yolo3.pipeline.processor import DetectionProcessor
from yolo3.pipeline.ray_executor import NoWorkerNodesError, RayTask, TaskDispatcher
from yolo3.pipeline.ray_worker import TaskResult, WorkerConfig
from yolo3.pipeline.sinks.json_lines import JsonLinesFormat
from yolo3.pipeline.sources import SourceFinder

TASK_COUNT = 5


@dataclass(eq=False)
class FakeReference:
    core_count: int
    is_cancelled: bool = False


class FakeRay:
    """Each call of `nodes` moves to the next list of CPU counts in `node_history`, and the last one stays.

    As in Ray, a task that fits no live node stays pending, and dead nodes are still listed.
    """

    def __init__(self, *node_history):
        self.node_history = list(node_history)
        self.references = []
        self.stalled_poll_count = 0

    def nodes(self):
        core_counts = self.node_history.pop(0) if len(self.node_history) > 1 else self.node_history[0]
        live_nodes = [{"Alive": True, "Resources": {"CPU": float(n)} if n else {}} for n in core_counts]
        return [*live_nodes, {"Alive": False, "Resources": {"CPU": 64.0}}]

    def put(self, value):
        return value

    def remote(self, **options):
        return lambda function: self

    def options(self, num_cpus):
        def submit_task(*arguments):
            self.references.append(FakeReference(num_cpus))
            return self.references[-1]

        return SimpleNamespace(remote=submit_task)

    def wait(self, references, timeout):
        if len(self.node_history) > 1 or not references:
            return [], references
        runnable = [task for task in references if task.core_count <= max(self.node_history[0])]
        self.stalled_poll_count = 0 if runnable else self.stalled_poll_count + 1
        assert self.stalled_poll_count < 10, "no pending task fits a node"
        return runnable[:1], []

    def get(self, reference):
        return TaskResult()

    def cancel(self, reference):
        reference.is_cancelled = True


def run_tasks(ray, requested_core_count, **options):
    """Return the indices of the tasks in the order of their results."""
    tasks = (RayTask([index]) for index in range(TASK_COUNT))
    dispatcher = TaskDispatcher(ray, None, requested_core_count, poll_interval=0, **options)
    return [sources[0] for sources, _ in dispatcher.run(tasks)]


@pytest.mark.parametrize(
    ("node_history", "expected_core_count"),
    [
        ([[8]], 4),
        ([[2]], 2),
        ([[0, 1, 3, 3]], 3),
        ([[0], [0], [0, 4]], 4),
        ([[1, 4], [1]], 1),
    ],
    ids=["large node", "small node", "only the sum suffices", "node joins late", "large node dies"],
)
def test_tasks_fit_largest_live_node(node_history, expected_core_count):
    ray = FakeRay(*node_history)
    assert run_tasks(ray, requested_core_count=4) == list(range(TASK_COUNT))
    core_counts = [reference.core_count for reference in ray.references if not reference.is_cancelled]
    assert core_counts == [expected_core_count] * TASK_COUNT


def test_cluster_without_cpus_times_out():
    with pytest.raises(NoWorkerNodesError):
        run_tasks(FakeRay([0]), requested_core_count=1, node_timeout=0)


def test_task_returns_records_and_prints_nothing(yolo, monkeypatch, capfd):
    frames = [make_scene(red=(1, 1))] * 4 + [make_scene(blue=(1, 1))] * 4
    sources = SourceFinder().find(write_clip("a.mp4", frames, times_ms=range(0, 8000, 1000)))
    processor = DetectionProcessor(yolo, Sampling(every=2), track=True)
    config = WorkerConfig(Path.cwd(), None, {"json": JsonLinesFormat()}, [], OverwritePolicy("detect"))
    monkeypatch.setattr(ray_worker, "_initialize_worker", lambda reference: (config, processor))
    capfd.readouterr()
    result = ray_worker.process_task([None], sources)
    assert capfd.readouterr() == ("", "")
    warning, summary, totals = result.reports
    assert warning.level == logging.WARNING  # for the long interval between results
    assert [frame_index for frame_index, _ in summary.predictions] == [0, 4]
    assert (summary.frame_count, totals.name) == (4, "a.mp4")
    [record] = result.records
    assert isinstance(record, SourceRecord)
    assert record.positions == {"json": len(result.rows["json"])}
    assert result.rows["json"].count(b"\n") == 4
