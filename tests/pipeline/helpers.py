"""Inputs, comparisons and a fake camera for the pipeline's tests."""

import csv
import itertools
import time
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from tests.support.commands import read_json_rows
from tests.support.squares import make_scene
from yolo3.media.video import Frame, LiveStream

LINE = "--line", "64,64,64,0"  # through the middle of a scene
CAMERA_FRAME_COUNT = 8


class ScriptedCamera(LiveStream):
    """Drops no frame. A square crosses the middle once, on a background that differs for each instance."""

    _instance_numbers = itertools.count()

    def __init__(self, *, has_clock=True):
        """Set `has_clock` to False for a camera that sends its buffer first, and so has no clock yet."""
        super().__init__("camera")
        self._has_clock = has_clock

    def read_frames(self):
        instance_number = next(self._instance_numbers)
        for index in range(CAMERA_FRAME_COUNT):
            pixels = make_scene(red=(index, 1))
            pixels[48:] = 10 * (instance_number % 20)
            clock = 1e9 + 100 * instance_number + index if self._has_clock else None
            frame_hw = pixels.shape[:2]
            yield Frame(index, Fraction(index, 5), Fraction(1, 5), frame_hw, pixels.copy, pixels.copy, clock)

    def is_lagging(self):
        return False


def make_fast_clock(speed):
    """Return a stream clock for a server that plays at `speed` times real time."""
    return lambda: speed * time.monotonic()


def make_oscillating_frames(count):
    """Return frames in which a square crosses the middle once in every 7 frames."""
    return [make_scene(red=(abs(index % 14 - 7), 1)) for index in range(count)]


def write_images(count):
    """Write `count` different images to the directory `in`."""
    Path("in").mkdir(exist_ok=True)
    for index in range(count):
        Image.fromarray(make_scene(red=(index % 8, 1), blue=(index // 8 % 8, 3))).save(f"in/{index}.png")


def repeat_clip(source_path, path, repeat_count, seconds):
    """Write `repeat_count` copies of the clip at `source_path`, which lasts `seconds`, without encoding."""
    with av.open(path, "w") as output:
        for index in range(repeat_count):
            with av.open(source_path) as clip:
                streams = list(output.streams) or list(map(output.add_stream_from_template, clip.streams))
                for packet in clip.demux():
                    if packet.size and (packet.stream.type == "video" or packet.pts >= 0):
                        shift = round(index * seconds / packet.time_base)
                        packet.pts += shift
                        packet.dts += shift
                        packet.stream = streams[packet.stream_index]
                        output.mux(packet)
    return path


def read_tree(directory, pattern="*"):
    """Return the content of each file under `directory` that matches `pattern`, by its relative path."""
    paths = filter(Path.is_file, Path(directory).rglob(pattern))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_csv_rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_frame_indices(path):
    """Return the frame of each JSON row in `path`, which is None for an image."""
    return [row.get("frame") for row in read_json_rows(path)]
