"""Runs a whole job: opens its outputs, resumes it, and chooses an executor for its sources."""

import itertools
from collections.abc import Iterable
from contextlib import closing, suppress

from yolo3._util.signals import Terminated
from yolo3.media.window import WindowClosed
from yolo3.pipeline.executors import CameraExecutor, SequentialExecutor
from yolo3.pipeline.job_outputs import JobOutputs
from yolo3.pipeline.listener import ListenerSink, PipelineListener
from yolo3.pipeline.output_config import OutputConfig
from yolo3.pipeline.processing import IncompleteError, Pipeline
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.ray_executor import RayConfig, RayExecutor
from yolo3.pipeline.resume import ResumeState, resume_job
from yolo3.pipeline.sources import Source
from yolo3.pipeline.writer import ResultWriter


def run_pipeline(
    processor: Processor,
    sources: list[Source],
    output_config: OutputConfig,
    listener: PipelineListener,
    *,
    later_sources: Iterable[list[Source]] = (),
    has_missing_sources: bool = False,
    ray_config: RayConfig | None = None,
) -> None:
    """Process `sources`, and write the outputs of `output_config`.

    Each list in `later_sources` is requested when the sources before it are done. With `has_missing_sources`,
    the outputs stay unfinished, so that a resumed run can add the sources that could not be found.
    """
    if ray_config:
        ray_config.validate_sources(sources)
    outputs = JobOutputs(output_config, processor, sources, listener.on_rows)
    runner = _JobRunner(processor, outputs, listener, ray_config)
    status = runner.writer.status
    status.has_missing_sources = has_missing_sources
    try:
        with suppress(WindowClosed, IncompleteError), outputs.open():
            runner.run(sources, later_sources, resume=output_config.resume)
            if status.has_missing_sources:
                raise IncompleteError
    except Terminated:
        if not status.has_only_live_sources_left:  # Otherwise, SIGTERM is the run's normal end.
            raise


class _JobRunner:
    def __init__(
        self,
        processor: Processor,
        outputs: JobOutputs,
        listener: PipelineListener,
        ray_config: RayConfig | None,
    ) -> None:
        window_sinks = [outputs.window_sink] if outputs.window_sink else []
        self.writer = ResultWriter([ListenerSink(listener), *outputs.sinks, *window_sinks], outputs.journal)
        self._processor = processor
        self._outputs = outputs
        self._listener = listener
        self._ray_config = ray_config

    def run(self, sources: list[Source], later_sources: Iterable[list[Source]], *, resume: bool) -> None:
        self._add_sources(sources)
        state = self._resume(sources) if resume else ResumeState()
        if state.is_finished:
            return
        pipeline = Pipeline(self._processor, self.writer, self._listener, state)
        try:
            if self._ray_config:
                self._run_on_ray(pipeline, state.get_remaining_sources(sources), state, self._ray_config)
            else:
                self._run_locally(pipeline, state.get_remaining_sources(sources))
            for more_sources in later_sources:
                self._add_sources(more_sources)
                self._run_locally(pipeline, state.get_remaining_sources(more_sources))
            pipeline.end_sequence()
        finally:
            pipeline.suspend_sequence()

    def _add_sources(self, sources: list[Source]) -> None:
        self.writer.status.add_sources(sources)
        self._outputs.add_sources(sources)

    def _resume(self, sources: list[Source]) -> ResumeState:
        journal = self._outputs.journal
        assert journal  # `OutputConfig` requires an output on disk for resuming.
        state = resume_job(journal, self._outputs.sinks, sources, self._outputs.policy)
        if state.last_records:
            for record in state.last_records.values():
                self.writer.status.remove_if_done(record)
            records = journal.read_records()
            state.replay(records, self._processor, self.writer.write_totals, self._listener.on_error)
        return state

    def _run_locally(self, pipeline: Pipeline, sources: list[Source]) -> None:
        window_sink = self._outputs.window_sink
        with closing(CameraExecutor(pipeline, window_sink.refresh if window_sink else None)) as cameras:
            if cameras.needs_concurrency(sources):
                cameras.run(sources)
            else:
                SequentialExecutor(pipeline, cameras.open_source).run(sources)

    def _run_on_ray(
        self, pipeline: Pipeline, sources: list[Source], state: ResumeState, config: RayConfig
    ) -> None:
        executor = RayExecutor(pipeline, config, self._outputs.sinks, self._outputs.policy)
        continued_sources = list(itertools.takewhile(state.is_continued, sources))
        self._run_locally(pipeline, continued_sources)
        if new_sources := sources[len(continued_sources) :]:
            pipeline.end_sequence()
            executor.run(new_sources)
