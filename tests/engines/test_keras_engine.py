"""The Keras engine, including its GPU code path, which runs on the CPU here."""

import os

import numpy as np
import pytest

from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene
from yolo3 import YOLO
from yolo3.engines import keras_engine
from yolo3.runtime.backend import keras


@pytest.mark.parametrize(("initial_top_k", "should_grow"), [(4, False), (2, True)])
def test_gpu_path_with_xla_and_top_k_gives_same_boxes(yolo, monkeypatch, initial_top_k, should_grow):
    three_squares = make_scene(red=(0, 0), green=(7, 1), blue=(3, 3))
    images = [make_scene(), three_squares, three_squares.transpose(1, 0, 2), np.zeros_like(three_squares)]
    expected = list(map(get_boxes_by_name, yolo.detect_many(images)))
    monkeypatch.setattr(keras_engine, "has_gpu", lambda: True)
    monkeypatch.setattr(keras_engine, "INITIAL_TOP_K", initial_top_k)
    keras_yolo = YOLO(yolo.model, engine="keras")
    assert keras_yolo.engine.batch_size > 1
    assert keras_yolo.engine.precision == "f16"
    calls = []
    predict = keras_yolo.engine._predict
    keras_yolo.engine._predict = lambda *arguments: calls.append(arguments) or predict(*arguments)

    assert list(map(get_boxes_by_name, keras_yolo.detect_many(images))) == expected
    assert (len(calls) > 2) == should_grow
    calls.clear()
    assert list(map(get_boxes_by_name, keras_yolo.detect_many(images))) == expected
    assert len(calls) == 2  # one batch for each input shape, and no retry, since k has been kept


def is_tensor_float_32_allowed():
    if keras.backend.backend() == "jax":
        import jax

        return jax.config.jax_default_matmul_precision != "float32"
    import tensorflow as tf

    return tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize(("precision", "expected"), [("f32", False), ("bf16", True)])
def test_tensor_float_32_is_disabled_only_for_f32(yolo, monkeypatch, precision, expected):
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(True)
    states = []
    monkeypatch.setattr(
        keras_engine._InferenceProgram,
        "predict_on_batch",
        lambda *_: states.append(is_tensor_float_32_allowed()) or [],
    )
    YOLO(yolo.model, engine="keras", precision=precision).engine.run(make_scene()[None])
    assert states == [expected]


def test_single_image_is_padded_to_min_cpu_batch_size(yolo, monkeypatch):
    batch_sizes = []
    predict = keras_engine._InferenceProgram.predict_on_batch
    monkeypatch.setattr(keras_engine, "get_min_cpu_batch_size", lambda: 2)
    monkeypatch.setattr(
        keras_engine._InferenceProgram,
        "predict_on_batch",
        lambda program, batch: batch_sizes.append(len(batch)) or predict(program, batch),
    )
    assert get_boxes_by_name(YOLO(yolo.model, engine="keras").detect(make_scene())) == SCENE_BOXES
    assert batch_sizes == [2]


def test_forked_process_raises_instead_of_hanging(yolo, monkeypatch):
    keras_yolo = YOLO(yolo.model, engine="keras")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(keras_engine.ForkedProcessError, match="spawn"):
        keras_yolo.detect(make_scene())
