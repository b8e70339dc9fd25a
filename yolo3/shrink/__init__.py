"""Making a detector smaller and faster by pruning and distillation.

The original model is the teacher, and each pruned and retrained model is a student.
"""

from yolo3.shrink.api import ModelMetrics, ShrinkResult, shrink_model
from yolo3.shrink.search import MaxLossError
from yolo3.shrink.validation import Comparison

__all__ = ["Comparison", "MaxLossError", "ModelMetrics", "ShrinkResult", "shrink_model"]
