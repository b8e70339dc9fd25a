"""The redaction of URLs, and the names of URL sources."""

import functools
import pickle
import string
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yolo3.errors import Yolo3Error
from yolo3.media.network_errors import InvalidUrlError
from yolo3.pipeline.sources import SourceFinder
from yolo3.redaction import make_url_name, redact_url, redact_urls, split_url

# No public part of a URL here has an upper-case letter, and every secret starts and ends with one.
MARKER = "Q"
PRINTABLE = string.ascii_letters + string.digits + string.punctuation + "é"


@functools.cache  # Building a strategy costs more than drawing from it.
def make_secrets(excluded):
    alphabet = [character for character in PRINTABLE if character not in excluded]
    return st.lists(st.text(alphabet, max_size=3), max_size=3).map(
        lambda pieces: MARKER.join(["", *pieces, ""])
    )


@st.composite
def generate_urls(draw):
    scheme = draw(st.sampled_from(["http", "https", "rtsp", "rtsps", "srt"]))
    address = draw(st.sampled_from(["camera", "camera:554", "10.0.0.5", "[::1]:8080", "a.example.org"]))
    login = draw(st.just("") | st.builds("{}:{}@".format, make_secrets("/?#"), make_secrets("/?#")))
    segments = st.sampled_from(["live", "dog@2x.jpg"]) | make_secrets("/?#").map("user=a&key={}".format)
    path = "".join(f"/{segment}" for segment in draw(st.lists(segments, max_size=3)))
    tail = draw(st.sampled_from(["", "?{}", "?u=a&p={}", "?{}==", "#{}"])).format(draw(make_secrets("")))
    return f"{scheme}://{login}{address}{path}{tail}"


def find_source(url):
    (source,) = SourceFinder().find(url)
    return source


@given(st.text())
def test_url_parts_concatenate_to_the_text(text):
    assert "".join(split_url(text)) == text


@settings(max_examples=500)
@given(generate_urls())
def test_redacted_url_has_no_secret(url):
    assert MARKER not in redact_url(url)


@settings(max_examples=500)
@given(generate_urls(), st.sampled_from(["{}: not found", "invalid value: {!r}", "see ({})", "--model={}"]))
def test_redacted_message_has_no_secret(url, template):
    assert MARKER not in redact_urls(template.format(url))


@given(generate_urls())
def test_url_joined_to_a_path_has_no_secret(url):
    assert MARKER not in redact_urls(f"{PurePosixPath('/home/user') / url}: no such file")


@settings(max_examples=500)
@given(make_secrets(""), st.sampled_from(["10.0.0.5/live", "camera:554/live", "10.0.0.5"]))
def test_password_with_reserved_characters_is_redacted(password, remainder):
    assert MARKER not in redact_url(f"rtsp://admin:{password}@{remainder}")


@given(generate_urls())
def test_redaction_is_idempotent(url):
    assert redact_urls(redact_url(url)) == redact_url(url)


