"""Conversion of decoded pixels to 8-bit RGB, and from there to what a network or a display takes."""

import cv2
import numpy as np
from PIL import Image

from yolo3.arrays import Pixels
from yolo3.errors import Yolo3Error
from yolo3.letterbox import get_display_size
from yolo3.media.bit_depth import scale_to_uint8

_STRIP_PIXELS = 2**22


def convert_pillow_image(image: Image.Image) -> Pixels:
    """Decode `image`, and return it as RGB on a white background. Its orientation tag is not applied."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these modes to white.
        image = Image.fromarray(scale_to_uint8(np.asarray(image)))
    image.load()  # Loading can change the size, as for a rotated TIFF.
    if image.width * image.height <= _STRIP_PIXELS:
        return _convert_to_rgb(image)
    # The conversion makes up to four copies of its input, so a large image is converted in strips.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    strip_height = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, strip_height):
        bottom = min(top + strip_height, image.height)
        pixels[top:bottom] = _convert_to_rgb(image.crop((0, top, image.width, bottom)))
    return pixels


def convert_array(array: np.ndarray) -> Pixels:
    """Return a grayscale, RGB or RGBA `array` of uint8 or uint16 as 8-bit RGB."""
    is_valid_shape = array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,), (4,))
    if array.dtype not in (np.uint8, np.uint16) or not is_valid_shape:
        raise Yolo3Error(
            "an image array must be uint8 or uint16, with shape (height, width) or "
            f"(height, width, 1, 3 or 4); this one is {array.dtype} with shape {array.shape}"
        )
    if array.dtype == np.uint16:
        return convert_high_depth_array(array)
    if array.shape[2:] == (3,):
        return array
    return convert_pillow_image(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array))


def convert_high_depth_array(array: np.ndarray) -> Pixels:
    """Return a grayscale, RGB or RGBA `array` of any numeric type as 8-bit RGB."""
    color, alpha = np.split(np.atleast_3d(array), [3], axis=2)
    return convert_array(np.dstack([scale_to_uint8(color), scale_to_uint8(alpha)]))


def convert_channels(pixels: Pixels, channel_count: int) -> Pixels:
    """Return the RGB `pixels` for a network whose input has `channel_count` channels, which is 3 or 1."""
    if channel_count == 3:
        return pixels
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)[..., None]


def resize_to_square_pixels(pixels: Pixels, pixel_aspect: float) -> Pixels:
    """Return `pixels` in the proportions that a player shows, given each pixel's width over its height."""
    if pixel_aspect == 1:
        return pixels
    display_hw = get_display_size(pixels.shape[:2], pixel_aspect)
    return np.asarray(cv2.resize(pixels, display_hw[::-1]), np.uint8)


def _convert_to_rgb(image: Image.Image) -> Pixels:
    if image.has_transparency_data:  # A transparent pixel may store any color, which a viewer never shows.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
