"""`Task`: all that the training loop needs to know about a model family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from yolo3 import registry
from yolo3.arrays import SizeHW
from yolo3.decode import Tensor
from yolo3.engines import Engine
from yolo3.errors import InvalidOptionError, reject_unused_options
from yolo3.formats import read_model
from yolo3.formats.model_file import MODEL_SUFFIXES
from yolo3.formats.published import DownloadCallback
from yolo3.model.base import Model
from yolo3.model.spec import ModelSpec
from yolo3.training.checkpoint import LogRow, RunDirectory, TrainingState
from yolo3.training.config import Job, Recipe
from yolo3.training.data_loader import DataLoader

# The fields of `Job` and `Recipe` that apply to every task.
_COMMON_OPTIONS = (
    "data", "val", "classes", "model", "from_scratch", "task", "precision", "tensorboard", "recipe",
    "size_hw", "epochs", "minutes", "batch", "seed", "lr", "warmup", "final_lr", "weight_decay", "freeze",
    "mosaic", "mosaic_until", "zoom", "stretch", "shift", "hue", "saturation", "brightness",
    "flip", "flip_vertical",
)  # fmt: skip


class TaskLoss(NamedTuple):
    """A loss that is the sum of named terms. log.csv has a column NAME_loss for each."""

    term_names: tuple[str, ...]
    compute_terms: Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]  # (outputs, targets)


class DataSummary(NamedTuple):
    """The statistics of the training and validation splits that are shown before the first step."""

    totals: list[list[object]]  # rows of a title and a value for each split
    per_class: Sequence[Sequence[object]]  # for each split, a value for each class
    warnings: list[str]


class Task[Data](ABC):
    """Gives the trainer one model family's data, initial model, batches, loss and metrics."""

    metric_titles: ClassVar[dict[str, str]]  # by column of log.csv; the first selects the best model
    extra_options: ClassVar[tuple[str, ...]]  # the fields of `Job` and `Recipe` that not every task uses
    max_validations: ClassVar[int] = 12  # more would take too much time from the steps

    @abstractmethod
    def read_data(self, job: Job) -> tuple[Data, Data]:
        """Return the training and validation splits."""

    @abstractmethod
    def compute_fingerprint(self, train: Data, val: Data) -> str:
        """Return a digest of the labels that stays the same when the data moves. recipe.json stores it."""

    @abstractmethod
    def summarize_data(self, train: Data, val: Data) -> DataSummary: ...

    @abstractmethod
    def get_default_model(self, gpu_num: int) -> str:
        """Return the name or path of the model to start from if the job has none."""

    @abstractmethod
    def create_model(self, job: Job, train: Data, on_download: DownloadCallback | None) -> tuple[Job, Model]:
        """Return `job` with its defaults resolved, and the model before the first step."""

    @abstractmethod
    def create_data_loader(self, train: Data, spec: ModelSpec, recipe: Recipe) -> DataLoader[Any]: ...

    @abstractmethod
    def create_loss(self, spec: ModelSpec, recipe: Recipe, canvas_hw: SizeHW) -> TaskLoss: ...

    @abstractmethod
    def validate_model(self, model: Model, engine: Engine, val: Data) -> tuple[LogRow, ModelSpec]:
        """Return the metrics of `model` on `val`, and its spec with the inference defaults that did best."""

    def write_validation_data(self, val: Data, directory: RunDirectory) -> None:  # noqa: B027  # optional hook
        """Write the labels of `val` into `directory`, in a format that the eval command reads."""

    def write_report(self, directory: RunDirectory, val: Data, gpu_num: int) -> None:  # noqa: B027  # optional hook
        """Write a report on the best model of the finished run in `directory`."""


class TrainingContext(NamedTuple):
    """A run that is ready for its next step, whether it is new or resumed."""

    task: Task[Any]
    train: Any
    val: Any
    state: TrainingState
    directory: RunDirectory


def resolve_task(job: Job) -> tuple[Job, Task[Any]]:
    """Return `job` with its task name set, and that task. Reject the settings that the task does not use."""
    task_name = job.task or infer_task_name(Path(job.model or "").expanduser())
    if task_name not in registry.TASK_NAMES:
        raise InvalidOptionError("task", task_name, f"one of {', '.join(registry.TASK_NAMES)}")
    task: Task[Any] = registry.import_task_class(task_name)()
    is_overridden = {
        field.name: getattr(settings, field.name) != field.default
        for settings in (job, job.recipe)
        for field in fields(settings)
        if field.name not in (*_COMMON_OPTIONS, *task.extra_options)
    }
    reject_unused_options(is_overridden, f"on the task {task_name}")
    return replace(job, task=task_name), task


def infer_task_name(model: Path) -> str:
    """Return the task that trains `model`, which is a model file or a name such as "yolov1"."""
    if model.suffix in MODEL_SUFFIXES and model.is_file():
        return registry.get_task_name(read_model(model).spec.FAMILY)
    return str(model) if str(model) in registry.TASK_NAMES else "detect"
