"""Fully convolutional networks, which give every pixel a class."""

from typing import TYPE_CHECKING

from yolo3.lazy import export_lazily

if TYPE_CHECKING:
    from yolo3.fcn.scores import evaluate_masks
    from yolo3.fcn.segmenter import Segmenter
    from yolo3.fcn.unpooling import MaxUnpooling2D

__all__ = ["MaxUnpooling2D", "Segmenter", "evaluate_masks"]
__getattr__ = export_lazily(
    __name__,
    {
        "yolo3.fcn.scores": ["evaluate_masks"],
        "yolo3.fcn.segmenter": ["Segmenter"],
        "yolo3.fcn.unpooling": ["MaxUnpooling2D"],
    },
)
