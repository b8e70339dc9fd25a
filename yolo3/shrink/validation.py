"""Comparison of a student with its teacher on the validation images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolo3.arrays import Pixels
from yolo3.class_names import match_names
from yolo3.datasets import Dataset, Sample
from yolo3.detections import Detections
from yolo3.detector import YOLO
from yolo3.evaluation import Evaluation
from yolo3.media.images import read_image
from yolo3.shrink.views import create_views

# A validation set with fewer images or objects than this is small: its AP varies by several points.
_SMALL_SET_THRESHOLD = 50
_MIN_AGREEMENT = 0.9  # on a small set, as a fraction of the teacher's agreement with itself
_TARGET_IMAGE_VIEWS = 150
_TARGET_OBJECT_VIEWS = 400
_MAX_VIEWS_PER_IMAGE = 32
_MAX_TOTAL_VIEWS = 1600
_MAX_JACKKNIFE_GROUPS = 12


@dataclass(frozen=True)
class Comparison:
    """The measurements of one student against its teacher. A loss is in AP points; a gain is negative."""

    ap: float  # from 0 to 1, on the unmodified images, as `eval` computes it
    ap50: float
    loss: float  # on the unmodified images
    augmented_loss: float  # on all views, the unmodified ones included
    standard_error: float | None  # of `augmented_loss`; None for a large set or a single labeled image
    agreement: float  # AP50 on all views, with the teacher's detections as ground truth
    min_agreement: float | None  # None unless the validation set is small
    image_count: int
    object_count: int
    views_per_image: int

    @property
    def required_max_loss(self) -> float:
        """The lowest `max_loss` that accepts this student. This is the only acceptance rule."""
        losses = [self.loss, self.augmented_loss]
        if self.min_agreement is not None:
            losses.append(100 * (self.min_agreement - self.agreement))
        return max(losses)

    def is_within(self, max_loss: float) -> bool:
        """Return whether no measurement exceeds `max_loss`."""
        return self.required_max_loss <= max_loss

    def format_evidence(self) -> str:
        """Return the measurements and their sample size as sentences."""
        text = f"AP loss on {self.image_count} images with {self.object_count} objects: {self.loss:.2f}"
        if self.views_per_image > 1:
            text += f"; on {self.views_per_image} augmented views of each: {self.augmented_loss:.2f}"
        if self.standard_error is not None:
            text += f" (standard error {self.standard_error:.1f})"
        text += f". Agreement with the original: {100 * self.agreement:.1f}"
        if self.min_agreement is not None:
            text += f" (target for a small validation set: {100 * self.min_agreement:.1f})"
        return f"{text}."


class StudentEvaluator:
    """Runs the teacher and each student on the same views of the `validation` images.

    Several views of an image average out the effect of an object's position and scale on the detection grid.
    They are not independent samples, so the standard error is computed over images.
    """

    def __init__(self, teacher: YOLO, validation: Dataset, allow_flip: bool) -> None:
        self._validation = validation
        self._object_count = int(validation.count_boxes_per_class().sum())
        self._is_small = min(len(validation), self._object_count) < _SMALL_SET_THRESHOLD
        self._views_per_image = choose_view_count(len(validation), self._object_count)
        rng = np.random.default_rng(0)
        self._views = [
            create_views(sample, self._views_per_image, allow_flip, rng) for sample in validation.samples
        ]
        # These lists, and all detections, have one element for each view, ordered by image.
        self._samples = [sample for sample in validation.samples for _ in range(self._views_per_image)]
        self._jackknife_subsets = []  # each costs an evaluation, so a large validation set has none
        if self._is_small or self._views_per_image > 1:
            self._jackknife_subsets = _create_jackknife_subsets(self._samples, self._views_per_image)
        detections = self._detect_views(teacher)
        pseudo_labels = [
            _convert_to_sample(sample, view_detections, teacher.score)
            for sample, view_detections in zip(self._samples, detections, strict=True)
        ]
        self._pseudo_labels = replace(validation, samples=pseudo_labels)
        self._teacher_scores = self._score_detections(detections)
        self.teacher_comparison = self._compare_scores(self._teacher_scores)

    def compare_student(self, student: YOLO) -> Comparison:
        """Run `student` on every view, and return its comparison with the teacher."""
        return self._compare_scores(self._score_detections(self._detect_views(student)))

    def _compare_scores(self, student: _ModelScores) -> Comparison:
        teacher = self._teacher_scores
        subset_losses = 100 * (teacher.subset_aps - student.subset_aps)
        standard_error = None
        if len(subset_losses) > 1:
            standard_error = float(np.sqrt((len(subset_losses) - 1) * subset_losses.var()))
        return Comparison(
            ap=student.ap,
            ap50=student.ap50,
            loss=100 * (teacher.ap - student.ap),
            augmented_loss=100 * (teacher.augmented_ap - student.augmented_ap),
            standard_error=standard_error,
            agreement=student.agreement,
            min_agreement=_MIN_AGREEMENT * teacher.agreement if self._is_small else None,
            image_count=len(self._validation),
            object_count=self._object_count,
            views_per_image=self._views_per_image,
        )

    def _score_detections(self, detections: list[Detections]) -> _ModelScores:
        def evaluate_views(indices: Sequence[int]) -> Evaluation:
            dataset = replace(self._validation, samples=[self._samples[index] for index in indices])
            return Evaluation(dataset, [detections[index] for index in indices])

        all_indices = range(len(detections))
        unmodified = evaluate_views(all_indices[:: self._views_per_image])
        augmented = evaluate_views(all_indices) if self._views_per_image > 1 else unmodified
        return _ModelScores(
            ap=unmodified.ap,
            ap50=unmodified.ap50,
            augmented_ap=augmented.ap,
            subset_aps=np.array([evaluate_views(subset).ap for subset in self._jackknife_subsets]),
            agreement=Evaluation(self._pseudo_labels, detections).ap50,
        )

    def _detect_views(self, detector: YOLO) -> list[Detections]:
        """Return each view's detections, in the pixels of its image and the class ids of the labels."""
        class_names = self._validation.class_names
        new_ids = np.array(match_names(detector.class_names, class_names))
        views = [view for image_views in self._views for view in image_views]
        results = detector.detect_many(self._render_views(), config=detector.get_evaluation_config())
        restored = []
        for sample, view, result in zip(self._samples, views, results, strict=True):
            detections = result[new_ids[result.class_ids] >= 0]
            xyxy = view.restore_boxes(detections.xyxy, sample.size_hw)
            restored.append(Detections(xyxy, detections.scores, new_ids[detections.class_ids], class_names))
        return restored

    def _render_views(self) -> Iterator[Path | Pixels]:
        for sample, (_, *augmented_views) in zip(self._validation.samples, self._views, strict=True):
            yield sample.path  # the detector decodes a file at reduced size, exactly as in `eval`
            if augmented_views:
                pixels = read_image(sample.path)
                yield from (view.render_image(pixels) for view in augmented_views)


