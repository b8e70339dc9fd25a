"""Expand the directories, image lists and label files that define a split to the split's members."""

import logging
from pathlib import Path

from yolo3.datasets.annotations import InvalidLabel
from yolo3.datasets.class_lists import is_class_list
from yolo3.datasets.image_lists import get_list_base, get_voc_root, is_image_list, read_image_list
from yolo3.datasets.layouts import kitti, voc
from yolo3.datasets.layouts.file_index import MISSING_IMAGE_HINT, FileIndex, SplitDefinition, SplitMember
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.parsers import SIDECAR_SUFFIXES
from yolo3.datasets.path_resolver import PathResolver
from yolo3.datasets.paths import LABEL_DIRECTORY_NAMES, find_paired_directories, fold_name, normalize_path
from yolo3.datasets.splits import TRAIN

log = logging.getLogger(__name__)


def define_splits(
    index: FileIndex, directory: Path, split_paths: list[tuple[str, Path]], directory_split: str | None
) -> dict[str, list[SplitMember]]:
    """Add a definition for `directory` to `index`, and return its members by split.

    CVAT calls any single subset `train`. So `directory_split` replaces `train` if that is the only split.
    """
    if directory_split and {split for split, _ in split_paths} == {TRAIN}:
        split_paths = [(directory_split, path) for _, path in split_paths]
    members_by_split: dict[str, list[SplitMember]] = {}
    for split, path in split_paths:
        members = add_members(index, normalize_path(path))
        are_all_missing = bool(members) and all(isinstance(member, InvalidLabel) for member in members)
        if are_all_missing and split == TRAIN and index.data.is_dir():
            log.warning(shorten_paths(f"{path} is skipped, since none of its images is found"))
        else:
            members_by_split.setdefault(split, []).extend(members)
    if members_by_split:
        index.split_definitions.append(SplitDefinition(directory, members_by_split))
    return members_by_split


def add_members(index: FileIndex, path: Path) -> list[SplitMember]:
    """Add the files that `path`, a directory, an image list or a label file, stands for, and return them."""
    if path.is_dir():
        return [file for top in (path, *find_paired_directories(path)) for file in index.list_tree(top)]
    if is_image_list(path):
        index.label_files.pop(path, None)
        index.split_files.append(path)
        return _add_listed_images(index, path)
    index.label_files.setdefault(path, None)
    index.explicit_label_files.add(path)
    return [path]


def _add_listed_images(index: FileIndex, list_file: Path) -> list[SplitMember]:
    base = get_list_base(list_file)
    rows = read_image_list(list_file)
    paths = [name for _, name in rows]
    if get_voc_root(list_file) and (kitti_directory := kitti.find_image_directory(base)):
        paths = [path if "/" in path else f"{kitti_directory}/{path}" for path in paths]
    members: list[SplitMember] = []
    for (location, name), result in zip(
        rows, index.path_resolver.resolve(paths, list_file, base), strict=True
    ):
        if isinstance(result, Path):
            index.images.setdefault(result, None)
            members.append(result)
        elif annotation_file := voc.find_annotation_file(base, name):
            index.label_files.setdefault(annotation_file, None)
            members.append(annotation_file)
        else:
            members.append(InvalidLabel(location, result.cause + MISSING_IMAGE_HINT))
    images = [member for member in members if isinstance(member, Path) and member in index.images]
    _add_sidecars(index, images, _find_sidecar_directories(index, images, paths, list_file))
    return members


def _find_sidecar_directories(
    index: FileIndex, images: list[Path], written_paths: list[str], list_file: Path
) -> set[Path]:
    """Return the directories that may hold the label files of `images`, which `list_file` lists."""
    base = get_list_base(list_file)
    directories = {entry for entry in base.iterdir() if entry.name.lower() in LABEL_DIRECTORY_NAMES}
    for directory in {image.parent for image in images}:
        directories.update([directory, *find_paired_directories(directory)])
    if index.image_directory:  # An export without images has its label files at the listed paths.
        label_paths = [f"{path.rpartition('.')[0]}.txt" for path in written_paths]
        results = PathResolver(quiet=True).resolve(label_paths, list_file, base)
        directories |= {result.parent for result in results if isinstance(result, Path)}
    return directories


def _add_sidecars(index: FileIndex, images: list[Path], directories: set[Path]) -> None:
    stems = {fold_name(image.stem) for image in images}
    for directory in sorted(directories):
        for key, [name, *_] in index.path_resolver.get_listing(directory).items():
            is_sidecar = key.endswith(SIDECAR_SUFFIXES) and key.rpartition(".")[0] in stems
            if (
                is_sidecar
                and not is_class_list(directory, name)
                and directory / name not in index.split_files
            ):
                index.label_files.setdefault(directory / name, None)
