"""Shuffled, augmented training batches.

An example depends only on the seed, the step and its index in the batch. So a resumed run gets the same
batches, and so does any number of threads or workers.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from yolo3._util.threads import count_usable_cores, map_in_threads
from yolo3.arrays import Indices, Pixels, SizeHW
from yolo3.detections import Detections
from yolo3.letterbox import Letterbox, round_up_to_stride
from yolo3.media.drawing import Annotator
from yolo3.media.images import decode_image
from yolo3.media.pixel_formats import convert_channels
from yolo3.model.architecture import Architecture
from yolo3.model.spec import ModelSpec
from yolo3.model.targets import IGNORE_INDEX
from yolo3.training.augment import BoxExample, augment_examples
from yolo3.training.config import Recipe

_CACHE_BYTES = 2**30  # of decoded images
_PROVISIONAL_TOTAL_STEPS = 1000  # under a time limit, until the schedule has timed some steps
_MAX_THREADS_PER_DEVICE = 8
_CLASS_BALANCE = 0.7  # at 1, `focus` would choose all classes equally often

# Shuffling and augmentation draw from separate random streams.
_SHUFFLE_STREAM = 0
_AUGMENTATION_STREAM = 1


class Batch(NamedTuple):
    images: Pixels  # (B, H, W, channels)
    targets: tuple[np.ndarray, ...]  # each (B, ...), in the form that the task's loss takes


class _HasPixels(Protocol):
    @property
    def pixels(self) -> Pixels: ...


class DataLoader[Example: _HasPixels](ABC):
    """Shuffles, caches and batches samples. A subclass reads, augments and encodes one kind of label."""

    def __init__(self, samples: Sequence[Any], spec: ModelSpec, recipe: Recipe) -> None:
        """Load `samples`, each with the `path` and `size_hw` of its image, for the network `spec`."""
        self.samples = samples
        self.spec = spec
        self.recipe = recipe
        self.steps_per_epoch = math.ceil(len(samples) / recipe.batch)
        self.total_steps = self.steps_per_epoch * recipe.epochs if recipe.epochs else _PROVISIONAL_TOTAL_STEPS
        self.canvas_hw = self._choose_canvas_size()
        cache_size = _CACHE_BYTES // (3 * math.prod(spec.architecture.input_hw))
        self._read_cached_example = functools.lru_cache(cache_size)(self._read_example)
        self._get_sample_order = functools.lru_cache(2)(self._shuffle_samples)

    def generate_batches(
        self, first_step: int = 0, indices: range | None = None, device_count: int = 1
    ) -> Generator[Batch]:
        """Yield the batches from `first_step` on, without end. Threads prepare them in advance.

        `indices` selects a worker's slice of each batch, and the thread count grows with its `device_count`.
        """
        indices = indices or range(self.recipe.batch)
        thread_count = min(count_usable_cores(), _MAX_THREADS_PER_DEVICE * device_count)
        return map_in_threads(
            lambda step: self.get_batch(step, indices), itertools.count(first_step), thread_count
        )

    def get_batch(self, step: int, indices: Iterable[int]) -> Batch:
        """Return the images and targets of the examples at `indices` in the batch of `step`."""
        examples = [self.get_example(step, index) for index in indices]
        channel_count = self.spec.architecture.channels
        images = np.stack([convert_channels(example.pixels, channel_count) for example in examples])
        targets = [self._encode_targets(example) for example in examples]
        return Batch(images, tuple(map(np.stack, zip(*targets, strict=True))))

    def get_example(self, step: int, index: int) -> Example:
        """Return the augmented example at `index` in the batch of `step`."""
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, _AUGMENTATION_STREAM, step, index])
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        position = (step_in_epoch * recipe.batch + index) % len(self.samples)
        sample_indices = [int(self._get_sample_order(epoch)[position])]
        if step < recipe.mosaic_until * self.total_steps and rng.random() < recipe.mosaic:
            sample_indices += rng.integers(len(self.samples), size=3).tolist()
        examples = [self._select_example(sample_index, rng) for sample_index in sample_indices]
        return self._augment_examples(examples, rng)

    @abstractmethod
    def draw_example(self, example: Example) -> Pixels:
        """Return the image of `example` with its labels drawn on it."""

    @abstractmethod
    def _read_example(self, sample_index: int) -> Example:
        """Return the sample's image and labels, resized by `_read_resized_image` and not augmented."""

    @abstractmethod
    def _augment_examples(self, examples: list[Example], rng: np.random.Generator) -> Example:
        """Return an example of size `canvas_hw`, made from one of `examples` or from a mosaic of four."""

    @abstractmethod
    def _encode_targets(self, example: Example) -> Sequence[np.ndarray]:
        """Return the labels of `example` in the form that the task's loss takes."""

    def _select_example(self, sample_index: int, rng: np.random.Generator) -> Example:
        """Return the example to use when `sample_index` is drawn. A subclass may substitute another."""
        return self._read_cached_example(sample_index)

    def _read_resized_image(self, sample: Any) -> tuple[Letterbox, Pixels]:
        """Return the image of `sample` at the scale that the trained model will see, and that transform."""
        letterbox = Letterbox.fit(sample.size_hw, self.spec.architecture.input_hw, stride=1)
        image = decode_image(sample.path, lambda _: letterbox.content_hw)
        return letterbox, letterbox.apply(image.pixels)

    def _choose_canvas_size(self) -> SizeHW:
        if self.spec.FIXED_SIZE:
            return self.spec.architecture.input_hw
        return choose_canvas_size(self.samples, self.spec.architecture, self.recipe)

    def _shuffle_samples(self, epoch: int) -> Indices:
        rng = np.random.default_rng([self.recipe.seed, _SHUFFLE_STREAM, epoch])
        return rng.permutation(len(self.samples))


