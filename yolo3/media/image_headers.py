"""Opening image files: their formats, their headers, and the limit on their size."""

import io
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from yolo3._util.files import require_file
from yolo3.arrays import SizeHW
from yolo3.errors import InvalidFileError, describe_error
from yolo3.media.orientation import read_orientation
from yolo3.media.pixel_formats import convert_high_depth_array

type TiffTags = TiffImagePlugin.ImageFileDirectory_v2

MAX_PIXELS = 2**28

# The formats that are both read and written, by Pillow's names. Pillow knows more, but passes some of
# those to external programs.
FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".jpg", ".jpeg", ".jpe", ".jfif"], "JPEG"),
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    **dict.fromkeys([".ppm", ".pgm", ".pbm", ".pnm"], "PPM"),
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".avif": "AVIF",
    ".jp2": "JPEG2000",
}
IMAGE_SUFFIXES = (*FORMATS_BY_SUFFIX, ".heic", ".heif")  # of the files that are read
DECODER_ERRORS = (  # Pillow and OpenCV raise these for a corrupt file.
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    RuntimeError,
    struct.error,
    cv2.error,
    Image.DecompressionBombError,
)

_READABLE_FORMATS = [*dict.fromkeys(FORMATS_BY_SUFFIX.values()), "GIF"]
_END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_MAX_BITS_PER_PIXEL = 64  # A deeper pixel, which only a TIFF can have, counts as more than one.


class ImageTooLargeError(InvalidFileError):
    """An image has more pixels than the limit."""


class InMemoryImage(NamedTuple):
    """The content of an image file. It is accepted wherever the path of one is."""

    content: bytes
    name: str  # for error messages
    max_pixels: int = MAX_PIXELS

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        return self.content


class ImageHeader(NamedTuple):
    size_hw: SizeHW  # of the upright image, as `read_image` returns it
    is_reoriented: bool  # A tag rotates or flips the stored pixels.


@contextmanager
def open_image(path: Path | InMemoryImage) -> Iterator[Image.Image]:
    """Yield the image at `path`, once its size is known to be within the limit.

    A decoder's error, also one inside the block, is raised as an `InvalidFileError`.
    """
    with _translate_errors(path):
        # Given a path, Pillow would map the file into memory, and then scramble a rotated TIFF.
        file = io.BytesIO(path.content) if isinstance(path, InMemoryImage) else require_file(path).open("rb")
        with file, _open_file(file, path) as image:
            _require_within_limit(path, *image.size)
            yield image


def read_image_header(path: Path) -> ImageHeader:
    """Return the header of the image at `path`. A file that looks truncated is decoded, to validate it."""
    with open_image(path) as image:
        # Pillow applies a TIFF's tag itself, so `read_orientation` does not report it.
        tiff_orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if image.format == "TIFF" else 1
        if _is_end_marker_missing(image):
            image.load()
        orientation = read_orientation(image)
        size_hw = orientation.get_upright_size((image.height, image.width))
        return ImageHeader(size_hw, is_reoriented=any(orientation) or tiff_orientation != 1)


def read_upright_size(path: Path) -> SizeHW:
    """Return the size that `read_image` gives for `path`."""
    return read_image_header(path).size_hw


def read_pixel_count(image_file: InMemoryImage) -> int:
    """Return the number of pixels that decoding `image_file` allocates, from its header alone.

    Raise `ImageTooLargeError` if that exceeds `image_file.max_pixels`.
    """
    with _translate_errors(image_file):
        header = _parse_header(io.BytesIO(image_file.content))
        width, height = header.size if isinstance(header, Image.Image) else _get_tiff_size(header)
        _require_within_limit(image_file, width, height)
        tags = getattr(header, "tag_v2", header)
        if not isinstance(tags, TiffImagePlugin.ImageFileDirectory_v2):
            return width * height
        pixel_count = _count_tiff_pixels(tags)
    if pixel_count > image_file.max_pixels:
        raise ImageTooLargeError(
            _get_location(image_file),
            f"with its bit depth and tile size, {width}x{height} counts as {pixel_count:,} pixels, "
            f"which is over the limit of {image_file.max_pixels:,}",
        )
    return pixel_count


def has_image_content(path: Path) -> bool:
    """Return whether the file at `path` is an image, whatever its suffix."""
    try:
        if not path.is_file():  # A pipe cannot be read twice.
            return False
        with path.open("rb") as file, _open_file(file, path):
            return True
    except ImageTooLargeError:
        return True
    except DECODER_ERRORS:
        return False


