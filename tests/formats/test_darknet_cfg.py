from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.squares import CFG
from yolo3.errors import InvalidFileError, SourceLocation
from yolo3.formats.darknet_cfg import read_cfg


def parse_cfg(text):
    Path("net.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cfg(Path("net.cfg")).architecture


@pytest.mark.parametrize(
    "variant",
    [
        CFG.replace("\n", "\r\n"),
        "\ufeff" + CFG,
        CFG.replace("=", " \t= ").replace("\n", "  # a comment\n; another\n"),
        CFG.encode() + "# 注释".encode("gbk"),
        CFG.replace("filters=8", "filters=8\nfilters=99"),
        CFG.replace("[convolutional]", "[conv]").replace("[net]", "[network]"),
        CFG.replace("mask=0\n", "").replace("16,16", "16.0, 16,"),
        CFG + "nms_kind=greedynms\nbeta_nms=0.6\njitter=.3\niou_loss=ciou\nstopbackward=1",
        CFG.replace("size=1\n", "size=1\nxnor=0\ndilation=2\nstride_x=1\n"),
    ],
    ids=["CRLF", "BOM", "comments", "GBK", "repeated key", "aliases", "defaults", "training keys", "no-ops"],
)
def test_equivalent_cfgs_give_same_architecture(variant):
    assert parse_cfg(variant) == parse_cfg(CFG)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("[yolo]", "[detection]", 17, r"\[detection\] is not a supported"),
        ("size=1\n", "size=1\nxnor=1\n", 9, r"\[convolutional\] xnor=1 is not supported"),
        ("size=1\n", "size=1\nshare_index=0\n", 9, "share_index=0 is not supported"),
        ("size=1\n", "size=1\nstride_x=2\n", 9, "stride_x=2 with stride_y=1"),
        ("size=1\n", "size=1\ngroups=2\n", 9, "groups=2 must divide"),
        ("size=1\n", "size=1\npadding=-1\n", 9, "padding=-1"),
        ("size=16", "size=200", 13, "size=200"),
        ("relu", "selu", 9, "activation=selu"),
        ("filters=3", "filters=three", 7, "filters=three, but only integers"),
        ("filters=3", "filters=0", 7, "filters=0 is outside"),
        ("filters=3", "filters=1000000", 6, "over the limit"),
        ("classes=3", "classes=2", 17, "need filters=7 .* has 8"),
        ("mask=0", "mask=1", 17, "mask has 1, but there are 1 anchors"),
        ("num=1", "num=2", 19, "needs 4 numbers in anchors, which has 2"),
        ("num=1", "scale_x_y=1,05", 21, "with a point for decimals"),
        ("num=1", "scale_x_y=0", 21, "scale_x_y=0"),
        ("num=1", "new_coords=1", 21, "activation=logistic"),
        ("num=1", "[upsample]", 21, "reads the output of a head"),
        ("num=1", "[route]\nlayers=7", 21, "refers to layer 7"),
        ("num=1", "[route]\nlayers=0,1", 21, "joins 128x128x3 and 8x8x8"),
        ("num=1", "[route]\nlayers=1\ngroup_id=1", 23, "group_id=1"),
        ("num=1", "[route]\nlayers=1\ngroups=3", 23, "groups=3"),
        ("num=1", "[route]\nlayers=1\n[reorg]\nstride=3", 24, "stride=3"),
        ("num=1", "[route]\nlayers=1\n[yolo]\nanchors=1,1\nclasses=2", 23, "need filters=7"),
        ("num=1", "[route]\nlayers=1\n[conv]\nfilters=7\n[yolo]\nanchors=1,1\nclasses=2", 27, "classes=2"),
        ("width=128\n", "", 1, r"\[net\] needs a line width="),
        ("[net]", "<html>", 1, "found '<html>'"),
        ("channels=3", "channels 3", 4, "found 'channels3'"),
    ],
)
def test_invalid_cfg_is_rejected_at_its_line(old, new, line, cause):
    with pytest.raises(InvalidFileError, match=cause) as caught:
        parse_cfg(CFG.replace(old, new, 1))
    assert caught.value.location == SourceLocation(Path("net.cfg"), line)


@pytest.mark.parametrize(
    ("extra_text", "limit"),
    [
        ("[route]\nlayers=1\n[yolo]\nanchors=1,1\nclasses=3\n" * 5, "limit of 5 heads"),
        ("[route]\nlayers=1\n" * 2000, "limit of 2000 layers"),
        ("#" * 2**20, "limit of 1 MiB"),
    ],
    ids=["heads", "layers", "bytes"],
)
def test_cfg_over_limit_is_rejected(extra_text, limit):
    with pytest.raises(InvalidFileError, match=limit):
        parse_cfg(CFG + extra_text)


@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(["0", "-1", "2", "1e9", "9" * 30, "nan", ""]))))
def test_arbitrary_values_give_valid_shapes_or_invalid_file_error(changes):
    lines = CFG.splitlines()
    for index, value in changes:
        lines[index] = lines[index].partition("=")[0] + "=" + value
    with suppress(InvalidFileError):
        assert min(min(shape) for shape in parse_cfg("\n".join(lines)).shapes) > 0


def test_all_published_cfgs_parse(shared):
    cfg_paths = (shared / "darknet").glob("*.cfg")
    head_counts = {path.stem: len(read_cfg(path).architecture.heads) for path in cfg_paths}
    assert len(head_counts) == 12
    assert head_counts["darknet53"] == 0
    assert head_counts["yolov3-tiny_3l"] == 3