@settings(max_examples=25)
@given(generate_urls().filter(lambda url: not split_url(url).is_ambiguous))
def test_source_has_no_secret_and_its_name_survives_redaction(url):
    source = find_source(url)
    assert MARKER not in repr(source)
    assert redact_urls(f"{source.name}: 3 frames") == f"{source.name}: 3 frames"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:p@ss@camera/1", "rtsp://***@camera/1"),
        ("https://token@example.org/a.jpg", "https://***@example.org/a.jpg"),
        ("http://camera/video.cgi?loginuse=admin&loginpas=X", "http://camera/video.cgi?***"),
        ("rtsp://camera:554/user=admin&password=a@b&channel=1.sdp?real_stream", "rtsp://camera:554/***?***"),
        ("https://example.org/token%3Dabc/a.mp4#t=1", "https://example.org/***/a.mp4#***"),
        ("http://nas:8000/v?u=a@b.org&p=X", "http://nas:8000/v?***"),
        ("rtsp://admin:p@ss/word@camera/1", "rtsp://***"),
        ("rtsp://admin:123/word@camera/1", "rtsp://***"),
        ("rtsp://admin:password", "rtsp://***"),
    ],
)
def test_redact_url(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize(
    "text",
    [
        "rtsp:/admin:Q@camera/1",
        "rtsp//admin:Q@camera/1",
        "rtsp;//admin:Q@camera/1",
        "rtsp:admin:Q@camera/1",
        "rtps:\\\\admin:Q@camera\\1",
        "rtsp:///admin:Q@camera/1",
        " rtsp://admin:Q@camera/1",
        '"rtsp://admin:Q@camera/1"',
        "://admin:Q@camera/1",
        "//admin:Q@camera/1",
        "admin:Q@camera/1",
        "/home/user/admin:Q@camera/1",
        "admin:Q#Q@camera/1",
        "camera/video.cgi?u=admin&p=Q",
        "10.0.0.5/video?Q",
        "10.0.0.5:554/key=Q/live",
        "camera/user=admin&password=Q",
        "rtsp://admin:Q Q@camera/1",
        "list.txt:3:http://admin:Q@camera/1",
    ],
)
def test_mistyped_url_is_redacted(text):
    assert MARKER not in redact_url(text)
    assert MARKER not in redact_urls(f"{text}: no such file")


@pytest.mark.parametrize(
    "text",
    [
        "dog@2x.jpg",
        "https://example.org/dog@2x.jpg",
        "http://nas:8000/photos/dog@2x.jpg",
        "https://example.org:8443/@user/clip",
        "udp://239.0.0.1:1234",
        "file:///videos/a.mp4",
        "data/date=2024/a.jpg: no such file",
        "photos/take #2/img?.jpg",
        "C:\\photos\\dog@2x.jpg",
        "train.txt:41: dog@2x.jpg is missing. Is it here? Pass --line=0,0,1,1\n  or --set a=1",
        "cannot connect to ray://10.0.0.1:10001, as user@host",
    ],
)
def test_text_without_secrets_is_unchanged(text):
    assert redact_urls(text) == text


def test_listed_argument_is_redacted_past_its_spaces():
    argument = "--size=http://camera/v?p=Q Q\\Q"
    assert MARKER not in redact_urls(f"invalid value {argument[7:]!r} in {argument}", [argument])


def test_error_message_is_redacted_also_after_pickling():
    error = pickle.loads(pickle.dumps(Yolo3Error("rtsp://admin:Q@camera/1: no such file")))
    assert error.args == ("rtsp://***@camera/1: no such file",)


@pytest.mark.parametrize(
    "template", ["http://camera/v?channel={}", "rtsp://dvr/password=Q&channel={}.sdp", "http://a/a.jpg?{}"]
)
def test_channels_have_distinct_names_in_any_order(template):
    urls = [template.format(channel) for channel in (1, 2)]
    finder = SourceFinder()
    second, first = (finder.find(url)[0] for url in reversed(urls))
    assert [first, second] == [find_source(url) for url in urls]
    assert first.name != second.name
    assert first.stem != second.stem


def test_name_is_the_same_in_every_run():
    assert make_url_name("http://camera/v?channel=1") == "http://camera/v?***#ce63c719"


@pytest.mark.parametrize("path", ["/live", "/v?channel=1"])
def test_login_does_not_change_the_name_or_the_stem(path):
    sources = [find_source(f"rtsp://{login}camera{path}") for login in ("", "admin:a@", "viewer:b@")]
    assert len({(source.name, source.stem) for source in sources}) == 1


def test_url_without_secrets_is_its_own_name():
    source = find_source("https://example.org/dog@2x.jpg")
    assert (source.name, source.stem) == ("https://example.org/dog@2x.jpg", "dog@2x")


@pytest.mark.parametrize("template", ["http://camera{}/video.mjpg", "rtsp://camera/" + "語" * 200 + "{}"])
def test_cameras_have_distinct_short_stems(template):
    stems = {find_source(template.format(index)).stem for index in (1, 2)}
    assert len(stems) == 2
    assert all(len(stem.encode()) < 128 for stem in stems)


def test_hash_in_a_query_password_logs_its_escape(caplog):
    find_source("http://camera/v?u=admin&p=Q#Q")
    assert "%23" in caplog.text
    assert MARKER not in caplog.text


@pytest.mark.parametrize("password", ["Q#Q", "#Q", "123#Q", "Q@Q#Q", "Q/Q", "Q?Q", "123?Q"])
@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_reserved_character_in_a_password_is_an_error_with_its_escape(scheme, password):
    with pytest.raises(InvalidUrlError) as raised:
        find_source(f"{scheme}://admin:{password}@camera/1")
    assert raised.value.escapes == {"#": "%23", "/": "%2F", "?": "%3F"}
    assert "%23" in str(raised.value)
    assert MARKER not in str(raised.value)


@pytest.mark.parametrize("url", ["rtsp://john.doe:2024/Q@camera.local/live", "rtsp://admin:12/@camera/live"])
def test_stream_password_that_resembles_a_port_is_rejected(url):
    with pytest.raises(InvalidUrlError):
        find_source(url)
