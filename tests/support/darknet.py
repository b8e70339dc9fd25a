"""A reference implementation of Darknet's forward pass in NumPy, which shares no code with the package."""

import struct

import numpy as np

ACTIVATIONS = {
    "relu6": lambda x: np.clip(x, 0, 6),
    "linear": lambda x: x,
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relu": lambda x: np.maximum(x, 0),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
}


def write_weights(path, arrays, version=(0, 2, 5)):
    """Write `arrays` as a weights file of Darknet's `version`, and return `path`."""
    images_seen = struct.pack("<q" if version[0] * 10 + version[1] >= 2 else "<i", 1234)
    header = struct.pack("<3i", *version) + images_seen
    path.write_bytes(header + b"".join(array.astype("<f4").tobytes() for array in arrays))
    return path


def format_cfg(sections):
    """Return the cfg for `sections`, each of which is a name and a dict of its values."""
    return "".join(
        f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in values.items())
        for name, values in sections
    )


def run_with_random_weights(sections, image, rng):
    """Return the input of each head as (H, W, channels), and the weights in file order."""
    x = image.transpose(2, 0, 1).astype(float)
    layer_outputs = []
    head_inputs = []
    arrays = []
    for name, values in sections[1:]:
        source_indices = str(values.get("layers", values.get("from", ""))).split(",")
        sources = [layer_outputs[int(index)] for index in source_indices if index]
        if name == "convolutional":
            x, conv_arrays = _run_conv(x, values, rng)
            arrays += conv_arrays
        elif name == "maxpool":
            size = values["size"]
            padding = (size - 1) // 2, size // 2
            x = _extract_windows(x, size, values["stride"], 1, padding, -np.inf).max((3, 4))
        elif name == "avgpool":
            x = x.mean((1, 2), keepdims=True)
        elif name == "upsample":
            x = x.repeat(values["stride"], 1).repeat(values["stride"], 2)
        elif name == "reorg":
            x = _run_reorg(x, values["stride"])
        elif name == "route":
            groups = [np.split(source, values.get("groups", 1)) for source in sources]
            x = np.concatenate([group[values.get("group_id", 0)] for group in groups])
        elif name == "scale_channels":
            x = x * sources[0]
        elif name == "shortcut":
            x = x.copy()
            for source in sources:
                x[: len(source)] += source[: len(x)]
        elif name in ("yolo", "region"):
            head_inputs.append(x.transpose(1, 2, 0))
        x = ACTIVATIONS[values.get("activation", "linear")](x)
        layer_outputs.append(x)
    return head_inputs, arrays


def _run_conv(x, values, rng):
    """Return the output of a convolution with random weights, and those weights in file order."""
    filters = values["filters"]
    size = values["size"]
    groups = values.get("groups", 1)
    dilation = values.get("dilation", 1)
    padding = (size // 2 if values.get("pad") else values.get("padding", 0)) * dilation
    kernel = rng.normal(0, 1, (filters, len(x) // groups, size, size)) / np.sqrt(len(x) // groups) / size
    biases = rng.normal(0, 0.3, filters)
    norm_arrays = []
    if values.get("batch_normalize"):  # the variances are so small that a wrong epsilon changes the output
        kernel *= 0.02
        norm_arrays = [
            rng.uniform(0.5, 1.5, filters),
            rng.normal(0, 0.01, filters),
            rng.uniform(2e-4, 6e-4, filters),
        ]
    windows = _extract_windows(x, size, values.get("stride", 1), dilation, (padding, padding), 0)
    pairs = zip(np.split(windows, groups), np.split(kernel, groups), strict=True)
    y = np.concatenate([np.einsum("chwij,fcij->hwf", *pair) for pair in pairs], axis=-1)
    if norm_arrays:
        scales, means, variances = norm_arrays
        y = (y - means) / np.sqrt(variances + 1e-5) * scales
    return (y + biases).transpose(2, 0, 1), [biases, *norm_arrays, kernel]


def _run_reorg(x, stride):
    """Index the memory of `x` as if it had fewer channels and longer sides, as Darknet does."""
    channels, height, width = x.shape
    channel, row, column = np.indices(x.shape)
    offset, source = np.divmod(channel, channels // stride**2)
    enlarged = x.reshape(-1, height * stride, width * stride)
    moved = enlarged[source, row * stride + offset // stride, column * stride + offset % stride]
    return moved.reshape(-1, height // stride, width // stride)


def _extract_windows(x, size, stride, dilation, padding, fill_value):
    padded = np.pad(x, [(0, 0), padding, padding], constant_values=fill_value)
    span = (size - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (span, span), (1, 2))
    return windows[:, ::stride, ::stride, ::dilation, ::dilation]
