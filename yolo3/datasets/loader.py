"""`read_dataset` and `DatasetReader`: read any number of data paths into a `Dataset` for each split."""

import itertools
import logging
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from yolo3._util.files import PathLike, to_paths
from yolo3.datasets import warning_keys
from yolo3.datasets.archives import extract_archives, extract_if_archive
from yolo3.datasets.class_ids import ClassNumbering, ClassRegistry, count_similar_names
from yolo3.datasets.class_lists import ClassList
from yolo3.datasets.dataset import Dataset, Sample, format_unused_files
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.merging import LabelVersion, merge_versions
from yolo3.datasets.paths import ImageDirectory, count_common_prefix, normalize_path
from yolo3.datasets.scanner import DatasetScanner
from yolo3.datasets.splits import SPLITS, TEST, TRAIN, VAL, infer_split, parse_split_name
from yolo3.datasets.validation import InvalidLabelsError, LabelValidator, ValidationReport
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats.lists import read_class_names

log = logging.getLogger(__name__)

_EVALUATION_SPLITS = (VAL, TEST)


class NoLabeledImagesError(InvalidFileError):
    """The data at `path` has no labeled image in any split."""

    def __init__(self, path: Path, unused_files: Mapping[Path, str]) -> None:
        super().__init__(path, "\n".join(["has no labeled images", *format_unused_files(unused_files)]))


class MissingSplitError(InvalidFileError):
    """The data at `path` has none of `splits`."""

    def __init__(self, path: Path, splits: Sequence[str], unused_files: Mapping[Path, str]) -> None:
        cause = f"has no {' or '.join(splits)} split; to read other images, pass their directory or list"
        super().__init__(path, "\n".join([cause, *format_unused_files(unused_files)]))
        self.splits = tuple(splits)


def read_dataset(
    data: PathLike | Sequence[PathLike],
    classes: PathLike | None = None,
    images: PathLike | None = None,
    purpose: str = "train",
    *,
    skip_bad: bool = False,
) -> Dataset:
    """Read and validate one split of `data`: directories, zip archives, configs, image lists or label files.

    `classes` is a class list that selects, orders or renames the classes. `images` is the directory of the
    images if they are apart from the labels. `purpose` is "train", "val" or "test", and selects the split.
    With `skip_bad`, images with errors are omitted, instead of raising `InvalidLabelsError`.
    """
    reader = DatasetReader(data, classes, images, skip_bad=skip_bad)
    return reader.read_splits(TRAIN)[TRAIN] if purpose == TRAIN else reader.read_evaluation_split(purpose)


@contextmanager
def _shorten_error_paths() -> Iterator[None]:
    """Make the paths in the message of a raised `Yolo3Error` relative to the working directory."""
    try:
        yield
    except Yolo3Error as error:
        error.args = (shorten_paths(error),)
        raise


class _DataPath(NamedTuple):
    path: Path  # as the user wrote it
    scanner: DatasetScanner
    default_split: str  # for the images that the scanner assigns to training


@dataclass
class _SplitBuilder:
    """Collects the samples of one split. An image has a version from each of its label records."""

    classes: ClassRegistry
    report: ValidationReport = field(default_factory=ValidationReport)
    versions_by_image: dict[Path, list[LabelVersion]] = field(default_factory=dict)

    def add(self, scanner: DatasetScanner, split: str) -> bool:
        """Validate and add the images of `split`. Return whether `scanner` has any, valid or not."""
        validator = LabelValidator(self.classes, self.report)
        has_images = False
        for annotated in scanner.scan(split, self.report):
            has_images = True
            if sample := validator.validate(annotated):
                class_names = annotated.class_names
                listed_ids = self.classes.register_list(class_names) if class_names else None
                version = LabelVersion(sample, annotated.label_file, listed_ids)
                self.versions_by_image.setdefault(sample.path, []).append(version)
        self.report.warning_counts[warning_keys.REORIENTED_IMAGES] += len(validator.reoriented_images)
        return has_images

    def merge(self) -> list[Sample]:
        """Return the merged samples, with provisional class ids."""
        return [
            sample
            for versions in self.versions_by_image.values()
            for sample in merge_versions(versions, self.report)
        ]


