"""The keys, columns and digests that reach files, as literals."""

import json
from pathlib import Path

import pytest

from tests.pipeline.helpers import LINE, read_csv_rows
from tests.support.commands import read_json_rows
from tests.support.squares import save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3.pipeline.journal import FORMAT_VERSION, FrameRecord, SequenceRecord, SourceRecord
from yolo3.pipeline.provenance import SourceIdentity

pytestmark = pytest.mark.usefixtures("scripted_cameras")


@pytest.mark.parametrize(
    ("source", "expected_keys"),
    [
        ("a.png", ["source", "width", "height", "detections"]),
        ("a.mp4", ["source", "frame", "time", "width", "height", "detections"]),
        ("0", ["source", "frame", "time", "clock", "width", "height", "detections"]),
    ],
)
def test_json_row_keys(detect, source, expected_keys):
    save_scene(Path("a.png"))
    write_clip("a.mp4", make_square_frames(1))
    detect(source, "--json", "a.jsonl")
    row = read_json_rows("a.jsonl")[0]
    assert list(row) == expected_keys
    assert list(row["detections"][0]) == ["box", "score", "class_id", "class_name"]


@pytest.mark.parametrize(
    ("option", "expected_header"),
    [
        ("--csv", b"source,frame,time,class_name,class_id,score,x1,y1,x2,y2,track_id,clock\r\n"),
        ("--events", b"source,frame,time,event,name,track_id,class_name,clock\r\n"),
    ],
)
def test_csv_header(detect, option, expected_header):
    detect("0", *LINE, option, "a.csv")
    assert Path("a.csv").read_bytes().startswith(expected_header)


def test_csv_values_are_in_their_columns(detect):
    detect("0", "--track", "--csv", "a.csv", "--json", "a.jsonl")
    row = read_json_rows("a.jsonl")[-1]
    [detection] = row["detections"]
    box = dict(zip(["x1", "y1", "x2", "y2"], detection.pop("box"), strict=True))
    expected = {key: row[key] for key in ("source", "frame", "time", "clock")} | detection | box
    assert read_csv_rows("a.csv")[-1] == {key: str(value) for key, value in expected.items()}


def test_source_keys():
    file_identity = SourceIdentity("a.mp4", ("/", "data", "in", "a.mp4"), (7, 100, 5), b"head")
    expected_keys = ("fdc00288d56b8c07", "c248f5cc3d2e7536", "c9d8dcdddaae2f45")
    assert file_identity.compute_keys(Path("/data/out")) == expected_keys
    assert SourceIdentity("0").compute_keys(Path("/data/out")) == ("47c22fc138864d9c",)


def test_journal_record_fields_belong_to_its_version():
    assert FORMAT_VERSION == 4
    assert " ".join(FrameRecord._fields) == (
        "stem name positions frame_index first_frame_index is_live is_interleaved file_size observation "
        "blur_observations"
    )
    assert " ".join(SourceRecord._fields) == (
        "stem name positions is_video is_live file_size observation totals read_error"
    )
    assert " ".join(SequenceRecord._fields) == "name positions totals"


def test_journal_header_keys(detect, interrupt_after):
    interrupt_after(1)
    detect(write_clip("a.mp4", make_square_frames(2)), "--json", "a.jsonl", "--crops", "crops")
    [journal_path] = Path().glob(".yolo3-job-*")
    header = json.loads(journal_path.read_text().splitlines()[0])
    assert list(header) == ["version", "job_id", "settings", "default_output"]
    assert " ".join(header["settings"]) == (
        "model score iou only groups agnostic_nms model_image_size full_padding tile "
        "every start end skip_still track blur regions anchor_point track_timeout json crops"
    )
