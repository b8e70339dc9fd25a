"""The layout in which image lists such as `train.txt` and `val.txt` define the splits, without a config."""

from pathlib import Path

from yolo3.datasets.image_lists import get_voc_root, is_image_list, read_image_list
from yolo3.datasets.layouts import kitti, voc
from yolo3.datasets.layouts.file_index import FileIndex
from yolo3.datasets.layouts.split_members import define_splits
from yolo3.datasets.parsers.rows import read_first_rows
from yolo3.datasets.splits import TEST, TRAIN, VAL, infer_split


def add_list_splits(index: FileIndex) -> None:
    """Add the splits that image lists define to `index`, except in directories that a config covers."""
    config_directories = [definition.directory for definition in index.split_definitions]
    for (directory, directory_split), lists in _extract_split_lists(index).items():
        if any(map(directory.is_relative_to, config_directories)):
            continue
        selected_lists = _drop_overlapping_lists(kitti.drop_unlabeled_test_list(lists))
        split_paths = [(infer_split([file.stem]) or TRAIN, file) for file in selected_lists]
        index.has_voc_test_list |= any(split == TEST and get_voc_root(file) for split, file in split_paths)
        define_splits(index, directory, split_paths, directory_split)


def _extract_split_lists(index: FileIndex) -> dict[tuple[Path, str | None], list[Path]]:
    """Remove the image lists from `index.label_files`, and return those that are named after a split.

    They are grouped by the directory that they describe, and by the split that their directories indicate.
    """
    groups: dict[tuple[Path, str | None], list[Path]] = {}
    for file in [file for file in index.label_files if file.name.lower().endswith(".txt")]:
        if voc_root := get_voc_root(file):
            directory = voc_root
            defines_split = voc.is_split_list(file)
        else:
            directory = file.parent
            defines_split = bool(infer_split([file.stem]))
            if not ((defines_split or directory == index.data) and is_image_list(file)):
                continue
        directory_split = index.label_files.pop(file)
        group = groups.setdefault((directory, directory_split), [])
        if defines_split:
            group.append(file)
    return groups


def _drop_overlapping_lists(lists: list[Path]) -> list[Path]:
    """Return the non-empty `lists`, with either `trainval` or the `train` and `val` that it combines."""
    lists = [file for file in lists if read_first_rows(file) or read_image_list(file)]
    trainval_lists = [file for file in lists if "trainval" in file.stem.lower()]
    splits_by_list = {file: infer_split([file.stem]) for file in lists if file not in trainval_lists}
    if benchmark_lists := voc.select_benchmark_lists(trainval_lists, splits_by_list):
        return benchmark_lists
    return list(splits_by_list) if {TRAIN, VAL} <= set(splits_by_list.values()) else lists
