import gzip
import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.commands import run_subprocess
from tests.support.networks import make_network
from yolo3 import YOLO
from yolo3.boxes import box_iou
from yolo3.decode import Head
from yolo3.demo import scenes
from yolo3.demo.files import create_small_cfg, write_scenes
from yolo3.export import darknet_format, export_model
from yolo3.export.request import ExportRequest
from yolo3.formats import open_model, save_model
from yolo3.media.images import read_image
from yolo3.model import layers
from yolo3.model.architecture import Architecture, LayerError
from yolo3.model.base import Model
from yolo3.model.spec import YoloV3Spec
from yolo3.training import Job, Recipe, Training

OPENCV_SCRIPT = """import cv2, json, numpy, sys
network = cv2.dnn.readNetFromDarknet("out.cfg", "out.weights")
network.setInput(cv2.dnn.blobFromImage(numpy.load("input.npy"), 1 / 255))
print(json.dumps(numpy.concatenate(network.forward(network.getUnconnectedOutLayersNames())).tolist()))"""

SMALL_INTEGERS = st.integers(1, 3)
ACTIVATIONS = st.sampled_from(layers.ACTIVATIONS)
CONVS = st.builds(
    layers.Conv,
    filters=st.just(6),
    size=SMALL_INTEGERS,
    stride=SMALL_INTEGERS,
    padding=st.integers(0, 2),
    activation=ACTIVATIONS,
    batch_norm=st.booleans(),
    groups=SMALL_INTEGERS,
    dilation=SMALL_INTEGERS,
).filter(lambda conv: conv.size > 1 or conv.dilation == 1)  # a cfg ignores the dilation of a 1x1 kernel


@st.composite
def generate_block(draw, last_index, class_count):
    """Return one or more layers that might fit after the layer at `last_index`."""
    sources = st.lists(st.integers(0, last_index), min_size=1, max_size=2).map(tuple)
    anchors = tuple(draw(st.lists(st.tuples(*[st.floats(0.5, 500)] * 2), min_size=2, max_size=3)))
    head = Head(anchors, (1, 0), class_count, draw(st.floats(1, 2)), draw(st.booleans()))
    single_layers = [
        CONVS,
        st.builds(layers.MaxPool, SMALL_INTEGERS, SMALL_INTEGERS),
        st.builds(layers.Upsample, SMALL_INTEGERS),
        st.builds(layers.Dropout, st.floats(0, 0.9)),
        st.builds(layers.Shortcut, sources, ACTIVATIONS),
        st.builds(layers.Route, sources),
        st.builds(layers.Route, sources, st.just(2), st.integers(0, 1)),
    ]
    blocks = [
        (layers.AvgPool(), layers.ScaleChannels((last_index,))),
        (layers.Conv(2 * (5 + class_count), 1, activation="linear"), head, layers.Route((last_index,))),
    ]
    return draw(st.one_of(*map(st.tuples, single_layers), st.sampled_from(blocks)))


@st.composite
def generate_spec(draw):
    input_hw = draw(SMALL_INTEGERS) * 24, 48
    architecture = Architecture((layers.Conv(6, 3, padding=1),), input_hw, channels=draw(SMALL_INTEGERS))
    class_count = draw(SMALL_INTEGERS)
    for _ in range(draw(st.integers(0, 12))):
        block = draw(generate_block(len(architecture.layers) - 1, class_count))
        with suppress(LayerError):
            architecture = replace(architecture, layers=(*architecture.layers, *block))
    # With new_coords, Darknet's convolution includes the sigmoid, so no other layer may read it.
    sources = {source for layer in architecture.layers for source in layers.get_sources(layer)}
    assume(not any(index - 1 in sources for index in architecture.head_indices))
    class_names = tuple(f"café {class_id}" for class_id in range(architecture.class_count))
    return YoloV3Spec(architecture, class_names, draw(st.sampled_from(["letterbox", "stretch"])))


