"""`YOLO`, with the square detector, whose expected boxes are exact."""

import inspect
import io
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.support import squares
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, make_scene, save_scene
from yolo3 import YOLO, Yolo3Error
from yolo3._util.files import MissingFileError
from yolo3.class_names import UnknownClassError
from yolo3.detector import ReadOnlySettingError
from yolo3.errors import InvalidFileError, InvalidOptionError, UnusedOptionError
from yolo3.options import EVAL_SCORE

INPUT_LOADERS = {
    "str": str,
    "Path": Path,
    "PIL image": Image.open,
    "array": lambda path: np.asarray(Image.open(path)),
    "bytes": Path.read_bytes,
    "bytearray": lambda path: bytearray(path.read_bytes()),
    "BytesIO": lambda path: io.BytesIO(path.read_bytes()),
}


# Inputs


@pytest.mark.parametrize("input_type", INPUT_LOADERS)
def test_detect_accepts_input_type(yolo, input_type):
    image = INPUT_LOADERS[input_type](save_scene(Path("a.png")))
    assert get_boxes_by_name(yolo.detect(image)) == SCENE_BOXES


def test_detect_accepts_open_file(yolo):
    with save_scene(Path("a.png")).open("rb") as file:
        assert get_boxes_by_name(yolo.detect(file)) == SCENE_BOXES


def test_bgr_arrays_are_converted(yolo):
    bgr_pixels = make_scene()[..., ::-1]
    assert get_boxes_by_name(yolo.detect(bgr_pixels, bgr=True)) == SCENE_BOXES
    assert get_boxes_by_name(next(yolo.detect_many([bgr_pixels], bgr=True))) == SCENE_BOXES


def test_detect_rejects_bytes_that_are_no_image(yolo):
    with pytest.raises(InvalidFileError):
        yolo.detect(b"<html>")


@pytest.mark.parametrize("image", ["a.png", b"content", make_scene()], ids=["path", "bytes", "array"])
def test_detect_many_rejects_single_image(yolo, image):
    with pytest.raises(Yolo3Error, match="several images"):
        yolo.detect_many(image)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_large_jpeg_is_decoded_reduced_but_reported_at_full_size(yolo, detect, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(make_scene(scale=8)).save("a.jpg", exif=exif, quality=95, subsampling=0)
    upright_pixels = np.asarray(ImageOps.exif_transpose(Image.open("a.jpg")))
    assert max(yolo.decode_image("a.jpg").pixels.shape) == 128
    assert get_boxes_by_name(yolo.detect("a.jpg")) == get_boxes_by_name(yolo.detect(upright_pixels)) != {}
    detect("a.jpg", "--output", "b.png")
    assert np.array_equal(Image.open("b.png"), yolo.detect_image("a.jpg"))
    assert Image.open("b.png").size == upright_pixels.shape[1::-1]


# Results


def test_boxes_are_in_image_pixels(yolo):
    assert get_boxes_by_name(yolo.detect(make_scene(5, green=(7, 0)))) == {"green": [560, 0, 640, 80]}
    portrait_pixels = make_scene(2, red=(2, 1)).transpose(1, 0, 2)
    assert get_boxes_by_name(yolo.detect(portrait_pixels)) == {"red": [32, 64, 64, 96]}


def test_image_without_objects_gives_empty_detections(yolo):
    detections = yolo.detect(np.zeros((1, 1, 3), np.uint8))
    assert detections.xyxy.shape == (0, 4)
    assert detections.xyxy.dtype == np.float32
    assert len(detections) == 0
    assert list(detections) == []
    assert detections.names == []


def test_boxes_in_padding_are_dropped(square_weights):
    detections = YOLO(square_weights, score=0, full_padding=True, only=["red"]).detect(make_scene())
    assert len(detections) == 4 * 8  # the image's cells, of the input's 8 * 8


def test_detect_image_draws_on_copy(yolo):
    image = Image.fromarray(make_scene(4))
    annotated = yolo.detect_image(image)
    assert annotated.size == image.size
    assert np.array_equal(image, make_scene(4))
    assert not np.array_equal(annotated, image)


def test_draw_shows_only_selected_detections(yolo):
    pixels = make_scene(4)
    detections = yolo.detect(pixels)
    annotated = yolo.draw(pixels, detections[detections.names == "red"])
    assert (annotated != pixels)[:140].any()
    np.testing.assert_array_equal(annotated[140:], pixels[140:])


def test_draw_gives_same_pixels_for_bgr_array_and_pil_image(yolo):
    pixels = make_scene(4)
    detections = yolo.detect(pixels)
    expected = yolo.draw(pixels, detections)
    np.testing.assert_array_equal(yolo.draw(pixels[..., ::-1], detections, bgr=True), expected[..., ::-1])
    np.testing.assert_array_equal(yolo.draw(Image.fromarray(pixels), detections), expected)


# Batches and threads


@pytest.mark.parametrize("batch_size", [1, 3])
def test_images_of_mixed_shapes_keep_their_order(square_weights, batch_size):
    yolo = YOLO(square_weights)
    yolo.engine.batch_size = batch_size
    images = [make_scene(red=(index % 8, 1))[: 16 * (2 + index % 3)] for index in range(20)]
    expected = [{"red": [16 * (index % 8), 16, 16 * (index % 8 + 1), 32]} for index in range(20)]
    assert list(map(get_boxes_by_name, yolo.detect_many(images))) == expected
    with ThreadPoolExecutor(6) as executor:
        assert list(map(get_boxes_by_name, executor.map(yolo.detect, images * 5))) == expected * 5


@pytest.mark.parametrize("engine", ["openvino", "keras"])
def test_detector_is_thread_safe(square_weights, engine):
    yolo = YOLO(square_weights, engine=engine)

    def assert_square_detected(index):
        column = index % 8
        pixels = make_scene(red=(column, 1))
        box = [16 * column, 16, 16 * column + 16, 32]
        if index % 3 == 0:  # A second shape makes the engine compile while other threads run.
            pixels = pixels.transpose(1, 0, 2)
            box = [box[1], box[0], box[3], box[2]]
        [detections] = [yolo.detect(pixels)] if index % 2 else yolo.detect_many([pixels])
        assert get_boxes_by_name(detections) == {"red": box}

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(assert_square_detected, range(240)))


