"""Keeps the import of scripts that were written for keras-yolo3: `from yolo import YOLO, detect_video`."""

from yolo3 import YOLO, detect_video

__all__ = ["YOLO", "detect_video"]
