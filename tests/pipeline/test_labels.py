"""`detect --labels` in a directory that is partly labeled, and with `--blur`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.squares import make_scene, save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3 import YOLO
from yolo3.datasets import read_dataset
from yolo3.media.sampling import Sampling
from yolo3.pipeline.listener import PipelineListener
from yolo3.pipeline.output_config import OutputConfig
from yolo3.pipeline.processor import DetectionProcessor
from yolo3.pipeline.runner import run_pipeline
from yolo3.pipeline.sinks.labels import MissingClassesError
from yolo3.pipeline.sources import SourceFinder

YOLO_ROW = "0 0.5 0.5 0.25 0.25\n"
VOC = """<annotation><filename>a.png</filename><object><name>red</name>
<bndbox><xmin>48</xmin><ymin>24</ymin><xmax>80</xmax><ymax>40</ymax></bndbox></object></annotation>"""
LABELME = {
    "imagePath": "a.png",
    "shapes": [{"label": "red", "shape_type": "rectangle", "points": [[48, 24], [80, 40]]}],
}
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 128, "height": 64}],
    "categories": [{"id": 1, "name": "red"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [48, 24, 32, 16]}],
}


@pytest.fixture
def images():
    return [save_scene(Path(f"data/{name}.png")) for name in "ab"]


def read_label_ids(path):
    return sorted(int(row.split()[0]) for row in Path(path).read_text().splitlines())


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", YOLO_ROW),
        ("a.xml", VOC),
        ("a.json", json.dumps(LABELME)),
        ("_annotations.coco.json", json.dumps(COCO)),
    ],
    ids=["yolo", "voc", "labelme", "coco"],
)
def test_labeled_image_is_unchanged(detect, images, name, content):
    Path("data", name).write_text(content)
    assert detect("data", "--labels", "data").status == 0
    assert Path("data", name).read_text() == content
    assert {path.name for path in Path("data").iterdir()} == {"a.png", "b.png", "b.txt", "classes.txt", name}
    assert [len(sample.xyxy) for sample in read_dataset("data").samples] == [1, 2]


def test_empty_label_file_is_unchanged(detect, images):
    Path("data/a.txt").touch()
    assert detect("data", "--labels", "data").status == 0
    assert [read_label_ids(f"data/{name}.txt") for name in "ab"] == [[], [0, 2]]


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_draft_is_removed_once_image_has_labels_in_another_format(detect, images, options):
    detect("data", "--labels", "data")
    Path("data/a.xml").write_text(VOC)
    assert detect("data", "--labels", "data", *options).status == 0
    assert sorted(path.name for path in Path("data").glob("*.txt")) == ["b.txt", "classes.txt"]


def test_corrected_frame_survives_rerun_that_skips_it(detect):
    detect(write_clip("a.mp4", make_square_frames(4)), "--labels", "data")
    Path("data/a_000001.txt").write_text(YOLO_ROW)
    assert detect("a.mp4", "--labels", "data", "--every", 4).status == 0
    assert sorted(path.name for path in Path("data").glob("a_*")) == [
        f"a_00000{index}{suffix}" for index in (0, 1) for suffix in (".jpg", ".txt")
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classes.txt", b"\xef\xbb\xbfcat\r\nBlue\r\ngreen\r\nred"),
        ("data.yaml", b"names: [cat, blue, green, red]"),
    ],
    ids=["classes.txt", "data.yaml"],
)
def test_drafts_use_numbering_of_existing_labels(detect, images, name, content):
    Path("data", name).write_bytes(content)
    Path("data/a.txt").write_text(YOLO_ROW)
    assert detect("data", "--labels", "data").status == 0
    assert read_label_ids("data/b.txt") == [1, 3]
    assert Path("data", name).read_bytes() == content
    assert Path("data/classes.txt").exists() == (name == "classes.txt")


def test_class_list_needs_only_reported_classes(detect, images):
    Path("data/classes.txt").write_text("blue\n")
    assert detect("data", "--labels", "data", "--only", "blue").status == 0
    assert read_label_ids("data/b.txt") == [0]


def test_class_missing_from_list_is_rejected(images, square_weights):
    Path("data/classes.txt").write_text("blue\n")
    processor = DetectionProcessor(YOLO(square_weights, only=["red", "blue"]), Sampling())
    output_config = OutputConfig({"labels": Path("data")})
    with pytest.raises(MissingClassesError) as raised:
        run_pipeline(processor, SourceFinder().find("data"), output_config, PipelineListener())
    assert raised.value.class_names == ("red",)


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_blur_applies_to_crops_and_labeled_frames(detect, name):
    def measure_stripes(directory):
        """Return the contrast of the square's stripes in each image under `directory`."""
        contrasts = []
        for path in sorted(Path(directory).rglob("*.jpg")):
            gray = np.asarray(Image.open(path).convert("L"), float)
            square = gray if "crops" in path.parts else gray[64:128, 128:192]
            contrasts.append(np.abs(square[8:-8, 8:-8] - square[10:-6, 8:-8]).mean())
        return np.array(contrasts)

    pixels = make_scene(4, red=(2, 1))
    pixels[64:128:4, 128:192, 0] = pixels[65:128:4, 128:192, 0] = 200
    if name == "a.mp4":
        write_clip(name, [pixels] * 3)
    else:
        Image.fromarray(pixels).save(name)
    detect(name, "--crops", "sharp/crops", "--labels", "sharp/labels")
    assert detect(name, "--crops", "blurred/crops", "--labels", "blurred/labels", "--blur").status == 0
    sharp = measure_stripes("sharp")
    blurred = measure_stripes("blurred")
    assert len(sharp) == len(blurred) == (6 if name == "a.mp4" else 1)
    assert blurred.max() < sharp.min() / 4


