"""The output `masks`: a grayscale PNG file for each image or frame, whose values are class ids."""

import numpy as np

from yolo3.media.image_writer import encode_image
from yolo3.pipeline.results import EncodedFile, Result
from yolo3.pipeline.sinks.base import Sink, SinkContext
from yolo3.pipeline.sinks.item_files import ItemFileSink


def create_sinks(context: SinkContext) -> list[Sink]:
    return [MaskSink(context)]


class MaskSink(ItemFileSink):
    suffix = ".png"

    def encode(self, result: Result) -> list[EncodedFile]:
        assert isinstance(result.prediction, np.ndarray)
        path = self.get_result_path(result)
        return [EncodedFile(path, encode_image(path, result.prediction))]