def decode_with_opencv(content: bytes) -> np.ndarray | None:
    """Return the image file `content` at its own bit depth and in RGB order, or None if OpenCV cannot."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # The caller reports any failure.
    array = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if array is not None and array.ndim == 3 and array.shape[2] >= 3:
        for row in array:  # Convert from BGR in place, since a copy would double the memory.
            row[:, :3] = row[:, 2::-1]
    return array


def _open_file(file: BinaryIO, path: Path | InMemoryImage) -> Image.Image:
    """Return the image in `file`. Only a TIFF that Pillow has no mode for is decoded already."""
    header = _parse_header(file)
    if isinstance(header, Image.Image):
        return header
    _require_within_limit(path, *_get_tiff_size(header))
    file.seek(0)
    array = decode_with_opencv(file.read())
    if array is None:
        raise ValueError("the TIFF is corrupt, or of an unsupported type")
    return Image.fromarray(convert_high_depth_array(array))


def _parse_header(file: BinaryIO) -> Image.Image | TiffTags:
    """Return an image that is not yet decoded, or the tags of a TIFF that Pillow has no mode for."""
    signature = file.read(8)
    if signature[4:] == b"ftyp":
        import pillow_heif  # It is imported only now, since most runs read no HEIC.

        pillow_heif.register_heif_opener()
        return Image.open(file, formats=["AVIF", "HEIF"])
    try:
        return Image.open(file, formats=_READABLE_FORMATS)
    except UnidentifiedImageError:
        if not signature.startswith((b"II*", b"MM\0*")):
            raise
    # Pillow has no mode for float64, or for float32 in color.
    tags = TiffImagePlugin.ImageFileDirectory_v2(signature)
    file.seek(tags.next)
    tags.load(file)
    return tags


def _get_tiff_size(tags: TiffTags) -> tuple[int, int]:
    """Return the width and the height."""
    match tags.get(TiffImagePlugin.IMAGEWIDTH), tags.get(TiffImagePlugin.IMAGELENGTH):
        case int(width), int(height):
            return width, height
    raise ValueError("the TIFF is corrupt")


def _count_tiff_pixels(tags: TiffTags) -> int:
    """Return the pixels of the image or of one tile, whichever is larger, weighted by the bit depth."""
    match (
        tags.get(TiffImagePlugin.TILEWIDTH, 0),
        tags.get(TiffImagePlugin.TILELENGTH, 0),
        tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1),
        tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)),
    ):
        case int(tile_width), int(tile_height), int(sample_count), (int(bits_per_sample), *_):
            pixel_count = max(math.prod(_get_tiff_size(tags)), tile_width * tile_height)
            return max(pixel_count, pixel_count * sample_count * bits_per_sample // _MAX_BITS_PER_PIXEL)
    raise ValueError("the TIFF is corrupt")


def _is_end_marker_missing(image: Image.Image) -> bool:
    file = getattr(image, "fp", None)
    if image.format not in _END_MARKERS or not file:
        return False
    file.seek(-12, os.SEEK_END)
    return _END_MARKERS[image.format] not in file.read()


def _require_within_limit(path: Path | InMemoryImage, width: int, height: int) -> None:
    max_pixels = path.max_pixels if isinstance(path, InMemoryImage) else MAX_PIXELS
    if width * height > max_pixels:
        cause = f"{width}x{height} is over the limit of {max_pixels:,} pixels"
        raise ImageTooLargeError(_get_location(path), cause)


@contextmanager
def _translate_errors(path: Path | InMemoryImage) -> Iterator[None]:
    """Raise the decoders' errors as an `InvalidFileError` that names `path`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(_get_location(path), str(error)) from None
    except UnidentifiedImageError:
        formats = ", ".join([*_READABLE_FORMATS, "HEIC"])
        cause = f"not an image in a supported format ({formats})"
        raise InvalidFileError(_get_location(path), cause) from None
    except DECODER_ERRORS as error:
        cause = f"the image cannot be read: {describe_error(error)}"
        raise InvalidFileError(_get_location(path), cause) from None


def _get_location(path: Path | InMemoryImage) -> Path:
    return Path(path.name) if isinstance(path, InMemoryImage) else path
