import numpy as np

from tests.support import labels
from tests.support.commands import run_cli
from yolo3.yolov3.anchor_fitting import fit_anchors


def test_k_means_finds_clusters():
    centers = np.float32([[10, 20], [60, 30], [150, 200]])
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (600, 2)).astype(np.float32)
    np.testing.assert_allclose(fit_anchors(centers.repeat(200, axis=0) * noise, 3), centers, rtol=0.03)


def test_anchor_count_may_exceed_box_count():
    assert len(fit_anchors(np.float32([[10, 20]]), 9)) == 9


def test_anchors_command_prints_anchors_in_input_pixels(capfd):
    result = run_cli(capfd, "anchors", labels.write_voc_dataset(), "--count", 1, "--size", 256)
    assert result.stdout == "32,32\n"
