"""Logins, redirects, ranges and playlists over HTTP, and logins over RTSP."""

import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import run_subprocess
from tests.support.media_servers import Login, count_frames, run_file_server, run_rtsp_server
from tests.support.servers import pace_chunks, run_http_server
from tests.support.videos import encode_jpeg, make_noise_frames, make_square_frames, write_clip, write_hls
from yolo3.media import http_body
from yolo3.media.http_body import HttpBody
from yolo3.media.http_client import HttpClient
from yolo3.media.network_errors import HttpStatusError, NetworkError
from yolo3.media.read_options import ReadOptions, StreamTiming

PASSWORD = "p#s/s?w@ö:+d"
ENCODED_LOGIN = "admin:p%23s%2Fs%3Fw@%C3%B6:+d@"
INTERRUPTED_READ_SCRIPT = """
import signal, sys
from yolo3.media.demuxer import Demuxer
from yolo3.media.http_body import HttpBody

def interrupt_and_read(body, size):
    if size > 1000 and signals:  # Only FFmpeg reads this much at once.
        signal.raise_signal(signals.pop())
    return read(body, size)

signals = [signal.SIGINT]
read = HttpBody.read
HttpBody.read = interrupt_and_read
Demuxer(sys.argv[1], "a.ts")
"""


@pytest.fixture
def files():
    return {"/a.mp4": write_clip(Path("a.mp4"), make_square_frames(10)).read_bytes()}


def add_login(url, login=ENCODED_LOGIN):
    return url.replace("//", f"//{login}", 1)


def get_schemes(requests):
    return {request.authorization.split()[0] for request in requests if request.authorization}


def test_login_is_not_sent_without_a_challenge(files):
    with run_file_server(files) as (url, requests):
        assert count_frames(add_login(f"{url}/a.mp4")) == (10, None)
    assert get_schemes(requests) == set()


@pytest.mark.parametrize("honors_range", [True, False])
@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        (("Basic",), "Basic"),
        (("Digest",), "Digest"),
        (("Basic", "Digest"), "Digest"),
        (("Digest", "Basic"), "Digest"),
    ],
)
def test_login_uses_the_strongest_offered_scheme(files, offered, expected, honors_range):
    login = Login("admin", PASSWORD, offered)
    with run_file_server(files, login=login, honors_range=honors_range) as (url, requests):
        assert count_frames(add_login(f"{url}/a.mp4")) == (10, None)
    assert requests[0].authorization is None
    assert get_schemes(requests) == {expected}


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_wrong_password_is_sent_once(files, scheme):
    login = Login("admin", "other", (scheme,))
    with run_file_server(files, login=login) as (url, requests), pytest.raises(HttpStatusError) as raised:
        count_frames(add_login(f"{url}/a.mp4"))
    assert raised.value.status == 401
    assert sum(bool(request.authorization) for request in requests) == 1


def test_netrc_login_waits_for_a_challenge(files, monkeypatch):
    Path("netrc").write_text("machine 127.0.0.1 login admin password secret\n")
    monkeypatch.setenv("NETRC", "netrc")
    with run_file_server(files, login=Login("admin", "secret")) as (url, requests):
        assert count_frames(f"{url}/a.mp4") == (10, None)
    assert requests[0].authorization is None


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_login_follows_a_redirect_within_its_origin(files, scheme):
    with run_file_server(files | {"/latest": "a.mp4"}, login=Login("admin", PASSWORD, (scheme,))) as (url, _):
        assert count_frames(add_login(f"{url}/latest")) == (10, None)


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_login_does_not_follow_a_redirect_to_another_origin(files, scheme):
    login = Login("admin", PASSWORD, (scheme,))
    with (
        run_file_server(files, login=login) as (other_url, other_requests),
        run_file_server({"/latest": f"{other_url}/a.mp4"}, login=login) as (url, _),
        pytest.raises(HttpStatusError) as raised,
    ):
        count_frames(add_login(f"{url}/latest"))
    assert raised.value.status == 401
    assert [request.authorization for request in other_requests] == [None]


def test_login_reaches_only_the_segments_of_its_origin():
    files = write_hls(Path("hls"), 20)
    login = Login("admin", PASSWORD)
    with (
        run_file_server(dict(files), login=login) as (other_url, other_requests),
        run_file_server(files, login=login) as (url, _),
    ):
        files["/index.m3u8"] = files["/index.m3u8"].replace(b"index1", f"{other_url}/index1".encode())
        frame_count, error_cause = count_frames(add_login(f"{url}/index.m3u8"))
    assert frame_count == 10
    assert len(other_requests) == 1
    assert get_schemes(other_requests) == set()
    assert error_cause


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_rtsp_login_waits_for_a_challenge(scheme):
    content = write_clip(Path("a.ts"), make_square_frames(40)).read_bytes()
    with run_rtsp_server(content, login=Login("admin", PASSWORD, (scheme,))) as (url, requests):
        assert count_frames(add_login(f"{url}/stream"), 10)[0] == 10
    assert requests[0].authorization is None
    assert get_schemes(requests) == {scheme}


