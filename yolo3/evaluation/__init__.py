"""Evaluation of a detector on a labeled dataset: metrics, error analysis, label issues and the report."""

from yolo3.evaluation.evaluator import Evaluation, evaluate
from yolo3.evaluation.report import encode_report, write_report

__all__ = ["Evaluation", "encode_report", "evaluate", "write_report"]
