"""A detector of red, green and blue squares with hand-set weights, and images for it.

Its input is 128x128 with cells of 16 pixels, and each box is a cell, so the expected results are exact.
"""

import numpy as np
from PIL import Image

from tests.support.darknet import format_cfg, write_weights
from tests.support.networks import make_conv, make_pool

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
CELL_SIZE = 16
SCENE_BOXES = {"red": [32, 16, 48, 32], "blue": [96, 48, 112, 64]}  # of `make_scene()`
_PRUNABLE_WIDTH = 96
CFG = """\
[net]
width=128
height=128
channels=3

[convolutional]
filters=3
size=1
activation=relu

[convolutional]
filters=8
size=16
stride=16
activation=linear

[yolo]
mask=0
anchors=16,16
classes=3
num=1
"""


def write_model(directory, version=(0, 2, 0)):
    """Write squares.cfg, squares.names and squares.weights to `directory`, and return the last one's path."""
    purity_kernel = 2 * np.eye(3) - 1  # a channel minus the other two: 1 for a pure color, negative for gray
    head_kernel = np.zeros((8, 3, CELL_SIZE, CELL_SIZE))
    head_kernel[4] = 20 / CELL_SIZE**2
    head_kernel[5:] = np.eye(3)[:, :, None, None] * 20 / CELL_SIZE**2
    head_bias = np.array([0, 0, 0, 0, -12, -10, -10, -10])
    (directory / "squares.cfg").write_text(CFG)
    (directory / "squares.names").write_text("\n".join(COLORS))
    arrays = [np.zeros(3), purity_kernel, head_bias, head_kernel]
    return write_weights(directory / "squares.weights", arrays, version)


def write_prunable_model(weights_path):
    """Write a square detector in which every channel occurs 32 times, and return `weights_path`."""
    wide_conv = make_conv(_PRUNABLE_WIDTH, 1, "relu", batch_normalize=0)
    sections = [
        ("net", {"width": 128, "height": 128, "channels": 3}),
        *[wide_conv] * 2,
        *[make_pool(2, 2)] * 4,
        make_conv(8, 1, "linear", batch_normalize=0),
        ("yolo", {"anchors": "16,16", "num": 1, "classes": 3}),
    ]
    copy_count = _PRUNABLE_WIDTH // 3
    color_filters = 2 * np.eye(3) - 1  # a channel minus the other two
    mean_filters = np.tile(np.eye(3), copy_count) / copy_count  # the mean of each color's copies
    head_filters = np.vstack(
        [np.zeros((4, _PRUNABLE_WIDTH)), 20 * mean_filters.sum(axis=0), 20 * mean_filters]
    )
    arrays = [
        *(np.zeros(_PRUNABLE_WIDTH), np.tile(color_filters, (copy_count, 1))),
        *(np.zeros(_PRUNABLE_WIDTH), np.tile(mean_filters, (copy_count, 1))),
        *(np.array([0, 0, 0, 0, -12, -10, -10, -10]), head_filters),
    ]
    weights_path.with_suffix(".cfg").write_text(format_cfg(sections))
    weights_path.with_suffix(".names").write_text("\n".join(COLORS))
    return write_weights(weights_path, arrays, (0, 2, 0))


def make_scene(scale=1, **cells):
    """Return an image of 128x64 pixels times `scale`. `red=(2, 1)` fills the cell in column 2 of row 1."""
    side = CELL_SIZE * scale
    pixels = np.full((4 * side, 8 * side, 3), 110, np.uint8)
    for color, (column, row) in (cells or {"red": (2, 1), "blue": (6, 3)}).items():
        pixels[row * side : (row + 1) * side, column * side : (column + 1) * side] = COLORS[color]
    return pixels


def save_scene(path, **options):
    """Save `make_scene()` to `path` with Pillow's `options`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_scene()).save(path, **options)
    return path


def get_boxes_by_name(detections):
    """Return the rounded box of each class, from `Detections` or from the list in a JSON row."""
    objects = detections if isinstance(detections, list) else detections.to_dicts()
    boxes_by_name = {fields["class_name"]: list(map(round, fields["box"])) for fields in objects}
    assert len(boxes_by_name) == len(objects)
    return boxes_by_name
