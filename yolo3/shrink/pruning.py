"""Channel pruning with least-squares reconstruction.

The channels that the others predict best are removed first, and the convolutions that read them are refitted
to compute the same outputs from the remaining channels. graph.py defines units, groups and widths.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from yolo3.arrays import Floats, Indices, Pixels
from yolo3.engines import open_engine
from yolo3.model.architecture import get_conv_name, get_norm_name
from yolo3.model.base import Model
from yolo3.model.layers import AvgPool, Conv
from yolo3.model.openvino_builder import GraphBuilder, to_channels_last
from yolo3.shrink.graph import find_channel_groups, is_dense_conv, replace_layers

_MAX_SAMPLED_CELLS = 256  # per layer and image
_VARIANCE_TOLERANCE = 1e-7  # as a fraction of a channel's variance; a smaller residual is rounding error
_EPSILON = 1e-30  # prevents division by zero for a constant channel


class CalibrationImage(NamedTuple):
    """A typical input of the network."""

    pixels: Pixels
    xyxy: Floats  # (N, 4), of its objects


class InputMoments(NamedTuple):
    """The statistics of the C channels that a convolution reads."""

    mean: np.ndarray  # (C,)
    covariance: np.ndarray  # (C, C)


class UnitRanking(NamedTuple):
    """The ranking of one group's units."""

    units: Indices  # (width,), the most useful first
    errors: np.ndarray  # (width + 1,): the reconstruction error if only the first 0, 1, 2 ... units are kept


class Pruner:
    """Ranks the channels of `model` once, on `images`, and then prunes it to any widths."""

    def __init__(self, model: Model, images: Iterable[CalibrationImage]) -> None:
        self.model = model
        self.channel_groups = find_channel_groups(model.architecture)
        self._moments = _measure_input_moments(model, images)
        self.rankings = list(map(self._rank_units, self.channel_groups.groups))

    @property
    def widths(self) -> Indices:
        """The width of each group in the unpruned model."""
        return np.array([len(group) for group in self.channel_groups.groups], np.intp)

    def prune_channels(self, widths: Sequence[int] | Indices) -> Model:
        """Return a model that keeps the `widths[i]` most useful units of group i."""
        removed_units = [
            unit
            for ranking, width in zip(self.rankings, widths, strict=True)
            for unit in ranking.units[width:]
        ]
        keep_masks = [~np.isin(units, removed_units) for units in self.channel_groups.units_by_layer]
        layers = list(self.model.architecture.layers)
        weights = dict(self.model.weights)
        for index, layer in enumerate(layers):
            if not isinstance(layer, Conv):
                continue
            conv_name = get_conv_name(index)
            norm_name = get_norm_name(index)
            if not keep_masks[index].all():  # it loses filters
                filters = int(keep_masks[index].sum())
                layers[index] = replace(layer, filters=filters, groups=1 if is_dense_conv(layer) else filters)
                for name in {conv_name, norm_name} & weights.keys():
                    weights[name] = [array[..., keep_masks[index]] for array in weights[name]]
            if index in self._moments and not keep_masks[index - 1].all():  # it loses input channels
                kernel, offsets = _refit_kernel(
                    weights[conv_name][0], self._moments[index], keep_masks[index - 1]
                )
                if layer.batch_norm:
                    gammas, betas, means, variances = weights[norm_name]
                    weights[conv_name] = [kernel]
                    weights[norm_name] = [gammas, betas, means - offsets, variances]
                else:
                    weights[conv_name] = [kernel, weights[conv_name][1] + offsets]
        return replace_layers(self.model, layers, weights)

    def _rank_units(self, group: Indices) -> UnitRanking:
        """Rank the units of `group` greedily, by the error that each removes given the previous ones."""
        factorizations = []  # one for each convolution that reads the group
        for index, moments in self._moments.items():
            input_units = self.channel_groups.units_by_layer[index - 1]
            channels = np.flatnonzero(np.isin(input_units, group))
            if len(channels):
                unit_indices = np.searchsorted(group, input_units[channels])
                kernel = self._compute_scaled_kernel(index)
                factorizations.append(_PivotedCholesky(kernel, moments.covariance, channels, unit_indices))

        order = []
        gains = []
        is_unranked = np.ones(len(group), bool)
        for _ in group:
            estimated_gains = np.zeros(len(group))
            for factorization in factorizations:
                estimated_gains += factorization.estimate_gains(len(group))
            best_index = int(np.where(is_unranked, estimated_gains, -np.inf).argmax())
            order.append(best_index)
            gains.append(sum(factorization.select_unit(best_index) for factorization in factorizations))
            is_unranked[best_index] = False
        return UnitRanking(group[order], np.cumsum([0, *gains[::-1]])[::-1])

    def _compute_scaled_kernel(self, index: int) -> np.ndarray:
        """Return layer `index`'s kernel times its batch norm's scale, as (input channels, taps * filters)."""
        kernel: np.ndarray = self.model.weights[get_conv_name(index)][0]
        if get_norm_name(index) in self.model.weights:
            gammas, _, _, variances = self.model.weights[get_norm_name(index)]
            kernel = kernel * (gammas / np.sqrt(variances + self.model.architecture.epsilon))
        return np.moveaxis(kernel, 2, 0).reshape(kernel.shape[2], -1)


