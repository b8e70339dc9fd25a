"""The geometry of the lines and zones at which objects are counted."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from yolo3.arrays import SizeHW
from yolo3.errors import Yolo3Error

Point = tuple[float, float]

# How far an object must get past a border, as a fraction of its size. Jitter on the border then counts once.
_MARGIN = 0.25
_MAX_COORDINATE = 10**6
# A fraction of a segment's length, so that rounding lets no step pass between two edges at their corner.
_TOLERANCE = 1e-9


class InvalidRegionError(Yolo3Error):
    """The points of the line or zone `name` are invalid."""

    def __init__(self, region: Region, cause: str) -> None:
        super().__init__(f"{region}: {cause}")
        self.name = region.name


class Region(ABC):
    """A border between an inside and an outside."""

    type_name: str
    events: tuple[str, str]  # for crossing inward, and outward

    def __init__(self, name: str, points: Iterable[Point]) -> None:
        self.name = name
        self.points = tuple((float(x), float(y)) for x, y in points)
        coordinates = [coordinate for point in self.points for coordinate in point]
        if not all(abs(coordinate) < _MAX_COORDINATE for coordinate in coordinates):
            raise InvalidRegionError(self, "its points must be pixels of the image")
        if all(0 <= coordinate <= 1 for coordinate in coordinates):
            raise InvalidRegionError(self, "give its points in pixels, not as fractions of the image")

    def __str__(self) -> str:
        return f"the {self.type_name} {self.name!r}"

    def is_in_view(self, image_hw: SizeHW) -> bool:
        """Return whether any part of the region lies in an image of `image_hw`."""
        corners = [(round(x), round(y)) for x, y in self.points]
        return any(cv2.clipLine((0, 0, *image_hw[::-1]), *edge)[0] for edge in _get_edges(corners))

    @abstractmethod
    def get_signed_distance(self, xy: Point) -> float:
        """Return the distance of `xy` from the border, which is positive inside and negative outside."""

    @abstractmethod
    def get_margin(self, wh: Point, is_inside: bool) -> float:
        """Return the distance from the border at which an object of size `wh` is certainly on its side."""

    def is_crossed(self, start: Point, end: Point) -> bool:
        """Return whether the step from `start` to `end`, which changes sides, passes through the border."""
        return True

    def find_waypoints(self, start: Point, end: Point) -> list[Point]:
        """Return a point between each two border crossings on the step from `start` to `end`, in order."""
        return []


class Line(Region):
    """A line segment. "in" is from left to right for someone who stands on `start` and faces `end`."""

    type_name = "line"
    events = ("in", "out")

    def __init__(self, name: str, start: Point, end: Point) -> None:
        super().__init__(name, [start, end])
        length = math.dist(*self.points)
        if not length:
            raise InvalidRegionError(self, "its two points are the same")
        (x1, y1), (x2, y2) = self.points
        self.inward_xy = (y1 - y2) / length, (x2 - x1) / length  # the unit normal

    def get_signed_distance(self, xy: Point) -> float:
        x, y = self.points[0]
        normal_x, normal_y = self.inward_xy
        return (xy[0] - x) * normal_x + (xy[1] - y) * normal_y

    def get_margin(self, wh: Point, is_inside: bool) -> float:
        return _MARGIN * math.hypot(wh[0] * self.inward_xy[0], wh[1] * self.inward_xy[1])

    def is_crossed(self, start: Point, end: Point) -> bool:
        """Return False for a step that goes around an end of the line."""
        return _compute_side_product((start, end), self.points) <= 0


class Zone(Region):
    """A polygon, or a rectangle that is given by two opposite corners."""

    type_name = "zone"
    events = ("enter", "leave")

    def __init__(self, name: str, points: Iterable[Point]) -> None:
        super().__init__(name, points)
        if len(self.points) == 2:
            (left, top), (right, bottom) = self.points
            self.points = (left, top), (right, top), (right, bottom), (left, bottom)
        self._contour = np.array(self.points, np.float32)
        if len(self.points) < 3 or _is_self_intersecting(self.points) or not cv2.contourArea(self._contour):
            raise InvalidRegionError(self, "it needs three or more corners, in their order around its edge")

    def is_in_view(self, image_hw: SizeHW) -> bool:
        return (
            super().is_in_view(image_hw) or self.get_signed_distance((0, 0)) > 0
        )  # It may contain the image.

    def get_signed_distance(self, xy: Point) -> float:
        return cv2.pointPolygonTest(self._contour, xy, measureDist=True)

    def get_margin(self, wh: Point, is_inside: bool) -> float:
        return 0 if is_inside else _MARGIN * min(wh)  # A zone may be narrower than the object.

    def find_waypoints(self, start: Point, end: Point) -> list[Point]:
        intersections = (_intersect_segments((start, end), edge) for edge in _get_edges(self.points))
        fractions = sorted(fraction for fraction in intersections if fraction is not None)
        midpoints = (
            (first + second) / 2
            for first, second in itertools.pairwise(fractions)
            if second - first > _TOLERANCE
        )
        x1, y1 = start
        x2, y2 = end
        return [(x1 + (x2 - x1) * fraction, y1 + (y2 - y1) * fraction) for fraction in midpoints]


def _intersect_segments(step: tuple[Point, Point], edge: tuple[Point, Point]) -> float | None:
    """Return the fraction of `step` at which it meets `edge`, or None if they are disjoint or parallel."""
    (x1, y1), (x2, y2) = step
    (x3, y3), (x4, y4) = edge
    determinant = (x2 - x1) * (y4 - y3) - (y2 - y1) * (x4 - x3)
    if not determinant:
        return None
    step_fraction = ((x3 - x1) * (y4 - y3) - (y3 - y1) * (x4 - x3)) / determinant
    edge_fraction = ((x3 - x1) * (y2 - y1) - (y3 - y1) * (x2 - x1)) / determinant
    is_on_both = all(-_TOLERANCE <= value <= 1 + _TOLERANCE for value in (step_fraction, edge_fraction))
    return step_fraction if is_on_both else None


def _is_self_intersecting(corners: Sequence[Point]) -> bool:
    return any(
        _compute_side_product(first, second) < 0 and _compute_side_product(second, first) < 0
        for first, second in itertools.combinations(_get_edges(corners), 2)
    )


def _get_edges[Corner](corners: Sequence[Corner]) -> Iterable[tuple[Corner, Corner]]:
    return itertools.pairwise([*corners, *corners[:1]])


def _compute_side_product(segment: Sequence[Point], points: Sequence[Point]) -> float:
    """Return a value that is negative if the two `points` lie on opposite sides of the extended `segment`."""
    (x1, y1), (x2, y2) = segment
    return math.prod((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in points)
