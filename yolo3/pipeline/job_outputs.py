"""The sinks, the window, the locks and the journal of one job."""

import importlib
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import xxhash

from yolo3._util.files import create_numbered_directory, remove_empty_directory
from yolo3._util.locks import lock_outputs
from yolo3._util.overwriting import OverwritePolicy
from yolo3.errors import Yolo3Error
from yolo3.media.window import Window
from yolo3.pipeline.journal import JobIdentity, Journal
from yolo3.pipeline.output_config import DEFAULT_OUTPUT_PARENT, OutputConfig
from yolo3.pipeline.processor import Processor
from yolo3.pipeline.provenance import OutputDirectory
from yolo3.pipeline.sinks.base import ResumableSink, Sink, SinkContext
from yolo3.pipeline.sinks.table import ANNOTATED_OUTPUT, OutputSpec
from yolo3.pipeline.sinks.window import WindowSink
from yolo3.pipeline.sources import Source

log = logging.getLogger(__name__)


class JobOutputs:
    """Creates the sinks that `config` requests, and the default output. `open` locks and finishes them."""

    def __init__(
        self,
        config: OutputConfig,
        processor: Processor,
        sources: list[Source],
        write_stdout: Callable[[str], None],
    ) -> None:
        """Take an empty `sources` to mean that their names will be typed at a prompt."""
        model = processor.predictor.model
        font_paths = [processor.annotator.font_path] if processor.annotator.font_path else []
        self.policy = OverwritePolicy(
            model.spec.COMMAND, [*model.files, *font_paths], overwrite=config.overwrite
        )
        self.sinks: list[Sink] = []  # without the window
        self.window_sink: WindowSink | None = None
        self.journal = _create_journal(config, processor, sources)
        self._config = config
        self._processor = processor
        self._write_stdout = write_stdout
        self._directories: dict[Path, OutputDirectory] = {}
        self._default_output: Path | None = None

        # Data outputs come first, so that a drawing that fails costs no row.
        for spec in sorted(config.specs, key=lambda spec: spec.name == ANNOTATED_OUTPUT):
            self._add_sinks(spec)
        is_blurring = processor.tracking is not None and processor.tracking.blur
        has_annotated_output = ANNOTATED_OUTPUT in config.paths
        needs_drawing = has_annotated_output or is_blurring or not config.paths
        self._window = Window.open() if config.show and needs_drawing else None
        if needs_drawing and not has_annotated_output:
            self._add_default_output(sources)
        if self._window:
            # At a prompt, typing the next name advances, and not a key.
            self.window_sink = WindowSink(self._window, realtime_playback=bool(sources) and not self.sinks)
        if self.journal:
            self.policy.job_id = self.journal.identity.job_id

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lock the outputs. An exception in the block leaves them unfinished, and keeps the journal."""
        with ExitStack() as stack:
            if self._default_output:
                stack.callback(remove_empty_directory, self._default_output)
            if self._window:
                stack.enter_context(closing(self._window))
            stack.enter_context(lock_outputs(self._config.get_files().values(), self._directories))
            if self.journal:
                stack.enter_context(self.journal)
            for sink in self.sinks:
                stack.enter_context(_finish_on_exit(sink))
            yield

    def add_sources(self, sources: list[Source]) -> None:
        """Name the outputs of `sources`, and raise an error if any of them cannot be written."""
        self.policy.add_inputs(source.location for source in sources if isinstance(source.location, Path))
        for directory in self._directories.values():
            directory.assign_stems(sources)
        for sink in self.sinks:
            sink.validate(sources)

    def _add_sinks(self, spec: OutputSpec) -> None:
        path = self._config.paths[spec.name]
        directory = None
        if spec.name in self._config.get_directories():  # Several outputs may share one.
            directory = self._directories.setdefault(path, OutputDirectory(path, self.policy))
        module = importlib.import_module(f"yolo3.pipeline.sinks.{spec.module_name}")
        context = SinkContext(spec.name, path, self.policy, directory, self._processor, self._write_stdout)
        sinks: list[Sink] = module.create_sinks(context)
        if self._config.resume and not all(isinstance(sink, ResumableSink) for sink in sinks):
            raise Yolo3Error(f"`resume` cannot continue the output `{spec.name}`")
        self.sinks += sinks

    def _add_default_output(self, sources: list[Source]) -> None:
        """Draw into the interrupted run's directory, or into a new one if there is no window."""
        stored_identity = self.journal.read_identity() if self.journal and self._config.resume else None
        path = stored_identity.default_output if stored_identity else None
        if not (path or self._window):
            path = create_numbered_directory(DEFAULT_OUTPUT_PARENT)
        if not path:
            return
        log.warning("Results go to %s", path)
        self._default_output = path
        self._config = self._config.with_annotated_output(path)
        self._add_sinks(next(spec for spec in self._config.specs if spec.name == ANNOTATED_OUTPUT))
        if self.journal:
            self.journal.identity = self.journal.identity._replace(default_output=path)
        else:  # A resumed run will request this directory as its output.
            self.journal = _create_journal(self._config, self._processor, sources)


@contextmanager
def _finish_on_exit(sink: Sink) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        sink.finish(error)
        raise
    sink.finish(None)


def _create_journal(config: OutputConfig, processor: Processor, sources: list[Source]) -> Journal | None:
    path = _get_journal_path(config, sources)
    if not path:
        return None
    model_fingerprint = processor.predictor.model.compute_fingerprint()
    settings = {"model": model_fingerprint, **processor.settings, **config.get_settings()}
    return Journal(path, JobIdentity.compute(settings, sources))


def _get_journal_path(config: OutputConfig, sources: list[Source]) -> Path | None:
    """Return a hidden path beside the first output file, or else in the first output directory.

    A file belongs to one job. Several jobs may take turns in a directory, so there each has its own journal.
    """
    files = config.get_files()
    directories = config.get_directories()
    if files:
        first_name = min(files, key=lambda name: name == ANNOTATED_OUTPUT)
        target = files[first_name].resolve()
        directory = target.parent
        key = target.name
    elif directories:
        directory = next(iter(directories.values()))
        key = repr([config.get_settings(), config.stdout_names, [source.name for source in sources[:1]]])
    else:
        return None
    return directory / f".yolo3-job-{xxhash.xxh3_64_hexdigest(ascii(key).encode())}"
