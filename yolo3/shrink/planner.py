"""The choice of heads, input size, channels and blocks that reaches a speedup at the lowest loss."""

import bisect
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolo3.arrays import Floats, Indices, Pixels
from yolo3.datasets import Dataset
from yolo3.detector import YOLO
from yolo3.engines import open_engine
from yolo3.evaluation import evaluate
from yolo3.model.base import Model
from yolo3.shrink.distillation import compute_distillation_loss
from yolo3.shrink.graph import find_residual_blocks, remove_layers
from yolo3.shrink.latency import Latency, LatencyBenchmark, LatencyPredictor
from yolo3.shrink.pruning import CalibrationImage, Pruner

_VECTOR_WIDTH = 16  # floats in an AVX-512 vector; any other width costs as much as the next multiple
_WIDTH_FACTOR = 0.85  # by which one step narrows a group
_MAX_AP_IMAGES = 100
_MAX_SENSITIVITY_IMAGES = 16
_MAX_SPEEDUP_EXPONENT = 0.85  # a flexible target is at most the highest possible speedup to this power
_MIN_AP_FRACTION_AFTER_RESIZE = 0.96  # training does not recover the AP that small objects lose
_MIN_AP_FRACTION_WITHOUT_HEAD = 0.995
_MIN_LATENCY_SAVING = 1e-9


class PruningPlan(NamedTuple):
    widths: Indices  # of each channel group
    removed_blocks: tuple[range, ...] = ()


def remove_unused_heads(model: Model, dataset: Dataset, gpu_num: int) -> Model:
    """Return `model` without the heads that add almost nothing to its AP on `dataset`."""
    min_ap = _MIN_AP_FRACTION_WITHOUT_HEAD * _estimate_ap(model, dataset, gpu_num)
    if not min_ap:
        return model
    for position in reversed(range(len(model.architecture.heads))):
        head_indices = model.architecture.head_indices
        if len(head_indices) == 1:
            break
        candidate = remove_layers(model, head_indices=[head_indices[position]])
        if _estimate_ap(candidate, dataset, gpu_num) >= min_ap:
            model = candidate
    return model


def reduce_input_size(model: Model, dataset: Dataset, speedup: float, gpu_num: int) -> Model:
    """Return `model` at the smallest input size that keeps nearly all its AP on `dataset`.

    The pixel count falls by at most the square root of `speedup`, which leaves the rest to pruning.
    """
    architecture = model.architecture
    if not architecture.supports_any_size:
        return model
    min_ap = _MIN_AP_FRACTION_AFTER_RESIZE * _estimate_ap(model, dataset, gpu_num)
    if not min_ap:
        return model
    grid_hw = np.array(architecture.input_hw) / architecture.stride
    min_long_side = round(grid_hw.max() / speedup**0.25)
    smallest_model = model
    for long_side in reversed(range(min_long_side, int(grid_hw.max()))):
        new_grid_hw = np.ceil(grid_hw * long_side / grid_hw.max()).astype(int)
        height, width = (new_grid_hw * architecture.stride).tolist()
        candidate = model.with_input_size((height, width))
        if _estimate_ap(candidate, dataset, gpu_num) < min_ap:
            break
        smallest_model = candidate
    return smallest_model


def prune_to_speedup(
    model: Model,
    images: list[CalibrationImage],
    benchmark: LatencyBenchmark,
    speedup: float,
    is_flexible: bool,
    on_progress: Callable[[int, int], None],
) -> tuple[Model, Latency]:
    """Return the least pruned model that is measured to have `speedup`, or else the most pruned one.

    If `is_flexible`, `speedup` is lowered where it would leave too few channels to train.
    """
    pruner = Pruner(model, images)
    predictor = LatencyPredictor(pruner, benchmark, np.minimum(pruner.widths, _VECTOR_WIDTH))
    sensitivity_images = [image.pixels for image in images[:_MAX_SENSITIVITY_IMAGES]]
    sensitivity = _measure_sensitivity(pruner, sensitivity_images, on_progress)
    plans = list(_generate_plans(pruner.widths, sensitivity, predictor))

    def build_model(plan_index: int) -> Model:
        plan = plans[plan_index]
        return remove_layers(pruner.prune_channels(plan.widths), blocks=plan.removed_blocks)

    @functools.cache
    def measure_latency(plan_index: int) -> Latency:
        return benchmark.measure_latency(build_model(plan_index))

    last_index = len(plans) - 1
    if is_flexible:
        speedup = min(speedup, measure_latency(last_index).speedup ** _MAX_SPEEDUP_EXPONENT)
    plan_index = bisect.bisect_left(range(last_index), speedup, key=lambda i: measure_latency(i).speedup)
    return build_model(plan_index), measure_latency(plan_index)


