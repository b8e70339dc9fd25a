"""The worker threads of one model, which decode the queued images and run them in batches."""

import copy
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from yolo3.arrays import SizeHW
from yolo3.detections import Detections
from yolo3.detector import YOLO
from yolo3.errors import Yolo3Error
from yolo3.media.image_headers import InMemoryImage
from yolo3.media.images import DecodedImage
from yolo3.postprocess import PostprocessConfig

MIN_SCORE = 0.001  # Below this, one request could ask for a million boxes.


class PostprocessOverrides(NamedTuple):
    """The options of one request. None keeps the model's value."""

    score: float | None = None
    iou: float | None = None
    only: tuple[str, ...] | None = None


class ImageDetections(NamedTuple):
    detections: Detections
    size_hw: SizeHW


@dataclass(eq=False)
class DetectionRequest:
    image: InMemoryImage
    overrides: PostprocessOverrides
    future: Future[ImageDetections] = field(default_factory=Future)

    def complete(self, result: ImageDetections | Exception) -> None:
        """Set `result` on the future, unless that is cancelled, as it is when the server shuts down."""
        if not self.future.set_running_or_notify_cancel():
            return
        if isinstance(result, Exception):
            self.future.set_exception(result)
        else:
            self.future.set_result(result)


class Batcher:
    """Runs queued requests with equal overrides as one batch, up to the engine's batch size."""

    def __init__(self, yolo: YOLO) -> None:
        self._yolo = yolo
        self._executor = ThreadPoolExecutor(yolo.engine.concurrency)
        self._lock = threading.Lock()
        self._queue: deque[DetectionRequest] = deque()
        self._running_count = 0

    def submit(self, image: InMemoryImage, overrides: PostprocessOverrides) -> DetectionRequest:
        request = DetectionRequest(image, overrides)
        with self._lock:
            self._queue.append(request)
        self._executor.submit(self._run_next_batch)
        return request

    def cancel(self, request: DetectionRequest) -> None:
        """Cancel `request` if it is still queued. A running request cannot be stopped."""
        with self._lock:
            if request in self._queue:
                self._queue.remove(request)
                request.future.cancel()

    def _run_next_batch(self) -> None:
        with self._lock:
            batch = self._dequeue_batch()
            self._running_count += len(batch)
            is_only_request = self._running_count == 1 and not self._queue
        if not batch:  # Its request was cancelled, or has joined a previous batch.
            return
        results: list[ImageDetections | Exception]
        try:
            results = self._detect_batch(batch, is_only_request)
        except Exception as error:
            results = [error] * len(batch)
        with self._lock:
            self._running_count -= len(batch)
        for request, result in zip(batch, results, strict=True):
            request.complete(result)

    def _dequeue_batch(self) -> list[DetectionRequest]:
        """Remove and return the oldest request, with later ones that have the same overrides."""
        compatible = [request for request in self._queue if request.overrides == self._queue[0].overrides]
        batch = compatible[: self._yolo.engine.batch_size]
        for request in batch:
            self._queue.remove(request)
        return batch

    def _detect_batch(
        self, batch: list[DetectionRequest], is_only_request: bool
    ) -> list[ImageDetections | Exception]:
        """Return a result for each request. An image that cannot be decoded does not affect the others."""
        config = self._make_config(batch[0].overrides)
        decoded = [self._decode_image(request.image) for request in batch]
        valid_images = [image for image in decoded if isinstance(image, DecodedImage)]
        if is_only_request:  # `detect` gives one image all cores; `detect_batch` optimizes throughput.
            detections = iter([self._yolo.detect(image, config=config) for image in valid_images])
        else:
            detections = iter(self._yolo.detect_batch(valid_images, config=config))
        return [
            ImageDetections(next(detections), image.full_hw) if isinstance(image, DecodedImage) else image
            for image in decoded
        ]

    def _make_config(self, overrides: PostprocessOverrides) -> PostprocessConfig:
        score = self._yolo.score if overrides.score is None else overrides.score
        return self._yolo.postprocess_config.with_overrides(
            score=max(score, MIN_SCORE), iou=overrides.iou, only=overrides.only
        )

    def _decode_image(self, image: InMemoryImage) -> DecodedImage | Yolo3Error:
        """Return the decoded image, or its error without the traceback, which holds the decoder's buffers."""
        try:
            return self._yolo.decode_and_validate(image)
        except Yolo3Error as error:
            return copy.copy(error)
