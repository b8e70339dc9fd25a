import hashlib
import socket
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from tests.support.servers import run_http_server, run_server
from yolo3 import YOLO
from yolo3.formats import open_model, published
from yolo3.formats.published import PUBLISHED_MODELS, DownloadError, PublishedModel, fetch_weights
from yolo3.model import networks

CONTENT = bytes(range(256)) * 4000
WRONG_CONTENT = CONTENT[::-1]


@pytest.fixture(autouse=True)
def _use_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO3_CACHE", str(tmp_path))
    monkeypatch.setattr(published, "_RETRY_DELAY_SECONDS", 0)


@pytest.fixture
def set_urls(monkeypatch):
    """Return a function that makes "yolov3" a model with `CONTENT`, published at the given URLs."""

    def set_yolov3_urls(*urls):
        model = PublishedModel(len(CONTENT), hashlib.sha256(CONTENT).hexdigest(), urls)
        monkeypatch.setitem(PUBLISHED_MODELS, "yolov3", model)

    return set_yolov3_urls


@contextmanager
def run_dropping_server(max_bytes, success_count):
    """Serve at most `max_bytes` of each range, and fail all requests after the first `success_count`.

    Yields the URL and a list of the offsets that were requested.
    """
    offsets = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            offset = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            offsets.append(offset)
            is_success = len(offsets) <= success_count
            self.send_response(206 if is_success else 503)
            self.send_header("Content-Length", str(len(CONTENT) - offset))
            self.end_headers()
            if is_success:
                self.wfile.write(CONTENT[offset : offset + max_bytes])

    with run_server(Handler) as url:
        yield url, offsets


def test_download_tries_urls_in_order_and_caches_file(set_urls, caplog):
    progress = []
    with run_http_server({"/wrong": WRONG_CONTENT, "/right": CONTENT}) as (url, requested_paths):
        set_urls(f"{url}/gone", f"{url}/wrong", f"{url}/right")
        model = open_model(on_download=lambda *counts: progress.append(counts))
        assert open_model("yolov3").path == model.path
    assert model.path.read_bytes() == CONTENT
    assert model.spec.architecture == networks.build_yolov3()
    assert requested_paths == ["/gone", "/wrong", "/right"]
    assert progress[-1] == (len(CONTENT), len(CONTENT))
    assert f"Downloading yolov3 (1 MB) from {url}/right" in caplog.text


def test_download_error_lists_each_failure_and_cache_path(set_urls, tmp_path):
    with run_http_server({"/wrong": WRONG_CONTENT}) as (url, _), socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        set_urls(f"{url}/wrong", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/x")
        with pytest.raises(
            DownloadError, match=r"(?s)/wrong: .*SHA-256.*/x: the connection failed.*models/yolov3.weights"
        ) as caught:
            fetch_weights("yolov3")
    assert caught.value.path == tmp_path / "models/yolov3.weights"
    assert list(Path("models").glob("[!.]*")) == []


def test_corrupt_cached_file_is_downloaded_again(set_urls):
    Path("models").mkdir()
    Path("models/yolov3.weights").write_bytes(WRONG_CONTENT)
    with run_http_server({"/file": CONTENT}) as (url, _):
        set_urls(f"{url}/file")
        assert fetch_weights("yolov3").read_bytes() == CONTENT


def test_dropped_download_resumes_in_same_and_later_run(set_urls):
    with run_dropping_server(2**18, success_count=2) as (url, offsets):
        set_urls(url)
        with pytest.raises(DownloadError) as caught:
            fetch_weights("yolov3")
    assert "the connection failed" in caught.value.failures[url]
    assert offsets == [0, 2**18, *[2**19] * 5]

    with run_dropping_server(2**18, success_count=9) as (url, offsets):
        set_urls(url)
        assert fetch_weights("yolov3").read_bytes() == CONTENT
    assert offsets == [2**19, 3 * 2**18]


def test_corrupt_partial_file_is_replaced(set_urls):
    Path("models").mkdir()
    Path("models/yolov3.weights.partial").write_bytes(b"<html>")
    with run_dropping_server(len(CONTENT), success_count=9) as (url, _):
        set_urls(url)
        assert fetch_weights("yolov3").read_bytes() == CONTENT


@pytest.mark.parametrize("name", ["yolo-fastest", "yolo-fastest-xl"])
def test_yolo_fastest_by_name_equals_published_cfg_and_weights(shared, monkeypatch, name):
    weights_path = shared / f"darknet/{name.replace('fastest', 'fastest-1.1')}.weights"
    with run_http_server({"/file": weights_path.read_bytes()}) as (url, _):
        monkeypatch.setitem(PUBLISHED_MODELS, name, replace(PUBLISHED_MODELS[name], urls=(f"{url}/file",)))
        yolo = YOLO(name)
    assert yolo.model.spec == open_model(weights_path).spec
    assert {"dog", "bicycle"} <= set(yolo.detect(shared / "photos/dog.jpg").names)
