"""Find the images that already have labels, so that pre-labeling can skip them."""

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from yolo3.datasets.annotations import LabelFile, NotLabelFileError
from yolo3.datasets.class_lists import is_class_list
from yolo3.datasets.image_lists import is_image_list
from yolo3.datasets.layouts.kitti import is_auxiliary_directory
from yolo3.datasets.parsers import LABEL_SUFFIXES, SIDECAR_SUFFIXES, parse_label_file
from yolo3.datasets.path_resolver import PathResolver
from yolo3.datasets.paths import (
    LABEL_DIRECTORY_NAMES,
    LAYOUT_DIRECTORY_NAMES,
    count_common_prefix,
    find_paired_directories,
    fold_name,
    fold_upload_name,
    get_paired_camera_name,
    is_image_name,
    list_subdirectories,
    normalize_path,
    restore_upload_name,
    walk_dataset,
)
from yolo3.errors import Yolo3Error

_MAX_LAYOUT_DEPTH = 2  # `labels/train/day` is still inside a layout directory.

type _PairingKey = tuple[str, ...]


def find_labeled_images(
    directory: Path, images: Mapping[str, Path | None], is_ignored: Callable[[Path], bool]
) -> dict[str, Path]:
    """Return the label file of each key of `images` that is already labeled, in any supported format.

    A key of `images` is an output stem: its draft would be written to `directory / f"{stem}.txt"`. Its value
    is the image's path, or None for a video frame or a download. Label files for which `is_ignored` returns
    true do not count. A malformed label file that is named after an image counts, and nothing is raised.
    """
    directory = normalize_path(directory)
    files = _list_files(directory)
    index = _StemIndex(directory, images, [file for file in files if is_image_name(file.name)])
    resolver = PathResolver(quiet=True)
    labeled: dict[str, Path] = {}
    for file in files:
        if file.name.lower().endswith(LABEL_SUFFIXES) and not is_ignored(file):
            labeled |= dict.fromkeys(_find_labeled_stems(file, index, resolver), file)
    return labeled


class _StemIndex:
    """Looks up output stems by the path of an image or of a per-image label file."""

    def __init__(self, directory: Path, images: Mapping[str, Path | None], local_images: list[Path]) -> None:
        self._by_key: dict[_PairingKey, list[str]] = defaultdict(list)
        self._by_path: dict[Path, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[tuple[str, _PairingKey]]] = defaultdict(list)
        self._by_upload_name: dict[str, list[str]] = defaultdict(list)
        self._local_images: dict[str, list[Path]] = defaultdict(list)
        for stem, image in images.items():
            draft = directory / f"{stem}.txt"
            self._by_key[_get_pairing_key(draft)].append(stem)
            key = _get_pairing_key(normalize_path(image) if image else draft)
            self._by_name[key[-1]].append((stem, key))
            self._by_upload_name[fold_upload_name(key[-1])].append(stem)
            if image:
                self._by_path[image.resolve()].append(stem)
        for image in local_images:
            self._local_images[fold_name(image.stem)].append(image)

    def match_sidecar(self, file: Path) -> list[str]:
        """Return the stems that `file` labels if it is a per-image label file."""
        key = _get_pairing_key(file)
        if key in self._by_key:
            return self._by_key[key]
        same_name = self._local_images.get(key[-1], [])
        if not same_name:
            return self._match_upload(key[-1])
        return self.match_image(same_name[0]) if len(same_name) == 1 else []

    def match_image(self, image: Path) -> list[str]:
        """Return the stems of the existing file `image`."""
        return self._by_path.get(image.resolve()) or self._by_key.get(_get_pairing_key(image), [])

    def match_name(self, name: str) -> list[str]:
        """Return the stems whose paths share the longest tail with `name`, a path that does not exist."""
        key = _get_pairing_key(PurePosixPath(name.replace("\\", "/")))
        candidates = self._by_name.get(key[-1], [])
        if not candidates:
            return self._match_upload(key[-1])
        tail_lengths = {stem: count_common_prefix(key[::-1], other[::-1]) for stem, other in candidates}
        max_length = max(tail_lengths.values(), default=0)
        return [stem for stem, length in tail_lengths.items() if length == max_length]

    def _match_upload(self, name: str) -> list[str]:
        """Return the stems of the images that Label Studio would have stored as `name`."""
        original = restore_upload_name(name)
        if original == name or name in self._by_name:
            return []
        return self._by_upload_name.get(fold_upload_name(original), [])


def _find_labeled_stems(file: Path, index: _StemIndex, resolver: PathResolver) -> Iterator[str]:
    sidecar_stems = index.match_sidecar(file) if file.name.lower().endswith(SIDECAR_SUFFIXES) else []
    try:
        content = _read_labels(file, is_sidecar=bool(sidecar_stems))
    except Yolo3Error, OSError:
        yield from sidecar_stems
        return
    if content is None:
        return
    if content.is_per_image and sidecar_stems:
        yield from sidecar_stems
        return
    names = [record.image_name for record in content.records if record.image_name]
    for name, image in zip(names, resolver.resolve(names, file), strict=True):
        yield from index.match_image(image) if isinstance(image, Path) else index.match_name(name)


def _read_labels(file: Path, *, is_sidecar: bool) -> LabelFile | None:
    """Return the content of `file`, or None if it holds no labels."""
    if is_class_list(file.parent, file.name):
        return None
    if is_sidecar and file.suffix.lower() == ".txt":
        return LabelFile([], is_per_image=True)  # A draft must not replace it, whatever it contains.
    if is_image_list(file):
        return None
    try:
        return parse_label_file(file)
    except NotLabelFileError as error:
        return LabelFile([], is_per_image=True) if error.format_name else None


def _list_files(directory: Path) -> list[Path]:
    """Return the files under `directory`, and the label files of the dataset that contains it."""
    kitti_label_directories = [
        path for path in find_paired_directories(directory) if path.name.startswith("label_")
    ]
    roots = [directory, *kitti_label_directories]
    files: list[Path] = []
    for ancestor in (directory, *directory.parents[:_MAX_LAYOUT_DEPTH]):
        if ancestor.name.lower() in LAYOUT_DIRECTORY_NAMES:
            dataset = ancestor.parent
            subdirectories = list_subdirectories(dataset)
            roots += [dataset / name for name in subdirectories if name.lower() in LABEL_DIRECTORY_NAMES]
            files += [parent / name for parent, names in walk_dataset(dataset, max_depth=0) for name in names]
            break
    for parent, names in itertools.chain.from_iterable(map(walk_dataset, roots)):
        if not is_auxiliary_directory(parent, names):
            files += [parent / name for name in names]
    return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def _get_pairing_key(path: Path | PurePosixPath) -> _PairingKey:
    """Return a key that an image shares with its label files, such as `images/a.jpg` and `labels/a.xml`."""
    stem = path.stem.rpartition(".")[0] if is_image_name(path.stem) else path.stem
    names = map(_get_image_directory_name, path.parent.parts)
    directories = [name for name in names if name.lower() not in LAYOUT_DIRECTORY_NAMES]
    return tuple(map(fold_name, [*directories, stem]))


def _get_image_directory_name(name: str) -> str:
    """Return `image_2` for KITTI's `label_2`, and any other `name` unchanged."""
    paired_name = get_paired_camera_name(name)
    return paired_name if paired_name and name.startswith("label_") else name
