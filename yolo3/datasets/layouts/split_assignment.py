"""Decide the splits of each image and label file."""

import os
from collections import defaultdict
from collections.abc import Set as AbstractSet
from pathlib import Path
from typing import NamedTuple

from yolo3.datasets.annotations import AnnotatedImage, InvalidLabel
from yolo3.datasets.layouts.file_index import FileIndex, SplitMember
from yolo3.datasets.layouts.sidecars import SidecarResolver
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.splits import TRAIN, infer_split
from yolo3.datasets.validation import ValidationReport


class _ExhaustiveSplit(NamedTuple):
    """A split that a list or a config defines. Other files under `path_prefix` are not part of it."""

    split: str
    path_prefix: str  # the directory, with a trailing separator
    label_suffixes: set[str]  # It covers only the formats that its images are labeled in.


class SplitAssigner:
    """Assigns images to splits.

    The first of these that has a split applies: the image's record, its standalone label file, a split
    definition, and the names of its directories. The default is training.
    """

    def __init__(self, index: FileIndex, sidecars: SidecarResolver) -> None:
        self._index = index
        self._sidecars = sidecars
        self._defined_splits: dict[Path, set[str]] = defaultdict(set)
        self._exhaustive_splits: list[_ExhaustiveSplit] = []
        for directory, members_by_split in index.split_definitions:
            for split, members in members_by_split.items():
                paths = [member for member in members if isinstance(member, Path)]
                for path in paths:
                    self._defined_splits[path].add(split)
                suffixes = {file.suffix for path in paths for file in sidecars.get_label_files(path)}
                self._exhaustive_splits.append(_ExhaustiveSplit(split, f"{directory}{os.sep}", suffixes))

    def is_in_definition(self, path: Path) -> bool:
        """Return whether a list or a config includes `path`."""
        return path in self._defined_splits

    def list_missing_images(self, split: str) -> list[InvalidLabel]:
        """Return an error for each image that a list of `split` names and that is not found."""
        return [member for member in self._list_members(split) if isinstance(member, InvalidLabel)]

    def list_images(self, split: str, report: ValidationReport) -> list[Path]:
        """Return the images of `split`: those of its definitions in order, then the others by path."""
        members = self._list_members(split)
        images = [member for member in members if isinstance(member, Path) and member in self._index.images]
        other_images = [image for image in self._index.images if image not in self._defined_splits]
        for image in sorted(other_images, key=lambda path: path.parts):
            label_file = next(iter(self._sidecars.get_label_files(image)), None)
            if split in self._infer_from_directories(image, label_file, report):
                images.append(image)
        return images

    def get_file_splits(self, label_file: Path) -> AbstractSet[str]:
        """Return the splits of a standalone `label_file`, or none if its images can be in any split."""
        if label_file == self._index.data:
            return set()
        if label_file in self._defined_splits:
            return self._defined_splits[label_file]
        split = self._index.label_files[label_file]
        if split in (None, TRAIN):
            split = infer_split([label_file.stem]) or split
        return {split} if split else set()

    def get_record_splits(
        self, annotated: AnnotatedImage, label_file: Path, report: ValidationReport
    ) -> AbstractSet[str]:
        """Return the splits of `annotated`, which comes from the standalone `label_file`."""
        file_splits = self.get_file_splits(label_file)
        record_split = annotated.record.split
        if record_split and (record_split != TRAIN or not file_splits):  # CVAT calls any single subset train.
            return {record_split}
        if file_splits:
            return file_splits
        if annotated.image in self._defined_splits:
            return self._defined_splits[annotated.image]
        return self._infer_from_directories(annotated.image, label_file, report)

    def _list_members(self, split: str) -> list[SplitMember]:
        definitions = self._index.split_definitions
        return [member for definition in definitions for member in definition.members_by_split.get(split, [])]

    def _infer_from_directories(
        self, image: Path | None, label_file: Path | None, report: ValidationReport
    ) -> set[str]:
        """Return the split that the directories indicate, or none if its definition omits the image."""
        index = self._index
        image_split = index.images.get(image) if image else None
        split = image_split or (index.label_files[label_file] if label_file else None) or TRAIN
        for exhaustive_split, prefix, label_suffixes in self._exhaustive_splits:
            is_inside = str(image).startswith(prefix) or str(label_file).startswith(prefix)
            if (
                split == exhaustive_split
                and is_inside
                and (not label_file or label_file.suffix in label_suffixes)
            ):
                reason = shorten_paths(f"the lists or the config in {prefix[:-1]} leave them out")
                report.unused_files[image or label_file or index.data] = reason
                return set()
        return {split}
