"""`FileIndex`: the files of one data path, by type."""

from pathlib import Path
from typing import NamedTuple

from yolo3.datasets.annotations import InvalidLabel
from yolo3.datasets.archives import is_zip_name
from yolo3.datasets.class_lists import is_class_list
from yolo3.datasets.config import CONFIG_SUFFIXES, DatasetConfig
from yolo3.datasets.layouts import kitti
from yolo3.datasets.parsers import LABEL_SUFFIXES
from yolo3.datasets.path_resolver import PathResolver
from yolo3.datasets.paths import ImageDirectory, is_image_name, walk_dataset
from yolo3.datasets.splits import infer_split

MISSING_IMAGE_HINT = "; if the images are elsewhere, pass their directory as `images`"

type SplitMember = (
    Path | InvalidLabel
)  # an image, a label file, or the error for a listed image that is missing


class SplitDefinition(NamedTuple):
    """The splits that the config or the image lists in `directory` define."""

    directory: Path
    members_by_split: dict[str, list[SplitMember]]


class FileIndex:
    """The files that belong to `data`, an absolute path. The layouts fill it in."""

    def __init__(self, data: Path, image_directory: ImageDirectory | None) -> None:
        self.data = data
        self.image_directory = image_directory
        self.root = data if data.is_dir() else data.parent
        self.path_resolver = PathResolver(data if data.is_dir() else None, image_directory)

        # The values are the splits that the names of the files' directories indicate.
        self.images: dict[Path, str | None] = {}
        self.label_files: dict[Path, str | None] = {}  # by suffix; their content is not yet known
        self.explicit_label_files: set[Path] = set()  # those that the user or a config names
        self.class_lists: list[Path] = []
        self.archives: list[Path] = []

        self.split_definitions: list[SplitDefinition] = []
        self.split_files: list[Path] = []  # the configs and image lists that were read
        self.configs_by_directory: dict[
            Path, DatasetConfig
        ] = {}  # of the directories that a config refers to
        self.is_image_list = False  # `data` itself is an image list.
        self.has_yaml_config = False
        self.has_voc_test_list = False
        self._files_by_tree: dict[Path, list[Path]] = {}

    def add_tree(self, top: Path) -> dict[Path, str | None]:
        """Index the files under `top`. Return the directories that may hold a config, with their splits."""
        config_directories = {}
        tree_files = self._files_by_tree.setdefault(top, [])
        for directory, names in walk_dataset(top):
            if kitti.is_auxiliary_directory(directory, names):
                continue
            split = infer_split(directory.relative_to(top).parts)
            for name in names:
                path = directory / name
                if is_class_list(directory, name):
                    self.class_lists.append(path)
                elif name.lower().endswith(CONFIG_SUFFIXES):
                    config_directories[directory] = split
                elif is_zip_name(name):
                    self.archives.append(path)
                elif is_image_name(name):
                    self.images.setdefault(path, split)
                    tree_files.append(path)
                elif name.lower().endswith(LABEL_SUFFIXES):
                    self.label_files.setdefault(path, split)
                    tree_files.append(path)
        return config_directories

    def list_tree(self, top: Path) -> list[Path]:
        """Return the images and label files under `top`, which is indexed first if necessary."""
        if top not in self._files_by_tree:
            self.add_tree(top)
        return self._files_by_tree[top]

    def list_fallback_class_lists(self) -> list[Path]:
        """Return the class lists that may apply to any split.

        A subdirectory that has data and no split name is a separate dataset, so its lists are excluded.
        """
        depth = len(self.root.parts)
        data_subdirectories = {path.parts[depth : depth + 1] for path in (*self.images, *self.label_files)}
        class_lists = []
        for path in self.class_lists:
            subdirectory = path.parts[depth : depth + 1]
            if subdirectory not in data_subdirectories or infer_split(subdirectory):
                class_lists.append(path)
        return class_lists
