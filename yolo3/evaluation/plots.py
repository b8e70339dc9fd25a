"""Plots of an evaluation: precision-recall curves, the confusion matrix and the images with most errors."""

from pathlib import Path

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from yolo3.arrays import Pixels
from yolo3.detections import Detections
from yolo3.evaluation.evaluator import Evaluation
from yolo3.letterbox import Letterbox
from yolo3.media.charts import draw_image_grid, write_figure
from yolo3.media.drawing import Annotator
from yolo3.media.images import read_image

FILE_NAMES = ("precision-recall.png", "confusion.png", "worst.jpg")

_MAX_CURVES = 10
_MAX_MATRIX_CLASSES = 30
_MAX_WORST_IMAGES = 6
_PANEL_HW = (480, 480)


def write_plot(name: str, evaluation: Evaluation, path: Path, annotator: Annotator) -> None:
    """Write the plot `name`, one of `FILE_NAMES`, to `path`. `annotator` also supplies the font."""
    with write_figure(path, annotator.font_path) as figure:
        match name:
            case "precision-recall.png":
                draw_precision_recall(figure, evaluation)
            case "confusion.png":
                draw_confusion_matrix(figure, evaluation)
            case "worst.jpg":
                draw_worst_images(figure, evaluation, annotator)
            case _:
                raise ValueError(f"plot name {name!r} is not one of {FILE_NAMES}")


def draw_precision_recall(figure: Figure, evaluation: Evaluation) -> None:
    """Draw the curves of the most frequent classes and of all boxes, and mark the threshold."""
    figure.set_size_inches(8.5, 5)
    axes = figure.add_subplot(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.02))
    class_ids = _select_frequent_classes(evaluation, _MAX_CURVES)
    for class_id in class_ids:
        curve = evaluation.class_curves[class_id]
        label = f"{evaluation.dataset.class_names[class_id]}: {100 * (curve.voc_ap or 0):.1f}"
        axes.plot(curve.recall, curve.precision, linewidth=1.2, label=label)
    curve = evaluation.overall_curve
    axes.plot(curve.recall, curve.precision, "k", linewidth=2.5, label="all boxes")
    metrics = curve.compute_metrics(evaluation.threshold)
    label = f"score {evaluation.threshold:g}"
    axes.plot(metrics["recall"], metrics["precision"], "ko", markersize=9, label=label)
    axes.set_title(f"At IoU 0.5{_format_title_suffix(evaluation, class_ids)}")
    axes.grid(alpha=0.3)
    # Without explicit labels, Matplotlib omits those that start with an underscore.
    labels = [str(line.get_label()) for line in axes.lines]
    figure.legend(axes.lines, labels, loc="outside right upper", title="VOC AP")


def draw_confusion_matrix(figure: Figure, evaluation: Evaluation) -> None:
    """Draw the confusion matrix of the most frequent classes."""
    class_ids = _select_frequent_classes(evaluation, _MAX_MATRIX_CLASSES)
    matrix, names = _reduce_confusion_matrix(evaluation, class_ids)
    side_inches = 4 + 0.3 * len(names)
    figure.set_size_inches(side_inches, side_inches)
    axes = figure.add_subplot(xlabel="Detected as", ylabel="True class")
    color_norm = PowerNorm(0.5, 0, max(matrix.max(), 1))
    axes.imshow(matrix, cmap="Blues", norm=color_norm)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(matrix):
        color = "white" if color_norm(matrix[row, column]) > 0.6 else "black"
        axes.text(column, row, str(matrix[row, column]), ha="center", va="center", size=8, color=color)
    title_suffix = _format_title_suffix(evaluation, class_ids)
    axes.set_title(f"Boxes at score {evaluation.threshold:g} and IoU 0.5{title_suffix}")


def draw_worst_images(figure: Figure, evaluation: Evaluation, annotator: Annotator) -> None:
    """Draw the labels and the detections of the images with the most errors, side by side."""
    class_names = evaluation.dataset.class_names
    counts = list(map(evaluation.count_image_results, range(len(evaluation.dataset))))
    error_counts = np.array([count["false_positives"] + count["misses"] for count in counts])
    image_count = np.clip(np.count_nonzero(error_counts), 1, _MAX_WORST_IMAGES)
    panels: list[tuple[str, Pixels]] = []
    for index in np.argsort(-error_counts, kind="stable")[:image_count]:
        sample = evaluation.dataset.samples[index]
        letterbox = Letterbox.fit(sample.size_hw, _PANEL_HW, stride=1)
        pixels = letterbox.apply(read_image(sample.path))

        label_xyxy = letterbox.to_input(sample.xyxy[sample.valid_mask])
        labels = Detections.from_ground_truth(label_xyxy, sample.class_ids[sample.valid_mask], class_names)
        panels.append((f"{sample.path.name}: truth", annotator.draw(pixels, labels, show_scores=False)))

        detections = evaluation.detections[index]
        detections = detections[detections.scores >= evaluation.threshold]
        detection_xyxy = letterbox.to_input(detections.xyxy)
        detections = Detections(detection_xyxy, detections.scores, detections.class_ids, class_names)
        title = f"detected: {counts[index]['misses']} missed, {counts[index]['false_positives']} false"
        panels.append((title, annotator.draw(pixels, detections)))
    draw_image_grid(figure, panels, column_count=4)


def _reduce_confusion_matrix(evaluation: Evaluation, class_ids: list[int]) -> tuple[np.ndarray, list[str]]:
    """Return the confusion matrix and its row names, with all classes but `class_ids` merged into one."""
    matrix = evaluation.compute_confusion_matrix()
    groups = [[class_id] for class_id in class_ids]
    names = [evaluation.dataset.class_names[class_id] for class_id in class_ids]
    other_ids = np.setdiff1d(np.arange(len(matrix) - 1), class_ids)
    if matrix[other_ids].any() or matrix[:, other_ids].any():
        groups.append(other_ids.tolist())
        names.append("(other classes)")
    groups.append([-1])
    names.append("(background)")
    return np.array([[matrix[np.ix_(rows, columns)].sum() for columns in groups] for rows in groups]), names


def _select_frequent_classes(evaluation: Evaluation, max_count: int) -> list[int]:
    """Return the ascending ids of the `max_count` classes with the most labels, except those with none."""
    label_counts = evaluation.dataset.count_boxes_per_class()
    class_ids = np.argsort(-label_counts, kind="stable")[:max_count].tolist()
    return sorted(class_id for class_id in class_ids if label_counts[class_id])


def _format_title_suffix(evaluation: Evaluation, class_ids: list[int]) -> str:
    """Return a note for a plot that shows only `class_ids`, or "" if those are all labeled classes."""
    labeled_class_count = np.count_nonzero(evaluation.dataset.count_boxes_per_class())
    return f", the {len(class_ids)} most frequent classes" if len(class_ids) < labeled_class_count else ""
