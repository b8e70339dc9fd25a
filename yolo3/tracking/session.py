"""The state that carries over from frame to frame: tracks, counts, and the boxes to blur."""

import base64
import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolo3.arrays import Floats, Pixels, SizeHW
from yolo3.detections import Detections
from yolo3.errors import Yolo3Error
from yolo3.media.drawing import Annotator
from yolo3.media.images import DecodedImage
from yolo3.media.video import DEFAULT_FRAME_RATE, Frame
from yolo3.tracking.anonymize import BLUR_SCORE_FRACTION, BlurTracker, add_margin, blur_boxes
from yolo3.tracking.appearance import FEATURE_SIZE, AppearanceFeatures, compute_appearance_features
from yolo3.tracking.counting import (
    AnchorPoint,
    Event,
    EventCounts,
    Tally,
    format_counts,
    validate_counting_options,
)
from yolo3.tracking.regions import Line, Zone
from yolo3.tracking.timeouts import validate_track_timeout
from yolo3.tracking.tracker import MIN_TRACKED_SCORE, Tracker, get_frame_scale


@dataclass(frozen=True)
class TrackingConfig:
    """The options of tracking, counting and blurring. `score` is the threshold for reported detections."""

    score: float
    class_names: tuple[str, ...]
    track: bool
    regions: tuple[Line | Zone, ...]
    blur: bool
    anchor_point: AnchorPoint = "center"
    track_timeout: float | None = None

    def __post_init__(self) -> None:
        validate_track_timeout(self.track_timeout)
        validate_counting_options(self.regions, self.anchor_point)

    @property
    def min_detector_score(self) -> float:
        """Return the minimum score that the detector must report."""
        return min(self.min_tracked_score if self.track else 1, self.min_blurred_score if self.blur else 1)

    @property
    def min_tracked_score(self) -> float:
        return min(self.score, MIN_TRACKED_SCORE)

    @property
    def min_blurred_score(self) -> float:
        return self.score * BLUR_SCORE_FRACTION


class TrackingTotals(NamedTuple):
    """The totals of a video, or of a directory of images. The journal stores the values in this order."""

    name: str
    track_counts: Mapping[str, int]  # by class name
    event_counts: Mapping[str, EventCounts]  # by line or zone
    zone_seconds: Mapping[str, float]  # by zone


class Observation(NamedTuple):
    """All that a session takes from one frame. Replaying a session's observations restores its state."""

    frame_index: int
    time: float
    detections: Detections
    features: AppearanceFeatures
    frame_hw: SizeHW
    clock: float | None = None  # of a live source, whose observations are never stored

    def filter_by_score(self, min_score: float) -> Observation:
        """Return this observation with only the detections that reach `min_score`."""
        keep_mask = self.detections.scores >= min_score
        return self._replace(detections=self.detections[keep_mask], features=self.features[keep_mask])

    def to_json(self) -> list[Any]:
        """Return the list that the journal stores."""
        return [
            self.frame_index,
            self.time,
            self.detections.xyxy.tolist(),
            self.detections.scores.tolist(),
            self.detections.class_ids.tolist(),
            base64.b64encode(zlib.compress(self.features.tobytes(), 1)).decode(),
            list(self.frame_hw),
        ]

    @classmethod
    def from_json(cls, stored: list[Any], class_names: tuple[str, ...]) -> Observation:
        """Return the observation whose `to_json` gave `stored`."""
        frame_index, time, xyxy, scores, class_ids, encoded_features, (height, width) = stored
        detections = Detections(
            np.array(xyxy, np.float32).reshape(-1, 4),
            np.array(scores, np.float32),
            np.array(class_ids, np.intp),
            class_names,
        )
        features = np.frombuffer(zlib.decompress(base64.b64decode(encoded_features)), np.uint8)
        return cls(frame_index, time, detections, features.reshape(-1, FEATURE_SIZE), (height, width))


class Overlay(NamedTuple):
    """What is drawn on one frame: its regions, and either its detections or the blur that replaces them."""

    blurred_xyxy: Floats | None = None
    labeled_regions: tuple[tuple[Line | Zone, str], ...] = ()
    reference_hw: SizeHW | None = None  # the frame size to which the regions' points refer

    def draw(self, pixels: Pixels, detections: Detections, annotator: Annotator) -> Pixels:
        """Return a copy of `pixels` with the overlay."""
        if self.blurred_xyxy is None:
            canvas = annotator.draw(pixels, detections)
        else:
            canvas = blur_boxes(pixels, self.blurred_xyxy)
        canvas_hw = canvas.shape[0], canvas.shape[1]
        scale_xy = get_frame_scale(self.reference_hw or canvas_hw, canvas_hw)
        for region, label in self.labeled_regions:
            points = np.multiply(region.points, scale_xy).tolist()
            inward_xy = region.inward_xy if isinstance(region, Line) else None
            annotator.draw_region(canvas, points, label, inward_xy)
        return canvas