class DatasetReader:
    """Reads splits of `data` with a common class list. Labels are parsed only for the requested splits."""

    @_shorten_error_paths()
    def __init__(
        self,
        data: PathLike | Sequence[PathLike],
        classes: PathLike | None = None,
        images: PathLike | None = None,
        *,
        skip_bad: bool = False,
    ) -> None:
        """Index `data`. The parameters are those of `read_dataset`."""
        paths = to_paths(data)
        for path in paths:
            if not os.path.exists(path):
                raise InvalidFileError(path, "no such file or directory")
        self._skip_bad = skip_bad
        self._archives: list[Path] = []
        image_directory = self._open_image_directory(images, is_fallback=len(paths) > 1) if images else None
        self._class_list = _read_class_list(Path(classes).expanduser()) if classes else None
        self._data_paths = [
            _DataPath(path, self._create_scanner(normalize_path(path), image_directory), split or TRAIN)
            for path, split in zip(paths, _infer_path_splits(paths), strict=True)
        ]
        self._source = paths[0]

    @_shorten_error_paths()
    def read_splits(self, *splits: str) -> dict[str, Dataset]:
        """Return those of `splits` that the data has, or all of its splits if none is given.

        The data must have the first of `splits`. The first dataset holds the unused files and the skipped
        errors of all of them.
        """
        classes = self._create_class_registry()
        builders = {split: self._collect_split(split, classes) for split in splits or SPLITS}
        datasets = self._build_datasets(builders, classes)
        if splits and splits[0] not in datasets:
            raise MissingSplitError(self._source, splits[:1], _combine_reports(builders).unused_files)
        return datasets

    @_shorten_error_paths()
    def read_evaluation_split(self, purpose: str) -> Dataset:
        """Return the validation or else the test split of each data path, or all images if none has either.

        With `purpose` "test", VOC data that has a test list uses that first.
        """
        builder = _SplitBuilder(self._create_class_registry())
        unsplit_paths = [
            data for data in self._data_paths if not _add_evaluation_split(builder, data, purpose)
        ]
        # Beside data that has an evaluation split, the other data paths are training data.
        has_evaluation_data = len(unsplit_paths) < len(self._data_paths) or any(
            data.default_split in _EVALUATION_SPLITS for data in self._data_paths
        )
        for path, scanner, default_split in unsplit_paths:
            is_training_data = default_split not in _EVALUATION_SPLITS
            if is_training_data and has_evaluation_data:
                log.info("Skipping %s, which has no val or test split; evaluate it separately", path)
            elif is_training_data and scanner.index.has_yaml_config and scanner.index.split_definitions:
                raise MissingSplitError(path, _EVALUATION_SPLITS, {})
            elif builder.add(scanner, TRAIN) and path.is_dir():
                log.info("Reading all of %s", path)
        datasets = self._build_datasets({purpose: builder}, builder.classes)
        if not datasets:
            raise MissingSplitError(self._source, _EVALUATION_SPLITS, builder.report.unused_files)
        return datasets[purpose]

    def read_valid_samples(self, *splits: str) -> list[Sample]:
        """Return the valid samples of `splits`, and ignore errors. Their class ids are provisional.

        This serves to keep the images of splits that are not otherwise read out of the training set.
        """
        return [sample for split in splits for sample in self._collect_split(split, ClassRegistry()).merge()]

    def _open_image_directory(self, images: PathLike, *, is_fallback: bool) -> ImageDirectory:
        path = Path(images).expanduser()
        directory = extract_if_archive(path)
        if not directory.is_dir():
            raise InvalidFileError(directory, "no such directory")
        if directory != path:
            self._archives.append(normalize_path(path))
        return ImageDirectory(normalize_path(directory), is_fallback)

    def _create_scanner(self, path: Path, image_directory: ImageDirectory | None) -> DatasetScanner:
        """Return the scanner of one data path. Its zip archives supply any labels or images that it lacks."""
        data = extract_if_archive(path)
        if data != path:
            self._archives.append(path)
        scanner = DatasetScanner(data, image_directory, self._class_list)
        archives = [archive for archive in scanner.index.archives if archive.is_relative_to(path)]
        if not archives or (scanner.has_label_files() and scanner.has_images()):
            return scanner
        self._archives += archives
        extracted = extract_archives(archives, path)
        if scanner.has_label_files():
            scanner = DatasetScanner(path, ImageDirectory(extracted, is_fallback=False), self._class_list)
        else:
            local_images = ImageDirectory(path, is_fallback=True) if scanner.has_images() else None
            scanner = DatasetScanner(extracted, image_directory or local_images, self._class_list)
        scanner.index.archives = [other for other in scanner.index.archives if other not in archives]
        return scanner

    def _create_class_registry(self) -> ClassRegistry:
        """Return a registry that starts with the configs' class names, unless `classes` sets the order."""
        classes = ClassRegistry()
        if not self._class_list:
            for data in self._data_paths:
                if class_names := data.scanner.read_config_class_names():
                    classes.register_list(class_names)
        return classes

    def _collect_split(self, split: str, classes: ClassRegistry) -> _SplitBuilder:
        builder = _SplitBuilder(classes)
        for data in self._data_paths:
            if split == data.default_split:
                builder.add(data.scanner, TRAIN)
            if split in _EVALUATION_SPLITS:
                builder.add(data.scanner, split)
        return builder

    def _build_datasets(
        self, builders: dict[str, _SplitBuilder], classes: ClassRegistry
    ) -> dict[str, Dataset]:
        """Merge the samples of `builders`, raise their errors, and return the splits that are not empty."""
        samples_by_split = {
            split: samples for split, builder in builders.items() if (samples := builder.merge())
        }
        self._reject_ambiguous_renaming()
        _remove_evaluation_images(samples_by_split)
        all_samples = [sample for samples in samples_by_split.values() for sample in samples]
        report = _combine_reports(builders)
        if report.errors and not (self._skip_bad and all_samples):
            hint = "To continue without these images, pass `skip_bad`." if all_samples else None
            raise InvalidLabelsError(report.errors, report.conflicts, hint)
        used_images = {sample.path for sample in all_samples}
        unused_files = {
            path: reason for path, reason in report.unused_files.items() if path not in used_images
        }
        if not all_samples and not self.read_valid_samples(*SPLITS):
            raise NoLabeledImagesError(self._source, unused_files)

        if classes.is_empty:  # No label refers to a class list.
            classes.register_list(self._data_paths[0].scanner.class_lists.read_root_class_names() or ())
        numbering = classes.compute_numbering(all_samples)
        datasets: dict[str, Dataset] = {}
        for split, samples in samples_by_split.items():
            dataset = self._create_dataset(samples, builders[split], numbering)
            if not datasets:  # What concerns all splits is reported once.
                dataset = replace(
                    dataset,
                    warning_counts=dataset.warning_counts + count_similar_names(dataset.class_names),
                    unused_files=unused_files,
                    skipped_errors=tuple(report.errors),
                )
            datasets[split] = dataset
        return datasets

    def _create_dataset(
        self, samples: list[Sample], builder: _SplitBuilder, numbering: ClassNumbering
    ) -> Dataset:
        label_files = [*builder.report.label_files, *self._archives]
        if self._class_list:
            label_files.append(self._class_list.path)
        dataset = Dataset(
            self._source,
            [sample.remap_class_ids(numbering.new_ids) for sample in samples],
            numbering.class_names,
            numbering.has_class_names,
            warning_counts=+builder.report.warning_counts,  # The unary plus drops the counts of 0.
            label_files=tuple(label_files),
            unnamed_id_locations=builder.classes.unnamed_id_locations,
        )
        return dataset.map_classes(self._class_list.names, "the class list") if self._class_list else dataset

    def _reject_ambiguous_renaming(self) -> None:
        """Raise if `classes` renames the ids of one class list, and another list has other names for them."""
        is_renamed_by_list: dict[ClassList, bool] = {}
        for data in self._data_paths:
            is_renamed_by_list |= data.scanner.class_lists.used_lists
        renamed_lists = [class_list for class_list, is_renamed in is_renamed_by_list.items() if is_renamed]
        for renamed, other in itertools.product(renamed_lists, is_renamed_by_list):
            if not all(map(operator.eq, renamed.names, other.names, strict=False)):
                raise Yolo3Error(
                    f"{renamed.path} and {other.path} give the same ids to different classes, so `classes` "
                    "cannot rename them; list names that they have"
                )


