"""Decoding images. Inside the package, an image is an upright 8-bit RGB array."""

import io
import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import simplejpeg
from PIL import Image

from yolo3._util.files import PathLike
from yolo3.arrays import Pixels, SizeHW
from yolo3.errors import Yolo3Error, describe_error
from yolo3.media.image_headers import DECODER_ERRORS, InMemoryImage, decode_with_opencv, open_image
from yolo3.media.orientation import read_orientation
from yolo3.media.pixel_formats import convert_array, convert_pillow_image

log = logging.getLogger(__name__)

ImageInput = PathLike | InMemoryImage | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray

_16_BIT_COLOR_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")
_DARK_LEVEL = 65  # The high byte of a 14-bit value is below this.
_MIN_DARK_FRACTION = 0.98  # The rest may be hot pixels.
_JPEG_REDUCTION_FACTORS = (8, 4, 2)


class DecodedImage(NamedTuple):
    """An image whose `pixels` may have been decoded below its full size."""

    pixels: Pixels
    full_hw: SizeHW
    pixel_aspect: float = 1  # a pixel's width over its height, which is not 1 in some video

    @classmethod
    def from_pixels(cls, pixels: Pixels, pixel_aspect: float = 1) -> DecodedImage:
        """Return the image whose full size is that of `pixels`."""
        return cls(pixels, (pixels.shape[0], pixels.shape[1]), pixel_aspect)

    @property
    def is_full_size(self) -> bool:
        return self.pixels.shape[:2] == self.full_hw


def load_pixels(image: ImageInput) -> Pixels:
    """Return `image`, in any form that a caller may pass, as upright RGB at full size."""
    if file := resolve_image_file(image):
        return read_image(file)
    if isinstance(image, Image.Image):
        try:
            pixels = read_orientation(image).apply(convert_pillow_image(image))
        except DECODER_ERRORS as error:
            raise Yolo3Error(f"the image cannot be read: {describe_error(error)}") from None
    elif isinstance(image, np.ndarray):
        pixels = convert_array(image)
    else:
        raise Yolo3Error(
            "an image must be a path, bytes, an open file, a PIL image or an array, "
            f"not {type(image).__name__}"
        )
    if not pixels.size:
        raise Yolo3Error(f"the image is empty: its shape is {pixels.shape}")
    return pixels


def load_image(image: ImageInput | DecodedImage, get_min_size: Callable[[SizeHW], SizeHW]) -> DecodedImage:
    """Return `image` as upright RGB. A file may be reduced, as by `decode_image` with `get_min_size`."""
    if isinstance(image, DecodedImage):
        return image
    if file := resolve_image_file(image):
        return decode_image(file, get_min_size)
    return DecodedImage.from_pixels(load_pixels(image))


def resolve_image_file(image: ImageInput | DecodedImage) -> Path | InMemoryImage | None:
    """Return the path or the content of `image` if it is encoded, or None if it is decoded already."""
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, InMemoryImage):
        return image
    if isinstance(image, bytes | bytearray | memoryview):
        return InMemoryImage(bytes(image), "the given bytes")
    if isinstance(image, io.TextIOBase):
        raise Yolo3Error("the image file is open as text; open it with mode 'rb'")
    if not hasattr(image, "read"):
        return None
    file = cast(BinaryIO, image)
    if hasattr(file, "seekable") and file.seekable():  # Pillow also reads a file from its start.
        file.seek(0)
    return InMemoryImage(file.read(), str(getattr(file, "name", "the given file")))


def read_image(path: Path | InMemoryImage) -> Pixels:
    """Return the image at `path` as upright RGB at full size."""
    return decode_image(path, lambda full_hw: full_hw).pixels


def decode_image(path: Path | InMemoryImage, get_min_size: Callable[[SizeHW], SizeHW]) -> DecodedImage:
    """Return the image at `path` as upright RGB, at no less than the size `get_min_size(full_hw)`.

    A JPEG file is decoded at a half, a quarter or an eighth of its size where that is enough.
    """
    with open_image(path) as image:
        # MPO is a JPEG photo together with its preview.
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            with suppress(ValueError):  # simplejpeg rejects any defect, and Pillow only a fatal one.
                return _decode_jpeg(path, image, get_min_size)
        if image.format != "MPO" and getattr(image, "is_animated", False):
            log.warning("%s contains several images; only the first is used", path)
        orientation = read_orientation(image)
        pixels = convert_pillow_image(image)
        if image.format in _16_BIT_COLOR_FORMATS and image.mode in ("RGB", "RGBA") and _is_dark(pixels):
            pixels = _decode_at_16_bits(path, pixels)
        return DecodedImage.from_pixels(orientation.apply(pixels))


def _decode_jpeg(
    path: Path | InMemoryImage, header: Image.Image, get_min_size: Callable[[SizeHW], SizeHW]
) -> DecodedImage:
    orientation = read_orientation(header)
    full_hw = orientation.get_upright_size((header.height, header.width))
    max_factor = min(side / min_side for side, min_side in zip(full_hw, get_min_size(full_hw), strict=True))
    factor = next((factor for factor in _JPEG_REDUCTION_FACTORS if factor <= max_factor), 1)
    size_options = {}
    if factor > 1:
        size_options["min_height"] = math.ceil(header.height / factor)
        size_options["min_width"] = math.ceil(header.width / factor)
    pixels = simplejpeg.decode_jpeg(path.read_bytes(), **size_options)
    return DecodedImage(orientation.apply(pixels), full_hw)


def _is_dark(pixels: Pixels) -> bool:
    sample = pixels[::8, ::8]
    values = sample[sample < 255]  # White may mark missing data.
    return bool(values.size and np.mean(values < _DARK_LEVEL) > _MIN_DARK_FRACTION)


def _decode_at_16_bits(path: Path | InMemoryImage, high_bytes: Pixels) -> Pixels:
    """Decode `path` again and rescale it if it has 16 bits. Otherwise return `high_bytes`.

    Of 16-bit color, Pillow keeps only the high bytes, which are nearly black for a 10- or 12-bit camera.
    """
    array = decode_with_opencv(path.read_bytes())
    if array is None or array.dtype != np.uint16 or array.shape[:2] != high_bytes.shape[:2]:
        return high_bytes
    return convert_array(array)
