"""Output names: which source an existing output came from, and which stem each source gets."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from yolo3._util.output_records import OutputOrigin
from yolo3._util.overwriting import OverwritePolicy
from yolo3.pipeline.sources import Source, generate_numbered_stems

log = logging.getLogger(__name__)

_VIDEO_HEAD_BYTES = 2**16
_FRAME_SUFFIX = re.compile(r"_[0-9]{6,}")
_FINAL_FRAME_SUFFIX = re.compile(f"{_FRAME_SUFFIX.pattern}$")


class SourceIdentity(NamedTuple):
    """What identifies a source in the records of its outputs."""

    name: str
    path_parts: tuple[str, ...] = ()  # of the resolved path; empty unless it is a local file
    file_status: tuple[int, ...] = ()  # inode, size and modification time
    head_digest: bytes = b""  # of a video, since recorders reuse file names

    @classmethod
    def read(cls, source: Source) -> Self:
        path = source.location
        if not isinstance(path, Path) or source.read_file_size() is None:
            return cls(source.name)
        status = path.stat()
        head_digest = b"" if source.is_image else _hash_file_head(path)
        file_status = status.st_ino, status.st_size, status.st_mtime_ns
        return cls(path.name, path.resolve().parts, file_status, head_digest)

    def compute_keys(self, resolved_directory: Path) -> tuple[str, ...]:
        """Return digests of which any one identifies the source in the records under `resolved_directory`.

        A file is recognized at its absolute path, after it has moved together with the directory, and after
        it has moved alone. The digests are stored, so what they hash must not change.
        """
        if not self.path_parts:
            return (_hash_values(self.name),)
        # Unlike os.path.relpath, this also works between two Windows drives.
        directory_parts = resolved_directory.parts
        common_count = _count_common_parts(self.path_parts, directory_parts)
        relative_path = (len(directory_parts) - common_count, self.path_parts[common_count:])
        locators = self.path_parts, relative_path, self.file_status
        return tuple(_hash_values(self.name, locator, self.head_digest) for locator in locators)


def get_item_stem(stem: str, frame_index: int | None) -> str:
    """Return the stem of an item's files. An item is an image, or one frame of a video."""
    return stem if frame_index is None else f"{stem}_{frame_index:06}"


def get_video_stem(item_stem: str) -> str:
    """Return the stem of the video that `item_stem` would be a frame of, or an empty string."""
    match = _FINAL_FRAME_SUFFIX.search(item_stem)
    return item_stem[: match.start()] if match else ""


