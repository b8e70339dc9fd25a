"""The commands in README.md and the walkthrough run as written, and the documentation's links resolve.

The user's files and the published models are small stand-ins, and the long-running commands get fewer epochs.
"""

import json
import re
import shlex
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import requests
from PIL import Image

from tests.support import squares
from tests.support.commands import ROOT, YOLO3, read_json_rows, run_cli, run_subprocess, run_yolo3_server
from tests.support.videos import read_clip, write_clip
from yolo3.formats import open_model, save_model

README = ROOT / "README.md"
WALKTHROUGH = ROOT / "docs/walkthrough.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

PUBLISHED_MODEL_NAMES = {"yolov3", "yolov3-tiny", "yolo-fastest-xl"}
STAND_IN_MODEL = "my.weights"  # It takes red squares for people, and green ones for cars.
FRAME_COUNT = 60
SHORT_RUN_OPTIONS = {"train": ["--epochs", 2], "shrink": ["--epochs", 1, "--speedup", 2]}


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def read_commands(page):
    """Return the lines of the page's shell blocks, without their comments."""
    lines = [line for block in read_code_blocks(page, "sh") for line in block.splitlines()]
    return [re.sub(r"\s+#.*", "", line) for line in lines]


def make_frame(index, scale=1):
    """Return a scene in which a red square moves down, and a green one to the right."""
    return squares.make_scene(scale, red=(1 + index % 3, index % 4), green=(4 + index % 4, 2))


class FakeCamera:
    """Stands in for `cv2.VideoCapture`. It sends a still scene, and then the user presses Ctrl-C."""

    def __init__(self, camera_index):
        self.remaining_count = FRAME_COUNT

    def isOpened(self):
        return True

    def get(self, property_id):
        return 25.0

    def read(self):
        self.remaining_count -= 1
        if self.remaining_count < 0:
            raise KeyboardInterrupt
        return True, cv2.cvtColor(make_frame(0), cv2.COLOR_RGB2BGR)

    def release(self):
        pass


@pytest.fixture
def user_files(mock_latency, monkeypatch):
    """Create the files that the pages ask the user to bring."""
    squares.write_prunable_model(Path(STAND_IN_MODEL))
    Path("my.names").write_text("person\ncar\nbicycle\n")
    Path("model_data").mkdir()
    for default_name in ("yolo.h5", "yolo_weights.h5"):  # `detect` and `train` take these without a download.
        save_model(open_model(STAND_IN_MODEL), Path("model_data", default_name))

    Path("photos").mkdir()
    rng = np.random.default_rng(0)
    for index in range(20):
        noise = rng.integers(0, 40, (64, 128, 1), np.uint8)  # It keeps the images from being duplicates.
        Image.fromarray(np.maximum(make_frame(index), noise) - noise // 2).save(f"photos/{index}.png")
    Image.fromarray(make_frame(0)).save("photo.jpg", quality=100)
    write_clip("clip.mp4", [make_frame(index, scale=10) for index in range(FRAME_COUNT)])
    monkeypatch.setattr(cv2, "VideoCapture", FakeCamera)


def run_documented_command(capfd, command):
    """Run one line of a page, and assert that it succeeds."""
    program, *arguments = shlex.split(command)
    if program == "pip":  # test_install.py runs the installations.
        return
    if program != "yolo3":
        subprocess.run(command, shell=True, check=True)
        return
    verb, *options = [STAND_IN_MODEL if word in PUBLISHED_MODEL_NAMES else word for word in arguments]
    if verb == "serve":
        with run_yolo3_server(*options) as (url, _):
            assert requests.post(f"{url}v1/detect", Path("photo.jpg").read_bytes()).json()["width"] == 128
        return
    result = run_cli(capfd, verb, *options, *SHORT_RUN_OPTIONS.get(verb, []))
    is_camera = options[0] == "0"
    assert result.status == (130 if is_camera else 0), f"{command}\n{result.stderr}"


@pytest.mark.slow
def test_readme_quick_start():
    *commands, test_command = read_commands(README)[:3]
    assert test_command == "python run.py test"
    for command in commands:
        result = run_subprocess(*YOLO3, *shlex.split(command.removeprefix("python run.py ")))
        assert result.status == 0, result.stderr
    assert json.loads(Path("demo/001/scores.json").read_text())["ap50"] >= 0.85
    for video_path in ("demo/001/detected/video.mp4", "demo/tracked.mp4"):
        assert len(read_clip(video_path)[1]) == 100
    assert list(Path().iterdir()) == [Path("demo")]  # A later run could take any other file for a default.


@pytest.mark.slow
@pytest.mark.usefixtures("user_files")
def test_readme_common_tasks(capfd):
    assert run_cli(capfd, "detect", "photos", "--labels", "drafts").status == 0
    assert run_cli(capfd, "data", "drafts", "--images", "photos", "--output", "dataset").status == 0
    for command in read_commands(README)[3:]:
        run_documented_command(capfd, command)
    assert len(read_json_rows("detections.jsonl")) == 20 + FRAME_COUNT
    assert len(read_clip("blurred.mp4")[1]) == FRAME_COUNT
    assert open_model("door.keras").spec.class_names == ("person",)
    assert open_model("small.weights").spec.class_names == open_model("my.keras").spec.class_names


@pytest.mark.usefixtures("user_files")
def test_readme_python_example(capsys):
    [code] = read_code_blocks(README, "python")
    exec(code.replace("yolov3-tiny", STAND_IN_MODEL), {})
    assert sorted(line.split()[0] for line in capsys.readouterr().out.splitlines()) == ["car", "person"]


@pytest.mark.slow
@pytest.mark.usefixtures("user_files")
def test_walkthrough(capfd):
    for command in read_commands(WALKTHROUGH):
        run_documented_command(capfd, command)
    assert open_model("small.keras").spec.class_names == ("person", "car", "forklift")
    for report_path in ("logs/001/report.html", "all.html", "both.html"):
        assert Path(report_path).is_file()


def list_anchors(page):
    """Return the anchors that GitHub gives the headings of `page`."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        file_name, _, anchor = link.partition("#")
        target = page.parent / file_name if file_name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []
