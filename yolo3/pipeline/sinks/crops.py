"""The output `crops`: each detected object as a JPEG file, named CLASS/ITEM_NUMBER.jpg."""

import math
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from yolo3.class_names import normalize_unicode
from yolo3.media.image_writer import encode_image
from yolo3.media.pixel_formats import resize_to_square_pixels
from yolo3.pipeline.journal import JournalRecord
from yolo3.pipeline.results import EncodedFile, Result
from yolo3.pipeline.sinks.base import Sink, SinkContext
from yolo3.pipeline.sinks.item_files import ItemFileSink

_MAX_DIRECTORY_NAME_LENGTH = 60


def create_sinks(context: SinkContext) -> list[Sink]:
    return [CropSink(context)]


class CropSink(ItemFileSink):
    suffix = ".jpg"

    def __init__(self, context: SinkContext) -> None:
        super().__init__(context)
        self.directory.use_class_directories()
        self._class_directories = make_class_directory_names(context.processor.predictor.class_names)

    def encode(self, result: Result) -> list[EncodedFile]:
        item_stem = self.get_result_stem(result)
        files = []
        for index, detection in enumerate(result.detections):
            left, top, right, bottom = detection.box
            pixels = result.anonymized_pixels[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            pixels = resize_to_square_pixels(pixels, result.image.pixel_aspect)
            class_directory = self.directory.path / self._class_directories[detection.class_name]
            path = class_directory / f"{item_stem}_{index}{self.suffix}"
            files.append(EncodedFile(path, encode_image(path, pixels)))
        return files

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        return True  # An image may have no objects, so a missing file proves nothing.

    def _list_candidate_files(
        self, image_stems: set[str], video_stems: set[str]
    ) -> Iterator[tuple[str, Path]]:
        for class_directory in self.directory.path.glob("*/"):
            for file_stem, path in self._list_existing_files(class_directory, image_stems | video_stems):
                item_stem, _, index = file_stem.rpartition("_")
                if index.isdecimal():
                    yield item_stem, path

    def _validate_path(self, path: Path) -> None:
        if path.relative_to(self.directory.path).parts[0] in self._class_directories.values():
            super()._validate_path(path)


def make_class_directory_names(class_names: tuple[str, ...]) -> dict[str, str]:
    """Return a safe directory name for each class name, which is unique even where case is ignored."""
    directory_names: dict[str, str] = {}
    used_keys = set()
    for class_id, class_name in enumerate(class_names):
        if class_name in directory_names:
            continue
        safe_name = "".join(character if _is_safe(character) else "_" for character in class_name)
        directory_name = safe_name[:_MAX_DIRECTORY_NAME_LENGTH].strip() or str(class_id)
        while (key := normalize_unicode(directory_name).casefold()) in used_keys:
            directory_name += f"-{class_id}"
        directory_names[class_name] = directory_name
        used_keys.add(key)
    return directory_names


def _is_safe(character: str) -> bool:
    # The categories are letters, numbers and marks. The vowels of Hindi and Thai are marks.
    return character in " -" or unicodedata.category(character)[0] in "LNM"
