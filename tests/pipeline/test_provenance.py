"""Different sources never share output names, and two runs never share an output."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.pipeline.helpers import LINE, read_tree
from tests.support.squares import save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3 import detect_video
from yolo3._util.locks import OutputLockedError, lock_outputs

OUTPUTS = "--labels", "out/labels", "--crops", "out/crops", "--output", "out/drawn"


def read_outputs():
    return read_tree("out")


def write_source(name, frame_count=3):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_clip(path, make_square_frames(frame_count)) if path.suffix == ".mp4" else save_scene(path)


@pytest.mark.parametrize("name", ["cam.mp4", "cam.png"])
@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_source_of_same_name_keeps_previous_outputs(detect, name, options):
    detect(write_source(f"mon/{name}"), *OUTPUTS)
    previous_outputs = read_outputs()
    assert detect(write_source(f"tue/{name}", frame_count=2), *OUTPUTS, *options).status == 0
    outputs = read_outputs()
    assert previous_outputs.items() < outputs.items()
    assert {path.name[:5] for path in outputs.keys() - previous_outputs.keys()} == {"cam-2"}


def test_each_source_keeps_its_name_in_any_order(detect):
    monday = write_source("mon/cam.mp4", 3)
    tuesday = write_source("tue/cam.mp4", 2)
    detect(monday, *OUTPUTS)
    detect(tuesday, *OUTPUTS)
    expected = read_outputs()
    for sources in ([tuesday], [monday], [tuesday, monday], [tuesday.absolute()], ["tue"]):
        assert detect(*sources, *OUTPUTS).status == 0
        assert read_outputs() == expected


def test_new_recording_at_same_path_keeps_previous_outputs(detect):
    detect(write_source("cam.mp4", 3), *OUTPUTS)
    previous_outputs = read_outputs()
    assert detect(write_source("cam.mp4", 2), *OUTPUTS).status == 0
    assert previous_outputs.items() < read_outputs().items()


def test_moved_source_keeps_its_names(detect):
    detect(write_source("inbox/a.png").parent, *OUTPUTS)
    expected = read_outputs()
    assert detect(Path("inbox").rename("archive"), *OUTPUTS).status == 0
    assert read_outputs() == expected


def test_source_copied_with_its_outputs_keeps_its_names(detect):
    detect(write_source("project/a.png"), "--labels", "project")
    shutil.copytree("project", "copy")
    assert detect("copy", "--labels", "copy").status == 0
    assert sorted(path.name for path in Path("copy").iterdir()) == ["a.png", "a.txt", "classes.txt"]


def test_output_of_previous_run_keeps_its_name_when_labeled(detect):
    detect(write_source("a.png"), "--output", "out")
    assert detect("out/a.png", "--labels", "out").status == 0
    assert sorted(path.name for path in read_outputs()) == ["a.png", "a.txt", "classes.txt"]


@pytest.mark.parametrize(
    ("option", "name"),
    [("--json", "a.jsonl"), ("--csv", "a.csv"), ("--events", "a.csv"), ("--output", "a.mp4")]
    + [(option, "directory") for option in ("--output", "--labels", "--crops")],
)
def test_locked_output_stops_run_before_it_writes(detect, option, name):
    command = write_source("in/a.mp4"), *LINE, option, f"out/{name}"
    command += ("--csv" if option == "--json" else "--json", "out/other/rows")
    path = Path("out", name)
    with lock_outputs([path], []) if path.suffix else lock_outputs([], [path]):
        previous_outputs = read_outputs()
        assert detect(*command).status == 1
        assert read_outputs() == previous_outputs
    assert detect(*command).status == 0
    assert list(Path("out").rglob(".*")) == []


def test_lock_applies_through_a_symlink(yolo):
    Path("link.csv").symlink_to("a.csv")
    with lock_outputs([Path("a.csv")], []), pytest.raises(OutputLockedError) as raised:
        detect_video(yolo, write_source("a.mp4"), csv_path="link.csv")
    assert raised.value.path == Path("link.csv")


def test_unused_locks_leave_no_directory():
    with lock_outputs([Path("a/b/c.csv")], [Path("a/d")]):
        assert Path("a/d").is_dir()
    assert list(Path().iterdir()) == []


def test_collision_in_one_directory_does_not_rename_in_another(detect):
    for day in ("mon", "tue"):
        detect(write_source(f"{day}/a.png"), "--labels", f"out/{day}", "--crops", "out/crops")
    assert {Path("tue/a.txt"), Path("crops/red/a-2_0.jpg")} <= read_outputs().keys()


@pytest.mark.parametrize("names", [("cam_000001.png", "cam.mp4"), ("cam.mp4", "cam_000001.png")])
def test_video_and_image_named_like_its_frame_keep_each_others_outputs(detect, names):
    detect(write_source(names[0]), *OUTPUTS)
    previous_outputs = read_outputs()
    assert detect(write_source(names[1]), *OUTPUTS, "--only", "blue").status == 0
    assert previous_outputs.items() < read_outputs().items()


@pytest.mark.parametrize("name", ["cam.mp4", "cam.png"])
def test_outputs_that_name_no_source_are_replaced_only_with_overwrite(detect, name):
    detect(write_source(f"mon/{name}"), *OUTPUTS)
    previous_outputs = read_outputs()
    for path in previous_outputs:  # The first format of output records had four fields.
        fields = json.loads(os.getxattr("out" / path, "user.yolo3").splitlines()[-1])[:4]
        os.setxattr("out" / path, "user.yolo3", " ".join(fields).encode())
    shutil.copytree("out", "copy")
    assert detect(write_source(f"tue/{name}"), *OUTPUTS).status == 0
    assert previous_outputs.items() < read_outputs().items()
    shutil.rmtree("out")
    Path("copy").rename("out")
    assert detect(f"tue/{name}", *OUTPUTS, "--overwrite").status == 0
    assert read_outputs().keys() == previous_outputs.keys()
