"""The HTML report, as a file and in Chromium."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import labels
from tests.support.browser import MARKUP, fits_viewport_width, has_color, open_browser_page
from tests.support.commands import run_cli, wait_until
from tests.support.squares import save_scene
from yolo3._util.overwriting import ForeignFileError
from yolo3.evaluation import evaluate, report, write_report
from yolo3.formats import open_model, save_model

SQUARE_COLOR = [255, 0, 0]
LABEL_COLOR = [61, 255, 139]
DETECTION_COLOR = [255, 92, 225]
WEBP_BASE64_PREFIX = "UklGR"


@pytest.fixture
def run_eval(square_weights, capfd):
    """Return a function that runs `yolo3 eval` on two images, with markup in their names and classes.

    One image's red square has the wrong class on line 2, and the other's blue square has no label.
    """
    label_texts = {MARKUP: "2 .8125 .875 .125 .25\n1 .3125 .375 .125 .25", "b": "0 .3125 .375 .125 .25"}
    for stem, text in label_texts.items():
        save_scene(Path("data", f"{stem}.png")).with_suffix(".txt").write_text(text)
    Path("data/classes.txt").write_text("red\n</script><b>\nblue")
    save_model(open_model(square_weights, classes_path="data/classes.txt"), "a.keras")
    return partial(run_cli, capfd, "eval", "data", "--model", "a.keras")


def test_json_locates_each_label_issue(run_eval):
    issues = json.loads(run_eval("--json", "-").stdout)["suspects"]
    assert {(issue["kind"], issue["file"], issue["line"]) for issue in issues} == {
        ("wrong_class", f"data/{MARKUP}.txt", 2),
        ("missing", "data/b.txt", 1),
    }


@pytest.mark.parametrize("width", [360, 1280])
def test_report_shows_every_error_without_the_image_files(run_eval, width):
    assert run_eval("--report", "a.html").status == 0
    shutil.rmtree("data")
    with open_browser_page("file:", width=width) as page:
        page.goto(Path("a.html").resolve().as_uri())
        cards = page.locator("#errors .gallery button")
        expect(cards).to_have_count(2)
        assert fits_viewport_width(page)
        page.get_by_role("button", name="</script><b> detected as red: 1").press("Enter")
        expect(cards).to_contain_text(["Wrong class: </script><b> detected as red"])
        expect(page.locator("#suspects")).to_contain_text(f"data/{MARKUP}.txt, line 2")
        cards.press("Enter")
        for color in (SQUARE_COLOR, LABEL_COLOR, DETECTION_COLOR):
            wait_until(partial(has_color, page.locator("#viewer canvas"), color), timeout=10)


def test_two_models_are_compared_by_class_name(run_eval, square_weights):
    Path("names.txt").write_text("</script><b>\nother\nblue")
    save_model(open_model(square_weights, classes_path="names.txt"), "b.keras")
    result = run_eval("--model", "b.keras", "--report", "a.html", "--json", "-")
    assert [metrics["model"] for metrics in json.loads(result.stdout)["models"]] == ["a.keras", "b.keras"]
    with open_browser_page("file:") as page:
        page.goto(Path("a.html").resolve().as_uri())
        section = page.locator("#differences")
        section.get_by_role("button", name="False negative 1").click()
        expect(section.locator(".gallery button")).to_contain_text(["</script><b>, which b.keras detects"])


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--report", "user.html"], "did not write it"),
        (["--report", "out"], ".html"),
        (["--model", "a.keras"], "twice"),
    ],
)
def test_eval_rejects_invalid_report_options(run_eval, arguments, expected_text):
    Path("user.html").write_text("user content")
    result = run_eval(*arguments)
    assert result.status == 1
    assert expected_text in result.stderr
    assert Path("user.html").read_text() == "user content"


def test_write_report_replaces_only_a_previous_report(yolo):
    evaluations = {"a": evaluate(yolo, labels.write_keras_dataset())}
    write_report(evaluations, "a.html")
    write_report(evaluations, "a.html")
    Path("a.html").write_text("user content")
    with pytest.raises(ForeignFileError):
        write_report(evaluations, "a.html")
    assert Path("a.html").read_text() == "user content"


def test_thumbnails_shrink_to_fit_the_size_limit(yolo, monkeypatch):
    rng = np.random.default_rng(0)
    for index in range(20):
        Image.fromarray(rng.integers(0, 255, (400, 400, 3), np.uint8)).save(f"{index}.png")
    Path("val.txt").write_text("".join(f"{index}.png 0,0,9,9,0\n" for index in range(20)))
    monkeypatch.setattr(report, "_MAX_DATA_BYTES", 100_000)
    write_report({"a": evaluate(yolo, "val.txt")}, "a.html")
    assert Path("a.html").read_text().count(WEBP_BASE64_PREFIX) == 20
    assert Path("a.html").stat().st_size < 130_000
