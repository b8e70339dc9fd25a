"""Pseudo-labels for sampled frames: the teacher's detections, fused over test-time augmentations."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from yolo3.arrays import Pixels, SizeHW
from yolo3.boxes import box_area, box_iou, nms
from yolo3.datasets import Sample
from yolo3.detections import Detections
from yolo3.detector import YOLO
from yolo3.errors import InvalidFileError
from yolo3.letterbox import round_up_to_stride
from yolo3.media.images import read_image

log = logging.getLogger(__name__)

_MIN_FRAMES_PER_CLASS = 30
_MAX_OBJECT_FRAMES = 320
_MAX_BACKGROUND_FRAMES = 40
_VALIDATION_FRACTION = 0.2
_SPLIT_GAP_FRAMES = 2  # dropped between the training frames and the validation frames of a sequence

_TARGET_OBJECT_SIDE = 64  # in input pixels; the input is enlarged if the median object is smaller
_MAX_ZOOM = 1.6
_VIEW_SCALES = (0.85, 1.0, 1.15)
_SAME_OBJECT_IOU = 0.5
_MIN_SCORE_FRACTION = 0.4  # of the teacher's threshold; a box that scores between the two is an ignore region


class PseudoLabels(NamedTuple):
    class_ids: list[int]  # the teacher's classes that the student is to have
    train: list[Sample]
    val: list[Sample]


class TooFewObjectsError(InvalidFileError):
    """The footage at `path` has too few objects of `class_names` to train and validate on."""

    def __init__(self, path: Path, class_names: list[str], cause: str) -> None:
        super().__init__(path, cause)
        self.class_names = class_names


def create_pseudo_labels(
    sequences: list[list[Path]],
    teacher: YOLO,
    requested_ids: Sequence[int] | None,
    source: Path,
    on_progress: Callable[[int, int], None],
) -> PseudoLabels:
    """Select frames from `sequences`, label them with `teacher`, and split them for validation.

    A class with too few objects is dropped, or raises TooFewObjectsError if it is one of `requested_ids`.
    `source` is the footage's path, for messages.
    """
    paths = list(itertools.chain(*sequences))
    detections = list(teacher.detect_many(paths))
    class_ids = _select_frequent_classes(detections, teacher.class_names, requested_ids, source)
    detections_by_path = {
        path: frame_detections[np.isin(frame_detections.class_ids, class_ids)]
        for path, frame_detections in zip(paths, detections, strict=True)
    }
    selected_frames = {path: detections_by_path[path] for path in _select_frames(detections_by_path)}
    samples = {
        sample.path: sample for sample in label_frames(teacher, selected_frames, class_ids, on_progress)
    }
    train, val = _split_by_time(
        [[samples[path] for path in sequence if path in samples] for sequence in sequences]
    )

    common_ids = _get_labeled_classes(train) & _get_labeled_classes(val)
    missing_names = [teacher.class_names[class_id] for class_id in class_ids if class_id not in common_ids]
    class_ids = [class_id for class_id in class_ids if class_id in common_ids]
    if missing_names:
        cause = (
            f"the model has no confident detection of {', '.join(missing_names)} "
            "in the training frames or in the validation frames at the end of the footage"
        )
        if requested_ids or not class_ids:
            raise TooFewObjectsError(source, missing_names, f"{cause}. Use longer or busier footage")
        log.info("Dropped from the classes, since %s", cause)
    return PseudoLabels(class_ids, train, val)


def label_frames(
    teacher: YOLO,
    frames: Mapping[Path, Detections],
    class_ids: Sequence[int],
    on_progress: Callable[[int, int], None],
) -> list[Sample]:
    """Return a sample for each of `frames`, from detections at several input sizes, each also flipped.

    The values of `frames` are the teacher's ordinary detections, from which the input sizes are chosen.
    """
    input_sizes = _choose_input_sizes(teacher, frames)
    image_sizes: dict[Path, SizeHW] = {}
    views: dict[Path, list[Detections]] = {path: [] for path in frames}

    def generate_images() -> Iterator[Pixels]:
        for path in frames:
            pixels = read_image(path)
            image_sizes[path] = pixels.shape[:2]
            yield pixels
            yield np.asarray(cv2.flip(pixels, 1), np.uint8)

    completed_counts = itertools.count(1)
    for input_hw in input_sizes:
        detector = YOLO(
            teacher.model,
            score=_MIN_SCORE_FRACTION * teacher.score,
            model_image_size=input_hw,
            only=class_ids,
            agnostic_nms=teacher.agnostic_nms,
            engine=teacher.engine,
        )
        result_pairs = itertools.batched(detector.detect_many(generate_images()), 2, strict=True)
        for path, (unflipped, flipped) in zip(frames, result_pairs, strict=True):
            flipped.xyxy[:, [0, 2]] = image_sizes[path][1] - flipped.xyxy[:, [2, 0]]
            views[path] += [unflipped, flipped]
            on_progress(next(completed_counts), len(input_sizes) * len(frames))
    return [_fuse_views(path, image_sizes[path], views[path], teacher) for path in frames]


def _select_frequent_classes(
    detections: list[Detections],
    class_names: tuple[str, ...],
    requested_ids: Sequence[int] | None,
    source: Path,
) -> list[int]:
    """Return the ids of the classes that are detected in at least `_MIN_FRAMES_PER_CLASS` frames."""
    frame_counts = np.bincount(
        [class_id for frame_detections in detections for class_id in set(frame_detections.class_ids)],
        minlength=len(class_names),
    )
    candidate_ids = np.flatnonzero(frame_counts).tolist() if requested_ids is None else requested_ids
    frequent_ids = [class_id for class_id in candidate_ids if frame_counts[class_id] >= _MIN_FRAMES_PER_CLASS]
    rare_ids = [class_id for class_id in candidate_ids if class_id not in frequent_ids]
    rare_counts = ", ".join(f"{class_names[class_id]} in {frame_counts[class_id]}" for class_id in rare_ids)
    if not frequent_ids or (requested_ids and rare_ids):
        hint = "Use longer or busier footage"
        if frequent_ids:
            hint += f", or `only={','.join(class_names[class_id] for class_id in frequent_ids)}`"
        raise TooFewObjectsError(
            source,
            [class_names[class_id] for class_id in rare_ids],
            f"too few objects to train on. The model detects {rare_counts or 'nothing in any'} of "
            f"{len(detections)} different frames, and a class needs {_MIN_FRAMES_PER_CLASS}. {hint}",
        )
    if rare_ids:
        log.info("Dropped classes that are in fewer than %d frames: %s", _MIN_FRAMES_PER_CLASS, rare_counts)
    return frequent_ids


def _select_frames(frames: Mapping[Path, Detections]) -> list[Path]:
    """Return the sorted paths of the frames to label: many with objects, and a few without."""
    object_paths = [path for path, detections in frames.items() if len(detections)]
    background_paths = [path for path, detections in frames.items() if not len(detections)]
    return sorted(
        _sample_evenly(object_paths, _MAX_OBJECT_FRAMES)
        + _sample_evenly(background_paths, _MAX_BACKGROUND_FRAMES)
    )


def _sample_evenly(paths: list[Path], max_count: int) -> list[Path]:
    count = min(max_count, len(paths))
    return [paths[index * len(paths) // count] for index in range(count)]


def _choose_input_sizes(teacher: YOLO, frames: Mapping[Path, Detections]) -> list[SizeHW]:
    """Return input sizes around the one at which the median object has `_TARGET_OBJECT_SIDE` pixels."""
    architecture = teacher.model.spec.architecture
    if not architecture.supports_any_size:
        return [architecture.input_hw]
    image_hw = read_image(next(iter(frames))).shape[:2]
    input_scale = teacher.get_letterbox(image_hw).content_hw[1] / image_hw[1]
    object_sides = np.sqrt(box_area(np.concatenate([detections.xyxy for detections in frames.values()])))
    zoom = np.clip(_TARGET_OBJECT_SIDE / (input_scale * np.median(object_sides)), 1, _MAX_ZOOM)
    height, width = architecture.input_hw
    return [
        round_up_to_stride((int(height * zoom * scale), int(width * zoom * scale)), architecture.stride)
        for scale in _VIEW_SCALES
    ]


def _fuse_views(path: Path, size_hw: SizeHW, views: list[Detections], teacher: YOLO) -> Sample:
    """Return a sample in which each object has the score-weighted mean of its boxes in `views`.

    An object whose mean score over the views is below the teacher's threshold is an ignore region.
    """
    xyxy = np.concatenate([view.xyxy for view in views])
    scores = np.concatenate([view.scores for view in views])
    class_ids = np.concatenate([view.class_ids for view in views])
    object_indices = nms(xyxy, scores, _SAME_OBJECT_IOU, None if teacher.agnostic_nms else class_ids)
    object_class_ids = class_ids[object_indices]
    ious = box_iou(xyxy[object_indices], xyxy) * (object_class_ids[:, None] == class_ids)  # (objects, boxes)
    votes = scores * (ious > _SAME_OBJECT_IOU) * (ious == ious.max(axis=0, initial=0))  # for the best object
    mean_scores = votes.sum(axis=1) / len(views)

    keep_mask = mean_scores >= max(_MIN_SCORE_FRACTION * teacher.score, 1e-6)
    votes = votes[keep_mask]
    fused_xyxy = (votes @ xyxy / votes.sum(axis=1, keepdims=True)).astype(np.float32)
    ignore_mask = mean_scores[keep_mask] < teacher.score
    return Sample.from_boxes(path, size_hw, fused_xyxy, object_class_ids[keep_mask], ignore_mask)


def _split_by_time(sequences: list[list[Sample]]) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples. The end of each of `sequences` is for validation.

    Neighboring frames are near duplicates, so a random split would overestimate the student's AP.
    """
    train = []
    val = []
    for sequence_index, samples in enumerate(sequences):
        object_indices = [index for index, sample in enumerate(samples) if sample.valid_mask.any()]
        val_count = int(_VALIDATION_FRACTION * len(object_indices))
        index_from_end = len(sequences) - 1 - sequence_index
        if val_count > _SPLIT_GAP_FRAMES:
            val_start = object_indices[-val_count]
            train += samples[: val_start - _SPLIT_GAP_FRAMES]
            val += samples[val_start:]
        elif index_from_end % round(1 / _VALIDATION_FRACTION) == 0:  # a short clip is not split
            val += samples
        else:
            train += samples
    return train, val


def _get_labeled_classes(samples: list[Sample]) -> set[int]:
    return {class_id for sample in samples for class_id in sample.class_ids[sample.valid_mask].tolist()}
