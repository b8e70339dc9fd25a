"""Compatibility with keras-yolo3's scripts, which use `from yolo3.utils import letterbox_image`."""

from yolo3.letterbox import letterbox_image

__all__ = ["letterbox_image"]
