"""Run the `trackers` package on saved boxes, and score it and our saved tracks with `trackeval`.

python track.py RUNS.pickle VIDEO FRAME_RATE
"""

import pickle
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import supervision as sv
import trackers
from trackeval.metrics import CLEAR, HOTA, Identity

PEERS = ("BoTSORT", "ByteTrack", "CBIoU", "McByte", "OCSORT", "SORT")


def compute_metrics(truth, tracks):
    """Return IDF1, id switches, HOTA and MOTA. Each frame is a pair of ids and boxes."""
    data = {"num_timesteps": len(truth)}
    for side, frames in (("gt", truth), ("tracker", tracks)):
        known = np.unique(np.concatenate([ids for ids, _ in frames]))
        data[f"{side}_ids"] = [known.searchsorted(ids) for ids, _ in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(known), sum(len(ids) for ids, _ in frames)
    data["similarity_scores"] = [
        sv.box_iou_batch(true, detections).reshape(len(true), len(detections))
        for (_, true), (_, detections) in zip(truth, tracks, strict=True)
    ]
    clear, identity, hota = (m({"PRINT_CONFIG": False}).eval_sequence(data) for m in (CLEAR, Identity, HOTA))
    return 100 * identity["IDF1"], clear["IDSW"], 100 * hota["HOTA"].mean(), 100 * clear["MOTA"]


def run_tracker(name, boxes, frames, frame_rate):
    tracker = getattr(trackers, f"{name}Tracker")(frame_rate=frame_rate)
    tracks = []
    start = time.perf_counter()
    for (xyxy, confidence), frame in zip(boxes, frames, strict=True):
        detections = sv.Detections(xyxy, confidence=confidence, class_id=np.zeros(len(xyxy), int))
        tracked = (
            tracker.update(detections, frame) if name in ("BoTSORT", "McByte") else tracker.update(detections)
        )
        tracked = tracked[tracked.tracker_id >= 0]
        tracks.append((tracked.tracker_id, tracked.xyxy))
    return tracks, time.perf_counter() - start


def main():
    runs, capture = pickle.loads(Path(sys.argv[1]).read_bytes()), cv2.VideoCapture(sys.argv[2])
    frame_rate = int(sys.argv[3])
    frames = [capture.read()[1] for _ in runs[0]["boxes"]]
    print("| Tracker | IDF1 | Id switches | HOTA | MOTA | Boxes a frame | ms a frame |")
    for name in (*runs[0]["ours"], *PEERS):
        rows = []
        for run in runs:
            tracks, seconds = run["ours"].get(name) or run_tracker(
                name, run["boxes"], frames[:: run["step"]], frame_rate
            )
            boxes = np.mean([len(ids) for ids, _ in tracks])
            rows.append([*compute_metrics(run["truth"], tracks), boxes, 1000 * seconds / len(tracks)])
        *means, milliseconds = np.mean(rows, axis=0)
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in means)} | {milliseconds:.2f} |")


if __name__ == "__main__":
    main()
