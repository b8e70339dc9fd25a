#!/usr/bin/env python3
"""The same as `yolo3 convert`."""

import sys

from yolo3.cli import script

if __name__ == "__main__":
    sys.exit(script("convert"))
