"""The bound on the memory of all request bodies."""

import asyncio

import pytest
from fastapi import HTTPException, Request

from yolo3.server import uploads

CAPACITY = 1000


@pytest.fixture(autouse=True)
def _set_capacity(monkeypatch):
    monkeypatch.setattr(uploads, "_MAX_BUFFERED_BYTES", CAPACITY)


def make_request(byte_count, stalls=False):
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": bytes(byte_count), "more_body": stalls})
    return Request({"type": "http", "headers": []}, messages.get)


async def get_status(pool, request):
    try:
        async with pool.receive_form(request):
            return 200
    except HTTPException as error:
        return error.status_code


def test_stalled_upload_is_evicted_for_new_one():
    async def run_uploads():
        pool = uploads.UploadPool()
        older = asyncio.create_task(get_status(pool, make_request(500, stalls=True)))
        await asyncio.sleep(0.01)
        newer = asyncio.create_task(get_status(pool, make_request(500, stalls=True)))
        await asyncio.sleep(0.01)
        return await get_status(pool, make_request(400)), await older, newer.done()

    assert asyncio.run(run_uploads()) == (200, 503, False)


def test_complete_body_keeps_its_memory_until_released():
    async def run_uploads():
        pool = uploads.UploadPool()
        async with pool.receive_form(make_request(CAPACITY)):
            status_while_full = await get_status(pool, make_request(1))
        return status_while_full, await get_status(pool, make_request(CAPACITY))

    assert asyncio.run(run_uploads()) == (503, 200)
