"""The layout with a label file for each image, named after it: `labels/a.txt` for `images/a.jpg`.

A directory of label files is paired with the nearest directories that have images of those names.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from yolo3.datasets.annotations import AnnotationSource, NotLabelFileError
from yolo3.datasets.layouts.file_index import FileIndex
from yolo3.datasets.parsers import SIDECAR_SUFFIXES, parse_label_file
from yolo3.datasets.path_resolver import UnresolvedPath
from yolo3.datasets.paths import (
    IMAGE_DIRECTORY_NAMES,
    count_common_prefix,
    find_paired_directories,
    fold_name,
    fold_upload_name,
    get_paired_camera_name,
    restore_upload_name,
    select_top_ranked,
)
from yolo3.datasets.splits import parse_split_name
from yolo3.errors import Yolo3Error

# Whether the directories are a conventional pair, and otherwise how many path components they share.
type _PairingRank = tuple[bool, int]


class SidecarResolver:
    """Pairs the label files in `index` with the images that they are named after."""

    def __init__(self, index: FileIndex) -> None:
        self.files_by_image: dict[Path, list[Path]] = {}
        self.images_by_file: dict[Path, list[Path]] = {}  # several if they differ only in their suffix
        self.ambiguous_files: dict[Path, UnresolvedPath] = {}
        self.superseded_files: list[Path] = []  # Nearer files label the same images.
        self._index = index
        self._ranks: dict[Path, _PairingRank] = {}
        self._splits_by_directory: dict[Path, str | None] = {}
        # by folded name or stem, and then by directory
        self._images_by_key: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        for image, split in index.images.items():
            directory = image.parent
            name = fold_name(image.name)
            self._splits_by_directory[directory] = split
            for key in (name, name.rpartition(".")[0]):
                self._images_by_key[key].setdefault(directory, []).append(image)

        candidates = [file for file in index.label_files if file.name.lower().endswith(SIDECAR_SUFFIXES)]
        self._keys_by_file = self._match_names(candidates)
        files_by_directory: dict[Path, list[Path]] = defaultdict(list)
        for file in self._keys_by_file:
            directory_files = files_by_directory[file.parent]
            if _can_be_per_image(file):
                directory_files.append(file)
        for directory, files in files_by_directory.items():
            if files:
                self._pair_directory(directory, files)
        for files in self.files_by_image.values():
            if len(files) > 1:
                self._remove_superseded(files)

    def resolve(self, image: Path) -> list[AnnotationSource]:
        """Return a source for each label file of `image`."""
        return [
            AnnotationSource(
                file, image, sibling_images=[other for other in self.images_by_file[file] if other != image]
            )
            for file in self.get_label_files(image)
        ]

    def get_label_files(self, image: Path) -> list[Path]:
        return self.files_by_image.get(image, [])

    def _match_names(self, files: list[Path]) -> dict[Path, str]:
        """Return the image key of each of `files` that is named after an image, or after its upload."""
        keys_by_file = {file: key for file in files if (key := fold_name(file.stem)) in self._images_by_key}
        original_names = {
            file: name
            for file in files
            if file not in keys_by_file and (name := restore_upload_name(file.stem)) != file.stem
        }
        if not original_names:
            return keys_by_file
        unmatched_keys: dict[str, list[str]] = defaultdict(list)
        for key in self._images_by_key.keys() - keys_by_file.values():
            unmatched_keys[fold_upload_name(key)].append(key)
        for file, name in original_names.items():
            candidates = unmatched_keys[fold_upload_name(name)]
            if len(candidates) == 1:
                keys_by_file[file] = candidates[0]
            elif fold_name(name) in candidates:
                keys_by_file[file] = fold_name(name)
        return keys_by_file

    def _pair_directory(self, label_directory: Path, files: list[Path]) -> None:
        """Pair each of `files` with its image in the first tier of directories that has one."""
        tiers = self._rank_image_directories(label_directory, files)
        for file in files:
            images_by_directory = self._images_by_key[self._keys_by_file[file]]
            for ranks in tiers:
                if directories := images_by_directory.keys() & ranks.keys():
                    self._pair_file(file, directories, ranks)
                    break

    def _rank_image_directories(
        self, label_directory: Path, files: list[Path]
    ) -> list[dict[Path, _PairingRank]]:
        """Return the tiers of image directories for `files`: nearest, conventional, and below those."""
        split = self._index.label_files[files[0]]
        candidates = {
            directory for file in files for directory in self._images_by_key[self._keys_by_file[file]]
        }
        if split:
            candidates = {path for path in candidates if self._splits_by_directory[path] in (None, split)}
        conventional = {label_directory, *find_paired_directories(label_directory)}

        explicit = set()
        image_directory = self._index.image_directory
        if image_directory and not (image_directory.is_fallback and candidates & conventional):
            explicit = {path for path in candidates if path.is_relative_to(image_directory.path)}
        nearest = set(
            select_top_ranked(
                explicit or candidates,
                lambda path: (path in conventional, *_measure_proximity(label_directory, path)),
            )
        )
        ancestors = nearest | (conventional - {label_directory})
        descendants = {path for path in candidates if not ancestors.isdisjoint(path.parents)}

        def get_rank(path: Path) -> _PairingRank:
            return (
                (True, 0) if path in conventional else (False, _measure_proximity(label_directory, path)[0])
            )

        return [{path: get_rank(path) for path in tier} for tier in (nearest, conventional, descendants)]

    def _pair_file(self, file: Path, candidates: Iterable[Path], ranks: dict[Path, _PairingRank]) -> None:
        """Pair `file` with its image in one of the directories `candidates`, or record it as ambiguous."""
        images_by_directory = self._images_by_key[self._keys_by_file[file]]
        directories = list(candidates)
        if len(directories) > 1:
            directories = select_top_ranked(
                directories, lambda path: path.name.lower() in IMAGE_DIRECTORY_NAMES
            )
        if len(directories) > 1:
            first, second, *_ = sorted(images_by_directory[directory][0] for directory in directories)
            cause = f"could be the labels of {first} or of {second}"
            self.ambiguous_files[file] = UnresolvedPath(cause, is_ambiguous=True)
            return
        [directory] = directories
        images = images_by_directory[directory]
        if len(images) > 1:
            images = select_top_ranked(images, lambda image: image.stem == file.stem)
        self.images_by_file[file] = images
        self._ranks[file] = ranks[directory]
        for image in images:
            self.files_by_image.setdefault(image, []).append(file)

    def _remove_superseded(self, files: list[Path]) -> None:
        """Remove the farther of one image's label `files`, which are old copies or a model's predictions.

        A nearer file supersedes another if it is in a conventional directory or has the same suffix.
        """
        ranks = {file: self._ranks[file] if _can_hold_labels(file) else (False, -1) for file in files}

        def is_superseded(file: Path) -> bool:
            nearer_files = (other for other in files if ranks[other] > ranks[file])
            return any(ranks[other][0] or other.suffix == file.suffix for other in nearer_files)

        superseded = list(filter(is_superseded, files))
        self.superseded_files += superseded
        files[:] = [file for file in files if file not in superseded]


def _can_hold_labels(file: Path) -> bool:
    """Return false for a broken link or an empty XML or JSON file. An empty text file is a valid label."""
    return os.path.isfile(file) and (file.suffix.lower() == ".txt" or file.stat().st_size > 0)


def _can_be_per_image(file: Path) -> bool:
    """Return false for a file such as `test.json` that labels a split, even though there is a `test.jpg`."""
    if parse_split_name(file.stem):
        with suppress(NotLabelFileError, Yolo3Error):
            return parse_label_file(file).is_per_image
    return True


def _measure_proximity(label_directory: Path, image_directory: Path) -> tuple[int, bool]:
    """Return the number of components that the paths share at both ends, and whether the rest names images.

    `a/labels/b` is nearer to `a/images/b` than to `a/masks/b`, and nearer to that than to `c/images/b`.
    """
    prefix_length = count_common_prefix(label_directory.parts, image_directory.parts)
    label_names = label_directory.parts[prefix_length:]
    image_names = image_directory.parts[prefix_length:]
    suffix_length = count_common_prefix(label_names[::-1], image_names[::-1])
    is_same_camera = get_paired_camera_name(label_directory.name) == image_directory.name
    has_image_name = any(name.lower() in IMAGE_DIRECTORY_NAMES for name in image_names)
    return prefix_length + suffix_length, is_same_camera or has_image_name
