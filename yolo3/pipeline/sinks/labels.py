"""The output `labels`: draft labels in YOLO's format, for the images and frames that have no labels yet."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo3._util.overwriting import ProtectedFileError
from yolo3.arrays import Indices
from yolo3.boxes import SAME_OBJECT_IOU, nms
from yolo3.class_names import match_names
from yolo3.datasets.class_lists import find_class_names
from yolo3.datasets.labeled_images import find_labeled_images
from yolo3.datasets.parsers.rows import is_numeric_row, read_first_rows
from yolo3.datasets.paths import find_paired_directories
from yolo3.errors import Yolo3Error
from yolo3.formats.lists import format_class_names, format_yolo_labels, read_class_names
from yolo3.media.image_writer import encode_image
from yolo3.media.pixel_formats import resize_to_square_pixels
from yolo3.pipeline.journal import FrameRecord, JournalRecord
from yolo3.pipeline.provenance import get_video_stem
from yolo3.pipeline.results import EncodedFile, OpenSource, Result
from yolo3.pipeline.sinks.base import Sink, SinkContext
from yolo3.pipeline.sinks.item_files import ItemFileSink
from yolo3.pipeline.sources import Source

log = logging.getLogger(__name__)

_MAX_LISTED_CLASSES = 5


def create_sinks(context: SinkContext) -> list[Sink]:
    label_sink = DraftLabelSink(context)
    return [label_sink, LabeledFrameSink(context, label_sink)]


class MissingClassesError(Yolo3Error):
    """The class list of the labels in `directory` lacks `class_names`, which the model can report."""

    def __init__(self, directory: Path, class_names: Sequence[str]) -> None:
        listed_names = ", ".join(class_names[:_MAX_LISTED_CLASSES])
        if len(class_names) > _MAX_LISTED_CLASSES:
            listed_names += f" and {len(class_names) - _MAX_LISTED_CLASSES} more"
        super().__init__(
            f"{directory}: its class list lacks the model's {listed_names}. "
            "Add them at the end of the list, choose classes with `only`, or choose another directory"
        )
        self.directory = directory
        self.class_names = tuple(class_names)


class DraftLabelSink(ItemFileSink):
    """Writes `class cx cy w h` as fractions of the image, numbered by the directory's class list."""

    suffix = ".txt"
    protects_live_files = False

    def __init__(self, context: SinkContext) -> None:
        super().__init__(context)
        self.directory.add_image_directories(
            [context.path, *find_paired_directories(context.path.absolute())]
        )
        self._class_list_path = context.path / "classes.txt"
        self._class_names = context.processor.predictor.class_names
        self._reported_class_ids = context.processor.predictor.reported_class_ids
        self._label_ids: Indices | None = None  # by the model's class id, once the class list is known
        self._unwritten_class_names: tuple[str, ...] = ()
        self._labeled_paths: set[Path] = set()  # where the drafts of labeled images would go

    def validate(self, sources: list[Source]) -> None:
        root = self.directory.path
        labeled_stems = find_labeled_images(root, self._list_images(sources), self._is_replaceable)
        if labeled_stems:
            log.info("%s: labeled images that are left as they are: %d", root, len(labeled_stems))
        self._labeled_paths |= {self._get_item_path(stem) for stem in labeled_stems}
        super().validate(sources)
        if self._label_ids is None:
            self._label_ids = self._choose_label_ids()

    def is_labeled(self, draft_path: Path) -> bool:
        """Return whether the image of `draft_path` has other labels, even ones saved during this run."""
        if draft_path in self._labeled_paths:
            return True
        if not os.path.isfile(draft_path):
            return False
        return not (self.policy.overwrite or self.policy.find_own_record(draft_path))

    def open(self, source: OpenSource) -> None:
        if self._unwritten_class_names:
            content = format_class_names(self._unwritten_class_names).encode()
            self.policy.write_bytes(self._class_list_path, content)
            self._unwritten_class_names = ()
        for path in self._labeled_paths.intersection(self._previous_items[self._get_stem(source)]):
            self.policy.remove_generated_file(path)  # An earlier draft would contradict the labels.
        super().open(source)

    def encode(self, result: Result) -> list[EncodedFile]:
        assert self._label_ids is not None
        detections = result.detections
        # An object that has several classes keeps only its best one.
        detections = detections[nms(detections.xyxy, detections.scores, SAME_OBJECT_IOU)]
        text = format_yolo_labels(
            detections.xyxy, self._label_ids[detections.class_ids], result.image.full_hw
        )
        return [EncodedFile(self.get_result_path(result), text.encode())]

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        is_labeled = self._get_record_path(record) in self._labeled_paths
        return is_labeled or super().contains(record, is_partial=is_partial)

    def _may_change(self, path: Path) -> bool:
        return path == self._class_list_path or not self.is_labeled(path)

    def _validate_path(self, path: Path) -> None:
        if path == self._class_list_path:
            raise Yolo3Error(
                f"{path}: the labels of an image called classes would replace it; rename the image"
            )
        super()._validate_path(path)

    def _list_images(self, sources: list[Source]) -> dict[str, Path | None]:
        """Return the path, if any, of each image and of each frame that has a file here, by item stem."""
        image_paths = {
            self._get_stem(source): source.location if isinstance(source.location, Path) else None
            for source in sources
            if source.may_be_image
        }
        video_stems = {self._get_stem(source) for source in sources if not source.is_image}
        for subdirectory in {Path(stem).parent for stem in video_stems}:
            for path in (self.directory.path / subdirectory).glob("*"):
                item_stem = str(subdirectory / path.stem)
                if get_video_stem(item_stem) in video_stems:
                    image_paths[item_stem] = None
        return image_paths

    def _is_replaceable(self, label_path: Path) -> bool:
        if label_path.suffix != self.suffix:
            return False
        is_in_output = label_path.resolve().is_relative_to(self.directory.path.resolve())
        return bool(self.policy.find_own_record(label_path)) or (self.policy.overwrite and is_in_output)

    def _choose_label_ids(self) -> Indices:
        """Return each model class's id in the class list, and plan to write that list if it is missing."""
        has_other_labels = self._has_other_labels()
        listed_names = self._read_class_list(must_be_valid=has_other_labels)
        label_ids = match_names(self._class_names, listed_names)
        missing_names = [
            self._class_names[class_id] for class_id in self._reported_class_ids if label_ids[class_id] < 0
        ]
        has_list_file = self._class_list_path.is_file() and self._class_list_path.stat().st_size > 0
        if not missing_names:
            if not (has_list_file or has_other_labels):
                self._plan_class_list(listed_names)
            return np.array(label_ids)
        if listed_names and (has_other_labels or (has_list_file and not self.policy.overwrite)):
            raise MissingClassesError(self.directory.path, missing_names)
        if has_other_labels:
            log.warning(
                "%s: its labels have no class list, so they are assumed to use the model's",
                self.directory.path,
            )
        self._plan_class_list(self._class_names)
        return np.arange(len(self._class_names))

    def _plan_class_list(self, class_names: tuple[str, ...]) -> None:
        self.policy.register_outputs(self._class_list_path)
        self._unwritten_class_names = class_names

    def _has_other_labels(self) -> bool:
        """Return whether the directory has numbered labels that this run will not replace."""
        replaced_paths = {
            path for paths in self._previous_items.values() for path in paths if self._may_change(path)
        }
        return any(
            any(map(is_numeric_row, read_first_rows(path)))
            for path in self.directory.path.rglob(f"*{self.suffix}")
            if path not in replaced_paths and path.is_file()
        )

    def _read_class_list(self, *, must_be_valid: bool) -> tuple[str, ...]:
        """Return the names by which the directory's labels would be read, if there are any."""
        try:
            if self._class_list_path.is_file():
                return read_class_names(self._class_list_path)
            return find_class_names(self.directory.path.absolute()) or ()
        except Yolo3Error:
            if must_be_valid:
                raise
            return ()


