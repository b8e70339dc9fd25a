"""A bound on the pixels that are decoded at once. A small file can decode to a very large image."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

SMALL_IMAGE_PIXELS = 2**23  # A 4K frame is just below this.


class PixelBudget:
    """Admits large images in order of arrival, while their pixel counts sum to at most `capacity`.

    Small images do not wait behind them. The number of worker threads bounds the memory that those take.
    """

    def __init__(self, capacity: int) -> None:
        self._available_pixel_count = capacity
        self._queue_lock = asyncio.Lock()  # It is fair, so the largest images do not starve.
        self._release_event = asyncio.Event()

    @asynccontextmanager
    async def reserve_pixels(self, pixel_count: int) -> AsyncIterator[None]:
        """Wait for `pixel_count` pixels, which must not exceed the capacity, and hold them in the block."""
        if pixel_count <= SMALL_IMAGE_PIXELS:
            yield
            return
        async with self._queue_lock:
            while pixel_count > self._available_pixel_count:
                self._release_event.clear()
                await self._release_event.wait()
            self._available_pixel_count -= pixel_count
        try:
            yield
        finally:
            self._available_pixel_count += pixel_count
            self._release_event.set()
