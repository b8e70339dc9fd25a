"""The layout of Ultralytics and Darknet: a config file names the directories or image lists of each split."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from yolo3.datasets.config import HOLDOUT_LISTS, DatasetConfig
from yolo3.datasets.layouts.file_index import FileIndex
from yolo3.datasets.layouts.split_members import define_splits
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.path_resolver import PathResolver, UnresolvedPath
from yolo3.datasets.paths import find_paired_directories
from yolo3.datasets.splits import TRAIN, VAL, parse_split_name
from yolo3.errors import InvalidFileError

log = logging.getLogger(__name__)

_CLASS_LIST_KEYS = ("names", "labels", "classes")
_NULL_VALUES = ("", "null", "~")


class _SplitField(NamedTuple):
    key: str
    split: str
    path: Path  # as written, below the config's `path`


def add_config_splits(index: FileIndex, config: DatasetConfig, directory_split: str | None) -> None:
    """Add the splits of `config` to `index`. `directory_split` is the split of its directory's name."""
    split_paths = _resolve_split_paths(config, PathResolver(index.data if index.data.is_dir() else None))
    index.has_yaml_config |= config.path.suffix != ".data"
    index.split_files.append(config.path)
    members_by_split = define_splits(index, config.path.parent, split_paths, directory_split)
    member_directories = {
        member.parent
        for members in members_by_split.values()
        for member in members
        if isinstance(member, Path)
    }
    for directory in member_directories:
        index.configs_by_directory |= dict.fromkeys([directory, *find_paired_directories(directory)], config)


def _resolve_split_paths(config: DatasetConfig, resolver: PathResolver) -> list[tuple[str, Path]]:
    """Return each directory or image list of `config` with its split.

    A missing validation or test path is only a warning, since exports often name splits that they lack.
    """
    split_paths: list[tuple[str, Path]] = []
    for key, split, written_path in _correct_roboflow_paths(config, list(_iter_split_fields(config))):
        result = _resolve_path(config, written_path, resolver)
        if split_paths and isinstance(result, Path):
            _, first_path = split_paths[0]
            if _belongs_to_other_dataset(config, written_path, result, first_path):
                result = UnresolvedPath(f"{written_path}: no such file or directory")
        if isinstance(result, Path):
            split_paths.append((split, result))
        elif split == TRAIN or isinstance(config.fields[key], list) or result.is_ambiguous:
            raise InvalidFileError(config.locate_key(key), result.cause)
        else:
            location = config.locate_key(key)
            log.warning(
                shorten_paths(f"{location}: {written_path} is not found, so there is no {split} split")
            )
    return split_paths


def _iter_split_fields(config: DatasetConfig) -> Iterator[_SplitField]:
    fields = config.fields
    root = fields.get("path", "")
    if all(fields.get(split) == name for split, name in HOLDOUT_LISTS.items()):
        fields = {key: value for key, value in fields.items() if key != VAL} | {TRAIN: f"{TRAIN}/images"}
    for key, value in fields.items():
        split = _get_field_split(config, key, value)
        if not split:
            continue
        for text in value if isinstance(value, list) else [value]:
            if not isinstance(text, str) or not isinstance(root, str) or "\0" in root + text:
                raise InvalidFileError(
                    config.locate_key(key), f"{key} must name a directory or an image list"
                )
            yield _SplitField(key, split, Path(root.replace("\\", "/"), text.replace("\\", "/")))


def _get_field_split(config: DatasetConfig, key: str, value: object) -> str | None:
    """Return the split that the field `key` defines, or None if it defines none."""
    is_darknet_metric = key == "eval" and config.path.suffix == ".data"
    if value in _NULL_VALUES or is_darknet_metric:
        return None
    # CVAT writes a key for each of its subsets, whatever they are called.
    is_subset_list = isinstance(value, str) and value.endswith(".txt") and key not in _CLASS_LIST_KEYS
    return parse_split_name(key) or (TRAIN if is_subset_list else None)


def _correct_roboflow_paths(config: DatasetConfig, fields: list[_SplitField]) -> list[_SplitField]:
    """Return `fields` without a leading `..` if the first path then exists.

    Roboflow writes `../train/images` for a directory that is beside the config.
    """
    corrected = [
        field._replace(path=Path(*field.path.parts[1:])) if field.path.parts[:1] == ("..",) else field
        for field in fields
    ]
    if corrected and corrected[0].path.name and os.path.exists(config.path.parent / corrected[0].path):
        return corrected
    return fields


def _resolve_path(config: DatasetConfig, written_path: Path, resolver: PathResolver) -> Path | UnresolvedPath:
    if written_path.name in ("", ".."):
        return (config.path.parent / written_path).resolve()
    [result] = resolver.resolve([written_path.as_posix()], config.path)
    # `valid/images` must not resolve to `train/images` by its last component alone.
    split = parse_split_name(written_path.parent.name)
    if (
        isinstance(result, Path)
        and result.is_dir()
        and split
        and parse_split_name(result.parent.name) != split
    ):
        return UnresolvedPath(f"{written_path}: no such directory")
    return result


def _belongs_to_other_dataset(
    config: DatasetConfig, written_path: Path, path: Path, first_path: Path
) -> bool:
    """Return whether `path` is a guess outside the config's directory, although `first_path` is inside."""
    directory = config.path.parent
    return (
        first_path.is_relative_to(directory)
        and not path.is_relative_to(directory)
        and not (directory / written_path).exists()
    )
