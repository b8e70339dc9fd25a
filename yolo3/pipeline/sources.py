"""The sources that a user can name: images, videos, directories of them, cameras and streams."""

import glob
import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import xxhash

from yolo3._util.files import PathLike
from yolo3.errors import Yolo3Error
from yolo3.media import probe
from yolo3.media.image_headers import IMAGE_SUFFIXES
from yolo3.media.read_options import ReadOptions
from yolo3.media.urls import get_url_path, is_http, read_fingerprints, validate_url
from yolo3.media.video import Video
from yolo3.redaction import MASK, make_url_name, redact_url, split_url

log = logging.getLogger(__name__)

_NEVER_LIVE_SUFFIXES = {*IMAGE_SUFFIXES, ".3gp", ".avi", ".gif", ".m4v", ".mov"}
_CAMERA_SUFFIXES = {".mjpeg", ".mjpg"}  # All cameras of one make use the same file name.
_URL_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+://")
_CAMERA_NAME = re.compile(r"(?:/dev/video)?([0-9]{1,3})")
_MAX_STEM_BYTES = 100
_MAX_LISTED_KINDS = 6


class SourceNotFoundError(Yolo3Error):
    """A path or a pattern matches no image or video."""


@dataclass(frozen=True)
class Source:
    """An image, a video or a camera, before it is opened."""

    location: Path | str | int = field(repr=False)  # a file, a URL or a camera's number
    name: str  # for rows and messages, so it has no password
    stem: str  # the default name of its outputs, with any subdirectories; unique in a run
    is_image: bool = False
    trusted_fingerprints: frozenset[str] = frozenset()  # of the TLS certificates that the user pinned

    @property
    def may_be_image(self) -> bool:
        """Return whether this is an image or an HTTP URL, whose content is unknown until it is opened."""
        return self.is_image or (isinstance(self.location, str) and is_http(self.location))

    @property
    def is_stream(self) -> bool:
        """Return whether this is a camera, or a URL of a streaming protocol such as RTSP."""
        return not isinstance(self.location, Path) and not self.may_be_image

    @property
    def is_pipe(self) -> bool:
        """Return whether this is a local path that can be read only once, such as /dev/stdin."""
        return isinstance(self.location, Path) and (self.location.is_fifo() or self.location.is_char_device())

    @property
    def may_be_live(self) -> bool:
        """Return whether this is a stream, or a URL that may prove to be one."""
        is_url = isinstance(self.location, str)
        return self.is_stream or (is_url and self.suffix.lower() not in _NEVER_LIVE_SUFFIXES)

    @property
    def directory_name(self) -> str:
        return get_directory_name(self.name)

    @property
    def suffix(self) -> str:
        return get_name_suffix(self.name)

    def read_file_size(self) -> int | None:
        """Return the size in bytes, or None unless this is a local file. A download does not count."""
        path = Path(self.name)
        return path.stat().st_size if self.location == path and os.path.isfile(path) else None

    def open(self, options: ReadOptions) -> probe.ImageFile | Video:
        """Open the source, which for a URL also determines whether it is an image or a video."""
        return probe.open_source(self.location, self._add_fingerprints(options), name=self.name)

    def open_video(self, options: ReadOptions | None = None) -> Video:
        """Open the source, and raise `NotAVideoError` if it is an image."""
        options = self._add_fingerprints(options or ReadOptions())
        return probe.open_video(self.location, options, name=self.name)

    def _add_fingerprints(self, options: ReadOptions) -> ReadOptions:
        return replace(options, trusted_fingerprints=self.trusted_fingerprints)


