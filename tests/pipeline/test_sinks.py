"""The table of outputs, and what a new output gets from its row and its base class."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.pipeline.helpers import read_csv_rows
from tests.support.commands import run_subprocess
from tests.support.squares import save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3 import Yolo3Error, detect_video
from yolo3._util.locks import lock_outputs
from yolo3.errors import UnusedOptionError
from yolo3.pipeline import output_config, provenance
from yolo3.pipeline.output_config import OutputConfig
from yolo3.pipeline.results import EncodedFile
from yolo3.pipeline.sinks import table
from yolo3.pipeline.sinks.base import Sink
from yolo3.pipeline.sinks.item_files import ItemFileSink
from yolo3.pipeline.sinks.row_formats import CsvFormat, format_csv
from yolo3.pipeline.sinks.row_sinks import create_row_sink
from yolo3.pipeline.sinks.table import OutputSpec, PathKind


class CountFormat(CsvFormat):
    columns = ("frame", "count")

    def format_result(self, result):
        return format_csv([[result.frame_index, len(result.detections)]])


class HeaderlessScoreFormat(CsvFormat):
    columns = ("score",)

    def format_header(self):
        return ""

    def format_result(self, result):
        return format_csv([score] for score in result.detections.scores)


class CountFileSink(ItemFileSink):
    suffix = ".count"

    def encode(self, result):
        return [EncodedFile(self.get_result_path(result), b"%d" % len(result.detections))]


class RecordingSink(Sink):
    def __init__(self):
        self.calls = []

    def open(self, source):
        self.calls.append(("open", source.name))

    def write(self, result):
        self.calls.append(("write", result.frame_index))

    def close(self, source, error):
        self.calls.append(("close", error))

    def finish(self, error):
        self.calls.append(("finish", error))


@pytest.fixture
def add_output(monkeypatch):
    """Return a function that adds the output `object_counts`, as one new module and one row would."""

    def add(path_kind, create_sink):
        module = SimpleNamespace(create_sinks=lambda context: [create_sink(context)])
        monkeypatch.setitem(sys.modules, "yolo3.pipeline.sinks.counts", module)
        outputs = (*table.OUTPUTS, OutputSpec("object_counts", path_kind, "counts", {"detect": "a count"}))
        monkeypatch.setattr(table, "OUTPUTS", outputs)
        monkeypatch.setattr(output_config, "OUTPUTS", outputs)

    return add


@pytest.fixture
def count_rows_output(add_output):
    add_output(PathKind.FILE, lambda context: create_row_sink(context, CountFormat()))


@pytest.fixture
def clip():
    return write_clip("a.mp4", make_square_frames(3))


def test_new_output_is_in_the_help(detect, count_rows_output, capfd):
    with pytest.raises(SystemExit):
        detect("--help")
    assert "--object-counts FILE a count" in " ".join(capfd.readouterr().out.split())


def test_new_output_is_locked(detect, count_rows_output, clip):
    with lock_outputs([Path("a.csv")], []):
        assert detect(clip, "--object-counts", "a.csv").status == 1
    assert not Path("a.csv").exists()


def test_new_row_output_resumes(detect, count_rows_output, clip, interrupt_after, detected_images):
    interrupt_after(2)
    assert detect(clip, "--object-counts", "a.csv").status == 130
    detected_images.clear()
    assert detect(clip, "--object-counts", "a.csv", "--resume").status == 0
    assert len(detected_images) == 1
    assert read_csv_rows("a.csv") == [{"frame": str(index), "count": "1"} for index in range(3)]


def test_run_without_rows_replaces_headerless_output(detect, add_output, clip):
    add_output(PathKind.FILE, lambda context: create_row_sink(context, HeaderlessScoreFormat()))
    assert detect(clip, "--object-counts", "a.txt").status == 0
    assert len(Path("a.txt").read_text().splitlines()) == 3
    assert detect(clip, "--object-counts", "a.txt", "--score", 1).status == 0
    assert Path("a.txt").read_text() == ""


def test_new_output_is_a_setting_of_the_job(detect, count_rows_output, clip, interrupt_after):
    interrupt_after(3)
    detect(clip, "--json", "a.jsonl", "--object-counts", "a.csv")
    result = detect(clip, "--json", "a.jsonl", "--resume")
    assert result.status == 1
    assert "--object-counts" in result.stderr


def test_new_directory_output_has_a_file_for_each_item(detect, add_output, clip):
    add_output(PathKind.DIRECTORY, CountFileSink)
    assert detect(clip, save_scene(Path("b.png")), "--object-counts", "out", "--every", 2).status == 0
    contents = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert contents == {"a_000000.count": "1", "a_000002.count": "1", "b.count": "2"}


def test_sink_is_opened_written_and_closed_for_each_source(detect, add_output, clip):
    sink = RecordingSink()
    add_output(PathKind.FILE, lambda context: sink)
    detect(save_scene(Path("b.png")), clip, "--object-counts", "out", "--every", 2)
    assert sink.calls == [
        *[("open", "b.png"), ("write", None), ("close", None)],
        *[("open", "a.mp4"), ("write", 0), ("write", 2), ("close", None)],
        ("finish", None),
    ]


def test_sink_receives_the_error_that_interrupts_the_run(detect, add_output, clip, interrupt_after):
    sink = RecordingSink()
    add_output(PathKind.FILE, lambda context: sink)
    interrupt_after(1)
    detect(clip, "--json", "a.jsonl", "--object-counts", "out")
    final_calls = [(name, type(error)) for name, error in sink.calls[-2:]]
    assert final_calls == [("close", KeyboardInterrupt), ("finish", KeyboardInterrupt)]


@pytest.mark.parametrize("options", [["--resume"], ["--ray", "local"]])
def test_plain_sink_is_rejected_for_resuming_and_for_ray(detect, add_output, clip, options):
    sink = RecordingSink()
    add_output(PathKind.FILE, lambda context: sink)
    result = detect(clip, "--object-counts", "out", *options)
    assert result.status == 1
    assert options[0] in result.stderr
    assert ("open", clip) not in sink.calls


def test_table_imports_no_numpy():
    script = "import sys, yolo3.pipeline.sinks.table; print('numpy' in sys.modules)"
    assert run_subprocess(sys.executable, "-c", script).stdout == "False\n"


@pytest.mark.parametrize(
    ("paths", "resume"),
    [
        ({"output": "-"}, False),
        ({"json": "a.CSV"}, False),
        ({"csv": "a.jsonl"}, False),
        ({"events": "a.xlsx"}, False),
        ({"crops": "file"}, False),
        ({"json": "-", "csv": "/dev/stdout"}, False),
        ({"json": "-"}, True),
        ({}, True),
    ],
)
def test_invalid_output_config_is_rejected(paths, resume):
    Path("file").touch()
    with pytest.raises(Yolo3Error):
        OutputConfig({name: Path(path) for name, path in paths.items()}, resume=resume)


def test_events_need_regions_before_anything_is_created(yolo, clip):
    with pytest.raises(UnusedOptionError) as raised:
        detect_video(yolo, clip, events_path="a.csv", blur=True)
    assert raised.value.name == "events"
    assert [path.name for path in Path().iterdir()] == [clip]


def test_python_caller_can_write_rows_to_stdout(yolo, clip, capfd):
    detect_video(yolo, clip, json_path="-")
    assert len(capfd.readouterr().out.splitlines()) == 3


def test_source_is_identified_once_for_all_outputs(detect, monkeypatch, clip):
    hashed_paths = []
    monkeypatch.setattr(provenance, "_hash_file_head", lambda path: hashed_paths.append(path) or b"")
    assert detect(clip, "--output", "drawn", "--labels", "labels", "--crops", "crops").status == 0
    assert hashed_paths == [Path(clip)]
