from .metrics import evaluate_masks as evaluate_masks
from .segmenter import Segmenter as Segmenter
from .unpooling import MaxUnpooling2D as MaxUnpooling2D
