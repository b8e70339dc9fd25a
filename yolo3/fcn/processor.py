"""The adapter through which the pipeline runs a `Segmenter` on images and videos."""

from collections.abc import Generator, Iterable

import numpy as np

from yolo3.arrays import Pixels
from yolo3.fcn.segmenter import Segmenter
from yolo3.media.images import DecodedImage
from yolo3.pipeline.processor import Prediction, Processor


class SegmentationProcessor(Processor):
    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__(segmenter, segmenter.annotator, {"model_image_size": segmenter.input_hw})
        self._segmenter = segmenter

    def predict(self, image: DecodedImage) -> Prediction:
        return self._segmenter.segment(image)

    def predict_many(self, images: Iterable[DecodedImage]) -> Generator[Prediction]:
        return self._segmenter.segment_many(images)

    def predict_concurrently(self, image: DecodedImage) -> Prediction:
        return self._segmenter.segment_concurrently(image)

    def draw(self, pixels: Pixels, prediction: Prediction) -> Pixels:
        assert isinstance(prediction, np.ndarray)
        return self._segmenter.draw_mask(pixels, prediction)
