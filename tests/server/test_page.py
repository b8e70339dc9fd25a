"""The page at `/`, in Chromium."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.browser import MARKUP, fits_viewport_width, has_color, open_browser_page
from tests.support.commands import make_environment, run_yolo3_server
from tests.support.http_clients import SCENE_PNG
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, save_scene

TOKEN = "secret"
FIRST_CLASS_RGB = [129, 255, 97]
HOSTILE_FILE_NAME = f"{MARKUP}; $(a),.png"  # It has the special characters of HTML, the shell and curl.
DISPATCH_FILE_EVENT = """([eventType, content]) => {
    const transfer = new DataTransfer();
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    transfer.items.add(new File([bytes], `${eventType}.png`));
    document.body.dispatchEvent(eventType === "drop"
        ? new DragEvent(eventType, { dataTransfer: transfer, bubbles: true })
        : new ClipboardEvent(eventType, { clipboardData: transfer, bubbles: true }));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url(square_weights, tmp_path_factory):
    names_path = tmp_path_factory.mktemp("names") / "a.txt"
    names_path.write_text(f"{MARKUP}\ngreen\nblue")
    with run_yolo3_server("--model", square_weights, "--classes", names_path, YOLO3_TOKEN=TOKEN) as server:
        yield server[0]


@pytest.fixture(scope="module")
def phone_page(url):
    with open_browser_page(url, width=360) as page:
        yield page


@pytest.fixture
def blank_page(phone_page):
    yield phone_page
    phone_page.unroute_all()
    phone_page.evaluate("sessionStorage.clear()")
    phone_page.goto("about:blank")


@pytest.fixture
def page(blank_page, url):
    """The page, signed in with the token in its URL."""
    blank_page.goto(f"{url}#token={TOKEN}")
    expect(blank_page.locator("#workbench")).to_be_visible()
    return blank_page


@pytest.fixture
def filtered_page(page):
    """The page with the scene's first class hidden. It can no longer reach the server."""
    page.locator("#files").set_input_files(save_scene(Path(HOSTILE_FILE_NAME)))
    expect(page.locator("#status")).to_contain_text(": 2 objects,")
    page.route("**/v1/**", lambda route: route.abort())
    page.get_by_label(f"{MARKUP} (1)").press("Space")
    expect(page.locator("#status")).to_contain_text(": 1 object,")
    return page


def download_file(page, button_name, path):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).press("Enter")
    download.value.save_as(path)
    return Path(path)


def test_keyboard_signs_in_and_chooses_image_on_phone(blank_page, url):
    blank_page.goto(url)
    expect(blank_page.locator("#token")).to_be_focused()
    blank_page.keyboard.type(f"{TOKEN}\n")
    expect(blank_page.locator("#workbench")).to_be_visible()
    with blank_page.expect_file_chooser() as chooser:
        blank_page.get_by_text("Choose images").press("Enter")
    chooser.value.set_files(save_scene(Path(HOSTILE_FILE_NAME)))
    expect(blank_page.locator("#status")).to_contain_text(f"{HOSTILE_FILE_NAME}: 2 objects, in ")
    assert has_color(blank_page.locator("#canvas"), FIRST_CLASS_RGB)
    assert fits_viewport_width(blank_page)


@pytest.mark.parametrize("path", ["", "/"], ids=["root", "repeated slash"])
def test_token_in_url_signs_in_and_is_removed(blank_page, url, path):
    blank_page.goto(f"{url}{path}#token={TOKEN}")
    expect(blank_page.locator("#workbench")).to_be_visible()
    assert TOKEN not in blank_page.url


def test_class_filter_and_score_slider_need_no_request(filtered_page):
    assert not has_color(filtered_page.locator("#canvas"), FIRST_CLASS_RGB)
    filtered_page.get_by_label("Minimum score").press("End")
    expect(filtered_page.locator("#status")).to_contain_text("No objects")


def test_downloads_have_visible_detections_at_full_size(filtered_page):
    row = json.loads(download_file(filtered_page, "JSON", "a.json").read_text())
    assert get_boxes_by_name(row["detections"]) == {"blue": SCENE_BOXES["blue"]}
    assert Image.open(download_file(filtered_page, "Image with boxes", "a.jpg")).size == (128, 64)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_curl_command_reproduces_visible_detections_without_revealing_token(filtered_page):
    row = json.loads(download_file(filtered_page, "JSON", "a.json").read_text())
    command = filtered_page.locator("#curl").text_content()
    assert TOKEN not in command
    response = subprocess.check_output(command, shell=True, env=make_environment(YOLO3_TOKEN=TOKEN))
    assert json.loads(response)["detections"] == row["detections"]


@pytest.mark.parametrize("event_type", ["drop", "paste"])
def test_dropped_or_pasted_image_is_detected(page, event_type):
    page.evaluate(DISPATCH_FILE_EVENT, [event_type, base64.b64encode(SCENE_PNG).decode()])
    expect(page.locator("#status")).to_contain_text(f"{event_type}.png: 2 objects")


def test_camera_starts_and_stops(page):
    page.get_by_text("Use the camera").click()
    expect(page.locator("#status")).to_contain_text("camera.jpg: ")
    page.get_by_text("Stop the camera").click()
    expect(page.get_by_text("Use the camera")).to_be_visible()


def test_server_error_is_shown(page):
    Path("notes.png").write_text("plain text")
    page.locator("#files").set_input_files("notes.png")
    expect(page.get_by_role("alert")).to_contain_text("notes.png: not an image")


def test_connection_error_is_shown(page):
    page.route("**/v1/**", lambda route: route.abort())
    page.locator("#files").set_input_files(save_scene(Path("a.png")))
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
