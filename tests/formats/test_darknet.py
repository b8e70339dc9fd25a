import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import squares
from tests.support.darknet import write_weights
from yolo3 import class_names
from yolo3.errors import InvalidFileError
from yolo3.formats import open_model
from yolo3.formats.darknet import MissingCfgError, open_darknet
from yolo3.formats.darknet_weights import WeightCountError
from yolo3.model import networks


def write_zero_weights(count):
    return write_weights(Path("zero.weights"), [np.zeros(count, np.float32)])


@pytest.mark.parametrize(
    ("version", "net_line", "expected_resize"),
    [
        ((0, 2, 0), "", "letterbox"),
        ((0, 2, 5), "", "stretch"),
        ((0, 2, 5), "letter_box=1", "letterbox"),
        ((0, 1, 0), "", "stretch"),
    ],
)
def test_header_version_sets_resize_mode_and_offset(square_weights, version, net_line, expected_resize):
    weights_path = squares.write_model(Path(), version)
    Path("squares.cfg").write_text(squares.CFG.replace("[net]", f"[net]\n{net_line}"))
    model = open_model(weights_path)
    assert model.spec.resize == expected_resize
    np.testing.assert_equal(model.load().weights, open_model(square_weights).load().weights)


@pytest.mark.parametrize(
    ("count", "hint"),
    [
        (networks.build_yolov3_tiny(3).parameter_count, "holds 8,680,864 .* needs 8,858,734.* for 3 classes"),
        (networks.build_yolov3_tiny(90).parameter_count, "for 90 classes"),
        (1_000_001, "may be truncated"),
        (9_000_001, "probably for another network"),
        (16 * 27 + 4 * 16, "probably a backbone"),
    ],
)
def test_wrong_weight_count_is_rejected_with_likely_cause(count, hint):
    with pytest.raises(WeightCountError, match=hint) as caught:
        open_darknet(Path("yolov3-tiny.cfg"), write_zero_weights(count))
    assert (caught.value.stored_count, caught.value.expected_count) == (count, 8_858_734)


@pytest.mark.parametrize(
    ("content", "diagnosis"),
    [(b"\n<!DOCTYPE html><html>", "web page"), (b"version https://git-lfs", "Git LFS"), (b"", "0 bytes")],
)
def test_failed_download_is_diagnosed(content, diagnosis):
    Path("yolov3.weights").write_bytes(content)
    with pytest.raises(InvalidFileError, match=diagnosis):
        open_model("yolov3.weights")


def test_nan_weights_are_rejected():
    weights_path = squares.write_model(Path())
    weights_path.write_bytes(weights_path.read_bytes()[:-4] + np.float32("nan").tobytes())
    with pytest.raises(InvalidFileError, match="conv_1 holds NaN"):
        open_model(weights_path).load()


def test_backbone_weights_open_with_built_in_cfg():
    # darknet53.conv.74 has 162,482,580 bytes.
    model = open_darknet(Path("darknet53.cfg"), write_zero_weights((162_482_580 - 20) // 4))
    assert model.spec.architecture.heads == []
    assert model.spec.class_names == ()


@pytest.mark.parametrize(
    ("class_count", "expected_names"), [(80, class_names.COCO), (20, class_names.VOC), (2, ("0", "1"))]
)
def test_default_class_names(class_count, expected_names):
    filters = class_count + 5
    cfg = squares.CFG.replace("classes=3", f"classes={class_count}").replace(
        "filters=8", f"filters={filters}"
    )
    Path("zero.cfg").write_text(cfg)
    assert open_model(write_zero_weights(12 + filters * 769)).spec.class_names == expected_names


def test_checkpoint_finds_cfg_without_its_suffix():
    checkpoint_path = squares.write_model(Path()).rename("squares_final.weights")
    assert open_model(checkpoint_path).spec.class_names == ("red", "green", "blue")


def test_unpublished_weights_do_not_get_built_in_cfg():
    with pytest.raises(MissingCfgError) as caught:
        open_model(squares.write_model(Path()).rename("yolov3.weights"))
    assert caught.value.cfg_path == Path("yolov3.cfg")


def test_published_tiny_weights_get_their_trained_mask(shared, caplog):
    model = open_darknet(shared / "darknet/yolov3-tiny-mask012.cfg", shared / "darknet/yolov3-tiny.weights")
    assert model.spec.architecture.heads[1].mask == (1, 2, 3)
    assert "mask=1,2,3" in caplog.text


def test_other_tiny_weights_keep_mask_of_cfg(shared):
    Path("other.weights").write_bytes((shared / "darknet/yolov3-tiny.weights").read_bytes()[:-4] + bytes(4))
    model = open_darknet(shared / "darknet/yolov3-tiny-mask012.cfg", Path("other.weights"))
    assert model.spec.architecture.heads[1].mask == (0, 1, 2)


def test_published_weights_need_no_cfg(shared):
    renamed_path = shutil.copy(shared / "darknet/yolov3-tiny.weights", "download (1).weights")
    assert open_model(renamed_path).spec.architecture == networks.build_yolov3_tiny()
