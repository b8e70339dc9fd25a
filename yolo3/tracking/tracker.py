"""Multi-object tracking: assigning ids to detections across frames, by position, size and appearance.

As in ByteTrack, boxes below the score threshold keep a track alive but never start one.
"""

from collections import Counter, defaultdict

import numpy as np

from yolo3 import options
from yolo3.arrays import Indices, Pixels, SizeHW
from yolo3.detections import NO_TRACK_ID, Detections, TrackIdentity, TrackingContext
from yolo3.media.images import load_pixels
from yolo3.tracking.appearance import AppearanceFeatures, compute_appearance_features
from yolo3.tracking.association import match_active_tracks, match_dormant_tracks
from yolo3.tracking.overlaps import Overlaps
from yolo3.tracking.timeouts import TrackTimer
from yolo3.tracking.tracks import (
    MIN_DETECTION_COUNT,
    TRACK,
    Mask,
    correct_tracks,
    create_tracks,
    predict_tracks,
)

MIN_TRACKED_SCORE = 0.1  # Detections below this do not help a tracker.

_RESUMED_FIELDS = ("key", "id", "class_id", "detection_count", "log_wh", "appearance", "resting_xyxy")


class Tracker:
    """Tracks the objects of one video. Pass each frame's detections in order, ideally from a score of 0.1.

    A track gets its id, and its permanent class, with its third detection of one class.
    """

    def __init__(
        self, score: float = options.DEFAULT_SCORE, *, reports_all: bool = False, timeout: float | None = None
    ) -> None:
        """Report the detections that reach `score`.

        With `reports_all`, each object's box has an id from its first frame on, even where that is uncertain.
        `timeout` is how many seconds an undetected object keeps its id: by default 4, or 600 if stationary.
        """
        self.score = score
        self._reports_all = reports_all
        self._timer = TrackTimer(timeout)
        self._reference_hw: SizeHW | None = None  # Tracks are in pixels of the first frame.
        self._active = np.zeros(0, TRACK)
        self._dormant = np.zeros(0, TRACK)
        self._key_count = 0
        self._id_count = 0
        self._identities: dict[int, TrackIdentity | None] = {}  # by key, of all active and dormant tracks
        self._class_votes: dict[int, dict[int, int]] = defaultdict(dict)  # by key and class id
        self._counts: Counter[str] = Counter()

    @property
    def counts(self) -> Counter[str]:
        """Return the number of distinct ids that have been reported, by class name."""
        return self._counts.copy()

    @property
    def followed(self) -> set[int]:
        """Return the ids whose tracks have not expired, and so may be reported again."""
        return {identity.track_id for identity in self._identities.values() if identity}

    def update(self, detections: Detections, time: float, pixels: Pixels | None = None) -> Detections:
        """Return the `detections` that reach `score`, with `track_ids`, which are -1 where uncertain.

        `time` is in seconds. With the frame's `pixels`, objects are also distinguished by their colors, and
        keep their ids when the frame size changes.
        """
        if pixels is None:
            return self.update_with_features(detections, time, None)
        pixels = load_pixels(pixels)
        features = compute_appearance_features(pixels, detections.xyxy)
        return self.update_with_features(detections, time, features, (pixels.shape[0], pixels.shape[1]))

    def update_with_features(
        self,
        detections: Detections,
        time: float,
        features: AppearanceFeatures | None,
        frame_hw: SizeHW | None = None,
    ) -> Detections:
        """Do what `update` does, given the appearance `features` and the frame size instead of the pixels."""
        self._timer.advance_to(time)
        self._expire_tracks()
        self._reference_hw = self._reference_hw or frame_hw
        scale_xy = (1.0, 1.0)
        if frame_hw and self._reference_hw:
            scale_xy = get_frame_scale(frame_hw, self._reference_hw)

        keys = np.full(len(detections), NO_TRACK_ID)
        track_ids = keys.copy()
        if len(detections):  # Most of a camera's frames are empty.
            order = np.argsort(-detections.scores, kind="stable")
            xyxy = detections.xyxy[order] * np.array(scale_xy * 2, np.float32)
            ranked = Detections(
                xyxy, detections.scores[order], detections.class_ids[order], detections.class_names
            )
            keys[order], track_ids[order] = self._identify_boxes(
                ranked, None if features is None else features[order]
            )
        is_strong = detections.scores >= self.score
        return Detections(
            detections.xyxy[is_strong],
            detections.scores[is_strong],
            detections.class_ids[is_strong],
            detections.class_names,
            track_ids[is_strong],
            TrackingContext(keys[is_strong], self._identities.copy(), scale_xy),
        )

    def _identify_boxes(
        self, ranked: Detections, features: AppearanceFeatures | None
    ) -> tuple[Indices, Indices]:
        """Update the tracks, and return the track key and the id of each of the `ranked` detections."""
        overlaps = Overlaps(ranked.xyxy)
        primary = overlaps.primary_indices
        boxes = create_tracks(
            ranked.xyxy[primary],
            ranked.class_ids[primary],
            None if features is None else features[primary],
            self._timer.motion_time,
            self._timer.video_time,
        )
        is_strong = ranked.scores >= self.score
        groups, track_indices = self._update_tracks(
            boxes, is_strong[primary], overlaps, use_appearance=features is not None
        )
        self._record_detections(track_indices, boxes["class_id"][groups], ranked.class_names)

        # Among an object's boxes, the best gets the key, and the best of its track's class gets the id.
        active_keys = self._active["key"][track_indices]
        key_by_group = dict(zip(groups.tolist(), active_keys.tolist(), strict=True))
        keys = np.full(len(ranked), NO_TRACK_ID)
        track_ids = keys.copy()
        keys[primary[groups]] = active_keys
        for index, (group, class_id) in enumerate(
            zip(overlaps.groups.tolist(), ranked.class_ids.tolist(), strict=True)
        ):
            if not is_strong[index]:
                break
            identity = self._identities.get(key_by_group.get(group, NO_TRACK_ID))
            if identity and (self._reports_all or identity.class_name == ranked.class_names[class_id]):
                track_ids[index] = identity.track_id
                del key_by_group[group]
        return keys, track_ids

    def _update_tracks(
        self, boxes: np.ndarray, is_strong: Mask, overlaps: Overlaps, *, use_appearance: bool
    ) -> tuple[Indices, Indices]:
        """Correct, start and resume tracks. Return the indices of the accepted boxes and their tracks."""
        predictions = predict_tracks(self._active, self._timer.motion_time)
        track_indices, is_shared, is_poor_fit = match_active_tracks(
            predictions, boxes, is_strong, use_appearance=use_appearance
        )
        is_matched = track_indices >= 0
        is_unoccluded = is_strong & ~is_shared & ~overlaps.find_occluded(is_strong)
        matched_indices = track_indices[is_matched]
        corrected = predictions[matched_indices]
        correct_tracks(corrected, boxes[is_matched], is_shared[is_matched], is_unoccluded[is_matched])
        self._active[matched_indices] = corrected

        is_accepted = is_strong
        if not self._reports_all:
            is_part = overlaps.find_parts(boxes["class_id"], is_strong, is_matched)
            is_accepted = is_strong & ~(is_shared | is_poor_fit | is_part)
        is_new = is_accepted & ~is_matched
        if is_new.any():
            track_indices[is_new] = self._start_tracks(boxes[is_new])
        box_indices = is_accepted.nonzero()[0]
        track_indices = track_indices[box_indices]
        if len(self._dormant):
            is_tentative = self._active["id"][track_indices] == NO_TRACK_ID
            if is_tentative.any():
                self._resume_tracks(
                    boxes[box_indices[is_tentative]],
                    track_indices[is_tentative],
                    use_appearance=use_appearance,
                )
        return box_indices, track_indices

    def _start_tracks(self, new_tracks: np.ndarray) -> Indices:
        """Append `new_tracks` to the active ones, and return their indices."""
        offsets = np.arange(len(new_tracks))
        new_tracks["key"] = self._key_count + offsets
        self._key_count += len(new_tracks)
        self._identities |= dict.fromkeys(new_tracks["key"].tolist())
        indices = len(self._active) + offsets
        self._active = np.concatenate([self._active, new_tracks], dtype=TRACK)
        return indices

    def _resume_tracks(self, boxes: np.ndarray, tentative_indices: Indices, *, use_appearance: bool) -> None:
        """Replace the tentative track of each of `boxes` by the dormant track that it matches, if any."""
        dormant_indices, box_indices = match_dormant_tracks(
            self._dormant, boxes, use_appearance=use_appearance
        )
        if not len(box_indices):
            return
        resumed = boxes[box_indices]
        for name in _RESUMED_FIELDS:
            resumed[name] = self._dormant[name][dormant_indices]
        replaced_indices = tentative_indices[box_indices]
        self._delete_records(self._active["key"][replaced_indices])
        self._active[replaced_indices] = resumed
        self._dormant = np.delete(self._dormant, dormant_indices)

    def _record_detections(
        self, track_indices: Indices, class_ids: Indices, class_names: tuple[str, ...]
    ) -> None:
        """Record one detection of `class_ids` for each track, and give an id to those that have enough."""
        min_detection_count = 1 if self._reports_all else MIN_DETECTION_COUNT
        keys = self._active["key"][track_indices].tolist()
        majority_class_ids = []
        for index, key, class_id in zip(track_indices.tolist(), keys, class_ids.tolist(), strict=True):
            votes = self._class_votes[key]
            votes[class_id] = votes.get(class_id, 0) + 1
            majority_class_ids.append(max(votes, key=votes.__getitem__))
            if votes[class_id] >= min_detection_count and not self._identities[key]:
                self._id_count += 1
                self._active["id"][index] = self._id_count
                self._identities[key] = TrackIdentity(self._id_count, class_names[class_id])
                self._counts[class_names[class_id]] += 1
        self._active["detection_count"][track_indices] += 1
        self._active["class_id"][track_indices] = majority_class_ids

    def _expire_tracks(self) -> None:
        """Move the tracks that have become dormant, and delete those that have expired."""
        if len(self._dormant):
            _, is_dormant = self._timer.classify_tracks(self._dormant)
            if not is_dormant.all():
                self._delete_records(self._dormant["key"][~is_dormant])
                self._dormant = self._dormant[is_dormant]
        if len(self._active):
            is_active, is_dormant = self._timer.classify_tracks(self._active)
            if is_dormant.any():
                self._dormant = np.concatenate([self._dormant, self._active[is_dormant]], dtype=TRACK)
            if not is_active.all():
                self._delete_records(self._active["key"][~(is_active | is_dormant)])
                self._active = self._active[is_active]

    def _delete_records(self, keys: Indices) -> None:
        for key in keys.tolist():
            del self._identities[key]
            self._class_votes.pop(key, None)


def get_frame_scale(source_hw: SizeHW, target_hw: SizeHW) -> tuple[float, float]:
    """Return the x and y factors from pixels of a `source_hw` frame to those of a `target_hw` frame."""
    return target_hw[1] / source_hw[1], target_hw[0] / source_hw[0]
