"""Every candidate box of ten networks, against the outputs that Darknet itself recorded."""

import numpy as np
import pytest

from tests.support.golden import QUICK_NETWORKS, SLOW_NETWORKS, mark_slow, open_golden_model
from yolo3.decode import yolo_head
from yolo3.engines import open_engine
from yolo3.formats import save_model
from yolo3.formats.darknet_cfg import read_cfg
from yolo3.media.images import read_image
from yolo3.model import spp_yolo_body, tiny_yolo_body, yolo_body
from yolo3.model.networks import BUILT_IN_NETWORKS
from yolo3.runtime.backend import keras


def assert_matches_darknet(shared, name, heads, run_network):
    golden = np.load(shared / f"golden/{name}.npz")
    image = read_image(shared / f"golden/{golden['image']}")
    expected = golden["candidates"]  # x, y, width, height, objectness, the best score and its class id
    candidates_by_head = []
    for head, logits in zip(heads, run_network(image[None]), strict=True):
        decoded = yolo_head(
            np.asarray(logits),
            head.masked_anchors,
            head.classes,
            image.shape[:2],
            scale_xy=head.scale_xy,
            new_coords=head.new_coords,
        )
        candidates_by_head.append(np.concatenate(decoded, axis=-1).reshape(-1, 5 + head.classes))
    candidates = np.concatenate(candidates_by_head)
    scores = candidates[:, 4:5] * candidates[:, 5:]
    np.testing.assert_allclose(candidates[:, [0, 1, 4]], expected[:, [0, 1, 4]], rtol=0, atol=1e-4)
    np.testing.assert_allclose(candidates[:, 2:4], expected[:, 2:4], rtol=1e-3)
    np.testing.assert_allclose(scores.max(axis=1), expected[:, 5], rtol=0, atol=1e-4)
    expected_class_scores = scores[np.arange(len(scores)), expected[:, 6].astype(int)]
    np.testing.assert_allclose(expected_class_scores, expected[:, 5], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", [*QUICK_NETWORKS, *map(mark_slow, SLOW_NETWORKS)])
def test_both_engines_match_darknet(shared, name):
    model = open_golden_model(shared, name).load()
    for engine in ("keras", "openvino"):
        assert_matches_darknet(shared, name, model.architecture.heads, open_engine(model, engine, "f32").run)


@pytest.mark.parametrize(
    ("name", "build_body"),
    [("yolov3-tiny", tiny_yolo_body), mark_slow("yolov3", yolo_body), mark_slow("yolov3-spp", spp_yolo_body)],
)
def test_body_with_converted_weights_matches_darknet(shared, name, build_body):
    model = open_golden_model(shared, name)
    save_model(model, "converted.h5")
    network = build_body(keras.Input((None, None, 3)), 3, 80)
    network.load_weights("converted.h5")

    def run_network(images):
        """Use a batch of two, since TensorFlow takes minutes for a batch of one without AVX-512."""
        return [logits[:1] for logits in network(np.float32(images / 255).repeat(2, axis=0))]

    assert_matches_darknet(shared, name, model.spec.architecture.heads, run_network)


@pytest.mark.parametrize("name", BUILT_IN_NETWORKS)
def test_built_in_network_equals_its_cfg(shared, name):
    cfg_path = shared / f"darknet/{name.replace('fastest', 'fastest-1.1')}.cfg"
    assert BUILT_IN_NETWORKS[name]() == read_cfg(cfg_path).architecture
