"""The sampling of varied frames from footage: videos and images without labels."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from yolo3._util.files import atomic_write
from yolo3.arrays import Pixels
from yolo3.errors import Yolo3Error
from yolo3.letterbox import Letterbox, get_display_size
from yolo3.media.image_writer import write_image
from yolo3.media.images import read_image
from yolo3.media.sampling import MotionDetector
from yolo3.media.video import VideoReadError
from yolo3.pipeline.sources import Source

log = logging.getLogger(__name__)

_MAX_SAMPLED_FRAMES = 1500
_MOTION_THUMBNAIL_HW = (48, 64)
_MOTION_THRESHOLD = 8  # in gray levels
_END_OF_VIDEO = 2**62  # a frame index that no video reaches


def sample_frames(
    sources: Sequence[Source],
    directory: Path,
    max_side: int,
    skip_bad: bool,
    on_progress: Callable[[int, int], None],
) -> list[list[Path]]:
    """Write evenly spaced frames of `sources` to `directory`, except those without motion.

    Return their paths as sequences: one for each video, and one for all images together.
    """
    image_sources = [source for source in sources if source.is_image]
    video_sources = [source for source in sources if not source.is_image]
    frame_counts = dict(_read_sources(video_sources, _count_frames, skip_bad))
    total_count = sum(frame_counts.values()) + len(image_sources)
    step = max(1, -(-total_count // _MAX_SAMPLED_FRAMES))
    sampled_count = -(-total_count // step)
    streams = [_read_frames(source, step) for source in frame_counts]
    streams.append(pixels for _, pixels in _read_sources(image_sources[::step], _read_image, skip_bad))

    frame_numbers = itertools.count(1)
    sequences = []
    for stream in streams:
        motion_detector = MotionDetector(_MOTION_THRESHOLD)
        paths = []
        for pixels, frame_number in zip(stream, frame_numbers, strict=False):
            on_progress(frame_number, sampled_count)
            if not motion_detector.is_still(pixels, _MOTION_THUMBNAIL_HW):
                paths.append(directory / f"{frame_number:05}.jpg")
                _write_frame(paths[-1], pixels, max_side)
        if paths:
            sequences.append(paths)
    return sequences


def _read_sources[Value](
    sources: list[Source], read: Callable[[Source], Value], skip_bad: bool
) -> Iterator[tuple[Source, Value]]:
    """Yield each of `sources` with the result of `read`. With `skip_bad`, an unreadable one is skipped."""
    for source in sources:
        try:
            yield source, read(source)
        except Yolo3Error as error:
            if not skip_bad:
                raise Yolo3Error(f"{error}\nTo skip unreadable files, add `skip_bad`.") from error
            log.warning("Skipped: %s", error)


def _read_image(source: Source) -> Pixels:
    return read_image(Path(str(source.location)))


def _count_frames(source: Source) -> int:
    with closing(source.open_video()) as video:
        return video.frame_count or sum(1 for _ in video.skip_to(_END_OF_VIDEO))


def _read_frames(source: Source, step: int) -> Iterator[Pixels]:
    """Yield every `step`th frame of the video `source`, with square pixels."""
    with closing(source.open_video()) as video:
        try:
            for frame in video.read_frames():
                size_hw = get_display_size(frame.pixels.shape[:2], float(video.pixel_aspect))
                yield np.asarray(cv2.resize(frame.pixels, size_hw[::-1]), np.uint8)
                list(video.skip_to(frame.index + step))
        except VideoReadError as error:
            log.warning("%s: %s. Its readable frames are used.", source.name, error.cause)


def _write_frame(path: Path, pixels: Pixels, max_side: int) -> None:
    if max(pixels.shape) > max_side:
        size_hw = Letterbox.fit(pixels.shape[:2], (max_side, max_side)).content_hw
        pixels = np.asarray(cv2.resize(pixels, size_hw[::-1]), np.uint8)
    with atomic_write(path) as temporary_path:
        write_image(temporary_path, pixels)
