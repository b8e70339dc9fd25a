"""Channel pruning: it must find and remove exactly the channels that a test has duplicated."""

import itertools
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.golden import QUICK_NETWORKS, SLOW_NETWORKS, mark_slow
from tests.support.networks import NETWORKS, make_network
from yolo3.decode import Head
from yolo3.engines import open_engine
from yolo3.formats.darknet import open_darknet
from yolo3.media.images import read_image
from yolo3.model.architecture import get_conv_name, get_norm_name
from yolo3.shrink.graph import replace_layers
from yolo3.shrink.pruning import CalibrationImage, Pruner

NO_BOXES = np.empty((0, 4), np.float32)
CELLS_PER_PHOTO = 64  # at stride 32


@pytest.fixture(scope="module")
def photos(shared):
    paths = sorted((shared / "coco-val/images").iterdir())[:49]
    return [cv2.resize(read_image(path), (256, 256)) for path in paths]


def compute_outputs(model, pixels):
    return open_engine(model, "openvino", "f32").run(pixels[None])


def assert_same_outputs(model, expected_model, pixels, atol):
    expected_outputs = compute_outputs(expected_model, pixels)
    for output, expected in zip(compute_outputs(model, pixels), expected_outputs, strict=True):
        np.testing.assert_allclose(output, expected, atol=atol, rtol=0)


def generate_noise(image_count):
    return np.random.default_rng(1).integers(0, 256, (image_count, 96, 48, 3), np.uint8)


def create_pruner(model, images):
    return Pruner(model, [CalibrationImage(pixels, NO_BOXES) for pixels in images])


def load_test_network(name):
    return make_network(name)[0].load()


def load_darknet_model(shared, name):
    """Return the network `name` with published weights, or else with seeded ones at a quarter of its width.

    Ranking a layer's channels takes time cubic in their number, and seeded weights suit any width.
    """
    cfg_path = shared / f"darknet/{name}.cfg"
    published_path = shared / f"darknet/{name}.weights"
    if published_path.exists():
        return open_darknet(cfg_path, published_path).load()

    sections = cfg_path.read_text().split("\n[")
    for index, (section, next_section) in enumerate(itertools.pairwise(sections)):
        if not next_section.startswith("yolo]"):
            sections[index] = re.sub(r"(?<=filters=)\d+", lambda match: str(int(match[0]) // 4), section)

    narrow_cfg_path = Path("narrow.cfg")
    weights_path = Path("narrow.weights")
    narrow_cfg_path.write_text("\n[".join(sections))
    script_path = shared.parent / "tools/seeded_weights.py"
    subprocess.run([sys.executable, script_path, narrow_cfg_path, weights_path], check=True)
    return open_darknet(narrow_cfg_path, weights_path).load()


def duplicate_channels(model, interval):
    """Return an equivalent model in which every `interval`th channel occurs twice.

    A convolution that reads a duplicated channel splits its weights unevenly between the two copies.
    """
    layers = list(model.architecture.layers)
    weights = dict(model.weights)

    def count_copies(channel_count):
        return 1 + (np.arange(channel_count) % interval == 0)

    for index in model.architecture.conv_indices:
        conv = layers[index]
        conv_name = get_conv_name(index)
        if index and conv.groups == 1:
            kernel, *biases = weights[conv_name]
            copy_counts = count_copies(kernel.shape[2])
            factors = np.concatenate([[1] if count == 1 else [1.5, -0.5] for count in copy_counts])
            kernel = kernel.repeat(copy_counts, axis=2) * factors.astype(np.float32)[:, None]
            weights[conv_name] = [kernel, *biases]
        if not isinstance(layers[index + 1], Head):
            copy_counts = count_copies(conv.filters)
            filters = int(copy_counts.sum())
            layers[index] = replace(conv, filters=filters, groups=filters if conv.groups > 1 else 1)
            for name in {conv_name, get_norm_name(index)} & weights.keys():
                weights[name] = [array.repeat(copy_counts, axis=-1) for array in weights[name]]
    return replace_layers(model, layers, weights)


@pytest.mark.parametrize("name", [*QUICK_NETWORKS, *map(mark_slow, SLOW_NETWORKS)])
def test_darknet_network_with_duplicated_channels_is_pruned_back(shared, photos, name):
    model = load_darknet_model(shared, name)
    wide_model = duplicate_channels(model, interval=4)
    assert wide_model.architecture.parameter_count > 1.3 * model.architecture.parameter_count
    test_photo, *calibration_photos = photos
    max_channel_count = max(shape.channels for shape in wide_model.architecture.shapes)
    photo_count = 2 * max_channel_count // CELLS_PER_PHOTO  # the fit needs more cells than channels
    pruner = create_pruner(wide_model, calibration_photos[:photo_count])

    unpruned_model = pruner.prune_channels(pruner.widths)
    assert unpruned_model.architecture == wide_model.architecture
    assert_same_outputs(unpruned_model, wide_model, test_photo, atol=0)

    pruned_model = pruner.prune_channels(pruner.widths * 4 // 5)
    assert pruned_model.architecture == model.architecture
    assert_same_outputs(pruned_model, model, test_photo, atol=0.01)


@pytest.mark.parametrize("name", ["shortcuts", "routes", "squeeze", "pools", "dilation", "five heads"])
def test_duplicates_are_removed_through_every_layer_type(name):
    model = load_test_network(name)
    *calibration_images, test_image = generate_noise(41)
    pruner = create_pruner(duplicate_channels(model, interval=1), calibration_images)
    pruned_model = pruner.prune_channels(pruner.widths // 2)
    assert pruned_model.architecture == model.architecture
    assert_same_outputs(pruned_model, model, test_image, atol=2e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_any_widths_give_a_model_that_runs(name):
    model = load_test_network(name)
    images = generate_noise(4)
    pruner = create_pruner(model, images)
    expected_shapes = [output.shape for output in compute_outputs(model, images[0])]

    @settings(max_examples=4)
    @given(st.tuples(*(st.integers(1, width) for width in pruner.widths.tolist())))
    def check_widths(widths):
        pruned_model = pruner.prune_channels(widths)
        shapes = {name: [array.shape for array in arrays] for name, arrays in pruned_model.weights.items()}
        assert shapes == pruned_model.architecture.weight_shapes
        outputs = compute_outputs(pruned_model, images[0])
        assert [output.shape for output in outputs] == expected_shapes
        assert all(np.isfinite(output).all() for output in outputs)

    check_widths()


def test_constant_channel_is_removed_first_and_folded_into_the_next_bias():
    model = load_test_network("activations")
    model.weights[get_conv_name(5)][0][..., 3] = 0
    *calibration_images, test_image = generate_noise(5)
    pruned_model = create_pruner(model, calibration_images).prune_channels([8, 8, 8, 8, 8, 7])
    assert_same_outputs(pruned_model, model, test_image, atol=1e-4)
