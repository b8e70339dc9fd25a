"""`Sample` and `Dataset`: images with their ground-truth boxes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from yolo3.arrays import Floats, Indices, SizeHW
from yolo3.boxes import box_area
from yolo3.class_names import match_names
from yolo3.datasets import warning_keys
from yolo3.datasets.locations import LabelLocation, resolve_location, shorten_paths
from yolo3.errors import InvalidFileError, SourceLocation

_MAX_PATHS_SHOWN = 5
_MAX_CLASS_NAMES_SHOWN = 10


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """One image and its N boxes, as parallel arrays."""

    path: Path
    size_hw: SizeHW  # of the upright image
    xyxy: Floats  # (N, 4)
    class_ids: Indices
    areas: Floats  # In COCO they are the areas of the polygons.
    crowd: NDArray[np.bool_]  # marks the regions that hold many objects
    difficult: NDArray[np.bool_]
    label_locations: NDArray[np.object_]  # a `LabelLocation` or None for each box
    location: LabelLocation | None = None  # of the image's record
    any_class: NDArray[np.bool_] | None = None  # marks the crowd regions of every class; their class id is 0

    @classmethod
    def from_boxes(
        cls, path: Path, size_hw: SizeHW, xyxy: Floats, class_ids: Indices, ignore_mask: NDArray[np.bool_]
    ) -> Sample:
        """Return a sample without a label file. The boxes in `ignore_mask` are marked as difficult."""
        crowd = np.zeros_like(ignore_mask)
        label_locations = np.full(len(xyxy), None)
        return cls(path, size_hw, xyxy, class_ids, box_area(xyxy), crowd, ignore_mask, label_locations)

    @classmethod
    def concatenate(cls, samples: Sequence[Sample]) -> Sample:
        """Return a sample with the boxes of all `samples`, which describe one image."""
        columns = zip(*(sample._columns for sample in samples), strict=True)
        return samples[0]._with_columns(map(np.concatenate, columns))

    @property
    def ignore_mask(self) -> NDArray[np.bool_]:
        """The crowd and difficult boxes. A detection of one is neither a true nor a false positive."""
        return self.crowd | self.difficult

    @property
    def valid_mask(self) -> NDArray[np.bool_]:
        """The boxes that a detector must find: those outside `ignore_mask`."""
        return ~(self.crowd | self.difficult)

    @property
    def has_class(self) -> NDArray[np.bool_]:
        """The boxes that belong to one class, unlike a region such as KITTI's `DontCare`."""
        return np.ones(len(self.xyxy), bool) if self.any_class is None else ~self.any_class

    def get_location(self, box_index: int | None = None) -> SourceLocation | None:
        """Return the file and line of the box `box_index`, or of the image's record if that is None."""
        location = self.location if box_index is None else self.label_locations[box_index]
        return resolve_location(location) if location else None

    def select_boxes(self, selection: NDArray[np.bool_] | Indices) -> Sample:
        """Return a sample with the boxes that `selection`, a mask or an index array, selects."""
        return self._with_columns(column[selection] for column in self._columns)

    def remap_class_ids(self, new_ids: Indices) -> Sample:
        """Return a sample in which class `i` is `new_ids[i]`. Boxes whose class becomes -1 are dropped."""
        if self.any_class is None:
            class_ids = new_ids[self.class_ids]
        else:
            class_ids = np.zeros_like(self.class_ids)
            class_ids[self.has_class] = new_ids[self.class_ids[self.has_class]]
        sample = replace(self, class_ids=class_ids)
        keep_mask = class_ids >= 0
        return sample if keep_mask.all() else sample.select_boxes(keep_mask)

    def expand_ignore_regions(self, class_ids: Indices) -> Sample:
        """Return a sample in which each region of any class is a crowd region of each of `class_ids`."""
        if self.any_class is None:
            return self
        regions = self.select_boxes(np.flatnonzero(self.any_class).repeat(len(class_ids)))
        crowds = replace(regions, class_ids=np.tile(class_ids, int(self.any_class.sum())), any_class=None)
        return Sample.concatenate([self.select_boxes(self.has_class), crowds])

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        return (
            self.xyxy,
            self.class_ids,
            self.areas,
            self.crowd,
            self.difficult,
            self.label_locations,
            self.has_class,
        )

    def _with_columns(self, columns: Iterable[np.ndarray]) -> Sample:
        xyxy, class_ids, areas, crowd, difficult, label_locations, has_class = columns
        return Sample(
            self.path,
            self.size_hw,
            xyxy,
            class_ids,
            areas,
            crowd,
            difficult,
            label_locations,
            self.location,
            any_class=None if has_class.all() else ~has_class,
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """The samples of one split, and a record of what reading them corrected or omitted."""

    source: Path  # the first data path, for messages
    samples: Sequence[Sample]
    class_names: tuple[str, ...]
    has_class_names: bool = True  # False if the labels have class ids and no class list
    warning_counts: Counter[str] = field(default_factory=Counter)  # by the keys in `warning_keys`
    label_files: tuple[Path, ...] = ()  # including configs, lists and archives
    unnamed_id_locations: dict[int, LabelLocation] = field(default_factory=dict)  # of each id's first use
    unused_files: dict[Path, str] = field(default_factory=dict)  # each with the reason
    skipped_errors: tuple[str, ...] = ()  # the errors for which `skip_bad` omitted images

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def input_paths(self) -> list[Path]:
        """Every file of the dataset. No output may replace one."""
        return [*self.label_files, *(sample.path for sample in self.samples), *self.unused_files]

    def count_boxes_per_class(self) -> Indices:
        """Return the number of boxes of each class, without crowd and difficult boxes."""
        class_ids = np.concatenate([sample.class_ids[sample.valid_mask] for sample in self.samples])
        return np.bincount(class_ids, minlength=len(self.class_names))

    def format_warnings(self, title: str = "Labels") -> list[str]:
        """Return a line for each warning, each group of unused files and each skipped error."""
        ignored_count = sum(int(sample.ignore_mask.sum()) for sample in self.samples)
        ignored = Counter({"crowd or difficult boxes, which training and evaluation ignore": ignored_count})
        return [
            *(f"{title}: {warning}: {count}" for warning, count in (self.warning_counts + ignored).items()),
            *format_unused_files(self.unused_files),
            *(f"Skipped: {error}" for error in self.skipped_errors),
        ]

    def random_split(self, validation_count: int, seed: int) -> tuple[Dataset, Dataset]:
        """Return a training set, and a validation set of `validation_count` random images.

        The draw is stratified by whether an image has boxes.
        """
        order = np.random.default_rng(seed).permutation(len(self)).tolist()
        order.sort(key=lambda index: not self.samples[index].valid_mask.any())
        indices = [order[step * len(self) // validation_count] for step in range(validation_count)]
        validation_paths = {self.samples[index].path for index in indices}
        training_samples = [sample for sample in self.samples if sample.path not in validation_paths]
        validation_samples = [sample for sample in self.samples if sample.path in validation_paths]
        validation = Dataset(self.source, validation_samples, self.class_names, self.has_class_names)
        return replace(self, samples=training_samples), validation

    def select_classes(self, class_ids: Sequence[int]) -> Dataset:
        """Return a dataset with only the classes `class_ids`, renumbered in that order."""
        new_ids = np.full(len(self.class_names), -1)
        new_ids[list(class_ids)] = range(len(class_ids))
        samples = [sample.remap_class_ids(new_ids) for sample in self.samples]
        class_names = tuple(self.class_names[class_id] for class_id in class_ids)
        return replace(self, samples=samples, class_names=class_names)

    def expand_ignore_regions(self) -> Dataset:
        """Return a dataset in which each region of any class is a crowd region of each class that has boxes.

        Evaluation and the export formats know only crowd regions of one class.
        """
        if all(sample.any_class is None for sample in self.samples):
            return self
        class_ids = np.flatnonzero(self.count_boxes_per_class())
        return replace(self, samples=[sample.expand_ignore_regions(class_ids) for sample in self.samples])

    def prepare_for_evaluation(self, class_names: tuple[str, ...], owner: str) -> Dataset:
        """Return the dataset for evaluating a model with `class_names`. Messages call that model `owner`."""
        return self.map_classes(class_names, owner).expand_ignore_regions()

    def map_classes(self, class_names: tuple[str, ...], owner: str) -> Dataset:
        """Return the dataset with the class ids of `class_names`, whose source messages call `owner`.

        Named classes are matched by name, and the boxes of unmatched ones are dropped. Unnamed ids are kept.
        """
        # An export of unnamed ids lists them as names, because other tools require a class list.
        has_placeholder_names = self.class_names == tuple(map(str, range(len(self.class_names))))
        if not self.has_class_names or (
            has_placeholder_names and set(self.class_names).isdisjoint(class_names)
        ):
            self._require_ids_below(len(class_names), owner)
            return replace(self, class_names=class_names, has_class_names=True)

        new_ids = np.array(match_names(self.class_names, class_names), np.intp)
        box_counts = self.count_boxes_per_class()
        if box_counts.any() and not box_counts[new_ids >= 0].any():
            dataset_names = ", ".join(self.class_names[:_MAX_CLASS_NAMES_SHOWN])
            owner_names = ", ".join(class_names[:_MAX_CLASS_NAMES_SHOWN])
            raise InvalidFileError(
                self.source, f"{owner} has none of its classes ({dataset_names}); it has {owner_names}"
            )
        dropped_counts: Counter[str] = Counter()
        for class_id in np.flatnonzero(new_ids < 0):
            key = warning_keys.UNKNOWN_CLASS.format(owner=owner, class_name=self.class_names[class_id])
            dropped_counts[key] = int(box_counts[class_id])
        return replace(
            self,
            samples=[sample.remap_class_ids(new_ids) for sample in self.samples],
            class_names=class_names,
            warning_counts=self.warning_counts + dropped_counts,
        )

    def _require_ids_below(self, class_count: int, owner: str) -> None:
        max_id = len(self.class_names) - 1
        if max_id >= class_count:
            location = resolve_location(self.unnamed_id_locations.get(max_id, SourceLocation(self.source)))
            raise InvalidFileError(
                replace(location, path=Path(shorten_paths(location.path))),
                f"has class id {max_id}, but {owner} has 0 to {class_count - 1}",
            )


def format_unused_files(unused_files: Mapping[Path, str]) -> list[str]:
    """Return a line for each reason in `unused_files`, with the first few of its paths."""
    paths_by_reason = defaultdict(list)
    for path, reason in unused_files.items():
        paths_by_reason[reason].append(path)
    lines = []
    for reason, paths in paths_by_reason.items():
        line = f"Not used, since {reason}: {', '.join(map(str, paths[:_MAX_PATHS_SHOWN]))}"
        if len(paths) > _MAX_PATHS_SHOWN:
            line += (
                f" and {len(paths) - _MAX_PATHS_SHOWN} more; yolo3 data with `json` lists all {len(paths)}"
            )
        lines.append(shorten_paths(line))
    return lines
