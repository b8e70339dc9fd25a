"""CVAT's own XML, for images and for video."""

import re
import xml.etree.ElementTree as ET
from collections import defaultdict
from collections.abc import Iterator

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.parsers.input_file import InputFile, XmlDocument
from yolo3.datasets.parsers.values import (
    get_ellipse_box,
    get_polygon_box,
    get_rotated_box,
    parse_floats,
    parse_size,
)
from yolo3.datasets.splits import infer_split
from yolo3.errors import SourceLocation

_COORDINATE_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": ("points",),
}
_LABEL_TYPES_WITHOUT_BOX = ("tag", "points", "polyline", "skeleton")


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each `<image>`, and for each frame in which a `<track>` is visible."""
    root = file.xml.root
    if root.tag.lower() != "annotations":
        return None
    records = [*_parse_images(file.xml), *_parse_tracks(file.xml)]
    class_names = (
        label.findtext("name", "").strip()
        for label in root.findall("meta/*/labels/label")
        if label.findtext("type") not in _LABEL_TYPES_WITHOUT_BOX
    )
    return LabelFile(records, tuple(dict.fromkeys(filter(None, class_names))) or None)


def _parse_images(document: XmlDocument) -> Iterator[ImageRecord]:
    for image in document.root.findall("image"):
        image_name = "/".join(filter(None, [image.get("subset"), image.get("name")]))
        yield _create_record(document, image_name, image, list(image))


def _parse_tracks(document: XmlDocument) -> Iterator[ImageRecord]:
    """Yield a record for each frame. A track has a shape per frame, and each frame is a numbered image."""
    shapes_by_image = defaultdict(list)
    for track in document.root.findall("track"):
        subset = track.get("subset", "")
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                shape.set("subset", subset)
                shapes_by_image[f"{subset}/frame_{shape.get('frame', ''):0>6}".lstrip("/")].append(shape)
    for image_name, shapes in sorted(shapes_by_image.items()):
        yield _create_record(document, image_name, shapes[0], shapes)


def _create_record(
    document: XmlDocument, image_name: str, element: ET.Element, shapes: list[ET.Element]
) -> ImageRecord:
    """Return the record of `shapes`. `element`, an `<image>` or a frame's first shape, has the subset."""
    labels = [
        _parse_shape(document.locate(shape), shape) for shape in shapes if shape.tag in _COORDINATE_ATTRIBUTES
    ]
    return ImageRecord(
        document.locate(element),
        image_name,
        labels,
        parse_size(element.get("height"), element.get("width")) if element.tag == "image" else None,
        split=infer_split([element.get("subset", "")]),
        skipped_shape_count=len(shapes) - len(labels),
    )


def _parse_shape(location: SourceLocation, shape: ET.Element) -> Label | InvalidLabel:
    attributes = _COORDINATE_ATTRIBUTES[shape.tag]
    words = [word for attribute in attributes for word in re.split("[,;]", shape.get(attribute, ""))]
    numbers = parse_floats([*words, shape.get("rotation", 0)])
    class_name = shape.get("label", "").strip()
    has_valid_count = len(words) % 2 == 0 if shape.tag == "polygon" else len(words) == 4
    if not class_name or not numbers or not has_valid_count:
        return InvalidLabel(
            location, f"a <{shape.tag}> needs a label, and numbers in {', '.join(attributes)}"
        )
    *coordinates, degrees = numbers
    match shape.tag, coordinates:
        case "box", _ if degrees:
            xyxy = get_rotated_box(coordinates, degrees)
        case "ellipse", [cx, cy, x_radius, y_radius]:
            xyxy = get_ellipse_box(cx, cy, x_radius, y_radius, degrees)
        case "mask", [left, top, width, height]:
            xyxy = left, top, left + width, top + height
        case _:
            xyxy = get_polygon_box(coordinates)
    return Label(location, xyxy, class_name)