@given(generate_spec())
def test_any_architecture_round_trips(spec):
    rng = np.random.default_rng(0)
    weights = {
        name: [rng.random(shape, np.float32) for shape in shapes]
        for name, shapes in spec.architecture.weight_shapes.items()
    }
    darknet_format.write_export(ExportRequest(Model(spec, weights)), None, Path("out.weights"))
    reloaded = open_model("out.weights").load()
    assert reloaded.spec == spec
    np.testing.assert_equal(reloaded.weights, weights)


def test_darknet_to_keras_to_darknet_is_bit_exact():
    save_model(make_network("groups").model, "net.keras")
    original = Path("net.weights").read_bytes()
    exported = export_model("net.keras", "darknet", "out").read_bytes()
    # Bytes 12 to 19 hold the number of images seen.
    assert exported[:12] == original[:12]
    assert exported[20:] == original[20:]


@pytest.fixture(scope="module")
def opencv_4_path(tmp_path_factory):
    """Return a directory for PYTHONPATH with OpenCV 4, which has a Darknet reader."""
    directory = tmp_path_factory.mktemp("opencv")
    pip_install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", directory]
    subprocess.run([*pip_install, "opencv-python-headless<5"], check=True)
    return directory


def assert_opencv_agrees(opencv_4_path, model, image):
    yolo = YOLO(model, score=0.25, iou=1, precision="f32", full_padding=True)
    input_pixels = yolo.get_letterbox(image.shape[:2]).apply(image)
    np.save("input.npy", input_pixels)
    export_model(model, "darknet", "out")
    result = run_subprocess(sys.executable, "-c", OPENCV_SCRIPT, PYTHONPATH=opencv_4_path)
    rows = np.float32(json.loads(result.stdout))  # cxcywh, objectness and the class scores
    row_indices, class_ids = np.nonzero(rows[:, 5:] > 0.2)
    centers = rows[row_indices, :2]
    half_sizes = rows[row_indices, 2:4] / 2
    opencv_xyxy = np.hstack([centers - half_sizes, centers + half_sizes]).clip(0, 1) * len(input_pixels)
    opencv_scores = rows[row_indices, 5 + class_ids]

    detections = yolo.detect(input_pixels)
    ious = box_iou(detections.xyxy, opencv_xyxy) * (detections.class_ids[:, None] == class_ids)
    assert len(detections) > 2
    assert (rows[:, 5:] > 0.26).sum() <= len(detections)
    assert ious.max(axis=1).min() > 0.98
    np.testing.assert_allclose(opencv_scores[ious.argmax(axis=1)], detections.scores, atol=0.01)


@pytest.mark.slow
def test_opencv_4_agrees_on_trained_model(opencv_4_path):
    data = write_scenes(Path(), "train", 40, np.random.default_rng(0))
    Path("small.cfg").write_text(create_small_cfg(size=96))
    job = Job(data, model="small.cfg", from_scratch=True, recipe=Recipe(epochs=50, lr=0.005))
    best_path = Training.start(job).run()
    rng = np.random.default_rng(1)
    image = scenes.draw_shapes(scenes.generate_background(rng), scenes.generate_shapes(rng, 9))
    assert_opencv_agrees(opencv_4_path, best_path, image)


@pytest.mark.slow
def test_opencv_4_agrees_on_keras_yolo3_model(opencv_4_path, shared):
    Path("old.h5").write_bytes(gzip.decompress((shared / "legacy/bccd-tiny.h5.gz").read_bytes()))
    model = open_model("old.h5", shared / "legacy/tiny_yolo_anchors.txt", shared / "legacy/bccd_classes.txt")
    assert model.spec.architecture.epsilon == 1e-3
    image = read_image(next((shared / "bccd/JPEGImages").glob("*00007.jpg")))
    assert_opencv_agrees(opencv_4_path, model, image)
