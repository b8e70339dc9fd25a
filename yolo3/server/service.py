"""Connects the event loop to the models, within one queue limit and one pixel budget for all of them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from fastapi import HTTPException

from yolo3.detector import YOLO
from yolo3.media.image_headers import InMemoryImage, read_pixel_count
from yolo3.server.batching import Batcher, ImageDetections, PostprocessOverrides
from yolo3.server.errors import ServerBusyError
from yolo3.server.pixel_budget import PixelBudget
from yolo3.server.uploads import MAX_IMAGE_PIXELS

_MIN_DEFAULT_CAPACITY = 32
_HEADER_THREAD_COUNT = 2


class DetectionService:
    """Detects with the named `models`. Call its methods only from the event loop's thread."""

    def __init__(self, models: Mapping[str, YOLO], capacity: int | None = None) -> None:
        """`capacity` is the maximum number of requests in flight, whether queued or running."""
        self.models = dict(models)
        parallel_image_count = sum(
            yolo.engine.batch_size * yolo.engine.concurrency for yolo in models.values()
        )
        self.capacity = capacity or max(_MIN_DEFAULT_CAPACITY, 2 * parallel_image_count)
        self.in_flight_count = 0
        self._batchers = {name: Batcher(yolo) for name, yolo in models.items()}
        self._pixel_budget = PixelBudget(MAX_IMAGE_PIXELS)
        self._header_executor = ThreadPoolExecutor(_HEADER_THREAD_COUNT)

    def resolve_model_name(self, requested_name: str | None) -> str:
        """Return `requested_name`, or the first model's name if it is empty. Raise 404 if it is unknown."""
        if not requested_name:
            return next(iter(self.models))
        if requested_name not in self.models:
            raise HTTPException(404, f"unknown model {requested_name!r}; available: {', '.join(self.models)}")
        return requested_name

    def require_capacity(self) -> None:
        if self.in_flight_count >= self.capacity:
            raise ServerBusyError

    async def detect(
        self,
        model_name: str,
        image: InMemoryImage,
        overrides: PostprocessOverrides,
        wait_for_disconnect: Callable[[], Awaitable[object]],
    ) -> ImageDetections:
        """Detect the objects in `image`. If `wait_for_disconnect` returns first, cancel and raise 499."""
        self.require_capacity()
        self.in_flight_count += 1
        batcher = self._batchers[model_name]
        detection = asyncio.create_task(self._detect_within_budget(batcher, image, overrides))
        disconnection = asyncio.ensure_future(wait_for_disconnect())
        disconnection.add_done_callback(lambda _: detection.cancel())
        try:
            return await detection
        except asyncio.CancelledError:
            if disconnection.done():
                raise HTTPException(499, "the client has disconnected") from None
            raise
        finally:
            disconnection.cancel()
            self.in_flight_count -= 1

    async def _detect_within_budget(
        self, batcher: Batcher, image: InMemoryImage, overrides: PostprocessOverrides
    ) -> ImageDetections:
        loop = asyncio.get_running_loop()
        pixel_count = await loop.run_in_executor(self._header_executor, read_pixel_count, image)
        async with self._pixel_budget.reserve_pixels(pixel_count):
            request = batcher.submit(image, overrides)
            future = asyncio.wrap_future(request.future)
            try:
                return await asyncio.shield(future)
            except asyncio.CancelledError:
                # A running request cannot be stopped, so it keeps its pixels until it ends.
                batcher.cancel(request)
                await asyncio.gather(future, return_exceptions=True)
                raise