class _PivotedCholesky:
    """An incremental Cholesky factorization of the covariance of one convolution's input `channels`.

    The pivots are the channels that are kept. The error is that of the convolution's output, when the other
    channels are predicted from the pivots. `unit_indices` has each channel's unit, as an index in its group.
    """

    def __init__(
        self, kernel: np.ndarray, covariance: np.ndarray, channels: Indices, unit_indices: Indices
    ) -> None:
        gram = (kernel @ kernel.T).astype(float)
        output_variance = max(np.sum(gram * covariance), _EPSILON)
        block = np.ix_(channels, channels)
        self._gram = gram[block] / output_variance  # normalized, so that all convolutions count equally
        self._covariance = covariance[block]
        self._unit_indices = unit_indices
        self._factors = np.empty((len(channels), len(channels)))  # one row for each pivot
        self._rank = 0
        self._residual_variances = self._covariance.diagonal().copy()
        self._min_variances = _VARIANCE_TOLERANCE * self._residual_variances + _EPSILON
        # r' G r, for the Gram matrix G and each column r of the residual covariance.
        self._residual_norms = np.sum((self._gram @ self._covariance) * self._covariance, axis=0)

    def estimate_gains(self, unit_count: int) -> np.ndarray:
        """Return the error that each of the group's `unit_count` units would remove as the next pivot."""
        is_informative = self._residual_variances > self._min_variances
        variances = np.maximum(self._residual_variances, self._min_variances)
        channel_gains = is_informative * self._residual_norms.clip(0) / variances
        return np.bincount(self._unit_indices, channel_gains, unit_count)

    def select_unit(self, unit_index: int) -> float:
        """Make the channels of `unit_index` pivots, and return the error that this removes."""
        total_gain = 0.0
        for channel in np.flatnonzero(self._unit_indices == unit_index).tolist():
            if self._residual_variances[channel] > self._min_variances[channel]:
                total_gain += self._add_pivot(channel)
        return total_gain

    def _add_pivot(self, channel: int) -> float:
        factors = self._factors[: self._rank]
        residual = self._covariance[channel] - factors[:, channel] @ factors
        factor = residual / np.sqrt(self._residual_variances[channel])
        weighted_factor = self._gram @ factor
        cross_terms = self._covariance @ weighted_factor - (factors @ weighted_factor) @ factors
        gain = factor @ weighted_factor
        self._residual_norms += factor * (factor * gain - 2 * cross_terms)
        self._residual_variances -= factor**2
        self._factors[self._rank] = factor
        self._rank += 1
        return gain


