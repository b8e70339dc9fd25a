"""Export a dataset, with copies of its images, in the format of YOLO, VOC, COCO or keras-yolo3."""

import json
import re
import shutil
import xml.etree.ElementTree as ET
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import yaml

from yolo3._util.files import atomic_write_text
from yolo3.datasets.class_lists import VOC_CLASS_LIST, is_class_list_name
from yolo3.datasets.config import HOLDOUT_LISTS
from yolo3.datasets.dataset import Dataset, Sample
from yolo3.datasets.parsers.voc import EDGE_TAGS
from yolo3.datasets.paths import fold_name, is_image_name
from yolo3.datasets.splits import TRAIN, VAL
from yolo3.formats.lists import format_class_names, format_yolo_labels
from yolo3.options import DEFAULT_SHEET_NAME

FORMATS_WITH_IGNORE_FLAGS = ("voc", "coco")  # They can mark a box as difficult or as a crowd.

_HOLDOUT_INTERVAL = 10
# Image lists are split at white space, unquoted and read with either slash. XML forbids the other characters.
_UNPORTABLE_CHARACTERS = re.compile(r"""[\s\\\x00-\x1f\ud800-\udfff\ufeff\ufffe\uffff]+|^["']|["']$""")

type _SamplesByName = dict[str, Sample]  # by the file name of the image's copy


class _LabelWriter(NamedTuple):
    image_directory: str  # a template, relative to the root
    write_labels: Callable[[Path, str, _SamplesByName, tuple[str, ...]], None]


def write_dataset(splits: dict[str, Dataset], directory: Path, format: str) -> None:
    """Create `directory`, and write `splits` to it in `format`, one of `options.LABEL_FORMATS`."""
    writer = _WRITERS[format]
    class_names = next(iter(splits.values())).class_names
    used_stems = {Path(DEFAULT_SHEET_NAME).stem: 1}
    samples_by_split = {}
    for split, dataset in splits.items():
        samples = {
            _allocate_name(sample.path, used_stems): sample
            for sample in dataset.expand_ignore_regions().samples
        }
        image_directory = _ensure_directory(directory / writer.image_directory.format(split=split))
        for name, sample in samples.items():
            shutil.copyfile(sample.path, image_directory / name)
        writer.write_labels(directory, split, samples, class_names)
        samples_by_split[split] = samples
    _write_class_list(directory / "classes.txt", class_names)
    if format == "yolo":
        _write_data_yaml(directory, samples_by_split, class_names)


def write_annotation_file(dataset: Dataset, path: Path) -> None:
    """Write keras-yolo3 annotations with absolute image paths to `path`, and `classes.txt` beside it."""
    rows = (_format_keras_row(str(sample.path.absolute()), sample) for sample in dataset.samples)
    atomic_write_text(path, "".join(rows))
    atomic_write_text(path.with_name("classes.txt"), format_class_names(dataset.class_names))


def _write_yolo_labels(root: Path, split: str, samples: _SamplesByName, class_names: tuple[str, ...]) -> None:
    label_directory = _ensure_directory(root / split / "labels")
    for name, sample in samples.items():
        valid_mask = sample.valid_mask
        rows = format_yolo_labels(sample.xyxy[valid_mask], sample.class_ids[valid_mask], sample.size_hw)
        _write_text((label_directory / name).with_suffix(".txt"), rows)
    _write_class_list(root / split / "classes.txt", class_names)  # for Label Studio
    _write_class_list(label_directory / "classes.txt", class_names)  # for labelImg


def _write_data_yaml(root: Path, splits: dict[str, _SamplesByName], class_names: tuple[str, ...]) -> None:
    """Write `data.yaml`. Ultralytics requires `train` and `val`, and CVAT takes `nc` for a split."""
    fields: dict[str, object] = {TRAIN: [], VAL: []}
    fields |= {split: _WRITERS["yolo"].image_directory.format(split=split) for split in splits}
    if VAL not in splits and len(splits.get(TRAIN, {})) > 1:
        _write_holdout_lists(root, splits[TRAIN])
        fields |= HOLDOUT_LISTS
    fields["names"] = list(class_names)
    # The file is ASCII, because CVAT reads it in the locale's encoding.
    _write_text(root / "data.yaml", yaml.safe_dump(fields, sort_keys=False))


def _write_holdout_lists(root: Path, samples: _SamplesByName) -> None:
    """Divide the training images into two disjoint lists, so that CVAT imports each image once."""
    names = sorted(samples, key=lambda name: not samples[name].valid_mask.any())
    validation_names = set(names[::_HOLDOUT_INTERVAL])
    for split, members in ((TRAIN, set(names) - validation_names), (VAL, validation_names)):
        rows = (f"./{TRAIN}/images/{name}\n" for name in sorted(members))
        _write_text(root / HOLDOUT_LISTS[split], "".join(rows))


