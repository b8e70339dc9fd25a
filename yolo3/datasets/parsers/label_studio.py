"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image's width and height."""

import base64
import math
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from yolo3.arrays import SizeHW
from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile, NotLabelFileError
from yolo3.datasets.locations import JsonRecordLocation
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.values import (
    get_centered_box,
    get_ellipse_box,
    get_polygon_box,
    get_rotated_box,
    parse_floats,
    parse_size,
)
from yolo3.datasets.paths import is_image_name

type _JsonObject = dict[str, Any]

_SIZE_KEYS = ("original_height", "original_width")
_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")
_GEOMETRY_KEYS = {"x", "points", "rle", "imageDataURL", "vertices"}


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each annotated task. Predictions, drafts and skipped tasks are not labels."""
    tasks = file.json
    if not isinstance(tasks, list) or not any(map(_is_task, tasks)):
        return None
    records: dict[object, ImageRecord] = {}
    has_regions = False
    for index, task in enumerate(tasks):
        location = JsonRecordLocation(file.path, "", index)
        try:
            regions = _get_regions(task)
            if regions is not None:
                has_regions |= bool(regions)
                # JSON-MIN repeats a task for each of its annotations, the newest first.
                task_key = str(task["id"]) if "id" in task else location
                records.setdefault(task_key, _parse_task(location, task, regions))
        except ValueError as error:
            records[location] = ImageRecord.from_error(location, str(error))
            has_regions = True
    if not has_regions:
        raise NotLabelFileError("Label Studio JSON without annotated regions")
    return LabelFile(records.values())


def _is_task(task: Any) -> bool:
    return isinstance(task, dict) and (_is_full_task(task) or "annotation_id" in task)


def _is_full_task(task: _JsonObject) -> bool:
    return isinstance(task.get("data"), dict) and not task.keys().isdisjoint({"annotations", "completions"})


def _get_regions(task: Any) -> list[_JsonObject] | None:
    """Return the regions of `task` with their image size, or None if nobody has annotated it."""
    if not isinstance(task, dict):
        raise ValueError("a task must be an object")
    if "data" in task:
        annotation = _select_annotation(task.get("annotations", task.get("completions", [])))
        return None if annotation is None else _merge_results(annotation.get("result", []))
    if not task.get("annotation_id"):
        return None
    items = (item for value in task.values() if isinstance(value, list) for item in value)
    return [item for item in items if isinstance(item, dict) and _GEOMETRY_KEYS & item.keys()]


def _select_annotation(annotations: Any) -> _JsonObject | None:
    """Return the ground-truth annotation, or else the most recently updated one."""
    submitted = [
        annotation
        for annotation in _require_objects(annotations, "annotations")
        if not annotation.get("was_cancelled") and not annotation.get("skipped")
    ]

    def get_priority(annotation: _JsonObject) -> tuple[bool, str]:
        timestamp = annotation.get("updated_at") or annotation.get("created_at") or ""
        return bool(annotation.get("ground_truth")), str(timestamp)

    return max(reversed(submitted), key=get_priority, default=None)


def _merge_results(results: Any) -> list[_JsonObject]:
    """Return one object for each region. A shape and its class may be separate results with the same id."""
    regions: dict[tuple[str, str], _JsonObject] = {}
    for index, result in enumerate(_require_objects(results, "result")):
        value = result.get("value", {})  # A relation between regions has none.
        if not isinstance(value, dict):
            raise ValueError(f"the value of result[{index}] must be an object")
        if "item_index" in result:
            raise ValueError("tasks with several images are not supported")
        geometry = str([value.get(key) for key in ("x", "y", "width", "height", "points")])
        region = regions.setdefault((str(result.get("id", index)), geometry), {})
        region |= value | {key: result[key] for key in _SIZE_KEYS if key in result}
    return [region for region in regions.values() if _GEOMETRY_KEYS & region.keys()]


def _require_objects(value: Any, name: str) -> list[_JsonObject]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{name} must be a list of objects")
    return value


def _parse_task(location: JsonRecordLocation, task: _JsonObject, regions: list[_JsonObject]) -> ImageRecord:
    sizes = (parse_size(*map(region.get, _SIZE_KEYS)) for region in regions)
    size_hw = next(filter(None, sizes), None)
    shapes = [region for region in regions if not _is_keypoint(region)]
    labels = [label for shape in shapes for label in _parse_region(location, shape, size_hw)]
    image_name = _get_image_path(task.get("data", task))
    return ImageRecord(
        location,
        image_name,
        labels,
        size_hw,
        is_normalized=True,
        skipped_shape_count=len(regions) - len(shapes),
    )


def _is_keypoint(region: _JsonObject) -> bool:
    return "x" in region and region.keys().isdisjoint({"height", "radiusX", "rectanglelabels"})


def _get_image_path(data: Any) -> str:
    """Return the path of the image in `data`, a task's fields, whose names the project's owner chooses."""
    fields = data if isinstance(data, dict) else {}
    paths = {key: _get_url_path(value) for key, value in fields.items() if isinstance(value, str)}
    if path := paths.get("image") or next(filter(is_image_name, paths.values()), None):
        return path
    raise ValueError("the task's data has no image path or URL")


def _get_url_path(url: str) -> str:
    """Return the file path in `url`, without its host, credentials or signature."""
    if "://" not in url and not url.startswith("/"):
        return url
    with suppress(ValueError):
        parts = urlsplit(url, allow_fragments=False)
        query = parse_qs(parts.query.replace("+", "%2B"))
        if "fileuri" in query:  # cloud storage
            return urlsplit(base64.urlsafe_b64decode(query["fileuri"][0]).decode()).path
        return (query.get("d") or query.get("filepath") or [parts.path])[0]  # local storage, or an upload
    return ""


def _parse_region(
    location: JsonRecordLocation, region: _JsonObject, size_hw: SizeHW | None
) -> list[Label | InvalidLabel]:
    """Return a label for each class of `region`."""
    try:
        box = _get_box(region, size_hw)
    except ValueError as error:
        return [InvalidLabel(location, str(error))]
    names = next(filter(None, map(region.get, _CLASS_KEYS)), None)
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        return [InvalidLabel(location, "a region has no class name")]
    return [Label(location, box, name) for name in names]


def _get_box(region: _JsonObject, size_hw: SizeHW | None) -> tuple[float, ...]:
    """Return the box that encloses `region`, in fractions of the image."""
    if "points" in region:
        points = region["points"] if isinstance(region["points"], list) else []
        pairs = [parse_floats(point) or [] for point in points]
        if not pairs or any(len(pair) != 2 for pair in pairs):
            raise ValueError("a polygon's points must be pairs of numbers")
        return get_polygon_box([value / 100 for pair in pairs for value in pair])
    if "x" not in region:
        raise ValueError("brush and vector regions are not supported; use rectangles, polygons or ellipses")
    keys = ("x", "y", "radiusX", "radiusY") if "radiusX" in region else ("x", "y", "width", "height")
    values = parse_floats([*map(region.get, keys), region.get("rotation") or 0])
    if not values:
        raise ValueError(f"a region needs numbers in {', '.join(keys)} and rotation")
    *percentages, degrees = values
    if degrees and not size_hw:
        raise ValueError("a rotated region needs original_width and original_height")
    # The two axes have different units, so the rotation is applied in pixels.
    scales = (size_hw or (1, 1))[::-1] * 2
    x, y, x_size, y_size = (value / 100 * scale for value, scale in zip(percentages, scales, strict=True))
    if "radiusX" in region:
        box = get_ellipse_box(x, y, x_size, y_size, degrees)
    else:  # A rectangle rotates clockwise around (x, y), its top left corner.
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        center = x + (x_size * cos - y_size * sin) / 2, y + (x_size * sin + y_size * cos) / 2
        box = get_rotated_box(get_centered_box(*center, abs(x_size), abs(y_size)), degrees)
    return tuple(edge / scale for edge, scale in zip(box, scales, strict=True))
