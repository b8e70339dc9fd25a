"""The parameters of one export, which every format's writer takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo3.arrays import Floats, SizeHW
from yolo3.letterbox import Letterbox
from yolo3.media.images import decode_image
from yolo3.media.pixel_formats import convert_channels
from yolo3.model.base import AbstractModel

# Runs a written export in its own runtime. It maps a batch of inputs to the outputs by name.
Runner = Callable[[Floats], dict[str, Any]]


class NmsThresholds(NamedTuple):
    score: float
    iou: float


@dataclass(frozen=True)
class ExportRequest:
    model: AbstractModel
    fixed_size: bool = False  # the input is one image of the model's input size, not any batch of any size
    nms: NmsThresholds | None = None  # if set, the graph also decodes boxes and runs NMS
    calibration_paths: tuple[Path, ...] = ()  # if there are any images, the export is quantized to int8

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """Return (batch, height, width, channels), with None for each dimension that is free."""
        architecture = self.model.spec.architecture
        if self.fixed_size:
            return 1, *architecture.input_hw, architecture.channels
        return None, None, None, architecture.channels

    def iter_calibration_inputs(self) -> Iterator[Floats]:
        """Yield each calibration image as a batch of one, preprocessed as for detection."""
        spec = self.model.spec

        def make_letterbox(image_hw: SizeHW) -> Letterbox:
            return spec.make_letterbox(image_hw, spec.architecture.input_hw, full_padding=self.fixed_size)

        for path in self.calibration_paths:
            image = decode_image(path, lambda image_hw: make_letterbox(image_hw).content_hw)
            pixels = make_letterbox(image.full_hw).apply(image.pixels)
            yield np.divide(convert_channels(pixels, spec.architecture.channels)[None], 255, dtype=np.float32)
