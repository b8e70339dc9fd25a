"""Assign class ids. Classes merge by name across all label files and data paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yolo3.arrays import Indices
from yolo3.class_names import canonicalize_name, normalize_unicode
from yolo3.datasets import warning_keys
from yolo3.datasets.dataset import Sample
from yolo3.datasets.locations import LabelLocation, resolve_location
from yolo3.errors import InvalidFileError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f]+")  # No class list or XML file can hold them.
_MAX_GROUPS_SHOWN = 5


class ClassNumbering(NamedTuple):
    """The final classes of a dataset."""

    new_ids: Indices  # indexed by provisional id, so the negative ones index it from the end
    class_names: tuple[str, ...]
    has_class_names: bool  # False if the names are only the ids


class ClassRegistry:
    """Assigns provisional ids while labels are read, and the final ids afterwards.

    A named class gets an id from 0. The class id `n` of a file without a class list gets the id `~n`.
    """

    def __init__(self) -> None:
        self.unnamed_id_locations: dict[int, LabelLocation] = {}  # of each id's first use
        self._names: list[str] = []
        self._ids_by_name: dict[str, int] = {}
        self._listed_ids: dict[int, None] = {}  # an ordered set of the ids that any class list has
        # The key is the tuple's identity, because hashing it for each image would be slow.
        self._registered_lists: dict[int, tuple[tuple[str, ...], list[int]]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._names and not self.unnamed_id_locations

    def register_name(self, name: str) -> int:
        """Return the provisional id of the class `name`."""
        if name not in self._ids_by_name:
            clean_name = _CONTROL_CHARACTERS.sub(" ", name).strip()
            class_id = self._ids_by_name.setdefault(normalize_unicode(clean_name), len(self._names))
            if class_id == len(self._names):
                self._names.append(clean_name)
            self._ids_by_name[name] = class_id
        return self._ids_by_name[name]

    def register_list(self, names: tuple[str, ...]) -> list[int]:
        """Return the provisional id of each entry of the class list `names`."""
        if id(names) not in self._registered_lists:
            if self._names:
                class_ids = list(map(self.register_name, names))
            else:  # The first list keeps its ids, even if a name repeats.
                class_ids = list(range(len(names)))
                self._names = list(names)
                self._ids_by_name = {
                    form: class_id
                    for class_id, name in enumerate(names)
                    for form in (name, normalize_unicode(name))
                }
            self._registered_lists[id(names)] = names, class_ids
            self._listed_ids |= dict.fromkeys(class_ids)
        return self._registered_lists[id(names)][1]

    def register_unnamed_id(self, class_id: int, location: LabelLocation) -> int:
        """Return the provisional id of `class_id`, which no class list names."""
        self.unnamed_id_locations.setdefault(class_id, location)
        return ~class_id

    def compute_numbering(self, samples: Iterable[Sample]) -> ClassNumbering:
        """Return the final classes: the listed ones in order, then the others of `samples` alphabetically."""
        id_arrays = (sample.class_ids[sample.has_class] for sample in samples)
        used_ids = np.unique(np.concatenate([np.empty(0, np.intp), *id_arrays]))
        unnamed_ids = (~used_ids[used_ids < 0]).tolist()
        named_ids = used_ids[used_ids >= 0].tolist()
        new_unnamed_ids = np.arange(max(unnamed_ids, default=-1) + 1)[::-1]
        if not named_ids and (unnamed_ids or not self._listed_ids):
            placeholder_names = tuple(map(str, range(len(new_unnamed_ids))))
            return ClassNumbering(new_unnamed_ids, placeholder_names, has_class_names=False)

        unlisted_ids = sorted(set(named_ids) - set(self._listed_ids), key=self._names.__getitem__)
        order = [*self._listed_ids, *unlisted_ids]
        # With a single class, the unnamed id 0 can only be that class.
        if unnamed_ids and (unnamed_ids != [0] or len(order) > 1):
            raise InvalidFileError(
                resolve_location(self.unnamed_id_locations[unnamed_ids[0]]),
                "has class ids and no class list, while other labels have class names; "
                "put a classes.txt beside it, or pass `classes`",
            )
        new_named_ids = np.full(len(self._names), -1)
        new_named_ids[order] = np.arange(len(order))
        class_names = tuple(self._names[class_id] for class_id in order)
        return ClassNumbering(
            np.concatenate([new_named_ids, new_unnamed_ids]), class_names, has_class_names=True
        )


def count_similar_names(class_names: tuple[str, ...]) -> Counter[str]:
    """Return a warning that counts the groups of `class_names` that differ only in case or spelling."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(class_names):
        spellings[canonicalize_name(name)].append(repr(name))
    groups = [" and ".join(group) for group in spellings.values() if len(group) > 1]
    if not groups:
        return Counter()
    key = warning_keys.SIMILAR_CLASS_NAMES.format(groups="; ".join(groups[:_MAX_GROUPS_SHOWN]))
    return Counter({key: len(groups)})
