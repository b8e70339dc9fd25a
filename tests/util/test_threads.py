"""The order, the memory bound and the shutdown of the threaded iterators."""

import itertools
import threading
from contextlib import closing

import pytest

from yolo3._util.threads import map_in_threads, prefetch


@pytest.mark.parametrize(
    "wrap",
    [lambda items: prefetch(items, 3), lambda items: map_in_threads(int, items, 3)],
    ids=["prefetch", "map_in_threads"],
)
def test_infinite_source_is_read_in_order_with_bounded_lookahead(wrap):
    source = itertools.count()
    with closing(wrap(source)) as items:
        assert list(itertools.islice(items, 100)) == list(range(100))
    assert next(source) <= 105


def test_map_in_threads_reads_nothing_before_first_result_is_requested():
    source = itertools.count()
    with closing(map_in_threads(int, source, 3)):
        assert next(source) == 0


def test_closing_map_in_threads_joins_its_threads():
    with closing(map_in_threads(lambda _: threading.current_thread(), itertools.count(), 3)) as results:
        threads = set(itertools.islice(results, 20))
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(
    "invert",
    [
        lambda numbers: prefetch((1 / number for number in numbers), 5),
        lambda numbers: map_in_threads(lambda number: 1 / number, numbers, 5),
    ],
    ids=["prefetch", "map_in_threads"],
)
def test_error_is_raised_after_preceding_items(invert):
    received = []
    with pytest.raises(ZeroDivisionError):
        received.extend(invert([1, 2, 0]))
    assert received == [1, 0.5]


def test_prefetch_capacity_counts_item_weights():
    source = itertools.count()
    with closing(prefetch(source, 100, get_weight=lambda _: 50)) as items:
        assert next(items) == 0
    assert next(source) <= 4  # one was consumed, two were buffered, and one was waiting


def test_prefetch_drops_stale_items_for_newest():
    first_consumed = threading.Event()
    all_produced = threading.Event()

    def generate_items():
        yield 0
        first_consumed.wait()
        yield from range(1, 50)
        all_produced.set()

    items = prefetch(generate_items(), 1, is_stale=lambda: True)
    assert next(items) == 0
    first_consumed.set()
    all_produced.wait()
    assert list(items) == [49]


def test_closing_prefetch_calls_on_close_before_joining():
    cancelled = threading.Event()
    wait_results = []

    def generate_items():
        yield 0
        wait_results.append(cancelled.wait(timeout=60))

    items = prefetch(generate_items(), 1, on_close=cancelled.set)
    assert next(items) == 0
    items.close()
    assert wait_results == [True]