def _read_class_list(path: Path) -> ClassList:
    return ClassList(path, read_class_names(path))


def _infer_path_splits(paths: list[Path]) -> list[str | None]:
    """Return the split that each of `paths` stands for, judged by the components in which they differ.

    Together, `train/a.json` and `valid/a.json` are two splits. Alone, either is just the data.
    """
    components = [
        (*normalize_path(path).parts[:-1], path.name if path.is_dir() else path.stem) for path in paths
    ]
    common_count = min(count_common_prefix(components[0], other) for other in components)
    distinct_names = [names[common_count:][-3:] for names in components]
    splits = list(map(infer_split, distinct_names))
    if TRAIN in splits:
        return splits
    # Without a training split, a name such as `test_rig` is not taken for a split.
    return [infer_split(filter(parse_split_name, names)) for names in distinct_names]


def _add_evaluation_split(builder: _SplitBuilder, data: _DataPath, purpose: str) -> bool:
    """Add the first evaluation split that `data` has to `builder`, and return whether it has one."""
    prefers_test = purpose == TEST and data.scanner.index.has_voc_test_list
    for split in (TEST, VAL) if prefers_test else (VAL, TEST):
        if builder.add(data.scanner, split):
            log.info("Reading the %s split of %s", split, data.path)
            return True
    return False


def _remove_evaluation_images(samples_by_split: dict[str, list[Sample]]) -> None:
    """Remove the evaluation images from the training split, unless that would leave it empty.

    One file often has all labels, and another those for testing.
    """
    evaluation_images = {
        sample.path for split in _EVALUATION_SPLITS for sample in samples_by_split.get(split, [])
    }
    samples = [sample for sample in samples_by_split.get(TRAIN, []) if sample.path not in evaluation_images]
    if samples:
        samples_by_split[TRAIN] = samples


def _combine_reports(builders: dict[str, _SplitBuilder]) -> ValidationReport:
    """Return a report with the errors, conflicts and unused files of all `builders`."""
    report = ValidationReport()
    for builder in builders.values():
        report.errors |= builder.report.errors
        report.conflicts += builder.report.conflicts
        report.unused_files |= builder.report.unused_files
    return report
