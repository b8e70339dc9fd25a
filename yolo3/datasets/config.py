"""Dataset config files: Ultralytics' `data.yaml` and Darknet's `obj.data`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from yolo3._util.files import read_lines
from yolo3.datasets.path_resolver import PathResolver, UnresolvedPath
from yolo3.datasets.splits import TRAIN, VAL
from yolo3.errors import InvalidFileError, SourceLocation, Yolo3Error
from yolo3.formats.lists import read_class_names

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
# Ultralytics requires a validation split, so our export of a dataset without one divides `train/images` into
# these two lists. They are not splits of the dataset, and are not read back as such.
HOLDOUT_LISTS = {TRAIN: "ultralytics_train.txt", VAL: "ultralytics_val.txt"}

_DEFAULT_FILE_NAMES = ("data.yaml", "obj.data")


@dataclass(frozen=True)
class DatasetConfig:
    """The `fields` of the config file at `path`. Every scalar is a string."""

    path: Path
    fields: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> DatasetConfig:
        """Parse the config file at `path`, in the format of its suffix."""
        is_darknet = path.suffix.lower() == ".data"
        return cls(path, _read_darknet_fields(path) if is_darknet else _read_yaml_fields(path))

    def read_class_names(self) -> tuple[str, ...] | None:
        """Return the class names that `names` lists or refers to, or None if there are none."""
        names = self.fields.get("names") or []
        if isinstance(names, str):
            [file] = PathResolver(quiet=True).resolve([names], self.path)
            if isinstance(file, UnresolvedPath):
                raise InvalidFileError(self.locate_key("names"), file.cause)
            return read_class_names(file)
        if isinstance(names, dict):
            names = [names.get(str(index)) for index in range(len(names))]
        if not all(name and isinstance(name, str) for name in names):
            raise InvalidFileError(
                self.locate_key("names"), "names must be a list, or be numbered from 0 without gaps"
            )
        if names and self.fields.get("nc", str(len(names))) != str(len(names)):
            raise InvalidFileError(self.locate_key("nc"), f"nc must equal the number of names, {len(names)}")
        return tuple(names) or None

    @property
    def keypoint_value_count(self) -> int:
        """The number of keypoint values in a label row, or 0 if the dataset has no `kpt_shape`."""
        shape = self.fields.get("kpt_shape")
        if shape is None:
            return 0
        if not isinstance(shape, list) or not all(map(_is_small_integer, shape)) or len(shape) != 2:
            raise InvalidFileError(
                self.locate_key("kpt_shape"), "kpt_shape must be two integers, such as [17, 3]"
            )
        return math.prod(map(int, shape))

    def locate_key(self, key: str) -> SourceLocation:
        """Return the location of the first line that starts with `key`, or else of line 1."""
        lines = enumerate(read_lines(self.path), 1)
        return SourceLocation(self.path, next((number for number, line in lines if line.startswith(key)), 1))


def find_config(directory: Path) -> DatasetConfig | None:
    """Return the config in `directory` that has a default name, or else the only one with class names."""
    for name in _DEFAULT_FILE_NAMES:
        if (directory / name).is_file():
            return DatasetConfig.read(directory / name)
    configs = []
    for path in sorted(path for suffix in CONFIG_SUFFIXES for path in directory.glob(f"[!.]*{suffix}")):
        try:
            config = DatasetConfig.read(path)
        except Yolo3Error:
            continue  # It belongs to another program.
        if "names" in config.fields:
            configs.append(config)
    if len(configs) > 1:
        names = f"{configs[0].path.name} and {configs[1].path.name}"
        raise InvalidFileError(directory, f"both {names} are dataset configs; pass one of them as the data")
    return configs[0] if configs else None


def _is_small_integer(value: object) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) < 10


def _read_darknet_fields(path: Path) -> dict[str, Any]:
    rows = (line.partition("=") for line in read_lines(path) if not line.startswith(("#", ";")))
    return {key.strip(): value.strip() for key, equals_sign, value in rows if equals_sign}


def _read_yaml_fields(path: Path) -> dict[str, Any]:
    try:
        # This loader returns only strings: the class "no" is not a boolean, and no tag creates an object.
        fields = yaml.load("\n".join(read_lines(path, strip=False)), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InvalidFileError(
            SourceLocation(path, line_number), f"not valid YAML: {error.problem}"
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidFileError(path, f"not valid YAML: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidFileError(path, "expected a mapping with the keys train, val and names")
    return fields
