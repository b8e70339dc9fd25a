"""Loopback HTTP and RTSP servers with ranges, redirects, logins and TLS, which record their requests."""

import base64
import hashlib
import itertools
import re
import struct
from contextlib import closing, contextmanager, suppress
from http.client import parse_headers
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import StreamRequestHandler
from typing import NamedTuple
from urllib.request import parse_http_list, parse_keqv_list

from tests.support.servers import run_server
from yolo3.media.probe import open_video
from yolo3.media.read_options import ReadOptions, StreamTiming
from yolo3.media.urls import read_fingerprints, validate_url
from yolo3.media.video import VideoReadError

_CHALLENGES = {"Basic": 'Basic realm="camera"', "Digest": 'Digest realm="camera", nonce="n1", qop="auth"'}
_RTP_PAYLOAD_BYTES = 7 * 188
_RTP_MPEG_TS = 33
_DEFAULT_TIMING = StreamTiming()


class Request(NamedTuple):
    path: str
    authorization: str | None
    range: str | None = None


class Login(NamedTuple):
    user: str
    password: str
    schemes: tuple[str, ...] = ("Basic",)

    def accepts(self, method, authorization):
        scheme, _, credentials = (authorization or "").partition(" ")
        if scheme not in self.schemes:
            return False
        if scheme == "Basic":
            return base64.b64decode(credentials).decode() == f"{self.user}:{self.password}"
        fields = parse_keqv_list(parse_http_list(credentials))
        secret = _compute_md5(self.user, "camera", self.password)
        request = _compute_md5(method, fields["uri"])
        return fields["response"] == _compute_md5(
            secret, "n1", fields["nc"], fields["cnonce"], "auth", request
        )


def _compute_md5(*parts):
    return hashlib.md5(":".join(parts).encode()).hexdigest()


def count_frames(url, max_count=None, trusted_certificates=(), timing=_DEFAULT_TIMING):
    """Return how many frames the URL or path `url` gives, and the cause of its read error or None."""
    if "://" in str(url):
        validate_url(url)
    else:
        url = Path(url)
    options = ReadOptions(trusted_fingerprints=read_fingerprints(trusted_certificates), timing=timing)
    frame_count = 0
    with closing(open_video(url, options)) as video, closing(video.read_frames()) as frames:
        try:
            for _ in itertools.islice(frames, max_count):
                frame_count += 1
        except VideoReadError as error:
            return frame_count, error.cause
    return frame_count, None


@contextmanager
def run_file_server(files, tls_context=None, *, login=None, honors_range=True, max_body_bytes=None):
    """Yield the URL and the requests. `files` maps a path to its content, or to a URL to redirect to.

    The connection breaks after `max_body_bytes` of each response.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request = Request(self.path, self.headers["Authorization"], self.headers["Range"])
            requests.append(request)
            content = files.get(self.path.partition("?")[0])
            if login and not login.accepts("GET", request.authorization):
                self.respond(401, [("WWW-Authenticate", _CHALLENGES[scheme]) for scheme in login.schemes])
            elif content is None:
                self.respond(404, [])
            elif isinstance(content, str):
                self.respond(302, [("Location", content)])
            elif honors_range and request.range:
                first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", request.range).groups()
                body = content[int(first) : int(last or len(content)) + 1]
                content_range = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
                self.respond(206, [("Content-Range", content_range)], body)
            else:
                self.respond(200, [], content)

        def respond(self, status, headers, body=b""):
            self.send_response(status, f"For {self.path}")
            for header in [*headers, ("Content-Length", len(body))]:
                self.send_header(*header)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body[:max_body_bytes])

        def log_message(self, *_):
            pass

    with run_server(Handler, tls_context) as url:
        yield url, requests


@contextmanager
def run_rtsp_server(transport_stream, tls_context=None, *, login=None, redirect_url=None):
    """Yield the URL and the requests. Each client gets the MPEG-TS bytes `transport_stream` over TCP."""
    requests = []

    class Handler(StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while line := self.rfile.readline():
                    method, url, _ = line.decode().split()
                    self.handle_request(method, url, parse_headers(self.rfile))
                    if method == "PLAY":
                        return

        def handle_request(self, method, url, headers):
            requests.append(Request(url, headers["Authorization"]))
            sequence = headers["CSeq"]
            if login and not login.accepts(method, headers["Authorization"]):
                self.respond(401, sequence, f"WWW-Authenticate: {_CHALLENGES[login.schemes[0]]}")
            elif method == "DESCRIBE" and redirect_url:
                self.respond(302, sequence, f"Location: {redirect_url}")
            elif method == "DESCRIBE":
                description = f"v=0\r\ns=camera\r\nm=video 0 RTP/AVP {_RTP_MPEG_TS}\r\na=control:video\r\n"
                self.respond(200, sequence, "Content-Type: application/sdp", description)
            elif method == "SETUP":
                self.respond(200, sequence, "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
            else:
                self.respond(200, sequence, "Session: 1")
                if method == "PLAY":
                    self.send_packets()

        def respond(self, status, sequence, header, body=""):
            lines = [f"RTSP/1.0 {status} -", f"CSeq: {sequence}", header, f"Content-Length: {len(body)}"]
            self.wfile.write("\r\n".join([*lines, "", body]).encode())

        def send_packets(self):
            for index, start in enumerate(range(0, len(transport_stream), _RTP_PAYLOAD_BYTES)):
                header = struct.pack("!BBHII", 0x80, _RTP_MPEG_TS, index, 3600 * index, 1)
                packet = header + transport_stream[start : start + _RTP_PAYLOAD_BYTES]
                self.wfile.write(struct.pack("!cBH", b"$", 0, len(packet)) + packet)

    with run_server(Handler, tls_context, "rtsp") as url:
        yield url, requests
