"""Postprocessing of decoded boxes into `Detections`, and the settings that control it."""

from dataclasses import dataclass, replace
from typing import Self

from yolo3.boxes import box_area
from yolo3.class_names import EXCLUDED_CLASS_ID, ClassMapping, ClassSelector
from yolo3.decode import ScoredBoxes, finalize_boxes
from yolo3.detections import Detections
from yolo3.letterbox import Letterbox
from yolo3.options import require_fractions


@dataclass(frozen=True, slots=True)
class PostprocessConfig:
    """The settings of one detection call. They can change between calls without a new engine."""

    score: float  # the minimum score of a detection
    iou: float  # the IoU above which NMS suppresses a box
    agnostic_nms: bool  # whether boxes of different classes suppress each other
    class_mapping: ClassMapping

    def __post_init__(self) -> None:
        require_fractions(score=self.score, iou=self.iou)

    def with_overrides(
        self,
        *,
        score: float | None = None,
        iou: float | None = None,
        only: ClassSelector | None = None,
        agnostic_nms: bool | None = None,
    ) -> Self:
        """Return a copy in which each argument that is not None replaces the current value."""
        class_mapping = self.class_mapping
        if only is not None:
            class_mapping = ClassMapping(class_mapping.model_class_names, only, class_mapping.groups)
        return replace(
            self,
            score=self.score if score is None else score,
            iou=self.iou if iou is None else iou,
            agnostic_nms=self.agnostic_nms if agnostic_nms is None else agnostic_nms,
            class_mapping=class_mapping,
        )


def postprocess_boxes(
    input_boxes: ScoredBoxes, letterbox: Letterbox, config: PostprocessConfig
) -> Detections:
    """Return the detections of one image, from the boxes that reach `config.score` in its network input.

    Classes are mapped before NMS, so an excluded class suppresses nothing, and a group counts as one class.
    """
    input_xyxy, scores, model_class_ids = input_boxes
    class_ids = config.class_mapping.output_ids[model_class_ids]
    is_reported = class_ids != EXCLUDED_CLASS_ID
    reported_boxes = input_xyxy[is_reported], scores[is_reported], class_ids[is_reported]
    xyxy, scores, class_ids = finalize_boxes(
        reported_boxes, letterbox, config.iou, agnostic=config.agnostic_nms
    )
    is_visible = box_area(xyxy) > 0  # A box in the padding is clipped to nothing.
    return Detections(xyxy, scores, class_ids, config.class_mapping.output_names)[is_visible]
