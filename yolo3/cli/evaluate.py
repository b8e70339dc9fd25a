"""Evaluate a model on a labeled dataset."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo3.cli import arguments, console, models, summary
from yolo3.cli.notation import parse_path
from yolo3.errors import InvalidFileError, InvalidOptionError, Yolo3Error

if TYPE_CHECKING:
    from yolo3._util.overwriting import OverwritePolicy
    from yolo3.datasets import Dataset
    from yolo3.evaluation import Evaluation
    from yolo3.formats import StoredModel

_METRIC_KEYS_BY_TITLE = {
    "AP": "ap",
    "AP50": "ap50",
    "AP75": "ap75",
    "VOC AP": "voc_ap",
    "Precision": "precision",
    "Recall": "recall",
}
_COUNT_KEYS_BY_TITLE = {"True": "true_positives", "False": "false_positives", "Missed": "misses"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_data_arguments(parser)
    parser.add_argument(
        "--part",
        choices=("train", "val", "test"),
        help="the split (default: val, else test, else all images)",
    )
    arguments.add_data_classes_argument(
        parser, "class names for numbered labels, and for a model that has none"
    )
    arguments.add_detector_arguments(parser, repeat_help="Give two to compare them")
    arguments.add_iou_argument(parser)
    # These two differ from detect's: AP is measured in one way, whatever defaults the model stores.
    parser.add_argument(
        "--agnostic-nms", action="store_true", help="let boxes suppress those of other classes"
    )
    parser.add_argument(
        "--score",
        type=float,
        help="the threshold for precision, recall and counts (default: that of the best F1)",
    )
    arguments.add_json_argument(parser, "all metrics, errors and suspect labels")
    parser.add_argument(
        "--plots", type=parse_path, metavar="DIR", help="curves, the confusion matrix and the worst images"
    )
    parser.add_argument(
        "--report",
        type=parse_path,
        metavar="FILE.html",
        help="a page with every error and the suspect labels",
    )
    arguments.add_font_argument(parser)
    arguments.add_overwrite_argument(parser)


def run(args: argparse.Namespace) -> int:
    for data in args.data:  # This precedes the download of a model.
        if not parse_path(data).exists():
            raise Yolo3Error(f"{data}: no such file or directory")
    args_per_model = models.split_by_model(args, "anchors", "anchor_masks", "plots")
    if len(args_per_model) > 2:
        raise Yolo3Error(f"eval compares at most two models, but there are {len(args_per_model)}")
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise InvalidOptionError("report", str(args.report), "a .html file")
    stored_models = [_open_model(model_args) for model_args in args_per_model]
    if len(stored_models) == 1 and stored_models[0].spec.COMMAND == "segment":
        from yolo3.cli.evaluate_masks import evaluate_segmenter

        evaluate_segmenter(args, stored_models[0])
    else:
        _evaluate_detectors(args, stored_models)
    return 0


def _open_model(args: argparse.Namespace) -> StoredModel:
    """Return --model. --classes describes the labels, so it renames the model's classes only if it should."""
    from yolo3.formats import open_model
    from yolo3.formats.lists import read_class_names
    from yolo3.formats.loader import should_rename_classes

    model = models.read_model(args)
    classes_path = None
    if args.classes and should_rename_classes(model, read_class_names(parse_path(args.classes))):
        classes_path = args.classes
    return open_model(model, args.anchors, classes_path, masks=args.anchor_masks)


def _evaluate_detectors(args: argparse.Namespace, stored_models: list[StoredModel]) -> None:
    from yolo3.datasets import DatasetReader
    from yolo3.evaluation import encode_report, evaluate
    from yolo3.evaluation.coco_metrics import get_box_cap_warnings

    reader = DatasetReader(args.data, args.classes, args.images, skip_bad=args.skip_bad)
    dataset = reader.read_splits(args.part)[args.part] if args.part else reader.read_evaluation_split("test")
    input_paths = [*dataset.input_paths, *(path for model in stored_models for path in model.files)]
    policy = summary.create_overwrite_policy("eval", args, input_paths, _list_output_paths(args))

    evaluations = {}
    for name, model in zip(_choose_model_names(stored_models), stored_models, strict=True):
        _warn_about_training_images(dataset, model)
        yolo = models.create_detector(args, model, agnostic_nms=args.agnostic_nms)
        models.print_engine("Detecting", model, yolo)
        with console.show_progress("Detecting", "images") as update_progress:
            evaluation = evaluate(yolo, dataset, threshold=args.score, on_progress=update_progress)
        summary.print_dataset_warnings(evaluation.dataset)
        for warning in get_box_cap_warnings(evaluation.dataset):
            console.print_message(warning)
        evaluations[name] = evaluation

    _write_metrics(evaluations, args.json, policy)
    if args.plots:  # There is only one model then.
        from yolo3.evaluation import plots

        for file_name in plots.FILE_NAMES:
            with policy.atomic_write(args.plots / file_name) as temporary_path:
                plots.write_plot(file_name, evaluation, temporary_path, yolo.annotator)
        console.print_message(f"Plots are in {args.plots}")
    if args.report:
        policy.write_bytes(args.report, encode_report(evaluations, args.report.parent))
        console.print_message(f"The report is in {args.report}")


