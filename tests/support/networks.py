"""Small Darknet networks that together use every layer type, with their reference outputs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.darknet import format_cfg, run_with_random_weights, write_weights
from yolo3.formats import StoredModel, open_model


class ReferenceNetwork(NamedTuple):
    model: StoredModel
    images: np.ndarray  # a batch of one, in bytes
    expected_outputs: list[np.ndarray]  # (H, W, channels) for each head


def make_conv(filters, size=3, activation="leaky", **values):
    values = {"pad": 1, "batch_normalize": 1, **values}
    return "convolutional", {"filters": filters, "size": size, "activation": activation, **values}


def make_pool(size, stride):
    return "maxpool", {"size": size, "stride": stride}


HEAD = [make_conv(6, 1, "linear", batch_normalize=0), ("yolo", {"anchors": "9,9", "num": 1, "classes": 1})]
# The sections between [net] and the last head. Layer indices are relative, so these can be branches too.
NETWORKS = {
    "padding": [
        make_conv(8, stride=2),
        make_conv(8, 5, stride=2),
        make_conv(8, 2),
        make_conv(8, pad=0),
        make_conv(8, pad=0, padding=2),
    ],
    # A linear activation before a pool gives negative values, which padding with zeros would exceed.
    "pools": [
        make_conv(8, 3, "linear"),
        make_pool(2, 1),
        make_pool(3, 2),
        make_conv(8, 3, "linear"),
        make_pool(4, 1),
        make_pool(2, 2),
        make_pool(4, 3),
    ],
    "groups": [
        make_conv(8),
        make_conv(12, groups=4),
        make_conv(12, groups=12, stride=2),
        make_conv(12, 5, groups=12),
        make_conv(24, groups=12),
        make_conv(6, 1, groups=2),
    ],
    "dilation": [
        make_conv(8, dilation=2),
        make_conv(8, dilation=3, stride=2),
        make_conv(8, dilation=2, groups=8),
    ],
    "activations": [
        make_conv(8, 3, name) for name in ("relu", "relu6", "mish", "swish", "logistic", "linear")
    ],
    "shortcuts": [
        make_conv(4),
        make_conv(12),
        make_conv(8),
        ("shortcut", {"from": -3, "activation": "leaky"}),
        ("shortcut", {"from": "-3,-4"}),
        ("dropout", {"probability": 0.5}),
    ],
    "routes": [
        make_conv(6),
        make_conv(12, stride=2),
        ("upsample", {"stride": 2}),
        ("route", {"layers": "-1,-3", "groups": 3, "group_id": 1}),
    ],
    "reorg": [make_conv(8), ("reorg", {"stride": 2}), make_conv(18, 1), ("reorg", {"stride": 3})],
    "squeeze": [make_conv(8), ("avgpool", {}), make_conv(8, 1, "logistic"), ("scale_channels", {"from": -3})],
    "five heads": [make_conv(4), *[*HEAD, ("route", {"layers": -3}), make_conv(4, stride=2)] * 4],
}


def make_network(name, channels=3):
    """Write `NETWORKS[name]` as net.cfg and net.weights in the current directory, and open it."""
    return _write_network(Path(), [*NETWORKS[name], *HEAD], channels)


def make_combined_network(directory, *, has_yolov2=True, has_relu6=True):
    """Write and open one network with five heads, whose branches are the single-headed `NETWORKS`.

    Without `has_yolov2` it has no [reorg] or [region], and so takes any input size. Without `has_relu6` too,
    format version 1 can describe it.
    """
    activations = [
        section for section in NETWORKS["activations"] if has_relu6 or section[1]["activation"] != "relu6"
    ]
    # The branches of one head have the same output size.
    branches_by_head = [
        [NETWORKS["padding"]],
        [NETWORKS["pools"]],
        [NETWORKS["groups"], NETWORKS["dilation"]],
        [activations, NETWORKS["shortcuts"], NETWORKS["routes"], NETWORKS["squeeze"]],
        [NETWORKS["reorg"] if has_yolov2 else [make_conv(4, stride=2)]],
    ]
    sections = [make_conv(3, 1, "linear")]
    for branches in branches_by_head:
        branch_ends = []
        for branch in branches:
            sections += [("route", {"layers": 0}), *branch]
            branch_ends.append(len(sections) - 1)
        sections += [
            ("route", {"layers": ",".join(map(str, branch_ends))}),
            make_conv(7, 1, "linear", batch_normalize=0),
            ("yolo", {"anchors": "9,9", "num": 1, "classes": 2}),
        ]
    if has_yolov2:
        sections[-1] = "region", {"anchors": "1.5,2", "num": 1, "classes": 2, "softmax": 1}
    return _write_network(directory, sections)


def assert_outputs_match(batch_outputs, expected_outputs):
    """Assert that the first image of each of `batch_outputs`, which may be one tensor, is as expected."""
    outputs = batch_outputs if isinstance(batch_outputs, list | tuple) else [batch_outputs]
    for output, expected in zip(outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(np.asarray(output)[0], expected, atol=2e-4)


def _write_network(directory, layer_sections, channels=3):
    sections = [("net", {"width": 48, "height": 96, "channels": channels}), *layer_sections]
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (96, 48, channels), np.uint8)
    expected_outputs, arrays = run_with_random_weights(sections, image / 255, rng)
    (directory / "net.cfg").write_text(format_cfg(sections))
    model = open_model(write_weights(directory / "net.weights", arrays))
    return ReferenceNetwork(model, image[None], expected_outputs)
