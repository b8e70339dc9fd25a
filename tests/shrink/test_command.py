"""`yolo3 shrink` from start to end, on a teacher that detects colored squares."""

import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import run_cli
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene
from tests.support.videos import write_clip
from yolo3 import YOLO
from yolo3.evaluation import evaluate
from yolo3.export import export_model
from yolo3.export.formats import EXPORT_FORMATS
from yolo3.formats import open_model
from yolo3.training.train_step import TrainStep

OUTPUT_PATH = Path("small.keras")
WORKSPACE_PATH = Path(".small.keras.unfinished")


@pytest.fixture
def run_command(teacher_path, capfd, mock_latency):
    """Return a function that runs `yolo3 shrink` with one epoch per round."""
    defaults = {"--model": teacher_path, "--output": OUTPUT_PATH, "--epochs": 1}

    def run(*arguments):
        options = [f"{option}={value}" for option, value in defaults.items() if option not in arguments]
        return run_cli(capfd, "shrink", *options, *arguments)

    return run


@pytest.fixture
def student_path(run_shrink, dataset_path, module_directory):
    path = module_directory / "student.keras"
    if not path.exists():
        run_shrink(dataset_path, output=path, speedup=5)
    return path


def parse_speedups(result):
    return [float(speedup) for speedup in re.findall(r"Round \d: ([\d.]+)x", result.stderr)]


def assert_detects_squares(model_path, class_names=("red", "blue")):
    boxes = get_boxes_by_name(YOLO(model_path).detect(make_scene()))
    assert sorted(boxes) == sorted(class_names)
    for name in class_names:
        np.testing.assert_allclose(boxes[name], SCENE_BOXES[name], atol=4)


def test_labeled_data_gives_a_faster_model_of_its_classes(run_command, dataset_path):
    result = run_command(dataset_path, "--speedup", 5)
    assert result.status == 0, result.stderr
    assert parse_speedups(result)[0] >= 5
    assert re.search(r"Before .* 10\.00 .*\nAfter ", result.stdout)
    assert "footage" not in result.stdout
    assert open_model(OUTPUT_PATH).spec.class_names == ("red", "blue")
    assert_detects_squares(OUTPUT_PATH)
    assert not WORKSPACE_PATH.exists()


def test_footage_gives_a_model_of_the_requested_classes_with_a_caveat(run_command, clip_path):
    result = run_command(clip_path, "--only", "blue", "--speedup", 5)
    assert result.status == 0, result.stderr
    assert "specialized to this footage" in result.stdout
    assert "pseudo-labels" in result.stdout
    assert_detects_squares(OUTPUT_PATH, ["blue"])


@pytest.mark.slow
def test_student_exports_to_every_format(student_path):
    for export_format in EXPORT_FORMATS:
        assert_detects_squares(export_model(student_path, export_format, export_format))


@pytest.mark.slow
def test_student_keeps_its_ap_in_int8(student_path, dataset_path):
    int8_path = export_model(student_path, "openvino", "int8", calibration=list(dataset_path.glob("*.png")))
    assert_detects_squares(int8_path)
    int8_detector = YOLO(int8_path)
    assert int8_detector.engine.precision == "int8"
    float_ap = evaluate(YOLO(student_path), dataset_path).ap
    assert float_ap > 0.7
    assert evaluate(int8_detector, dataset_path).ap >= float_ap - 0.01


@pytest.mark.slow
def test_student_can_be_fine_tuned(student_path, dataset_path, capfd):
    result = run_cli(capfd, "train", dataset_path, "--model", student_path, "--epochs", 1, "--out", "run")
    assert result.status == 0, result.stderr
    expected_layers = open_model(student_path).spec.architecture.layers[:2]
    assert open_model("run/best.keras").spec.architecture.layers[:2] == expected_layers


def test_speedup_of_one_writes_the_teacher(run_command, dataset_path, teacher_path):
    (dataset_path / "classes.txt").write_text("blue\nred\ngreen\n")
    assert run_command(dataset_path, "--speedup", 1).status == 0
    images = make_scene()[None]
    expected_logits = YOLO(teacher_path).engine.run(images)[0]
    np.testing.assert_array_equal(YOLO(OUTPUT_PATH).engine.run(images)[0], expected_logits)


def test_search_writes_the_fastest_student_within_max_loss(run_command, dataset_path, mock_comparison):
    mock_comparison(5000, loss=5, augmented_loss=5)
    accepted_speedup, rejected_speedup, *later_speedups = parse_speedups(run_command(dataset_path))
    assert 1.6 <= accepted_speedup < rejected_speedup
    assert all(accepted_speedup < speedup < rejected_speedup for speedup in later_speedups)
    assert open_model(OUTPUT_PATH).spec.architecture.parameter_count >= 5000


def test_failed_round_falls_back_on_the_previous_student(
    run_command, dataset_path, mock_comparison, monkeypatch
):
    run_step = TrainStep.run

    def run_diverging_step(*arguments):
        return {"box": np.nan} if (WORKSPACE_PATH / "round-2").exists() else run_step(*arguments)

    mock_comparison()
    monkeypatch.setattr(TrainStep, "run", run_diverging_step)
    result = run_command(dataset_path)
    assert result.status == 0, result.stderr
    assert "This round failed" in result.stderr
    assert_detects_squares(OUTPUT_PATH)


