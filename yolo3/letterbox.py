"""Letterboxing: resizing and padding an image to the network's input, and mapping boxes back."""

from dataclasses import dataclass
from typing import Self, overload

import cv2
import numpy as np
from PIL import Image

from yolo3.arrays import Floats, Pixels, SizeHW

PADDING_GRAY = 128


@dataclass(frozen=True)
class Letterbox:
    """The transform between an image and the network's input. One object maps both ways, so they agree."""

    image_hw: SizeHW
    content_hw: SizeHW  # of the resized image, which is centered in the input
    input_hw: SizeHW

    @classmethod
    def fit(cls, image_hw: SizeHW, limit_hw: SizeHW, stride: int | None = None) -> Self:
        """Keep the aspect ratio, and pad to `limit_hw` or, with `stride`, only to its next multiple."""
        scale = min(limit_hw[0] / image_hw[0], limit_hw[1] / image_hw[1])
        height, width = (max(1, round(side * scale)) for side in image_hw)
        content_hw = height, width
        return cls(image_hw, content_hw, round_up_to_stride(content_hw, stride) if stride else limit_hw)

    @classmethod
    def stretch(cls, image_hw: SizeHW, input_hw: SizeHW) -> Self:
        """Resize the image to `input_hw` without padding, which may change its aspect ratio."""
        return cls(image_hw, input_hw, input_hw)

    @property
    def offset_xy(self) -> tuple[int, int]:
        """The top left corner of the resized image, in pixels of the input."""
        return (self.input_hw[1] - self.content_hw[1]) // 2, (self.input_hw[0] - self.content_hw[0]) // 2

    def apply(self, pixels: Pixels) -> Pixels:
        """Return `pixels`, resized and padded to `input_hw`."""
        left, top = self.offset_xy
        height, width = self.content_hw
        padded = np.full((*self.input_hw, *pixels.shape[2:]), PADDING_GRAY, np.uint8)
        content = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
        padded[top : top + height, left : left + width] = content
        return padded

    def to_input(self, xyxy: Floats) -> Floats:
        """Map (N, 4) boxes from pixels of the image to pixels of the input."""
        return xyxy * self._scale_xyxy + np.array(self.offset_xy * 2, np.float32)

    def to_image(self, input_xyxy: Floats) -> Floats:
        """Map (N, 4) boxes from pixels of the input to pixels of the image, and clip them to it."""
        xyxy = (input_xyxy - np.array(self.offset_xy * 2, np.float32)) / self._scale_xyxy
        return xyxy.clip(0, np.array(self.image_hw[::-1] * 2, np.float32))

    @property
    def _scale_xyxy(self) -> Floats:
        # Each side is rounded to whole pixels, so each has its own scale.
        scale_xy = self.content_hw[1] / self.image_hw[1], self.content_hw[0] / self.image_hw[0]
        return np.array(scale_xy * 2, np.float32)


def get_display_size(stored_hw: SizeHW, pixel_aspect: float) -> SizeHW:
    """Return the size in square pixels of an image whose pixels are `pixel_aspect` times as wide as high."""
    return stored_hw[0], max(1, round(stored_hw[1] * pixel_aspect))


def round_up_to_stride(size_hw: SizeHW, stride: int) -> SizeHW:
    """Return `size_hw` with each side rounded up to a multiple of `stride`."""
    height, width = size_hw
    return height + -height % stride, width + -width % stride


@overload
def letterbox_image(image: Image.Image, size: tuple[int, int]) -> Image.Image: ...
@overload
def letterbox_image(image: Pixels, size: tuple[int, int]) -> Pixels: ...
def letterbox_image(image: Image.Image | Pixels, size: tuple[int, int]) -> Image.Image | Pixels:
    """Resize a PIL image or an RGB array to fit `size`, which is (width, height), and pad it with gray."""
    if isinstance(image, Image.Image):
        return Image.fromarray(letterbox_image(np.asarray(image.convert("RGB")), size))
    return Letterbox.fit(image.shape[:2], (size[1], size[0])).apply(image)
