"""CSV with a row for each box: TensorFlow's, RetinaNet's, and any whose header names the same columns."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from yolo3._util.files import read_lines
from yolo3.datasets.annotations import ImageRecord, InvalidLabel, Label, LabelFile, NotLabelFileError
from yolo3.datasets.parsers.input_file import MAX_LABEL_FILE_BYTES, InputFile
from yolo3.datasets.parsers.values import parse_floats, parse_size
from yolo3.datasets.paths import is_image_name
from yolo3.datasets.splits import parse_split_name
from yolo3.errors import InvalidFileError, SourceLocation

# The header names of each column, in lower case and without separators, in order of precedence.
_HEADER_NAMES = {
    "image": "filename file imagename imagepath filepath image path img imageid name",
    "class": "class classname label labelname labels category classes name",
    "xmin": "xmin x1 left xtl bboxx",
    "ymin": "ymin y1 top ytl bboxy",
    "xmax": "xmax x2 right xbr bboxwidth",
    "ymax": "ymax y2 bottom ybr bboxheight",
    "width": "imagewidth width",
    "height": "imageheight height",
    "split": "split subset set",
}
_EDGE_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
_MAX_PREAMBLE_ROWS = 10  # Rows such as a title may precede the header.
_UNSUPPORTED_FORMATS_BY_HEADER = {"isgroupof": "Open Images CSV", "regionshapeattributes": "VIA CSV"}


class _TableSchema(NamedTuple):
    column_indices: dict[str, int]
    header: list[str] | None = None
    is_xywh: bool = False  # "xmax" and "ymax" hold the box's size, as makesense writes it.


_RETINANET_SCHEMA = _TableSchema({"image": 0, "xmin": 1, "ymin": 2, "xmax": 3, "ymax": 4, "class": 5})


def parse(file: InputFile) -> LabelFile | None:
    """Return a record for each image in the table. A text file is accepted only in RetinaNet's form."""
    is_table = file.path.suffix.lower() in (".csv", ".tsv")
    if not is_table and (file.is_sidecar or not any(map(_is_retinanet_row, file.first_rows))):
        return None
    lines = read_lines(file.path, limit=MAX_LABEL_FILE_BYTES, strip=False)
    head = "\n".join(lines[:_MAX_PREAMBLE_ROWS])
    # Commas come last, since decimal commas may outnumber the semicolons.
    delimiter = next((mark for mark in "\t;" if head.count(mark) >= len(_EDGE_COLUMNS)), ",")
    records = _parse_table(file.path, lines, delimiter)
    for header_name, format_name in _UNSUPPORTED_FORMATS_BY_HEADER.items():
        if header_name in _normalize_header(head):
            raise NotLabelFileError(format_name)
    if records is not None:
        return LabelFile(records)
    if any(map(is_image_name, re.split(r'[,;\t\n"]', head))):
        raise NotLabelFileError("CSV without the columns filename, class, xmin, ymin, xmax and ymax")
    raise NotLabelFileError


def _is_retinanet_row(line: str) -> bool:
    return line.count(",") == 5 and is_image_name(line.partition(",")[0])


def _parse_table(path: Path, lines: list[str], delimiter: str) -> list[ImageRecord] | None:
    """Return the records in `lines`, or None if the table lacks the required columns."""
    reader = csv.reader(lines, delimiter=delimiter)
    records_by_name: dict[str, ImageRecord] = {}
    schema = None
    try:
        for raw_row in reader:
            row = [cell.strip() for cell in raw_row]
            if not any(row):
                continue
            if not schema:
                schema = _RETINANET_SCHEMA if _is_retinanet_row(",".join(row)) else _parse_header(row)
                if not schema and reader.line_num > _MAX_PREAMBLE_ROWS:
                    break
            if schema and row != schema.header:  # The header repeats where files were concatenated.
                _add_row(records_by_name, SourceLocation(path, reader.line_num), row, schema)
    except csv.Error as error:
        raise InvalidFileError(SourceLocation(path, reader.line_num), f"not valid CSV: {error}") from None
    return list(records_by_name.values()) if schema else None


def _normalize_header(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _parse_header(row: list[str]) -> _TableSchema | None:
    """Return the schema that `row` declares, or None if it lacks a required column."""
    unclaimed_names = list(map(_normalize_header, row))
    column_indices = {}
    for column, header_names in _HEADER_NAMES.items():
        if name := next((name for name in header_names.split() if name in unclaimed_names), None):
            column_indices[column] = unclaimed_names.index(name)
            unclaimed_names[column_indices[column]] = ""
    if not column_indices.keys() >= _RETINANET_SCHEMA.column_indices.keys():
        return None
    is_xywh = _normalize_header(row[column_indices["xmax"]]) == "bboxwidth"
    return _TableSchema(column_indices, row, is_xywh)


def _add_row(
    records_by_name: dict[str, ImageRecord], location: SourceLocation, row: list[str], schema: _TableSchema
) -> None:
    cells = {
        column: row[index] if index < len(row) else "" for column, index in schema.column_indices.items()
    }
    split = parse_split_name(cells["split"]) if "split" in cells else None
    image_name = cells["image"]
    if split and "/" not in image_name:
        image_name = f"{cells['split']}/{image_name}"
    if image_name not in records_by_name:
        size_hw = parse_size(cells.get("height"), cells.get("width"))
        records_by_name[image_name] = ImageRecord(location, image_name, [], size_hw, split=split)
    labels = records_by_name[image_name].labels
    class_name = cells["class"]
    edges = [cells[column].replace(",", ".") for column in _EDGE_COLUMNS]
    box = parse_floats(edges)
    if class_name and box:
        if schema.is_xywh:
            box[2:] = box[0] + box[2], box[1] + box[3]
        labels.append(Label(location, box, class_name))
    elif class_name or any(edges):  # A row with neither declares an image without objects.
        labels.append(
            InvalidLabel(location, f"a row needs a class, and numbers in {', '.join(_EDGE_COLUMNS)}")
        )
