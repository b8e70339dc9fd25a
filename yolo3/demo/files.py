"""Writing synthetic scenes as datasets, and the other files of the demo command."""

from pathlib import Path

import numpy as np

from yolo3._util.files import atomic_write, atomic_write_bytes, atomic_write_text
from yolo3.arrays import Pixels
from yolo3.demo import scenes
from yolo3.formats.lists import format_class_names
from yolo3.media.image_writer import encode_image
from yolo3.media.video_writer import write_video

_IMAGE_COUNTS_BY_SPLIT = {"train": 600, "test": 100}
_MAX_SHAPES_PER_IMAGE = 7
_CONV_FILTERS_AND_STRIDES = [(16, 2), (32, 2), (64, 2), (64, 1), (96, 2), (96, 1), (96, 1)]


def write_demo_files(directory: Path) -> None:
    """Write train.txt and test.txt with their images, small.cfg, picture.png and video.mp4."""
    rng = np.random.default_rng(0)
    for split, count in _IMAGE_COUNTS_BY_SPLIT.items():
        write_scenes(directory, split, count, rng)
    atomic_write_text(directory / "small.cfg", create_small_cfg())
    background = scenes.generate_background(rng)
    _save_image(directory / "picture.png", scenes.draw_shapes(background, scenes.generate_shapes(rng, 10)))
    video = scenes.MovingShapesVideo(rng)
    video_path = directory / "video.mp4"
    with (
        atomic_write(video_path) as temporary_path,
        temporary_path.open("wb") as file,
        write_video(file, video_path, video) as writer,
    ):
        for frame in video.read_frames():
            writer.write(frame, frame.pixels)


def write_scenes(directory: Path, split: str, count: int, rng: np.random.Generator) -> Path:
    """Write `count` images, classes.txt and the annotation file `split`.txt. Return the latter's path."""
    lines = []
    for index in range(count):
        shapes, pixels = _generate_scene(rng)
        image_name = f"{split}/{index:04}.jpg"
        _save_image(directory / image_name, pixels)
        boxes = [",".join([*(f"{edge:.1f}" for edge in shape.xyxy), str(shape.class_id)]) for shape in shapes]
        lines.append(" ".join([image_name, *boxes]) + "\n")
    annotation_path = directory / f"{split}.txt"
    atomic_write_text(directory / "classes.txt", format_class_names(scenes.CLASS_NAMES))
    atomic_write_text(annotation_path, "".join(lines))
    return annotation_path


def write_masked_scenes(directory: Path, count: int, rng: np.random.Generator) -> Path:
    """Write a segmentation dataset of `count` images into `directory`, and return that path."""
    for index in range(count):
        shapes, pixels = _generate_scene(rng)
        _save_image(directory / f"images/{index:04}.jpg", pixels)
        _save_image(directory / f"masks/{index:04}.png", scenes.draw_class_mask(shapes))
    atomic_write_text(directory / "classes.txt", format_class_names(("ground", *scenes.CLASS_NAMES)))
    return directory


def create_small_cfg(size: int = 192) -> str:
    """Return a Darknet cfg with a square input of `size`, seven convolutions and one head at stride 16."""
    class_count = len(scenes.CLASS_NAMES)
    sections = [f"[net]\nwidth={size}\nheight={size}\nchannels=3\n"]
    sections += [
        f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize=3\nstride={stride}\npad=1\nactivation=leaky\n"
        for filters, stride in _CONV_FILTERS_AND_STRIDES
    ]
    sections.append(f"[convolutional]\nfilters={3 * (5 + class_count)}\nsize=1\nactivation=linear\n")
    sections.append(f"[yolo]\nanchors=24,24, 38,38, 56,56\nnum=3\nclasses={class_count}\n")
    return "\n".join(sections)


def _generate_scene(rng: np.random.Generator) -> tuple[list[scenes.SceneShape], Pixels]:
    shapes = scenes.generate_shapes(rng, int(rng.integers(1, _MAX_SHAPES_PER_IMAGE + 1)))
    return shapes, scenes.draw_shapes(scenes.generate_background(rng), shapes)


def _save_image(path: Path, pixels: Pixels) -> None:
    atomic_write_bytes(path, encode_image(path, pixels))
