"""The layout in which a label file names its own images, as COCO's JSON and a CSV file do.

Every label file that is not paired with an image by its name is read this way.
"""

import os
from pathlib import Path

from yolo3.datasets.annotations import AnnotatedImage, AnnotationSource, ImageRecord, InvalidLabel, LabelFile
from yolo3.datasets.layouts.file_index import MISSING_IMAGE_HINT, FileIndex
from yolo3.datasets.layouts.sidecars import SidecarResolver
from yolo3.datasets.layouts.split_assignment import SplitAssigner
from yolo3.datasets.path_resolver import UnresolvedPath
from yolo3.datasets.paths import LABEL_DIRECTORY_NAMES
from yolo3.datasets.splits import TRAIN

_NO_IMAGE = UnresolvedPath("there is no image with this name")


class StandaloneResolver:
    """Selects the standalone label files of a split, and locates the images that they name."""

    def __init__(self, index: FileIndex, sidecars: SidecarResolver, splits: SplitAssigner) -> None:
        self.label_files = [
            file for file in index.label_files if file not in sidecars.images_by_file and os.path.exists(file)
        ]
        self._index = index
        self._sidecars = sidecars
        self._splits = splits

    def resolve(self, split: str | None = None) -> list[AnnotationSource]:
        """Return a source for each file that `split` needs, or for every file if `split` is None."""
        return [
            AnnotationSource(file, None, is_explicit=file in self._index.explicit_label_files)
            for file in self.label_files
            if split is None or self._is_needed(file, split)
        ]

    def locate_images(self, label_file: Path, content: LabelFile) -> list[AnnotatedImage]:
        """Return each record of `content` with its image, or with an error if the image is not found."""
        records = list(content.records)
        names = [record.image_name for record in records if record.image_name]
        results = iter(self._index.path_resolver.resolve(names, label_file))
        annotated_images = []
        for record in records:
            result = next(results) if record.image_name else _NO_IMAGE
            if isinstance(result, Path):
                annotated_images.append(AnnotatedImage(result, record, label_file))
            else:
                unresolved = self._sidecars.ambiguous_files.get(label_file, result)
                invalid_record = _invalidate_record(record, unresolved, content.is_per_image)
                annotated_images.append(AnnotatedImage(None, invalid_record, label_file))
        return annotated_images

    def is_unrelated(self, annotated: AnnotatedImage) -> bool:
        """Return whether `annotated` comes from a YOLO file without an image, outside any label directory.

        Such a text file may belong to any program, so it is not an error.
        """
        image, record, label_file, _ = annotated
        is_yolo_file = record.is_normalized and not record.image_name
        if image or not label_file or not is_yolo_file or label_file in self._sidecars.ambiguous_files:
            return False
        directory_names = label_file.parent.parts[len(self._index.root.parts) - 1 :]
        return not any(name.lower() in LABEL_DIRECTORY_NAMES for name in directory_names)

    def _is_needed(self, label_file: Path, split: str) -> bool:
        if split == TRAIN:  # Training must know every labeled image, so that it takes none for background.
            return True
        file_splits = self._splits.get_file_splits(label_file)
        return not file_splits or split in file_splits


def _invalidate_record(record: ImageRecord, unresolved: UnresolvedPath, is_per_image: bool) -> ImageRecord:
    """Return `record` with only the errors that explain why it has no image."""
    errors = [label for label in record.labels if isinstance(label, InvalidLabel)]
    if errors and not record.image_name and not is_per_image:  # The record is too malformed to name an image.
        return record._replace(labels=list(errors))
    hint = "" if unresolved.is_ambiguous else MISSING_IMAGE_HINT
    return record._replace(labels=[InvalidLabel(record.location, unresolved.cause + hint)])
