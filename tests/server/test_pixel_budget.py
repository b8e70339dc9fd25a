"""The bound on the pixels that are decoded at once."""

import asyncio
import struct
import threading

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.http_clients import SCENE_PNG, encode_image
from tests.support.squares import make_scene
from yolo3 import YOLO, Yolo3Error
from yolo3.media import images
from yolo3.media.image_headers import ImageTooLargeError, InMemoryImage, read_pixel_count
from yolo3.server.batching import PostprocessOverrides
from yolo3.server.pixel_budget import SMALL_IMAGE_PIXELS, PixelBudget
from yolo3.server.service import DetectionService

CAPACITY = 8 * SMALL_IMAGE_PIXELS
SCENE_PIXELS = 128 * 64
LARGE_IMAGE = InMemoryImage(encode_image(make_scene(2)), "large.png")
SMALL_IMAGE = InMemoryImage(SCENE_PNG, "small.png")


async def reserve_and_release(pixel_budget, pixel_count):
    async with pixel_budget.reserve_pixels(pixel_count):
        await asyncio.sleep(0)


@given(st.lists(st.integers(SMALL_IMAGE_PIXELS + 1, CAPACITY), max_size=20))
def test_large_images_are_admitted_in_order_within_capacity(pixel_counts):
    reserved = {}
    admitted_indices = []

    async def decode_image(pixel_budget, index):
        async with pixel_budget.reserve_pixels(pixel_counts[index]):
            reserved[index] = pixel_counts[index]
            admitted_indices.append(index)
            assert sum(reserved.values()) <= CAPACITY
            for _ in range(index % 4):
                await asyncio.sleep(0)
            del reserved[index]

    async def decode_all():
        pixel_budget = PixelBudget(CAPACITY)
        await asyncio.gather(*(decode_image(pixel_budget, index) for index in range(len(pixel_counts))))

    asyncio.run(decode_all())
    assert admitted_indices == list(range(len(pixel_counts)))


def test_cancelled_waiter_does_not_block_smaller_ones():
    async def run_waiters():
        pixel_budget = PixelBudget(CAPACITY)
        async with pixel_budget.reserve_pixels(CAPACITY // 2), asyncio.timeout(60):
            first = asyncio.create_task(reserve_and_release(pixel_budget, CAPACITY))
            second = asyncio.create_task(reserve_and_release(pixel_budget, CAPACITY // 2))
            await asyncio.sleep(0)
            first.cancel()
            return await asyncio.gather(first, second, return_exceptions=True)

    first_result, second_result = asyncio.run(run_waiters())
    assert isinstance(first_result, asyncio.CancelledError)
    assert second_result is None


@pytest.mark.parametrize("first_client_disconnects", [False, True])
def test_service_decodes_small_image_while_large_one_waits(
    square_weights, monkeypatch, first_client_disconnects
):
    monkeypatch.setattr("yolo3.server.service.MAX_IMAGE_PIXELS", 4 * SCENE_PIXELS)
    monkeypatch.setattr("yolo3.server.pixel_budget.SMALL_IMAGE_PIXELS", SCENE_PIXELS)
    decoded_names = []
    started = threading.Event()
    may_finish = threading.Event()
    decode_image = images.decode_image

    def decode_and_block(image, get_min_size):
        decoded_names.append(image.name)
        if image is LARGE_IMAGE:
            started.set()
            may_finish.wait(60)
        return decode_image(image, get_min_size)

    async def send_images():
        service = DetectionService({"a": yolo})
        first_disconnected = asyncio.Event()
        first = asyncio.create_task(
            service.detect("a", LARGE_IMAGE, PostprocessOverrides(), first_disconnected.wait)
        )
        await asyncio.to_thread(started.wait, 60)
        if first_client_disconnects:
            first_disconnected.set()
        second = asyncio.create_task(
            service.detect("a", LARGE_IMAGE, PostprocessOverrides(), asyncio.Event().wait)
        )
        for _ in range(3):
            await service.detect("a", SMALL_IMAGE, PostprocessOverrides(), asyncio.Event().wait)
        may_finish.set()
        await asyncio.gather(first, second, return_exceptions=True)

    yolo = YOLO(square_weights)
    yolo.engine.concurrency = 3
    monkeypatch.setattr(images, "decode_image", decode_and_block)
    asyncio.run(send_images())
    assert decoded_names == ["large.png", *["small.png"] * 3, "large.png"]


def test_decode_error_holds_no_reference_to_decoder(yolo):
    async def send_truncated_image():
        truncated = InMemoryImage(SCENE_PNG[:-60], "a.png")
        await DetectionService({"a": yolo}).detect(
            "a", truncated, PostprocessOverrides(), asyncio.Event().wait
        )

    with pytest.raises(Yolo3Error) as raised:
        asyncio.run(send_truncated_image())
    assert raised.value.__context__ is None
    assert "images.py" not in {entry.path.name for entry in raised.traceback}


@pytest.mark.parametrize("format_name", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP", "AVIF", "JPEG2000"])
def test_pixel_count_is_width_times_height(format_name):
    assert read_pixel_count(InMemoryImage(encode_image(make_scene(), format_name), "a")) == SCENE_PIXELS


@pytest.mark.parametrize(
    ("dtype", "channel_count", "weight"),
    [(np.uint16, 4, 1), (np.float64, 1, 1), (np.float32, 3, 1.5), (np.float64, 4, 4)],
)
def test_deep_tiff_is_weighted_without_decoding(monkeypatch, dtype, channel_count, weight):
    content = cv2.imencode(".tif", np.zeros((64, 128, channel_count), dtype))[1].tobytes()
    monkeypatch.delattr(cv2, "imdecode")
    expected = int(weight * SCENE_PIXELS)
    assert read_pixel_count(InMemoryImage(content, "a.tif", expected)) == expected
    with pytest.raises(ImageTooLargeError):
        read_pixel_count(InMemoryImage(content, "a.tif", expected - 1))


def test_tiff_tile_larger_than_image_is_counted():
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 322: 4096, 323: 4096, 324: 8, 325: 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    content = b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)
    assert read_pixel_count(InMemoryImage(content, "a.tif")) == 4096**2


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA", "CMYK", "1"])
def test_conversion_in_strips_equals_conversion_at_once(monkeypatch, mode):
    noise = np.random.default_rng(0).integers(0, 256, (37, 20, 4), np.uint8)
    image = Image.fromarray(noise).convert(mode)
    expected = images.load_pixels(image)
    monkeypatch.setattr("yolo3.media.pixel_formats._STRIP_PIXELS", 100)
    assert np.array_equal(images.load_pixels(image), expected)