@dataclass(frozen=True, eq=False)
class _ModelScores:
    """The scores of one model, each from 0 to 1."""

    ap: float
    ap50: float
    augmented_ap: float
    subset_aps: np.ndarray  # for each jackknife subset
    agreement: float


def choose_view_count(image_count: int, object_count: int) -> int:
    """Return the number of views of each image: 1 for a large validation set, and more for a smaller one."""
    target_count = max(_TARGET_IMAGE_VIEWS // image_count, _TARGET_OBJECT_VIEWS // object_count)
    return max(1, min(target_count, _MAX_VIEWS_PER_IMAGE, _MAX_TOTAL_VIEWS // image_count))


def _create_jackknife_subsets(view_samples: list[Sample], views_per_image: int) -> list[list[int]]:
    """Return lists of view indices. Each omits all views of one group of images that have objects.

    A group consists of consecutive images, because neighboring video frames are correlated.
    """
    image_indices = np.arange(len(view_samples)) // views_per_image
    labeled_indices = np.flatnonzero([sample.valid_mask.any() for sample in view_samples[::views_per_image]])
    if len(labeled_indices) < 2:
        return []
    groups = np.array_split(labeled_indices, min(len(labeled_indices), _MAX_JACKKNIFE_GROUPS))
    return [np.flatnonzero(~np.isin(image_indices, group)).tolist() for group in groups]


def _convert_to_sample(sample: Sample, detections: Detections, min_score: float) -> Sample:
    """Return `detections` as labels. Those from half of `min_score` up to `min_score` are ignore regions."""
    detections = detections[detections.scores >= min_score / 2]
    ignore_mask = detections.scores < min_score
    return Sample.from_boxes(sample.path, sample.size_hw, detections.xyxy, detections.class_ids, ignore_mask)
