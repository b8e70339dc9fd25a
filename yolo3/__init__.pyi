from .dense_anchors.priors import multibox_prior as multibox_prior
from .detections import Detections as Detections
from .detector import YOLO as YOLO
from .errors import Yolo3Error as Yolo3Error
from .letterbox import Letterbox as Letterbox
from .letterbox import letterbox_image as letterbox_image
from .pipeline.api import detect_frames as detect_frames
from .pipeline.api import detect_video as detect_video
from .tracking.counting import Tally as Tally
from .tracking.regions import Line as Line
from .tracking.regions import Zone as Zone
from .tracking.tracker import Tracker as Tracker

__version__: str
