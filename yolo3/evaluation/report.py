"""The HTML report: one file with the metrics, every error and the label issues.

This module serializes the data, and pages/report.js, which documents its format, draws the page from it.
"""

import base64
import io
import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from yolo3 import pages
from yolo3._util.files import PathLike
from yolo3._util.overwriting import OverwritePolicy
from yolo3._util.threads import count_usable_cores, map_in_threads
from yolo3.arrays import Floats, Indices
from yolo3.class_names import match_names
from yolo3.datasets import Dataset, Sample
from yolo3.datasets.locations import shorten_paths
from yolo3.detections import Detections
from yolo3.errors import Yolo3Error
from yolo3.evaluation.error_analysis import ImageAnalysis
from yolo3.evaluation.evaluator import Evaluation
from yolo3.evaluation.label_issues import LabelIssue, locate_issue
from yolo3.evaluation.matching import PrecisionRecallCurve
from yolo3.media.images import decode_image

_MAX_DATA_BYTES = 27_000_000
_MIN_THUMBNAIL_BYTES = 2500  # if not all fit at this size, the images with the fewest errors are only linked
_MAX_THUMBNAIL_SIDE = 720
_WEBP_BYTES_PER_PIXEL = 0.1  # an estimate, for the first attempt
_RECALL_LEVELS = np.linspace(0, 1, 101)


def write_report(evaluations: Mapping[str, Evaluation], path: PathLike) -> None:
    """Write the report on one or two `evaluations` of the same images, keyed by model name, to `path`.

    Like `yolo3 eval`, this replaces an existing file only if that is an unmodified report.
    """
    path = Path(path).expanduser()
    content = encode_report(evaluations, path.parent)
    OverwritePolicy("eval", _get_dataset(evaluations).input_paths).write_bytes(path, content)


def encode_report(evaluations: Mapping[str, Evaluation], directory: Path) -> bytes:
    """Return the report on `evaluations` as UTF-8 HTML, with image links that are relative to `directory`."""
    dataset = _get_dataset(evaluations)
    class_names = list(dataset.class_names)
    models = []
    for name, evaluation in evaluations.items():
        report_class_ids = _merge_class_names(evaluation.dataset.class_names, class_names)
        models.append(_ModelSerializer(evaluation, report_class_ids).serialize(name))
    images = [
        {
            "name": shorten_paths(sample.path),
            "size": sample.size_hw[::-1],
            "link": _make_relative_url(sample.path, directory),
        }
        for sample in dataset.samples
    ]
    data: dict[str, object] = {"classes": class_names, "models": models, "pictures": images}
    remaining_bytes = _MAX_DATA_BYTES - len(json.dumps(data, separators=(",", ":")))
    data["thumbnails"] = _encode_thumbnails(dataset, _rank_images_by_errors(models), remaining_bytes)
    html = pages.render_page("report", data=data, source=shorten_paths(dataset.source))
    return html.encode(errors="replace")  # a path may not be valid Unicode


def _get_dataset(evaluations: Mapping[str, Evaluation]) -> Dataset:
    """Return the first evaluation's dataset, after checking that `evaluations` fit in one report."""
    datasets = [evaluation.dataset for evaluation in evaluations.values()]
    if not 1 <= len(datasets) <= 2:
        raise Yolo3Error(f"a report takes one or two evaluations, but got {len(datasets)}")
    if len({tuple(sample.path for sample in dataset.samples) for dataset in datasets}) > 1:
        raise Yolo3Error("the two evaluations of a report must have the same images")
    return datasets[0]


def _merge_class_names(model_names: tuple[str, ...], report_names: list[str]) -> Indices:
    """Append the missing `model_names` to `report_names`, and return the index of each name there."""
    report_class_ids = np.array(match_names(model_names, report_names))
    for class_id in np.flatnonzero(report_class_ids < 0):
        report_class_ids[class_id] = len(report_names)
        report_names.append(model_names[class_id])
    return report_class_ids


