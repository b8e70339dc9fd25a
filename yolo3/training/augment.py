"""Random augmentation of labeled images. Boxes go through the same transform as the pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from yolo3.arrays import Floats, Indices, Pixels, SizeHW
from yolo3.boxes import box_area, cxcywh_to_xyxy, xyxy_to_cxcywh
from yolo3.letterbox import PADDING_GRAY
from yolo3.model.targets import IGNORE_INDEX
from yolo3.training.config import Recipe

_MIN_VISIBLE_FRACTION = 0.3  # of a box's area; a smaller remainder is neither object nor background


class BoxExample(NamedTuple):
    """An image and its boxes."""

    pixels: Pixels  # (H, W, 3), RGB
    xyxy: Floats  # (N, 4), in pixels
    class_ids: Indices  # (N,); IGNORE_INDEX marks a region with no loss
    focus_index: int | None = None  # a box that the augmented image must contain


class TileTransform(NamedTuple):
    """The scale and offset that map an image into a tile of the canvas. A negative scale flips it."""

    scale_xy: np.ndarray
    offset_xy: np.ndarray
    tile_hw: SizeHW

    @classmethod
    def sample(
        cls, pixels: Pixels, tile_hw: SizeHW, recipe: Recipe, rng: np.random.Generator
    ) -> TileTransform:
        """Draw a random transform of the image `pixels`, within the limits of `recipe`."""
        image_wh = _get_size_wh(pixels)
        tile_wh = np.array(tile_hw[::-1])
        zoom, stretch = (1 + np.array([recipe.zoom, recipe.stretch])) ** rng.uniform(-1, 1, 2)
        scale_xy = zoom * stretch ** np.array([0.5, -0.5])
        # Any region of a larger image can fill the tile, and a smaller image can lie anywhere in it.
        max_shift_xy = np.abs(tile_wh - image_wh * scale_xy) / 2 + recipe.shift * tile_wh
        center_xy = tile_wh / 2 + rng.uniform(-1, 1, 2) * max_shift_xy
        scale_xy[(rng.random(2) < 0.5) & [recipe.flip, recipe.flip_vertical]] *= -1
        return cls(scale_xy, center_xy - image_wh / 2 * scale_xy, tile_hw)

    def shift_to_box(self, xyxy: Floats, image_wh: np.ndarray, rng: np.random.Generator) -> TileTransform:
        """Return a copy that puts the box `xyxy` at a random position in the tile, with minimal padding."""
        tile_wh = np.array(self.tile_hw[::-1])
        box_min, box_max = np.sort(xyxy.reshape(2, 2) * self.scale_xy, axis=0)
        image_min, image_max = np.sort(np.stack([0 * image_wh, image_wh]) * self.scale_xy, axis=0)
        offset_xy = -box_min + rng.random(2) * (tile_wh - (box_max - box_min))
        min_offset_xy, max_offset_xy = np.sort([-image_min, tile_wh - image_max], axis=0)
        return self._replace(offset_xy=offset_xy.clip(min_offset_xy, max_offset_xy))

    def warp_image(
        self, pixels: Pixels, fill_value: int = PADDING_GRAY, interpolation: int = cv2.INTER_LINEAR
    ) -> Pixels:
        """Return the tile, with `fill_value` where the image `pixels` does not cover it."""
        # OpenCV's origin is the center of the first pixel, and that of boxes is its corner.
        matrix = np.column_stack([np.diag(self.scale_xy), self.offset_xy + (self.scale_xy - 1) / 2])
        warped = cv2.warpAffine(
            pixels, matrix, self.tile_hw[::-1], flags=interpolation, borderValue=(fill_value,) * 3
        )
        return np.asarray(warped, np.uint8)

    def transform_boxes(self, xyxy: Floats) -> Floats:
        """Map (N, 4) boxes from the image to the tile, without clipping them."""
        corners = xyxy.reshape(-1, 2, 2) * self.scale_xy + self.offset_xy  # (N, 2 corners, 2)
        return np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32)  # a flip swaps the corners


def augment_examples(
    examples: Sequence[BoxExample], canvas_hw: SizeHW, recipe: Recipe, rng: np.random.Generator
) -> BoxExample:
    """Return an example of size `canvas_hw`, made from one of `examples` or from a mosaic of four."""
    canvas = np.empty((*canvas_hw, 3), np.uint8)
    boxes = []
    class_ids = []
    tiles = sample_mosaic_tiles(len(examples), canvas_hw, rng)
    for example, (left, top, right, bottom) in zip(examples, tiles, strict=True):
        tile = _augment_tile(example, (bottom - top, right - left), recipe, rng)
        canvas[top:bottom, left:right] = tile.pixels
        boxes.append(tile.xyxy + np.array([left, top] * 2, np.float32))
        class_ids.append(tile.class_ids)
    return BoxExample(jitter_colors(canvas, recipe, rng), np.concatenate(boxes), np.concatenate(class_ids))


def sample_mosaic_tiles(
    tile_count: int, canvas_hw: SizeHW, rng: np.random.Generator
) -> list[tuple[int, int, int, int]]:
    """Return each tile's xyxy: the whole canvas if `tile_count` is 1, else four around a random point."""
    height, width = canvas_hw
    if tile_count == 1:
        return [(0, 0, width, height)]
    x, y = (rng.uniform(0.3, 0.7, 2) * [width, height]).astype(int).tolist()
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def rotate_example(example: BoxExample, degrees: float) -> BoxExample:
    """Rotate `example` counterclockwise, onto an image that is large enough to hold all of it.

    Each new box is the bounding box of the ellipse inscribed in the old one.
    """
    image_wh = _get_size_wh(example.pixels)
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    rotated_wh = np.rint(np.abs(rotation) @ image_wh).astype(int)
    matrix = np.column_stack([rotation, (rotated_wh - 1) / 2 - rotation @ (image_wh - 1) / 2])
    pixels = cv2.warpAffine(example.pixels, matrix, rotated_wh.tolist(), borderValue=(PADDING_GRAY,) * 3)
    cxcywh = xyxy_to_cxcywh(example.xyxy)
    centers_xy = (cxcywh[:, :2] - image_wh / 2) @ rotation.T + rotated_wh / 2
    sizes_wh = np.sqrt(cxcywh[:, 2:] ** 2 @ rotation.T**2)
    xyxy = cxcywh_to_xyxy(np.hstack([centers_xy, sizes_wh])).astype(np.float32)
    return example._replace(pixels=np.asarray(pixels, np.uint8), xyxy=xyxy)


