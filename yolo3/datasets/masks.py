"""Segmentation datasets: `images/` and `masks/`, with or without a directory for each split inside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo3._util.files import PathLike, to_paths
from yolo3._util.threads import count_usable_cores, map_in_threads
from yolo3.arrays import Pixels, SizeHW
from yolo3.class_names import match_names
from yolo3.datasets.annotations import InvalidLabel
from yolo3.datasets.archives import extract_if_archive
from yolo3.datasets.paths import find_images, list_subdirectories
from yolo3.datasets.splits import TEST, TRAIN, VAL, infer_split, parse_split_name
from yolo3.datasets.validation import InvalidLabelsError, ValidationReport
from yolo3.errors import InvalidFileError, SourceLocation, Yolo3Error
from yolo3.formats.lists import read_class_names
from yolo3.media.image_headers import open_image, read_upright_size
from yolo3.media.orientation import read_orientation

MASK_IGNORE_INDEX = 255  # marks the pixels that training and evaluation ignore

# A directory with one of these names is its entire split, whatever else is beside it.
_PLAIN_SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test")


class SegmentationSample(NamedTuple):
    path: Path
    size_hw: SizeHW  # of the upright image
    mask_path: Path
    pixel_counts: np.ndarray  # (C,)


@dataclass(frozen=True)
class SegmentationDataset:
    source: Path
    samples: Sequence[SegmentationSample]
    class_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def pixel_counts(self) -> np.ndarray:
        """The number of pixels of each class in all masks."""
        return np.sum([sample.pixel_counts for sample in self.samples], axis=0)

    def random_split(
        self, validation_count: int, seed: int
    ) -> tuple[SegmentationDataset, SegmentationDataset]:
        """Return a training set, and a validation set of `validation_count` random images."""
        samples = [self.samples[index] for index in np.random.default_rng(seed).permutation(len(self))]
        return replace(self, samples=samples[validation_count:]), replace(
            self, samples=samples[:validation_count]
        )


def get_single_data_path(data: PathLike | Sequence[PathLike]) -> Path:
    """Return the only path in `data`. Segmentation datasets cannot be merged."""
    paths = to_paths(data)
    if len(paths) > 1:
        raise Yolo3Error(f"segmentation takes one data directory, not {len(paths)}")
    return paths[0]


def has_validation_split(data: PathLike) -> bool:
    return VAL in _find_split_directories(extract_if_archive(Path(data).expanduser()) / "images")


def read_segmentation_dataset(
    data: PathLike, classes: PathLike | tuple[str, ...] | None, purpose: str
) -> SegmentationDataset:
    """Read and validate the split `purpose` of `data`.

    `classes` is the path of a class list, or the class names that the data must agree with: those of a model
    or of the training split.
    """
    root, image_directories = _locate_images(extract_if_archive(Path(data).expanduser()), purpose)
    class_names = _resolve_class_names(root, classes)

    def get_mask_path(image_path: Path) -> Path:
        return root / "masks" / image_path.relative_to(root / "images")

    def try_read_sample(image: Path) -> SegmentationSample | InvalidLabel:
        try:
            return _read_sample(image, get_mask_path(image).with_suffix(".png"), len(class_names))
        except Yolo3Error as error:
            return InvalidLabel.from_error(error)

    images = [image for directory in image_directories for image in find_images(directory)]
    samples = []
    report = ValidationReport()
    for result in map_in_threads(try_read_sample, images, count_usable_cores()):
        if isinstance(result, InvalidLabel):
            report.add_error(result)
        else:
            samples.append(result)
    if report.errors:
        raise InvalidLabelsError(report.errors, report.conflicts)
    if not samples:
        raise InvalidFileError(image_directories[0], "has no images")
    dataset = SegmentationDataset(image_directories[0], samples, class_names)
    if np.count_nonzero(dataset.pixel_counts) < 2:
        raise InvalidFileError(
            get_mask_path(image_directories[0]),
            f"fewer than two of the classes 0 to {len(class_names) - 1} occur. "
            "Masks hold class ids, and higher values are ignored; are these 0 and 255?",
        )
    return dataset


def read_mask(path: Path, class_count: int) -> Pixels:
    """Return the upright (H, W) class ids in `path`. Ids from `class_count` become `MASK_IGNORE_INDEX`."""
    with open_image(path) as image:
        orientation = read_orientation(image)
        class_ids = np.asarray(image)  # the indices, for a palette image
    if class_ids.ndim == 3:
        if class_ids.shape[2] > 2 and (class_ids[..., :3] != class_ids[..., :1]).any():
            raise InvalidFileError(
                path, "has colors, but a mask holds class ids, as gray levels or palette indices"
            )
        class_ids = class_ids[..., 0]
    return orientation.apply(np.where(class_ids < class_count, class_ids, MASK_IGNORE_INDEX).astype(np.uint8))


def _locate_images(path: Path, purpose: str) -> tuple[Path, list[Path]]:
    """Return the root of the dataset that contains `path`, and the image directories for `purpose`."""
    candidates = (path, path.parent, path.parent.parent)
    root = next((candidate for candidate in candidates if (candidate / "masks").is_dir()), path)
    if not (path.is_dir() and (root / "masks").is_dir() and (root / "images").is_dir()):
        raise InvalidFileError(
            path, "segmentation data is a directory that holds images/, masks/ and classes.txt"
        )
    if path.parent.parent == root != path:
        return root, [root / "images" / path.name]
    directories_by_split = _find_split_directories(root / "images")
    if not directories_by_split:
        return root, [root / "images"]
    if purpose in directories_by_split:
        return root, directories_by_split[purpose]
    if purpose == VAL and TEST in directories_by_split:
        return root, directories_by_split[TEST]
    # Reading all of `images` would mix training and evaluation data.
    raise InvalidFileError(
        root / "images", f"has no directory {purpose}/; pass the split to read, such as images/NAME"
    )


def _find_split_directories(image_root: Path) -> dict[str, list[Path]]:
    """Return the subdirectories of `image_root` by split, under the naming rule of detection datasets."""
    names = sorted(list_subdirectories(image_root))
    # Without a training split, a name such as `test_rig` is not taken for a split.
    has_training_split = any(infer_split([name]) == TRAIN for name in names)
    splits = {name: infer_split([name]) if has_training_split else parse_split_name(name) for name in names}
    directories = {}
    for split in filter(None, dict.fromkeys(splits.values())):
        members = [name for name in names if splits[name] == split]
        plain_names = [name for name in _PLAIN_SPLIT_NAMES if name in members]
        without_validation = [name for name in members if "trainval" not in name.lower()]
        directories[split] = [image_root / name for name in plain_names[:1] or without_validation or members]
    return directories


def _resolve_class_names(root: Path, classes: PathLike | tuple[str, ...] | None) -> tuple[str, ...]:
    class_list = root / "classes.txt"
    if not isinstance(classes, tuple):
        return read_class_names(Path(classes).expanduser() if classes else class_list)
    if class_list.is_file():
        for class_id, model_id in enumerate(match_names(read_class_names(class_list), classes)):
            if model_id not in (-1, class_id):
                raise InvalidFileError(
                    SourceLocation(class_list, class_id + 1),
                    f"this class has id {class_id} here, but {model_id} in the model",
                )
    return classes


def _read_sample(image: Path, mask_path: Path, class_count: int) -> SegmentationSample:
    mask = read_mask(mask_path, class_count)
    size_hw = read_upright_size(image)
    if mask.shape != size_hw:
        raise InvalidFileError(
            mask_path,
            f"is {mask.shape[1]}x{mask.shape[0]}, but its image is {size_hw[1]}x{size_hw[0]} when upright",
        )
    pixel_counts = np.bincount(mask.ravel(), minlength=class_count)[:class_count]
    return SegmentationSample(image, size_hw, mask_path, pixel_counts)
