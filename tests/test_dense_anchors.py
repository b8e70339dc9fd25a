import math
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run_cli
from yolo3 import Yolo3Error, multibox_prior
from yolo3.media.drawing import get_class_color
from yolo3.media.image_writer import write_image
from yolo3.media.images import read_image


def test_multibox_prior_matches_documented_example():
    priors = multibox_prior(561, 728, [0.75, 0.5, 0.25], [1, 2, 0.5])
    assert priors.shape == (1, 2042040, 4)
    assert priors.dtype == np.float32
    np.testing.assert_allclose(
        priors.reshape(561, 728, 5, 4)[250, 250, 0], [-0.0316, 0.0706, 0.7184, 0.8206], atol=5e-5
    )


def test_multibox_prior_orders_by_row_column_and_anchor():
    expected = []
    for y in (0, 1 / 2):
        for x in (0, 1 / 3, 2 / 3):
            for size, ratio in [(0.5, 4), (0.5, 1), (0.2, 4)]:
                half_width = size * math.sqrt(ratio) / 2
                half_height = size / math.sqrt(ratio) / 2
                expected.append([x - half_width, y - half_height, x + half_width, y + half_height])
    np.testing.assert_allclose(multibox_prior(2, 3, [0.5, 0.2], [4, 1])[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    "arguments", [(0, 1, [1], [1]), (1, 1, [], [1]), (1, 1, [1], [-1]), (10**5, 10**5, [1], [1])]
)
def test_multibox_prior_rejects_invalid_arguments(arguments):
    with pytest.raises(Yolo3Error):
        multibox_prior(*arguments)


@pytest.fixture
def draw_anchors(capfd):
    write_image(Path("black.png"), np.zeros((256, 512, 3), np.uint8))
    return lambda *arguments: run_cli(capfd, "anchors", "--draw", "black.png", *arguments)


def find_bottom_right_corner():
    """Return the corner of the first anchor in anchors.png."""
    rows, columns = np.nonzero((read_image(Path("anchors.png")) == get_class_color(0)).all(axis=-1))
    return columns.max() + 1, rows.max() + 1


def test_draw_priors(draw_anchors):
    assert draw_anchors("--at", "200,100", "--sizes", 0.25, "--ratios", 4).status == 0
    assert find_bottom_right_corner() == (328, 116)


def test_draw_model_anchors(draw_anchors, square_weights):
    assert draw_anchors("--at", "200,100", "--model", square_weights).status == 0
    assert find_bottom_right_corner() == (232, 132)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--at 600,1", "outside the 512x256"),
        ("--at 1", "--at"),
        ("--count 3", "--count has no effect"),
        ("--output black.png", "an input"),
        ("--output a.txt", "must end in"),
    ],
)
def test_draw_rejects_invalid_options(draw_anchors, arguments, message):
    result = draw_anchors(*arguments.split())
    assert result.status != 0
    assert message in result.stderr