@pytest.mark.parametrize("tile", [False, 64])
def test_return_errors_yields_error_in_position_of_missing_file(square_weights, tile):
    images = [make_scene(), "missing.png", make_scene()]
    first, error, last = YOLO(square_weights, tile=tile).detect_many(images, return_errors=True)
    assert set(first.names) == set(last.names) == set(SCENE_BOXES)
    assert isinstance(error, MissingFileError)
    assert error.location.path == Path("missing.png")


@pytest.mark.parametrize("tile", [False, 64])
def test_detect_many_raises_for_missing_file(square_weights, tile):
    with pytest.raises(MissingFileError) as raised:
        list(YOLO(square_weights, tile=tile).detect_many([make_scene(), "missing.png", make_scene()]))
    assert raised.value.location.path == Path("missing.png")


def test_return_errors_yields_error_for_oversized_array(square_weights):
    images = [np.broadcast_to(np.uint8(0), (6000, 6000, 3)), make_scene()]
    yolo = YOLO(square_weights, model_image_size=(None, None))
    error, detections = yolo.detect_many(images, return_errors=True)
    assert isinstance(error, Yolo3Error)
    assert "limit" in str(error)
    assert get_boxes_by_name(detections) == SCENE_BOXES


# Constructor arguments


@pytest.mark.parametrize(
    ("options", "expected_hw"),
    [
        ({}, (48, 128)),
        ({"full_padding": True}, (128, 128)),
        ({"model_image_size": 256}, (96, 256)),
        ({"model_image_size": (32, 256)}, (32, 96)),
        ({"model_image_size": (None, None)}, (112, 304)),
    ],
)
def test_input_size(square_weights, options, expected_hw):
    assert YOLO(square_weights, **options).get_letterbox((100, 300)).input_hw == expected_hw


def test_model_trained_on_stretched_images_stretches():
    yolo = YOLO(squares.write_model(Path(), version=(0, 2, 5)), engine="keras")
    assert get_boxes_by_name(yolo.detect(make_scene()[:32])[:1]).keys() == {"red"}
    assert yolo.get_letterbox((32, 128)).content_hw == (128, 128)


def test_only_accepts_ids_and_names_in_any_case(square_weights):
    assert YOLO(square_weights, only=["BLUE", 1]).detect(make_scene()).names == ["blue"]


@pytest.mark.parametrize(("only", "expected"), [(None, ["red"]), ("blue", ["blue"])])
def test_excluded_class_suppresses_nothing(square_weights, only, expected):
    yolo = YOLO(square_weights, score=1e-5, agnostic_nms=True, only=only)
    assert yolo.detect(make_scene(red=(2, 1))).names == expected


def test_anchors_and_classes_files_override_model(square_weights):
    Path("anchors.txt").write_text("8,4")
    Path("names.txt").write_text("a\nb\nc\n")
    detections = YOLO(square_weights, "anchors.txt", "names.txt").detect(make_scene(red=(2, 1)))
    assert get_boxes_by_name(detections) == {"a": [36, 22, 44, 26]}


@pytest.mark.parametrize(
    ("name", "value"),
    [("score", 30), ("iou", math.nan), ("engine", "fast"), ("gpu_num", -1), ("threads", 0), ("tile", 31)],
)
def test_invalid_option_is_rejected(square_weights, name, value):
    with pytest.raises(InvalidOptionError) as raised:
        YOLO(square_weights, **{name: value})
    assert raised.value.name == name
    assert raised.value.value is value


def test_unknown_engine_error_lists_engines(square_weights):
    with pytest.raises(InvalidOptionError) as raised:
        YOLO(square_weights, engine="fast")
    assert "auto, openvino, keras" in raised.value.expected


