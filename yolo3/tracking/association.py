"""Matching one frame's boxes to tracks.

Each track is compared only with the boxes nearest to it, so the work grows linearly with the scene.
A cost approximates the negative log of a likelihood. A strong box reaches the score threshold, and a weak
one does not.
"""

from typing import NamedTuple

import numpy as np

from yolo3.arrays import Floats, Indices
from yolo3.boxes import paired_iou, xyxy_to_cxcywh
from yolo3.tracking import kalman
from yolo3.tracking.appearance import compute_appearance_distances
from yolo3.tracking.assignment import solve_assignment
from yolo3.tracking.neighbors import find_nearest_points
from yolo3.tracking.tracks import MIN_DETECTION_COUNT, Mask, get_areas, get_boxes, is_at_rest

_CANDIDATE_COUNT = 16  # boxes for each track

_SIZE_NOISE = 0.4  # the standard deviation of the logarithm of a box's width and height
_DEGREES_OF_FREEDOM = 4.0  # of Student's t, since boxes jump more often than a Gaussian allows
_NEUTRAL_APPEARANCE_DISTANCE = 0.35  # A lower one is evidence for the same object, and a higher one against.
_APPEARANCE_WEIGHT = 18.0
_OTHER_CLASS_COST = 2.0
_WEAK_BOX_COST = 2.0
_NEW_TRACK_COST = 1.5
_MAX_NEW_UNCERTAINTY_COST = 4.0  # Without this limit, no track could start where frames are a second apart.
_MAX_MISMATCH_COST = 3.0  # Above this, a box may show another object than its track's.
_MAX_COST = 8.0  # Above this, a box is more likely a new object.

# A box is shared with a track that was lost this recently, overlaps it this much, and fits almost as well.
_SHARED_MAX_LOST_SECONDS = 1.0
_SHARED_MIN_IOU = 0.2
_SHARED_MAX_EXTRA_COST = 6.0


class Matches(NamedTuple):
    """The result of association, with a row for each box."""

    track_indices: Indices  # -1 for a box without a track
    is_shared: Mask  # It also fits a track that has just been lost, as when two people get one box.
    is_poor_fit: Mask


def match_active_tracks(
    predictions: np.ndarray, boxes: np.ndarray, is_strong: Mask, *, use_appearance: bool
) -> Matches:
    """Match `boxes` to predicted tracks at the least total cost. Strong boxes are matched first."""
    candidates = find_nearest_points(predictions["xy"], boxes["xy"], _CANDIDATE_COUNT)  # (M, K)
    mismatch_costs = _compute_mismatch_costs(predictions, boxes, candidates, use_appearance=use_appearance)
    costs = mismatch_costs + _compute_uncertainty_costs(predictions)[:, None]

    track_indices = np.full(len(boxes), -1)
    match_costs = np.full(len(boxes), -np.inf)
    is_poor_fit = np.zeros(len(boxes), bool)
    is_free = np.ones(len(predictions), bool)
    for is_eligible, max_cost in ((is_strong, _MAX_COST), (~is_strong, _MAX_COST - _WEAK_BOX_COST)):
        if not is_eligible.any():
            continue
        is_allowed = (costs < max_cost) & is_eligible[candidates] & is_free[:, None]
        if is_allowed.any():
            pairs = _assign_candidates(candidates, costs, is_allowed, max_cost)
            box_indices = candidates[pairs]
            track_indices[box_indices] = pairs[0]
            match_costs[box_indices] = costs[pairs]
            is_poor_fit[box_indices] = mismatch_costs[pairs] > _MAX_MISMATCH_COST
            is_free[pairs[0]] = False

    is_shared = np.zeros(len(boxes), bool)
    undetected_seconds = boxes["motion_time"][0] - predictions["motion_time"]
    is_lost = (
        is_free
        & (predictions["detection_count"] >= MIN_DETECTION_COUNT)
        & (undetected_seconds < _SHARED_MAX_LOST_SECONDS)
    )
    if is_lost.any():
        lost_candidates = candidates[is_lost]
        lost_xyxy = get_boxes(predictions[is_lost])
        ious = paired_iou(lost_xyxy[:, None], _get_detected_boxes(boxes)[lost_candidates])
        is_similar_cost = costs[is_lost] < match_costs[lost_candidates] + _SHARED_MAX_EXTRA_COST
        is_shared[lost_candidates[is_similar_cost & (ious > _SHARED_MIN_IOU)]] = True
    return Matches(track_indices, is_shared, is_poor_fit)