def test_rejected_search_resumes_with_a_higher_max_loss(run_command, dataset_path, mock_comparison):
    mock_comparison(loss=5, augmented_loss=5)
    result = run_command(dataset_path)
    assert result.status == 1
    assert "--resume --max-loss 5.1" in result.stderr
    assert not OUTPUT_PATH.exists()
    assert "--resume" in run_command(dataset_path).stderr
    assert "a different --seed" in run_command(dataset_path, "--resume", "--seed", 1).stderr
    assert run_command(dataset_path, "--resume", "--max-loss", 6).status == 0
    assert_detects_squares(OUTPUT_PATH)


def test_max_loss_applies_with_speedup(run_command, dataset_path, mock_comparison):
    mock_comparison(loss=5)
    assert run_command(dataset_path, "--speedup", 5, "--max-loss", 1).status == 1
    assert not OUTPUT_PATH.exists()


def test_interrupted_shrink_repeats_no_labeling_and_no_step(run_command, clip_path, monkeypatch):
    learning_rates = []
    run_step = TrainStep.run

    def record_step(train_step, batch, learning_rate):
        learning_rates.append(learning_rate)
        return run_step(train_step, batch, learning_rate)

    def interrupt_after_two_steps(title, completed, total):
        if title.endswith("training") and len(learning_rates) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainStep, "run", record_step)
    with monkeypatch.context() as patch:
        patch.setattr("yolo3.cli.console.show_stage_progress", lambda: nullcontext(interrupt_after_two_steps))
        result = run_command(clip_path, "--speedup", 5)
    assert result.status == 130
    assert "--resume" in result.stderr

    monkeypatch.setattr("yolo3.shrink.data.create_pseudo_labels", None)
    result = run_command(clip_path, "--speedup", 5, "--resume")
    assert result.status == 0, result.stderr
    assert len(learning_rates) == len(set(learning_rates)) == 4


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        (["camera.mp4", "--only", "red,green"], "green in 0 of 40 different frames.* --only red"),
        (["still.mp4"], "too few objects.* of 1 different frames"),
        (["camera.mp4", "--only", "rde"], "'rde'"),
        (["camera.mp4", "data"], "camera.mp4: has no labels, but other DATA has"),
        (["rtsp://camera/1"], "must be recorded first"),
        (["data", "--only", "green"], "has no boxes of green"),
        (["data", "--speedup", 0.5], "--speedup is 0.5, but must be 1 or more"),
        (["data", "--speedup", 500], "--speedup is 500"),
        (["data", "--max-loss", "nan"], "--max-loss is nan, but must be from 0 to 100"),
        (["data", "--output", "small.onnx"], r"small\.onnx: .*\.keras"),
        (["data", "--output", "user.keras"], "user.keras: .*did not write it"),
    ],
)
@pytest.mark.usefixtures("dataset_path", "clip_path")
def test_invalid_input_is_named_and_leaves_no_files(run_command, arguments, expected_pattern):
    write_clip("still.mp4", [make_scene()] * 40)
    Path("user.keras").write_text("user content")
    expected_paths = set(Path().iterdir())
    result = run_command(*arguments)
    assert result.status == 1
    assert re.search(expected_pattern, result.stderr), result.stderr
    assert set(Path().iterdir()) == expected_paths


def test_invalid_labels_are_not_read_as_footage(run_command, dataset_path):
    with (dataset_path / "train.txt").open("a") as file:
        file.write("0.png 1,1,9,9,7\n")
    assert "train.txt:17" in run_command(dataset_path).stderr


def test_footage_directory_may_hold_text_a_corrupt_clip_and_the_output(run_command):
    directory = Path("clips")
    directory.mkdir()
    for row in range(3):
        write_clip(directory / f"{row}.mp4", [make_scene(red=(index % 8, row)) for index in range(13)])
    (directory / "notes.txt").write_text("the north door")
    (directory / "3.mp4").write_bytes(b"")
    arguments = directory, "--speedup", 5, "--output", directory / "door.keras"
    assert re.search("3.mp4: .*\n.*--skip-bad", run_command(*arguments).stderr)
    assert "Training on 26 images, and validating on 13" in run_command(*arguments, "--skip-bad").stderr
    assert_detects_squares(directory / "door.keras", ["red"])


def test_teacher_in_its_run_directory_uses_that_validation_set(
    run_command, dataset_path, teacher_path, capfd
):
    train_path = dataset_path / "train.txt"
    val_path = dataset_path / "five.txt"
    val_path.write_text("".join(train_path.read_text().splitlines(keepends=True)[:5]))
    options = "--model", teacher_path, "--val", val_path, "--epochs", 1, "--out", "run"
    assert run_cli(capfd, "train", train_path, *options).status == 0
    result = run_command(train_path, "--model", "run/best.keras", "--speedup", 1)
    assert "AP loss on 5 images" in result.stdout