def _refit_kernel(kernel: Floats, moments: InputMoments, keep_mask: np.ndarray) -> tuple[Floats, Floats]:
    """Return the least-squares kernel on the K input channels of `keep_mask`, and an offset for each filter.

    Each of the R removed channels is replaced by its linear prediction from the kept ones.
    """
    kept_covariance = moments.covariance[np.ix_(keep_mask, keep_mask)]  # (K, K)
    cross_covariance = moments.covariance[np.ix_(keep_mask, ~keep_mask)]  # (K, R)
    variances = kept_covariance.diagonal() + _EPSILON

    # The ridge regression shrinks toward the best single predictor of each channel, not toward zero.
    # That matters where the images leave the fit underdetermined, as after a wide pool.
    slopes = cross_covariance / variances[:, None]
    best_predictors = (slopes * cross_covariance).argmax(axis=0), np.arange(slopes.shape[1])
    coefficients = np.zeros_like(slopes)  # (K, R)
    coefficients[best_predictors] = slopes[best_predictors]
    ridge = np.diag(_VARIANCE_TOLERANCE * (variances + variances.mean()))
    coefficients += np.linalg.solve(
        kept_covariance + ridge, cross_covariance - kept_covariance @ coefficients
    )
    intercepts = moments.mean[~keep_mask] - moments.mean[keep_mask] @ coefficients  # (R,)

    removed_kernel = kernel[:, :, ~keep_mask]  # (size, size, R, filters)
    new_kernel = kernel[:, :, keep_mask] + coefficients.astype(np.float32) @ removed_kernel
    offsets = intercepts @ removed_kernel.sum(axis=(0, 1))
    return new_kernel, offsets.astype(np.float32)


@dataclass(frozen=True, eq=False)
class _FeatureExtractor(Model):
    """A model whose OpenVINO graph returns the outputs of the layers at `layer_indices`."""

    layer_indices: Sequence[int]

    def to_openvino(self) -> Any:
        builder = GraphBuilder(self.architecture, dict(self.weights))
        return builder.build_model([to_channels_last(builder.features[i]) for i in self.layer_indices])


def _measure_input_moments(model: Model, images: Iterable[CalibrationImage]) -> dict[int, InputMoments]:
    """Return the moments of the input of each dense convolution but the first layer, by layer index."""
    layers = model.architecture.layers
    conv_indices = [index for index, layer in enumerate(layers) if index and is_dense_conv(layer)]
    # A linear relation between a layer's channels also holds for their global averages, so the input of an
    # average pool is measured instead of its output, which has only one cell.
    source_indices = [i - 2 if isinstance(layers[i - 1], AvgPool) else i - 1 for i in conv_indices]
    engine = open_engine(_FeatureExtractor(model.spec, model.weights, source_indices), "openvino", "f32")
    rng = np.random.default_rng(0)
    samples: dict[int, list[Floats]] = {index: [] for index in conv_indices}
    for pixels, xyxy in images:
        normalized_xyxy = xyxy / np.tile(pixels.shape[1::-1], 2)
        for index, (features,) in zip(conv_indices, engine.run(pixels[None]), strict=True):
            samples[index].append(_sample_cells(features, normalized_xyxy, rng))

    moments = {}
    for index in conv_indices:
        cells = np.concatenate(samples.pop(index), dtype=float)  # (cells, C)
        mean = cells.mean(axis=0)
        cells -= mean
        moments[index] = InputMoments(mean, cells.T @ cells / len(cells))
    return moments


def _sample_cells(features: Floats, normalized_xyxy: np.ndarray, rng: np.random.Generator) -> Floats:
    """Return random cells of (H, W, C) `features`, as (cells, C).

    Half of them lie in the boxes `normalized_xyxy`, since objects may cover very little of an image.
    """
    height, width, _ = features.shape
    cell_count = min(_MAX_SAMPLED_CELLS, height * width)
    cell_indices = rng.choice(height * width, cell_count, replace=False)
    if len(normalized_xyxy):
        top_left, bottom_right = np.hsplit(rng.choice(normalized_xyxy, cell_count // 2), 2)
        points = top_left + rng.random(top_left.shape) * (bottom_right - top_left)
        x, y = (points.clip(0, 0.999) * [width, height]).astype(int).T
        cell_indices[: cell_count // 2] = y * width + x
    return features.reshape(height * width, -1)[cell_indices]
