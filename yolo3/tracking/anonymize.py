"""Blurring objects, also in the frames in which the detector missed them."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from yolo3.arrays import Floats, Indices, Pixels, SizeHW
from yolo3.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from yolo3.detections import NO_TRACK_ID, Detections
from yolo3.tracking.appearance import AppearanceFeatures
from yolo3.tracking.timeouts import MOVING_TIMEOUT
from yolo3.tracking.tracker import Tracker

# Blurring too much does little harm, so each of these errs on that side.
BLUR_SCORE_FRACTION = 1 / 3  # of the score threshold, from which a box is blurred
BLUR_WINDOW_SECONDS = 0.5  # before and after each detection
MAX_DETECTION_INTERVAL = 0.25  # seconds, after which the detector runs even on a skipped frame
_MARGIN = 0.15  # of a box's size, on each side
_MARGIN_GROWTH = 0.5  # for each second that a box is held without a detection
_CELL_COUNT = 6  # along a blurred box's longer side. Each cell keeps only its mean color.
_MAX_FRAME_COUNT = 1024  # This bounds the memory even if the timestamps stop advancing.


class _FrameBoxes(NamedTuple):
    time: float
    track_ids: Indices
    relative_xyxy: Floats  # fractions of the frame, whose size may change


class BlurTracker:
    """Finds the boxes to blur in each frame of one video, from the detections before and after it."""

    def __init__(self) -> None:
        self._tracker = Tracker(score=0, reports_all=True, timeout=MOVING_TIMEOUT)
        self._frames: deque[_FrameBoxes] = deque(maxlen=_MAX_FRAME_COUNT)

    def update(
        self, detections: Detections, time: float, features: AppearanceFeatures | None, frame_hw: SizeHW
    ) -> None:
        """Record the `detections` of the frame at `time`."""
        track_ids = self._tracker.update_with_features(detections, time, features, frame_hw).track_ids
        assert track_ids is not None
        has_id = track_ids != NO_TRACK_ID  # The others are duplicates, which the margin covers.
        relative_xyxy = detections.xyxy[has_id] / np.array(frame_hw[::-1] * 2, np.float32)
        self._frames.append(_FrameBoxes(time, track_ids[has_id], relative_xyxy))

    def discard_before(self, time: float) -> None:
        """Discard the detections that no frame from `time` on needs."""
        frames = self._frames
        while len(frames) > 1 and frames[0].time < time - BLUR_WINDOW_SECONDS and frames[1].time <= time:
            frames.popleft()

    def get_boxes(self, time: float, frame_hw: SizeHW) -> Floats:
        """Return the boxes to blur in the frame at `time`, in pixels of `frame_hw`.

        A box is interpolated between its object's detections. Before and after them it is held, and grows.
        """
        self.discard_before(time)
        box_counts = [len(frame.track_ids) for frame in self._frames]
        if not any(box_counts):
            return np.zeros((0, 4), np.float32)
        track_ids = np.concatenate([frame.track_ids for frame in self._frames])
        order = np.argsort(track_ids, kind="stable")  # by track, then by time
        times = np.repeat([frame.time for frame in self._frames], box_counts)[order]
        relative_xyxy = np.concatenate([frame.relative_xyxy for frame in self._frames])[order]

        # For each track, these index its first and last boxes, and the two around `time`.
        first_indices = np.flatnonzero(np.diff(track_ids[order], prepend=NO_TRACK_ID))
        last_indices = np.append(first_indices[1:], len(order)) - 1
        past_counts = np.add.reduceat(times <= time, first_indices, dtype=np.intp)
        before = np.maximum(first_indices + past_counts - 1, first_indices)
        after = np.minimum(first_indices + past_counts, last_indices)

        intervals = times[after] - times[before]
        weights = np.divide(time - times[before], intervals, out=np.zeros(len(before)), where=intervals > 0)
        steps = relative_xyxy[after] - relative_xyxy[before]
        interpolated_xyxy = (relative_xyxy[before] + weights[:, None] * steps) * (frame_hw[::-1] * 2)

        held_seconds = np.maximum(times[first_indices] - time, time - times[last_indices]).clip(0)
        margins = _MARGIN + _MARGIN_GROWTH * held_seconds[:, None]
        return add_margin(interpolated_xyxy.astype(np.float32), margins)


def add_margin(xyxy: Floats, margin: float | Floats = _MARGIN) -> Floats:
    """Return the boxes `xyxy`, grown on each side by the fraction `margin` of their size."""
    cxcywh = xyxy_to_cxcywh(xyxy)
    cxcywh[:, 2:] *= 1 + 2 * margin
    return cxcywh_to_xyxy(cxcywh)


def blur_boxes(pixels: Pixels, xyxy: Floats) -> Pixels:
    """Return a copy of `pixels` in which each box keeps only a few mean colors, which is irreversible."""
    canvas = np.array(pixels, order="C")
    corners = np.hstack([np.floor(xyxy[:, :2]), np.ceil(xyxy[:, 2:])]).clip(0).astype(int)
    for left, top, right, bottom in corners.tolist():
        area = canvas[top:bottom, left:right]
        if area.size:
            size_wh = area.shape[1::-1]
            cells_wh = [max(1, round(_CELL_COUNT * side / max(size_wh))) for side in size_wh]
            area[:] = cv2.resize(cv2.resize(area, cells_wh, interpolation=cv2.INTER_AREA), size_wh)
    return canvas
