"""No output of a command or a function contains the password of a URL."""

import logging
import traceback
from pathlib import Path

import pytest

from tests.support.commands import read_json_rows, run_cli
from tests.support.media_servers import count_frames, run_file_server, run_rtsp_server
from tests.support.servers import run_http_server
from tests.support.videos import make_square_frames, write_clip
from yolo3 import YOLO, Yolo3Error

SECRET = "hunter2"
SECRET_PATHS = [
    f"/v?loginuse=admin&loginpas={SECRET}",
    f"/v?u=admin&p={SECRET}",
    f"/v?{SECRET}",
    f"/v#{SECRET}",
    f"/user=admin&password={SECRET}&channel=1.sdp",
]


def read_outputs():
    """Return the names and the contents of all files in the working directory."""
    files = [path for path in Path().rglob("*") if path.is_file()]
    return b"".join(bytes(path) + path.read_bytes() for path in files)


@pytest.mark.parametrize("path", SECRET_PATHS)
def test_detect_writes_no_secret(detect, path):
    content = write_clip(Path("a.mp4"), make_square_frames(3)).read_bytes()
    files = {"/v": content, SECRET_PATHS[-1]: content, "/moved": f"/missing?token={SECRET}"}
    with run_file_server(files) as (url, _):
        url = url.replace("//", f"//admin:{SECRET}@")
        # The source that fails leaves the job unfinished, so its journal stays.
        result = detect(
            url + path, f"{url}/moved", "--json", "a.jsonl", "--output", "out", "--crops", "crops"
        )
    assert result.status == 1
    assert len(read_json_rows(next(Path().glob("a*.jsonl")))) == 3
    assert SECRET not in result.stdout + result.stderr
    assert SECRET.encode() not in read_outputs()


@pytest.mark.parametrize("path", SECRET_PATHS)
@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtsps", "rtps"])
def test_traceback_has_no_secret(scheme, path):
    with run_file_server({}) as (url, _), pytest.raises(Yolo3Error) as raised:
        count_frames(url.replace("http://", f"{scheme}://admin:{SECRET}@") + path)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_rtsp_server_receives_the_unredacted_url():
    content = write_clip(Path("a.ts"), make_square_frames(40)).read_bytes()
    with run_rtsp_server(content) as (url, requests):
        count_frames(url + SECRET_PATHS[-1], 1)
    assert requests[0].path == url + SECRET_PATHS[-1]


def test_debug_log_has_no_secret(caplog):
    caplog.set_level(logging.DEBUG)
    content = write_clip(Path("a.mp4"), make_square_frames(3)).read_bytes()
    with run_http_server({"/v": content}, {"Malformed header": "x"}) as (url, _):
        assert count_frames(url + SECRET_PATHS[0])[0] == 3
    assert SECRET not in caplog.text


@pytest.fixture
def address():
    """Yield the HOST:PORT of a server with no pages."""
    with run_http_server({}) as (url, _):
        yield url.removeprefix("http://")


@pytest.mark.parametrize(
    "template", ["https://admin:{secret}@{address}/a", "https://{address}/a?key={secret}"]
)
def test_url_passed_as_a_path_is_redacted_in_python(yolo, address, template):
    url = template.format(secret=SECRET, address=address)
    for function in (YOLO, yolo.detect):
        with pytest.raises(Yolo3Error) as raised:
            function(url)
        assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "command",
    [
        "detect admin:{secret}@{address}/1 --model {model}",
        "detect rtsp:/{address}/1?p={secret} --model {model}",
        "segment {model} --model https://{address}/a.keras?key={secret}",
        "data https://admin:{secret}@{address}/a.zip",
        "shrink rtsp://admin:{secret}@{address}/1 --model {model} --output small.keras",
    ],
)
def test_url_passed_as_a_path_is_redacted_by_commands(capfd, square_weights, yolo, address, command):
    arguments = command.format(secret=SECRET, model=square_weights, address=address).split()
    result = run_cli(capfd, *arguments)
    assert result.status == 1
    assert SECRET not in result.stdout + result.stderr
    assert SECRET.encode() not in read_outputs()
