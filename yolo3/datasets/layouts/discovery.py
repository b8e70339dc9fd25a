"""Index one data path, which is a directory, a config, an image list or a label file."""

import logging
from pathlib import Path

from yolo3.datasets.config import CONFIG_SUFFIXES, DatasetConfig, find_config
from yolo3.datasets.image_lists import is_image_list
from yolo3.datasets.layouts.config_files import add_config_splits
from yolo3.datasets.layouts.file_index import FileIndex
from yolo3.datasets.layouts.list_files import add_list_splits
from yolo3.datasets.layouts.split_members import add_members, define_splits
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.paths import ImageDirectory, find_paired_directories
from yolo3.datasets.splits import TRAIN
from yolo3.errors import Yolo3Error

log = logging.getLogger(__name__)


def build_file_index(data: Path, image_directory: ImageDirectory | None = None) -> FileIndex:
    """Return the files and the split definitions of `data`, an absolute path."""
    index = FileIndex(data, image_directory)
    if data.is_dir():
        _add_data_directory(index)
    elif data.suffix.lower() in CONFIG_SUFFIXES:
        add_config_splits(index, DatasetConfig.read(data), directory_split=None)
    elif is_image_list(data):
        index.is_image_list = True
        define_splits(index, index.root, [(TRAIN, data)], directory_split=None)
    else:
        add_members(index, data)
    return index


def _add_data_directory(index: FileIndex) -> None:
    tops = [index.data, *find_paired_directories(index.data)]
    if index.image_directory:
        tops.append(index.image_directory.path)
    config_directories: dict[Path, str | None] = {}
    for top in tops:
        config_directories |= index.add_tree(top)
    for directory, directory_split in config_directories.items():
        if directory.is_relative_to(index.data) and (config := find_config(directory)):
            try:
                add_config_splits(index, config, directory_split)
            except Yolo3Error as error:
                log.warning(
                    shorten_paths(f"{error}. The splits follow the names of directories and lists instead.")
                )
    add_list_splits(index)
