"""No path through `shrink_model` writes a student whose measured loss exceeds `max_loss`."""

import json
from pathlib import Path

import pytest
from PIL import Image

from tests.support.squares import CELL_SIZE, make_scene
from yolo3 import YOLO
from yolo3.errors import InvalidFileError
from yolo3.evaluation import evaluate
from yolo3.shrink import MaxLossError
from yolo3.training.train_step import TrainStep

OUTPUT_PATH = Path("small.keras")
WORKSPACE_PATH = Path(".small.keras.unfinished")


@pytest.fixture
def rejected_error(run_shrink, dataset_path, mock_comparison, module_directory, monkeypatch):
    """Leave a workspace with one rejected round, return its error, and forbid further training."""
    cached_workspace = module_directory / "workspace"
    if cached_workspace.exists():
        cached_workspace.copy(WORKSPACE_PATH)
    mock_comparison(loss=5.4)
    with pytest.raises(MaxLossError) as raised:
        run_shrink(dataset_path, speedup=5, max_loss=1, resume=cached_workspace.exists())
    if not cached_workspace.exists():
        WORKSPACE_PATH.copy(cached_workspace)
    monkeypatch.setattr(TrainStep, "run", None)
    return raised.value


@pytest.fixture
def extra_validation():
    """Return a dataset of three images, each with a red square in a row that the training data lacks."""
    directory = Path("extra")
    directory.mkdir()
    rows = []
    for column in range(3):
        Image.fromarray(make_scene(red=(column, 2))).save(directory / f"{column}.png")
        left = column * CELL_SIZE
        rows.append(f"{column}.png {left},{2 * CELL_SIZE},{left + CELL_SIZE},{3 * CELL_SIZE},0\n")
    (directory / "labels.txt").write_text("".join(rows))
    (directory / "classes.txt").write_text("red\n")
    return directory / "labels.txt"


def read_workspace_files():
    return {path: path.read_bytes() for path in WORKSPACE_PATH.rglob("*") if path.is_file()}


def test_loss_within_the_standard_error_is_rejected(run_shrink, dataset_path, mock_comparison):
    mock_comparison(loss=5.4, augmented_loss=5.4, standard_error=4)
    with pytest.raises(MaxLossError) as raised:
        run_shrink(dataset_path)
    assert (raised.value.max_loss, raised.value.comparison.loss) == (1, 5.4)
    assert not OUTPUT_PATH.exists()
    assert len(list(raised.value.workspace_path.glob("round-*/last.keras"))) == 3


def test_max_loss_applies_to_unlabeled_video(run_shrink, clip_path, mock_comparison):
    mock_comparison(augmented_loss=1.01)
    with pytest.raises(MaxLossError):
        run_shrink(clip_path, speedup=5, max_loss=1)
    assert not OUTPUT_PATH.exists()


def test_speedup_without_max_loss_reports_the_loss(run_shrink, dataset_path, mock_comparison):
    mock_comparison(loss=5.4)
    assert run_shrink(dataset_path, speedup=5).comparison.loss == 5.4
    assert OUTPUT_PATH.exists()


def test_reported_ap_is_that_of_the_written_model(run_shrink, teacher_path, dataset_path, extra_validation):
    result = run_shrink(dataset_path, only=["red"], val=extra_validation, speedup=5)
    expected_aps = [evaluate(YOLO(path), extra_validation).ap for path in (teacher_path, OUTPUT_PATH)]
    assert [result.before.ap, result.after.ap] == pytest.approx(expected_aps)


def test_rejection_keeps_an_existing_output(run_shrink, dataset_path, mock_comparison):
    OUTPUT_PATH.write_bytes(b"previous model")
    mock_comparison(loss=5.4)
    with pytest.raises(MaxLossError):
        run_shrink(dataset_path, speedup=5, max_loss=1, overwrite=True)
    assert OUTPUT_PATH.read_bytes() == b"previous model"


def test_suggested_max_loss_accepts_the_student_without_training(run_shrink, dataset_path, rejected_error):
    assert rejected_error.suggested_max_loss == 5.5
    run_shrink(dataset_path, speedup=5, max_loss=rejected_error.suggested_max_loss, resume=True)
    assert OUTPUT_PATH.exists()


@pytest.mark.usefixtures("rejected_error")
def test_resume_measures_again_and_ignores_stored_results(run_shrink, dataset_path):
    record_path = WORKSPACE_PATH / "shrink.json"
    record = json.loads(record_path.read_text())
    record["verdicts"] = [[1.0, 1.0, 1.0, 2.0]]  # as previous releases store AP, AP50, agreement and error
    record_path.write_text(json.dumps(record))
    with pytest.raises(MaxLossError) as raised:
        run_shrink(dataset_path, speedup=5, max_loss=1, resume=True)
    assert raised.value.comparison.loss == 5.4


def test_resume_measures_on_extra_validation_images(
    run_shrink, dataset_path, rejected_error, extra_validation, mock_comparison
):
    mock_comparison()
    result = run_shrink(dataset_path, speedup=5, max_loss=1, resume=True, extra_val=extra_validation)
    assert result.comparison.image_count == rejected_error.comparison.image_count + 3
    assert result.comparison.object_count == rejected_error.comparison.object_count + 3


@pytest.mark.usefixtures("rejected_error")
def test_training_images_are_rejected_as_extra_validation_and_the_workspace_is_kept(run_shrink, dataset_path):
    expected_files = read_workspace_files()
    with pytest.raises(InvalidFileError) as raised:
        run_shrink(dataset_path, speedup=5, max_loss=1, resume=True, extra_val=dataset_path)
    assert raised.value.location.path.name == dataset_path.name
    assert read_workspace_files() == expected_files


def test_extra_validation_skips_copies_of_training_images(run_shrink, dataset_path, extra_validation):
    (dataset_path / "classes.txt").write_text(
        "blue\nred\ngreen\n"
    )  # with all classes, speedup 1 trains nothing
    for index in range(16):
        (dataset_path / f"{index}.png").copy(extra_validation.with_name(f"copy{index}.png"))
    with extra_validation.open("a") as file:
        file.writelines(f"copy{index}.png 0,0,16,16,0\n" for index in range(16))
    assert run_shrink(dataset_path, speedup=1, extra_val=extra_validation).comparison.image_count == 2 + 3


def test_extra_validation_replaces_pseudo_labels(run_shrink, clip_path, extra_validation):
    assert run_shrink(clip_path, speedup=5, extra_val=extra_validation).comparison.image_count == 3
