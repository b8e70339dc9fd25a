"""`Detections`: the objects that were detected in one image."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from yolo3.arrays import Floats, Indices, SizeHW
from yolo3.errors import MissingExtraError

NO_TRACK_ID = -1  # in `Detections.track_ids`, as in supervision; null in JSON


class Detection(NamedTuple):
    """One object, in plain Python values."""

    box: tuple[float, float, float, float]  # x1, y1, x2, y2
    score: float
    class_id: int
    class_name: str


class TrackIdentity(NamedTuple):
    """The id under which a track is reported, and the class of every detection that has this id."""

    track_id: int
    class_name: str


class TrackingContext(NamedTuple):
    """What a `Tally` needs from the `Tracker` beyond the ids: a track has a key before it has an id."""

    keys: Indices  # (N,), NO_TRACK_ID for a box whose track is uncertain
    identities: Mapping[int, TrackIdentity | None]  # by key, of all tracks that have not expired
    scale_xy: tuple[float, float]  # from this frame's pixels to the first frame's


class ClassNameList(list[str]):
    """A list that compares with a string elementwise, so `detections[detections.names == "dog"]` works."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return list(self) == other

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else list(self) != other


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with a row for each object, by descending score."""

    xyxy: Floats  # (N, 4), in pixels of the upright image
    scores: Floats  # (N,)
    class_ids: Indices  # (N,)
    class_names: tuple[str, ...] = field(repr=False)  # all of the model's, by class id
    track_ids: Indices | None = None  # (N,), from a Tracker; NO_TRACK_ID where the track is uncertain
    tracking_context: TrackingContext | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        count = len(self.scores)
        shapes = self.xyxy.shape, self.scores.shape, self.class_ids.shape
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(f"xyxy, scores and class_ids need shapes (N, 4), (N,) and (N,), not {shapes}")

    @classmethod
    def from_ground_truth(cls, xyxy: Floats, class_ids: Indices, class_names: tuple[str, ...]) -> Detections:
        """Return labeled boxes as detections with a score of 1, for drawing."""
        return cls(xyxy, np.ones(len(xyxy), np.float32), class_ids, class_names)

    @classmethod
    def empty(cls, class_names: tuple[str, ...]) -> Detections:
        """Return the result for an image with no objects."""
        return cls.from_ground_truth(np.empty((0, 4), np.float32), np.empty(0, np.intp), class_names)

    @property
    def names(self) -> ClassNameList:
        """The class name of each object."""
        return ClassNameList(self.class_names[class_id] for class_id in self.class_ids)

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        boxes = map(tuple, self.xyxy.tolist())
        return map(Detection, boxes, self.scores.tolist(), self.class_ids.tolist(), self.names, strict=True)

    def __getitem__(self, index: Any) -> Detections:
        """Select rows by any NumPy index, as in `detections[detections.scores > 0.5]`."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        track_ids = None if self.track_ids is None else self.track_ids[rows]
        context = self.tracking_context
        if context:
            context = context._replace(keys=context.keys[rows])
        return Detections(
            self.xyxy[rows], self.scores[rows], self.class_ids[rows], self.class_names, track_ids, context
        )

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the objects as they appear in JSON output."""
        objects: list[dict[str, Any]] = [
            {
                "box": [round(coordinate, 2) for coordinate in detection.box],
                "score": round(detection.score, 5),
                "class_id": detection.class_id,
                "class_name": detection.class_name,
            }
            for detection in self
        ]
        if self.track_ids is not None:
            for fields, track_id in zip(objects, self.track_ids.tolist(), strict=True):
                fields["track_id"] = None if track_id == NO_TRACK_ID else track_id
        return objects

    def to_row(self, size_hw: SizeHW) -> dict[str, Any]:
        """Return the JSON fields that describe an image of `size_hw` with these detections."""
        height, width = size_hw
        return {"width": width, "height": height, "detections": self.to_dicts()}

    def to_supervision(self) -> Any:
        """Return a copy as a `supervision.Detections`, with the names in `data["class_name"]`."""
        try:
            import supervision
        except ModuleNotFoundError:
            raise MissingExtraError("to_supervision", "supervision") from None
        return supervision.Detections(
            self.xyxy.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    @classmethod
    def from_supervision(cls, other: Any, class_names: Sequence[str] | None = None) -> Detections:
        """Convert the `supervision.Detections` `other`. Missing scores become 1, and missing class ids 0.

        `class_names` defaults to the names in `other.data`, and otherwise to the class ids as text.
        """
        scores = np.ones(len(other)) if other.confidence is None else other.confidence
        class_ids = np.array([0] * len(other) if other.class_id is None else other.class_id, np.intp)
        if not class_names:
            names_by_id = dict(zip(class_ids.tolist(), other.data.get("class_name", []), strict=False))
            class_count = class_ids.max(initial=-1) + 1
            class_names = [str(names_by_id.get(class_id, class_id)) for class_id in range(class_count)]
        detections = cls(
            np.asarray(other.xyxy, np.float32),
            np.asarray(scores, np.float32),
            class_ids,
            tuple(class_names),
            None if other.tracker_id is None else np.asarray(other.tracker_id, np.intp),
        )
        return detections[np.argsort(-detections.scores, kind="stable")]
