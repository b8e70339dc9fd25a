"""The published models: recognizes their files, and downloads them by name."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from yolo3._util.cache import ensure_writable_cache, get_cache_directory
from yolo3._util.files import UnwritableError
from yolo3.errors import Yolo3Error
from yolo3.model.spec import Resize

log = logging.getLogger(__name__)

DownloadCallback = Callable[[int, int], None]  # takes the bytes received and the total bytes

_CONNECT_TIMEOUT_SECONDS = 3.05
_READ_TIMEOUT_SECONDS = 20
_MAX_STALLED_ATTEMPTS = 5  # consecutive attempts that receive no new data
_RETRY_DELAY_SECONDS = 1.0  # multiplied by the number of those attempts
_CHUNK_BYTES = 2**16


@dataclass(frozen=True)
class PublishedModel:
    """A published weights file. Its network is the built-in one of the same name."""

    size: int  # in bytes
    sha256: str
    urls: tuple[str, ...]  # tried in order
    resize: Resize = "letterbox"

    def matches(self, path: Path) -> bool:
        """Return whether the file at `path` is this one."""
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


class DownloadError(Yolo3Error):
    """Every URL of the model `name` failed. `failures` has the cause by URL, and `path` is the cache file."""

    def __init__(self, name: str, path: Path, failures: dict[str, str]) -> None:
        lines = [
            f"could not download {name}:",
            *(f"  {url}: {cause}" for url, cause in failures.items()),
            f"Fetch the file another way and save it as {path}",
            "or set `model_path` to a model that you have (.keras, .h5, or .weights beside its .cfg).",
            "To see yolo3 work without a network, run: yolo3 demo",
        ]
        super().__init__("\n".join(lines))
        self.path = path
        self.failures = failures


class _MirrorError(Exception):
    """One URL failed, but the next may work."""


def _make_pjreddie_urls(name: str) -> tuple[str, ...]:
    return (
        f"https://data.pjreddie.com/files/{name}.weights",
        f"https://pjreddie.com/media/files/{name}.weights",
    )


def _make_yolo_fastest_urls(name: str) -> tuple[str, ...]:
    template = "https://github.com/dog-qiuqiu/Yolo-Fastest/raw/{}/ModelZoo/yolo-fastest-1.1_coco/{}.weights"
    return tuple(template.format(ref, name) for ref in ("96a2900d163196c396e73f3fdab04ca4dd9a2f70", "master"))


PUBLISHED_MODELS = {
    "yolov3": PublishedModel(
        248_007_048,
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
        (
            *_make_pjreddie_urls("yolov3"),
            "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal/yolov3.weights",
        ),
    ),
    "yolov3-spp": PublishedModel(
        252_209_544,
        "87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4",
        _make_pjreddie_urls("yolov3-spp"),
    ),
    "yolov3-tiny": PublishedModel(
        35_434_956,
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
        _make_pjreddie_urls("yolov3-tiny"),
    ),
    "yolo-fastest": PublishedModel(
        1_384_268,
        "1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
        _make_yolo_fastest_urls("yolo-fastest-1.1"),
        "stretch",
    ),
    "yolo-fastest-xl": PublishedModel(
        3_693_964,
        "fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5",
        _make_yolo_fastest_urls("yolo-fastest-1.1-xl"),
        "stretch",
    ),
}


def fetch_weights(name: str, on_progress: DownloadCallback | None = None) -> Path:
    """Return the path of the verified weights of the published model `name`, and download them if needed."""
    published = PUBLISHED_MODELS[name]
    file_name = f"{name}.weights"
    cached_path = get_cache_directory() / "models" / file_name
    if published.matches(cached_path):  # even a read-only cache may have them
        return cached_path
    from filelock import FileLock

    path = ensure_writable_cache("models") / file_name
    with FileLock(path.with_name(f".{name}.lock")):  # another process may be downloading them
        if not published.matches(path):
            _download_from_any_url(name, path, on_progress)
    return path


def _download_from_any_url(name: str, path: Path, on_progress: DownloadCallback | None) -> None:
    published = PUBLISHED_MODELS[name]
    failures = {}
    for url in published.urls:
        log.warning("Downloading %s (%d MB) from %s", name, round(published.size / 1e6), url)
        try:
            _download_and_verify(url, published, path, on_progress)
        except _MirrorError as error:
            failures[url] = str(error)
        else:
            return
    raise DownloadError(name, path, failures)


def _download_and_verify(
    url: str, published: PublishedModel, path: Path, on_progress: DownloadCallback | None
) -> None:
    """Download `url` to `path`. A partial file is kept, so that even a later run can resume from it."""
    partial_path = path.with_name(f"{path.name}.partial")
    is_resumed = _get_file_size(partial_path) > 0
    try:
        _download_with_retries(url, partial_path, published.size, on_progress)
    except OSError as error:
        raise UnwritableError(path, error) from None
    if published.matches(partial_path):
        partial_path.replace(path)
        return
    partial_path.unlink()
    if not is_resumed:
        raise _MirrorError("it sent a file with the wrong SHA-256")
    _download_and_verify(url, published, path, on_progress)  # the error may be in the part from before


def _download_with_retries(
    url: str, partial_path: Path, total_bytes: int, on_progress: DownloadCallback | None
) -> None:
    """Extend `partial_path` to `total_bytes`. A URL is retried only once it has delivered some data."""
    import requests

    from yolo3.media.tls import find_certificate_failure

    initial_size = _get_file_size(partial_path)
    max_size = initial_size
    stalled_count = 0
    while _get_file_size(partial_path) < total_bytes:
        try:
            _download_remainder(url, partial_path, total_bytes, on_progress)
            cause = "it sent only part of the file"
        except requests.RequestException as error:
            cause = f"the connection failed ({type(error).__name__})"
            if reason := find_certificate_failure(error):
                cause = f"the TLS certificate is not trusted: {reason}"
        size = _get_file_size(partial_path)
        stalled_count = 0 if size > max_size else stalled_count + 1
        max_size = max(max_size, size)
        if stalled_count >= (_MAX_STALLED_ATTEMPTS if max_size > initial_size else 1):
            raise _MirrorError(cause)
        time.sleep(_RETRY_DELAY_SECONDS * stalled_count)


def _download_remainder(
    url: str, partial_path: Path, total_bytes: int, on_progress: DownloadCallback | None
) -> None:
    import requests

    headers = {"Range": f"bytes={_get_file_size(partial_path)}-", "Accept-Encoding": "identity"}
    timeouts = (_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)
    with requests.get(url, headers=headers, stream=True, timeout=timeouts) as response:
        if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            response.raise_for_status()  # a server error is retried
        if not response.ok:
            raise _MirrorError(f"the server responded with {response.status_code} {response.reason}")
        with partial_path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk)
                if file.tell() > total_bytes:
                    break
                if on_progress:
                    on_progress(file.tell(), total_bytes)


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
