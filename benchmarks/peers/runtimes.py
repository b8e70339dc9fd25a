"""The peers' networks, each with its best ordinary settings, at 416x416 unless `HEIGHTS` has another.

Each `load_NAME` returns a function from a padded BGR image to rows of cx, cy, w, h (as fractions of
the input), objectness and the classes' scores. None of them uses yolo3.
"""

import ctypes
import json
import os

import cv2
import numpy as np

SIZE = 416
HEIGHTS = {"openvino_wide": 256}
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "TF_ENABLE_ONEDNN_OPTS": "1"}


def load_opencv(model, score):
    # Its heads drop scores below 0.2 unless the cfg says otherwise.
    cfg = model.with_suffix(".cfg").read_bytes().replace(b"[yolo]", b"[yolo]\nthresh=%g" % score)
    network = cv2.dnn.readNetFromDarknet(np.frombuffer(cfg, np.uint8), np.fromfile(model, np.uint8))
    heads = network.getUnconnectedOutLayersNames()

    def run(bgr):
        network.setInput(cv2.dnn.blobFromImage(bgr, 1 / 255, swapRB=True))
        return np.concatenate(network.forward(heads))

    return run


def load_onnxruntime(model, score):
    import onnxruntime

    session = onnxruntime.InferenceSession(model.with_suffix(".onnx"))
    return _add_decoding(lambda batch: session.run(None, {"image": batch}), model, score)


def load_openvino(model, score, height=SIZE):
    import openvino

    graph = openvino.Core().read_model(model.with_suffix(".xml"))
    graph.reshape([1, height, SIZE, 3])
    network = openvino.Core().compile_model(graph, "CPU")
    return _add_decoding(lambda batch: network(batch).to_tuple(), model, score)


def load_openvino_wide(model, score):
    """Load the network at the shape that yolo3 chooses for a 16:9 frame."""
    return load_openvino(model, score, HEIGHTS["openvino_wide"])


def load_keras(model, score):
    import keras

    network = keras.saving.load_model(model.with_suffix(".keras"))
    return _add_decoding(lambda batch: network.predict(batch, verbose=0), model, score)


def load_darknet(model, score):
    library, pointer, number = ctypes.CDLL("/usr/lib/darknet/libdarknet.so"), ctypes.c_void_p, ctypes.c_float

    class DarknetDetection(ctypes.Structure):
        _fields_ = (
            ("box", number * 4),
            ("classes", ctypes.c_int),
            ("scores", ctypes.POINTER(number)),
            ("mask", pointer),
            ("objectness", number),
            ("sort_class", ctypes.c_int),
        )

    library.load_network.restype, library.get_network_boxes.restype = (
        pointer,
        ctypes.POINTER(DarknetDetection),
    )
    network = pointer(library.load_network(*(bytes(model.with_suffix(s)) for s in (".cfg", ".weights")), 0))

    def run(bgr):
        planes, count = cv2.dnn.blobFromImage(bgr, 1 / 255, swapRB=True), ctypes.c_int()
        library.network_predict(network, planes.ctypes.data_as(pointer))
        detections = library.get_network_boxes(
            network, SIZE, SIZE, number(score), number(0), None, 1, ctypes.byref(count)
        )
        rows = [
            [*detection.box, detection.objectness, *detection.scores[: detection.classes]]
            for detection in detections[: count.value]
        ]
        library.free_detections(detections, count)
        return np.array(rows or np.empty((0, 6)), np.float32)

    return run


def _add_decoding(infer, model, score):
    anchors = [np.float32(head) for head in json.loads(model.with_suffix(".json").read_text())]

    def run(bgr):
        batch = np.multiply(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), 1 / 255, dtype=np.float32)[None]
        rows = []
        for output, head_anchors in zip(infer(batch), anchors, strict=True):
            logits = output.reshape(*output.shape[1:3], len(head_anchors), -1)
            y, x, anchor = np.nonzero(logits[..., 4] > np.log(score / (1 - score)))
            detections = 1 / (1 + np.exp(-logits[y, x, anchor]))
            detections[:, :2] = (detections[:, :2] + np.stack([x, y], 1)) / logits.shape[1::-1]
            detections[:, 2:4] = np.exp(logits[y, x, anchor, 2:4]) * head_anchors[anchor] / bgr.shape[1::-1]
            detections[:, 5:] *= detections[:, 4:5]
            rows.append(detections)
        return np.concatenate(rows)

    return run
