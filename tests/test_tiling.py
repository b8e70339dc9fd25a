"""Tiled detection in large images."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import read_json_rows
from tests.support.mosaics import make_mosaics
from tests.support.squares import make_scene
from yolo3 import YOLO, Detections
from yolo3.boxes import box_area, box_iou, intersection_area
from yolo3.datasets import read_dataset
from yolo3.evaluation import evaluate
from yolo3.media.image_writer import write_image
from yolo3.tiling import Tile, make_tiles, merge_tile_detections


def make_detections(boxes, scores):
    xyxy = np.float32(boxes).reshape(-1, 4)
    return Detections(xyxy, np.float32(scores), np.zeros(len(boxes), int), ("object",))


def generate_disjoint_squares(rng, height, width):
    xyxy = np.empty((0, 4))
    for side in np.exp(rng.uniform(np.log(20), np.log(min(height, width)), 40)):
        corner = rng.uniform(0, [width - side, height - side])
        box = np.hstack([corner, corner + side])
        if not intersection_area(xyxy, box).any():
            xyxy = np.vstack([xyxy, box])
    return xyxy


def simulate_detector(rng, true_xyxy, tile):
    """Return the visible region of each object in `tile`, unless it is under a 16th of the tile's side."""
    tile_wh = np.subtract(tile[2:], tile[:2])
    xyxy = (true_xyxy - tile[:2] * 2).clip(0, np.tile(tile_wh, 2))
    xyxy = xyxy[box_area(xyxy) > (tile_wh.max() / 16) ** 2]
    return make_detections(xyxy, rng.uniform(0.5, 1, len(xyxy)))


@given(st.integers(50, 3000), st.integers(50, 3000), st.integers(0, 1000))
def test_every_object_is_reported_once_and_untruncated(height, width, seed):
    rng = np.random.default_rng(seed)
    true_xyxy = generate_disjoint_squares(rng, height, width)
    tiles = make_tiles((height, width), (300, 300))
    tile_detections = [simulate_detector(rng, true_xyxy, tile) for tile in tiles]
    merged = merge_tile_detections(tiles, tile_detections, 0.45, agnostic=False)
    assert len(merged) == len(true_xyxy)
    assert box_iou(true_xyxy, merged.xyxy).max(axis=1).min() > 0.999


def test_fragment_that_ends_before_tile_edge_is_dropped():
    tiles = [Tile(0, 0, 100, 100), Tile(0, 0, 200, 100)]
    tile_detections = [make_detections([[70, 10, 92, 50]], [0.6]), make_detections([[70, 10, 150, 50]], [1])]
    merged = merge_tile_detections(tiles, tile_detections, 0.45, agnostic=False)
    assert merged.xyxy.tolist() == [[70, 10, 150, 50]]


@pytest.mark.parametrize(("options", "expected"), [([], []), (["--tile-size", 128], [[192, 208, 208, 224]])])
def test_small_object_is_detected_only_with_tiles(detect, tmp_path, options, expected):
    pixels = np.full((512, 512, 3), 110, np.uint8)
    pixels[192:256, 96:224] = make_scene(red=(6, 1))  # in four tiles
    write_image(tmp_path / "a.png", pixels)
    result = detect("a.png", *options, "--json", "a.jsonl")
    [row] = read_json_rows("a.jsonl")
    assert [detection["box"] for detection in row["detections"]] == expected
    assert ("nothing found" in result.stdout) == (not expected)


def test_tile_size_of_zero_is_rejected(detect, tmp_path):
    write_image(tmp_path / "a.png", make_scene())
    result = detect("a.png", "--tile-size", 0)
    assert result.status != 0
    assert "--tile-size" in result.stderr
    assert "32" in result.stderr


@pytest.mark.slow
def test_tiling_recovers_ap_on_mosaics_of_coco_images(shared, tmp_path):
    weights_path = shared / "darknet/yolov3-tiny.weights"
    dataset = read_dataset(shared / "coco-val")
    mosaics = make_mosaics(dataset, tmp_path)
    yolo = YOLO(weights_path)
    separate_ap = evaluate(yolo, dataset).ap
    untiled_ap = evaluate(yolo, mosaics).ap
    tiled_ap = evaluate(YOLO(weights_path, tile=True), mosaics).ap
    print(f"AP of separate images {separate_ap:.4f}, untiled {untiled_ap:.4f}, tiled {tiled_ap:.4f}")
    assert tiled_ap >= max(3 * untiled_ap, 0.8 * separate_ap)
