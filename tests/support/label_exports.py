"""Write annotations in each label format, as labeling tools export them, and read them back.

`annotations` maps an image's stem to its labels, each a pair of an `xyxy` box and a class name.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from yolo3.datasets import DatasetReader
from yolo3.datasets.locations import shorten_paths
from yolo3.datasets.validation import InvalidLabelsError

CLASS_NAMES = ("brick", "ball")
WIDTH = 96
HEIGHT = 64


def make_annotations(prefix, count):
    """Return annotations for `count` images, with one box each."""
    return {f"{prefix}{n}": [((8 + n, 5, 40 + 2 * n, 30), CLASS_NAMES[n % 2])] for n in range(count)}


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def write_images(directory, stems, suffix=".png"):
    """Write a distinct image for each of `stems`."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    for stem in stems:
        rng = np.random.default_rng(zlib.crc32(f"{directory}/{stem}".encode()))
        blocks = rng.integers(0, 255, (4, 6, 3), np.uint8)
        Image.fromarray(blocks).resize((WIDTH, HEIGHT)).save(f"{directory}/{stem}{suffix}")


def write_yolo(directory, annotations, class_names=CLASS_NAMES, class_list="classes.txt"):
    for stem, boxes in annotations.items():
        rows = [
            f"{class_names.index(name)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for (x1, y1, x2, y2), name in boxes
        ]
        write_file(f"{directory}/{stem}.txt", "".join(rows))
    if class_list:
        write_file(f"{directory}/{class_list}", "\n".join(class_names))


def write_keras(directory, annotations, class_names=CLASS_NAMES, prefix=""):
    rows = [
        " ".join(
            [
                f"{prefix}{stem}.png",
                *(",".join(map(str, [*box, class_names.index(name)])) for box, name in boxes),
            ]
        )
        for stem, boxes in annotations.items()
    ]
    write_file(f"{directory}/_classes.txt", "\n".join(class_names))
    return write_file(f"{directory}/_annotations.txt", "\n".join(rows))


def write_voc(directory, annotations, class_names=CLASS_NAMES):
    for stem, boxes in annotations.items():
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
            f"<ymax>{y2}</ymax></bndbox></object>\n"
            for (x1, y1, x2, y2), name in boxes
        )
        write_file(f"{directory}/{stem}.xml", f"<annotation>\n{objects}</annotation>")


