"""`yolo3 detect` and yolo_video.py."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import ROOT, YOLO3, read_json_rows, run_subprocess, start_process
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from tests.support.videos import make_square_frames, read_clip, write_clip
from yolo3.cli import console


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*") if path.is_file())


def save_scenes(*names):
    for name in names:
        save_scene(Path(name))


def read_row_sources(path):
    return [row["source"] for row in read_json_rows(path)]


def test_detections_are_printed(detect):
    stdout = detect(save_scene(Path("a.png"))).stdout
    assert stdout.startswith("a.png: 1 blue, 1 red\n")
    assert "  red 1.00 (32, 16) (48, 32)\n" in stdout


def test_default_output_is_new_numbered_directory(detect):
    save_scenes("a.png")
    for directory in ("detections/001", "detections/002"):
        result = detect("a.png")
        assert result.status == 0
        assert directory in result.stderr
        assert not np.array_equal(Image.open(f"{directory}/a.png"), make_scene())


def test_json_output_alone_writes_no_image(detect):
    assert detect(save_scene(Path("a.png")), "--json", "a.jsonl", "--only", "red").status == 0
    [row] = read_json_rows("a.jsonl")
    assert row["detections"][0].pop("score") > 0.99
    detection = {"box": SCENE_BOXES["red"], "class_id": 0, "class_name": "red"}
    assert row == {"source": "a.png", "width": 128, "height": 64, "detections": [detection]}
    assert list_files(".") == ["a.jsonl", "a.png"]


def test_output_mirrors_directory_tree_with_unique_names(detect):
    save_scenes("in/10.png", "in/2.JPG", "in/2.png", "in/sub/猫.webp", "in/.hidden.png", "other/10.png")
    Path("in/notes.txt").touch()
    write_clip("in/clip.mkv", make_square_frames(2))
    for _ in range(2):
        assert detect("in", "other", "--output", "in/out", "--json", "a.jsonl").status == 0
        assert list_files("in/out") == ["10-2.png", "10.png", "2-2.png", "2.JPG", "clip.mp4", "sub/猫.webp"]
    assert read_row_sources("a.jsonl")[:3] == ["in/2.JPG", "in/2.png", "in/10.png"]


def test_unreadable_sources_are_reported_and_others_are_processed(detect):
    save_scenes("in/a.jpg", "in/b.jpg", "in/c.jpg")
    Path("in/b.jpg").write_bytes(Path("in/b.jpg").read_bytes()[:700])
    result = detect("in", "missing.jpg", "--json", "a.jsonl")
    assert result.status == 1
    assert "in/b.jpg: " in result.stderr
    assert "missing.jpg: no such" in result.stderr
    assert read_row_sources("a.jsonl") == ["in/a.jpg", "in/c.jpg"]


def test_labels_and_crops_are_written_and_corrected_label_is_kept(detect):
    save_scenes("a.png")
    Image.new("RGB", (9, 9)).save("empty.png")
    Path("names.txt").write_text("../up\ngreen\nblue\n")
    arguments = ["a.png", "empty.png", "--labels", "labels", "--crops", "crops", "--classes", "names.txt"]
    assert detect(*arguments).status == 0
    assert "0 0.312500 0.375000 0.125000 0.250000" in Path("labels/a.txt").read_text().splitlines()
    assert Path("labels/empty.txt").read_text() == ""
    assert Path("labels/classes.txt").read_text() == "../up\ngreen\nblue\n"
    [crop_path] = Path("crops/___up").iterdir()
    np.testing.assert_allclose(Image.open(crop_path), np.full((16, 16, 3), (255, 0, 0)), atol=3)

    Path("labels/a.txt").write_text("corrected")
    assert detect(*arguments).status == 0
    assert Path("labels/a.txt").read_text() == "corrected"


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("a.png --output a.png", "is an input"),
        ("a.png --output .", "is an input"),
        ("a.mp4 --output ./a.mp4", "is an input"),
        ("a.png --classes names.txt --json names.txt", "is an input"),
        ("--json b.png a.png", "yolo3 detect did not write"),
        ("--output a.png b.png", "yolo3 detect did not write"),
        ("a.png --output a.png --overwrite", "is an input"),
        ("a.png --output c.png --json c.png", "two outputs"),
        ("a.png --json - --resume", "give --json a file"),
        ("a.png --resume", "--resume needs"),
        ("a.png --labels names.txt", "directory"),
        ("a.png b.png --output c.png", "several sources"),
        ("a.png --output c.mp4", "an image must end in"),
        ("a.mp4 --output c.webm", "a video must end in"),
        ("a.png --output a.mp4/c.png", "cannot be written"),
        ("names.txt --json c.jsonl", "names.txt: "),
        ("a.png --json c.jsonl --skip-still", "--skip-still has no effect"),
        ("a.png --json c.jsonl --only ,", "--only is ','"),
        ("", "no SOURCE"),
    ],
)
def test_rejected_command_changes_no_file(detect, arguments, expected_text):
    save_scenes("a.png", "b.png")
    write_clip("a.mp4", make_square_frames(2))
    Path("names.txt").write_text("a\nb\nc\n")
    contents = {path: path.read_bytes() for path in Path().iterdir()}
    result = detect(*arguments.split())
    assert result.status == 1, result.stderr
    assert expected_text in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == contents


def test_prompt_continues_after_missing_file_until_end_of_input(square_weights):
    save_scenes("my photo.png")
    command = [sys.executable, ROOT / "yolo_video.py", "--image", "--model", square_weights]
    result = run_subprocess(*command, stdin="missing.png\n\n'my photo.png' \r\nmy photo.png")
    assert result.status == 1
    assert result.stdout.count("my photo.png: 1 blue, 1 red") == 2
    assert "missing.png: no such file" in result.stderr
    assert "Traceback" not in result.stderr


def test_keras_yolo3_video_command_writes_video(square_weights):
    write_clip(Path("a.mp4"), make_square_frames(4)).rename("10:30.mp4")
    command = [sys.executable, ROOT / "yolo_video.py", "--model", square_weights, "--gpu_num", "1"]
    result = run_subprocess(*command, "--input", "10:30.mp4", "--output", "out.avi")
    assert result.status == 0
    assert result.stdout == "10:30.mp4 frame 0: 1 red\n"
    assert len(read_clip("out.avi")[1]) == 4


def test_video_on_terminal_gets_one_summary_line(detect, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = detect(write_clip("a.mp4", make_square_frames(4)), "--json", "a.jsonl")
    assert result.stdout == "a.mp4: at most 1 red in one frame\n"
    assert "a.mp4: 4 frames" in result.stderr


@pytest.mark.slow
def test_100_megapixel_image_is_detected_and_drawn(detect):
    Image.fromarray(make_scene(111)).save("a.jpg")
    result = detect("a.jpg", "--json", "-", "--output", "b.jpg")
    expected = {name: [111 * coordinate for coordinate in box] for name, box in SCENE_BOXES.items()}
    assert get_boxes_by_name(json.loads(result.stdout)["detections"]) == expected
    assert Image.open("b.jpg").size == (14208, 7104)


def test_closed_stdout_does_not_affect_output_files(square_weights):
    save_scenes("a.png")
    process = start_process(
        *YOLO3, "detect", "a.png", "--model", square_weights, "--json", "a.jsonl", "a.png"
    )
    process.stdout.close()
    assert process.wait(60) == 0
    assert len(read_json_rows("a.jsonl")) == 2


def test_control_characters_in_file_name_are_escaped(detect):
    result = detect(save_scene(Path("a\x1b[2J.png")), "--json", "a.jsonl")
    assert result.stdout.startswith("a\\x1b[2J.png")


def test_progress_is_logged_for_frames_and_files(detect, monkeypatch):
    monkeypatch.setattr(console, "_LOG_INTERVAL_SECONDS", 0)
    result = detect(
        write_clip("a.mp4", make_square_frames(4)), save_scene(Path("a.png")), "--json", "a.jsonl"
    )
    assert "a.mp4: 3 of 4 frames" in result.stderr
    assert "1 of 2 files" in result.stderr


def test_glob_patterns_are_expanded_unless_they_name_a_file(detect):
    save_scenes("in/10.png", "in/2.png", "in/a.jpg", "in/[2].png")
    assert detect("in/[0-9]*.png", "in/[2].png", "--json", "a.jsonl").status == 0
    assert read_row_sources("a.jsonl") == ["in/2.png", "in/10.png", "in/[2].png"]
    assert "in/*.gif: no such file" in detect("in/*.gif", "--json", "a.jsonl").stderr


def test_rerun_removes_previous_crops_of_its_sources_only(detect):
    save_scenes("in/sub/a.png", "other.png")
    write_clip("in/b.mp4", make_square_frames(3))
    detect("in", "other.png", "--crops", "crops")
    Path("crops/red/notes.txt").write_text("user content")
    assert detect("in", "--crops", "crops", "--only", "red", "--every", 3).status == 0
    remaining = [name for name in list_files("crops") if "other" not in name]
    assert remaining == ["red/b_000000_0.jpg", "red/notes.txt", "red/sub/a_0.jpg"]
    assert len(list_files("crops")) == len(remaining) + 2


@pytest.mark.parametrize("class_names", [("कल", "काल", "कील"), ("ป่า", "ป้า", "ปา"), ("a/b", "a_b", "A_B")])
def test_each_class_has_separate_crop_directory(detect, class_names):
    Image.fromarray(make_scene(red=(0, 0), green=(2, 1), blue=(5, 3))).save("a.png")
    Path("names.txt").write_text("\n".join(class_names))
    detect("a.png", "--crops", "crops", "--classes", "names.txt")
    directory_names = {directory.name.casefold() for directory in Path("crops").iterdir()}
    assert len(directory_names) == 3
    assert class_names[1] in directory_names or "a_b-1" in directory_names


def test_image_named_like_video_frame_is_rejected(detect):
    save_scenes("a_000001.png")
    result = detect("a_000001.png", write_clip("a.mp4", make_square_frames(2)), "--labels", "labels")
    assert result.status == 1
    assert "would share its files" in result.stderr
