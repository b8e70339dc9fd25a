"""The package as users get it."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest
import requests

from tests.support.commands import ROOT, YOLO3, run_subprocess, run_yolo3_server
from tests.support.squares import SCENE_BOXES, get_boxes_by_name, save_scene
from yolo3.export import export_model
from yolo3.export.formats import EXPORT_FORMATS
from yolo3.fcn.spec import FcnSpec, extract_backbone
from yolo3.formats import open_model, save_model
from yolo3.model import networks
from yolo3.model.base import Model


def test_help_does_not_import_numpy():
    result = run_subprocess(sys.executable, "-X", "importtime", *YOLO3[1:], "detect", "--help")
    assert result.status == 0
    assert "--model" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.slow
def test_wheel_from_git_url_detects_in_any_directory(square_weights, tmp_path):
    shutil.copytree(ROOT / "yolo3", "repository/yolo3", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "repository")
    git = ["git", "-C", "repository", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *step], check=True)
    venv.create("env", with_pip=True, symlinks=True)  # as `python -m venv` does
    url = f"git+{(tmp_path / 'repository').as_uri()}"
    subprocess.run(["env/bin/pip", "install", "-q", "--no-deps", url], check=True)
    shutil.rmtree("repository")
    # Reuse this environment's dependencies. Python ignores that directory's .pth files, which name the clone.
    [packages] = Path("env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    arguments = save_scene(Path("a.png")), "--model", square_weights, "--json", "-", "--output", "b.png"
    result = run_subprocess(
        "env/bin/yolo3", "detect", *arguments, PYTHONPATH=None, YOLO3_CACHE=tmp_path / "cache"
    )
    assert result.status == 0, result.stderr
    assert get_boxes_by_name(json.loads(result.stdout)["detections"]) == SCENE_BOXES


def test_lean_requirements_are_subset_of_full_requirements():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lean, serve = (
        (ROOT / f"requirements-{name}.txt").read_text().splitlines()[1:] for name in ("lean", "serve")
    )
    assert set(lean) < set(full["dependencies"])
    assert serve == full["optional-dependencies"]["serve"]


@pytest.mark.slow
def test_lean_install_detects_segments_evaluates_and_serves(square_weights):
    venv.create("env", with_pip=True, symlinks=True)  # as `python -m venv` does
    for arguments in (["-r", ROOT / "requirements-lean.txt"], ["--no-deps", ROOT]):
        subprocess.run(["env/bin/pip", "install", "-q", *arguments], check=True)
    assert sum(path.lstat().st_size for path in Path("env").rglob("*")) < 700e6
    assert not [*Path("env/lib").glob("*/*/keras"), *Path("env/lib").glob("*/*/tensorflow")]

    def run_lean(*arguments):
        return run_subprocess("env/bin/yolo3", *arguments, PYTHONPATH=None)

    image_path, model = save_scene(Path("a.png")), open_model(square_weights)
    for name in ("a.keras", "a.h5"):
        save_model(model, name)
    exports = [export_model(model, format, f"as_{format}") for format in EXPORT_FORMATS]
    for path in ("a.keras", "a.h5", *exports):
        result = run_lean("detect", image_path, "--model", path, "--json", "-", "--output", "b.png")
        assert result.status == 0, result.stderr
        assert get_boxes_by_name(json.loads(result.stdout)["detections"]) == SCENE_BOXES

    Path("val.txt").write_text("a.png 32,16,48,32,0 96,48,112,64,2")
    assert json.loads(run_lean("eval", "val.txt", "--model", "a.keras", "--json", "-").stdout)["ap50"] > 0.99
    assert run_lean("eval", "val.txt", "--model", "a.keras", "--report", "a.html").status == 0

    spec = FcnSpec(extract_backbone(networks.build_yolov3_tiny()), ("ground", "thing"), "letterbox")
    zeros = {name: [np.zeros(s, np.float32) for s in shapes] for name, shapes in spec.weight_shapes.items()}
    save_model(Model(spec, zeros), "fcn.keras")
    result = run_lean("segment", image_path, "--model", "fcn.keras", "--output", "c.png")
    assert result.status == 0, result.stderr
    assert Path("c.png").exists()

    assert "needs keras, which is not installed" in run_lean("train", "val.txt").stderr

    assert "requirements-serve.txt" in run_lean("serve", "--model", "a.keras").stderr
    subprocess.run(["env/bin/pip", "install", "-q", "-r", ROOT / "requirements-serve.txt"], check=True)
    with run_yolo3_server("--model", "a.keras", program=["env/bin/yolo3"], PYTHONPATH=None) as (url, _):
        assert "<script" in requests.get(url).text
        row = requests.post(f"{url}v1/detect", image_path.read_bytes()).json()
    assert get_boxes_by_name(row["detections"]) == SCENE_BOXES
