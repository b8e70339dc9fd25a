"""The parsers of option values."""

from argparse import ArgumentTypeError
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo3.cli import notation


@pytest.mark.parametrize(
    ("text", "expected"), [("90", 90), ("1:30", 90), (" 1:02:03.5", 3723.5), (".2s", 0.2), ("90:00", 5400)]
)
def test_parse_seconds(text, expected):
    assert notation.parse_seconds(text) == expected


@pytest.mark.parametrize("text", ["", "-1", "1:60", "1,5", "nan", "1e3", "1:2:3:4", "٣"])
def test_parse_seconds_rejects_invalid_text(text):
    with pytest.raises(ArgumentTypeError):
        notation.parse_seconds(text)


@pytest.mark.parametrize(("text", "expected_hw"), [("416", (416, 416)), ("640x384", (384, 640))])
def test_parse_size_returns_height_and_width(text, expected_hw):
    assert notation.parse_size(text) == expected_hw


@given(st.lists(st.tuples(st.integers(-99, 9999), st.integers(-99, 9999)), min_size=3), st.text("aé =,"))
def test_parse_zone_accepts_formats_of_drawing_tools(points, name):
    for text in (str(points), str(list(map(list, points))), " ".join(f"{x},{y}" for x, y in points)):
        assert notation.parse_zone(f"{name}={text}") == (name.strip(), points)


@given(st.text("0123456789.,:=-s[] ;a\n²"))
def test_any_text_gives_finite_numbers_or_usage_error(text):
    with suppress(ArgumentTypeError):
        assert 0 <= notation.parse_seconds(text) < 1e10
    with suppress(ArgumentTypeError):
        assert all(abs(x) < 1e9 and abs(y) < 1e9 for x, y in notation.parse_zone(text).points)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (notation.parse_line, "a=1,2,3"),
        (notation.parse_line, "1,2,3,4,5,6"),
        (notation.parse_group, "car,bus"),
        (notation.parse_size, "0x32"),
        (notation.parse_masks, "3,4/"),
    ],
)
def test_error_quotes_invalid_text(parse, text):
    with pytest.raises(ArgumentTypeError, match=text):
        parse(text)
