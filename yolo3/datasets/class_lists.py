"""Find the class list that names the class ids in a label file. The nearest list applies."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yolo3.class_names import match_names
from yolo3.datasets.config import DatasetConfig, find_config
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.parsers.edge_impulse import is_edge_impulse_file
from yolo3.datasets.parsers.rows import has_boxes, is_image_row, is_numeric_row, read_first_rows
from yolo3.datasets.paths import find_paired_directories, is_layout_name
from yolo3.errors import Yolo3Error
from yolo3.formats.lists import read_class_names

log = logging.getLogger(__name__)

# VOC has no class list. Our export writes this one, relative to the dataset's root, to keep the class ids.
VOC_CLASS_LIST = "ImageSets/classes.txt"

_DEFAULT_FILE_NAMES = (
    "classes.txt",
    "obj.names",
    "_classes.txt",
    "_darknet.labels",
    "labels.txt",
    "class_names.txt",
)
_FILE_NAME_ENDINGS = (".names", ".labels", "classes.txt")
_LABELIMG_EXAMPLE_LIST = "predefined_classes.txt"


class ClassList(NamedTuple):
    path: Path
    names: tuple[str, ...]


def is_class_list_name(name: str) -> bool:
    return name.lower() in _DEFAULT_FILE_NAMES or name.lower().endswith(_FILE_NAME_ENDINGS)


def is_class_list(directory: Path, name: str) -> bool:
    """Return whether the file `name` in `directory` is named like a class list, and holds no labels."""
    if not is_class_list_name(name):
        return False
    path = directory / name
    rows = read_first_rows(path, keep_comments=True) if path.is_file() else []
    if not rows or is_edge_impulse_file(path) or any(map(has_boxes, rows)):
        return False
    data_rows = [row for row in rows if not row.startswith("#")]
    return not data_rows or not all(is_numeric_row(row) or is_image_row(row) for row in data_rows)


def find_class_names(directory: Path) -> tuple[str, ...] | None:
    """Return the class names that would apply to label files in `directory`, or None if there are none."""
    return ClassListResolver(directory, None, {}, []).find_class_names(directory)


class ClassListResolver:
    """Finds the class list and the config of each label directory in one data path, and caches them."""

    def __init__(
        self,
        root: Path,
        override: ClassList | None,
        configs_by_directory: Mapping[Path, DatasetConfig],
        fallback_lists: Sequence[Path],
    ) -> None:
        """`root` is the data's directory, and `override` is the list that the option `classes` names.

        `configs_by_directory` has the config that refers to each directory. `fallback_lists` are the lists
        under `root` that apply if there is no nearer one.
        """
        self.used_lists: dict[ClassList, bool] = {}  # each with whether `override` renames any of its classes
        self._root = root
        self._override = override
        self._configs_by_directory = configs_by_directory
        self._fallback_lists = fallback_lists
        self.find_class_names = functools.cache(self._find_class_names)
        self.find_nearest_config = functools.cache(self._find_nearest_config)
        self.read_voc_class_names = functools.cache(_read_voc_class_names)

    def read_root_class_names(self) -> tuple[str, ...] | None:
        """Return the names in the `classes.txt` at the dataset's root, if there is one."""
        if not is_class_list(self._root, "classes.txt"):
            return None
        return read_class_names(self._root / "classes.txt")

    def _find_class_names(self, directory: Path) -> tuple[str, ...] | None:
        """Return the names of the class ids in the label files of `directory`.

        The override renames the ids, unless it is shorter than the data's list or has one of that list's
        names at another index. In that case the data's names apply, and the override later selects by name.
        """
        override_names = self._override.names if self._override else None
        try:
            class_list = self._find_nearest_list(directory)
        except Yolo3Error:
            if not override_names:
                raise
            class_list = None
        if not class_list:
            return override_names
        override_ids = match_names(class_list.names, override_names or ())
        is_overridden = (
            override_names is not None
            and len(class_list.names) <= len(override_names)
            and all(override_id in (-1, class_id) for class_id, override_id in enumerate(override_ids))
        )
        if not is_overridden and all(class_list.names != other.names for other in self.used_lists):
            log.info(shorten_paths(f"The labels' class names: from {class_list.path}"))
        self.used_lists[class_list] = is_overridden and -1 in override_ids
        return override_names if is_overridden else class_list.names

    def _find_nearest_config(self, directory: Path) -> DatasetConfig | None:
        """Return the config that refers to `directory`, unless another one is nearer."""
        referring_config = self._configs_by_directory.get(directory)
        for level in self._iter_search_levels(directory):
            if referring_config and referring_config.path.is_relative_to(level):
                break
            with suppress(Yolo3Error):  # An invalid config inside the data has already been reported.
                if config := find_config(level):
                    return config
        return referring_config

    def _find_nearest_list(self, directory: Path) -> ClassList | None:
        config = self.find_nearest_config(directory)
        config_names = config.read_class_names() if config else None
        config_list = ClassList(config.path, config_names) if config and config_names else None
        for level in self._iter_search_levels(directory):
            if config_list and config_list.path.is_relative_to(level):
                break
            for candidate in (level, level / "labels", *find_paired_directories(level)):
                if class_list := _find_list_in(candidate, default_names_only=bool(config_list)):
                    # labelImg truncates its list when it starts with fewer classes.
                    if config_list and config_list.names[: len(class_list.names)] == class_list.names:
                        return config_list
                    return class_list
        return config_list or _read_unique_list(list(filter(_is_usable_list, self._fallback_lists)))

    def _iter_search_levels(self, directory: Path) -> Iterator[Path]:
        """Yield `directory` and its ancestors up to the root, and beyond it while they have layout names."""
        for level in (directory, *directory.parents):
            yield level
            if self._root not in level.parents and not is_layout_name(level.name):
                break
        yield self._root


def _read_voc_class_names(annotation_directory: Path) -> tuple[str, ...] | None:
    path = annotation_directory.parent / VOC_CLASS_LIST
    return read_class_names(path) if path.is_file() else None


def _find_list_in(directory: Path, *, default_names_only: bool) -> ClassList | None:
    """Return the class list in `directory` that has a default name, or else the only other one."""
    for name in _DEFAULT_FILE_NAMES:
        if is_class_list(directory, name):
            return _read_unique_list([directory / name])
    if default_names_only:
        return None
    paths = (path for ending in _FILE_NAME_ENDINGS for path in sorted(directory.glob(f"[!.]*{ending}")))
    return _read_unique_list(list(filter(_is_usable_list, paths)))


def _is_usable_list(path: Path) -> bool:
    return path.name != _LABELIMG_EXAMPLE_LIST and is_class_list(path.parent, path.name)


def _read_unique_list(paths: list[Path]) -> ClassList | None:
    """Return the first class list of `paths`, or None if there is none. All must have the same names."""
    paths_by_names = {read_class_names(path): path for path in reversed(paths)}
    if len(paths_by_names) > 1:
        first, second, *_ = reversed(paths_by_names.values())
        raise Yolo3Error(
            f"both {first} and {second} could be the labels' class list; name one with `classes`"
        )
    return next((ClassList(path, names) for names, path in paths_by_names.items()), None)