class OutputDirectory:
    """Gives each source a stem that no other source has in the directory `path`, in this or any run."""

    def __init__(self, path: Path, policy: OverwritePolicy) -> None:
        self.path = path
        self.policy = policy
        self._resolved_path = path.resolve()
        self._has_class_directories = False
        self._image_directories: set[Path] = set()
        self._stems: dict[str, str] = {}  # by `Source.stem`
        # These are casefolded, since some file systems ignore case.
        self._assigned_stems: set[str] = set()
        self._existing_stems: set[str] = set()
        self._existing_video_stems: set[str] = set()  # of videos whose frames have files
        self._frame_like_prefixes: set[str] = set()  # `a`, for an existing image `a_000001`

    def use_class_directories(self) -> None:
        """Also look for existing outputs named CLASS/ITEM_NUMBER."""
        self._has_class_directories = True

    def add_image_directories(self, directories: Iterable[Path]) -> None:
        """Let the images in `directories` keep their stems, since their label files must pair with them."""
        self._image_directories |= {directory.resolve() for directory in directories}

    def get_stem(self, source_stem: str) -> str:
        """Return the stem in this directory of the source whose `Source.stem` is `source_stem`."""
        return self._stems.get(source_stem, source_stem)

    def get_origin(self, source_stem: str, identity: SourceIdentity) -> OutputOrigin:
        """Return the origin to record with a source's files in this directory."""
        return OutputOrigin(Path(self.get_stem(source_stem)).name, identity.compute_keys(self._resolved_path))

    def assign_stems(self, sources: list[Source]) -> None:
        """Give each of `sources` the stem that it had in a previous run, or else an unused one."""
        stems_by_key = self._read_existing_stems({Path(source.stem).parent for source in sources})
        for source in sources:
            self._assign_first_free(source, self._list_paired_stems(source))
        if stems_by_key:
            for source in sources:
                self._assign_first_free(source, self._list_previous_stems(source, stems_by_key))
        default_stems = {source.stem.casefold() for source in sources}
        for source in sources:
            self._assign_first_free(source, self._list_unused_stems(source, default_stems))
        self._log_renamed_sources(sources)

    def _assign_first_free(self, source: Source, candidates: Iterable[str]) -> None:
        if source.stem in self._stems:
            return
        for stem in candidates:
            if stem.casefold() not in self._assigned_stems:
                self._stems[source.stem] = stem
                self._assigned_stems.add(stem.casefold())
                return

    def _list_paired_stems(self, source: Source) -> Iterator[str]:
        if not (self._image_directories and source.is_image):
            return
        image_path = Path(source.name)
        subdirectory = Path(source.stem).parent
        if image_path.parent.resolve() in {directory / subdirectory for directory in self._image_directories}:
            yield str(subdirectory / image_path.stem)

    def _list_previous_stems(self, source: Source, stems_by_key: Mapping[str, set[str]]) -> Iterator[str]:
        keys = SourceIdentity.read(source).compute_keys(self._resolved_path)
        stems = {stem for key in keys for stem in stems_by_key.get(key, ())}
        for stem in sorted(stems, key=lambda stem: (stem != source.stem, stem)):
            if Path(stem).parent == Path(source.stem).parent:
                yield stem

    def _list_unused_stems(self, source: Source, default_stems: set[str]) -> Iterator[str]:
        for stem in generate_numbered_stems(source.stem):
            key = stem.casefold()
            is_other_default = stem != source.stem and key in default_stems
            is_frame_of_video = source.may_be_image and get_video_stem(key) in self._existing_video_stems
            has_image_as_frame = not source.is_image and key in self._frame_like_prefixes
            if not (
                key in self._existing_stems or is_other_default or is_frame_of_video or has_image_as_frame
            ):
                yield stem

    def _read_existing_stems(self, subdirectories: set[Path]) -> dict[str, set[str]]:
        """Record the stems of the existing outputs, and return them by source key."""
        stems_by_key: dict[str, set[str]] = defaultdict(set)
        roots = [self.path, *self.path.glob("*/")] if self._has_class_directories else [self.path]
        for root, subdirectory in product(roots, subdirectories):
            for path in filter(Path.is_file, (root / subdirectory).glob("*")):
                record = self.policy.peek_record(path)
                if not record or self.policy.is_input(path):
                    continue
                # A file whose record names no source may be any source's, so only `overwrite` replaces it.
                if self.policy.overwrite and not record.source_stem:
                    continue
                stem = str(subdirectory / (record.source_stem or self._parse_stem(path)))
                file_name_prefix = Path(stem).name
                if not path.name.startswith(file_name_prefix):  # The user has renamed the file.
                    continue
                for key in record.source_keys:
                    stems_by_key[key].add(stem)
                self._existing_stems.add(stem.casefold())
                self._frame_like_prefixes.add(get_video_stem(stem.casefold()))
                if _FRAME_SUFFIX.match(path.name, len(file_name_prefix)):
                    self._existing_video_stems.add(stem.casefold())
        return stems_by_key

    def _parse_stem(self, path: Path) -> str:
        """Return the stem of the source that the output at `path` is named after."""
        item_stem = path.stem.rpartition("_")[0] if self._has_class_directories else path.stem
        return get_video_stem(item_stem) or item_stem

    def _log_renamed_sources(self, sources: list[Source]) -> None:
        renamed = [source for source in sources if self._stems[source.stem] != source.stem]
        if not renamed:
            return
        log.warning(
            "%s: the outputs of %s are named %s, since another source has their default name%s",
            self.path,
            renamed[0].name,
            self._stems[renamed[0].stem],
            f". The same applies to {len(renamed) - 1} more sources" if len(renamed) > 1 else "",
        )


def _hash_file_head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return xxhash.xxh3_64_digest(file.read(_VIDEO_HEAD_BYTES))
    except OSError:  # The video reader reports the error, and the other sources continue.
        return b""


def _hash_values(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(values).encode())


def _count_common_parts(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    for index, (first_part, second_part) in enumerate(zip(first, second, strict=False)):
        if first_part != second_part:
            return index
    return min(len(first), len(second))
