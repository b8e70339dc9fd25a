"""The state of a track: its motion, size, appearance and resting box.

Tracks are the rows of one structured array. A detection is represented as the track that it would start.
"""

import numpy as np
from numpy.typing import NDArray

from yolo3.arrays import Floats, Indices
from yolo3.boxes import box_area, cxcywh_to_xyxy, intersection_area, xyxy_to_cxcywh
from yolo3.detections import NO_TRACK_ID
from yolo3.tracking import kalman
from yolo3.tracking.appearance import FEATURE_SIZE, AppearanceFeatures

MIN_DETECTION_COUNT = 3  # A track with fewer detections is tentative, and may be a false positive.

# The weights of a new detection in a track's moving averages.
_SIZE_GAIN = 0.3
_APPEARANCE_GAIN = 0.07

_MAX_STATIONARY_SPEED = 0.1  # per second, in sides of a square with the object's area
_MIN_FRACTION_INSIDE = 0.6  # of a box, that lies in the resting box
_MIN_FRACTION_VISIBLE = 0.25  # of the resting box, since a partly occluded object has a smaller box

Mask = NDArray[np.bool_]

TRACK = np.dtype(
    [
        ("key", np.intp),  # unique from the first detection on
        ("id", np.intp),  # NO_TRACK_ID while the track is tentative
        ("class_id", np.intp),  # the most frequent so far
        ("detection_count", np.intp),  # above the score threshold
        ("motion_time", float),  # of the last detection, on the two clocks of `TrackTimer`
        ("video_time", float),
        ("xy", float, 2),  # These three are the Kalman filter's state.
        ("velocity_xy", float, 2),
        ("covariance", float, 3),
        ("log_wh", float, 2),
        ("appearance", np.float32, FEATURE_SIZE),
        ("resting_xyxy", np.float32, 4),  # where the object was last stationary
        ("is_stationary", bool),  # It has not left `resting_xyxy`.
    ],
    align=True,
)


def create_tracks(
    xyxy: Floats,
    class_ids: Indices,
    features: AppearanceFeatures | None,
    motion_time: float,
    video_time: float,
) -> np.ndarray:
    """Return the track that each box would start."""
    tracks = np.zeros(len(xyxy), TRACK)
    cxcywh = xyxy_to_cxcywh(xyxy)
    tracks["id"] = NO_TRACK_ID
    tracks["class_id"] = class_ids
    tracks["motion_time"] = motion_time
    tracks["video_time"] = video_time
    tracks["xy"] = cxcywh[:, :2]
    tracks["log_wh"] = np.log(np.maximum(cxcywh[:, 2:], 1))
    tracks["resting_xyxy"] = xyxy
    tracks["is_stationary"] = True
    kalman.initialize_covariance(tracks, get_areas(tracks))
    if features is not None:
        tracks["appearance"] = features
    return tracks


def get_boxes(tracks: np.ndarray) -> Floats:
    """Return the estimated box of each track, as xyxy."""
    return cxcywh_to_xyxy(np.hstack([tracks["xy"], np.exp(tracks["log_wh"])]))


def get_areas(tracks: np.ndarray) -> np.ndarray:
    """Return the area of each track's estimated box."""
    log_wh = tracks["log_wh"]
    return np.exp(log_wh[:, 0] + log_wh[:, 1])


def predict_tracks(tracks: np.ndarray, motion_time: float) -> np.ndarray:
    """Return copies of `tracks` that have moved at a constant velocity until `motion_time`."""
    predictions = tracks.copy()
    kalman.predict_state(predictions, get_areas(tracks), motion_time - tracks["motion_time"])
    return predictions


def correct_tracks(tracks: np.ndarray, boxes: np.ndarray, is_shared: Mask, is_unoccluded: Mask) -> None:
    """Update the predicted `tracks` in place, each with its row of `boxes`.

    A box that `is_shared` by two objects does not change the size. Only one that `is_unoccluded` changes
    the appearance.
    """
    areas = get_areas(tracks)
    noise = np.where(is_shared, kalman.SHARED_BOX_NOISE, kalman.BOX_NOISE)
    kalman.correct_state(tracks, areas, boxes["xy"], noise)

    mean_gain = 1 / (tracks["detection_count"] + 1)  # A new track is the plain mean of its boxes.
    for field, min_gain, is_usable in (
        ("log_wh", _SIZE_GAIN, ~is_shared),
        ("appearance", _APPEARANCE_GAIN, is_unoccluded),
    ):
        gain = (is_usable * np.maximum(mean_gain, min_gain)).astype(tracks[field].dtype)
        tracks[field] += gain[:, None] * (boxes[field] - tracks[field])
    tracks["motion_time"] = boxes["motion_time"]
    tracks["video_time"] = boxes["video_time"]
    _update_resting_boxes(tracks, boxes["resting_xyxy"], areas)


def is_at_rest(xyxy: Floats, resting_xyxy: Floats) -> Mask:
    """Return whether each box can show an object, whole or in part, that has not left its `resting_xyxy`."""
    min_areas = np.maximum(
        _MIN_FRACTION_INSIDE * box_area(xyxy), _MIN_FRACTION_VISIBLE * box_area(resting_xyxy)
    )
    return intersection_area(xyxy, resting_xyxy) > min_areas


def _update_resting_boxes(tracks: np.ndarray, xyxy: Floats, areas: np.ndarray) -> None:
    resting_xyxy = tracks["resting_xyxy"]
    is_stationary = tracks["is_stationary"]
    if is_stationary.any():
        is_stationary &= is_at_rest(xyxy, resting_xyxy)
    is_slow = (tracks["velocity_xy"] ** 2).sum(axis=1) < _MAX_STATIONARY_SPEED**2 * areas
    is_replaced = ~is_stationary
    if is_slow.any():
        # The box of an object that is becoming occluded shrinks, and must not replace its whole box.
        is_replaced |= is_slow & (box_area(xyxy) >= box_area(resting_xyxy))
        is_stationary |= is_slow
    np.copyto(resting_xyxy, xyxy, where=is_replaced[:, None])