def jitter_colors(pixels: Pixels, recipe: Recipe, rng: np.random.Generator) -> Pixels:
    """Return `pixels` with a random hue shift and random gains on saturation and brightness."""
    limits = [recipe.hue, recipe.saturation, recipe.brightness]
    if not any(limits):
        return pixels
    hue, saturation, brightness = rng.uniform(-1, 1, 3) * limits
    levels = np.arange(256)
    hues = np.rint(levels + 180 * hue) % 180  # OpenCV's hue circle has 180 steps
    table = np.stack([hues, levels * (1 + saturation), levels * (1 + brightness)], axis=-1)  # (256, 3)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), np.uint8)


def _augment_tile(
    example: BoxExample, tile_hw: SizeHW, recipe: Recipe, rng: np.random.Generator
) -> BoxExample:
    """Apply the geometric augmentations to `example`, and crop it to `tile_hw`."""
    if recipe.quarter_turns or recipe.rotate:
        turn_count = rng.integers(4) * recipe.quarter_turns
        example = rotate_example(example, 90 * turn_count + rng.uniform(-1, 1) * recipe.rotate)
    transform = TileTransform.sample(example.pixels, tile_hw, recipe, rng)
    if example.focus_index is not None:
        transform = transform.shift_to_box(
            example.xyxy[example.focus_index], _get_size_wh(example.pixels), rng
        )
    unclipped_xyxy = transform.transform_boxes(example.xyxy)
    xyxy = unclipped_xyxy.clip(0, tile_hw[::-1] * 2).astype(np.float32)
    visible_fractions = box_area(xyxy) / box_area(unclipped_xyxy)
    class_ids = np.where(visible_fractions >= _MIN_VISIBLE_FRACTION, example.class_ids, IGNORE_INDEX)
    keep_mask = visible_fractions > 0
    return BoxExample(transform.warp_image(example.pixels), xyxy[keep_mask], class_ids[keep_mask])


def _get_size_wh(pixels: Pixels) -> np.ndarray:
    return np.array(pixels.shape[1::-1])
