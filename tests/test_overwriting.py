"""Every command and Python function that writes a file applies the overwrite policy."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import labels
from tests.support.commands import run_cli
from tests.support.squares import save_scene
from tests.support.videos import make_square_frames, write_clip
from yolo3 import detect_video
from yolo3._util.overwriting import ForeignFileError
from yolo3.export import export_model
from yolo3.fcn.spec import FcnSpec
from yolo3.formats import open_model, save_model
from yolo3.formats.darknet_cfg import read_cfg
from yolo3.model.base import Model

USER_CONTENT = b"written by the user"
SOURCES = "{inputs}/a.png {inputs}/b.bmp {inputs}/c.pgm {inputs}/d.jp2 {inputs}/clip.mov"
COMMANDS = [
    f"detect {SOURCES} --model {{model}} --output out/drawn --json out/a --labels out/l --crops out/c",
    "detect {inputs}/a.png --model {model} --output out/a.bmp",
    "detect {inputs}/clip.mov --model {model} --output out/a.mkv",
    "segment {inputs}/a.png {inputs}/clip.mov --model {inputs}/fcn.keras --output out/drawn --masks out/m",
    "eval {inputs}/plain/train.txt --model {model} --json out/other.keras --plots out",
    "convert {cfg} {model} out/best.keras -p",
    "convert {cfg} {model} out/best.h5",
    "data {inputs}/plain --output out/set --json out/a.json --sheet out/a.png",
    "anchors --draw {inputs}/a.png --output out/a.png",
    "export --model {model} --output out/a --format darknet",
    *(
        pytest.param(f"export --model {{model}} --output out/a --format {name}", marks=pytest.mark.slow)
        for name in ("openvino", "onnx", "litert", "savedmodel")
    ),
]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Return a directory with images, a video, a dataset and a segmentation model."""
    # With Keras loaded here, no conversion or export has to load it again in a subprocess.
    import yolo3.runtime.backend  # noqa: F401

    directory = tmp_path_factory.mktemp("inputs")
    for name in ("a.png", "b.bmp", "c.pgm", "d.jp2"):
        save_scene(directory / name)
    write_clip(directory / "clip.mov", make_square_frames(2))
    labels.write_keras_dataset(directory / "plain")
    cfg_path = directory / "fcn.cfg"
    cfg_path.write_text("[net]\nwidth=32\nheight=32\nchannels=3\n" + 5 * "[conv]\nstride=2\n")
    spec = FcnSpec(read_cfg(cfg_path).architecture, ("a", "b"), "letterbox")
    weights = {
        name: [np.ones(shape, np.float32) for shape in shapes] for name, shapes in spec.weight_shapes.items()
    }
    save_model(Model(spec, weights), directory / "fcn.keras")
    return directory


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_replaces_user_file_only_with_overwrite(command, inputs, square_weights, capfd):
    cfg_path = square_weights.with_suffix(".cfg")
    arguments = command.format(inputs=inputs, model=square_weights, cfg=cfg_path).split()
    for _ in ("first run", "rerun"):
        result = run_cli(capfd, *arguments)
        assert result.status == 0, result.stderr
    outputs = read_tree()
    assert outputs

    for path, content in outputs.items():
        path.write_bytes(USER_CONTENT)
        result = run_cli(capfd, *arguments)
        is_label_file = path.parent == Path("out/l") and path.suffix == ".txt" and path.stem != "classes"
        assert result.status == (0 if is_label_file else 1), path  # A labeled image is skipped.
        assert read_tree() == {**outputs, path: USER_CONTENT}  # The conflict was detected before any write.
        path.write_bytes(content)

    for path in outputs:
        path.write_bytes(USER_CONTENT)
    assert run_cli(capfd, *arguments, "--overwrite").status == 0
    assert USER_CONTENT not in read_tree().values()


@pytest.mark.parametrize(
    "command", ["train {inputs}/plain/train.txt --model {model} --out out", "demo --out out"]
)
def test_run_directory_must_be_empty(command, inputs, square_weights, capfd):
    Path("out").mkdir()
    Path("out/best.keras").write_bytes(USER_CONTENT)
    assert run_cli(capfd, *command.format(inputs=inputs, model=square_weights).split()).status == 1
    assert read_tree() == {Path("out/best.keras"): USER_CONTENT}


def test_partial_file_of_rerun_is_protected(detect):
    detect(save_scene(Path("a.png")), "--json", "a.jsonl")
    Path("a.partial.jsonl").write_bytes(USER_CONTENT)
    result = detect("a.png", "--json", "a.jsonl")
    assert result.status == 1
    assert "a.partial.jsonl" in result.stderr
    assert "--overwrite" in result.stderr
    assert Path("a.partial.jsonl").read_bytes() == USER_CONTENT


@pytest.mark.parametrize("name", ["b.mp4", "b.keras", "b.weights"])
def test_python_function_replaces_user_file_only_with_overwrite(yolo, square_weights, name):
    clip_path = write_clip("a.mp4", make_square_frames(2))
    write = {
        "b.mp4": lambda **options: detect_video(yolo, clip_path, "b.mp4", **options),
        "b.keras": lambda **options: save_model(open_model(square_weights), "b.keras", **options),
        "b.weights": lambda **options: export_model(square_weights, "darknet", "b", **options),
    }[name]
    Path(name).write_bytes(USER_CONTENT)
    with pytest.raises(ForeignFileError) as raised:
        write()
    assert raised.value.path == Path(name)
    write(overwrite=True)
    assert Path(name).read_bytes() != USER_CONTENT


@pytest.mark.parametrize("store", ["attribute", "manifest"])
def test_streaming_outputs_are_replaceable_until_edited(store, detect, monkeypatch):
    if store == "manifest":  # as on Windows and macOS
        monkeypatch.delattr(os, "setxattr")
        monkeypatch.delattr(os, "getxattr")
    write_clip("a.mp4", make_square_frames(30))
    for _ in range(3):
        assert detect("a.mp4", "--json", "a.jsonl", "--output", "b.mp4").status == 0
    with Path("a.jsonl").open("a") as rows:
        rows.write("a note at the end")
    assert detect("a.mp4", "--json", "a.jsonl").status == 1


@pytest.mark.parametrize("option", ["--json", "--csv", "--output", "--labels", "--crops"])
def test_symlink_loop_as_output_fails_and_is_kept(detect, option):
    Path("loop").symlink_to("loop")
    assert detect(save_scene(Path("a.png")), option, "loop").status == 1
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "loop"]
    assert Path("loop").is_symlink()
