"""Small files that decode to 8192x8192 pixels, in several formats and bit depths."""

import io
import struct
import zlib
from collections.abc import Callable

import cv2
import numpy as np
import pillow_heif
from PIL import Image
from PIL import TiffImagePlugin as Tiff
from processes import WORK_DIRECTORY

SIDE = 8192


def _encode_with_pillow(mode: str, format_name: str, **options: object) -> bytes:
    pillow_heif.register_heif_opener()
    file = io.BytesIO()
    Image.new(mode, (SIDE, SIDE), 100).save(file, format_name, **options)
    return file.getvalue()


def _encode_16_bit_png(color: tuple[int, ...]) -> bytes:
    pixels = np.full((SIDE, SIDE, len(color)), color, np.uint16)
    return cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes()


def _encode_float_tiff(dtype: type, channel_count: int) -> bytes:
    """Write one deflated strip. OpenCV does not compress float64, and Pillow cannot write it."""
    strip = zlib.compress(np.full((SIDE, SIDE, channel_count), 0.5, dtype))
    tags = {
        Tiff.IMAGEWIDTH: SIDE,
        Tiff.IMAGELENGTH: SIDE,
        Tiff.BITSPERSAMPLE: 8 * np.dtype(dtype).itemsize,
        Tiff.COMPRESSION: 8,
        Tiff.PHOTOMETRIC_INTERPRETATION: 1 if channel_count == 1 else 2,
        Tiff.STRIPOFFSETS: 8,
        Tiff.SAMPLESPERPIXEL: channel_count,
        Tiff.ROWSPERSTRIP: SIDE,
        Tiff.STRIPBYTECOUNTS: len(strip),
        Tiff.SAMPLEFORMAT: 3,
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    return header + strip + struct.pack("<H", len(tags)) + entries + bytes(4)


ENCODERS: dict[str, Callable[[], bytes]] = {
    "rgb8.png": lambda: _encode_with_pillow("RGB", "PNG"),
    "rgba8.png": lambda: _encode_with_pillow("RGBA", "PNG"),
    "truncated.png": lambda: _encode_with_pillow("RGBA", "PNG")[:-1000],
    "gray16.png": lambda: _encode_16_bit_png((1000,)),
    # This is dark, so the reader decodes it a second time for its low bytes.
    "rgba16.png": lambda: _encode_16_bit_png((1000, 1000, 1000, 65535)),
    "gray-float32.tif": lambda: _encode_float_tiff(np.float32, 1),
    "gray-float64.tif": lambda: _encode_float_tiff(np.float64, 1),
    "rgb-float32.tif": lambda: _encode_float_tiff(np.float32, 3),
    "baseline.jpg": lambda: _encode_with_pillow("RGB", "JPEG"),
    "progressive-cmyk.jpg": lambda: _encode_with_pillow("CMYK", "JPEG", progressive=True),
    "transparent.gif": lambda: _encode_with_pillow("P", "GIF", transparency=0, disposal=2, optimize=False),
    "rgba.webp": lambda: _encode_with_pillow("RGBA", "WEBP", lossless=True, method=0),
    "rgb.heic": lambda: _encode_with_pillow("RGB", "HEIF", enc_params={"preset": "ultrafast"}),
    "rgb.jp2": lambda: _encode_with_pillow("RGB", "JPEG2000"),
}


def encode_large_image(file_name: str) -> bytes:
    """Return the content for a key of `ENCODERS`, which is cached in the work directory."""
    path = WORK_DIRECTORY / f"large-{file_name}"
    if not path.exists():
        path.write_bytes(ENCODERS[file_name]())
    return path.read_bytes()
