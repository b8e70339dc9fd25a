"""A script that makes an earlier release write model files and exports. It uses that release's API.

Run it with the release on PYTHONPATH, in a directory that holds net.cfg, net.weights and image.npy.
The argument is a JSON object with the formats to write for each model. Beside each model's files, it
writes what the release held and computed: NAME.json, NAME-weights.npz and NAME-results.npz.
"""

import json
import sys
from pathlib import Path

import numpy as np

from yolo3 import YOLO
from yolo3.formats import StoredModel, open_model, save_model


def make_random_model(spec):
    rng = np.random.default_rng(0)

    def make_array(shape):
        if len(shape) == 1:
            return np.float32(rng.uniform(0.15, 0.45, shape))
        gain = 0.3 if len(shape) == 2 else 1.5  # so that YOLOv1's linear outputs stay between 0 and 1
        return np.float32(rng.normal(0, gain / np.sqrt(np.prod(shape[:-1])), shape))

    weights = {name: list(map(make_array, shapes)) for name, shapes in spec.weight_shapes.items()}
    return StoredModel(spec, Path("random"), lambda *_: dict(weights))


def make_model(name):
    if name == "yolov3":
        return open_model("net.weights")
    if name == "yolov1":
        from yolo3.yolov1.spec import yolov1

        return make_random_model(yolov1(("a", "b"), 1 / 64, (128, 128)))
    from yolo3.fcn.spec import FcnSpec
    from yolo3.model.architecture import Architecture
    from yolo3.model.layers import Conv, MaxPool

    backbone = Architecture((Conv(4, 3, padding=1), MaxPool(2, 2)) * 5, (64, 64))
    return make_random_model(FcnSpec(backbone, ("a", "b", "c"), "letterbox", decoder=name))


def record_model(name, model):
    Path(f"{name}.json").write_text(model.spec.to_json())
    weights = model.read_weights()
    arrays = {f"{layer}/{index}": array for layer in weights for index, array in enumerate(weights[layer])}
    np.savez(f"{name}-weights.npz", **arrays)
    image = np.load("image.npy")
    if name in ("yolov3", "yolov1"):
        detections = YOLO(model, score=0.01, iou=1, engine="keras", precision="f32").detect(image)
        results = {"xyxy": detections.xyxy, "scores": detections.scores, "class_ids": detections.class_ids}
    else:
        from yolo3.fcn.segmenter import Segmenter

        segmenter = Segmenter(model, engine="keras", precision="f32")
        results = {"mask": segmenter.segment(image[:48])}
    np.savez(f"{name}-results.npz", **results)


def main():
    for name, formats in json.loads(sys.argv[1]).items():
        model = make_model(name)
        record_model(name, model)
        for format in formats:
            if format in ("keras", "h5"):
                save_model(model, f"{name}.{format}")
            else:
                from yolo3.export import export_model

                export_model(model, format, name)


if __name__ == "__main__":
    main()