class BoxDataLoader(DataLoader[BoxExample]):
    """Loads images with boxes. A subclass encodes the boxes as the targets of its model family."""

    def draw_example(self, example: BoxExample) -> Pixels:
        keep_mask = example.class_ids != IGNORE_INDEX
        ground_truth = Detections.from_ground_truth(
            example.xyxy[keep_mask], example.class_ids[keep_mask], self.spec.class_names
        )
        return Annotator().draw(example.pixels, ground_truth, show_scores=False)

    def _read_example(self, sample_index: int) -> BoxExample:
        sample = self.samples[sample_index]
        letterbox, pixels = self._read_resized_image(sample)
        class_ids = np.where(sample.valid_mask, sample.class_ids, IGNORE_INDEX)
        return BoxExample(pixels, letterbox.to_input(sample.xyxy), class_ids)

    def _augment_examples(self, examples: list[BoxExample], rng: np.random.Generator) -> BoxExample:
        return augment_examples(examples, self.canvas_hw, self.recipe, rng)

    def _select_example(self, sample_index: int, rng: np.random.Generator) -> BoxExample:
        """With probability `focus`, substitute a crop around an object that is drawn from the whole dataset.

        An image without boxes is never replaced, so background images keep their frequency.
        """
        focus = self.recipe.focus
        if not (focus and rng.random() < focus and len(self.samples[sample_index].xyxy)):
            return self._read_cached_example(sample_index)
        object_indices, cumulative_weights = self._object_distribution
        choice = np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1])
        sample_index, box_index = object_indices[choice].tolist()
        return self._read_cached_example(sample_index)._replace(focus_index=box_index)

    @functools.cached_property
    def _object_distribution(self) -> tuple[Indices, np.ndarray]:
        """The (N, 2) sample and box indices of all objects, and their (N,) cumulative sampling weights."""
        objects = np.array(
            [
                (sample_index, box_index, sample.class_ids[box_index])
                for sample_index, sample in enumerate(self.samples)
                for box_index in np.flatnonzero(sample.valid_mask)
            ]
        )
        sample_indices, _, class_ids = objects.T
        # A crop around one object of a crowded image shows others too.
        weights = np.bincount(sample_indices)[sample_indices] ** -0.5
        class_weights = np.bincount(class_ids, weights)[class_ids] ** -_CLASS_BALANCE
        return objects[:, :2], np.cumsum(weights * class_weights)


def choose_canvas_size(samples: Sequence[Any], architecture: Architecture, recipe: Recipe) -> SizeHW:
    """Return the size of a batch's images: one that holds 90% of the resized `samples`, up to `crop`."""
    if not architecture.supports_any_size:
        return architecture.input_hw
    height, width = architecture.input_hw
    if recipe.rectangular:
        sizes_hw = [Letterbox.fit(sample.size_hw, architecture.input_hw).content_hw for sample in samples]
        height, width = np.quantile(sizes_hw, 0.9, axis=0, method="higher").tolist()
    crop_size = recipe.crop or max(height, width)
    return round_up_to_stride((min(height, crop_size), min(width, crop_size)), architecture.stride)
