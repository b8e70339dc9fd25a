"""Large images that are composed of labeled photos."""

import itertools
from dataclasses import replace

import numpy as np

from yolo3.media.image_writer import write_image
from yolo3.media.images import read_image

CELL_SIZE = 640


def make_mosaics(dataset, output_directory, column_count=6, row_count=5):
    """Return `dataset` with its photos pasted into grids, each at a random position within its cell."""
    rng = np.random.default_rng(0)
    mosaics = []
    for mosaic_index, photos in enumerate(
        itertools.batched(dataset.samples, column_count * row_count, strict=False)
    ):
        canvas = np.full((row_count * CELL_SIZE, column_count * CELL_SIZE, 3), 128, np.uint8)
        boxes = []
        for cell_index, photo in enumerate(photos):
            cell_corner = np.multiply(divmod(cell_index, column_count), CELL_SIZE)
            top, left = cell_corner + rng.integers(np.subtract(CELL_SIZE + 1, photo.size_hw))
            canvas[top : top + photo.size_hw[0], left : left + photo.size_hw[1]] = read_image(photo.path)
            boxes.append(photo.xyxy + np.float32([left, top] * 2))
        path = output_directory / f"{mosaic_index}.bmp"
        write_image(path, canvas)
        box_fields = {
            name: np.concatenate([getattr(photo, name) for photo in photos])
            for name in ("class_ids", "areas", "crowd", "difficult")
        }
        mosaics.append(
            replace(photos[0], path=path, size_hw=canvas.shape[:2], xyxy=np.concatenate(boxes), **box_fields)
        )
    return replace(dataset, samples=mosaics)
