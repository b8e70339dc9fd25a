"""`shrink_model`, which reads the data, searches for a student and writes it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from yolo3._util.files import PathLike
from yolo3._util.overwriting import OverwritePolicy
from yolo3.arrays import SizeHW
from yolo3.detector import YOLO
from yolo3.errors import InvalidFileError, InvalidOptionError
from yolo3.formats import StoredModel, open_model
from yolo3.formats.model_file import ModelWriter, check_model_suffix
from yolo3.model.base import Model
from yolo3.model.spec import YoloV3Spec
from yolo3.shrink.data import (
    ShrinkInputs,
    StageCallback,
    extend_validation,
    load_footage_data,
    load_labeled_data,
)
from yolo3.shrink.rounds import RoundRunner
from yolo3.shrink.search import find_student
from yolo3.shrink.validation import Comparison
from yolo3.shrink.workspace import Workspace
from yolo3.training.checkpoint import RunDirectory
from yolo3.training.config import Job, Recipe
from yolo3.yolov3.task import YoloV3Task

DEFAULT_MAX_LOSS = 1.0  # in AP points

_INHERITED_RECIPE_FIELDS = ("seed", "flip", "flip_vertical", "quarter_turns", "rotate", "hue")
_MEGABYTES_PER_WEIGHT = 4e-6


class ModelMetrics(NamedTuple):
    ap: float  # from 0 to 1, on the validation images
    ap50: float
    milliseconds: float  # per image
    megabytes: float
    size_hw: SizeHW  # of the input


@dataclass(frozen=True)
class ShrinkResult:
    """The model that is written at `path`. `before` describes the teacher, and `after` the student."""

    path: Path
    class_names: tuple[str, ...]
    before: ModelMetrics
    after: ModelMetrics
    is_for_footage: bool  # whether it is trained on pseudo-labels
    comparison: Comparison


def shrink_model(
    model: PathLike | StoredModel,
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    only: Sequence[str | int] | None = None,
    val: PathLike | None = None,
    extra_val: PathLike | None = None,
    images: PathLike | None = None,
    skip_bad: bool = False,
    speedup: float | None = None,
    max_loss: float | None = None,
    epochs: int | None = None,
    seed: int = 0,
    gpu_num: int = 1,
    resume: bool = False,
    overwrite: bool = False,
    on_progress: StageCallback = lambda *_: None,
) -> ShrinkResult:
    """Write a faster version of `model` to `output`, trained on `data`: a dataset, or unlabeled footage.

    docs/shrink.md describes the options. Raises MaxLossError, and writes nothing, if no student is
    within `max_loss`.
    """
    _validate_options(speedup, max_loss, gpu_num)
    if max_loss is None:
        max_loss = math.inf if speedup else DEFAULT_MAX_LOSS
    output_path = Path(output).expanduser()
    check_model_suffix(output_path)
    teacher = _open_teacher(model)
    class_names = teacher.spec.class_names

    # Labels are read first, so that an error in them leaves no workspace.
    inputs = ShrinkInputs(data, only, val, extra_val, images, skip_bad)
    footage = inputs.find_footage()
    recipe, teacher_val = _read_teacher_settings(teacher, data)
    labeled_data = None
    footage_val = None
    if footage:
        footage_val = inputs.read_val()
    else:
        labeled_data = load_labeled_data(replace(inputs, val=val or teacher_val), class_names, recipe.seed)
    extra_dataset = inputs.read_extra_val(class_names)
    policy = OverwritePolicy("shrink", teacher.files, overwrite=overwrite)
    policy.register_outputs(output_path)

    compute_fingerprint = YoloV3Task().compute_fingerprint
    settings = {
        "model": teacher.compute_fingerprint(),
        "data": (
            compute_fingerprint(labeled_data.train, labeled_data.val)
            if labeled_data
            else [source.read_file_size() for source in footage]
        ),
        "only": inputs.find_requested_ids(class_names),
        "val": compute_fingerprint(footage_val, footage_val) if footage_val else None,
        "gpu_num": gpu_num,
        "epochs": epochs,
        "seed": seed,
    }
    workspace = Workspace(output_path, settings)
    with workspace.open(resume):
        splits = labeled_data or load_footage_data(
            inputs, footage_val, YOLO(teacher, gpu_num=gpu_num), workspace, on_progress
        )
        if extra_dataset:
            has_pseudo_labels = splits.is_footage and not footage_val
            splits = extend_validation(splits, extra_dataset, has_pseudo_labels)
        recipe = replace(recipe, epochs=epochs, seed=seed)
        runner = RoundRunner(teacher, splits, recipe, workspace, gpu_num, on_progress)
        if speedup == 1 and splits.train.class_names == class_names:  # there is nothing to remove
            student = runner.teacher
            latency = runner.benchmark.measure_latency(student)
            comparison = runner.evaluator.teacher_comparison
        else:
            trial = find_student(runner, speedup, max_loss)
            student = trial.load_model()
            latency = trial.latency
            comparison = trial.comparison
        with policy.atomic_write(output_path) as temporary_path:
            ModelWriter().write(student, temporary_path)

    return ShrinkResult(
        path=output_path,
        class_names=student.spec.class_names,
        before=_collect_metrics(runner.teacher, runner.evaluator.teacher_comparison, latency.teacher_ms),
        after=_collect_metrics(student, comparison, latency.student_ms),
        is_for_footage=splits.is_footage,
        comparison=comparison,
    )


def _validate_options(speedup: float | None, max_loss: float | None, gpu_num: int) -> None:
    if speedup is not None and not 1 <= speedup < math.inf:
        raise InvalidOptionError("speedup", speedup, "1 or more")
    if max_loss is not None and not 0 <= max_loss <= 100:
        raise InvalidOptionError("max_loss", max_loss, "from 0 to 100 AP points")
    if gpu_num not in (0, 1):
        raise InvalidOptionError("gpu_num", gpu_num, "1, or 0 for the CPU")


def _open_teacher(model: PathLike | StoredModel) -> StoredModel:
    teacher = open_model(model)
    teacher.require_command("detect")
    if not isinstance(teacher.spec, YoloV3Spec):
        raise InvalidFileError(
            teacher.path, f"is of the family {teacher.spec.FAMILY}, but shrinking needs [yolo] heads"
        )
    teacher.require_weights()
    return teacher


def _read_teacher_settings(
    teacher: StoredModel, data: PathLike | Sequence[PathLike]
) -> tuple[Recipe, PathLike | None]:
    """Return the seed and augmentations of the run that trained `teacher`, and its `val` if it had `data`.

    These are known only while `teacher` is in its run directory. Otherwise the defaults are returned.
    """
    run = RunDirectory(teacher.path.parent)
    if teacher.path not in (run.best_path, run.last_path) or not run.settings_path.exists():
        return Recipe(), None
    job = run.read_settings().job
    recipe = Recipe(**{name: getattr(job.recipe, name) for name in _INHERITED_RECIPE_FIELDS})
    can_reuse_val = job.val and Path(job.val).exists() and Job(data).with_absolute_paths().data == job.data
    return recipe, job.val if can_reuse_val else None


def _collect_metrics(model: Model, comparison: Comparison, milliseconds: float) -> ModelMetrics:
    megabytes = _MEGABYTES_PER_WEIGHT * model.architecture.parameter_count
    return ModelMetrics(comparison.ap, comparison.ap50, milliseconds, megabytes, model.architecture.input_hw)
