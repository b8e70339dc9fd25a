"""The settings of a training run. docs/performance.md has the measured effect of each."""

import os
from collections.abc import Callable, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args

from yolo3._util.files import PathLike, to_paths
from yolo3.errors import InvalidOptionError, Yolo3Error

DEFAULT_LR = 2e-3

DATA_PATH_FIELDS = ("data", "val", "images", "classes")
PATH_FIELDS = (*DATA_PATH_FIELDS, "model", "anchors", "backbone")

# The keys of recipe.json, in their stored order. They are also public field names, so none can be renamed.
JOB_KEYS = (
    "data", "val", "images", "model", "classes", "anchors", "from_scratch", "precision", "tensorboard",
    "recipe", "task", "width", "backbone", "decoder", "skip_bad", "learns_val_part",
)  # fmt: skip
RECIPE_KEYS = (
    "size_hw", "rectangular", "crop", "fine_head", "epochs", "minutes", "batch", "seed",
    "lr", "warmup", "final_lr", "weight_decay", "freeze", "bias_priors",
    "iou_weight", "soft_objectness", "ignore_iou", "anchor_iou", "neighbours",
    "mosaic", "mosaic_until", "focus", "zoom", "stretch", "shift", "hue", "saturation", "brightness",
    "flip", "flip_vertical", "quarter_turns", "rotate",
)  # fmt: skip

_UNBOUNDED = 1e30  # finite, so that infinity is out of range
# The inclusive range of each numeric setting that is not a fraction from 0 to 1.
_VALID_RANGES = {
    "epochs": (1, _UNBOUNDED),
    "minutes": (0.01, _UNBOUNDED),
    "batch": (1, 4096),
    "seed": (0, 2**31 - 1),
    "lr": (1e-12, _UNBOUNDED),
    "freeze": (0, _UNBOUNDED),
    "iou_weight": (0, 1000),
    "zoom": (0, 9),
    "rotate": (0, 45),
    "crop": (64, _UNBOUNDED),
}


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run. A field that is None gets its default from the model and the data."""

    size_hw: tuple[int, int] | None = None
    rectangular: bool = True  # batches omit the padding that nearly all images would have
    crop: int | None = None  # the longest side of a batch; larger images are cropped
    fine_head: bool | None = None  # an extra head at stride 8, for small objects
    epochs: int | None = None
    minutes: float | None = None  # a time limit, which then determines the step count
    batch: int = 8
    seed: int = 0

    lr: float | None = None
    warmup: float = 0.05  # fraction of the steps
    final_lr: float = 0.02  # fraction of lr that the cosine decay ends at; 1 keeps lr constant
    weight_decay: float = 0.05
    freeze: int | None = None  # the number of frozen convolutions, counted from the input
    bias_priors: bool = True  # new heads are initialized to predict background

    iou_weight: float = 10.0  # 0 selects YOLOv3's original box loss
    soft_objectness: bool = True
    ignore_iou: float = 1.0
    anchor_iou: float = 0.3  # a box is also assigned to every anchor whose IoU with it is higher
    neighbours: bool = True  # a box is also assigned to the two cells nearest to its own

    mosaic: float = 0.5  # fraction of the examples that combine four images
    mosaic_until: float = 0.8  # fraction of the steps that use mosaics
    focus: float | None = None  # fraction of the crops that are taken around an object; favors rare classes
    zoom: float = 0.3  # the scale varies from 1 / (1 + zoom) to 1 + zoom
    stretch: float = 0.1  # the aspect ratio varies from 1 / (1 + stretch) to 1 + stretch
    shift: float = 0.1  # fraction of the input size
    hue: float = 0.015  # fraction of the hue circle
    saturation: float = 0.5
    brightness: float = 0.3
    flip: bool = True
    flip_vertical: bool = False
    quarter_turns: bool = False
    rotate: float = 0.0  # degrees, in either direction

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None and setting.default is None:
                continue
            if setting.name == "size_hw":
                value = tuple(map(int, value))
            else:
                value = value.item() if hasattr(value, "item") else value  # JSON rejects NumPy's scalars
                _validate_setting(setting, value)
            object.__setattr__(self, setting.name, value)
        if self.minutes and self.epochs:
            raise Yolo3Error("`minutes` and `epochs` both set the length of a run, so give only one")

    @property
    def peak_lr(self) -> float:
        return self.lr or DEFAULT_LR

    def with_defaults(self, **defaults: Any) -> Recipe:
        """Return a copy in which the fields that are None have their values from `defaults`.

        Under a time limit, `epochs` stays None.
        """
        if self.minutes:
            defaults.pop("epochs", None)
        return replace(
            self, **{name: value for name, value in defaults.items() if getattr(self, name) is None}
        )


def _validate_setting(setting: Field[Any], value: Any) -> None:
    """Raise `InvalidOptionError` unless `value` has the type of `setting` and is within its range."""
    expected_type = get_args(setting.type)[0] if setting.default is None else type(setting.default)
    accepted_types = (float, int) if expected_type is float else (expected_type,)
    minimum, maximum = _VALID_RANGES.get(setting.name, (0, 1))
    if type(value) in accepted_types and minimum <= value <= maximum:
        return
    limits = f"of {minimum:g} or more" if maximum == _UNBOUNDED else f"from {minimum:g} to {maximum}"
    expected = {bool: "true or false", int: f"an integer {limits}", float: f"a number {limits}"}
    raise InvalidOptionError(setting.name, value, expected[expected_type])


RECIPES = {
    "default": Recipe(),
    # The loss and the target assignment of the YOLOv3 paper, with our schedule.
    "yolov3": Recipe(
        iou_weight=0, soft_objectness=False, ignore_iou=0.5, anchor_iou=1, neighbours=False, mosaic=0
    ),
}


@dataclass(frozen=True)
class Job:
    """What to train, and on which data. The fields are the options of the train command."""

    data: PathLike | Sequence[PathLike] = "train.txt"
    val: PathLike | None = None
    images: PathLike | None = None
    model: PathLike | None = None
    classes: PathLike | None = None
    anchors: PathLike | None = None
    from_scratch: bool = False
    precision: str = "auto"
    tensorboard: bool = False
    recipe: Recipe = field(default_factory=Recipe)
    task: str | None = None  # by default, inferred from the model
    width: float | None = None
    backbone: PathLike | None = None
    decoder: str | None = None
    skip_bad: bool = False
    learns_val_part: bool = False  # train on the validation split too; only migrations.py sets this

    def with_absolute_paths(self) -> Job:
        """Return a copy whose existing paths are absolute. Names, such as a published model's, stay."""
        return self.map_paths(lambda path: path.absolute() if path.exists() else path)

    def map_paths(self, transform: Callable[[Path], Path]) -> Job:
        """Return a copy with `transform` applied to each path. The results are stored as strings."""
        changes: dict[str, Any] = {}
        for name in PATH_FIELDS:
            paths = [os.fspath(transform(path)) for path in to_paths(getattr(self, name) or [])]
            if paths:
                changes[name] = paths if len(paths) > 1 else paths[0]
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the job as recipe.json stores it, with absolute paths."""
        job = self.with_absolute_paths()
        recipe = {key: getattr(job.recipe, key) for key in RECIPE_KEYS}
        return {key: getattr(job, key) for key in JOB_KEYS} | {"recipe": recipe}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Job:
        """Invert `to_dict`. The earliest runs stored no task, since all of them trained detectors."""
        return cls(**{"task": "detect", **stored, "recipe": Recipe(**stored["recipe"])})