def _list_output_paths(args: argparse.Namespace) -> list[Path]:
    paths = [args.report] if args.report else []
    if args.plots:
        from yolo3.evaluation import plots

        paths += [args.plots / file_name for file_name in plots.FILE_NAMES]
    return paths


def _choose_model_names(stored_models: list[StoredModel]) -> list[str]:
    """Return the models' file names, or their paths if the file names are equal."""
    paths = [model.path for model in stored_models]
    if len(set(map(str, paths))) < len(paths):
        raise InvalidFileError(paths[0], "is given twice; to compare, name two different models")
    file_names = [path.name for path in paths]
    return file_names if len(set(file_names)) == len(paths) else list(map(str, paths))


def _warn_about_training_images(dataset: Dataset, model: StoredModel) -> None:
    """Warn if `dataset` is a strict superset of the validation split of the run that trained `model`.

    A dataset without splits is evaluated in full, though training validates on only a tenth of it.
    """
    from yolo3.datasets.parsers.keras_yolo3 import read_image_names

    validation_path = model.path.with_name("val.txt")
    if not (validation_path.is_file() and model.path.with_name("recipe.json").is_file()):
        return
    validation_images = set(map(Path, read_image_names(validation_path)))
    if validation_images < {sample.path for sample in dataset.samples}:
        console.print_message(
            "The model was validated on some of these images, and may have been trained on the rest. "
            f"For a fair score: yolo3 eval {validation_path}"
        )


def _write_metrics(
    evaluations: dict[str, Evaluation], json_path: Path | None, policy: OverwritePolicy
) -> None:
    metrics_by_model = {
        name: evaluation.to_dict() | (evaluation.details() if json_path else {})
        for name, evaluation in evaluations.items()
    }
    if len(metrics_by_model) == 1:
        [values] = metrics_by_model.values()
        text = _format_metrics(values)
    else:
        values = {"models": [{"model": name, **metrics} for name, metrics in metrics_by_model.items()]}
        text = "\n\n".join(
            f"{name}\n{_format_metrics(metrics)}" for name, metrics in metrics_by_model.items()
        )
    summary.write_summary(text, values, json_path, policy)


def _format_metrics(metrics: dict[str, Any]) -> str:
    rows: list[list[object]] = [["Class", "Boxes", *_METRIC_KEYS_BY_TITLE, *_COUNT_KEYS_BY_TITLE]]
    for class_name, class_metrics in metrics["per_class"].items():
        if class_metrics["boxes"] or class_metrics["false_positives"]:
            rows.append(_make_row(class_name, class_metrics))
    rows.append(_make_row("All", metrics))
    ap_by_size = ", ".join(
        f"{size} {summary.format_percent(metrics[f'ap_{size}'])}" for size in ("small", "medium", "large")
    )
    return (
        f"{summary.format_table(rows)}\n"
        f"{metrics['images']} images. AP by size: {ap_by_size}.\n"
        f"Precision, recall and counts are at score {metrics['threshold']:g} and IoU 0.5. "
        f"For the best F1, detect with --score {metrics['best_threshold']:g}"
    )


def _make_row(title: str, metrics: dict[str, Any]) -> list[object]:
    percentages = [summary.format_percent(metrics[key]) for key in _METRIC_KEYS_BY_TITLE.values()]
    counts = [metrics[key] for key in _COUNT_KEYS_BY_TITLE.values()]
    return [title, metrics["boxes"], *percentages, *counts]
