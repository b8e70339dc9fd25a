"""Which files of a directory are sources."""

import logging
from contextlib import closing
from pathlib import Path

import av
import pytest

from tests.support.commands import count_rows
from tests.support.videos import make_square_frames
from yolo3.pipeline.sources import SourceFinder


@pytest.mark.parametrize(
    ("suffix", "container_format", "codec"),
    [
        (".264", "h264", "libx264"),
        (".265", "hevc", "libx265"),
        (".HEVC", "hevc", "libx265"),
        (".dav", "h264", "libx264"),
        (".asf", "asf", "wmv2"),
        (".vob", "vob", "mpeg2video"),
    ],
)
def test_recorder_file_is_read(suffix, container_format, codec):
    Path("recorder").mkdir()
    with av.open(f"recorder/a{suffix}", "w", container_format) as container:
        stream = container.add_stream(codec, 25, width=128, height=64)
        for pixels in make_square_frames(5):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    [source] = SourceFinder().find("recorder")
    with closing(source.open_video()) as video:
        assert len(list(video.read_frames())) == 5


def test_skipped_entries_are_counted_in_one_warning(caplog):
    for name in ("a.mp4", "a.idx", "README", ".a.jpg", "day/b.idx", ".thumbnails/a.jpg"):
        path = Path("recorder", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("recorder/link").symlink_to("day")
    assert [source.stem for source in SourceFinder().find("recorder")] == ["a"]
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert record.args[:2] == (Path("recorder"), 6)


def test_directory_of_only_media_logs_nothing(caplog):
    Path("recorder").mkdir()
    Path("recorder/a.mp4").touch()
    SourceFinder().find("recorder")
    assert caplog.records == []


def test_recorder_directory_gives_every_frame(shared, detect):
    assert detect(shared / "as-found/media/recorder-folder", "--json", "a.jsonl").status == 0
    assert count_rows("a.jsonl") == 25
