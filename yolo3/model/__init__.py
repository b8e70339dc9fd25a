"""The network: its architecture as data, the built-in networks, its Keras and OpenVINO forms, and the loss.

The names here are those that keras-yolo3's scripts import. Those that need Keras are imported on first use.
"""

from typing import TYPE_CHECKING

import lazy_loader

from yolo3.boxes import box_iou as box_iou
from yolo3.boxes import nms as nms
from yolo3.decode import yolo_eval as yolo_eval
from yolo3.decode import yolo_head as yolo_head

if TYPE_CHECKING:
    from yolo3.model.bodies import darknet_body as darknet_body
    from yolo3.model.bodies import spp_yolo_body as spp_yolo_body
    from yolo3.model.bodies import tiny_yolo_body as tiny_yolo_body
    from yolo3.model.bodies import yolo_body as yolo_body
    from yolo3.model.loss import yolo_loss as yolo_loss
    from yolo3.model.targets import preprocess_true_boxes as preprocess_true_boxes

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "bodies": ["darknet_body", "spp_yolo_body", "tiny_yolo_body", "yolo_body"],
        "loss": ["yolo_loss"],
        "targets": ["preprocess_true_boxes"],
    },
)
__all__ += ["box_iou", "nms", "yolo_eval", "yolo_head"]
