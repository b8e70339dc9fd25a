"""The data loader for segmentation. A mask goes through the same transform as its image."""

from typing import NamedTuple

import cv2
import numpy as np

from yolo3.arrays import Pixels, SizeHW
from yolo3.datasets.masks import MASK_IGNORE_INDEX, read_mask
from yolo3.fcn.segmenter import draw_mask_overlay
from yolo3.media.drawing import Annotator
from yolo3.training.augment import TileTransform, jitter_colors, sample_mosaic_tiles
from yolo3.training.data_loader import DataLoader

_CROP_SIZE = 288  # in equal time, many small crops train better than a few whole images


class MaskExample(NamedTuple):
    pixels: Pixels  # (H, W, 3), RGB
    mask: Pixels  # (H, W) class ids


class MaskDataLoader(DataLoader[MaskExample]):
    def draw_example(self, example: MaskExample) -> Pixels:
        return draw_mask_overlay(example.pixels, example.mask, self.spec.class_names, Annotator())

    def _choose_canvas_size(self) -> SizeHW:
        height, width = super()._choose_canvas_size()
        return min(height, _CROP_SIZE), min(width, _CROP_SIZE)

    def _read_example(self, sample_index: int) -> MaskExample:
        sample = self.samples[sample_index]
        letterbox, pixels = self._read_resized_image(sample)
        mask = read_mask(sample.mask_path, self.spec.class_count)
        resized = cv2.resize(mask, letterbox.content_hw[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return MaskExample(pixels, np.asarray(resized, np.uint8))

    def _augment_examples(self, examples: list[MaskExample], rng: np.random.Generator) -> MaskExample:
        pixels = np.empty((*self.canvas_hw, 3), np.uint8)
        mask = np.empty(self.canvas_hw, np.uint8)
        tiles = sample_mosaic_tiles(len(examples), self.canvas_hw, rng)
        for example, (left, top, right, bottom) in zip(examples, tiles, strict=True):
            transform = TileTransform.sample(example.pixels, (bottom - top, right - left), self.recipe, rng)
            pixels[top:bottom, left:right] = transform.warp_image(example.pixels)
            mask[top:bottom, left:right] = transform.warp_image(
                example.mask, MASK_IGNORE_INDEX, cv2.INTER_NEAREST
            )
        return MaskExample(jitter_colors(pixels, self.recipe, rng), mask)

    def _encode_targets(self, example: MaskExample) -> list[Pixels]:
        return [example.mask]
