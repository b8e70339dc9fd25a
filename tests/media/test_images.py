"""Reading images: formats, orientation, bit depth and invalid files."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from yolo3._util.files import UnwritableError
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.media import image_headers
from yolo3.media.image_headers import ImageTooLargeError, read_image_header, read_upright_size
from yolo3.media.image_writer import write_image
from yolo3.media.images import load_pixels

SCENE_HW = (64, 128)
# How a camera would have stored the upright image, for each EXIF orientation.
STORAGE_TRANSFORMS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.transpose(1, 0, 2),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).transpose(1, 0, 2),
    8: lambda pixels: np.rot90(pixels, -1),
}
XMP_TEMPLATE = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>'
RAMP = (np.arange(64 * 128) % 256).reshape(64, 128)


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def make_stored_scene(orientation):
    return Image.fromarray(STORAGE_TRANSFORMS[orientation](make_scene()))


def write_png_with_trailing_chunk(image, chunk_type, data):
    """Write a PNG whose last chunk before IEND has `chunk_type` and `data`, and return its path."""
    path = Path("a.png")
    image.save(path)
    chunk = (
        struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
    )
    content = path.read_bytes()
    path.write_bytes(content[:-12] + chunk + content[-12:])
    return path


def compute_absolute_errors(image, expected):
    return np.abs(load_pixels(image).astype(int) - expected)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORAGE_TRANSFORMS)
def test_boxes_refer_to_the_upright_image(yolo, orientation, suffix):
    path = f"a{suffix}"
    make_stored_scene(orientation).save(path, exif=make_exif(orientation), quality=98)
    assert get_boxes_by_name(yolo.detect(path)) == SCENE_BOXES
    assert get_boxes_by_name(yolo.detect(Image.open(path))) == SCENE_BOXES


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_rotated_image_has_the_size_in_its_header(suffix, mode):
    path = Path(f"a{suffix}")
    upright = Image.fromarray(make_scene()).convert(mode)
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=make_exif(6), quality=98)
    assert read_image_header(path) == (SCENE_HW, True)
    assert compute_absolute_errors(path, upright.convert("RGB")).mean() < 2


@pytest.mark.parametrize("storage", ["a.jpg", "a.webp", "a.tif", "trailing EXIF", "trailing XMP"])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_header_and_decoder_apply_orientation_from_xmp_or_a_trailing_chunk(storage, orientation):
    stored = make_stored_scene(orientation)
    xmp = XMP_TEMPLATE % orientation
    if storage == "trailing EXIF":
        path = write_png_with_trailing_chunk(stored, b"eXIf", make_exif(orientation).tobytes()[6:])
    elif storage == "trailing XMP":
        path = write_png_with_trailing_chunk(stored, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp)
    else:
        path = Path(storage)
        stored.save(path, xmp=xmp, tiffinfo={700: xmp})
    assert read_upright_size(path) == SCENE_HW
    for image in (path, Image.open(path)):
        assert compute_absolute_errors(image, make_scene()).mean() < 3


def test_rotated_12_bit_tiff_is_rotated_once():
    cv2.imwrite("a.tif", np.uint16(make_scene())[..., ::-1] * 16, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    planar_tag = struct.pack("<HHIH", 284, 3, 1, 1)
    orientation_tag = struct.pack("<HHIH", 274, 3, 1, 6)
    content = Path("a.tif").read_bytes()
    assert content.count(planar_tag) == 1
    Path("a.tif").write_bytes(content.replace(planar_tag, orientation_tag))
    assert compute_absolute_errors("a.tif", np.rot90(make_scene(), -1)).max() <= 1


def test_photos_in_all_exif_orientations_are_equal_when_upright(shared):
    first, *others = sorted((shared / "exif").glob("*.jpg"))
    expected = load_pixels(first)
    assert [compute_absolute_errors(path, expected).mean() < 5 for path in others] == [True] * 7


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("P", "a.png"),
        ("RGBA", "a.png"),
        ("CMYK", "a.jpg"),
        ("CMYK", "a.tiff"),
        ("RGB", "фото 猫.WEBP"),
        ("RGB", "a.bmp"),
    ],
)
def test_color_modes_and_formats_give_the_same_boxes(yolo, mode, name):
    Image.fromarray(make_scene()).convert(mode).save(name, quality=98)
    assert get_boxes_by_name(yolo.detect(name)) == SCENE_BOXES


@pytest.mark.parametrize("name", ["a.heic", "renamed.jpg"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_is_read_upright_whatever_its_suffix(yolo, name, orientation):
    pillow_heif.register_heif_opener()
    make_stored_scene(orientation).save(name, "HEIF", exif=make_exif(orientation).tobytes(), quality=95)
    assert read_upright_size(Path(name)) == SCENE_HW
    assert get_boxes_by_name(yolo.detect(name)) == SCENE_BOXES


def test_pngsuite_matches_opencv(shared):
    paths = list((shared / "pngsuite").glob("*.png"))
    assert len(paths) > 40
    for path in paths:
        errors = compute_absolute_errors(path, cv2.imread(str(path))[..., ::-1]).max(axis=-1)
        is_opaque = np.asarray(Image.open(path).convert("RGBA"))[..., 3] == 255
        assert errors[is_opaque].max(initial=0) <= 1, path.name


def test_grayscale_becomes_rgb():
    assert load_pixels(np.uint8([[7]])).tolist() == [[[7, 7, 7]]]


def test_transparency_becomes_white():
    rgba = np.uint8([[[255, 0, 0, 0], [255, 0, 0, 255]]])
    assert load_pixels(rgba).tolist() == [[[255, 255, 255], [255, 0, 0]]]


def test_8_bit_values_in_a_32_bit_mode_are_unchanged():
    assert load_pixels(Image.fromarray(np.uint8([[0, 90]])).convert("I"))[0, :, 0].tolist() == [0, 90]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_16_bit_values_are_scaled_not_clipped(name, channel_count):
    array = np.uint16([[0, 100 * 257, 65535]])[..., None].repeat(channel_count, axis=-1)
    cv2.imwrite(name, array)
    for image in (name, array):
        assert load_pixels(image)[0].tolist() == [[0] * 3, [100] * 3, [255] * 3]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm", "a.jp2"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_lower_bit_depth_in_a_16_bit_file_spans_the_full_range(name, bit_depth, channel_count):
    expected = make_scene()[..., :channel_count]
    array = np.uint16(np.rint(expected * ((2**bit_depth - 1) / 255)))
    cv2.imwrite(name, array[..., ::-1])
    for image in (name, array):
        assert compute_absolute_errors(image, expected).max() <= 1


@given(
    white_level=st.sampled_from([1, 255, 65535]),
    outlier=st.sampled_from([1.01, -9999, -3.4e38, 3.4e38, np.nan, np.inf, -np.inf]),
    outlier_count=st.sampled_from([1, 50, 3000]),
)
def test_overshoot_and_no_data_values_do_not_rescale_a_float_image(white_level, outlier, outlier_count):
    expected = RAMP.ravel()
    values = np.float32(expected * white_level / 255)
    values[:outlier_count] = outlier * white_level if abs(outlier) < 1e5 else outlier
    Image.fromarray(values.reshape(RAMP.shape)).save("a.tif")
    assert np.abs(load_pixels("a.tif")[..., 0].ravel() - expected)[outlier_count:].max() <= 1


def test_floats_without_a_standard_range_are_stretched():
    celsius = np.linspace(0, 40, 256, dtype=np.float32)[None]
    assert load_pixels(Image.fromarray(celsius))[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize(
    ("dtype", "minimum", "maximum", "no_data", "channel_count"),
    [
        ("f4", 285, 310, np.nan, 1),  # kelvin
        ("f4", 0, 10_000, -9999, 1),
        ("i2", 0, 4095, -9999, 1),
        ("u2", 0, 16_383, 65535, 1),
        ("u2", 0, 1023, 65535, 3),
        ("f4", 0, 1, -9999, 3),
        ("f8", 0, 1, -9999, 1),
    ],
)
def test_no_data_border_and_hot_pixels_are_outside_the_range(dtype, minimum, maximum, no_data, channel_count):
    values = minimum + RAMP * (maximum - minimum) / 255
    values[:8] = no_data
    values[0, :2] = 30_000, 31_000
    cv2.imwrite("a.tif", np.dstack([values] * channel_count).astype(dtype))
    assert np.abs(load_pixels("a.tif")[8:] - RAMP[8:, :, None]).max() <= 1


@pytest.mark.parametrize(
    "image",
    [np.zeros((4, 4, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 4, 3), np.uint8), None],
    ids=["float", "channels first", "empty", "None"],
)
def test_ambiguous_or_empty_input_is_rejected(image):
    with pytest.raises(Yolo3Error):
        load_pixels(image)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.heic"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.7, 0.9])
def test_truncated_file_is_rejected(name, fraction):
    pillow_heif.register_heif_opener()
    path = save_scene(Path(name))
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InvalidFileError) as raised:
        load_pixels(name)
    assert raised.value.location.path == path


def test_image_over_the_pixel_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(image_headers, "MAX_PIXELS", 1000)
    with pytest.raises(ImageTooLargeError) as raised:
        load_pixels(save_scene(Path("a.png")))
    assert "128x64" in raised.value.cause


def test_written_image_has_the_format_of_its_suffix():
    write_image(Path("a.PNG"), make_scene())
    assert Image.open("a.PNG").format == "PNG"
    np.testing.assert_array_equal(load_pixels("a.PNG"), make_scene())


def test_image_with_an_unknown_suffix_is_not_written():
    path = Path("a.xyz")
    with pytest.raises(UnwritableError) as raised:
        write_image(path, make_scene())
    assert raised.value.path == path
    assert not path.exists()
