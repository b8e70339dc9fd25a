"""Pascal VOC: an XML file for each image."""

import xml.etree.ElementTree as ET

from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile
from yolo3.datasets.parsers.input_file import InputFile
from yolo3.datasets.parsers.values import get_rotated_box, parse_floats, parse_size
from yolo3.errors import SourceLocation

EDGE_TAGS = ("xmin", "ymin", "xmax", "ymax")


def parse(file: InputFile) -> LabelFile | None:
    """Return the record of one image, with a label for each `<object>`."""
    root = file.xml.root
    if root.tag.lower() != "annotation":
        return None
    image_name = root.findtext("filename", "").strip()
    labels = [_parse_object(file.xml.locate(element), element) for element in root.findall("object")]
    size_hw = parse_size(root.findtext("size/height"), root.findtext("size/width"))
    return LabelFile(
        [ImageRecord(SourceLocation(file.path, 1), image_name, labels, size_hw)], is_per_image=True
    )


def _parse_object(location: SourceLocation, element: ET.Element) -> Label | InvalidLabel:
    class_name = element.findtext("name", "").strip()
    box_element = element.find("bndbox")
    xyxy = None if box_element is None else parse_floats(map(box_element.findtext, EDGE_TAGS))
    if not class_name or not xyxy:
        return InvalidLabel(
            location, f"an <object> needs a <name>, and a <bndbox> with numbers in {', '.join(EDGE_TAGS)}"
        )
    is_ignored = _is_flag_set(element, "difficult")
    is_crowd = is_ignored and _is_flag_set(element, "iscrowd")
    is_difficult = is_ignored and not is_crowd
    return Label(
        location, get_rotated_box(xyxy, _parse_rotation(element)), class_name, is_crowd, is_difficult
    )


def _parse_rotation(element: ET.Element) -> float:
    """Return the angle of an object in degrees. CVAT stores a rotated box unrotated, with this attribute."""
    if element.find("attributes") is None:  # This is much faster than the path query.
        return 0
    [degrees] = parse_floats([element.findtext("attributes/attribute[name='rotation']/value")]) or [0]
    return degrees


def _is_flag_set(element: ET.Element, tag: str) -> bool:
    return element.findtext(tag, "").strip().lower() in ("1", "true")
