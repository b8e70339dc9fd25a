"""`Segmenter`, which predicts a class for each pixel of an image, and the drawing of its masks."""

from collections.abc import Generator, Iterable
from typing import Any

import cv2
import numpy as np
from PIL import Image

from yolo3._util.files import PathLike
from yolo3.arrays import Pixels, SizeHW
from yolo3.engines import Engine
from yolo3.fcn.spec import MAX_CLASS_COUNT
from yolo3.formats import open_model
from yolo3.letterbox import Letterbox
from yolo3.media.drawing import Annotator, get_class_color
from yolo3.media.images import DecodedImage, ImageInput, load_pixels
from yolo3.model.base import AbstractModel
from yolo3.predictor import Predictor

# Regions of similar hue are hard to tell apart, so the brightness varies too.
_CLASS_COLORS = [
    get_class_color(class_id, (1, 0.8, 0.58)[class_id % 3]) for class_id in range(MAX_CLASS_COUNT)
]
_COLOR_TABLE = np.array([[*_CLASS_COLORS, (0, 0, 0)]], np.uint8)  # ignored pixels are black
_MIN_LEGEND_FRACTION = 0.001  # of the image's pixels


class Segmenter(Predictor):
    """Runs a segmentation model. The parameters are those of `YOLO`. Several threads can share one."""

    def __init__(
        self,
        model_path: PathLike | AbstractModel,
        model_image_size: SizeHW | None = None,
        gpu_num: int = 1,
        *,
        engine: str | Engine = "auto",
        precision: str = "auto",
        font_path: PathLike | None = None,
        threads: int | None = None,
    ) -> None:
        model = open_model(model_path)
        model.require_command("segment")
        self.annotator = Annotator(font_path)
        super().__init__(
            model,
            model_image_size,
            full_padding=False,
            gpu_num=gpu_num,
            engine=engine,
            precision=precision,
            threads=threads,
        )

    def segment(self, image: ImageInput | DecodedImage) -> Pixels:
        """Return the (H, W) class ids of the upright `image`."""
        return self._predict_batch([self.decode_image(image)], self._infer_masks)[0]

    def segment_concurrently(self, image: DecodedImage) -> Pixels:
        """Like `segment`, but optimized for the throughput of several threads that call it at once."""
        return self._predict_batch([image], self._infer_masks, throughput=self.engine.batch_size == 1)[0]

    def segment_many(
        self, images: Iterable[ImageInput | DecodedImage], *, return_errors: bool = False
    ) -> Generator[Any]:
        """Yield the mask of each of `images` in order, faster than `segment`. See `YOLO.detect_many`."""
        return self._predict_many(images, self._infer_masks, return_errors=return_errors)

    def segment_image(self, image: ImageInput) -> Image.Image:
        """Return an upright copy of `image` with its mask drawn over it."""
        return Image.fromarray(self.draw_mask(load_pixels(image), self.segment(image)))

    def draw_mask(self, pixels: Pixels, mask: Pixels) -> Pixels:
        """Return a copy of the image `pixels` with `mask` drawn over it."""
        return draw_mask_overlay(pixels, mask, self.class_names, self.annotator)

    @property
    def _batch_size(self) -> int:
        return 1  # the logits are so large that batching gains nothing

    def _infer_masks(self, inputs: Pixels, letterboxes: list[Letterbox], throughput: bool) -> list[Pixels]:
        [letterbox] = letterboxes
        [logits] = self.engine.run(inputs, throughput=throughput)  # (1, H, W, C)
        left, top = letterbox.offset_xy
        height, width = letterbox.content_hw
        mask = logits[0].argmax(axis=-1).astype(np.uint8)[top : top + height, left : left + width]
        resized = cv2.resize(mask, letterbox.image_hw[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return [np.asarray(resized, np.uint8)]


def draw_mask_overlay(
    pixels: Pixels, mask: Pixels, class_names: tuple[str, ...], annotator: Annotator
) -> Pixels:
    """Return the image `pixels` tinted with the class colors of `mask`, and with a legend."""
    tint = cv2.LUT(cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB), _COLOR_TABLE)
    gray = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    canvas = np.asarray(cv2.addWeighted(gray, 0.4, tint, 0.6, 0), np.uint8)
    class_ids = np.flatnonzero(
        compute_class_fractions(mask, len(class_names)) >= _MIN_LEGEND_FRACTION
    ).tolist()
    annotator.draw_legend(
        canvas, [(class_names[class_id], _CLASS_COLORS[class_id]) for class_id in class_ids]
    )
    return canvas


def compute_class_fractions(mask: Pixels, class_count: int) -> np.ndarray:
    """Return the (C,) fractions of the pixels of `mask` that each class covers."""
    return cv2.calcHist([mask], [0], None, [class_count], [0, class_count]).ravel() / mask.size
