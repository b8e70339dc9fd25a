"""From frames to results. Decoding, prediction and tracking overlap, and the results stay in order."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from yolo3._util.threads import map_in_threads, prefetch
from yolo3.arrays import Floats
from yolo3.detections import Detections
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.media.images import DecodedImage
from yolo3.media.sampling import FrameAction, Sampling
from yolo3.media.video import Frame, LiveStream, Video, VideoReadError
from yolo3.pipeline.processor import Prediction, Processor
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.sources import Source
from yolo3.tracking.anonymize import BLUR_WINDOW_SECONDS
from yolo3.tracking.counting import Event
from yolo3.tracking.session import Observation, TrackingSession

_PREFETCHED_FRAME_COUNT = 4
_MAX_QUEUED_FRAME_COUNT = 24  # that need no prediction, behind one that does
_MAX_BLUR_WINDOW_FRAME_COUNT = 60  # This bounds the memory for a video whose timestamps hardly advance.

type PredictFunction = Callable[[DecodedImage], Prediction]


class PredictedImage(NamedTuple):
    source: Source
    image: DecodedImage
    prediction: Prediction


class _SelectedFrame(NamedTuple):
    frame: Frame
    image: DecodedImage
    action: FrameAction


class _ObservedFrame(NamedTuple):
    frame: Frame
    image: DecodedImage
    is_skipped: bool
    prediction: Prediction | None  # the latest one that applies to this frame
    observation: Observation | None
    blurred_xyxy: Floats | None = None


def predict_images(
    sources: list[Source],
    processor: Processor,
    predict: PredictFunction,
    thread_count: int,
    on_error: Callable[[Source, Yolo3Error], None],
) -> Generator[PredictedImage]:
    """Decode `sources` on `thread_count` threads, and yield their predictions. A lone one uses `predict`."""

    def decode(source: Source) -> DecodedImage | Yolo3Error:
        path = Path(str(source.location))
        try:
            return processor.predictor.decode_image(path)
        except InvalidFileError as error:
            # The error must name a download's URL, and not its temporary file.
            return error if path == Path(source.name) else Yolo3Error(f"{source.name}: {error.cause}")
        except Yolo3Error as error:
            return error

    def drop_errors(
        images: Iterable[DecodedImage | Yolo3Error],
    ) -> Iterator[tuple[tuple[Source, DecodedImage], DecodedImage]]:
        for source, image in zip(sources, images, strict=True):
            if isinstance(image, Yolo3Error):
                on_error(source, image)
            else:
                yield (source, image), image

    with closing(map_in_threads(decode, sources, thread_count)) as images:
        items = drop_errors(images)
        predictions = (
            _predict_each(items, predict) if len(sources) == 1 else _predict_batches(items, processor)
        )
        with closing(predictions):
            for (source, image), prediction in predictions:
                assert prediction is not None
                yield PredictedImage(source, image, prediction)


def create_image_result(
    predicted: PredictedImage, processor: Processor, sequence: TrackingSession | None
) -> Result:
    """Return the result for an image, after tracking it in `sequence` if that is given."""
    source = OpenSource.from_source(predicted.source)
    session = sequence or processor.create_session(source.name)
    if not session:
        return Result(source, None, predicted.image, predicted.prediction, processor)
    assert isinstance(predicted.prediction, Detections)
    observation = session.observe(predicted.prediction, predicted.image, None)
    blurred_xyxy = session.get_image_blur_boxes(observation)
    detections, events = session.update(observation)
    return Result(
        source,
        None,
        predicted.image,
        detections,
        processor,
        observation=observation if sequence else None,
        events=events,
        overlay=session.create_overlay(blurred_xyxy),
    )


def generate_video_results(
    source: OpenSource,
    processor: Processor,
    session: TrackingSession | None,
    *,
    predict: PredictFunction | None = None,
    include_skipped: bool = False,
    first_index: int = 0,
    frame_offset: int = 0,
) -> Generator[Result]:
    """Yield a result for every frame that can be read, and then raise any `VideoReadError`.

    A live stream is not batched: `predict`, or else the processor's own method, takes one frame at a time.
    `first_index` is the index of the first frame to predict, and `frame_offset` is added to every index.
    """
    assert source.video
    last_detection_time = session.last_replayed_time if session else -math.inf
    reader = _FrameReader(
        source.video, processor.sampling, include_skipped, first_index, frame_offset, last_detection_time
    )
    frames = reader.prefetch_frames()
    items = ((frame, frame.image if _needs_prediction(frame.action) else None) for frame in frames)
    if isinstance(source.video, LiveStream):
        predictions = _predict_each(items, predict or processor.predict)
    else:
        predictions = _predict_batches(items, processor)
    with closing(frames), closing(predictions):
        observed_frames = _observe_frames(predictions, session)
        if session:
            yield from _track_frames(source, observed_frames, processor, session)
        else:
            for frame, image, is_skipped, prediction, _, _ in observed_frames:
                yield Result(source, frame, image, prediction, processor, is_skipped)
    if reader.error:
        raise reader.error


class _FrameReader:
    """Reads a video on a thread, and selects the frames that need a result."""

    def __init__(
        self,
        video: Video,
        sampling: Sampling,
        include_skipped: bool,
        first_index: int,
        frame_offset: int,
        last_detection_time: float,
    ) -> None:
        self.error: VideoReadError | None = None
        self._video = video
        self._sampling = sampling
        self._include_skipped = include_skipped
        self._first_index = first_index
        self._frame_offset = frame_offset
        self._last_detection_time = last_detection_time

    def prefetch_frames(self) -> Generator[_SelectedFrame]:
        video = self._video
        if isinstance(video, LiveStream):
            # Selection converts to RGB, so it follows the queue, which drops the stale frames.
            latest_frames = prefetch(self._read_frames(), 1, is_stale=video.is_lagging, on_close=video.cancel)
            with closing(latest_frames):
                yield from self._select_frames(latest_frames)
        else:
            yield from prefetch(self._select_frames(self._read_frames()), _PREFETCHED_FRAME_COUNT)

    def _read_frames(self) -> Iterator[Frame]:
        try:
            yield from self._video.read_frames()
        except VideoReadError as error:  # Raising it now would drop the frames in the later stages' queues.
            self.error = error

    def _select_frames(self, frames: Iterable[Frame]) -> Iterator[_SelectedFrame]:
        predicted_hw = None
        actions = self._sampling.select_frames(
            frames, self._video, self._first_index, self._last_detection_time
        )
        for frame, action in actions:
            if not action.is_skipped and frame.full_hw != predicted_hw:
                action = FrameAction.DETECT  # A prediction for another frame size cannot be reused.
                predicted_hw = frame.full_hw
            if self._include_skipped or not action.is_skipped:
                frame.index += self._frame_offset
                image = DecodedImage(frame.pixels, frame.full_hw, float(self._video.pixel_aspect))
                yield _SelectedFrame(frame, image, action)


def _needs_prediction(action: FrameAction) -> bool:
    return action in (FrameAction.DETECT, FrameAction.DETECT_ONLY)


def _predict_each[Key](
    items: Iterable[tuple[Key, DecodedImage | None]], predict: PredictFunction
) -> Generator[tuple[Key, Prediction | None]]:
    """Yield each key with the prediction for its image, if it has one, with no queue to add latency."""
    for key, image in items:
        yield key, None if image is None else predict(image)


def _predict_batches[Key](
    items: Iterable[tuple[Key, DecodedImage | None]], processor: Processor
) -> Generator[tuple[Key, Prediction | None]]:
    """Yield what `_predict_each` does, with the images in overlapped batches."""
    remaining_items = iter(items)
    queue: deque[tuple[Key, DecodedImage | None]] = deque()
    is_exhausted = False

    def generate_images() -> Iterator[DecodedImage]:
        """Yield images until the queue is so long that the pending batches must be flushed."""
        nonlocal is_exhausted
        for key, image in remaining_items:
            queue.append((key, image))
            if image is not None:
                yield image
            elif len(queue) > _MAX_QUEUED_FRAME_COUNT:
                return
        is_exhausted = True

    while not is_exhausted:
        with closing(processor.predict_many(generate_images())) as predictions:
            for prediction in predictions:
                while queue[0][1] is None:
                    yield queue.popleft()[0], None
                yield queue.popleft()[0], prediction
        while queue:
            yield queue.popleft()[0], None


def _observe_frames(
    predictions: Iterable[tuple[_SelectedFrame, Prediction | None]], session: TrackingSession | None
) -> Iterator[_ObservedFrame]:
    """Carry each prediction over to the frames that have none, and compute the tracker's input."""
    latest_prediction = None
    latest_hw = None
    for (frame, image, action), new_prediction in predictions:
        if action is FrameAction.DETECT:
            latest_prediction = new_prediction
            latest_hw = frame.full_hw
        prediction = latest_prediction if frame.full_hw == latest_hw else None
        observation = None
        if session and action is not FrameAction.SKIP:
            detections = prediction if new_prediction is None else new_prediction
            assert isinstance(detections, Detections)
            observation = session.observe(detections, image, frame)
        yield _ObservedFrame(frame, image, action.is_skipped, prediction, observation)