class LabeledFrameSink(ItemFileSink):
    """Writes a video's frames beside their labels, which makes the directory a dataset."""

    suffix = ".jpg"

    def __init__(self, context: SinkContext, label_sink: DraftLabelSink) -> None:
        super().__init__(context)
        self._label_sink = label_sink

    def validate(self, sources: list[Source]) -> None:
        super().validate([source for source in sources if not source.is_image])

    def encode(self, result: Result) -> list[EncodedFile]:
        if not result.frame:
            return []
        path = self.get_result_path(result)
        pixels = resize_to_square_pixels(result.anonymized_pixels, result.image.pixel_aspect)
        return [EncodedFile(path, encode_image(path, pixels))]

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        return not isinstance(record, FrameRecord) or super().contains(record, is_partial=is_partial)

    def _may_change(self, path: Path) -> bool:
        label_path = path.with_suffix(DraftLabelSink.suffix)
        return not (os.path.exists(path) and self._label_sink.is_labeled(label_path))

    def _validate_kept_file(self, path: Path, content: bytes) -> None:
        # A copied frame has no record, so only its content tells whether it is from this video.
        if not self.policy.peek_record(path) and path.read_bytes() != content:
            raise ProtectedFileError(
                path,
                "this labeled frame differs from the video's frame of that name; choose another directory",
            )
