from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.squares import CELL_SIZE, make_scene, write_prunable_model
from tests.support.videos import write_clip
from yolo3.shrink import shrink_model
from yolo3.shrink.validation import StudentEvaluator


def get_square_cells(image_index):
    """Return the (column, row) of each square. No image has a square in row 2."""
    return {"red": (image_index % 8, image_index // 8 % 2), "blue": (image_index * 3 % 8, 3)}


@pytest.fixture
def teacher_path():
    return write_prunable_model(Path("teacher.weights"))


@pytest.fixture
def dataset_path():
    """Return a dataset of 16 images. It has no green squares, and another class order than the teacher."""
    directory = Path("data")
    directory.mkdir()
    rows = []
    for index in range(16):
        cells = get_square_cells(index)
        Image.fromarray(make_scene(**cells)).save(directory / f"{index}.png")
        boxes = []
        for class_id, name in enumerate(("blue", "red")):
            left, top = np.array(cells[name]) * CELL_SIZE
            boxes.append(f"{left},{top},{left + CELL_SIZE},{top + CELL_SIZE},{class_id}")
        rows.append(f"{index}.png {' '.join(boxes)}\n")
    (directory / "train.txt").write_text("".join(rows))
    (directory / "classes.txt").write_text("blue\nred\n")
    return directory


@pytest.fixture
def clip_path():
    return write_clip("camera.mp4", [make_scene(**get_square_cells(index)) for index in range(40)])


@pytest.fixture
def mock_comparison(monkeypatch):
    """Return a function that gives students below `parameter_count` the `Comparison` fields in `changes`."""

    def set_comparison(parameter_count=10**9, **changes):
        def compare_student(evaluator, student):
            is_affected = student.model.spec.architecture.parameter_count < parameter_count
            return replace(evaluator.teacher_comparison, **changes if is_affected else {})

        monkeypatch.setattr(StudentEvaluator, "compare_student", compare_student)

    return set_comparison


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    """Return a directory in which the tests of one module cache a trained result."""
    return tmp_path_factory.mktemp("module")


@pytest.fixture
def run_shrink(teacher_path, mock_latency):
    """Return `shrink_model` with the teacher, the output small.keras, and one epoch per round."""
    return partial(shrink_model, teacher_path, output="small.keras", epochs=1)