def _track_frames(
    source: OpenSource, frames: Iterable[_ObservedFrame], processor: Processor, session: TrackingSession
) -> Iterator[Result]:
    if session.config.blur:
        frames = _add_blur_boxes(frames, session)
    detections = Detections.empty(session.config.class_names)
    for frame, image, is_skipped, prediction, observation, blurred_xyxy in frames:
        events: list[Event] = []
        if observation and not is_skipped:
            detections, events = session.update(observation)
        elif prediction is None:
            detections = Detections.empty(session.config.class_names)
        overlay = session.create_overlay(blurred_xyxy)
        yield Result(source, frame, image, detections, processor, is_skipped, observation, events, overlay)


def _add_blur_boxes(frames: Iterable[_ObservedFrame], session: TrackingSession) -> Iterator[_ObservedFrame]:
    """Delay each frame until the observations after it are known, and then add the boxes to blur."""
    window: deque[_ObservedFrame] = deque()
    last_observed_index = -1

    def pop_oldest() -> _ObservedFrame:
        oldest = window.popleft()
        blurred_xyxy = session.get_frame_blur_boxes(float(oldest.frame.time), oldest.frame.full_hw)
        return oldest._replace(blurred_xyxy=blurred_xyxy)

    def is_window_full() -> bool:
        seconds = window[-1].frame.time - window[0].frame.time
        return seconds >= BLUR_WINDOW_SECONDS or len(window) > _MAX_BLUR_WINDOW_FRAME_COUNT

    for newest in frames:
        window.append(newest)
        if newest.observation:
            session.update_blur(newest.observation)
            last_observed_index = newest.frame.index
        while window[0].frame.index <= last_observed_index and is_window_full():
            yield pop_oldest()
    while window:
        yield pop_oldest()
