"""`yolo3 convert`."""

import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support import squares
from tests.support.commands import ROOT, run_cli, run_subprocess
from yolo3.formats import open_model


@pytest.fixture(autouse=True)
def _write_darknet_files(tmp_path):
    squares.write_model(tmp_path)


def test_keras_yolo3_script_converts_and_prints_only_its_choices():
    Path("squares.names").unlink()
    arguments = ["-w", "squares.cfg", "squares.weights", "model_data/yolo.h5", "-p"]
    result = run_subprocess(sys.executable, ROOT / "convert.py", *arguments)
    assert result.status == 0
    class_line, resize_line, size_line = result.stderr.splitlines()
    assert "0 to 2; --classes" in class_line
    assert "letterbox" in resize_line
    assert "Darknet 0.2.0" in resize_line
    assert "3 layers with 6,164 weights" in size_line
    assert open_model().spec.class_names == ("0", "1", "2")
    assert len(Image.open("model_data/yolo.png").convert("RGB").getcolors(10**6)) > 10


def test_classes_and_resize_mode_are_stored(capfd):
    Path("names.txt").write_text("x\ny\nz")
    options = ["--classes", "names.txt", "--resize", "stretch"]
    run_cli(capfd, "convert", "squares.cfg", "squares.weights", "a.keras", *options)
    spec = open_model("a.keras").spec
    assert spec.class_names == ("x", "y", "z")
    assert spec.resize == "stretch"


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("squares.cfg squares.weights out.pb", ".keras or .h5"),
        ("other.cfg squares.weights out.h5", "other.cfg: no such file"),
        ("squares.weights squares.cfg out.h5", "squares.weights: not UTF-8 text"),
        ("yolov3.cfg squares.weights out.h5", "yolov3.cfg needs 62,001,757"),
        ("squares.cfg squares.weights out.h5 --classes squares.cfg", "squares.cfg:5: a blank line"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(capfd, arguments, expected_text):
    result = run_cli(capfd, "convert", *arguments.split())
    assert result.status == 1, result.stderr
    assert expected_text in result.stderr.splitlines()[-1]
    assert len(list(Path().iterdir())) == 3
