"""The branch of `eval` for a segmentation model."""

import argparse
from typing import Any

from yolo3 import options
from yolo3.cli import arguments, console, models, summary
from yolo3.datasets.masks import get_single_data_path, read_segmentation_dataset
from yolo3.errors import reject_unused_options
from yolo3.fcn.metrics import evaluate_masks
from yolo3.formats import StoredModel


def evaluate_segmenter(args: argparse.Namespace, model: StoredModel) -> None:
    _reject_detection_options(args)
    dataset = read_segmentation_dataset(get_single_data_path(args.data), model.spec.class_names, "val")
    data_paths = [path for sample in dataset.samples for path in (sample.path, sample.mask_path)]
    policy = summary.create_overwrite_policy("eval", args, [*data_paths, *model.files])
    segmenter = models.create_segmenter(args, model)
    models.print_engine("Segmenting", model, segmenter)
    with console.show_progress("Segmenting", "images") as update_progress:
        metrics = {"images": len(dataset), **evaluate_masks(segmenter, dataset, update_progress).to_dict()}
    summary.write_summary(_format_metrics(metrics), metrics, args.json, policy)


def _reject_detection_options(args: argparse.Namespace) -> None:
    detection_options = arguments.select_options(
        args, "images", "skip_bad", "part", "classes", "score", "plots", "report", "tile_size", "full_padding"
    )
    detection_options["tile=True"] = args.tile
    detection_options["iou"] = args.iou != options.DEFAULT_IOU
    reject_unused_options(detection_options, "on a segmentation model")


def _format_metrics(metrics: dict[str, Any]) -> str:
    percent = summary.format_percent
    rows = [["Class", "Accuracy", "IoU"]]
    for class_name, class_metrics in metrics["per_class"].items():
        rows.append([class_name, percent(class_metrics["accuracy"]), percent(class_metrics["iou"])])
    rows.append(["Mean", percent(metrics["mean_accuracy"]), percent(metrics["mean_iou"])])
    return (
        f"{summary.format_table(rows)}\n"
        f"{metrics['images']} images. Pixel accuracy: {percent(metrics['pixel_accuracy'])}."
    )
