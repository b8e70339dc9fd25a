"""Inference engines, which map a batch of images to a network's raw outputs."""

from yolo3.engines.interface import Engine
from yolo3.engines.selection import open_engine

__all__ = ["Engine", "open_engine"]
