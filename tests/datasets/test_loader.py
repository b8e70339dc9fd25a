"""Reading one dataset in five formats: equivalent spellings, invalid labels, and corrections."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.support import labels
from tests.support.label_exports import (
    get_annotations,
    make_annotations,
    read_annotations,
    read_errors,
    read_warnings,
    write_export,
    write_file,
    write_yolo,
)
from tests.support.labels import ANNOTATIONS, DATASET_WRITERS, replace_text
from yolo3 import Yolo3Error
from yolo3.datasets import read_dataset, warning_keys
from yolo3.datasets.validation import InvalidLabelsError
from yolo3.datasets.writers import write_annotation_file
from yolo3.errors import InvalidFileError, SourceLocation

KERAS = "plain/train.txt"
VOC = "voc/Annotations/b.xml"
COCO = "coco/annotations/instances_val2017.json"
YOLO = "yolo/labels/b.txt"
YAML = "described/data.yaml"
WRITERS_BY_FILE = dict(zip([KERAS, VOC, COCO, YOLO, YAML], DATASET_WRITERS, strict=True))


def write_edited_dataset(file, old, new):
    """Write the dataset that has `file`, replace `old` in that file, and return the data path."""
    data = WRITERS_BY_FILE[file]()
    replace_text(file, old, new)
    return data


@pytest.mark.parametrize("write_dataset", DATASET_WRITERS)
def test_every_format_reads_as_the_same_dataset(write_dataset):
    assert get_annotations(read_dataset(write_dataset())) == ANNOTATIONS


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        *[(file, "\n", "\r\n") for file in (KERAS, VOC, YOLO, YAML)],
        *[(file, "\n", " \n\n") for file in (KERAS, YOLO, YAML)],
        (KERAS, "pictures/a", "\ufeffpictures/a"),
        (KERAS, "png ", "png\t"),
        (KERAS, ",", ", "),
        (KERAS, "pictures/", "pictures\\"),
        (KERAS, "pictures/", "plain/pictures/"),
        (KERAS, "pictures/a 1.png", '"pictures/a 1.png"'),
        (VOC, "<width>128</width><height>64", "<width>0</width><height>0"),
        (VOC, "<annotation>", "\ufeff<annotation>"),
        (COCO, '{"images"', '\ufeff{"images"'),
        (YOLO, " ", "\t"),
        (YOLO, "1 0.078125 0.078125 0.15625 0.15625", "1 0 0 0.15625 0 0.1 0.15625"),
        (YAML, "images/", "../images/"),
        (YAML, "\n  0: red\n  1: green\n  2: blue", " [red, green, blue]\nnc: 3"),
    ],
)
def test_accepts_equivalent_syntax(file, old, new):
    assert get_annotations(read_dataset(write_edited_dataset(file, old, new))) == ANNOTATIONS


@pytest.mark.parametrize(
    ("file", "old", "new", "expected_location", "expected_phrases"),
    [
        (KERAS, "0,0,20,10,1", "0,0,20,10,3", f"{KERAS}:2", ["class id 3", "0 to 2", "count from 1"]),
        (KERAS, "0,0,20,10,1", "20,0,0,10,1", f"{KERAS}:2", ["20,0,0,10", "swapped"]),
        (KERAS, "0,0,20,10,1", "0.1,0.2,0.5,0.6,1", f"{KERAS}:2", ["are they fractions"]),
        (KERAS, "0,0,20,10,1", "200,0,300,10,1", f"{KERAS}:2", ["outside", "128x64"]),
        (KERAS, "0,0,20,10,1", "0,0,20,nan,1", f"{KERAS}:2", ["'0,0,20,nan,1'"]),
        (KERAS, "0,0,20,10,1", "0,0,20,10,cat", f"{KERAS}:2", ["'0,0,20,10,cat'"]),
        (KERAS, "b.png", "c.png", f"{KERAS}:2", ["c.png: no such file", "`images`"]),
        (VOC, "<xmax>20</xmax>", "", f"{VOC}:3", ["<object>", "xmax"]),
        (VOC, "</annotation>", "", f"{VOC}:4", ["not valid XML"]),
        (VOC, "<annotation>", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>', f"{VOC}:1", ["entities"]),
        (VOC, "<width>128", "<width>256", f"{VOC}:1", ["256x64", "128x64", "resized"]),
        (COCO, '"category_id": 17', '"category_id": 1', f"{COCO}:1: annotations[3]", ["category_id 1"]),
        (COCO, '"bbox"', '"box"', f"{COCO}:1: annotations[0]", ["bbox"]),
        (YOLO, "0.15625 0.15625", "20 10", f"{YOLO}:2", ["are they pixels"]),
        (YOLO, "0.15625 0.15625", "0.15625", f"{YOLO}:2", ["class cx cy w h"]),
        (YAML, "  2: blue\n", "", "described/labels/train/a 1.txt:2", ["class id 2"]),
    ],
)
def test_invalid_label_has_its_location_and_cause(file, old, new, expected_location, expected_phrases):
    (location, cause), *_ = read_errors(write_edited_dataset(file, old, new))
    assert location == expected_location
    assert all(phrase in cause for phrase in expected_phrases)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected_line", "expected_phrase"),
    [
        (COCO, '"images":', '"images"', 1, "not valid JSON"),
        (YAML, "images/train", "gone", 1, "gone: no such file"),
        (YAML, "  1: green", " 1: green", 5, "not valid YAML"),
    ],
)
def test_invalid_data_file_has_its_location_and_cause(file, old, new, expected_line, expected_phrase):
    with pytest.raises(InvalidFileError) as error:
        read_dataset(write_edited_dataset(file, old, new))
    assert error.value.location == SourceLocation(Path(file).absolute(), expected_line)
    assert expected_phrase in error.value.cause
    assert str(error.value).startswith(f"{file}:{expected_line}: ")


def test_reports_all_errors_together():
    with pytest.raises(InvalidLabelsError) as raised:
        read_dataset(write_edited_dataset(KERAS, ".png", "x.png"))
    assert [error.location.line for error in raised.value.errors] == [1, 2, 3]
    heading, *lines = str(raised.value).splitlines()
    assert heading.startswith("3 ")
    assert [line.split()[0] for line in lines] == [f"{KERAS}:{number}:" for number in (1, 2, 3)]


def test_rejects_missing_and_truncated_images():
    root = labels.write_yolo_dataset()
    (root / "images/b.png").unlink()
    truncated_image = root / "images/empty.png"
    truncated_image.write_bytes(truncated_image.read_bytes()[:60])
    (missing_location, missing_cause), (truncated_location, _) = read_errors(root)
    assert missing_location == f"{YOLO}:1"
    assert "no image" in missing_cause
    assert truncated_location == str(truncated_image)


@pytest.fixture
def _two_invalid_images():
    write_export(write_yolo, "d", make_annotations("p", 4))
    Path("d/p1.png").write_bytes(Path("d/p1.png").read_bytes()[:200])
    replace_text("d/p2.txt", "0 0", "7 0")


@pytest.mark.usefixtures("_two_invalid_images")
class TestSkipBad:
    def test_error_suggests_the_option(self):
        (image_location, _), (label_location, label_cause) = read_errors("d")
        assert (image_location, label_location) == ("d/p1.png", "d/p2.txt:1")
        assert "class id 7" in label_cause
        with pytest.raises(InvalidLabelsError, match="`skip_bad`"):
            read_dataset("d")

    def test_omits_and_lists_the_invalid_images(self):
        assert list(read_annotations("d", skip_bad=True)["train"]) == ["p0", "p3"]
        assert read_warnings("d", skip_bad=True).count("Skipped: d/p") == 2


def test_counts_clipped_and_dropped_boxes():
    dataset = read_dataset(write_edited_dataset(KERAS, "0,0,20,10,1", "-3,0,20,10,1 5,5,5,9,1"))
    assert get_annotations(dataset) == ANNOTATIONS
    assert dataset.warning_counts == {warning_keys.CLIPPED_BOXES: 1, warning_keys.EMPTY_BOXES: 1}


def test_counts_reoriented_images():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 100)).save("a.jpg", exif=exif)
    dataset = read_dataset(write_file("train.txt", "a.jpg 60,10,90,150,0"))
    assert dataset.warning_counts == {warning_keys.REORIENTED_IMAGES: 1}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected_count"),
    [(VOC, "<difficult>0", "<difficult>1", 2), (COCO, '"iscrowd": 0', '"iscrowd": 1', 0)],
)
def test_difficult_and_crowd_boxes_are_kept_but_not_counted(file, old, new, expected_count):
    dataset = read_dataset(write_edited_dataset(file, old, new))
    assert get_annotations(dataset) == ANNOTATIONS
    assert dataset.count_boxes_per_class().sum() == expected_count


@pytest.mark.parametrize("file", [KERAS, VOC, COCO, YOLO])
def test_images_option_locates_moved_images(file):
    data = WRITERS_BY_FILE[file]()
    shutil.move(next(Path().rglob("b.png")).parent, "moved")
    assert get_annotations(read_dataset(data, images="moved")) == ANNOTATIONS


def test_reads_darknet_image_list():
    labels.write_yolo_dataset()
    image_list = write_file("yolo/train.txt", "".join(f"images/{stem}.png\n" for stem in ANNOTATIONS))
    assert get_annotations(read_dataset(image_list)) == ANNOTATIONS


def test_written_annotation_file_reads_back():
    write_annotation_file(read_dataset(labels.write_coco_dataset()), Path("out/val.txt"))
    assert get_annotations(read_dataset("out/val.txt")) == ANNOTATIONS


@pytest.mark.parametrize("file", WRITERS_BY_FILE)
def test_corrupt_file_gives_valid_boxes_or_a_yolo3_error(file):
    data = WRITERS_BY_FILE[file]()
    text = Path(file).read_text()

    @given(st.integers(0, len(text)), st.integers(0, 9), st.text('0-.,e9 \n"[]{}<>:/\\é\0', max_size=4))
    def check_edit(start, length, replacement):
        Path(file).write_text(text[:start] + replacement + text[start + length :])
        try:
            samples = read_dataset(data).samples
        except Yolo3Error:
            return
        for sample in samples:
            assert all(0 <= x1 < x2 <= 128 and 0 <= y1 < y2 <= 64 for x1, y1, x2, y2 in sample.xyxy)

    check_edit()


spans = st.lists(st.integers(8, 256), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.tuples(spans, spans).map(lambda xy: [xy[0][0] / 2, xy[1][0] / 4, xy[0][1] / 2, xy[1][1] / 4])


@pytest.mark.parametrize("write_dataset", DATASET_WRITERS)
@settings(max_examples=15)
@given(rows=st.lists(st.tuples(boxes, st.integers(0, 2)), max_size=30))
def test_any_labels_round_trip_through_every_format(write_dataset, monkeypatch, rows):
    rows = [([32, 16, 48, 32], 0), *rows]
    monkeypatch.setattr(labels, "BOXES", {"a 1": rows, "empty": []})
    expected = {(tuple(box), labels.CLASS_NAMES[class_id]) for box, class_id in rows}
    original = read_dataset(write_dataset(Path(tempfile.mkdtemp(dir=".")) / "data"))
    write_annotation_file(original, Path("again/train.txt"))
    for dataset in (original, read_dataset("again/train.txt")):
        assert set().union(*get_annotations(dataset).values()) == expected


@pytest.mark.parametrize(
    "fields", ["names: *a59\ntrain: images", "names: [a]\ntrain: *a59", "path: *a59\ntrain: images"]
)
def test_nested_yaml_aliases_are_not_expanded(fields):
    aliases = "".join(f"a{level}: &a{level} [*a{level - 1}, *a{level - 1}]\n" for level in range(1, 60))
    config = write_file("data.yaml", f"a0: &a0 [x, x]\n{aliases}{fields}")
    with pytest.raises(InvalidFileError) as error:
        read_dataset(config)
    assert error.value.location.path == config.absolute()


def test_reads_bccd(shared):
    dataset = read_dataset(shared / "bccd")
    assert len(dataset) == 292
    assert dataset.warning_counts[warning_keys.EMPTY_BOXES] == 2
    assert max(len(sample.xyxy) for sample in dataset.samples) > 20


def test_reads_coco(shared):
    dataset = read_dataset(shared / "coco-val/instances.json")
    assert len(dataset) == 265
    assert sum(len(sample.xyxy) for sample in dataset.samples) == 2229
    assert len(dataset.class_names) == 80
    assert len(read_dataset(shared / "coco-train")) == 64
