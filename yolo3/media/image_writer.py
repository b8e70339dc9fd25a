"""Encoding images."""

import io
from pathlib import Path

from PIL import Image

from yolo3._util.files import UnwritableError
from yolo3.arrays import Pixels
from yolo3.media.image_headers import FORMATS_BY_SUFFIX

_QUALITY = 92  # of the lossy formats
_PNG_COMPRESSION_LEVEL = 1


def encode_image(path: Path, pixels: Pixels) -> bytes:
    """Return `pixels` in the format that the suffix of `path` names. Nothing is written to `path`."""
    image_format = FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if image_format is None:
        raise UnwritableError(path, f"an image's name must end in one of {', '.join(FORMATS_BY_SUFFIX)}")
    file = io.BytesIO()
    try:
        Image.fromarray(pixels).save(
            file, image_format, quality=_QUALITY, compress_level=_PNG_COMPRESSION_LEVEL
        )
    except (ValueError, OSError) as error:  # such as a size that the format cannot store
        raise UnwritableError(path, error) from None
    return file.getvalue()


def write_image(path: Path, pixels: Pixels) -> None:
    """Write `pixels` directly to `path`, in the format that its suffix names."""
    path.write_bytes(encode_image(path, pixels))
