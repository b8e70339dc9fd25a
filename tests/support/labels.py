"""One small dataset, written in each label format."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.squares import make_scene

CLASS_NAMES = ("red", "green", "blue")
# The square detector finds most of these. It misses the green box, and detects an unlabeled blue one.
BOXES = {
    "a 1": [([32, 16, 48, 32], 0), ([96, 48, 112, 64], 2)],
    "b": [([33, 17.5, 49, 33], 0), ([0, 0, 20, 10], 1)],
    "empty": [],
}
# BOXES in the form that `label_exports.get_annotations` returns
ANNOTATIONS = {
    stem: [(tuple(box), CLASS_NAMES[class_id]) for box, class_id in boxes] for stem, boxes in BOXES.items()
}


def write_images(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for stem in BOXES:
        pixels = np.zeros_like(make_scene()) if stem == "empty" else make_scene()
        Image.fromarray(pixels).save(directory / f"{stem}.png")


def write_keras_dataset(root=Path("plain")):
    write_images(root / "pictures")
    rows = [
        " ".join([f"pictures/{stem}.png", *(",".join(map(str, [*box, class_id])) for box, class_id in boxes)])
        for stem, boxes in BOXES.items()
    ]
    (root / "classes.txt").write_text("\n".join(CLASS_NAMES))
    (root / "train.txt").write_text("\n".join(rows) + "\n")
    return root / "train.txt"


def write_voc_dataset(root=Path("voc")):
    write_images(root / "JPEGImages")
    (root / "Annotations").mkdir()
    for stem, boxes in BOXES.items():
        objects = "".join(
            f"<object><name>{CLASS_NAMES[class_id]}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin>"
            f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            for (x1, y1, x2, y2), class_id in boxes
        )
        size = "<size><width>128</width><height>64</height></size>"
        text = f"<annotation><filename>old name.jpg</filename>{size}\n{objects}</annotation>"
        (root / f"Annotations/{stem}.xml").write_text(text)
    return root


def write_coco_dataset(root=Path("coco")):
    write_images(root / "val2017")
    category_ids = [3, 17, 90]
    document = {
        "images": [
            {"id": 7 * index, "file_name": f"{stem}.png", "width": 128, "height": 64}
            for index, stem in enumerate(BOXES)
        ],
        "categories": [
            {"id": category_id, "name": name}
            for category_id, name in zip(category_ids, CLASS_NAMES, strict=True)
        ][::-1],
        "annotations": [
            {
                "image_id": 7 * index,
                "category_id": category_ids[class_id],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "iscrowd": 0,
            }
            for index, boxes in enumerate(BOXES.values())
            for (x1, y1, x2, y2), class_id in boxes
        ],
    }
    (root / "annotations").mkdir()
    path = root / "annotations/instances_val2017.json"
    path.write_text(json.dumps(document))
    return path


def write_yolo_dataset(root=Path("yolo"), split=""):
    write_images(root / "images" / split)
    (root / "labels" / split).mkdir(parents=True)
    for stem, boxes in BOXES.items():
        rows = [
            f"{class_id} {(x1 + x2) / 256} {(y1 + y2) / 128} {(x2 - x1) / 128} {(y2 - y1) / 64}\n"
            for (x1, y1, x2, y2), class_id in boxes
        ]
        if rows:
            (root / "labels" / split / f"{stem}.txt").write_text("".join(rows))
    (root / "classes.txt").write_text("\n".join(CLASS_NAMES))
    return root


def write_data_yaml_dataset(root=Path("described")):
    for split in ("train", "val"):
        write_yolo_dataset(root, split)
    (root / "classes.txt").unlink()
    (root / "data.yaml").write_text(
        "train: images/train\nval: images/val\nnames:\n  0: red\n  1: green\n  2: blue\n"
    )
    return root / "data.yaml"


DATASET_WRITERS = [
    write_keras_dataset,
    write_voc_dataset,
    write_coco_dataset,
    write_yolo_dataset,
    write_data_yaml_dataset,
]


def replace_text(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_bytes(text.replace(old, new).encode())
