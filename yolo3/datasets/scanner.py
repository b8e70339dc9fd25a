"""`DatasetScanner`: resolve the annotation sources of one data path, and parse them."""

from collections.abc import Iterator
from pathlib import Path

from yolo3.datasets import warning_keys
from yolo3.datasets.annotations import (
    AnnotatedImage,
    AnnotationSource,
    ImageRecord,
    InvalidLabel,
    Label,
    LabelFile,
    NotLabelFileError,
)
from yolo3.datasets.class_lists import ClassList, ClassListResolver
from yolo3.datasets.layouts import build_file_index
from yolo3.datasets.layouts.background import BackgroundFilter
from yolo3.datasets.layouts.file_index import MISSING_IMAGE_HINT
from yolo3.datasets.layouts.sidecars import SidecarResolver
from yolo3.datasets.layouts.split_assignment import SplitAssigner
from yolo3.datasets.layouts.standalone import StandaloneResolver
from yolo3.datasets.parsers import parse_label_file
from yolo3.datasets.parsers.rows import is_image_row, read_first_rows
from yolo3.datasets.paths import ImageDirectory, fold_name
from yolo3.datasets.validation import ValidationReport
from yolo3.errors import InvalidFileError, SourceLocation, Yolo3Error


class DatasetScanner:
    """Yields the annotated images of each split of `data`, and reports why any other file is unused."""

    def __init__(
        self, data: Path, image_directory: ImageDirectory | None, class_list: ClassList | None
    ) -> None:
        """`image_directory` and `class_list` come from the options `images` and `classes`."""
        self.index = build_file_index(data, image_directory)
        self.class_lists = ClassListResolver(
            self.index.root,
            class_list,
            self.index.configs_by_directory,
            self.index.list_fallback_class_lists(),
        )
        self._sidecars = SidecarResolver(self.index)
        self._splits = SplitAssigner(self.index, self._sidecars)
        self._standalone = StandaloneResolver(self.index, self._sidecars, self._splits)
        self._standalone_cache: dict[Path, list[AnnotatedImage]] = {}  # One file can serve several splits.
        self._unreadable_files: dict[Path, str] = {}  # standalone files, each with the reason

    def scan(self, split: str, report: ValidationReport) -> Iterator[AnnotatedImage]:
        """Yield each image of `split` once for each of its records. `report` is complete after the last."""
        standalone_images = set()
        for source in self._standalone.resolve(split):
            label_file = source.label_file
            for annotated in self._parse_standalone(source):
                standalone_images.add(annotated.image)
                if split not in self._splits.get_record_splits(annotated, label_file, report):
                    continue
                if self._standalone.is_unrelated(annotated):
                    report.unused_files[label_file] = (
                        f"there are no images with their names{MISSING_IMAGE_HINT}"
                    )
                else:
                    yield annotated

        for error in self._splits.list_missing_images(split):
            yield _wrap_error(None, error)

        images = self._splits.list_images(split, report)
        background = BackgroundFilter(
            self.index,
            self._sidecars,
            self._standalone,
            self._splits,
            images,
            has_unreadable_files=bool(self._unreadable_files),
        )
        for image in images:
            if annotated_images := self._parse_sidecars(self._sidecars.resolve(image), report):
                yield from annotated_images
            elif image in standalone_images:
                continue
            elif reason := background.find_exclusion_reason(image):
                report.unused_files[image] = reason
            else:
                report.warning_counts[warning_keys.BACKGROUND_IMAGES] += 1
                yield AnnotatedImage(image, ImageRecord(None, "", []))
        self._report_files(report)

    def has_label_files(self) -> bool:
        """Return whether any file holds labels, whether or not their images are found."""
        return bool(self._sidecars.files_by_image) or any(
            map(self._parse_standalone, self._standalone.resolve())
        )

    def has_images(self) -> bool:
        """Return whether there is any image in the data, or at a path that its label files give."""
        sources = self._standalone.resolve()
        annotated_images = (annotated for source in sources for annotated in self._parse_standalone(source))
        return bool(self.index.images) or any(annotated.image for annotated in annotated_images)

    def read_config_class_names(self) -> tuple[str, ...] | None:
        """Return the class names of the config at the data's root, which sets their order."""
        for config in self.index.configs_by_directory.values():
            if config.path.parent == self.index.root:
                return config.read_class_names()
        return None

    def _parse_sidecars(
        self, sources: list[AnnotationSource], report: ValidationReport
    ) -> list[AnnotatedImage]:
        """Return the records in `sources`, which belong to one image.

        A file in an unsupported format is an error, unless another file labels the image.
        """
        annotated_images = []
        unsupported_files = {}
        for source in sources:
            label_file = source.label_file
            report.label_files.append(label_file)
            try:
                content = self._parse_file(label_file, is_sidecar=True)
            except NotLabelFileError as error:
                if error.format_name or label_file.suffix.lower() == ".txt":  # Other files are metadata.
                    unsupported_files[label_file] = _describe_unsupported_format(error)
                continue
            except Yolo3Error as error:
                annotated_images.append(_wrap_error(source.image, InvalidLabel.from_error(error)))
                continue
            sibling_names = [fold_name(sibling.name) for sibling in source.sibling_images]
            for record in content.records:
                if not sibling_names or fold_name(record.image_name) not in sibling_names:
                    class_names = self._find_class_names(label_file, content, record)
                    annotated_images.append(AnnotatedImage(source.image, record, label_file, class_names))
        if annotated_images:
            report.unused_files |= unsupported_files
            return annotated_images
        return [
            _wrap_error(sources[0].image, InvalidLabel(SourceLocation(label_file, 1), cause))
            for label_file, cause in unsupported_files.items()
        ]

    def _parse_standalone(self, source: AnnotationSource) -> list[AnnotatedImage]:
        """Return the records of `source`. A file that holds no labels is an error only if it is explicit."""
        label_file = source.label_file
        if label_file in self._standalone_cache:
            return self._standalone_cache[label_file]
        annotated_images = []
        try:
            annotated_images = self._read_standalone(label_file)
        except NotLabelFileError as error:
            if source.is_explicit:
                raise InvalidFileError(label_file, _describe_unsupported_format(error)) from None
            if error.format_name:
                self._unreadable_files[label_file] = _describe_unsupported_format(error)
        except Yolo3Error as error:
            if source.is_explicit:
                raise
            # An unreadable text file that names no image may belong to any program.
            if label_file.suffix.lower() != ".txt" or any(map(is_image_row, read_first_rows(label_file))):
                annotated_images = [_wrap_error(None, InvalidLabel.from_error(error))]
                self._unreadable_files[label_file] = "it is malformed"
        self._standalone_cache[label_file] = annotated_images
        return annotated_images

    def _read_standalone(self, label_file: Path) -> list[AnnotatedImage]:
        content = self._parse_file(label_file, is_sidecar=False)
        annotated_images = self._standalone.locate_images(label_file, content)
        for index, (image, record, _, _) in enumerate(annotated_images):
            if image:
                class_names = self._find_class_names(label_file, content, record)
                annotated_images[index] = AnnotatedImage(image, record, label_file, class_names)
        return annotated_images

    def _parse_file(self, label_file: Path, *, is_sidecar: bool) -> LabelFile:
        is_text = label_file.suffix.lower() == ".txt"
        config = self.class_lists.find_nearest_config(label_file.parent) if is_text else None
        keypoint_value_count = config.keypoint_value_count if config else None
        return parse_label_file(label_file, keypoint_value_count=keypoint_value_count, is_sidecar=is_sidecar)

    def _find_class_names(
        self, label_file: Path, content: LabelFile, record: ImageRecord
    ) -> tuple[str, ...] | None:
        """Return the class list that applies to `record`, which is part of `content`."""
        if any(isinstance(label, Label) and isinstance(label.category, int) for label in record.labels):
            return self.class_lists.find_class_names(label_file.parent)
        if label_file.suffix == ".xml" and content.is_per_image:
            return self.class_lists.read_voc_class_names(label_file.parent)
        return content.class_names

    def _report_files(self, report: ValidationReport) -> None:
        """Add the files that belong to no single image to `report`, as used or unused."""
        report.unused_files |= dict.fromkeys(
            self._sidecars.superseded_files, "nearer files label the same images"
        )
        report.unused_files |= self._unreadable_files
        report.unused_files |= dict.fromkeys(
            self.index.archives, "a zip archive beside other data must be passed as a data path"
        )
        class_list_paths = [class_list.path for class_list in self.class_lists.used_lists]
        report.label_files += [*self.index.split_files, *self._standalone_cache, *class_list_paths]


def _wrap_error(image: Path | None, error: InvalidLabel) -> AnnotatedImage:
    return AnnotatedImage(image, ImageRecord(error.location, "", [error]))


def _describe_unsupported_format(error: NotLabelFileError) -> str:
    format_name = error.format_name or "unknown"
    return f"the label format ({format_name}) is not supported; export the labels as YOLO, VOC or COCO"
