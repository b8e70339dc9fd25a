"""Names classes by string, so that a lower layer can use them without importing a higher one.

A model file names its family, and a training job names its task. Each class is imported on first use.
"""

from typing import Any, NamedTuple


class Family(NamedTuple):
    """A family of networks. The classes are given as `module:name`."""

    spec_class: str  # a `ModelSpec`, which describes and builds the network
    task_name: str  # the value of `Job.task`
    task_class: str  # a `Task`, which trains it


# By `ModelSpec.FAMILY`, which model files store.
FAMILIES = {
    "yolov3": Family("yolo3.model.spec:YoloV3Spec", "detect", "yolo3.yolov3.task:YoloV3Task"),
    "yolov1": Family("yolo3.yolov1.spec:YoloV1Spec", "yolov1", "yolo3.yolov1.task:YoloV1Task"),
    "fcn": Family("yolo3.fcn.spec:FcnSpec", "segment", "yolo3.fcn.task:SegmentationTask"),
}
TASK_NAMES = tuple(family.task_name for family in FAMILIES.values())

# keras-yolo3's scripts call `yolo3.model.yolo_body(...).load_weights(path)`, which reads model files.
_BODY_WEIGHT_LOADER = "yolo3.formats.body_weights:BodyWeightLoader"


def get_task_name(family: str) -> str:
    """Return the name of the task that trains the models of `family`."""
    return FAMILIES[family].task_name


def import_spec_class(family: str) -> Any:
    """Import and return the `ModelSpec` subclass of `family`."""
    return _import_object(FAMILIES[family].spec_class)


def import_task_class(task_name: str) -> Any:
    """Import and return the `Task` subclass for `task_name`, which is one of `TASK_NAMES`."""
    task_classes = {family.task_name: family.task_class for family in FAMILIES.values()}
    return _import_object(task_classes[task_name])


def import_body_weight_loader() -> Any:
    """Import and return the class that implements `load_weights` for `yolo_body` and its variants."""
    return _import_object(_BODY_WEIGHT_LOADER)


def _import_object(qualified_name: str) -> Any:
    import pkgutil  # not at start-up, where the command line needs only `TASK_NAMES`

    return pkgutil.resolve_name(qualified_name)