def _write_keras_labels(
    root: Path, split: str, samples: _SamplesByName, class_names: tuple[str, ...]
) -> None:
    rows = (_format_keras_row(f"images/{split}/{name}", sample) for name, sample in samples.items())
    _write_text(root / f"{split}.txt", "".join(rows))
    if not any(sample.valid_mask.any() for sample in samples.values()):
        # Such a file reads as a list of unlabeled images. Empty label files mark the images as background.
        for name in samples:
            _write_text((_ensure_directory(root / "labels" / split) / name).with_suffix(".txt"), "")


def _write_voc_labels(root: Path, split: str, samples: _SamplesByName, class_names: tuple[str, ...]) -> None:
    annotation_directory = _ensure_directory(root / "Annotations")
    for name, sample in samples.items():
        annotation = _create_element("annotation", filename=name)
        annotation.append(_create_element("size", width=sample.size_hw[1], height=sample.size_hw[0], depth=3))
        ignore_mask = sample.ignore_mask
        for index, xyxy in enumerate(_round_boxes(sample)):
            flags = {"difficult": int(ignore_mask[index])}
            if sample.crowd[index]:
                flags["iscrowd"] = 1
            element = _create_element("object", name=class_names[sample.class_ids[index]], **flags)
            element.append(_create_element("bndbox", **dict(zip(EDGE_TAGS, xyxy, strict=True))))
            annotation.append(element)
        ET.indent(annotation)
        _write_text(
            (annotation_directory / name).with_suffix(".xml"), ET.tostring(annotation, "unicode") + "\n"
        )
    list_directory = _ensure_directory(root / "ImageSets/Main")
    _write_text(list_directory / f"{split}.txt", "".join(f"{Path(name).stem}\n" for name in samples))
    _write_class_list(root / VOC_CLASS_LIST, class_names)


def _write_coco_labels(root: Path, split: str, samples: _SamplesByName, class_names: tuple[str, ...]) -> None:
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, (name, sample) in enumerate(samples.items(), 1):
        height, width = sample.size_hw
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        ignore_mask = sample.ignore_mask
        for index, (x1, y1, x2, y2) in enumerate(_round_boxes(sample)):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": int(sample.class_ids[index]) + 1,
                "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                "area": round(float(sample.areas[index]), 2),
                "segmentation": [],
                "iscrowd": int(ignore_mask[index]),
            }
            if sample.difficult[index]:
                annotation["difficult"] = 1
            annotations.append(annotation)
    document = {
        "info": {},  # pycocotools requires it, and CVAT requires `licenses` and `segmentation`.
        "licenses": [],
        "images": images,
        "categories": [{"id": category_id, "name": name} for category_id, name in enumerate(class_names, 1)],
        "annotations": annotations,
    }
    _write_text(_ensure_directory(root / "annotations") / f"instances_{split}.json", json.dumps(document))


_WRITERS = {
    # Label Studio lists a flat `images`, and CVAT requires the split's level.
    "yolo": _LabelWriter("{split}/images", _write_yolo_labels),
    "voc": _LabelWriter("JPEGImages", _write_voc_labels),
    "coco": _LabelWriter("images/{split}", _write_coco_labels),
    "keras": _LabelWriter("images/{split}", _write_keras_labels),
}


def _allocate_name(image: Path, used_stems: dict[str, int]) -> str:
    """Return a file name for `image` that is valid in every format, and add its stem to `used_stems`.

    `used_stems` maps each stem to the last number that was appended to it, so no number is tried twice.
    """
    base = _UNPORTABLE_CHARACTERS.sub("_", image.stem.strip()).lstrip(".") or "picture"
    if is_image_name(base):  # `a.jpg.txt` would also be the label file of `a.jpg`.
        base = "_".join(base.rsplit(".", 1))
    stem = base
    number = used_stems.get(fold_name(base), 1)
    while fold_name(stem) in used_stems or is_class_list_name(f"{stem}.txt"):
        number += 1
        stem = f"{base}-{number}"
    used_stems[fold_name(stem)] = 1
    used_stems[fold_name(base)] = number
    # Label Studio skips images with an upper-case suffix.
    return stem + (image.suffix.lower() if is_image_name(image.name) else ".jpg")


def _format_keras_row(image_path: str, sample: Sample) -> str:
    """Return the annotation row of `sample`, without crowd and difficult boxes, which it cannot mark."""
    labels = zip(_round_boxes(sample), sample.class_ids, sample.valid_mask, strict=True)
    boxes = (",".join(map(str, [*xyxy, class_id])) for xyxy, class_id, is_valid in labels if is_valid)
    return " ".join([image_path, *boxes]) + "\n"


def _round_boxes(sample: Sample) -> list[list[float]]:
    """Return the boxes of `sample` to two decimals, with integer coordinates as ints."""
    return [[round(edge, 2) if edge % 1 else int(edge) for edge in xyxy] for xyxy in sample.xyxy.tolist()]


def _create_element(tag: str, **children: object) -> ET.Element:
    element = ET.Element(tag)
    for name, value in children.items():
        ET.SubElement(element, name).text = str(value)
    return element


def _write_class_list(path: Path, class_names: tuple[str, ...]) -> None:
    if class_names:
        _write_text(path, format_class_names(class_names))


def _ensure_directory(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _write_text(path: Path, text: str) -> None:
    path.write_bytes(text.encode(errors="surrogateescape"))
