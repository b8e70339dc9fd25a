"""Certificate verification for every type of URL source."""

import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import certifi
import pytest
import trustme

from tests.support.certificates import TRUST_VARIABLES, make_self_signed_certificate, make_server_context
from tests.support.commands import count_rows
from tests.support.media_servers import Login, count_frames, run_file_server, run_rtsp_server
from tests.support.servers import run_http_server, stream_square_frames
from tests.support.squares import save_scene
from tests.support.videos import make_noise_frames, make_square_frames, write_clip, write_hls
from yolo3 import detect_frames, detect_video
from yolo3.formats import published
from yolo3.media.network_errors import CertificateError, NetworkError
from yolo3.media.urls import InvalidCertificateError, read_fingerprints

FRAME_COUNT = 20
SOURCE_TYPES = ["file with Range", "file without Range", "HLS", "encrypted HLS", "MJPEG", "RTSP"]


@pytest.fixture(autouse=True)
def _clear_trust_variables(monkeypatch):
    for variable in TRUST_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def authority(monkeypatch):
    """Return a CA that certifi lists, as it does a public one."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path("certifi.pem")
    monkeypatch.setattr(certifi, "where", lambda: "certifi.pem")
    return authority


@contextmanager
def run_video_server(source_type, tls_context):
    """Yield the URL of a `source_type` with at least `FRAME_COUNT` frames, and the requests for it."""
    if source_type == "RTSP":
        content = write_clip(Path("a.ts"), make_square_frames(2 * FRAME_COUNT)).read_bytes()
        server = run_rtsp_server(content, tls_context)
        path = "/stream"
    elif source_type == "MJPEG":
        path = "/stream"
        headers = {"Content-Type": "multipart/x-mixed-replace; boundary=frame"}
        server = run_http_server(
            {path: lambda: stream_square_frames(2 * FRAME_COUNT, 200)}, headers, tls_context
        )
    elif source_type.endswith("HLS"):
        options = {"hls_enc": "1", "hls_enc_key_url": "key"} if source_type == "encrypted HLS" else {}
        files = write_hls(Path("hls"), FRAME_COUNT, **options)
        if options:
            files["/key"] = Path("key").read_bytes()
        server = run_file_server(files, tls_context)
        path = "/index.m3u8"
    else:
        path = "/a.mp4"
        files = {path: write_clip(Path("a.mp4"), make_noise_frames(FRAME_COUNT)).read_bytes()}
        server = run_file_server(files, tls_context, honors_range=source_type == "file with Range")
    with server as (url, requests):
        yield url + path, requests


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_certifi_is_trusted_by_default(source_type, authority):
    with run_video_server(source_type, make_server_context(authority)) as (url, _):
        assert count_frames(url, FRAME_COUNT)[0] == FRAME_COUNT


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
@pytest.mark.parametrize("source_type", ["HLS", "RTSP"])
def test_ca_bundle_variable_is_trusted(source_type, variable, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    monkeypatch.setenv(variable, "ca.pem")
    with run_video_server(source_type, make_server_context(authority)) as (url, _):
        assert count_frames(url, FRAME_COUNT)[0] == FRAME_COUNT


@pytest.mark.parametrize("source_type", ["HLS", "RTSP"])
def test_ca_directory_is_trusted(source_type, monkeypatch):
    authority = trustme.CA()
    Path("authorities").mkdir()
    authority.cert_pem.write_to_path("authorities/ca.pem")
    try:
        subprocess.run(["openssl", "rehash", "authorities"], check=True)
    except FileNotFoundError:
        pytest.skip("needs openssl")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "authorities")
    with run_video_server(source_type, make_server_context(authority)) as (url, _):
        assert count_frames(url, FRAME_COUNT)[0] == FRAME_COUNT


@pytest.mark.parametrize("defect", ["unknown CA", "other host", "expired"])
@pytest.mark.parametrize("source_type", ["file with Range", "RTSP"])
def test_invalid_certificate_is_rejected_before_any_request(source_type, defect, authority):
    context = {
        "unknown CA": make_server_context(trustme.CA()),
        "other host": make_server_context(authority, "camera.test"),
        "expired": make_server_context(authority, not_after=datetime(2020, 1, 1, tzinfo=UTC)),
    }[defect]
    with run_video_server(source_type, context) as (url, requests), pytest.raises(CertificateError) as raised:
        count_frames(url, FRAME_COUNT)
    assert raised.value.host == "127.0.0.1"
    assert requests == []


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_pinned_certificate_is_trusted(source_type):
    certificate = make_self_signed_certificate()
    with run_video_server(source_type, certificate.context) as (url, _):
        assert count_frames(url, FRAME_COUNT, [certificate.fingerprint])[0] == FRAME_COUNT


@pytest.mark.parametrize("source_type", ["file with Range", "RTSP"])
def test_pin_does_not_trust_another_certificate(source_type):
    certificate = make_self_signed_certificate()
    other_certificate = make_self_signed_certificate("other")
    with (
        run_video_server(source_type, certificate.context) as (url, requests),
        pytest.raises(CertificateError) as raised,
    ):
        count_frames(url, FRAME_COUNT, [other_certificate.path])
    assert raised.value.fingerprint == certificate.fingerprint
    assert requests == []


def test_pin_is_checked_on_the_connection_that_carries_the_request():
    certificate = make_self_signed_certificate()
    later_contexts = [certificate.context, certificate.context]
    other_context = make_self_signed_certificate("other").context

    def choose_certificate(connection, *_):
        connection.context = later_contexts.pop() if later_contexts else other_context

    certificate.context.sni_callback = choose_certificate
    with run_video_server("HLS", certificate.context) as (url, requests), pytest.raises(NetworkError):
        count_frames(url, FRAME_COUNT, [certificate.fingerprint])
    assert later_contexts == []
    assert requests == []


@pytest.mark.parametrize("source_type", ["file with Range", "RTSP"])
def test_pin_does_not_replace_the_ca_bundle(source_type, authority):
    with run_video_server(source_type, make_server_context(authority)) as (url, _):
        assert count_frames(url, FRAME_COUNT, ["0" * 64])[0] == FRAME_COUNT


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_pinned_rtsps_camera_accepts_its_login(scheme):
    certificate = make_self_signed_certificate()
    content = write_clip(Path("a.ts"), make_square_frames(40)).read_bytes()
    with run_rtsp_server(content, certificate.context, login=Login("admin", "a#b", (scheme,))) as (url, _):
        url = url.replace("//", "//admin:a%23b@")
        assert count_frames(f"{url}/stream", FRAME_COUNT, [certificate.path])[0] == FRAME_COUNT


@pytest.mark.parametrize("resource", ["index0.ts", "key"])
def test_untrusted_segment_or_key_server_is_a_certificate_error(resource, authority):
    files = write_hls(Path("hls"), 10, hls_enc="1", hls_enc_key_url="key")
    files["/key"] = Path("key").read_bytes()
    certificate = make_self_signed_certificate()
    with (
        run_file_server(dict(files), certificate.context) as (untrusted_url, requests),
        run_file_server(files, make_server_context(authority)) as (url, _),
    ):
        files[f"/{resource}"] = f"{untrusted_url}/{resource}"
        with pytest.raises(CertificateError) as raised:
            count_frames(f"{url}/index.m3u8")
    assert raised.value.fingerprint == certificate.fingerprint
    assert requests == []


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_server_without_tls_is_not_a_certificate_error(scheme):
    with run_file_server({}) as (url, _), pytest.raises(NetworkError) as raised:
        count_frames(url.replace("http", scheme))
    assert not isinstance(raised.value, CertificateError)


@pytest.mark.parametrize("source_type", ["HLS", "RTSP"])
def test_missing_ca_bundle_is_an_error(source_type, authority, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    with (
        run_video_server(source_type, make_server_context(authority)) as (url, _),
        pytest.raises(NetworkError) as raised,
    ):
        count_frames(url)
    assert "missing.pem" in raised.value.cause


def test_model_download_reports_the_certificate_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO3_CACHE", str(tmp_path))
    with run_file_server({}, make_server_context(trustme.CA())) as (url, _):
        monkeypatch.setitem(
            published.PUBLISHED_MODELS, "yolov3", published.PublishedModel(1, "", (f"{url}/a",))
        )
        with pytest.raises(published.DownloadError) as raised:
            published.fetch_weights("yolov3")
    assert "unable to get local issuer certificate" in str(raised.value)  # OpenSSL's reason


def test_fingerprint_may_have_colons_and_upper_case():
    assert read_fingerprints([":".join(["AB"] * 32)]) == {"ab" * 32}


@pytest.mark.parametrize("value", ["ab" * 20, "missing.pem", "camera.key"])
def test_invalid_trusted_certificate_is_rejected(value):
    make_self_signed_certificate()
    with pytest.raises(InvalidCertificateError):
        read_fingerprints([value])


def test_command_trusts_the_fingerprint_that_it_prints(detect):
    certificate = make_self_signed_certificate()
    files = {"/a.png": save_scene(Path("a.png")).read_bytes()}
    with run_file_server(files, certificate.context) as (url, _):
        rejected = detect(f"{url}/a.png", "--json", "a.jsonl")
        accepted = detect(f"{url}/a.png", "--json", "a.jsonl", "--trust-certificate", certificate.fingerprint)
    assert (rejected.status, accepted.status) == (1, 0)
    assert certificate.fingerprint in rejected.stderr
    assert count_rows("a.jsonl") == 1


def test_detect_video_raises_certificate_error(yolo):
    certificate = make_self_signed_certificate()
    with run_video_server("HLS", certificate.context) as (url, _), pytest.raises(CertificateError):
        detect_video(yolo, url, json_path="a.jsonl")


def test_python_functions_take_trusted_certificates(yolo):
    certificate = make_self_signed_certificate()
    with run_video_server("HLS", certificate.context) as (url, _):
        detect_video(yolo, url, json_path="a.jsonl", trusted_certificates=[certificate.path])
        frames = list(detect_frames(yolo, url, trusted_certificates=[certificate.fingerprint]))
    assert count_rows("a.jsonl") == len(frames) == FRAME_COUNT
