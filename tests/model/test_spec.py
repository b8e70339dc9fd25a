"""Specs and their JSON form. Released files depend on the literal keys here: a change needs a migration."""

import json
import pkgutil
from dataclasses import dataclass, fields, replace
from typing import ClassVar, get_args

import pytest

from yolo3 import Yolo3Error, registry
from yolo3.decode import Head
from yolo3.errors import InvalidOptionError
from yolo3.fcn.spec import FcnSpec, extract_backbone
from yolo3.model import layers, networks
from yolo3.model.layer_json import deserialize_layer, serialize_layer
from yolo3.model.spec import CorruptSpecError, ModelSpec, UnsupportedSpecError, YoloV3Spec

TINY = networks.build_yolov3_tiny(2)
DETECTOR_SPEC = YoloV3Spec(TINY, ("a", "b"), "stretch")
SEGMENTER_SPEC = FcnSpec(extract_backbone(TINY), ("a", "b"), "stretch")

STORED_LAYERS = {
    layers.Conv(8, 3, 2, 1, "mish", False, 4, 5): (
        '{"type": "Conv", "filters": 8, "size": 3, "stride": 2, "padding": 1, "activation": "mish", '
        '"batch_norm": false, "groups": 4, "dilation": 5}'
    ),
    layers.MaxPool(3, 2): '{"type": "MaxPool", "size": 3, "stride": 2}',
    layers.AvgPool(): '{"type": "AvgPool"}',
    layers.Upsample(3): '{"type": "Upsample", "stride": 3}',
    layers.Reorg(3): '{"type": "Reorg", "stride": 3}',
    layers.Dropout(0.25): '{"type": "Dropout", "rate": 0.25}',
    layers.Shortcut((1, 2), "leaky"): '{"type": "Shortcut", "sources": [1, 2], "activation": "leaky"}',
    layers.ScaleChannels((1,), "relu"): '{"type": "ScaleChannels", "sources": [1], "activation": "relu"}',
    layers.Route((1, 2), 4, 3): '{"type": "Route", "sources": [1, 2], "groups": 4, "group_id": 3}',
    Head(((1.0, 2.0),), (0,), 3, 1.5, True): (
        '{"type": "Head", "anchors": [[1.0, 2.0]], "mask": [0], "classes": 3, "scale_xy": 1.5, '
        '"new_coords": true}'
    ),
    Head(((1.0, 2.0),), (0,), 3, softmax=True): (
        '{"type": "Head", "anchors": [[1.0, 2.0]], "mask": [0], "classes": 3, "scale_xy": 1.0, '
        '"new_coords": false, "softmax": true}'
    ),
}
ARCHITECTURE_KEYS = ["input_hw", "channels", "epsilon", "layers"]


@dataclass(frozen=True)
class FieldlessSpec(YoloV3Spec):
    FAMILY: ClassVar = "fieldless"


def parse_changed_spec(**changes):
    return ModelSpec.from_json(json.dumps(json.loads(DETECTOR_SPEC.to_json()) | changes))


@pytest.mark.parametrize(("layer", "text"), STORED_LAYERS.items(), ids=lambda value: type(value).__name__)
def test_layer_has_stored_keys(layer, text):
    assert json.dumps(serialize_layer(layer)) == text
    assert deserialize_layer(json.loads(text)) == layer


@pytest.mark.parametrize("layer_class", get_args(layers.Layer))
def test_every_layer_field_is_stored(layer_class):
    key_counts = [len(serialize_layer(layer)) for layer in STORED_LAYERS if type(layer) is layer_class]
    assert max(key_counts) == 1 + len(fields(layer_class))


def test_spec_has_stored_keys():
    assert list(json.loads(DETECTOR_SPEC.to_json())) == [
        "format_version",
        "class_names",
        "resize",
        *ARCHITECTURE_KEYS,
    ]


def test_spec_stores_family_and_non_default_thresholds():
    spec = replace(SEGMENTER_SPEC, score=0.5, agnostic_nms=True)
    keys = ["format_version", "family", "top", "class_names", "resize", "score", "agnostic_nms"]
    assert list(json.loads(spec.to_json())) == [*keys, *ARCHITECTURE_KEYS]
    assert ModelSpec.from_json(spec.to_json()) == spec


