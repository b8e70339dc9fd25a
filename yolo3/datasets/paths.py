"""Walk a dataset's directories, and compare the names in them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from yolo3.class_names import normalize_unicode
from yolo3.datasets.splits import infer_split
from yolo3.media.image_headers import IMAGE_SUFFIXES
from yolo3.options import DEFAULT_SHEET_NAME

IMAGE_DIRECTORY_NAMES = {"images", "image", "imgs", "img", "jpegimages"}
LABEL_DIRECTORY_NAMES = {
    "labels",
    "label",
    "annotations",
    "annotation",
    "annots",
    "anns",
    "ann",
    "xml",
    "xmls",
}
LAYOUT_DIRECTORY_NAMES = IMAGE_DIRECTORY_NAMES | LABEL_DIRECTORY_NAMES

_NON_DATA_MARKERS = {"recipe.json", "pyvenv.cfg"}  # of a training run and of a virtual environment
_ULTRALYTICS_OUTPUT = ("runs", "detect")  # It holds predictions, as images with labels.
_CAMERA_DIRECTORY = re.compile(r"(image|label)(_[0-9]+)")  # KITTI numbers its directories by camera.
# Label Studio prefixes an upload with 8 hex digits and "-". An export with images adds 8 more and "__".
_UPLOAD_PREFIXES = re.compile(r"(?:[0-9a-f]{8}__)?(?:[0-9a-f]{8}-)?")
_CHARACTERS_REMOVED_ON_UPLOAD = re.compile(r"[^-\w.]")


class ImageDirectory(NamedTuple):
    """The directory that the option `images` names."""

    path: Path
    is_fallback: bool  # The data's own images take precedence, as they do with several data paths.


def normalize_path(path: Path) -> Path:
    """Return `path` as an absolute path. Links are kept, since the labels may use a link's name."""
    return path.resolve() if ".." in path.parts else path.absolute()


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_layout_name(name: str) -> bool:
    """Return whether `name` is that of a directory for images, for labels or for a split."""
    return name.lower() in LAYOUT_DIRECTORY_NAMES or bool(infer_split([name]))


def list_directory(directory: Path) -> tuple[list[str], list[str]]:
    """Return the names of the subdirectories and files in `directory`, or none if it cannot be read."""
    _, directory_names, file_names = next(os.walk(directory), ("", [], []))
    return directory_names, file_names


def list_subdirectories(directory: Path) -> list[str]:
    return list_directory(directory)[0]


def walk_dataset(root: Path, max_depth: int = 100) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` with its sorted file names.

    Hidden entries, training runs, virtual environments, predictions and link cycles are skipped.
    """

    def visit(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[Path, list[str]]]:
        directory_names, file_names = list_directory(directory)
        real_path = directory.resolve()
        if ancestors and not _NON_DATA_MARKERS.isdisjoint(file_names):
            return
        if any(ancestor.is_relative_to(real_path) for ancestor in ancestors):
            return
        yield directory, sorted(name for name in file_names if name[0] != "." and name != DEFAULT_SHEET_NAME)
        if len(ancestors) >= max_depth:
            return
        for name in sorted(directory_names):
            if name[0] != "." and name != "__MACOSX" and (directory.name, name) != _ULTRALYTICS_OUTPUT:
                yield from visit(directory / name, (*ancestors, real_path))

    return visit(root, ())


def find_images(root: Path) -> list[Path]:
    """Return the sorted paths of the images under `root`."""
    return sorted(
        directory / name for directory, names in walk_dataset(root) for name in names if is_image_name(name)
    )


def find_paired_directories(directory: Path) -> list[Path]:
    """Return the label directories of an image `directory`, or the reverse: `labels/val` for `images/val`."""
    camera_name = get_paired_camera_name(directory.name)
    if camera_name and directory.with_name(camera_name).is_dir():
        return [directory.with_name(camera_name)]
    for ancestor in (directory, *directory.parents):
        if ancestor.name.lower() in IMAGE_DIRECTORY_NAMES:
            paired_names = LABEL_DIRECTORY_NAMES
        elif ancestor.name.lower() in LABEL_DIRECTORY_NAMES:
            paired_names = IMAGE_DIRECTORY_NAMES
        else:
            continue
        siblings = (name for name in list_subdirectories(ancestor.parent) if name.lower() in paired_names)
        candidates = (ancestor.parent / name / directory.relative_to(ancestor) for name in siblings)
        return sorted(filter(Path.is_dir, candidates))
    return []


def get_paired_camera_name(name: str) -> str | None:
    """Return `label_2` for `image_2` and the reverse, or None for a `name` of another form."""
    match = _CAMERA_DIRECTORY.fullmatch(name)
    return match and ("label" if match[1] == "image" else "image") + match[2]


def fold_name(name: str) -> str:
    """Return a key for `name` that ignores case and Unicode form, as paths from Windows and macOS do."""
    return normalize_unicode(name).casefold()


def fold_upload_name(name: str) -> str:
    """Return a key that a file's `name` shares with the name that Label Studio stores it under.

    An upload has underscores for spaces, and no punctuation.
    """
    return _CHARACTERS_REMOVED_ON_UPLOAD.sub("", fold_name(name).replace(" ", "_"))


def restore_upload_name(path: str) -> str:
    """Return `path` without percent-encoding, and without Label Studio's prefixes on its last component."""
    directory, separator, name = unquote(path).rpartition("/")
    return directory + separator + _UPLOAD_PREFIXES.sub("", name, count=1)


def count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the number of leading components that `first` and `second` share."""
    for index, (first_name, second_name) in enumerate(zip(first, second, strict=False)):
        if first_name != second_name:
            return index
    return min(len(first), len(second))


def select_top_ranked(paths: Iterable[Path], get_rank: Callable[[Path], Any]) -> list[Path]:
    """Return all of `paths` that share the highest rank."""
    ranks = {path: get_rank(path) for path in paths}
    max_rank = max(ranks.values(), default=None)
    return [path for path, rank in ranks.items() if rank == max_rank]
