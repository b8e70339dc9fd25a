"""COCO's JSON."""

from pathlib import Path
from typing import Any

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.locations import JsonRecordLocation, resolve_location
from yolo3.datasets.parsers.input_file import InputFile, SegmentationType
from yolo3.datasets.parsers.values import get_rotated_box, parse_floats, parse_size
from yolo3.errors import InvalidFileError

type _JsonObject = dict[str, Any]


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each of the file's `images`, and its `categories` in the order of their ids."""
    match file.json:
        case {"images": _, "annotations": _, "categories": _} | {"annotations": [{"bbox": _}, *_]}:
            return _parse_document(file.path, file.json)
    return None


def _parse_document(path: Path, document: _JsonObject) -> LabelFile:
    categories = _require_list(path, document, "categories", "id", "name")
    categories.sort(key=lambda category: parse_floats([category["id"]]) or [])
    names_by_id = _parse_categories(path, categories)
    records_by_id = _parse_images(path, _require_list(path, document, "images", "id", "file_name"))
    annotations = _require_list(path, document, "annotations", "image_id", "category_id")
    orphan_records = []
    used_category_ids = set()
    for index, annotation in enumerate(annotations):
        annotations[index] = None  # This frees its memory.
        location = JsonRecordLocation(path, "annotations", index)
        used_category_ids.add(str(annotation["category_id"]))
        if record := records_by_id.get(str(annotation["image_id"])):
            record.labels.append(_parse_annotation(location, annotation, names_by_id))
        else:
            cause = f"image_id {annotation['image_id']} is not among the images"
            orphan_records.append(ImageRecord.from_error(location, cause))
    # Roboflow lists the parent of its classes as one more category.
    parent_names = {
        str(category["supercategory"])
        for category in categories
        if category.get("supercategory") not in (None, category["name"])
    }
    class_names = (
        name
        for category_id, name in names_by_id.items()
        if category_id in used_category_ids or name not in parent_names
    )
    return LabelFile([*records_by_id.values(), *orphan_records], tuple(dict.fromkeys(class_names)))


def _parse_categories(path: Path, categories: list[_JsonObject]) -> dict[str, str]:
    names_by_id = {str(category["id"]): str(category["name"]) for category in categories}
    for index, category in enumerate(categories):
        if names_by_id[str(category["id"])] != str(category["name"]):
            location = resolve_location(JsonRecordLocation(path, "categories", index))
            raise InvalidFileError(location, "another category has this id")
    return names_by_id


def _parse_images(path: Path, images: list[_JsonObject]) -> dict[str, ImageRecord]:
    """Return a record without labels for each of `images`, by its id."""
    records_by_id = {}
    for index, image in enumerate(images):
        location = JsonRecordLocation(path, "images", index)
        if str(image["id"]) in records_by_id:
            raise InvalidFileError(
                resolve_location(location), "another image has this id, so their boxes are ambiguous"
            )
        size_hw = parse_size(image.get("height"), image.get("width"))
        records_by_id[str(image["id"])] = ImageRecord(location, str(image["file_name"]), [], size_hw)
    return records_by_id


def _parse_annotation(
    location: JsonRecordLocation, annotation: _JsonObject, names_by_id: dict[str, str]
) -> Label | InvalidLabel:
    class_name = names_by_id.get(str(annotation["category_id"]))
    if class_name is None:
        return InvalidLabel(location, f"category_id {annotation['category_id']} is not among the categories")
    xywh = parse_floats(annotation.get("bbox", ()))
    if not xywh or len(xywh) != 4:
        return InvalidLabel(location, "bbox must be four numbers: x, y, width, height")
    x, y, width, height = xywh
    xyxy: tuple[float, ...] = (x, y, x + width, y + height)
    [area] = parse_floats([annotation.get("area")]) or [0]
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    segmentation = annotation.get("segmentation")
    # CVAT stores a rotated box unrotated. The box of any other shape is final.
    if segmentation is None and "rotation" in attributes:
        [degrees] = parse_floats([attributes["rotation"]]) or [0]
        xyxy = get_rotated_box(xyxy, degrees)
    # CVAT sets iscrowd on every mask to declare its encoding, and gives every shape the attribute "occluded".
    is_cvat_mask = segmentation is SegmentationType.MASK and "occluded" in attributes
    is_ignored = annotation.get("iscrowd") in (1, "1") and not is_cvat_mask
    is_difficult = is_ignored and annotation.get("difficult") == 1
    is_crowd = is_ignored and not is_difficult
    return Label(location, xyxy, class_name, is_crowd, is_difficult, area)


def _require_list(path: Path, document: _JsonObject, list_key: str, *required_keys: str) -> list[Any]:
    """Return `document[list_key]`, which must be a list of objects that have all `required_keys`."""
    records = document.get(list_key)
    if not isinstance(records, list):
        raise InvalidFileError(path, f"a COCO file must have a list called {list_key!r}")
    for index, record in enumerate(records):
        for key in required_keys:
            if not isinstance(record, dict) or record.get(key) is None:
                raise InvalidFileError(
                    resolve_location(JsonRecordLocation(path, list_key, index)), f"has no {key!r}"
                )
    return records
