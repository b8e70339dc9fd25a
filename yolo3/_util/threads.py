"""Iterators that compute ahead on threads, in bounded memory.

Threads are enough here, since decoding, resizing, inference and encoding all release the GIL.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

from yolo3._util.cgroups import read_cpu_quota

_STALE_POLL_SECONDS = 0.03


def count_usable_cores() -> int:
    """Return the number of cores in this process's affinity mask, or its CPU quota rounded up if less."""
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_quota()))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result]:
    """Yield `function(item)` for each of `items` in order, computed up to `thread_count` items ahead.

    Nothing starts before the first result is requested. Closing the generator cancels the pending calls and
    waits for the running ones.
    """
    executor = ThreadPoolExecutor(thread_count)
    try:
        yield from executor.map(function, items, buffersize=thread_count)
    finally:
        executor.shutdown(cancel_futures=True)


def prefetch[Item](
    items: Iterable[Item],
    capacity: int,
    *,
    get_weight: Callable[[Item], int] = lambda _: 1,
    is_stale: Callable[[], bool] | None = None,
    on_close: Callable[[], None] = lambda: None,
) -> Generator[Item]:
    """Yield `items`, which a thread reads ahead into a buffer. Its error is raised after the buffered items.

    The buffer is full when the `get_weight` of its items sums to `capacity`. The thread then waits, or drops
    the oldest item once `is_stale()` is true. `on_close` is called before the thread is joined, to unblock
    an iterator that is waiting for input.
    """
    buffer = _PrefetchBuffer(capacity, get_weight, is_stale)
    with ThreadPoolExecutor(1) as executor:
        producer = executor.submit(buffer.fill, items)
        try:
            yield from buffer.consume()
        finally:
            buffer.close()
            on_close()
        producer.result()


class _PrefetchBuffer[Item]:
    """A queue for one producer and one consumer.

    Unlike `queue.Queue`, it is bounded by the total weight of its items, and can drop stale ones.
    """

    def __init__(
        self, capacity: int, get_weight: Callable[[Item], int], is_stale: Callable[[], bool] | None
    ) -> None:
        self._capacity = capacity
        self._get_weight = get_weight
        self._is_stale = is_stale
        self._items: deque[Item] = deque()
        self._total_weight = 0
        self._is_closed = False
        self._condition = threading.Condition()

    def fill(self, items: Iterable[Item]) -> None:
        """Append `items` until they end or the buffer is closed, and then close it."""
        try:
            for item in items:
                with self._condition:
                    self._wait_for_capacity()
                    if self._is_closed:
                        return
                    self._items.append(item)
                    self._total_weight += self._get_weight(item)
                    self._condition.notify()
        finally:
            self.close()

    def consume(self) -> Generator[Item]:
        """Remove and yield the items as they arrive, until the buffer is closed and empty."""
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._items)
                if not self._items:
                    return
                item = self._pop_oldest()
                self._condition.notify()
            yield item

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _wait_for_capacity(self) -> None:
        while not self._is_closed and self._total_weight >= self._capacity:
            if self._is_stale and self._is_stale():
                self._pop_oldest()
            else:
                self._condition.wait(_STALE_POLL_SECONDS if self._is_stale else None)

    def _pop_oldest(self) -> Item:
        item = self._items.popleft()
        self._total_weight -= self._get_weight(item)
        return item
