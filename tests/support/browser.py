"""Helpers that test pages in Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=alert(1)>'\"&amp;"  # A name that opens a dialog if a page treats it as HTML.
_FAKE_CAMERA_FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@contextmanager
def open_browser_page(*allowed_url_prefixes, width=1280):
    """Yield a page. Fail on a script error, a dialog, or a request outside `allowed_url_prefixes`."""
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        pytest.skip("needs Chromium")
    violations = []

    def check_request(request):
        if not request.url.startswith((*allowed_url_prefixes, "blob:", "data:")):
            violations.append(request)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path, args=_FAKE_CAMERA_FLAGS)
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("pageerror", violations.append)
        page.on("dialog", violations.append)
        page.on("request", check_request)
        yield page
        browser.close()
    assert violations == []


def fits_viewport_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def has_color(canvas, rgb):
    """Return whether a pixel of `canvas` differs from `rgb` by less than 20 in every channel."""
    return canvas.evaluate(
        """(canvas, rgb) => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const matchesAt = (offset) => rgb.every((value, i) => Math.abs(data[offset + i] - value) < 20);
            return data.some((_, offset) => offset % 4 === 0 && matchesAt(offset));
        }""",
        rgb,
    )
