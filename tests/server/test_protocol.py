"""HTTP framing, request targets, clients that stall, and the internals of uvicorn that those rely on."""

import asyncio
import inspect
import itertools
import resource
import select
import socket
import time
from contextlib import ExitStack, closing, suppress

import h11
import pytest
import requests
import uvicorn
from hypothesis import example, given
from hypothesis import strategies as st
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from tests.support.commands import run_yolo3_server
from tests.support.http_clients import (
    FORM_BODY,
    FORM_HEADERS,
    SCENE_PNG,
    make_program,
    open_socket,
    read_response,
    send_request,
)
from tests.support.squares import SCENE_BOXES, get_boxes_by_name
from yolo3.server.middleware import MAX_HEADER_BYTES

H2C_HEADERS = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST_PREFIX = b"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\n"
INCOMPLETE_REQUESTS = {
    "idle": b"",
    "headers": POST_PREFIX + b"X-Padding: ",
    "body": POST_PREFIX + b"Content-Length: 99999\r\n\r\n",
}


def make_program_with_timeout(timeout_seconds, setup_code=""):
    return make_program(
        "from yolo3.server import protocol, uploads\n"
        f"protocol.CLIENT_TIMEOUT_SECONDS = uploads.BODY_TIMEOUT_SECONDS = {timeout_seconds}\n{setup_code}"
    )


@pytest.fixture(scope="module")
def url(square_weights):
    """A server whose timeouts never expire within a test."""
    with run_yolo3_server("--model", square_weights, program=make_program_with_timeout(3600)) as (address, _):
        yield address


@pytest.fixture(scope="module")
def short_timeout_url(square_weights):
    """A server whose detections take longer than its timeouts."""
    slow_detection = (
        "import time\nfrom yolo3 import YOLO\ndetect = YOLO.detect\n"
        "YOLO.detect = lambda *arguments, **options: time.sleep(2.5) or detect(*arguments, **options)"
    )
    with run_yolo3_server(
        "--model", square_weights, program=make_program_with_timeout(1, slow_detection)
    ) as server:
        yield server[0]


@pytest.fixture
def open_clients():
    """Return a function that opens connections, each of which sends `data` and then stalls."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))

    def connect_clients(url, data, client_count):
        for _ in range(client_count):
            client = stack.enter_context(open_socket(url))
            with suppress(ConnectionError):  # The server may already have dropped it.
                client.sendall(data)

    with ExitStack() as stack:
        yield connect_clients
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def build_request(convert_case=str, offers_h2c=False, is_chunked=False, padding_length=0):
    headers = {"Host": "localhost", **FORM_HEADERS, "X-Padding": "a" * padding_length}
    if offers_h2c:
        headers |= H2C_HEADERS
    if is_chunked:
        headers["Transfer-Encoding"] = "chunked"
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(FORM_BODY), FORM_BODY)
    else:
        headers["Content-Length"] = len(FORM_BODY)
        body = FORM_BODY
    lines = [f"{convert_case(name)}: {value}\r\n" for name, value in headers.items()]
    return f"POST /v1/detect HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


def send_segments(client, data, split_offsets):
    for start, end in itertools.pairwise(sorted({0, *split_offsets, len(data)})):
        client.sendall(data[start:end])
        time.sleep(0.003)  # This lets the server read each segment by itself.


def is_closed_by_server(client, repeated_data=b""):
    """Keep sending `repeated_data` and discarding responses, until the connection closes or 60 s pass."""
    deadline = time.monotonic() + 60
    try:
        while time.monotonic() < deadline:
            client.sendall(repeated_data)
            if select.select([client], [], [], 0.05)[0] and not client.recv(2**16):
                return True
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize(("name", "expected"), [("on_response_complete", []), ("send_400_response", ["msg"])])
def test_uvicorn_has_methods_that_protocol_overrides(name, expected):
    assert list(inspect.signature(getattr(H11Protocol, name)).parameters) == ["self", *expected]


def test_uvicorn_has_state_that_protocol_reads():
    """Follow one request through uvicorn's unmodified protocol, on a socket pair."""

    async def serve_request():
        request_started = asyncio.Event()
        response_completed = asyncio.Event()

        async def respond(scope, receive, send):
            request_started.set()
            while (await receive())["more_body"]:
                pass
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})

        class ObservedProtocol(H11Protocol):
            def on_response_complete(self):
                response_completed.set()
                super().on_response_complete()

        loop = asyncio.get_running_loop()
        protocol = ObservedProtocol(uvicorn.Config(respond, ws="none", log_config=None), ServerState(), {})
        server_socket, client = socket.socketpair()
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, server_socket)
        with client, closing(transport):
            assert (protocol.connections, protocol.loop, protocol.transport) == ({protocol}, loop, transport)
            assert (protocol.cycle, protocol.conn.our_state) == (None, h11.IDLE)
            protocol.pause_writing()
            assert protocol.flow.write_paused
            protocol.resume_writing()

            client.sendall(POST_PREFIX + b"Content-Length: 1\r\n\r\n")
            await request_started.wait()
            cycle = protocol.cycle
            assert (cycle.more_body, cycle.response_complete, cycle.disconnected) == (True, False, False)
            client.sendall(b"a")
            await response_completed.wait()
            assert (cycle.more_body, cycle.response_complete) == (False, True)

    asyncio.run(asyncio.wait_for(serve_request(), 60))


