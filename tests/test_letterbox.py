"""The letterbox transform and its inverse."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from yolo3 import Letterbox, letterbox_image

sizes = st.tuples(st.integers(1, 900), st.integers(1, 900))
limits = st.tuples(*[st.integers(1, 13).map(lambda cells: 32 * cells)] * 2)
strides = st.sampled_from([None, 32])


@given(sizes, limits, strides)
def test_filled_input_pixels_map_to_entire_image(image_hw, limit_hw, stride):
    letterbox = Letterbox.fit(image_hw, limit_hw, stride)
    padded = letterbox.apply(np.full((*image_hw, 3), 255, np.uint8))
    rows, columns = np.nonzero(padded[..., 0] == 255)
    filled = np.float32([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    np.testing.assert_allclose(letterbox.to_image(filled), [[0, 0, *image_hw[::-1]]], atol=1e-3)
    assert set(np.unique(padded)) <= {128, 255}
    assert all(side % 32 == 0 and side <= limit for side, limit in zip(padded.shape, limit_hw, strict=False))


@given(sizes, limits, strides, st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_to_image_inverts_to_input(image_hw, limit_hw, stride, fractions):
    xyxy = np.float32([fractions]) * np.float32(image_hw[::-1] * 2)
    for letterbox in (Letterbox.fit(image_hw, limit_hw, stride), Letterbox.stretch(image_hw, limit_hw)):
        np.testing.assert_allclose(letterbox.to_image(letterbox.to_input(xyxy)), xyxy, atol=2e-3)


def test_wide_video_is_padded_only_to_stride():
    assert Letterbox.fit((720, 1280), (416, 416), 32).input_hw == (256, 416)


def test_letterbox_image_takes_width_then_height():
    padded = letterbox_image(Image.new("L", (100, 50), 255), (64, 96))
    assert padded.size == (64, 96)
    assert [padded.getpixel((5, y))[0] for y in (31, 32, 63, 64)] == [128, 255, 255, 128]