@pytest.mark.parametrize(
    ("family", "top", "top_shapes"),
    [
        (
            "yolov1",
            {"grid": 2, "boxes": 2, "hidden": 5, "dropout": 0.25},
            {"dense_hidden": [(16, 5), (5,)], "dense_output": [(5, 48), (48,)]},
        ),
        (
            "fcn",
            {"decoder": "fcn16s"},
            {
                "score_32": [(1, 1, 4, 2), (2,)],
                "upsample_score_32": [(4, 4, 2, 2)],
                "score_16": [(1, 1, 4, 2), (2,)],
                "upsample_score_16": [(4, 4, 2, 2)],
                "upsample_score_8": [(16, 16, 2, 2)],
            },
        ),
    ],
)
def test_version_2_spec_has_stored_top_keys_and_weight_shapes(family, top, top_shapes):
    document = {
        "format_version": 2,
        "family": family,
        "top": top,
        "class_names": ["a", "b"],
        "resize": "letterbox",
        "input_hw": [64, 64],
        "channels": 3,
        "epsilon": 1e-5,
        "layers": [
            {"type": "Conv", "filters": 4, "size": 1, "stride": 16},
            {"type": "MaxPool", "size": 2, "stride": 2},
        ],
    }
    spec = ModelSpec.from_json(json.dumps(document))
    assert spec.weight_shapes == {"conv_0": [(1, 1, 3, 4)], "norm_0": [(4,)] * 4, **top_shapes}
    assert list(json.loads(spec.to_json())["top"].items()) == list(top.items())


@pytest.mark.parametrize("family", registry.FAMILIES)
def test_registered_spec_class_stores_all_its_fields(family):
    spec_class = registry.import_spec_class(family)
    base_fields = {field.name for field in fields(ModelSpec)}
    assert family == spec_class.FAMILY
    assert set(spec_class.TOP_KEYS.values()) == {field.name for field in fields(spec_class)} - base_fields


@pytest.mark.parametrize(
    ("family", "task_name", "task_class"),
    [
        ("yolov3", "detect", "yolo3.yolov3.task:YoloV3Task"),
        ("yolov1", "yolov1", "yolo3.yolov1.task:YoloV1Task"),
        ("fcn", "segment", "yolo3.fcn.task:SegmentationTask"),
    ],
)
def test_registry_resolves_task_of_family(family, task_name, task_class):
    assert registry.get_task_name(family) == task_name
    assert registry.import_task_class(task_name) is pkgutil.resolve_name(task_class)


def test_subclass_without_fields_round_trips_as_itself(monkeypatch):
    family = registry.FAMILIES["yolov3"]._replace(spec_class=f"{__name__}:FieldlessSpec")
    monkeypatch.setitem(registry.FAMILIES, "fieldless", family)
    spec = FieldlessSpec(TINY, ("a", "b"), "stretch")
    assert type(ModelSpec.from_json(spec.to_json())) is FieldlessSpec


def test_subclass_must_define_family():
    with pytest.raises(TypeError, match="FAMILY"):
        type("UnnamedSpec", (YoloV3Spec,), {})


@pytest.mark.parametrize("spec", [DETECTOR_SPEC, SEGMENTER_SPEC])
def test_spec_rejects_unknown_resize_mode(spec):
    with pytest.raises(InvalidOptionError) as caught:
        replace(spec, resize="crop")
    assert (caught.value.name, caught.value.value) == ("resize", "crop")


@pytest.mark.parametrize("spec", [DETECTOR_SPEC, SEGMENTER_SPEC])
def test_spec_rejects_wrong_class_count(spec):
    with pytest.raises(Yolo3Error, match="class"):
        replace(spec, class_names=("a",))


def test_from_json_validates_class_count():
    with pytest.raises(Yolo3Error, match="0 class"):
        parse_changed_spec(class_names=[])


@pytest.mark.parametrize(
    ("changes", "error_type"),
    [
        ({"format_version": 99}, UnsupportedSpecError),
        ({"family": "os"}, UnsupportedSpecError),
        ({"layers": [{"type": "os.system"}]}, CorruptSpecError),
        ({"layers": [{"type": "AvgPool", "size": 2}]}, CorruptSpecError),
        ({"top": {"decoder": "fcn8s"}}, CorruptSpecError),
        ({"top": 1}, CorruptSpecError),
    ],
)
def test_from_json_rejects_unreadable_spec(changes, error_type):
    with pytest.raises(error_type):
        parse_changed_spec(**changes)
