"""The rotation and the flips that make a stored image upright.

Headers and decoded pixels both get theirs from `read_orientation`, so their sizes always agree.
"""

import os
import struct
from contextlib import suppress
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from yolo3.arrays import SizeHW

_PNG_METADATA_CHUNKS = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")
_PNG_SIGNATURE_BYTES = 8
_PNG_CHECKSUM_BYTES = 4


class Orientation(NamedTuple):
    """The transform from stored to upright pixels: first any swap of the axes, then any flips."""

    swaps_axes: bool = False
    flips_y: bool = False
    flips_x: bool = False

    def get_upright_size(self, stored_hw: SizeHW) -> SizeHW:
        return stored_hw[::-1] if self.swaps_axes else stored_hw

    def apply[Array: np.ndarray](self, stored: Array) -> Array:
        """Return the `stored` pixels upright."""
        upright: Any = cv2.transpose(stored) if self.swaps_axes else stored
        if self.flips_y:
            upright = cv2.flip(upright, 0)
        if self.flips_x:
            upright = cv2.flip(upright, 1)
        return upright


UPRIGHT = Orientation()
_ORIENTATIONS_BY_EXIF_VALUE = {
    2: Orientation(flips_x=True),
    3: Orientation(flips_y=True, flips_x=True),
    4: Orientation(flips_y=True),
    5: Orientation(swaps_axes=True),
    6: Orientation(swaps_axes=True, flips_x=True),
    7: Orientation(swaps_axes=True, flips_y=True, flips_x=True),
    8: Orientation(swaps_axes=True, flips_y=True),
}


def read_orientation(image: Image.Image) -> Orientation:
    """Return the transform, from EXIF or else XMP, that Pillow's size and pixels of `image` still need."""
    if image.format == "TIFF":
        # Pillow rotates a TIFF itself as it decodes. Until then, its size follows the tag but not XMP.
        if "xmp" in image.info:
            image.load()
        return UPRIGHT
    if isinstance(image, PngImagePlugin.PngImageFile) and image.tile:
        _read_trailing_png_metadata(image)
    exif = Image.Image.getexif(image)  # A PNG's own method would decode the pixels.
    return _ORIENTATIONS_BY_EXIF_VALUE.get(exif.get(ExifTags.Base.Orientation, 1), UPRIGHT)


def _read_trailing_png_metadata(image: PngImagePlugin.PngImageFile) -> None:
    """Add the metadata chunks that follow the pixels to `image.info`, without decoding the pixels."""
    assert image.fp
    chunks = PngImagePlugin.PngStream(image.fp)
    image.fp.seek(_PNG_SIGNATURE_BYTES)
    with suppress(struct.error, SyntaxError):  # The file is truncated, which decoding reports.
        while True:
            chunk_type, start, length = chunks.read()
            if chunk_type == b"IEND":
                break
            if chunk_type in _PNG_METADATA_CHUNKS:
                chunks.call(chunk_type, start, length)
            image.fp.seek(start + length + _PNG_CHECKSUM_BYTES, os.SEEK_SET)
    image.info.update(chunks.im_info)