def _estimate_ap(model: Model, dataset: Dataset, gpu_num: int) -> float:
    """Return the AP of `model` on up to `_MAX_AP_IMAGES` evenly spaced images of `dataset` with objects."""
    samples = [sample for sample in dataset.samples if sample.valid_mask.any()]
    step = -(-len(samples) // _MAX_AP_IMAGES)
    return evaluate(YOLO(model, gpu_num=gpu_num), replace(dataset, samples=samples[::step])).ap


class _Sensitivity(NamedTuple):
    """The distillation loss against the unpruned model that each change causes on its own."""

    group_losses: list[np.ndarray]  # for each group, indexed by its width
    block_losses: dict[range, float]  # for the removal of each residual block


def _measure_sensitivity(
    pruner: Pruner, images: list[Pixels], on_progress: Callable[[int, int], None]
) -> _Sensitivity:
    """Prune each group to a third, and remove each block, one at a time, and measure the loss on `images`.

    A group's loss at its other widths is taken to be proportional to the reconstruction error.
    """
    model = pruner.model
    blocks = find_residual_blocks(model.architecture)
    total_count = len(pruner.widths) + len(blocks)
    reference_outputs = _compute_outputs(model, images)

    def measure_loss(candidate: Model) -> float:
        outputs = _compute_outputs(candidate, images)
        return max(0, float(compute_distillation_loss(outputs, reference_outputs, model.architecture.heads)))

    group_losses = []
    for group_index, ranking in enumerate(pruner.rankings):
        probe_widths = pruner.widths.copy()
        probe_widths[group_index] //= 3
        probe_error = ranking.errors[probe_widths[group_index]]
        loss_per_error = 0.0
        if pruner.widths[group_index] > _VECTOR_WIDTH and probe_error > 0:
            loss_per_error = measure_loss(pruner.prune_channels(probe_widths)) / probe_error
        group_losses.append(ranking.errors * loss_per_error)
        on_progress(len(group_losses), total_count)

    block_losses = {}
    for block in blocks:
        block_losses[block] = measure_loss(remove_layers(model, blocks=[block]))
        on_progress(len(group_losses) + len(block_losses), total_count)
    return _Sensitivity(group_losses, block_losses)


def _compute_outputs(model: Model, images: list[Pixels]) -> list[Floats]:
    """Return each head's logits for `images`, as one batch."""
    engine = open_engine(model, "openvino")
    outputs_by_image = [engine.run(pixels[None]) for pixels in images]
    return list(map(np.concatenate, zip(*outputs_by_image, strict=True)))


def _generate_plans(
    full_widths: Indices, sensitivity: _Sensitivity, predictor: LatencyPredictor
) -> Iterator[PruningPlan]:
    """Yield ever smaller plans, from `full_widths` on. Each step adds the lowest loss per time saved."""
    plan = PruningPlan(full_widths)
    while True:
        yield plan
        latency = _predict_latency(plan, predictor)
        candidates = []
        for next_plan, added_loss in _generate_steps(plan, sensitivity):
            saving = latency - _predict_latency(next_plan, predictor)
            if saving > _MIN_LATENCY_SAVING:
                candidates.append((added_loss / saving, next_plan))
        if not candidates:
            return
        _, plan = min(candidates, key=lambda candidate: candidate[0])


def _generate_steps(plan: PruningPlan, sensitivity: _Sensitivity) -> Iterator[tuple[PruningPlan, float]]:
    """Yield each plan that removes one more block or narrows one group of `plan`, with the added loss."""
    for block, loss in sensitivity.block_losses.items():
        if block not in plan.removed_blocks:
            yield PruningPlan(plan.widths, (*plan.removed_blocks, block)), loss
    for group_index in np.flatnonzero(plan.widths > _VECTOR_WIDTH):
        width = plan.widths[group_index]
        new_width = max(1, int(width * _WIDTH_FACTOR) // _VECTOR_WIDTH) * _VECTOR_WIDTH
        widths = plan.widths.copy()
        widths[group_index] = new_width
        losses = sensitivity.group_losses[group_index]
        yield PruningPlan(widths, plan.removed_blocks), losses[new_width] - losses[width]


def _predict_latency(plan: PruningPlan, predictor: LatencyPredictor) -> float:
    latencies = predictor.predict_layer_latencies(plan.widths)
    removed_latency = sum(latencies[block.start : block.stop].sum() for block in plan.removed_blocks)
    return float(latencies.sum() - removed_latency)