def test_rtsp_login_does_not_follow_a_redirect_to_another_origin():
    login = Login("admin", PASSWORD)
    with (
        run_rtsp_server(b"", login=login) as (other_url, other_requests),
        run_rtsp_server(b"", login=login, redirect_url=f"{other_url}/stream") as (url, _),
        pytest.raises(NetworkError),
    ):
        count_frames(add_login(f"{url}/stream"))
    assert other_requests
    assert get_schemes(other_requests) == set()


@pytest.mark.parametrize("location", ["/latest", "file:///a.mp4", "http://[invalid"])
def test_invalid_redirect_is_a_network_error(location):
    with run_file_server({"/latest": location}) as (url, _), pytest.raises(NetworkError):
        count_frames(f"{url}/latest")


def test_download_resumes_after_the_connection_breaks():
    content = write_clip(Path("a.mp4"), make_noise_frames(20)).read_bytes()
    with run_file_server({"/a.mp4": content}, max_body_bytes=len(content) // 5) as (url, _):
        assert count_frames(f"{url}/a.mp4") == (20, None)


def test_download_does_not_resume_in_a_changed_file():
    files = {"/a": bytes(1000)}
    with (
        run_file_server(files, max_body_bytes=100) as (url, _),
        closing(HttpClient("a", ReadOptions())) as client,
        closing(HttpBody(client, f"{url}/a")) as body,
    ):
        files["/a"] = bytes(2000)
        assert len(body.peek(1000)) == 100
    assert body.is_interrupted


def test_download_is_retried_once_for_each_retry_delay():
    options = ReadOptions(timing=StreamTiming(download_retry_delays=(0, 0, 0)))
    with (
        run_file_server({"/a": bytes(1000)}, max_body_bytes=0) as (url, requests),
        closing(HttpClient("a", options)) as client,
        closing(HttpBody(client, f"{url}/a")) as body,
    ):
        assert body.read(1000) == b""
    assert body.is_interrupted
    assert len(requests) == 3


def test_seekable_body_reads_like_a_file(monkeypatch):
    monkeypatch.setattr(http_body, "_MAX_SKIP_BYTES", 100)
    content = bytes(range(251)) * 4
    with run_file_server({"/a": content}) as (url, _), closing(HttpClient("a", ReadOptions())) as client:

        @given(st.lists(st.tuples(st.integers(0, 1100), st.integers(1, 300)), max_size=5))
        def check_reads(reads):
            with closing(HttpBody(client, f"{url}/a")) as body:
                for offset, size in reads:
                    body.seek(offset)
                    expected = content[offset : offset + size]
                    assert body.peek(size) == expected
                    assert body.read(size) == expected
                    assert body.tell() == offset + len(expected)

        check_reads()


@pytest.mark.parametrize("honors_range", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"hls_segment_type": "fmp4"},
        {"hls_flags": "single_file"},
        {"hls_segment_type": "fmp4", "hls_flags": "single_file"},
    ],
    ids=["fragmented MP4", "byte ranges", "both"],
)
def test_hls_segment_types_give_every_frame(options, honors_range):
    with run_file_server(write_hls(Path("hls"), 30, **options), honors_range=honors_range) as (url, _):
        assert count_frames(f"{url}/index.m3u8") == (30, None)


def test_hls_segments_are_relative_to_the_redirected_playlist():
    files = {f"/cdn{path}": content for path, content in write_hls(Path("hls"), 20).items()}
    files["/variant.m3u8"] = "/cdn/index.m3u8"
    files["/master"] = b"#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1000\r\nvariant.m3u8\r\n"
    with run_file_server(files) as (url, _):
        assert count_frames(f"{url}/master") == (20, None)


def test_remote_playlist_cannot_read_a_local_file():
    playlist = write_hls(Path("hls"), 10)["/index.m3u8"]
    playlist = playlist.replace(b"index0.ts", Path("hls/index0.ts").absolute().as_uri().encode())
    with run_file_server({"/index.m3u8": playlist}) as (url, _), pytest.raises(NetworkError):
        count_frames(f"{url}/index.m3u8")


def test_multipart_boundary_may_be_long_and_arrive_in_pieces():
    boundary = b"--" + b"b" * 70
    images = map(encode_jpeg, make_square_frames(8))
    content = b"".join(b"%b\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % (boundary, jpeg) for jpeg in images)
    pages = {"/camera": lambda: pace_chunks([content[:20], content[20:]], 0.05)}
    headers = {"Content-Type": "multipart/x-mixed-replace", "Content-Length": len(content)}
    with run_http_server(pages, headers) as (url, _):
        assert count_frames(f"{url}/camera")[0] == 8


def test_interrupt_during_a_read_by_ffmpeg_stops_the_process():
    content = write_clip(Path("a.ts"), make_square_frames(10)).read_bytes()
    with run_http_server({"/a.ts": content}) as (url, _):
        result = run_subprocess(sys.executable, "-c", INTERRUPTED_READ_SCRIPT, f"{url}/a.ts")
    assert result.status == -signal.SIGINT
