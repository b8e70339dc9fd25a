"""Analysis and editing of a model's layer graph. Nothing here needs data."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np

from yolo3.arrays import Indices
from yolo3.decode import Head
from yolo3.model.architecture import Architecture, Weights, get_conv_name, get_norm_name
from yolo3.model.base import Model
from yolo3.model.layers import Conv, Layer, MaxPool, Reorg, Route, ScaleChannels, Shortcut, get_sources

_FIXED_UNIT = 0  # holds all channels that cannot be removed
_MAX_FUSED_STRIDE = 4  # pools are fused into convolutions until the feature map has this stride


class ChannelGroups(NamedTuple):
    """The dependencies between channels.

    A unit is a set of channels that can only be removed together, such as those that a shortcut adds.
    A group is a set of units that pass through the same layers. Its width is its number of units.
    """

    units_by_layer: list[Indices]  # the unit of each output channel of each layer
    groups: list[Indices]  # the ascending units of each group


def find_channel_groups(architecture: Architecture) -> ChannelGroups:
    """Return the units and groups of the removable channels of `architecture`."""
    units_by_layer = _trace_units(architecture)
    unit_count = 1 + max(map(np.max, units_by_layer))
    channel_counts = np.stack(  # (units, layers)
        [np.bincount(units, minlength=unit_count) for units in units_by_layer], axis=1
    )
    groups: dict[bytes, list[int]] = {}
    for unit, counts_by_layer in enumerate(channel_counts):
        if unit != _FIXED_UNIT and counts_by_layer.any():
            groups.setdefault(counts_by_layer.tobytes(), []).append(unit)
    return ChannelGroups(units_by_layer, list(map(np.array, groups.values())))


def is_dense_conv(layer: Layer) -> TypeGuard[Conv]:
    """Return whether `layer` is a convolution in which each filter reads every input channel."""
    return isinstance(layer, Conv) and layer.groups == 1


def find_residual_blocks(architecture: Architecture) -> list[range]:
    """Return the layer indices of each removable residual block: its branch, followed by its shortcut."""
    layers = architecture.layers
    blocks = []
    for index, layer in enumerate(layers):
        if not (isinstance(layer, Shortcut) and len(layer.sources) == 1 and layer.activation == "linear"):
            continue
        source_index = layer.sources[0]
        branch = range(source_index + 1, index)
        later_inputs = set().union(*map(architecture.get_input_indices, range(index + 1, len(layers))))
        keeps_shape = architecture.shapes[index] == architecture.shapes[source_index]
        is_plain_branch = not any(isinstance(layers[i], Head | Shortcut) for i in branch)
        if keeps_shape and is_plain_branch and later_inputs.isdisjoint(branch):
            blocks.append(range(branch.start, index + 1))
    return blocks


def replace_layers(model: Model, layers: Sequence[Layer], weights: Weights) -> Model:
    """Return a model with the settings of `model`, and with `layers` and `weights`."""
    architecture = replace(model.architecture, layers=tuple(layers))
    return Model(replace(model.spec, architecture=architecture), weights)


def remove_layers(
    model: Model, *, head_indices: Collection[int] = (), blocks: Collection[range] = ()
) -> Model:
    """Return `model` without the heads at `head_indices`, `blocks`, and all layers that fed only those.

    Both arguments hold layer indices. A layer that read the output of a block reads its input instead.
    """
    architecture = model.architecture
    bypasses = {block[-1]: block[0] - 1 for block in blocks}

    def resolve_index(index: int) -> int:
        while index in bypasses:
            index = bypasses[index]
        return index

    required_indices = set(architecture.head_indices) - set(head_indices)
    for index in reversed(range(len(architecture.layers))):
        if index in required_indices:
            required_indices.update(map(resolve_index, architecture.get_input_indices(index)))

    layers: list[Layer] = []
    weights: Weights = {}
    new_indices: dict[int, int] = {}
    for index in sorted(required_indices):
        layer = architecture.layers[index]
        sources = tuple(new_indices[resolve_index(source)] for source in get_sources(layer))
        if sources:
            layer = replace(layer, sources=sources)  # type: ignore[arg-type]
        if index and not isinstance(layer, Route):
            input_index = new_indices[resolve_index(index - 1)]
            if input_index < len(layers) - 1:  # its implicit input is no longer the previous layer
                layers.append(Route((input_index,)))
        new_indices[index] = len(layers)
        layers.append(layer)
        for get_name in (get_conv_name, get_norm_name):
            if get_name(index) in model.weights:
                weights[get_name(new_indices[index])] = model.weights[get_name(index)]
    return replace_layers(model, layers, weights)


def replace_pools_with_strides(model: Model) -> Model:
    """Return `model` with each of its first 3x3 convolution and 2x2 pool pairs as one strided convolution.

    These layers take much of the time, yet are too narrow for pruning to gain much. The outputs change,
    so the result needs training. A model without such a pair is returned as it is.
    """
    architecture = model.architecture
    layers = list(architecture.layers)
    referenced_indices = {source for layer in layers for source in get_sources(layer)}
    pools = []
    for index, (conv, pool) in enumerate(itertools.pairwise(architecture.layers)):
        if (
            isinstance(conv, Conv)
            and (conv.size, conv.stride, conv.padding) == (3, 1, 1)
            and pool == MaxPool(2, 2)
            and index not in referenced_indices
            and architecture.shapes[index].stride < _MAX_FUSED_STRIDE
        ):
            layers[index] = replace(conv, stride=2)
            layers[index + 1] = MaxPool(1, 1)  # an identity, which keeps the indices until it is removed
            pools.append(range(index + 1, index + 2))
    if not pools:
        return model
    return remove_layers(replace_layers(model, layers, model.weights), blocks=pools)


class _UnitForest:
    """A union-find structure over units. The root of each set is its lowest unit."""

    def __init__(self) -> None:
        self._parents = [_FIXED_UNIT]

    def create_units(self, count: int) -> Indices:
        units = np.arange(len(self._parents), len(self._parents) + count)
        self._parents += units.tolist()
        return units

    def find_root(self, unit: int) -> int:
        while self._parents[unit] != unit:
            unit = self._parents[unit]
        return unit

    def merge_units(self, first: Indices, second: Indices) -> None:
        """Merge each unit of `first` with that at the same index of `second`, up to the shorter length."""
        for pair in zip(first.tolist(), second.tolist(), strict=False):
            low_root, high_root = sorted(map(self.find_root, pair))
            self._parents[high_root] = low_root


def _trace_units(architecture: Architecture) -> list[Indices]:
    """Return the unit of each output channel of each layer.

    Each filter starts a unit, and units are merged where a layer combines their channels.
    """
    forest = _UnitForest()
    outputs: list[Indices] = []
    units = np.full(architecture.channels, _FIXED_UNIT)
    for layer, shape in zip(architecture.layers, architecture.shapes, strict=True):
        match layer:
            case Conv(filters, groups=1):
                units = forest.create_units(filters)
            case Conv(filters, groups=groups) if filters == groups == len(units):
                pass  # a depthwise filter belongs to the unit of its input channel
            case Conv() | Reorg() | Head():
                forest.merge_units(units, np.full_like(units, _FIXED_UNIT))
                units = np.full(shape.channels, _FIXED_UNIT)
            case Shortcut(sources) | ScaleChannels(sources):
                for source in sources:
                    forest.merge_units(units, outputs[source])
            case Route(sources, groups, group_id):
                source_slices = [np.split(outputs[source], groups) for source in sources]
                for first_slice, *other_slices in source_slices:
                    for other_slice in other_slices:  # the slices must keep equal sizes
                        forest.merge_units(first_slice, other_slice)
                units = np.concatenate([slices[group_id] for slices in source_slices])
        outputs.append(units)
    return [np.array([forest.find_root(unit) for unit in output.tolist()]) for output in outputs]