class TrackingSession:
    """Tracks, counts and blurs the objects of one video, or of consecutive images in one directory.

    For each frame, `observe` makes an observation, and `update` returns its results. To blur a video, pass
    the observations to `update_blur` too, `BLUR_WINDOW_SECONDS` ahead of `get_frame_blur_boxes`.
    """

    def __init__(self, config: TrackingConfig, name: str) -> None:
        """Errors and totals call the video or the directory `name`."""
        self.name = name
        self.config = config
        self.last_replayed_time = -math.inf
        self._tracker = Tracker(config.score, timeout=config.track_timeout)
        self._tally = Tally(config.regions, config.anchor_point)
        self._blur_tracker = BlurTracker() if config.blur else None
        self._update_count = 0
        self._reference_hw: SizeHW | None = None  # of the first frame, to which the regions' points refer
        self._are_regions_validated = False

    def validate_regions(self, image_hw: SizeHW) -> list[Yolo3Error]:
        """Return, on the first call, an error for each line and zone that lies outside the first frame."""
        if self._are_regions_validated:
            return []
        self._are_regions_validated = True
        height, width = self._reference_hw or image_hw
        return [
            Yolo3Error(f"{self.name}: {region} lies outside its {width}x{height} pixels")
            for region in self.config.regions
            if not region.is_in_view((height, width))
        ]

    def observe(self, detections: Detections, image: DecodedImage, frame: Frame | None) -> Observation:
        """Return the observation of `image`. Images with no `frame` are timed at the default frame rate."""
        scale_xy = np.divide(image.pixels.shape[1::-1], image.full_hw[::-1], dtype=np.float32)
        features = compute_appearance_features(image.pixels, detections.xyxy * np.tile(scale_xy, 2))
        if frame:
            return Observation(
                frame.index, float(frame.time), detections, features, image.full_hw, frame.clock
            )
        time = float(self._update_count / DEFAULT_FRAME_RATE)
        return Observation(self._update_count, time, detections, features, image.full_hw)

    def update(self, observation: Observation) -> tuple[Detections, list[Event]]:
        """Return the detections to report for `observation`, and the events that are now certain."""
        self._update_count += 1
        self._reference_hw = self._reference_hw or observation.frame_hw
        if not self.config.track:
            return observation.filter_by_score(self.config.score).detections, []
        observation = observation.filter_by_score(self.config.min_tracked_score)
        tracked = self._tracker.update_with_features(
            observation.detections, observation.time, observation.features, observation.frame_hw
        )
        if not self.config.regions:
            return tracked, []
        events = self._tally.update(
            tracked, observation.time, observation.frame_index, clock=observation.clock
        )
        return tracked, events

    def update_blur(self, observation: Observation) -> None:
        """Record `observation` for `get_frame_blur_boxes`. Without `config.blur`, do nothing."""
        if self._blur_tracker:
            observation = observation.filter_by_score(self.config.min_blurred_score)
            self._blur_tracker.update(
                observation.detections, observation.time, observation.features, observation.frame_hw
            )

    def get_frame_blur_boxes(self, time: float, frame_hw: SizeHW) -> Floats | None:
        """Return the boxes to blur in the video frame at `time`, or None without `config.blur`."""
        return self._blur_tracker.get_boxes(time, frame_hw) if self._blur_tracker else None

    def get_image_blur_boxes(self, observation: Observation) -> Floats | None:
        """Return the boxes to blur in the still image of `observation`, or None without `config.blur`."""
        if not self.config.blur:
            return None
        return add_margin(observation.filter_by_score(self.config.min_blurred_score).detections.xyxy)

    def replay(self, stored: list[Any], blur_observations: Iterable[list[Any]] = ()) -> None:
        """Apply an observation that an interrupted run stored, and discard its results.

        `blur_observations` are those of the skipped frames before it, which only blurring uses.
        """
        for blur_observation in blur_observations:
            self.update_blur(Observation.from_json(blur_observation, self.config.class_names))
        observation = Observation.from_json(stored, self.config.class_names)
        self.last_replayed_time = observation.time
        self.update_blur(observation)
        self.update(observation)
        if self._blur_tracker:
            self._blur_tracker.discard_before(observation.time)

    def create_overlay(self, blurred_xyxy: Floats | None) -> Overlay:
        """Return the overlay for the current frame, with the counts so far in the regions' labels."""
        labeled_regions = tuple(
            (region, f"{region.name}: {format_counts(self._tally.counts[region.name])}")
            for region in self.config.regions
        )
        return Overlay(blurred_xyxy, labeled_regions, self._reference_hw)

    def finish(self) -> tuple[TrackingTotals | None, list[Event]]:
        """Return the totals, or None without `config.track`, and the events that were still pending."""
        events = self._tally.finish()
        if not self.config.track:
            return None, events
        return TrackingTotals(
            self.name, self._tracker.counts, self._tally.counts, self._tally.seconds
        ), events
