"""docs/python.md: its examples run, and the names and signatures that it shows exist."""

import ast
import builtins
import inspect
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolo3
import yolo3.detector
import yolo3.formats
import yolo3.model
from tests.support.commands import ROOT
from tests.support.legacy import write_keras2_file
from tests.support.squares import make_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3.formats.published import PUBLISHED_MODELS
from yolo3.model.networks import TINY_ANCHORS, build_yolov3_tiny
from yolo3.runtime.backend import keras
from yolo3.tracking.counting import Event

PAGE = (ROOT / "docs/python.md").read_text()
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXAMPLES = EXAMPLE_PATTERN.findall(PAGE)
PROSE = EXAMPLE_PATTERN.sub("", PAGE)


def get_section(heading):
    """Return the prose from `heading` to the next heading of any level."""
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", PROSE, re.DOTALL | re.MULTILINE)[1]


def parse_code_spans(text):
    """Return the syntax trees of the inline code in `text`, except for command-line options."""
    spans = re.findall(r"`([^`]+)`", text)
    return [ast.parse(span).body[0] for span in spans if not span.startswith("--")]


def get_table_rows(heading):
    """Return the cells of each row of the table under `heading`."""
    lines = [line for line in get_section(heading).splitlines() if line.startswith("|")]
    assert len(lines) > 2
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def get_first_column(heading):
    return [span.value for row in get_table_rows(heading) for span in parse_code_spans(row[0])]


def assert_signature_matches(call, function):
    """Check the order of the positional parameters that `call` shows, and the defaults of the others."""
    parameters = inspect.signature(function).parameters
    assert [argument.id for argument in call.args] == list(parameters)[: len(call.args)]
    for keyword in call.keywords:
        assert parameters[keyword.arg].default == eval(ast.unparse(keyword.value), {"numpy": np})


@pytest.fixture
def example_files(yolo, monkeypatch):
    """Create the files that the examples read, and replace the published models with the square detector."""
    square_model = yolo.model.with_spec(replace(yolo.model.spec, class_names=("person", "car", "dog")))

    def open_model(model_path, *_, **__):
        assert model_path is None or model_path in PUBLISHED_MODELS
        return square_model

    monkeypatch.setattr(yolo3.detector, "open_model", open_model)
    Image.fromarray(make_scene(4)).save("dog.jpg")
    write_clip("in.mp4", make_square_frames(10))


def write_keras_yolo3_files():
    write_keras2_file(build_yolov3_tiny(class_count=1))
    Path("anchors.txt").write_text(", ".join(f"{width:g},{height:g}" for width, height in TINY_ANCHORS))
    Path("classes.txt").write_text("dog\n")


@pytest.mark.parametrize("code", EXAMPLES, ids=lambda code: re.search(r"from yolo3\S* import (.*)", code)[1])
def test_example_runs(example_files, code):
    if "old.h5" in code:
        write_keras_yolo3_files()
    exec(code, {"frames": [make_scene()] * 5})


@pytest.mark.parametrize("heading", ["YOLO", "Detections", "Building blocks"])
def test_table_shows_existing_members_with_their_signatures(yolo, heading):
    owner = {"YOLO": yolo, "Detections": yolo.detect(make_scene()), "Building blocks": yolo3.model}[heading]
    for node in get_first_column(heading):
        if isinstance(node, ast.Call):
            assert_signature_matches(node, getattr(owner, node.func.id))
        else:
            assert hasattr(owner, node.id)


def test_argument_table_lists_all_yolo_parameters():
    assert {node.id for node in get_first_column("Arguments")} == set(
        inspect.signature(yolo3.YOLO).parameters
    )


def test_video_table_lists_parameters_of_the_right_functions():
    for names, function_name, _ in get_table_rows("Video"):
        for span in parse_code_spans(names):
            assert span.value.id in inspect.signature(yolo3.detect_video).parameters
            is_in_detect_frames = span.value.id in inspect.signature(yolo3.detect_frames).parameters
            assert is_in_detect_frames == (function_name == "Both")


def test_tracker_table_shows_working_arguments_and_members():
    for node in get_first_column("Tracking and counting"):
        if isinstance(node, ast.Call):
            eval(ast.unparse(node), {"Tracker": yolo3.Tracker, "SECONDS": 2})
        else:
            assert hasattr(yolo3.Tracker(), node.id)


def test_load_weights_signature():
    [call] = [span.value for span in parse_code_spans(PROSE) if ast.unparse(span).startswith("load_weights(")]
    assert_signature_matches(call, yolo3.model.tiny_yolo_body(keras.Input((32, 32, 3)), 3, 1).load_weights)


def test_every_name_in_prose_belongs_to_the_public_api(example_files):
    yolo = yolo3.YOLO()
    detections = yolo.detect(make_scene())
    [frame, *_] = yolo3.detect_frames(yolo, "in.mp4")
    owners = [yolo3, yolo3.model, yolo3.formats, yolo, detections, *detections, frame, Event]
    owners += [yolo3.Tracker(), yolo3.Tally([])]
    api_names = set()
    for owner in owners:
        for name in [*dir(owner), *getattr(owner, "__all__", ())]:
            api_names.add(name)
            member = getattr(owner, name)
            is_from_yolo3 = str(getattr(member, "__module__", "")).startswith("yolo3")
            if is_from_yolo3 and callable(member) and not name.startswith("_"):
                api_names.update(inspect.signature(member).parameters)
    # These are libraries, variables, a placeholder, and what `test_load_weights_signature` checks.
    other_names = {"yolo3", "numpy", "keras", "ops", "frame", "event", "SECONDS"}
    other_names |= {"load_weights", "filepath", "by_name", "skip_mismatch", *dir(builtins)}
    documented_names = {
        getattr(node, field)
        for span in parse_code_spans(PROSE)
        for node in ast.walk(span)
        for field in ("id", "attr", "arg")
        if hasattr(node, field)
    }
    assert len(documented_names) > 100
    assert documented_names - api_names - other_names == set()
