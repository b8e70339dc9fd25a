"""The class lists of the public datasets, and the selection and grouping of classes by name."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from yolo3.errors import InvalidOptionError, Yolo3Error

ClassSelector = str | int | Iterable[str | int]  # one class or several, by name or id
ClassGroups = Mapping[str, ClassSelector]

EXCLUDED_CLASS_ID = -1

# These lists have Darknet's order and spelling.
COCO = (
    "person", "bicycle", "car", "motorbike", "aeroplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "sofa",
    "pottedplant", "bed", "diningtable", "toilet", "tvmonitor", "laptop", "mouse", "remote", "keyboard",
    "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase",
    "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip
VOC = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_DARKNET_NAMES_BY_COCO_NAME = {
    "motorcycle": "motorbike",
    "airplane": "aeroplane",
    "couch": "sofa",
    "potted plant": "pottedplant",
    "dining table": "diningtable",
    "tv": "tvmonitor",
}
_COCO_NAMES_BY_DARKNET_NAME = {darknet: coco for coco, darknet in _DARKNET_NAMES_BY_COCO_NAME.items()}
COCO_AS_PUBLISHED = tuple(_COCO_NAMES_BY_DARKNET_NAME.get(name, name) for name in COCO)

_MAX_LISTED_NAMES = 80


class UnknownClassError(Yolo3Error):
    """The model has no class `name`. `suggestion` is a similar name that it has, or None."""

    def __init__(self, name: str, class_names: Sequence[str]) -> None:
        self.name = name
        self.suggestion = next(iter(difflib.get_close_matches(name, class_names, n=1)), None)
        if self.suggestion is None:
            hint = f"it has {', '.join(class_names[:_MAX_LISTED_NAMES])}"
        else:
            hint = f"did you mean {self.suggestion!r}?"
        super().__init__(f"the model has no class {name!r}; {hint}")


def normalize_unicode(name: str) -> str:
    """Return `name` in NFC. Unicode can encode é as one code point or as two, and macOS prefers two."""
    return unicodedata.normalize("NFC", name)


def canonicalize_name(name: str) -> str:
    """Return a form of `name` that is the same for any letter case, and for COCO's and Darknet's spelling."""
    folded = normalize_unicode(normalize_unicode(name).strip().casefold())
    return _DARKNET_NAMES_BY_COCO_NAME.get(folded, folded)


def match_names(names: Sequence[str], target_names: Sequence[str]) -> list[int]:
    """Return the index of each of `names` in `target_names`, or -1. An exact match beats other spellings."""
    if tuple(names) == tuple(target_names):  # even if a name is repeated
        return list(range(len(names)))
    exact_indices = {normalize_unicode(name): index for index, name in enumerate(target_names)}
    canonical_indices = {canonicalize_name(name): index for index, name in enumerate(target_names)}
    return [
        exact_indices.get(normalize_unicode(name), canonical_indices.get(canonicalize_name(name), -1))
        for name in names
    ]


def find_class_ids(name_or_id: str | int, class_names: Sequence[str]) -> list[int]:
    """Return the ids of the classes that `name_or_id` refers to, or raise `UnknownClassError`.

    An exact name beats other spellings, and a name that is a number beats the class with that id.
    """
    text = str(name_or_id).strip()
    if isinstance(name_or_id, str):
        for normalize in (normalize_unicode, canonicalize_name):
            class_ids = [
                index for index, name in enumerate(class_names) if normalize(name) == normalize(text)
            ]
            if class_ids:
                return class_ids
    if text.isdecimal() and float(text) < len(class_names):  # `int` rejects over 4,300 digits
        return [int(float(text))]
    raise UnknownClassError(text, class_names)


class ClassMapping:
    """Maps a model's classes to the reported ones. It is never modified after its construction.

    Each of `groups` merges its members into one class with the group's name. `only` lists the classes or
    groups to report, and None means all.
    """

    def __init__(
        self,
        model_class_names: Sequence[str],
        only: ClassSelector | None = None,
        groups: ClassGroups | None = None,
    ) -> None:
        self.model_class_names = tuple(model_class_names)
        self.only = None if only is None else _to_tuple(only)
        self.groups = {name: _to_tuple(members) for name, members in (groups or {}).items()}
        self.output_ids = np.arange(len(model_class_names))  # by the model's class id; or EXCLUDED_CLASS_ID
        output_names = list(model_class_names)
        class_ids_by_group = self._resolve_groups()
        for group_name, class_ids in class_ids_by_group.items():
            self.output_ids[class_ids] = class_ids[0]
            output_names[class_ids[0]] = group_name
        self.output_names = tuple(output_names)
        if self.only is not None:
            self.output_ids[~self._compute_keep_mask(self.only, class_ids_by_group)] = EXCLUDED_CLASS_ID

    def _resolve_groups(self) -> dict[str, list[int]]:
        """Return the model's class ids in each group. A class with the group's name is its first member."""
        class_ids_by_group = {}
        groups_by_class_id: dict[int, str] = {}
        for group_name, members in self.groups.items():
            if not group_name.strip() or not members:
                raise InvalidOptionError(
                    "groups", {group_name: members}, "a name with classes, such as vehicle=car,bus,truck"
                )
            class_ids = [
                class_id
                for class_id, class_name in enumerate(self.model_class_names)
                if canonicalize_name(class_name) == canonicalize_name(group_name)
            ]
            for member in members:
                class_ids += find_class_ids(member, self.model_class_names)
            for class_id in class_ids:
                first_group_name = groups_by_class_id.setdefault(class_id, group_name)
                if first_group_name != group_name:
                    class_name = self.model_class_names[class_id]
                    raise Yolo3Error(
                        f"the class {class_name!r} is in both {first_group_name!r} and {group_name!r}"
                    )
            class_ids_by_group[group_name] = class_ids
        return class_ids_by_group

    def _compute_keep_mask(
        self, only: Iterable[str | int], class_ids_by_group: Mapping[str, list[int]]
    ) -> np.ndarray:
        """Return, for each of the model's classes, whether `only` names it or its group."""
        keep_mask = np.zeros(len(self.model_class_names), bool)
        for name_or_id in only:
            group_members = [
                class_id
                for group_name, class_ids in class_ids_by_group.items()
                if canonicalize_name(group_name) == canonicalize_name(str(name_or_id))
                for class_id in class_ids
            ]
            keep_mask[group_members or find_class_ids(name_or_id, self.model_class_names)] = True
        return keep_mask


def _to_tuple(selector: ClassSelector) -> tuple[str | int, ...]:
    return (selector,) if isinstance(selector, str | int) else tuple(selector)