def match_dormant_tracks(
    dormant: np.ndarray, boxes: np.ndarray, *, use_appearance: bool
) -> tuple[Indices, Indices]:
    """Return the paired indices of `dormant` tracks and `boxes` that agree in position, class and colors."""
    resting_xy = xyxy_to_cxcywh(dormant["resting_xyxy"])[:, :2]
    candidates = find_nearest_points(boxes["xy"], resting_xy, _CANDIDATE_COUNT)  # (N, K)
    xyxy = _get_detected_boxes(boxes)[:, None]
    resting_xyxy = dormant["resting_xyxy"][candidates]
    is_allowed = is_at_rest(xyxy, resting_xyxy) & (
        boxes["class_id"][:, None] == dormant["class_id"][candidates]
    )
    if use_appearance and is_allowed.any():
        distances = compute_appearance_distances(boxes["appearance"], dormant["appearance"], candidates)
        is_allowed &= distances < _NEUTRAL_APPEARANCE_DISTANCE
    pairs = _assign_candidates(candidates, -paired_iou(xyxy, resting_xyxy), is_allowed, 0)
    return candidates[pairs], pairs[0]


def _compute_mismatch_costs(
    predictions: np.ndarray, boxes: np.ndarray, candidates: Indices, *, use_appearance: bool
) -> np.ndarray:
    """Return how badly each of M predicted tracks fits its K `candidates` among `boxes`, as (M, K)."""
    variances = kalman.get_position_variances(predictions) + kalman.BOX_NOISE**2 * get_areas(predictions)
    position_errors = _get_squared_distances(predictions["xy"], boxes["xy"], candidates) / variances[:, None]
    size_errors = _get_squared_distances(predictions["log_wh"], boxes["log_wh"], candidates) / _SIZE_NOISE**2
    costs = (_DEGREES_OF_FREEDOM / 2 + 1) * np.log(
        (1 + position_errors / _DEGREES_OF_FREEDOM) * (1 + size_errors / _DEGREES_OF_FREEDOM)
    )
    costs += _OTHER_CLASS_COST * (boxes["class_id"][candidates] != predictions["class_id"][:, None])
    if use_appearance:
        distances = compute_appearance_distances(predictions["appearance"], boxes["appearance"], candidates)
        costs += _APPEARANCE_WEIGHT * (distances - _NEUTRAL_APPEARANCE_DISTANCE)
    return costs


def _compute_uncertainty_costs(predictions: np.ndarray) -> np.ndarray:
    """Return the cost that the variance of each predicted track's position adds to any of its matches."""
    box_variances = kalman.BOX_NOISE**2 * get_areas(predictions)
    costs = np.log1p(kalman.get_position_variances(predictions) / box_variances)
    is_new = predictions["detection_count"] < MIN_DETECTION_COUNT
    return np.where(is_new, np.minimum(costs, _MAX_NEW_UNCERTAINTY_COST) + _NEW_TRACK_COST, costs)


def _get_squared_distances(first: np.ndarray, second: np.ndarray, candidates: Indices) -> np.ndarray:
    return (second[:, 0][candidates] - first[:, :1]) ** 2 + (second[:, 1][candidates] - first[:, 1:]) ** 2


def _assign_candidates(
    candidates: Indices, costs: np.ndarray, is_allowed: Mask, unmatched_cost: float
) -> tuple[Indices, Indices]:
    """Return the rows and slots of the cheapest matching, which uses each row and candidate at most once."""
    rows, slots = is_allowed.nonzero()
    edges = solve_assignment(candidates[rows, slots], rows, costs[rows, slots], unmatched_cost)
    return rows[edges], slots[edges]


def _get_detected_boxes(boxes: np.ndarray) -> Floats:
    return boxes["resting_xyxy"]  # A track rests at the box that starts it.