class SourceFinder:
    """Expands paths, patterns, URLs and camera numbers to sources, and gives each a unique stem."""

    def __init__(
        self, output_directories: Iterable[Path] = (), trusted_certificates: Iterable[PathLike] = ()
    ) -> None:
        """Skip `output_directories` inside a source directory, so that a rerun does not read its outputs.

        `trusted_certificates` are the SHA-256 fingerprints or the PEM files of self-signed certificates.
        """
        self._trusted_fingerprints = read_fingerprints(trusted_certificates)
        self._output_directories = {directory.resolve() for directory in output_directories}
        self._stem_counts: Counter[str] = Counter()

    def find(self, argument: PathLike | int) -> list[Source]:
        """Return the sources that `argument` names, in natural order, or raise `SourceNotFoundError`."""
        text = str(argument) if isinstance(argument, int) else os.fspath(argument)
        if _URL_SCHEME.match(text):
            return [self._create_url_source(text)]
        path = Path(text).expanduser()
        camera_match = _CAMERA_NAME.fullmatch(text)
        if camera_match and (isinstance(argument, int) or not (path.is_file() or path.is_dir())):
            return [Source(int(camera_match[1]), text, self._allocate_stem(f"camera{camera_match[1]}"))]
        if not text or not os.path.exists(path):
            sources = self._expand_pattern(path) if text else []
            if not sources:
                raise SourceNotFoundError(f"{redact_url(text)}: no such file or directory")
            return sources
        if not path.is_dir():
            return [self._create_file_source(path, Path(path.name))]
        sources = self._scan_directory(path)
        if not sources:
            raise SourceNotFoundError(f"{text}: this directory has no images or videos")
        return sources

    def _expand_pattern(self, pattern: Path) -> list[Source]:
        """Expand a pattern such as *.jpg, which the shells of Windows leave to the program."""
        matches = filter(os.path.exists, glob.glob(str(pattern)))  # noqa: PTH207
        return [source for match in sorted(matches, key=_get_natural_sort_key) for source in self.find(match)]

    def _scan_directory(self, directory: Path) -> list[Source]:
        skipped_counts: Counter[str] = Counter()
        paths = self._find_media_files(directory, skipped_counts)
        sources = [self._create_file_source(path, path.relative_to(directory)) for path in paths]
        _log_skipped_entries(directory, skipped_counts)
        return sources

    def _find_media_files(self, directory: Path, skipped_counts: Counter[str]) -> Iterator[Path]:
        """Yield the images and videos under `directory`, and count all else by kind in `skipped_counts`."""
        for path in sorted(directory.iterdir(), key=_get_natural_sort_key):
            if not path.is_dir():
                if path.name.startswith("."):
                    skipped_counts["hidden"] += 1
                elif path.suffix.lower() in probe.MEDIA_SUFFIXES:
                    yield path
                else:
                    skipped_counts[path.suffix.lower() or "no suffix"] += 1
            elif path.resolve() in self._output_directories:
                log.info("Skipping %s: it is an output directory", path)
            elif path.is_symlink():
                skipped_counts["link to a directory"] += 1
            elif path.name.startswith("."):
                skipped_counts["hidden directory"] += 1
            else:
                yield from self._find_media_files(path, skipped_counts)

    def _create_url_source(self, url: str) -> Source:
        validate_url(url)
        name = make_url_name(url)
        stem = self._allocate_stem(_make_url_stem(name))
        return Source(url, name, stem, trusted_fingerprints=self._trusted_fingerprints)

    def _create_file_source(self, path: Path, relative_path: Path) -> Source:
        stem = self._allocate_stem(str(relative_path.with_suffix("")))
        return Source(path, str(path), stem, is_image=probe.is_image_file(path))

    def _allocate_stem(self, stem: str) -> str:
        key = stem.casefold()  # Some file systems ignore case.
        self._stem_counts[key] += 1
        count = self._stem_counts[key]
        return stem if count == 1 else self._allocate_stem(_add_stem_number(stem, count))


def get_directory_name(source_name: str) -> str:
    """Return the name of the image sequence in which the image `source_name` is tracked."""
    return str(Path(source_name).parent)


def get_name_suffix(source_name: str) -> str:
    """Return the suffix of a file's name, or of a URL's path."""
    return (get_url_path(source_name) if "://" in source_name else Path(source_name)).suffix


def generate_numbered_stems(stem: str) -> Iterator[str]:
    """Yield `stem`, and then its alternatives STEM-2, STEM-3 and so on."""
    yield stem
    for number in itertools.count(2):
        yield _add_stem_number(stem, number)


def _add_stem_number(stem: str, number: int) -> str:
    return f"{stem}-{number}"


def _log_skipped_entries(directory: Path, skipped_counts: Counter[str]) -> None:
    if not skipped_counts:
        return
    kinds = [f"{kind}: {count}" for kind, count in skipped_counts.most_common(_MAX_LISTED_KINDS)]
    if len(skipped_counts) > _MAX_LISTED_KINDS:
        kinds.append("...")
    log.warning(
        "%s: skipped %d of its entries (%s). To read one, give its path as a source",
        directory,
        skipped_counts.total(),
        ", ".join(kinds),
    )


def _make_url_stem(name: str) -> str:
    """Return the output stem for the URL source `name`: its file's stem, or else its address and path."""
    parts = split_url(name)
    path = get_url_path(name)
    is_file = is_http(name) and path.suffix.lower() in probe.MEDIA_SUFFIXES - _CAMERA_SUFFIXES
    text = path.stem if is_file else parts.address + parts.path
    stem = re.sub(r"[^\w@-]+", "_", text).strip("_") or "stream"
    short_stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    if MASK in name:
        return f"{short_stem}-{name.rpartition('#')[2]}"
    if short_stem != stem:
        return f"{short_stem}-{xxhash.xxh32_hexdigest(stem.encode())}"
    return stem


def _get_natural_sort_key(path: PathLike) -> list[str | int]:
    """Return a key that sorts frame2 before frame10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
