"""`Predictor`: the base class that decodes, letterboxes and batches images for an engine."""

import io
import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

import numpy as np

from yolo3._util.threads import map_in_threads
from yolo3.arrays import Pixels, SizeHW
from yolo3.engines import Engine, open_engine
from yolo3.errors import Yolo3Error
from yolo3.letterbox import Letterbox
from yolo3.media.images import DecodedImage, ImageInput, load_image
from yolo3.media.pixel_formats import convert_channels
from yolo3.model.base import AbstractModel

# None is the model's own size, and (None, None) is each image's own.
InputSize = SizeHW | tuple[None, None] | int | None

# Maps (B, height, width, channels) network inputs, their letterboxes and `throughput` to B results.
type InferFunction[Result] = Callable[[Pixels, list[Letterbox], bool], list[Result]]


class Predictor:
    """The base class of `YOLO` and `Segmenter`. It is thread-safe.

    A subclass passes an `InferFunction`, which runs the engine and postprocesses its outputs, to
    `_predict_batch` and `_predict_many`.
    """

    def __init__(
        self,
        model: AbstractModel,
        model_image_size: InputSize,
        *,
        full_padding: bool,
        gpu_num: int,
        engine: str | Engine,
        precision: str,
        threads: int | None,
    ) -> None:
        self.input_hw = _resolve_input_size(model, model_image_size)  # None for each image's own size
        if model.spec.architecture.requires_fixed_size:
            if self.input_hw is None:
                raise model.make_error("has a [reorg] layer, so it needs one input size for all images")
            model = model.with_input_size(self.input_hw)
        self.model = model
        self.full_padding = full_padding or model.has_fixed_size
        self.engine = (
            open_engine(model, engine, precision, gpu_num, threads) if isinstance(engine, str) else engine
        )

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each class id in a result."""
        return self.model.spec.class_names

    @property
    def reported_class_ids(self) -> list[int]:
        """The indices in `class_names` that a result can have."""
        return list(range(len(self.class_names)))

    def decode_image(self, image: ImageInput | DecodedImage) -> DecodedImage:
        """Return `image` decoded. A large JPEG is decoded at a reduced size that suffices for the network."""
        return load_image(image, self.get_required_size)

    def decode_and_validate(self, image: ImageInput | DecodedImage) -> DecodedImage:
        """Return `decode_image(image)`, or raise `Yolo3Error` if its network input would be too large."""
        decoded_image = self.decode_image(image)
        self.get_letterbox(decoded_image.full_hw, decoded_image.pixel_aspect)
        return decoded_image

    def get_required_size(self, image_hw: SizeHW, pixel_aspect: float = 1) -> SizeHW:
        """Return the smallest size at which an image of `image_hw` can be decoded with no loss of input."""
        return self.get_letterbox(image_hw, pixel_aspect).content_hw

    def get_letterbox(
        self, image_hw: SizeHW, pixel_aspect: float = 1, *, full_padding: bool = False
    ) -> Letterbox:
        """Return the transform from an image of `image_hw` to the network's input."""
        return self.model.spec.make_letterbox(
            image_hw, self.input_hw, full_padding=full_padding or self.full_padding, pixel_aspect=pixel_aspect
        )

    @property
    def _batch_size(self) -> int:
        """The number of images that `_predict_many` passes to the engine in one call."""
        return self.engine.batch_size

    def _predict_many[Result](
        self,
        images: Iterable[ImageInput | DecodedImage],
        infer: InferFunction[Result],
        *,
        return_errors: bool,
    ) -> Generator[Any]:
        """Yield the result of each of `images` in order, computed in batches on several threads.

        With `return_errors`, an invalid image yields its `Yolo3Error` instead of raising it.
        """
        require_image_collection(images)
        throughput = self._batch_size == self.engine.batch_size

        def predict(batch: Sequence[ImageInput | DecodedImage]) -> list[Result | Yolo3Error]:
            outcomes = [call_or_get_error(self.decode_and_validate, image, return_errors) for image in batch]
            valid_images = [outcome for outcome in outcomes if isinstance(outcome, DecodedImage)]
            results = iter(self._predict_batch(valid_images, infer, throughput=throughput))
            return [outcome if isinstance(outcome, Yolo3Error) else next(results) for outcome in outcomes]

        batches = itertools.batched(images, self._batch_size, strict=False)
        for results in map_in_threads(predict, batches, self.engine.concurrency):
            yield from results

    def _predict_batch[Result](
        self, images: Sequence[DecodedImage], infer: InferFunction[Result], *, throughput: bool = False
    ) -> list[Result]:
        """Return the result of each of `images`, with one call of `infer` for each distinct input size."""
        letterboxes = [self._choose_letterbox(image) for image in images]
        indices_by_input_hw = defaultdict(list)
        for index, letterbox in enumerate(letterboxes):
            indices_by_input_hw[letterbox.input_hw].append(index)
        results_by_index: dict[int, Result] = {}
        for indices in indices_by_input_hw.values():
            inputs = np.stack([self._preprocess(images[index], letterboxes[index]) for index in indices])
            results = infer(inputs, [letterboxes[index] for index in indices], throughput)
            results_by_index.update(zip(indices, results, strict=True))
        return [results_by_index[index] for index in range(len(images))]

    def _choose_letterbox(self, image: DecodedImage) -> Letterbox:
        """Return the letterbox of `image`, with full padding if the engine does not accept its shape."""
        letterbox = self.get_letterbox(image.full_hw, image.pixel_aspect)
        if self.engine.accepts_shape(letterbox.input_hw):
            return letterbox
        return self.get_letterbox(image.full_hw, image.pixel_aspect, full_padding=True)

    def _preprocess(self, image: DecodedImage, letterbox: Letterbox) -> Pixels:
        return convert_channels(letterbox.apply(image.pixels), self.model.spec.architecture.channels)


def require_image_collection(images: object) -> None:
    """Raise `Yolo3Error` if `images` is a single image, even an iterable one such as a path or an array."""
    if (
        not isinstance(images, Iterable)
        or isinstance(images, str | bytes | bytearray | io.IOBase)
        or (isinstance(images, np.ndarray) and images.ndim < 4)
    ):
        raise Yolo3Error("this takes several images, such as a list; for one, use detect or segment")


def call_or_get_error[Argument, Result](
    function: Callable[[Argument], Result], argument: Argument, return_errors: bool
) -> Result | Yolo3Error:
    """Return `function(argument)`. With `return_errors`, return a `Yolo3Error` instead of raising it."""
    try:
        return function(argument)
    except Yolo3Error as error:
        if return_errors:
            return error
        raise


def _resolve_input_size(model: AbstractModel, requested_size: InputSize) -> SizeHW | None:
    """Return the validated input size of `model`, or None if each image runs at its own size."""
    if isinstance(requested_size, int | np.integer):
        requested_size = requested_size, requested_size
    height, width = requested_size or model.resolve_input_size(None)
    if (height, width) == (None, None) and not model.has_fixed_size:
        return None
    return model.resolve_input_size((int(height or 0), int(width or 0)))
