"""One round of a shrink: prune a model, train it, and compare it with the teacher."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

from yolo3.detector import YOLO
from yolo3.engines import open_engine
from yolo3.engines.selection import resolve_training_precision
from yolo3.errors import InvalidFileError
from yolo3.formats import StoredModel, open_model
from yolo3.media.images import read_image
from yolo3.media.pixel_formats import convert_channels
from yolo3.model.base import Model
from yolo3.shrink.data import ShrinkData, StageCallback
from yolo3.shrink.distillation import StudentTask, create_student_recipe
from yolo3.shrink.graph import replace_pools_with_strides
from yolo3.shrink.latency import Latency, LatencyBenchmark
from yolo3.shrink.planner import prune_to_speedup, reduce_input_size, remove_unused_heads
from yolo3.shrink.pruning import CalibrationImage
from yolo3.shrink.validation import Comparison, StudentEvaluator
from yolo3.shrink.workspace import Workspace
from yolo3.training.checkpoint import Progress, RunDirectory, TrainingState
from yolo3.training.config import Job, Recipe
from yolo3.training.distributed import Cluster
from yolo3.training.task import TrainingContext
from yolo3.training.trainer import Training
from yolo3.yolov3.data_loader import YoloV3DataLoader
from yolo3.yolov3.heads import replace_heads

log = logging.getLogger(__name__)

_MIN_SPEEDUP_FOR_STRIDES = 2  # from this target on, the first pools are replaced with strides
_CALIBRATION_IMAGE_COUNT = 96


class SpeedupTarget(NamedTuple):
    """The speedup over the teacher that pruning targets, and the range in which a student is trained."""

    speedup: float
    min_speedup: float
    max_speedup: float = math.inf


class Trial(NamedTuple):
    """The result of a finished round."""

    run: RunDirectory
    latency: Latency
    comparison: Comparison

    @property
    def speedup(self) -> float:
        return self.latency.speedup

    def load_model(self) -> Model:
        return open_model(self.run.last_path).load()


class RoundRunner:
    """Runs rounds in `workspace`, and collects them in `trials`, which starts with the finished ones."""

    def __init__(
        self,
        stored_teacher: StoredModel,
        data: ShrinkData,
        recipe: Recipe,
        workspace: Workspace,
        gpu_num: int,
        on_progress: StageCallback,
    ) -> None:
        self.teacher = stored_teacher.load()
        self.workspace = workspace
        self._data = data
        self._recipe = recipe
        self._gpu_num = gpu_num
        self._on_progress = on_progress
        _check_unique_class_names(stored_teacher, data.train.class_names)

        log.info("Training on %d images, and validating on %d", len(data.train), len(data.val))
        self.evaluator = StudentEvaluator(YOLO(stored_teacher, gpu_num=gpu_num), data.val, recipe.flip)
        self.benchmark = LatencyBenchmark(self.teacher, read_image(data.val.samples[0].path), gpu_num)
        log.info("The original: AP %.1f", 100 * self.evaluator.teacher_comparison.ap)

        # The base model is the teacher with only the students' classes and heads.
        base_model = replace_heads(self.teacher, data.train.class_names, recipe)
        self._base_model = remove_unused_heads(base_model, data.train, gpu_num)
        # Pseudo-labels already are the teacher's outputs, and YOLOv2's class logits feed a softmax.
        should_distill = not data.is_footage and not self.teacher.architecture.heads[0].softmax
        self._task = StudentTask(open_engine(self._base_model, gpu_num=gpu_num) if should_distill else None)

        # Stored results are never trusted: the validation images, the engine or the method may have changed.
        self.trials: list[Trial] = []
        for round_index, latency in enumerate(workspace.latencies[: workspace.finished_count]):
            log.info("%s, resumed: %.1fx as fast", self._round_title, latency.speedup)
            self._measure_trial(workspace.get_run(round_index), latency)

    @property
    def _round_title(self) -> str:
        return f"Round {len(self.trials) + 1}"

    def prune_and_train(
        self, target: SpeedupTarget, parent: Trial | None = None, length_factor: int = 1
    ) -> Trial | None:
        """Run a round on the student of `parent`, or on the teacher. Return None if pruning misses `target`.

        `length_factor` scales the default number of epochs.
        """
        return self._run_round(partial(self._prune_student, target, parent), length_factor)

    def continue_training(self, trial: Trial) -> Trial | None:
        """Run a round that trains the student of `trial` again, without pruning it."""
        return self._run_round(lambda: (trial.load_model(), trial.latency), length_factor=1)

    def _run_round(
        self, create_student: Callable[[], tuple[Model, Latency] | None], length_factor: int
    ) -> Trial | None:
        """Resume the current round if it has a checkpoint, and otherwise start it with `create_student`."""
        run = self.workspace.next_run
        if run.last_path.exists():
            student = open_model(run.last_path).load()
            progress, optimizer_state = run.read_training_state()
        else:
            created = create_student()
            if created is None:
                return None
            student, latency = created
            progress = Progress()
            optimizer_state = []
            self.workspace.begin_round(latency)

        latency = self.workspace.latencies[-1]
        height, width = student.architecture.input_hw
        description = f"{student.architecture.parameter_count:,} weights at {width}x{height}"
        log.info("%s: %.1fx as fast, with %s", self._round_title, latency.speedup, description)

        recipe = create_student_recipe(
            self._recipe, student, self._base_model, self._data.train, length_factor
        )
        job = Job(recipe=recipe, precision=resolve_training_precision("auto", self._gpu_num))
        self._train_student(TrainingState(job, "", student, progress, optimizer_state), run)
        trial = self._measure_trial(run, latency)
        self.workspace.end_round(trial.comparison)
        return trial

    def _prune_student(self, target: SpeedupTarget, parent: Trial | None) -> tuple[Model, Latency] | None:
        model = parent.load_model() if parent else self._base_model
        relative_speedup = target.speedup / (parent.speedup if parent else 1)
        model = reduce_input_size(model, self._data.train, relative_speedup, self._gpu_num)
        if target.speedup >= _MIN_SPEEDUP_FOR_STRIDES:
            model = replace_pools_with_strides(model)
        student, latency = prune_to_speedup(
            model,
            self._create_calibration_images(model),
            self.benchmark,
            target.speedup,
            is_flexible=target.min_speedup < target.speedup,
            on_progress=partial(self._on_progress, f"{self._round_title}, pruning"),
        )
        if target.min_speedup <= latency.speedup <= target.max_speedup:
            return student, latency
        log.info("Pruning for a speedup of %.1f gives %.1f", target.speedup, latency.speedup)
        return None

    def _create_calibration_images(self, model: Model) -> list[CalibrationImage]:
        """Return the first augmented images that training would show `model`."""
        recipe = create_student_recipe(self._recipe, model, self._base_model, self._data.train)
        data_loader = YoloV3DataLoader(self._data.train.samples, model.spec, recipe)
        images = []
        for image_index in range(_CALIBRATION_IMAGE_COUNT):
            step, index_in_batch = divmod(image_index, recipe.batch)
            example = data_loader.get_example(step, index_in_batch)
            pixels = convert_channels(example.pixels, model.architecture.channels)
            images.append(CalibrationImage(pixels, example.xyxy))
        return images

    def _train_student(self, state: TrainingState, run: RunDirectory) -> None:
        context = TrainingContext(self._task, self._data.train, self._data.val, state, run)
        training = Training(context, Cluster(self._gpu_num))
        with closing(training.steps()) as steps:
            for _ in steps:
                title = f"{self._round_title}, training"
                self._on_progress(title, training.progress.step, training.total_steps)

    def _measure_trial(self, run: RunDirectory, latency: Latency) -> Trial:
        """Compare the last checkpoint of `run` with the teacher, and append the result to `trials`."""
        comparison = self.evaluator.compare_student(YOLO(run.last_path, gpu_num=self._gpu_num))
        log.info("  %s", comparison.format_evidence())
        self.trials.append(Trial(run, latency, comparison))
        return self.trials[-1]


def _check_unique_class_names(teacher: StoredModel, student_names: tuple[str, ...]) -> None:
    """Raise if the student needs new heads, which copy classes by name, and one of its names is ambiguous."""
    teacher_names = teacher.spec.class_names
    if student_names == teacher_names:
        return
    for name in student_names:
        if teacher_names.count(name) > 1:
            raise InvalidFileError(
                teacher.path, f"has several classes named {name!r}; rename them with `classes`"
            )
