"""HTTP clients that control their source address and each byte that they send."""

import http.client
import io
import json
import socket
import sys
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from PIL import Image

from tests.support.squares import make_scene

_SOCKET_TIMEOUT_SECONDS = 60


class Response(NamedTuple):
    status: int
    body: bytes

    def json(self):
        return json.loads(self.body)


def encode_image(pixels, format_name="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format_name, **options)
    return file.getvalue()


SCENE_PNG = encode_image(make_scene())
FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=frontier"}
FORM_BODY = (
    b'--frontier\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'
    + SCENE_PNG
    + b"\r\n--frontier--\r\n"
)


def make_program(setup_code):
    """Return a command that runs `setup_code` and then yolo3, as the `program` of `run_yolo3_server`."""
    return [sys.executable, "-c", f"{setup_code}\nfrom yolo3.cli import main\nraise SystemExit(main())"]


def open_socket(url):
    client = socket.create_connection(("127.0.0.1", urlsplit(url).port), _SOCKET_TIMEOUT_SECONDS)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return client


def read_response(client):
    with closing(http.client.HTTPResponse(client)) as response:
        response.begin()
        return Response(response.status, response.read())


def send_request(url, target="/v1/vision/detection", method="POST", headers=None, source="127.0.0.1"):
    """Send `target` unchanged from the loopback address `source`. A POST has the scene as a form."""
    host = "::1" if ":" in source else "127.0.0.1"
    client = http.client.HTTPConnection(host, urlsplit(url).port, _SOCKET_TIMEOUT_SECONDS, (source, 0))
    with closing(client):
        client.request(
            method, target, FORM_BODY if method == "POST" else None, FORM_HEADERS | (headers or {})
        )
        response = client.getresponse()
        return Response(response.status, response.read())
