"""The networks for which the shared data has Darknet's recorded outputs."""

import subprocess
import sys
from pathlib import Path

import pytest

from yolo3.formats.darknet import open_darknet

QUICK_NETWORKS = ["yolov3-tiny", "yolov3-tiny-prn", "yolov4-tiny"]
SLOW_NETWORKS = [
    "yolov3",
    "yolov3-spp",
    "yolov3-tiny_3l",
    "yolov4",
    "yolov7-tiny",
    "yolo-fastest-1.1",
    "yolo-fastest-1.1-xl",
]


def mark_slow(*values):
    """Return `values` as a parameter set that runs only with --slow."""
    return pytest.param(*values, marks=pytest.mark.slow)


def open_golden_model(shared, name):
    """Open the network `name` with its published weights, or else with the seeded ones that Darknet ran."""
    cfg_path = shared / f"darknet/{name}.cfg"
    weights_path = shared / f"darknet/{name}.weights"
    if not weights_path.exists():
        weights_path = Path("seeded.weights")
        script_path = shared.parent / "tools/seeded_weights.py"
        subprocess.run([sys.executable, script_path, cfg_path, weights_path], check=True)
    return open_darknet(cfg_path, weights_path)
