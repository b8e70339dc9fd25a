"""KITTI's layout: `image_2/` and `label_2/` among other sensors' directories, with optional `ImageSets/`."""

from pathlib import Path

from yolo3.datasets.image_lists import get_voc_root, read_image_list
from yolo3.datasets.parsers.rows import read_first_rows
from yolo3.datasets.splits import TEST, parse_split_name

# The first row of each file in a directory whose text files are named after the images but hold no labels.
_AUXILIARY_HEADERS = {"calib": ("P0:", "P2:"), "planes": ("Width ",)}
_LABELED_IMAGE_PATTERNS = ("image_2", "training/image_2", "*/training/image_2")


def is_auxiliary_directory(directory: Path, file_names: list[str]) -> bool:
    """Return whether `directory` holds camera calibrations or ground planes."""
    headers = _AUXILIARY_HEADERS.get(directory.name)
    if not headers or not file_names:
        return False
    first_file = directory / file_names[0]
    return first_file.is_file() and any(row.startswith(headers) for row in read_first_rows(first_file)[:1])


def find_image_directory(root: Path) -> Path | None:
    """Return the labeled images that the ids in `root/ImageSets` refer to, or None if `root` is not KITTI's.

    The same ids also name the right camera's images and the unlabeled test images.
    """
    directories = (
        directory for pattern in _LABELED_IMAGE_PATTERNS for directory in sorted(root.glob(pattern))
    )
    return next((directory for directory in directories if directory.with_name("label_2").is_dir()), None)


def drop_unlabeled_test_list(lists: list[Path]) -> list[Path]:
    """Return `lists` without KITTI's official test list, whose ids repeat those of the training images."""
    root = get_voc_root(lists[0]) if lists else None
    if not root or not find_image_directory(root):
        return lists
    ids_by_list = {file: {name for _, name in read_image_list(file)} for file in lists}
    test_lists = [file for file in lists if parse_split_name(file.stem) == TEST]
    labeled_ids = set[str]().union(*(ids_by_list[file] for file in lists if file not in test_lists))
    return [file for file in lists if file not in test_lists or ids_by_list[file].isdisjoint(labeled_ids)]