def test_labels_of_images_outside_the_run_keep_their_classes(detect):
    old_image, new_image = (save_scene(Path(f"data/images/{name}.png")) for name in ("a", "b"))
    Path("data/data.yaml").write_text("train: images\nnames: [blue, green, red]")
    Path("data/labels").mkdir()
    Path("data/labels/a.txt").write_text(YOLO_ROW)
    assert detect(new_image, "--labels", "data/labels", "--only", "red").status == 0
    dataset = read_dataset("data")
    names = {sample.path.name: dataset.class_names[sample.class_ids[0]] for sample in dataset.samples}
    assert names == {old_image.name: "blue", new_image.name: "red"}


def test_overwrite_keeps_class_list_that_other_labels_need(detect, images):
    Path("data/classes.txt").write_text("cat\ndog\n")
    Path("data/a.txt").write_text(YOLO_ROW)
    assert detect("data/b.png", "--labels", "data", "--overwrite").status == 1
    assert Path("data/classes.txt").read_text() == "cat\ndog\n"


@pytest.mark.parametrize(("images_path", "labels_path"), [("data", "data"), ("data/images", "data/labels")])
def test_draft_pairs_with_its_image_whatever_had_the_name(detect, images_path, labels_path):
    detect(save_scene(Path(images_path, "a.png")), "--labels", labels_path)
    Path(images_path, "a.png").unlink()
    Image.fromarray(make_scene(green=(0, 0))).save(Path(images_path, "a.bmp"))
    assert detect(images_path, "--labels", labels_path).status == 0
    assert read_label_ids(Path(labels_path, "a.txt")) == [1]


@pytest.mark.parametrize(("color", "status", "frame_count"), [("red", 0, 4), ("blue", 1, 2)])
def test_copied_frames_are_continued_only_by_the_same_video(detect, color, status, frame_count):
    detect(write_clip("a.mp4", make_square_frames(4)), "--labels", "drafts", "--end", 0.07)
    shutil.copytree("drafts", "data", copy_function=shutil.copyfile)
    Path("other").mkdir()
    clip = write_clip("other/a.mp4", make_square_frames(4, color=color))
    assert detect(clip, "--labels", "data").status == status
    assert len(list(Path("data").glob("*.jpg"))) == frame_count
