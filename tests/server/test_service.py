"""The request queue, and the batches that an engine with a batch size above 1 receives."""

import asyncio
import threading

import pytest
from fastapi import HTTPException

from tests.support.squares import get_boxes_by_name, make_scene
from tests.support.videos import encode_jpeg
from yolo3 import YOLO
from yolo3.errors import InvalidFileError
from yolo3.media.image_headers import InMemoryImage
from yolo3.server.batching import PostprocessOverrides
from yolo3.server.errors import ServerBusyError
from yolo3.server.service import DetectionService

TRUNCATED_JPEG = encode_jpeg(make_scene(4))[:-900]  # Its header is valid, so it reaches a batch.


class BlockingDetector:
    """A detector whose engine takes batches of 4 on one thread, and blocks until `unblocked` is set."""

    def __init__(self, weights_path):
        self.started = threading.Event()
        self.unblocked = threading.Event()
        self.batch_sizes = []
        self.yolo = YOLO(weights_path)
        self._run_engine = self.yolo.engine.run
        self.yolo.engine.run = self._run_when_unblocked
        self.yolo.engine.batch_size = 4
        self.yolo.engine.concurrency = 1

    def _run_when_unblocked(self, images, **options):
        self.started.set()
        self.unblocked.wait(60)
        self.batch_sizes.append(len(images))
        return self._run_engine(images, **options)


@pytest.fixture
def detector(square_weights):
    return BlockingDetector(square_weights)


def encode_square(column):
    return encode_jpeg(make_scene(red=(column, 1)))


def submit_image(service, content, disconnected=None):
    """Start a request whose client disconnects when the event `disconnected` is set."""
    image = InMemoryImage(content, "a.jpg")
    disconnected = disconnected or asyncio.Event()
    return asyncio.ensure_future(service.detect("a", image, PostprocessOverrides(), disconnected.wait))


async def wait_for_queue_length(service, expected_length):
    async with asyncio.timeout(60):
        while len(service._batchers["a"]._queue) != expected_length:
            await asyncio.sleep(0.001)


def test_queued_requests_share_batch_and_invalid_image_affects_no_other(detector, monkeypatch):
    monkeypatch.setattr("yolo3.server.service._HEADER_THREAD_COUNT", 1)  # This fixes the queue's order.

    async def send_requests():
        service = DetectionService({"a": detector.yolo})
        first = submit_image(service, encode_square(0))
        await asyncio.to_thread(detector.started.wait, 60)
        contents = [*map(encode_square, range(1, 6)), TRUNCATED_JPEG, encode_square(6)]
        queued = [submit_image(service, content) for content in contents]
        await wait_for_queue_length(service, len(contents))
        detector.unblocked.set()
        return await asyncio.gather(first, *queued, return_exceptions=True)

    results = asyncio.run(send_requests())
    assert isinstance(results.pop(6), InvalidFileError)
    assert [get_boxes_by_name(result.detections)["red"][0] // 16 for result in results] == list(range(7))
    assert detector.batch_sizes == [1, 4, 2]


def test_full_service_rejects_immediately_and_then_recovers(detector):
    async def send_requests():
        service = DetectionService({"a": detector.yolo}, capacity=2)
        in_flight = [submit_image(service, encode_square(column)) for column in (0, 1)]
        with pytest.raises(ServerBusyError) as raised:
            await submit_image(service, encode_square(2))
        assert raised.value.status_code == 503
        detector.unblocked.set()
        await asyncio.gather(*in_flight)
        return await submit_image(service, encode_square(2))

    assert asyncio.run(send_requests()).detections.names == ["red"]


def test_disconnected_client_is_removed_from_queue(detector):
    async def send_requests():
        service = DetectionService({"a": detector.yolo}, capacity=2)
        first = submit_image(service, encode_square(0))
        await asyncio.to_thread(detector.started.wait, 60)
        disconnected = asyncio.Event()
        abandoned = submit_image(service, encode_square(1), disconnected)
        await wait_for_queue_length(service, 1)
        disconnected.set()
        with pytest.raises(HTTPException) as raised:
            await abandoned
        assert raised.value.status_code == 499
        last = submit_image(service, encode_square(2))
        await wait_for_queue_length(service, 1)
        detector.unblocked.set()
        await asyncio.gather(first, last)

    asyncio.run(send_requests())
    assert detector.batch_sizes == [1, 1]
