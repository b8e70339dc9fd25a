#!/usr/bin/env python3
"""Runs `yolo3 train`, under the script name that keras-yolo3 uses."""

import sys

from yolo3.cli import run_script

if __name__ == "__main__":
    sys.exit(run_script("train"))
