"""Writes model files in the layout that keras-yolo3 wrote with Keras 2."""

import json
from collections import Counter
from types import SimpleNamespace

import h5py

# Both are keyed by the prefix of a layer's name in `Weights`.
VARIABLE_NAMES = {"conv": ["kernel", "bias"], "norm": ["gamma", "beta", "moving_mean", "moving_variance"]}
KERAS_PREFIXES = {"conv": "conv2d", "norm": "batch_normalization"}

# Stands in for the architecture of `make_small_graph`.
SMALL_NETWORK = SimpleNamespace(
    weight_shapes={
        "conv_0": [(3, 3, 3, 4)],
        "norm_0": [(4,)] * 4,
        "conv_1": [(1, 1, 4, 75), (75,)],
        "conv_2": [(1, 1, 8, 75), (75,)],
    }
)


def write_keras2_file(architecture, first=1, group="", config=None):
    """Write old.h5, and return its name. Array i of the n-th layer of each type is filled with n + i / 8.

    Layers are numbered from `first`, and nested in the model `group`. Without `config`, it has only weights.
    """
    counts = Counter()
    root = "model_weights/" if config else ""
    with h5py.File("old.h5", "w") as file:
        for name, shapes in architecture.weight_shapes.items():
            prefix = name.partition("_")[0]
            layer_name = f"{KERAS_PREFIXES[prefix]}_{first + counts[prefix]}".removesuffix("_0")
            counts[prefix] += 1
            for index, (variable_name, shape) in enumerate(zip(VARIABLE_NAMES[prefix], shapes, strict=False)):
                hdf5_path = f"{root}{group or layer_name}/{layer_name}/{variable_name}:0"
                file.create_dataset(hdf5_path, shape, "f4", fillvalue=counts[prefix] + index / 8)
        if config:
            file.attrs["model_config"] = json.dumps({"class_name": "Model", "config": config})
    return "old.h5"


def make_small_graph(has_loss=False, activation_class="LeakyReLU"):
    """Return the Keras 2 configuration of a network with two heads, for 20 classes."""
    nodes = [
        _make_node("input_1", "InputLayer", batch_input_shape=[None, None, None, 3]),
        _make_node("pad", "ZeroPadding2D", "input_1", padding=[[1, 0], [1, 0]]),
        _make_conv_node(1, "pad", 4, size=3, stride=2),
        _make_node("batch_normalization_1", "BatchNormalization", "conv2d_1", epsilon=0.001),
        _make_node("leaky", activation_class, "batch_normalization_1", alpha=0.10000000149),
        _make_node("pool", "MaxPooling2D", "leaky", pool_size=[2, 2], strides=[2, 2], padding="same"),
        _make_node("up", "UpSampling2D", "pool", size=[2, 2]),
        _make_node("join", "Concatenate", "up", "leaky"),
        _make_conv_node(3, "join", 75),
        _make_conv_node(2, "pool", 75),
    ]
    outputs = ["conv2d_2", "conv2d_3"]
    if has_loss:
        nodes += [
            _make_node("input_2", "InputLayer", batch_input_shape=[None, 13, 13, 3, 25]),
            _make_node("yolo_loss", "Lambda", *outputs, "input_2", function=["stored bytecode", None, None]),
        ]
        outputs = ["yolo_loss"]
    return {"layers": nodes, "output_layers": [[name, 0, 0] for name in outputs]}


def _make_node(name, class_name, *sources, **config):
    inbound_nodes = [[[source, 0, 0, {}] for source in sources]] if sources else []
    return {"name": name, "class_name": class_name, "config": config, "inbound_nodes": inbound_nodes}


def _make_conv_node(number, source, filters, size=1, stride=1):
    return _make_node(
        f"conv2d_{number}",
        "Conv2D",
        source,
        filters=filters,
        kernel_size=[size] * 2,
        strides=[stride] * 2,
        dilation_rate=[1, 1],
        padding="valid" if stride > 1 else "same",
        activation="linear",
        use_bias=number > 1,
    )
