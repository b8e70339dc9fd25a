"""The built-in class lists, and the lookup and grouping of classes."""

import pytest

from tests.support.commands import ROOT
from yolo3 import Yolo3Error
from yolo3.class_names import COCO, VOC, ClassMapping, find_class_ids
from yolo3.errors import InvalidOptionError
from yolo3.formats.lists import read_anchors, read_class_names
from yolo3.model.networks import TINY_ANCHORS, YOLO_ANCHORS

CLASS_LISTS = {"coco": COCO, "voc": VOC}


@pytest.mark.parametrize("name", CLASS_LISTS)
def test_class_list_matches_darknet(shared, name):
    assert read_class_names(shared / f"darknet/{name}.names") == CLASS_LISTS[name]


@pytest.mark.parametrize("name", CLASS_LISTS)
def test_class_list_matches_model_data(name):
    assert read_class_names(ROOT / f"model_data/{name}_classes.txt") == CLASS_LISTS[name]


@pytest.mark.parametrize(("name", "expected"), [("yolo", YOLO_ANCHORS), ("tiny_yolo", TINY_ANCHORS)])
def test_anchors_match_model_data(name, expected):
    assert read_anchors(ROOT / f"model_data/{name}_anchors.txt") == expected


def test_find_class_ids_accepts_coco_spellings():
    names = ["motorcycle", "airplane", "couch", "potted plant", "dining table", "tv"]
    assert [find_class_ids(name, COCO) for name in names] == [[3], [4], [57], [58], [60], [62]]


@pytest.mark.parametrize(("name", "class_names"), [("a", ["A", "a"]), ("0", ["1", "0"])])
def test_find_class_ids_prefers_exact_name(name, class_names):
    assert find_class_ids(name, class_names) == [1]


def test_group_includes_class_of_its_name_and_takes_its_id():
    mapping = ClassMapping(["bus", "dog", "car"], only="Car", groups={"Car": "bus"})
    assert mapping.output_ids.tolist() == [2, -1, 2]
    assert mapping.output_names == ("bus", "dog", "Car")


@pytest.mark.parametrize("groups", [{" ": "bus"}, {"vehicle": []}])
def test_group_without_name_or_members_is_rejected(groups):
    with pytest.raises(InvalidOptionError) as raised:
        ClassMapping(["bus"], groups=groups)
    assert raised.value.name == "groups"


def test_class_in_two_groups_is_rejected():
    with pytest.raises(Yolo3Error, match=r"'bus'.*'vehicle'.*'large'"):
        ClassMapping(["bus"], groups={"vehicle": "bus", "large": "bus"})
