"""Images without a label file. Each is either background, with no objects, or unlabeled and unused."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from yolo3.datasets.layouts.file_index import FileIndex
from yolo3.datasets.layouts.sidecars import SidecarResolver
from yolo3.datasets.layouts.split_assignment import SplitAssigner
from yolo3.datasets.layouts.standalone import StandaloneResolver
from yolo3.datasets.parsers import SIDECAR_SUFFIXES
from yolo3.datasets.paths import IMAGE_DIRECTORY_NAMES

_BACKGROUND_DIRECTORY = re.compile(r"(background|negative)s?([ _-]?(images|samples))?", re.IGNORECASE)


class BackgroundFilter:
    """Decides which of one split's images without labels are background."""

    def __init__(
        self,
        index: FileIndex,
        sidecars: SidecarResolver,
        standalone: StandaloneResolver,
        splits: SplitAssigner,
        split_images: Iterable[Path],
        *,
        has_unreadable_files: bool,
    ) -> None:
        """With `has_unreadable_files` no image is background, since such a file may hold its labels."""
        self._index = index
        self._sidecars = sidecars
        self._splits = splits
        self._has_unreadable_files = has_unreadable_files
        self._unpaired_stems = {
            file.stem for file in standalone.label_files if file.suffix in SIDECAR_SUFFIXES
        }
        labeled_directories = {image.parent for image in split_images if sidecars.get_label_files(image)}
        self._labeled_roots = set(map(_get_image_root, labeled_directories))

    def find_exclusion_reason(self, image: Path) -> str | None:
        """Return why `image`, which has no labels, is not used, or None if it is background."""
        if self._has_unreadable_files or self._sidecars.get_label_files(image):
            return "they have no labels in a supported format"
        if image.stem in self._unpaired_stems:
            return "the label files with their names are in other splits or directories"
        if self._is_declared_background(image) or self._is_among_labeled_images(image):
            return None
        return "they have no labels; to use them as background, put them in a directory named background"

    def _is_declared_background(self, image: Path) -> bool:
        """Return whether a directory's name, a list or a config makes `image` part of the dataset."""
        return (
            self._index.is_image_list
            or bool(_BACKGROUND_DIRECTORY.fullmatch(image.parent.name))
            or (self._splits.is_in_definition(image) and bool(self._labeled_roots))
        )

    def _is_among_labeled_images(self, image: Path) -> bool:
        index = self._index
        if index.image_directory and image.is_relative_to(index.image_directory.path):
            # A directory that is passed apart from the labels may also hold the images of other datasets.
            is_mostly_labeled = 2 * len(self._sidecars.files_by_image) > len(index.images)
            if index.image_directory.is_fallback or index.split_definitions or not is_mostly_labeled:
                return False
        return _get_image_root(image.parent) in self._labeled_roots


@functools.lru_cache(1024)
def _get_image_root(directory: Path) -> Path:
    """Return the `images` directory at most two levels above `directory`, or else `directory`."""
    levels = (directory, *directory.parents[:2])
    return next((level for level in levels if level.name.lower() in IMAGE_DIRECTORY_NAMES), directory)
