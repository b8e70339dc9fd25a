"""Compute COCO's metrics with pycocotools, for the JSON rows that `yolo3 detect` writes."""

import xml.etree.ElementTree as ET
from pathlib import Path

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def compute_coco_metrics(ground_truth, rows):
    """Return AP, AP50, AP75 and AP by size in percent. Class n is the category with the n-th smallest id."""
    coco = COCO()
    coco.dataset = {"info": {}, **ground_truth}
    coco.createIndex()
    image_ids = {image["file_name"]: image["id"] for image in ground_truth["images"]}
    category_ids = sorted(coco.getCatIds())
    results = [
        {
            "image_id": image_ids[Path(row["source"]).name],
            "category_id": category_ids[detection["class_id"]],
            "bbox": _to_xywh(detection["box"]),
            "score": detection["score"],
        }
        for row in rows
        for detection in row["detections"]
    ]
    evaluation = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[:6]


def convert_voc_to_coco(directory, stems, class_names):
    """Return the VOC annotations of the images `stems` as a COCO document."""
    annotations = []
    for image_id, stem in enumerate(stems):
        for element in ET.parse(directory / f"Annotations/{stem}.xml").iter("object"):
            box = _to_xywh(
                [float(element.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")]
            )
            fields = {"id": len(annotations) + 1, "image_id": image_id, "iscrowd": 0, "area": box[2] * box[3]}
            annotations.append(
                {**fields, "bbox": box, "category_id": class_names.index(element.findtext("name"))}
            )
    return {
        "images": [{"id": image_id, "file_name": f"{stem}.jpg"} for image_id, stem in enumerate(stems)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(class_names)],
        "annotations": annotations,
    }


def _to_xywh(xyxy):
    return [xyxy[0], xyxy[1], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]]
