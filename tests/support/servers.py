"""Loopback servers of files, MJPEG streams and RTSP."""

import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.videos import encode_jpeg, make_square_frames


@contextmanager
def run_http_server(pages, headers=None, tls_context=None):
    """Yield the URL and the requested paths. `pages` maps a path to bytes, or a function that yields them."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            page = pages.get(self.path.partition("?")[0])
            if page is None:
                self.send_error(404)
                return
            self.send_response(200)
            if isinstance(page, bytes):
                self.send_header("Content-Length", str(len(page)))
            for header in (headers or {}).items():
                self.send_header(*header)
            self.end_headers()
            with suppress(ConnectionError):
                for chunk in [page] if isinstance(page, bytes) else page():
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with run_server(Handler, tls_context) as url:
        yield url, requested_paths


@contextmanager
def run_server(handler, tls_context=None, scheme="http"):
    """Yield the URL of a threaded server whose requests go to the class `handler`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls_context:
            scheme += "s"
            server.socket = tls_context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
            server.handle_error = lambda *_: None  # A client may reject the certificate.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def pace_chunks(chunks, interval):
    """Yield one of `chunks` every `interval` seconds, as a live source does."""
    start = time.monotonic()
    for index, chunk in enumerate(chunks):
        time.sleep(max(0, start + index * interval - time.monotonic()))
        yield chunk


def stream_mjpeg(frames, frame_rate):
    """Return the chunks of a multipart response with `frames`, paced at `frame_rate`."""
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    return pace_chunks((part % (len(jpeg), jpeg) for jpeg in map(encode_jpeg, frames)), 1 / frame_rate)


def stream_square_frames(count, frame_rate, color="red"):
    """Return the chunks of an MJPEG camera that shows a moving square for `count` frames."""
    return stream_mjpeg(make_square_frames(count, color=color), frame_rate)


def respond_once(*responses):
    """Return a page that sends each of `responses` to one request, and an empty body to any later one."""
    remaining = iter(responses)
    return lambda: next(remaining, [])


# Debian's Python has the bindings: gir1.2-gst-rtsp-server-1.0, python3-gi and gstreamer1.0-plugins-good.
_RTSP_CAMERA_SCRIPT = """
import sys, gi
gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer

Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
camera = GstRtspServer.RTSPMediaFactory()
camera.set_launch("videotestsrc is-live=1 pattern=red ! video/x-raw,width=128,height=64,format=I420,"
                  "framerate=25/1 ! jpegenc ! rtpjpegpay name=pay0")
camera.set_protocols(GstRtsp.RTSPLowerTrans(int(sys.argv[1])))
server.get_mount_points().add_factory("/camera", camera)
report = lambda _, call: print(call.request.get_header(GstRtsp.RTSPHeaderField.TRANSPORT, 0)[1], flush=True)
server.connect("client-connected", lambda _, client: client.connect("setup-request", report))
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
"""
UDP = 1  # GStreamer's flags for RTSP transports
TCP = 4


@contextmanager
def run_rtsp_camera(transports):
    """Yield the URL, which is empty without GStreamer, and a pipe with a line for each client's transport."""
    command = ["env", "/usr/bin/python3", "-I", "-c", _RTSP_CAMERA_SCRIPT, str(transports)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            yield port and f"rtsp://127.0.0.1:{port}/camera", server.stdout
        finally:
            server.kill()
