"""The keys of the JSON that `yolo3 data` writes, on which users' scripts depend."""

import shutil

from tests.support.label_exports import write_export, write_images, write_voc
from yolo3.datasets import DatasetReader, warning_keys
from yolo3.datasets.statistics import compute_statistics


def test_statistics_have_the_documented_keys():
    write_export(write_voc, "d/train", {"a": [((-2, 4, 20, 14), "ball")]})
    write_images("d/train", ["sky"])
    shutil.copytree("d/train", "d/val", ignore=shutil.ignore_patterns("sky.png"))
    assert compute_statistics(DatasetReader("d").read_splits()) == {
        "classes": ["ball"],
        "parts": {
            "train": {
                "pictures": 2,
                "boxes": 1,
                "background_pictures": 1,
                "boxes_per_class": {"ball": 1},
                "notes": {
                    "boxes clipped to their picture": 1,
                    "pictures without a label file, taken as background": 1,
                },
            },
            "val": {
                "pictures": 1,
                "boxes": 1,
                "background_pictures": 0,
                "boxes_per_class": {"ball": 1},
                "notes": {"boxes clipped to their picture": 1},
            },
        },
        "box_sizes": {"p5": [20, 10], "median": [20, 10], "p95": [20, 10], "tiny": 0},
        "duplicates": [[{"part": "train", "path": "d/train/a.png"}, {"part": "val", "path": "d/val/a.png"}]],
        "unused": {},
        "skipped": [],
    }


def test_warning_keys_keep_their_wording():
    assert warning_keys.EMPTY_BOXES == "boxes dropped, since they have no size"
    assert warning_keys.SHAPES_WITHOUT_BOX == "points, lines and tags passed over, since they have no box"
    assert warning_keys.REDUNDANT_LABEL_FILES == "pictures that are labelled twice, and read once"
    assert warning_keys.REORIENTED_IMAGES == (
        "pictures turned upright by their rotation tag (labels from a tool that ignores it would be wrong)"
    )