def test_threads_is_rejected_with_keras_engine(square_weights):
    with pytest.raises(UnusedOptionError) as raised:
        YOLO(square_weights, engine="keras", threads=1)
    assert raised.value.name == "threads"


@pytest.mark.parametrize(("size", "pattern"), [((100, 128), "128x100.* 16"), (160_000, "limit")])
def test_invalid_input_size_is_rejected(square_weights, size, pattern):
    with pytest.raises(Yolo3Error, match=pattern):
        YOLO(square_weights, model_image_size=size)


def test_misspelled_class_is_rejected_with_suggestion(square_weights):
    with pytest.raises(UnknownClassError) as raised:
        YOLO(square_weights, only=["gren"])
    assert (raised.value.name, raised.value.suggestion) == ("gren", "green")


def test_missing_classes_file_is_rejected(square_weights):
    with pytest.raises(MissingFileError) as raised:
        YOLO(square_weights, classes_path="missing.txt")
    assert raised.value.location.path == Path("missing.txt")


def test_backbone_is_rejected():
    weights_path = squares.write_model(Path())
    Path("squares.cfg").write_text(squares.CFG.partition("[yolo]")[0])
    with pytest.raises(Yolo3Error, match="backbone"):
        YOLO(weights_path)


# Settings after construction


def test_score_argument_applies_to_one_call(yolo):
    assert len(yolo.detect(make_scene(), score=1)) == 0
    assert len(yolo.detect(make_scene())) == 2


@pytest.mark.parametrize("tile", [False, 128])
def test_config_argument_applies_to_one_call(square_weights, tile):
    yolo = YOLO(square_weights, tile=tile)
    config = yolo.postprocess_config.with_overrides(only="blue")
    image = yolo.decode_image(make_scene())
    results = [
        yolo.detect(image, config=config),
        *yolo.detect_many([image], config=config),
        *yolo.detect_batch([image], config=config),
    ]
    assert [detections.names for detections in results] == [["blue"]] * 3
    assert len(yolo.detect(image)) == 2


def test_assignment_does_not_affect_running_detect_many(square_weights):
    yolo = YOLO(square_weights)
    results = yolo.detect_many([make_scene()] * 20)
    next(results)
    yolo.score = 1
    assert [len(detections) for detections in results] == [2] * 19


@pytest.mark.parametrize(
    ("name", "value", "expected_names"),
    [("only", "blue", ["blue"]), ("groups", {"square": ["red", "blue"]}, ["square"] * 2), ("score", 1, [])],
)
def test_assigned_setting_takes_effect(square_weights, name, value, expected_names):
    yolo = YOLO(square_weights)
    setattr(yolo, name, value)
    assert yolo.detect(make_scene()).names == expected_names


def test_assigning_none_to_only_reports_all_classes(square_weights):
    yolo = YOLO(square_weights, only="blue")
    yolo.only = None
    assert get_boxes_by_name(yolo.detect(make_scene())) == SCENE_BOXES


@pytest.mark.parametrize("name", ["score", "iou"])
def test_assigned_threshold_is_validated(square_weights, name):
    with pytest.raises(InvalidOptionError) as raised:
        setattr(YOLO(square_weights), name, 30)
    assert raised.value.name == name


def test_every_other_constructor_argument_is_read_only(square_weights):
    class Subclass(YOLO):
        pass

    yolo = Subclass(square_weights)
    writable_names = {"score", "iou", "only", "groups", "agnostic_nms", "full_padding"}
    for name in {*inspect.signature(YOLO).parameters, "class_names"} - writable_names:
        with pytest.raises(ReadOnlySettingError) as raised:
            setattr(yolo, name, None)
        assert raised.value.name == name


@pytest.mark.parametrize("name", ["conf", "tile", "model_image_size"])
def test_assigning_unknown_or_read_only_setting_is_rejected(yolo, name):
    with pytest.raises(ReadOnlySettingError, match=name):
        setattr(yolo, name, 0.5)


def test_subclass_may_add_attributes(square_weights):
    class Subclass(YOLO):
        pass

    yolo = Subclass(square_weights)
    yolo.camera_name = "gate"
    assert yolo.camera_name == "gate"


@pytest.mark.parametrize(("agnostic_nms", "expected"), [(None, False), (True, True)])
def test_evaluation_config_ignores_stored_agnostic_nms(yolo, agnostic_nms, expected):
    model = yolo.model.with_spec(replace(yolo.model.spec, agnostic_nms=True))
    config = YOLO(model, agnostic_nms=agnostic_nms, engine=yolo.engine).get_evaluation_config()
    assert (config.score, config.agnostic_nms) == (EVAL_SCORE, expected)


def test_settings_are_keyed_by_argument_name(square_weights):
    yolo = YOLO(square_weights, only="square", groups={"square": ["red", 2]}, tile=64)
    assert list(yolo.get_settings().items()) == [
        ("score", 0.3),
        ("iou", 0.45),
        ("only", [0, 2]),
        ("groups", {"square": ["2", "red"]}),
        ("agnostic_nms", False),
        ("model_image_size", (128, 128)),
        ("full_padding", False),
        ("tile", (64, 64)),
    ]
