"""The base class of outputs with files for each item. An item is an image, or one frame of a video."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from yolo3._util.output_records import OutputOrigin
from yolo3.errors import Yolo3Error
from yolo3.pipeline.journal import FrameRecord, JournalRecord, SourceRecord
from yolo3.pipeline.provenance import get_item_stem, get_video_stem
from yolo3.pipeline.results import OpenSource, Result
from yolo3.pipeline.sinks.base import EncodingSink, SinkContext
from yolo3.pipeline.sources import Source


class _OpenSourceFiles(NamedTuple):
    origin: OutputOrigin
    outdated_paths: set[Path]  # Earlier runs wrote them, and this run has not so far.


class ItemFileSink(EncodingSink):
    """Writes STEM.SUFFIX for an image and STEM_000000.SUFFIX for a frame. A rerun removes outdated files.

    A subclass sets `suffix`, and defines `encode`, in which `get_result_path` names the file.
    """

    suffix: str
    protects_live_files = True  # False if a live source's files can be made again from other outputs

    def __init__(self, context: SinkContext) -> None:
        assert context.directory
        self.name = context.name
        self.directory = context.directory
        self.policy = context.policy
        # The item stem of each path that may exist already, by the source's stem in `directory` and the path.
        self._previous_items: dict[str, dict[Path, str]] = defaultdict(dict)
        self._open_sources: dict[str, _OpenSourceFiles] = {}  # by `Source.stem`

    def get_result_stem(self, result: Result) -> str:
        """Return the item stem of `result`, which may start with subdirectories."""
        return get_item_stem(self._get_stem(result.source), result.frame_index)

    def get_result_path(self, result: Result) -> Path:
        return self._get_item_path(self.get_result_stem(result))

    def validate(self, sources: list[Source]) -> None:
        image_stems = {self._get_stem(source) for source in sources if source.may_be_image}
        videos = {self._get_stem(source): source for source in sources if not source.is_image}
        for stem in image_stems:
            if video := videos.get(get_video_stem(stem)):
                raise Yolo3Error(
                    f"{video.name}: one of its frames would share its files with {stem}; rename one"
                )
        for item_stem, path in self._list_candidate_files(image_stems, set(videos)):
            is_image = item_stem in image_stems
            stem = item_stem if is_image else get_video_stem(item_stem)
            if stem not in image_stems and stem not in videos:
                continue
            self._previous_items[stem][path] = item_stem
            video = None if is_image else videos.get(stem)
            # The frames of a live source take unused numbers, so they replace nothing.
            if self._may_change(path) and not (video and (video.may_be_live or video.is_pipe)):
                self._validate_path(path)

    def get_frame_offset(self, source: OpenSource) -> int:
        stem = self._get_stem(source)
        frame_stems = {path: item for path, item in self._previous_items[stem].items() if item != stem}
        if all(source.can_replace(path, self.policy) for path in frame_stems):
            return 0
        return 1 + max(int(item_stem.rpartition("_")[2]) for item_stem in frame_stems.values())

    def open(self, source: OpenSource) -> None:
        keeps_previous_frames = source.is_live or bool(source.video and self.get_frame_offset(source))
        previous_paths = set(self._previous_items.pop(self._get_stem(source), ()))
        origin = self.directory.get_origin(source.stem, source.identity)
        if source.is_live and self.protects_live_files:
            origin = replace(origin, is_live=True)
        outdated_paths = set() if keeps_previous_frames else previous_paths
        self._open_sources[source.stem] = _OpenSourceFiles(origin, outdated_paths)

    def write(self, result: Result) -> None:
        origin, outdated_paths = self._open_sources[result.source.stem]
        for path, content in self.get_encoded_files(result):
            if self._may_change(path):
                self.policy.write_bytes(path, content, origin=origin)
            else:
                self._validate_kept_file(path, content)
            outdated_paths.discard(path)

    def close(self, source: OpenSource, error: BaseException | None) -> None:
        outdated_paths = self._open_sources.pop(source.stem).outdated_paths
        if error is None:
            for path in filter(self._may_change, outdated_paths):
                self.policy.remove_outdated(path)

    def contains(self, record: JournalRecord, *, is_partial: bool) -> bool:
        path = self._get_record_path(record)
        return path is None or os.path.exists(path)

    def _get_stem(self, source: Source) -> str:
        return self.directory.get_stem(source.stem)

    def _get_item_path(self, item_stem: str) -> Path:
        return self.directory.path / f"{item_stem}{self.suffix}"

    def _get_record_path(self, record: JournalRecord) -> Path | None:
        """Return the file of the frame or the image that `record` describes, or None for any other record."""
        stem = self.directory.get_stem(record.stem)
        match record:
            case FrameRecord():
                return self._get_item_path(get_item_stem(stem, record.frame_index))
            case SourceRecord(is_video=False):
                return self._get_item_path(stem)
        return None

    def _list_candidate_files(
        self, image_stems: set[str], video_stems: set[str]
    ) -> Iterator[tuple[str, Path]]:
        """Yield the item stem and the path of every image's file, and of the frames' files that exist."""
        for stem in image_stems:
            yield stem, self._get_item_path(stem)
        for item_stem, path in self._list_existing_files(self.directory.path, video_stems):
            if get_video_stem(item_stem) in video_stems:
                yield item_stem, path

    def _list_existing_files(self, root: Path, stems: set[str]) -> Iterator[tuple[str, Path]]:
        """Yield the stem and the path of each file with `suffix` in the subdirectories that `stems` use."""
        for subdirectory in {Path(stem).parent for stem in stems}:
            for path in (root / subdirectory).glob(f"*{self.suffix}"):
                yield str(subdirectory / path.stem), path

    def _validate_path(self, path: Path) -> None:
        self.policy.register_outputs(path)

    def _may_change(self, path: Path) -> bool:
        """Return False for a file that the run must keep, neither writing nor removing it."""
        return True

    def _validate_kept_file(self, path: Path, content: bytes) -> None:
        """Raise an error if the file at `path`, which the run keeps, cannot substitute for `content`."""
