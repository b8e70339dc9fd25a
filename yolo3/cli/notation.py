"""Parsers for the values of options: paths, sizes, masks, times, lines, zones and groups."""

import itertools
import re
from argparse import ArgumentTypeError
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

_NUMBER_PATTERN = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"


class NamedPoints(NamedTuple):
    name: str  # Empty if the text has no name.
    points: list[tuple[float, float]]


def parse_path(text: str) -> Path:
    return Path(text).expanduser()


def parse_size(text: str) -> tuple[int, int]:
    """Parse N or WxH, and return (height, width)."""
    match = re.fullmatch(r"(?P<width>[1-9][0-9]*)(?:[xX](?P<height>[1-9][0-9]*))?", text)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a size such as 416 or 640x384")
    return int(match["height"] or match["width"]), int(match["width"])


def parse_masks(text: str) -> list[list[int]]:
    """Parse the anchor indices of each head, with a slash between heads."""
    text = text.replace(" ", "")
    if not re.fullmatch(r"[0-9]{1,3}([,/][0-9]{1,3})*", text):
        raise ArgumentTypeError(f"{text!r} is not a list of masks such as 3,4,5/0,1,2")
    return [[int(index) for index in mask.split(",")] for mask in text.split("/")]


def parse_numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a comma-separated list of numbers") from None


def parse_seconds(text: str) -> float:
    """Parse [[HOURS:]MINUTES:]SECONDS."""
    text = text.strip()
    if not re.fullmatch(rf"(?:[0-9]{{1,6}}:){{0,2}}{_NUMBER_PATTERN}s?", text):
        raise ArgumentTypeError(f"{text!r} is not a time such as 90, 1:30 or 1:02:03.5")
    fields = [Decimal(field) for field in text.removesuffix("s").split(":")]
    if any(field >= 60 for field in fields[1:]):
        raise ArgumentTypeError(f"{text!r} has minutes or seconds of 60 or more")
    return float(sum(field * 60**exponent for exponent, field in enumerate(reversed(fields))))


def parse_line(text: str) -> NamedPoints:
    line = _parse_named_points(text, example="door=0,400,640,400")
    if len(line.points) != 2:
        raise ArgumentTypeError(f"{text!r} has {len(line.points)} points, but a line has 2")
    return line


def parse_zone(text: str) -> NamedPoints:
    return _parse_named_points(text, example="yard=0,0,300,0,300,200,0,200")


def parse_group(text: str) -> tuple[str, list[str]]:
    """Parse NAME=A,B, and return the group's name and its class names."""
    name, _, member_text = text.partition("=")
    members = [member for member in member_text.strip().split(",") if member.strip()]
    if not name.strip() or not members:
        raise ArgumentTypeError(f"{text!r} is not a group such as vehicle=car,bus,truck")
    return name.strip(), members


def _parse_named_points(text: str, example: str) -> NamedPoints:
    """Parse [NAME=]x1,y1,x2,y2,... Brackets are ignored, since drawing tools export points as lists."""
    name, _, coordinate_text = text.rpartition("=")
    tokens = re.findall(r"[^\s,;()\[\]]+", coordinate_text)
    if (
        not tokens
        or len(tokens) % 2
        or not all(re.fullmatch(f"-?{_NUMBER_PATTERN}", token) for token in tokens)
    ):
        raise ArgumentTypeError(f"{text!r} is not a name and pairs of x,y in pixels, such as {example}")
    points = [(float(x), float(y)) for x, y in itertools.batched(tokens, 2, strict=True)]
    return NamedPoints(name.strip(), points)
