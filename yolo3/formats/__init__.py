"""Reads and writes model files: yolo3's, Darknet's and keras-yolo3's, exports, and published models."""

from yolo3.formats.loader import open_model, read_model
from yolo3.formats.model_file import save_model
from yolo3.formats.stored import ExternalGraph, StoredModel

__all__ = ["ExternalGraph", "StoredModel", "open_model", "read_model", "save_model"]
