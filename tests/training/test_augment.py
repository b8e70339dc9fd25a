from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.squares import SCENE_BOXES, make_scene
from yolo3.model.targets import IGNORE_INDEX
from yolo3.training import Recipe
from yolo3.training.augment import BoxExample, augment_examples, rotate_example

# A red and a blue square. Each one's class id is the index of its color channel.
EXAMPLE = BoxExample(make_scene(2), 2 * np.float32(list(SCENE_BOXES.values())), np.array([0, 2]))
NO_AUGMENTATION = Recipe(zoom=0, stretch=0, shift=0, hue=0, saturation=0, brightness=0, flip=False)


@given(st.integers(0, 10**6), st.sampled_from([1, 4]))
def test_boxes_stay_on_their_objects(seed, tile_count):
    recipe = replace(NO_AUGMENTATION, zoom=1, stretch=0.3, shift=0.3, flip=True, flip_vertical=True)
    example = augment_examples([EXAMPLE] * tile_count, (160, 224), recipe, np.random.default_rng(seed))
    is_unlabeled_object = np.ptp(example.pixels, axis=-1) > 200
    for box, class_id in zip(example.xyxy, example.class_ids, strict=True):
        left, top = np.floor(box[:2]).astype(int)
        right, bottom = np.ceil(box[2:]).astype(int)
        is_unlabeled_object[top:bottom, left:right] = False
        if class_id != IGNORE_INDEX:
            assert (example.pixels[top + 2 : bottom - 2, left + 2 : right - 2, class_id] == 255).all()
    assert not is_unlabeled_object.any()


def test_disabled_augmentation_leaves_example_unchanged():
    example = augment_examples([EXAMPLE], (128, 256), NO_AUGMENTATION, np.random.default_rng(0))
    np.testing.assert_equal(example.pixels, EXAMPLE.pixels)
    np.testing.assert_equal(example.xyxy, EXAMPLE.xyxy)


def test_canvas_aspect_ratio_does_not_distort_boxes():
    xyxy = augment_examples([EXAMPLE], (256, 256), NO_AUGMENTATION, np.random.default_rng(0)).xyxy
    np.testing.assert_allclose(xyxy[:, 2:] - xyxy[:, :2], 32, atol=1e-3)


@pytest.mark.parametrize(("flip", "expected"), [(False, {False}), (True, {False, True})])
def test_flip_setting_controls_mirroring(flip, expected):
    recipe = replace(NO_AUGMENTATION, flip=flip)
    examples = [augment_examples([EXAMPLE], (128, 256), recipe, np.random.default_rng(n)) for n in range(20)]
    assert {bool(example.xyxy[0, 0] >= example.xyxy[1, 0]) for example in examples} == expected


@given(st.integers(-4, 4))
def test_quarter_turn_is_exact(turn_count):
    example = rotate_example(EXAMPLE, 90 * turn_count)
    np.testing.assert_equal(example.pixels, np.rot90(EXAMPLE.pixels, turn_count))
    left, top, right, bottom = example.xyxy[0].round().astype(int)
    assert (example.pixels[top:bottom, left:right] == [255, 0, 0]).all()
    assert (right - left) * (bottom - top) == 32 * 32


@given(st.floats(-180, 180))
def test_box_stays_tight_around_rotated_ellipse(degrees):
    pixels = cv2.ellipse(np.zeros((100, 160, 3), np.uint8), (50, 40), (40, 15), 0, 0, 360, (255, 0, 0), -1)
    example = rotate_example(BoxExample(pixels, np.float32([[10, 25, 91, 56]]), np.array([0])), degrees)
    left, top, width, height = cv2.boundingRect(np.uint8(example.pixels[..., 0] > 200))
    np.testing.assert_allclose(example.xyxy[0], [left, top, left + width, top + height], atol=2)
