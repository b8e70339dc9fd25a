"""Executors decide where and in which order sources are processed. The third is in `ray_executor.py`."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import closing, suppress
from dataclasses import replace

from yolo3._util.signals import defer_signals
from yolo3.errors import Yolo3Error
from yolo3.media.images import DecodedImage
from yolo3.media.probe import ImageFile
from yolo3.media.video import LiveStream, Video
from yolo3.pipeline.processing import Pipeline, Scheduler
from yolo3.pipeline.processor import Prediction
from yolo3.pipeline.sources import Source

log = logging.getLogger(__name__)

MAX_CAMERA_COUNT = 256
_MAX_PROBE_COUNT = 32  # of URLs that are opened ahead, to see whether any is live
_POLL_INTERVAL = 0.04
_RETRY_INTERVAL = 1.0
_ACTIVITY_TIMEOUT = 5.0  # seconds after its last frame for which a camera keeps the others reconnecting


class SequentialExecutor:
    """Processes sources one after the other, on the calling thread."""

    def __init__(
        self,
        pipeline: Pipeline,
        open_source: Callable[[Source], ImageFile | Video],
        scheduler: Scheduler | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._open_source = open_source
        self._scheduler = scheduler

    def run(self, sources: list[Source]) -> None:
        for is_image, group in itertools.groupby(sources, lambda source: source.is_image):
            if is_image:
                self._pipeline.process_images(list(group), self._scheduler)
            else:
                for source in group:
                    self._open_and_process(source)

    def _open_and_process(self, source: Source) -> None:
        try:
            content = self._open_source(source)
        except Yolo3Error as error:
            self._pipeline.report_error(source, error)
            return
        with closing(content):
            if isinstance(content, ImageFile):
                downloaded_source = replace(source, location=content.path, is_image=True)
                self._pipeline.process_images([downloaded_source], self._scheduler)
            else:
                self._pipeline.process_video(source, content, self._scheduler)


class _StoppedError(Exception):
    """Unwinds a camera's thread, as Ctrl-C does the main one."""


class CameraExecutor:
    """Processes each live source on its own thread, and all other sources in order on one more.

    It is the `Scheduler` of those threads. Each has at most one frame in the engine's queue, so all cameras
    get the same share of the engine.
    """

    def __init__(self, pipeline: Pipeline, on_poll: Callable[[], None] | None = None) -> None:
        """Call `on_poll` often on the calling thread of `run`."""
        self._pipeline = pipeline
        self._on_poll = on_poll
        self._engine_pool = ThreadPoolExecutor(pipeline.processor.predictor.engine.concurrency)
        self._probe_pool = ThreadPoolExecutor(_MAX_PROBE_COUNT)
        self._probes: dict[Source, Future[ImageFile | Video]] = {}
        self._streams: list[LiveStream] = []
        self._last_frame_times: dict[str, float] = {}  # by `Source.stem`
        self._start_time = time.monotonic()
        self._is_running = False
        self._stop = threading.Event()

    def needs_concurrency(self, sources: list[Source]) -> bool:
        """Return whether one of `sources` would keep another waiting forever. This may open their URLs."""
        candidates = [source for source in sources if source.may_be_live]
        if len(candidates) < 2:
            return False
        if not (any(source.is_stream for source in candidates) or self._probe_for_stream(candidates)):
            return False
        if len(candidates) > MAX_CAMERA_COUNT:
            raise Yolo3Error(f"{len(candidates)} streams are over the limit of {MAX_CAMERA_COUNT} at once")
        return True

    def run(self, sources: list[Source]) -> None:
        self._is_running = True
        executor = SequentialExecutor(self._pipeline, self.open_source, scheduler=self)
        live_sources = [source for source in sources if source.may_be_live]

        def process_files() -> None:
            executor.run([source for source in sources if not source.may_be_live])
            self._pipeline.end_sequence()

        with ThreadPoolExecutor(len(live_sources) + 1) as pool:
            try:
                futures = {pool.submit(executor.run, [source]) for source in live_sources}
                futures.add(pool.submit(process_files))
                self._wait_for_threads(futures)
            finally:
                with defer_signals():
                    self._stop.set()
                    for stream in self._streams:
                        stream.cancel()
                    pool.shutdown()

    def open_source(self, source: Source) -> ImageFile | Video:
        """Open `source`, or take over its probe. In `run`, retry a camera while another one is active."""
        try:
            probe = self._probes.pop(source, None)
            content = probe.result() if probe else self._open_once(source)
        except Yolo3Error as error:
            if not (self._is_running and source.may_be_live):
                raise
            log.warning("%s; trying again while other sources are live", error)
            content = self._retry_opening(source, error)
        if self._is_running and isinstance(content, LiveStream):
            self._streams.append(content)
        return content

    def predict(self, image: DecodedImage) -> Prediction:
        return self._engine_pool.submit(self._pipeline.processor.predict_concurrently, image).result()

    def mark_active(self, source: Source) -> None:
        if source.may_be_live:
            self._last_frame_times[source.stem] = time.monotonic()

    def raise_if_stopped(self) -> None:
        if self._stop.is_set():
            raise _StoppedError

    def close(self) -> None:
        self._engine_pool.shutdown()
        self._probe_pool.shutdown()
        for probe in self._probes.values():
            with suppress(Yolo3Error):
                probe.result().close()

    def _probe_for_stream(self, sources: list[Source]) -> bool:
        """Open the first of the URLs `sources` concurrently, and return whether any has no stated end."""
        self._probes = {
            source: self._probe_pool.submit(self._open_once, source) for source in sources[:_MAX_PROBE_COUNT]
        }
        if any(isinstance(_get_content(probe), LiveStream) for probe in as_completed(self._probes.values())):
            return True
        # A server would not keep a connection open until its file's turn comes.
        videos = [source for source, probe in self._probes.items() if isinstance(_get_content(probe), Video)]
        for source in videos[1:]:
            self._probes.pop(source).result().close()
        return False

    def _open_once(self, source: Source) -> ImageFile | Video:
        # A probe opens its source before it is known whether `run` will follow, so these are evaluated later.
        options = replace(
            self._pipeline.processor.get_read_options(),
            thread_count=lambda: 1 if self._is_running else 0,
            should_reconnect=lambda: self._has_other_active_source(source),
        )
        return source.open(options)

    def _retry_opening(self, source: Source, error: Yolo3Error) -> ImageFile | Video:
        while not self._stop.wait(_RETRY_INTERVAL):
            is_starting_up = time.monotonic() <= self._start_time + _ACTIVITY_TIMEOUT
            if not (is_starting_up or self._has_other_active_source(source)):
                raise error
            with suppress(Yolo3Error):
                return self._open_once(source)
        raise _StoppedError

    def _has_other_active_source(self, source: Source) -> bool:
        times = [seconds for stem, seconds in self._last_frame_times.copy().items() if stem != source.stem]
        return bool(times) and time.monotonic() < max(times) + _ACTIVITY_TIMEOUT and not self._stop.is_set()

    def _wait_for_threads(self, futures: set[Future[None]]) -> None:
        """Wait until all `futures` are done, and raise the first exception of any."""
        while futures:
            done_futures, futures = wait(futures, _POLL_INTERVAL, FIRST_EXCEPTION)
            for future in done_futures:
                future.result()
            if self._on_poll:
                self._on_poll()


def _get_content(probe: Future[ImageFile | Video]) -> ImageFile | Video | None:
    return None if probe.exception() else probe.result()