class _ModelSerializer:
    """Converts one evaluation to the report's data. `report_class_ids` maps its class ids to the report's."""

    def __init__(self, evaluation: Evaluation, report_class_ids: Indices) -> None:
        self._evaluation = evaluation
        self._report_class_ids = report_class_ids

    def serialize(self, model_name: str) -> dict[str, Any]:
        evaluation = self._evaluation
        metrics = evaluation.to_dict()
        classes = {}
        for class_id, class_metrics in enumerate(metrics.pop("per_class").values()):
            if class_metrics["boxes"] or class_metrics["false_positives"]:
                curves = _serialize_curves(evaluation.class_curves[class_id])
                classes[int(self._report_class_ids[class_id])] = class_metrics | curves
        return {
            "name": model_name,
            "knows": self._report_class_ids.tolist(),
            "figures": metrics | _serialize_curves(evaluation.overall_curve),
            "classes": classes,
            "costs": list(evaluation.error_costs.values()),
            "pictures": list(map(self._serialize_image, evaluation.image_analyses)),
            "suspects": list(map(self._serialize_issue, evaluation.label_issues)),
        }

    def _serialize_image(self, analysis: ImageAnalysis) -> dict[str, Any]:
        threshold = self._evaluation.threshold
        sample = analysis.sample
        detections = analysis.detections
        return {
            "labels": self._serialize_boxes(sample.xyxy, sample.class_ids, sample.valid_mask),
            "detections": self._serialize_detections(detections[detections.scores >= threshold]),
            "found": analysis.find_detected_labels(threshold).tolist(),
            "errors": [
                [error.kind, error.label_index, self._serialize_reference(detections, error.detection_index)]
                for error in analysis.list_errors(threshold)
            ],
        }

    def _serialize_issue(self, issue: LabelIssue) -> list[object]:
        detections = self._evaluation.detections[issue.image_index]
        detection = self._serialize_reference(detections, issue.detection_index)
        location = locate_issue(issue, self._evaluation.dataset)
        return [issue.image_index, issue.kind, issue.label_index, detection, location]

    def _serialize_reference(self, detections: Detections, index: int | None) -> int | list[int] | None:
        """Return `index` if the image's data lists that detection, or its box if it scores too low."""
        if index is None or detections.scores[index] >= self._evaluation.threshold:
            return index
        return self._serialize_detections(detections[index])[0]

    def _serialize_detections(self, detections: Detections) -> list[list[int]]:
        return self._serialize_boxes(
            detections.xyxy, detections.class_ids, np.floor(1000 * detections.scores)
        )

    def _serialize_boxes(self, xyxy: Floats, class_ids: Indices, values: np.ndarray) -> list[list[int]]:
        """Return [x1, y1, x2, y2, the report's class id, value] for each box, as integers."""
        return np.column_stack([xyxy.round(), self._report_class_ids[class_ids], values]).astype(int).tolist()


def _serialize_curves(curve: PrecisionRecallCurve) -> dict[str, list[float]]:
    """Return the interpolated precision at each recall level that is reached, and F1 at each threshold."""
    indices = np.searchsorted(curve.recall, _RECALL_LEVELS)
    precisions = curve.interpolated_precision[indices[indices < len(curve.scores)]]
    return {"precisions": precisions.round(3).tolist(), "f1s": curve.compute_f1_curve().round(3).tolist()}


def _rank_images_by_errors(models: list[dict[str, Any]]) -> list[int]:
    """Return the indices of the images that have errors or label issues, by their descending number."""
    counts = Counter(image_index for model in models for image_index, *_ in model["suspects"])
    for model in models:
        counts += Counter({index: len(image["errors"]) for index, image in enumerate(model["pictures"])})
    return [image_index for image_index, _ in counts.most_common()]


def _make_relative_url(image_path: Path, directory: Path) -> str | None:
    try:
        relative_path = Path(os.path.relpath(image_path, directory))
    except ValueError:  # on Windows, the two are on different drives
        return None
    return "./" + quote(os.fsencode(relative_path.as_posix()))


def _encode_thumbnails(dataset: Dataset, image_indices: list[int], max_text_bytes: int) -> dict[int, str]:
    """Return thumbnails by image index, for the first `image_indices` that fit in `max_text_bytes`."""
    max_total_bytes = max_text_bytes * 3 // 4  # base64 takes 4 characters for 3 bytes
    max_count = max(max_total_bytes, _MAX_DATA_BYTES // 4) // _MIN_THUMBNAIL_BYTES
    image_indices = image_indices[:max_count]
    max_bytes = max(max_total_bytes // max(len(image_indices), 1), _MIN_THUMBNAIL_BYTES)
    thumbnails = map_in_threads(
        lambda index: _encode_thumbnail(dataset.samples[index], max_bytes),
        image_indices,
        count_usable_cores(),
    )
    return dict(zip(image_indices, thumbnails, strict=True))


def _encode_thumbnail(sample: Sample, max_bytes: int) -> str:
    """Return the image of `sample` as base64 WebP, downscaled until the WebP has at most `max_bytes`."""
    max_pixel_count = max_bytes / _WEBP_BYTES_PER_PIXEL
    scale = min(
        1,
        _MAX_THUMBNAIL_SIDE / max(sample.size_hw),
        (max_pixel_count / math.prod(sample.size_hw)) ** 0.5,
    )
    height, width = (math.ceil(scale * side) for side in sample.size_hw)
    image = Image.fromarray(decode_image(sample.path, lambda _: (height, width)).pixels)
    while True:
        image.thumbnail((width, height), Image.Resampling.BOX)
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=50, method=1)
        if buffer.tell() <= max_bytes:
            return base64.b64encode(buffer.getvalue()).decode()
        scale = (max_bytes / buffer.tell()) ** 0.5
        width, height = (max(1, int(0.95 * side * scale)) for side in image.size)