@given(
    convert_case=st.sampled_from([str, str.lower, str.upper, str.swapcase]),
    offers_h2c=st.booleans(),
    is_chunked=st.booleans(),
    offsets=st.lists(st.integers(0, 1000), max_size=6),
    offsets_from_body=st.lists(st.integers(-5, 5), max_size=3),
)
@example(convert_case=str.lower, offers_h2c=True, is_chunked=False, offsets=[], offsets_from_body=[])
def test_valid_request_succeeds_for_any_segmentation_and_header_case(
    url, convert_case, offers_h2c, is_chunked, offsets, offsets_from_body
):
    request = build_request(convert_case, offers_h2c, is_chunked)
    body_offset = request.index(b"\r\n\r\n") + 4
    split_offsets = [offset % len(request) for offset in offsets]
    split_offsets += [body_offset + offset for offset in offsets_from_body]
    with open_socket(url) as client:
        for _ in range(2):  # The second request reuses the connection.
            send_segments(client, request, split_offsets)
            response = read_response(client)
            assert response.status == 200
            assert get_boxes_by_name(response.json()["detections"]) == SCENE_BOXES


@pytest.mark.parametrize("offset_from_body", [-3, -2, -1])
def test_large_body_that_arrives_with_end_of_headers_is_not_counted_as_headers(url, offset_from_body):
    body = SCENE_PNG + bytes(4 * MAX_HEADER_BYTES)
    head = POST_PREFIX + b"Content-Length: %d\r\n\r\n" % len(body)
    with open_socket(url) as client:
        send_segments(client, head + body, [len(head) + offset_from_body])
        assert read_response(client).status == 200


@pytest.mark.parametrize("split_offsets", [[], [30_000, 65_000]])
@pytest.mark.parametrize(("padding_length", "status"), [(65_000, 200), (66_000, 400)])
def test_header_limit_does_not_depend_on_segmentation(url, padding_length, status, split_offsets):
    with open_socket(url) as client:
        send_segments(client, build_request(padding_length=padding_length), split_offsets)
        assert read_response(client).status == status


def test_unbounded_headers_close_connection(url):
    with open_socket(url) as client:
        client.sendall(INCOMPLETE_REQUESTS["headers"])
        assert is_closed_by_server(client, repeated_data=b"a" * 50_000)


@pytest.mark.parametrize("is_after_response", [False, True])
def test_malformed_chunk_logs_no_traceback(square_weights, is_after_response):
    head = b"GET /health HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with (
        run_yolo3_server("--model", square_weights) as (url, _),
        open_socket(url) as client,
    ):  # It checks stderr.
        client.sendall(head if is_after_response else head + b"zz\r\n")
        assert read_response(client).status == (200 if is_after_response else 400)
        assert is_closed_by_server(client, repeated_data=b"zz\r\n")


@pytest.mark.parametrize(
    "target",
    [
        "//v1/vision/detection",
        "///v1//vision/detection",
        "/v1/vision/detection/",
        "/./v1/vision/detection",
        "//v1/vision/custom//squares/",
        "http://localhost//v1/vision/detection",
    ],
)
def test_equivalent_targets_reach_route(url, target):
    assert send_request(url, target) == (200, send_request(url).body)


def test_page_with_trailing_slash_redirects_so_that_its_links_resolve(url):
    assert requests.get(f"{url}/docs/").url == f"{url}docs"


@pytest.mark.parametrize("stage", INCOMPLETE_REQUESTS)
def test_stalled_client_is_disconnected(short_timeout_url, stage):
    with open_socket(short_timeout_url) as client:
        client.sendall(INCOMPLETE_REQUESTS[stage])
        assert is_closed_by_server(client)


@pytest.mark.parametrize(
    "prefix",
    [
        INCOMPLETE_REQUESTS["headers"],
        INCOMPLETE_REQUESTS["body"],
        HEALTH_REQUEST + INCOMPLETE_REQUESTS["headers"],
        INCOMPLETE_REQUESTS["body"].replace(b"/v1/detect", b"/missing"),
    ],
    ids=["headers", "body", "second request", "body after early response"],
)
def test_slow_client_is_disconnected(short_timeout_url, prefix):
    with open_socket(short_timeout_url) as client:
        client.sendall(prefix)
        assert is_closed_by_server(client, repeated_data=b"a")


def test_stalled_body_gets_408(short_timeout_url):
    with open_socket(short_timeout_url) as client:
        client.sendall(INCOMPLETE_REQUESTS["body"])
        assert read_response(client).status == 408


def test_client_that_reads_no_responses_is_disconnected(short_timeout_url):
    with open_socket(short_timeout_url) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with pytest.raises(ConnectionError):
            while True:
                client.sendall(HEALTH_REQUEST.replace(b"/health", b"/openapi.json") * 1000)


def test_timeout_does_not_apply_while_model_runs(short_timeout_url):
    assert send_request(short_timeout_url).status == 200


@pytest.mark.parametrize("stage", INCOMPLETE_REQUESTS)
def test_stalled_clients_past_connection_limit_do_not_block_valid_client(url, open_clients, stage):
    open_clients(url, INCOMPLETE_REQUESTS[stage], 1100)
    assert send_request(url).status == 200


def test_stalled_clients_do_not_exhaust_low_file_limit(square_weights, open_clients):
    program = make_program_with_timeout(
        3600, "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))"
    )
    with run_yolo3_server("--model", square_weights, program=program) as (url, _):
        open_clients(url, INCOMPLETE_REQUESTS["headers"], 300)
        assert send_request(url).status == 200


def test_upload_in_progress_outlasts_newer_stalled_clients(url, open_clients):
    padding = bytes(2**20)
    with open_socket(url) as client:
        client.sendall(POST_PREFIX + b"Content-Length: %d\r\n\r\n" % (len(SCENE_PNG) + 5 * len(padding)))
        client.sendall(SCENE_PNG)
        for _ in range(5):
            open_clients(url, INCOMPLETE_REQUESTS["headers"], 250)
            assert send_request(url, "/health", "GET").status == 200  # The server has accepted them all.
            client.sendall(padding)
        assert read_response(client).status == 200
