"""The training of a student, on the labels and on the teacher's outputs for the same augmented images."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from yolo3.arrays import SizeHW
from yolo3.datasets import Dataset, Sample
from yolo3.decode import OBJECTNESS, Head, Tensor
from yolo3.engines import Engine
from yolo3.model.base import Model
from yolo3.model.spec import ModelSpec
from yolo3.training.checkpoint import RunDirectory
from yolo3.training.config import Recipe
from yolo3.training.data_loader import Batch, choose_canvas_size
from yolo3.training.defaults import resolve_recipe
from yolo3.training.task import TaskLoss
from yolo3.yolov3.data_loader import YoloV3DataLoader
from yolo3.yolov3.defaults import DEFAULT_FOCUS, choose_crop_size
from yolo3.yolov3.task import YoloV3Task

_BOX_WEIGHT = 5.0  # relative to the class term
_PIXELS_PER_ROUND = 8e8  # sets the default number of epochs
_LEARNING_RATE = 3e-3
_MIN_CROP_SIZE = 256
_FROZEN_STRIDE = 4  # the convolutions up to this stride are frozen


def create_student_recipe(
    recipe: Recipe, student: Model, teacher: Model, train: Dataset, length_factor: int = 1
) -> Recipe:
    """Return `recipe` with all defaults resolved for `student`. `length_factor` scales the default epochs."""
    architecture = student.architecture
    crop_size = choose_crop_size(architecture, train, _MIN_CROP_SIZE)
    recipe = replace(recipe, size_hw=architecture.input_hw, crop=crop_size, focus=DEFAULT_FOCUS)
    if _get_first_strides(student) != _get_first_strides(teacher):
        recipe = replace(recipe, freeze=0)  # convolutions that have replaced pools must be retrained
    canvas_hw = choose_canvas_size(train.samples, architecture, recipe)
    image_count = length_factor * _PIXELS_PER_ROUND / math.prod(canvas_hw)
    return resolve_recipe(
        recipe,
        architecture,
        student.weights,
        epochs=math.ceil(image_count / len(train)),
        lr=_LEARNING_RATE,
        frozen_stride=_FROZEN_STRIDE,
    )


def _get_first_strides(model: Model) -> list[float]:
    return [model.architecture.shapes[index].stride for index in model.architecture.conv_indices[:2]]


def compute_distillation_loss(
    student_outputs: Sequence[Tensor], teacher_outputs: Sequence[Tensor], heads: Sequence[Head], xp: Any = np
) -> Tensor:
    """Return the loss per image, which is 0 for equal logits. `xp` is NumPy or `keras.ops`.

    The box and class terms of each anchor are weighted by the teacher's objectness.
    """
    total_loss = 0
    for student_output, teacher_output, head in zip(student_outputs, teacher_outputs, heads, strict=True):
        logits = xp.reshape(student_output, (-1, 5 + head.classes))  # (B * H * W * A, 5 + C)
        teacher_logits = xp.reshape(teacher_output, (-1, 5 + head.classes))
        teacher_probabilities = (1 + xp.tanh(teacher_logits / 2)) / 2  # the sigmoid, which NumPy lacks
        # The KL divergence of the student's Bernoulli distribution from the teacher's, for each logit.
        divergences = (
            xp.logaddexp(logits, 0.0)
            - xp.logaddexp(teacher_logits, 0.0)
            - teacher_probabilities * (logits - teacher_logits)
        )
        box_losses = xp.sum(divergences[:, :2] + xp.square(logits[:, 2:4] - teacher_logits[:, 2:4]), axis=1)
        object_losses = _BOX_WEIGHT * box_losses + xp.sum(divergences[:, 5:], axis=1)
        total_loss += xp.sum(
            divergences[:, OBJECTNESS] + teacher_probabilities[:, OBJECTNESS] * object_losses
        )
    return total_loss / student_outputs[0].shape[0]


class _DistillationDataLoader(YoloV3DataLoader):
    """Appends the outputs of `teacher` to the targets of each batch."""

    def __init__(self, samples: Sequence[Sample], spec: ModelSpec, recipe: Recipe, teacher: Engine) -> None:
        super().__init__(samples, spec, recipe)
        self._teacher = teacher

    def get_batch(self, step: int, indices: Iterable[int]) -> Batch:
        images, targets = super().get_batch(step, indices)
        return Batch(images, (*targets, *self._teacher.run(images, throughput=True)))


class StudentTask(YoloV3Task):
    """YOLOv3's task plus a distillation loss, if there is a `teacher`, which has the student's heads."""

    max_validations: ClassVar = 2

    def __init__(self, teacher: Engine | None) -> None:
        self._teacher = teacher

    def write_report(self, directory: RunDirectory, val: Dataset, gpu_num: int) -> None:
        """Write nothing, since the run directory of a round is temporary."""

    def create_data_loader(self, train: Dataset, spec: ModelSpec, recipe: Recipe) -> YoloV3DataLoader:
        if self._teacher is None:
            return super().create_data_loader(train, spec, recipe)
        return _DistillationDataLoader(train.samples, spec, recipe, self._teacher)

    def create_loss(self, spec: ModelSpec, recipe: Recipe, canvas_hw: SizeHW) -> TaskLoss:
        from yolo3.runtime.backend import keras

        label_loss = super().create_loss(spec, recipe, canvas_hw)
        if self._teacher is None:
            return label_loss
        heads = spec.architecture.heads

        def compute_terms(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
            label_terms = label_loss.compute_terms(outputs, targets[: len(heads)])
            teacher_term = compute_distillation_loss(outputs, targets[len(heads) :], heads, keras.ops)
            return [*label_terms, teacher_term]

        return TaskLoss((*label_loss.term_names, "teacher"), compute_terms)
