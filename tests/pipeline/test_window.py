"""The window, on a virtual display."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageGrab

from tests.pipeline.helpers import repeat_clip
from tests.support.commands import YOLO3, start_process, wait_for_process, wait_until
from tests.support.servers import run_http_server, stream_square_frames
from tests.support.squares import make_scene, save_scene
from tests.support.videos import make_square_frames, read_clip, write_clip
from yolo3.media.drawing import get_class_color

RED_ID = 0
BLUE_ID = 2


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x600x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture
def start_detect(display, yolo, square_weights):
    command = *YOLO3, "detect", "--model", square_weights
    return lambda *arguments: start_process(*command, *arguments, DISPLAY=display)


def wait_for_boxes(display, *class_ids):
    """Wait until the screen shows the colors of all `class_ids`."""

    def has_all_colors():
        time.sleep(0.05)  # Screenshots without a pause would starve the command.
        screen = np.asarray(ImageGrab.grab(xdisplay=display))
        return all((screen == get_class_color(class_id)).all(axis=-1).any() for class_id in class_ids)

    wait_until(has_all_colors)


def press_key(display, key):
    command = ["xdotool", "mousemove", "30", "30", "key", key]
    subprocess.run(command, env={**os.environ, "DISPLAY": display}, check=True)


def test_images_wait_for_a_key(display, start_detect):
    Image.fromarray(make_scene(20, red=(2, 1))).save("a.png")  # larger than the screen
    Image.fromarray(make_scene(4, blue=(2, 1))).save("b.png")
    process = start_detect("a.png", "b.png")
    for class_id in (RED_ID, BLUE_ID):
        wait_for_boxes(display, class_id)
        press_key(display, "space")
    assert wait_for_process(process, timeout=30).status == 0
    assert not Path("detections").exists()


def test_q_ends_a_video_and_keeps_its_output(display, start_detect):
    clip = repeat_clip(write_clip("unit.mp4", make_square_frames(200, 2)), "a.mp4", 15, seconds=8)
    process = start_detect(clip, "--output", "b.mp4")
    wait_for_boxes(display, RED_ID)
    press_key(display, "q")
    assert wait_for_process(process, timeout=30).status == 0
    assert 0 < len(read_clip("b.mp4")[1]) < 3000


def test_cameras_share_the_window(display, start_detect):
    pages = {
        "/red": lambda: stream_square_frames(2000, 10, "red"),
        "/blue": lambda: stream_square_frames(2000, 10, "blue"),
    }
    with run_http_server(pages) as (url, _):
        process = start_detect(*(url + path for path in pages))
        wait_for_boxes(display, RED_ID, BLUE_ID)
        press_key(display, "q")
        assert wait_for_process(process, timeout=30).status == 0


def test_no_show_writes_the_default_directory(start_detect):
    assert wait_for_process(start_detect(save_scene(Path("a.png")), "--no-show")).status == 0
    assert Path("detections/001/a.png").exists()
