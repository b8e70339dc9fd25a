"""Train a model on a labeled dataset."""

import argparse
import json
import math
import shlex
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from yolo3.cli import arguments, console, models, summary
from yolo3.cli.notation import parse_path
from yolo3.errors import Yolo3Error
from yolo3.registry import TASK_NAMES
from yolo3.training.config import DATA_PATH_FIELDS, JOB_KEYS, RECIPE_KEYS, RECIPES, Job, Recipe

if TYPE_CHECKING:
    from yolo3.training.checkpoint import LogRow
    from yolo3.training.distributed import Cluster
    from yolo3.training.trainer import Training

_SETTING_NAMES = [key for key in RECIPE_KEYS if key != "size_hw"]  # A size is not a JSON scalar.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # An option that is not given is None, so that it overrides neither a recipe nor a resumed run's settings.
    arguments.add_data_arguments(
        parser, "directories or label files, in any formats (default: train.txt)", is_required=False
    )
    arguments.add_validation_argument(parser, "DATA's validation split, else a tenth of DATA")
    arguments.add_data_classes_argument(parser, "the class names (default: the dataset's, else classes.txt)")
    parser.add_argument(
        "--model",
        help="the model or backbone to start from (default: model_data/yolo_weights.h5 or "
        "tiny_yolo_weights.h5, else yolov3 on a GPU and yolo-fastest-xl on a CPU)",
    )
    _add_switch(parser, "--from-scratch", "use only the architecture of --model, which may be a .cfg")
    parser.add_argument(
        "--anchors", metavar="FILE", help="default: the model's, or fitted ones if those fit badly"
    )
    parser.add_argument("--out", metavar="RUN", help="the run directory (default: the next free logs/NNN)")
    _add_switch(parser, "--resume", "resume the run in --out, or the newest in logs/")
    _add_switch(parser, "--tensorboard", "also write TensorBoard events")
    arguments.add_precision_argument(parser, default=None)
    _add_cluster_arguments(
        parser.add_argument_group("several devices and machines (default: from SLURM's srun)")
    )
    _add_task_arguments(parser.add_argument_group("other networks"))
    _add_recipe_arguments(parser.add_argument_group("recipe"))


def _add_switch(group: arguments.ArgumentGroup, flag: str, help_text: str) -> None:
    group.add_argument(flag, action="store_const", const=True, help=help_text)


def _add_cluster_arguments(group: arguments.ArgumentGroup) -> None:
    arguments.add_gpu_count_argument(group, "GPUs on each machine; 0 uses the CPU")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of the worker with rank 0")
    group.add_argument("--workers", type=int, metavar="N", help="the number of processes")
    group.add_argument("--rank", type=int, metavar="N", help="the index of this process, from 0")


def _add_task_arguments(group: arguments.ArgumentGroup) -> None:
    group.add_argument("--task", choices=TASK_NAMES, help="default: what --model implies, else detect")
    group.add_argument(
        "--width", type=float, metavar="X", help="yolov1: scales the filters, and adds batch norm"
    )
    group.add_argument("--backbone", metavar="FILE", help="yolov1: weights for the first 20 convolutions")
    group.add_argument("--decoder", metavar="NAME", help="segment: fcn8s (default), fcn16s, fcn32s or unpool")


def _add_recipe_arguments(group: arguments.ArgumentGroup) -> None:
    group.add_argument("--recipe", choices=RECIPES, help="yolov3 is the paper's loss and target assignment")
    arguments.add_size_argument(group, "the input size (default: from the objects' sizes)", dest="size_hw")
    group.add_argument(
        "--epochs", type=int, metavar="N", help="default: more for fewer images, from 10 to 200"
    )
    group.add_argument(
        "--time", dest="minutes", type=float, metavar="MINUTES", help="run as many steps as fit in this time"
    )
    group.add_argument("--batch", type=int, metavar="N", help=f"the batch size (default: {Recipe.batch})")
    group.add_argument(
        "--lr", type=float, metavar="X", help="the peak learning rate (default: by the network)"
    )
    group.add_argument(
        "--freeze",
        type=int,
        metavar="N",
        help="freeze the first N convolutions (default: up to stride 2 or 4)",
    )
    group.add_argument("--seed", type=int, metavar="N", help=f"default: {Recipe.seed}")
    group.add_argument(
        "--no-flip", dest="flip", action="store_const", const=False, help="never mirror an image"
    )
    group.add_argument(
        "--set",
        type=_parse_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"any of: {', '.join(_SETTING_NAMES)}",
    )


def _parse_setting(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    name = name.strip().replace("-", "_")
    if name not in _SETTING_NAMES:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(_SETTING_NAMES)}")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not true, false or a number such as 0.5") from None


def run(args: argparse.Namespace) -> int:
    from yolo3.training.distributed import WorkerLostError

    args = arguments.replace_options(args, data=tuple(args.data) or None, skip_bad=args.skip_bad or None)
    cluster = _create_cluster(args)
    with ExitStack() as stack:
        if cluster.workers > 1:
            stack.enter_context(console.print_error_on_crash(WorkerLostError(cluster.join_timeout)))
            console.print_message(
                f"Worker {cluster.rank} of {cluster.workers}, connecting to {cluster.coordinator}"
            )
        training = _resume_training(args, cluster) if args.resume else _start_training(args, cluster)
        if not cluster.is_chief:
            training.run()
            return 0
        _print_data_summary(training)
        _print_run_summary(training)
        try:
            _train_with_progress(training)
        except KeyboardInterrupt:
            run_directory = shlex.quote(str(training.directory.path))
            console.print_message(f"To resume: yolo3 train --resume --out {run_directory}")
            raise
    if training.best_row:
        _print_best_model(training, training.best_row)
    return 0


def _create_cluster(args: argparse.Namespace) -> Cluster:
    from yolo3.training.distributed import Cluster

    if args.workers is None and args.rank is None:
        cluster = Cluster.from_slurm(args.gpu_num, args.coordinator)
        if cluster.workers > 1 or not args.coordinator:
            return cluster
    if args.workers is None or args.rank is None:
        raise Yolo3Error("--coordinator, --workers and --rank must be given together")
    return Cluster(args.gpu_num, args.coordinator, args.workers, args.rank)


def _start_training(args: argparse.Namespace, cluster: Cluster) -> Training:
    from yolo3.training.trainer import Training

    with console.show_download_progress() as on_download:
        return Training.start(_apply_options(args, Job()), args.out, on_download, cluster)


def _resume_training(args: argparse.Namespace, cluster: Cluster) -> Training:
    from yolo3.training.resume import find_run_directory, reject_changed_settings
    from yolo3.training.trainer import Training

    if cluster.is_chief:
        saved_job = find_run_directory(parse_path(args.out) if args.out else None).read_settings().job
        reject_changed_settings(saved_job, _apply_options(args, saved_job))
    data_paths = {name: getattr(args, name) for name in DATA_PATH_FIELDS}
    return Training.resume(args.out, cluster, precision=args.precision, **data_paths)


def _apply_options(args: argparse.Namespace, job: Job) -> Job:
    """Return `job` with the explicit options applied: first --recipe, then the flags, then --set."""
    explicit = {name: value for name, value in vars(args).items() if value is not None}
    recipe = job.recipe
    if args.recipe:
        preset = RECIPES[args.recipe]
        default = Recipe()
        changed_keys = [key for key in RECIPE_KEYS if getattr(preset, key) != getattr(default, key)]
        recipe = replace(recipe, **{key: getattr(preset, key) for key in changed_keys})
    recipe_values = {key: explicit[key] for key in RECIPE_KEYS if key in explicit} | dict(args.set)
    job_values = {key: explicit[key] for key in JOB_KEYS if key in explicit}
    job_values["recipe"] = replace(recipe, **recipe_values)
    return replace(job, **job_values)


def _print_data_summary(training: Training) -> None:
    data_summary = training.task.summarize_data(training.train, training.val)
    class_rows = summary.make_class_rows(training.spec.class_names, data_summary.per_class)
    table = summary.format_table([["", "Training", "Validation"], *data_summary.totals, *class_rows])
    console.print_message("\n".join([table, *data_summary.warnings]))


def _print_run_summary(training: Training) -> None:
    recipe = training.job.recipe
    step = training.progress.step
    if step == training.total_steps:
        console.print_message(f"{training.directory.path} is already finished; --out names another run")
    if recipe.minutes:
        duration = f"{recipe.minutes:g} minutes"
    else:
        duration = f"{recipe.epochs} x {training.data_loader.steps_per_epoch} steps"
    height, width = training.data_loader.canvas_hw
    fields = [duration, f"{recipe.batch} images of {width}x{height} each", f"in {training.job.precision}"]
    if training.cluster.device_count > 1:
        fields.append(f"on {training.cluster.device_count} devices")
    if step:
        fields.append(f"from step {step}")
    console.print_message(f"Run {training.directory.path}: {', '.join(fields)}")


def _train_with_progress(training: Training) -> None:
    with console.show_progress("Training", "steps") as update_progress, closing(training.steps()) as steps:
        for row in steps:
            update_progress(training.progress.step, training.total_steps)
            if row:
                console.print_result(_format_epoch(training, row))


def _format_epoch(training: Training, row: LogRow) -> str:
    estimated_epochs = math.ceil(training.total_steps / training.data_loader.steps_per_epoch)
    epochs = training.job.recipe.epochs or f"about {estimated_epochs}"
    loss = sum(value for name, value in row.items() if name.endswith("_loss"))
    line = f"Epoch {row['epoch']} of {epochs}: loss {loss:.2f}, {_format_metrics(training, row)}"
    return f"{line} (best)" if row is training.best_row else line


def _format_metrics(training: Training, row: LogRow) -> str:
    titles = training.task.metric_titles
    return ", ".join(f"{title} {summary.format_percent(row[key])}" for key, title in titles.items())


def _print_best_model(training: Training, row: LogRow) -> None:
    from yolo3.formats import open_model

    directory = training.directory
    metrics = _format_metrics(training, row)
    console.print_result(f"Best: {directory.best_path}, from epoch {row['epoch']}, with validation {metrics}")
    if directory.best_path.exists():
        stored_defaults = models.format_stored_defaults(open_model(directory.best_path).spec)
        if stored_defaults:
            console.print_message(f"Its defaults in detect, which did best in validation: {stored_defaults}")
    if directory.report_path.exists():
        console.print_message(f"Its errors and the suspect labels: {directory.report_path}")
