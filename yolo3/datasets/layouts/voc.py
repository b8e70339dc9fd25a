"""Pascal VOC's layout: `JPEGImages/`, `Annotations/`, and lists of image ids in `ImageSets/Main/`."""

import os
from collections.abc import Mapping
from pathlib import Path

from yolo3.datasets.image_lists import get_voc_root
from yolo3.datasets.splits import TEST, parse_split_name

_SPLIT_LIST_DIRECTORIES = ("ImageSets", "Main")
_CVAT_DEFAULT_SUBSET = "default"  # CVAT's name for the images that are in no subset


def is_split_list(file: Path) -> bool:
    """Return whether `file`, a list under `ImageSets`, defines a split. `car_train.txt` does not."""
    is_split_name = bool(parse_split_name(file.stem)) or file.stem == _CVAT_DEFAULT_SUBSET
    return is_split_name and file.parent.name in _SPLIT_LIST_DIRECTORIES


def select_benchmark_lists(
    trainval_lists: list[Path], splits_by_list: Mapping[Path, str | None]
) -> list[Path]:
    """Return the `trainval` and `test` lists, which VOC's protocol uses, or none unless VOC data has both."""
    test_lists = [file for file, split in splits_by_list.items() if split == TEST]
    if trainval_lists and test_lists and get_voc_root(trainval_lists[0]):
        return [*trainval_lists, *test_lists]
    return []


def find_annotation_file(root: Path, image_id: str) -> Path | None:
    """Return the XML file of `image_id`, if it exists. It names its image, whose stem may be another."""
    path = root / f"Annotations/{image_id}.xml"
    return path if os.path.isfile(path) else None