def write_coco(directory, annotations, class_names=CLASS_NAMES, file_name="_annotations.coco.json"):
    """Write COCO's JSON, with the parent category that Roboflow adds."""
    document = {
        "images": [{"id": n, "file_name": f"{stem}.png"} for n, stem in enumerate(annotations)],
        "categories": [
            {"id": 0, "name": "toys", "supercategory": "none"},
            *({"id": n, "name": name, "supercategory": "toys"} for n, name in enumerate(class_names, 1)),
        ],
        "annotations": [
            {"image_id": n, "category_id": class_names.index(name) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, boxes in enumerate(annotations.values())
            for (x1, y1, x2, y2), name in boxes
        ],
    }
    return write_file(f"{directory}/{file_name}", json.dumps(document, indent=1))


def write_csv(directory, annotations, class_names=CLASS_NAMES, file_name="_annotations.csv"):
    rows = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    for stem, boxes in annotations.items():
        for box, name in boxes or [([""] * 4, "")]:
            rows.append(",".join(map(str, [f"{stem}.png", WIDTH, HEIGHT, name, *box])))
    return write_file(f"{directory}/{file_name}", "\n".join(rows))


def write_labelme(directory, annotations, class_names=CLASS_NAMES):
    for stem, boxes in annotations.items():
        shapes = [
            {"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for box, name in boxes
        ]
        write_file(
            f"{directory}/{stem}.json", json.dumps({"shapes": shapes, "imagePath": f"..\\old\\{stem}.png"})
        )


def write_create_ml(directory, annotations, class_names=CLASS_NAMES):
    def make_annotation(box, name):
        x1, y1, x2, y2 = box
        return {
            "label": name,
            "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1},
        }

    records = [
        {"image": f"{stem}.png", "annotations": [make_annotation(*label) for label in boxes]}
        for stem, boxes in annotations.items()
    ]
    write_file(f"{directory}/_annotations.createml.json", json.dumps(records))


def write_cvat(directory, annotations, class_names=CLASS_NAMES):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    images = [
        f'<image name="{stem}.png">{"".join(box.format(name, *edges) for edges, name in boxes)}</image>\n'
        for stem, boxes in annotations.items()
    ]
    return write_file(f"{directory}/annotations.xml", f"<annotations>\n{''.join(images)}</annotations>")


def write_oid(directory, annotations, class_names=CLASS_NAMES):
    for stem, boxes in annotations.items():
        write_file(
            f"{directory}/Label/{stem}.txt",
            "".join(f"{name} {' '.join(map(str, box))}\n" for box, name in boxes),
        )


def write_kitti(directory, annotations, class_names=CLASS_NAMES):
    for stem, boxes in annotations.items():
        # A KITTI type is one word.
        rows = [
            f"{name} 0.00 0 1.50 {' '.join(map(str, box))} 1.5 1.6 3.9 2 1.5 20 1.55\n" for box, name in boxes
        ]
        write_file(f"{directory}/{stem}.txt", "".join(rows))


def write_wider_face(directory, annotations, class_names=CLASS_NAMES, file_name="faces.txt", prefix=""):
    rows = []
    for stem, boxes in annotations.items():
        faces = [f"{x1} {y1} {x2 - x1} {y2 - y1} 0 0 0 0 0 0 " for (x1, y1, x2, y2), _ in boxes]
        rows += [f"{prefix}{stem}.png", str(len(boxes)), *(faces or ["0 0 0 0 0 0 0 0 0 0 "])]
    return write_file(f"{directory}/{file_name}", "\n".join(rows))


def make_edge_impulse_boxes(boxes):
    return [
        {"label": name, "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
        for (x1, y1, x2, y2), name in boxes
    ]


def write_edge_impulse(directory, annotations, class_names=CLASS_NAMES):
    boxes = {f"{stem}.png": make_edge_impulse_boxes(boxes) for stem, boxes in annotations.items()}
    document = {"version": 1, "type": "bounding-box-labels", "boundingBoxes": boxes}
    return write_file(f"{directory}/bounding_boxes.labels", json.dumps(document, indent=1))


def write_edge_impulse_info(directory, annotations, class_names=CLASS_NAMES, category="split"):
    files = [
        {"path": f"{stem}.png", "category": category, "boundingBoxes": make_edge_impulse_boxes(boxes)}
        for stem, boxes in annotations.items()
    ]
    return write_file(f"{directory}/info.labels", json.dumps({"version": 1, "files": files}))


def make_label_studio_result(box, name):
    x1, y1, x2, y2 = box
    value = {
        "x": 100 * x1 / WIDTH,
        "y": 100 * y1 / HEIGHT,
        "width": 100 * (x2 - x1) / WIDTH,
        "height": 100 * (y2 - y1) / HEIGHT,
        "rotation": 0,
        "rectanglelabels": [name],
    }
    return {"type": "rectanglelabels", "original_width": WIDTH, "original_height": HEIGHT, "value": value}


def write_label_studio(directory, annotations, class_names=CLASS_NAMES):
    tasks = [
        {
            "id": index,
            "data": {"image": f"/data/upload/1/3f9a01bc-{stem}.png"},
            "annotations": [{"result": [make_label_studio_result(*box) for box in boxes]}],
        }
        for index, (stem, boxes) in enumerate(annotations.items())
    ]
    return write_file(f"{directory}/project-1.json", json.dumps(tasks, indent=1))


LABEL_WRITERS = [
    write_yolo,
    write_keras,
    write_voc,
    write_coco,
    write_csv,
    write_labelme,
    write_create_ml,
    write_cvat,
    write_edge_impulse,
    write_edge_impulse_info,
    write_label_studio,
    write_oid,
]


def write_export(write_labels, directory, annotations, **options):
    """Write the images of `annotations` to `directory`, and their labels with `write_labels`."""
    write_images(directory, annotations)
    return write_labels(directory, annotations, **options)


def get_annotations(dataset):
    return {
        sample.path.stem: [
            (tuple(box), dataset.class_names[class_id])
            for box, class_id in zip(sample.xyxy.tolist(), sample.class_ids, strict=True)
        ]
        for sample in dataset.samples
    }


def read_annotations(data, **options):
    """Return the annotations of each split of `data`."""
    splits = DatasetReader(data, **options).read_splits()
    return {split: get_annotations(dataset) for split, dataset in splits.items()}


def read_warnings(data, **options):
    datasets = DatasetReader(data, **options).read_splits().values()
    return "\n".join(line for dataset in datasets for line in dataset.format_warnings())


def read_unused_files(data, **options):
    """Return the reason for each unused file of `data`, by its relative path."""
    dataset, *_ = DatasetReader(data, **options).read_splits().values()
    return {shorten_paths(path): reason for path, reason in dataset.unused_files.items()}


def read_errors(data, **options):
    """Return the errors that reading `data` must raise, as pairs of a relative location and a cause."""
    with pytest.raises(InvalidLabelsError) as raised:
        DatasetReader(data, **options).read_splits()
    return [(shorten_paths(error.location), shorten_paths(error.cause)) for error in raised.value.errors]
