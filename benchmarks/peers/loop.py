"""An ordinary read, detect, write loop on one of the peers' runtimes."""

import argparse
import itertools
import json
import statistics
import timeit
from pathlib import Path

import cv2
import numpy as np
import runtimes
from runtimes import HEIGHTS, SIZE

IOU = 0.45


def detect(network, bgr, score, input_height):
    scale = min(SIZE / bgr.shape[1], input_height / bgr.shape[0])
    width, height = (round(side * scale) for side in bgr.shape[1::-1])
    left, top = (SIZE - width) // 2, (input_height - height) // 2
    padded = np.full((input_height, SIZE, 3), 128, np.uint8)
    padded[top : top + height, left : left + width] = cv2.resize(bgr, (width, height))
    rows = network(padded)
    rows = rows[rows[:, 4] > score]
    row, class_ids = np.nonzero(rows[:, 5:] > score)
    scores, xywh = (
        rows[row, 5 + class_ids],
        (rows[row, :4] * ([SIZE, input_height] * 2) - [left, top, 0, 0]) / scale,
    )
    xywh[:, :2] -= xywh[:, 2:] / 2
    keep = cv2.dnn.NMSBoxesBatched(xywh, scores, class_ids.astype(np.int32), score, IOU) if len(row) else []
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).clip(0, bgr.shape[1::-1] * 2)
    return [{"box": xyxy[i].tolist(), "score": float(scores[i]), "class_id": int(class_ids[i])} for i in keep]


def read_images(source):
    if source.is_dir():
        yield from ((path.name, cv2.imread(str(path))) for path in sorted(source.iterdir()))
        return
    capture = cv2.VideoCapture(str(source))
    while (frame := capture.read()[1]) is not None:
        yield source.name, frame


def draw(bgr, detections):
    for detection in detections:
        left, top, right, bottom = map(round, detection["box"])
        cv2.rectangle(bgr, (left, top), (right, bottom), (0, 255, 0), 2)
        cv2.putText(
            bgr, f"{detection['class_id']} {detection['score']:.2f}", (left, top), 0, 0.6, (0, 255, 0), 2
        )
    return bgr


def main(args):
    network, writer = getattr(runtimes, f"load_{args.runtime}")(args.model, args.score), None
    settings = args.score, HEIGHTS.get(args.runtime, SIZE)
    if args.repeat:
        seconds = timeit.repeat(
            lambda: detect(network, cv2.imread(str(args.source)), *settings), number=1, repeat=args.repeat
        )
        args.json.write_text(json.dumps(statistics.median(seconds)))
        return
    with args.json.open("w") as file:
        for name, bgr in itertools.islice(read_images(args.source), args.limit):
            detections = detect(network, bgr, *settings)
            file.write(json.dumps({"source": name, "detections": detections}) + "\n")
            if args.output:
                writer = writer or cv2.VideoWriter(
                    args.output, cv2.VideoWriter_fourcc(*"mp4v"), 25, bgr.shape[1::-1]
                )
                writer.write(draw(bgr, detections))
    if writer:
        writer.release()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime")
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--score", type=float, default=0.3)
    parser.add_argument("--output", help="an annotated video")
    parser.add_argument("--limit", type=int, help="stop after this many images")
    parser.add_argument("--repeat", type=int, help="time one photo this often, and write the median")
    main(parser.parse_args())
