"""`YOLO`: the detector, which maps an image to `Detections`."""

import functools
import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import cv2
import numpy as np
from PIL import Image

from yolo3 import options, tiling
from yolo3._util.files import PathLike
from yolo3._util.threads import map_in_threads
from yolo3.anchors import Masks
from yolo3.arrays import Pixels, SizeHW
from yolo3.class_names import EXCLUDED_CLASS_ID, ClassGroups, ClassMapping, ClassSelector
from yolo3.decode import decode_candidates
from yolo3.detections import Detections
from yolo3.engines import Engine
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.formats import open_model
from yolo3.letterbox import Letterbox, get_display_size
from yolo3.media.drawing import Annotator
from yolo3.media.images import DecodedImage, ImageInput, load_pixels, resolve_image_file
from yolo3.model.base import AbstractModel
from yolo3.postprocess import PostprocessConfig, postprocess_boxes
from yolo3.predictor import InputSize, Predictor, call_or_get_error, require_image_collection

_DEFAULT_TILE_SCALE = 1.5  # the ratio of a tile's side to the network input's
_MIN_TILE_SIZE = 32
_WRITABLE_SETTINGS = ("score", "iou", "only", "groups", "agnostic_nms", "full_padding")
_READ_ONLY_SETTINGS = (
    "model_path", "anchors_path", "classes_path", "class_names", "masks", "model_image_size", "tile",
    "gpu_num", "engine", "precision", "threads", "font_path",
)  # fmt: skip


class ReadOnlySettingError(Yolo3Error, AttributeError):
    """Assigning the attribute `name` of a `YOLO` would have no effect."""

    def __init__(self, name: str) -> None:
        hint = "create a new YOLO" if name in _READ_ONLY_SETTINGS else "there is no such setting"
        super().__init__(f"{name} cannot be assigned: {hint}. These can: {', '.join(_WRITABLE_SETTINGS)}")
        self.name = name


class YOLO(Predictor):
    """A thread-safe object detector. docs/python.md describes the arguments.

    Each call uses one immutable `PostprocessConfig`: its argument `config`, or else `postprocess_config`.
    Assigning `score`, `iou`, `only`, `groups` or `agnostic_nms` replaces the latter for later calls.
    """

    _is_initialized = False

    def __init__(
        self,
        model_path: PathLike | AbstractModel | None = None,
        anchors_path: PathLike | None = None,
        classes_path: PathLike | None = None,
        score: float | None = None,
        iou: float = options.DEFAULT_IOU,
        model_image_size: InputSize = None,
        gpu_num: int = 1,
        *,
        engine: str | Engine = "auto",
        precision: str = "auto",
        only: ClassSelector | None = None,
        groups: ClassGroups | None = None,
        agnostic_nms: bool | None = None,
        full_padding: bool = False,
        font_path: PathLike | None = None,
        tile: bool | int = False,
        masks: Masks | None = None,
        threads: int | None = None,
    ) -> None:
        options.require_fractions(score=score or 0, iou=iou)  # before a model is downloaded
        model = open_model(model_path, anchors_path, classes_path, masks=masks)
        model.require_command("detect")
        self.postprocess_config = PostprocessConfig(
            score=model.spec.score if score is None else score,
            iou=iou,
            agnostic_nms=model.spec.agnostic_nms if agnostic_nms is None else agnostic_nms,
            class_mapping=ClassMapping(model.spec.class_names, only, groups),
        )
        self._inherits_agnostic_nms = agnostic_nms is None and model.spec.agnostic_nms
        super().__init__(
            model,
            model_image_size,
            full_padding=full_padding,
            gpu_num=gpu_num,
            engine=engine,
            precision=precision,
            threads=threads,
        )
        self._heads = self.model.spec.architecture.heads
        self._tile_hw = _resolve_tile_size(tile, self.input_hw or self.model.spec.architecture.input_hw)
        # Labels that are scaled to a very large image would cover the small objects that tiling finds.
        self.annotator = Annotator(font_path, 2 * max(self._tile_hw) if self._tile_hw else math.inf)
        self._is_initialized = True

    def detect(
        self,
        image: ImageInput | DecodedImage,
        *,
        bgr: bool = False,
        score: float | None = None,
        config: PostprocessConfig | None = None,
    ) -> Detections:
        """Return the objects in `image`: a path, a file's bytes, an open file, a PIL image or an array.

        With `bgr`, an array has OpenCV's channel order. `score` and `config` apply to this call only.
        """
        config = config or self.postprocess_config
        if score is not None:
            config = config.with_overrides(score=score)
        if bgr:
            image = _swap_red_and_blue(image)
        if self._tile_hw:
            return self._detect_tiled(config, image)
        [detections] = self._predict_batch([self.decode_image(image)], functools.partial(self._infer, config))
        return detections

    def detect_many(
        self,
        images: Iterable[ImageInput | DecodedImage],
        *,
        bgr: bool = False,
        return_errors: bool = False,
        config: PostprocessConfig | None = None,
    ) -> Generator[Any]:
        """Yield the result of `detect` for each of `images` in order, faster than a loop would.

        With `return_errors`, an invalid image yields its `Yolo3Error` instead of raising it.
        """
        require_image_collection(images)
        config = config or self.postprocess_config
        if bgr:
            images = map(_swap_red_and_blue, images)
        if self._tile_hw:
            detect = functools.partial(self._detect_tiled, config)
            return map_in_threads(lambda image: call_or_get_error(detect, image, return_errors), images, 1)
        return self._predict_many(images, functools.partial(self._infer, config), return_errors=return_errors)

    def detect_batch(
        self, images: Sequence[DecodedImage], *, config: PostprocessConfig | None = None
    ) -> list[Detections]:
        """Return the detections of up to `engine.batch_size` `images`, optimized for throughput.

        This is for a caller that batches by itself, on several threads at once.
        """
        config = config or self.postprocess_config
        if self._tile_hw:
            return [self._detect_tiled(config, image) for image in images]
        # For throughput, a batching engine pads to a full batch, which does not pay for a single image.
        throughput = len(images) > 1 or self.engine.batch_size == 1
        return self._predict_batch(images, functools.partial(self._infer, config), throughput=throughput)

    def detect_image(self, image: ImageInput) -> Image.Image:
        """Return an upright copy of `image` with its detections drawn on it."""
        image = resolve_image_file(image) or image  # An open file cannot be read twice.
        decoded_image = self.decode_image(image)
        pixels = decoded_image.pixels if decoded_image.is_full_size else load_pixels(image)
        return Image.fromarray(self.annotator.draw(pixels, self.detect(decoded_image)))

    def draw(self, image: ImageInput, detections: Detections, *, bgr: bool = False) -> Any:
        """Return a copy of `image` with `detections` on it: an array for an array, or else a PIL image."""
        annotated = self.annotator.draw(load_pixels(_swap_red_and_blue(image) if bgr else image), detections)
        if not isinstance(image, np.ndarray):
            return Image.fromarray(annotated)
        return _swap_red_and_blue(annotated) if bgr else annotated

    def close_session(self) -> None:
        """Do nothing. keras-yolo3's programs call this, but the memory is freed with the object."""

    def get_required_size(self, image_hw: SizeHW, pixel_aspect: float = 1) -> SizeHW:
        return image_hw if self._tile_hw else super().get_required_size(image_hw, pixel_aspect)

    def get_evaluation_config(self) -> PostprocessConfig:
        """Return the config under which AP is measured, whatever the model's stored defaults are.

        It keeps low scores, and a box's second label unless the caller has asked for `agnostic_nms`.
        """
        return self.postprocess_config.with_overrides(
            score=options.EVAL_SCORE, agnostic_nms=self.agnostic_nms and not self._inherits_agnostic_nms
        )

    def get_settings(self) -> dict[str, object]:
        """Return the JSON-serializable settings that determine the detections, by argument name."""
        mapping = self.postprocess_config.class_mapping
        included_ids = np.flatnonzero(mapping.output_ids != EXCLUDED_CLASS_ID).tolist()
        return {
            "score": float(self.score),
            "iou": float(self.iou),
            "only": None if mapping.only is None else included_ids,
            "groups": {name: sorted(map(str, members)) for name, members in mapping.groups.items()},
            "agnostic_nms": bool(self.agnostic_nms),
            "model_image_size": self.input_hw,
            "full_padding": bool(self.full_padding),
            "tile": self._tile_hw,
        }

    @property
    def score(self) -> float:
        return self.postprocess_config.score

    @score.setter
    def score(self, score: float) -> None:
        self.postprocess_config = replace(self.postprocess_config, score=score)

    @property
    def iou(self) -> float:
        return self.postprocess_config.iou

    @iou.setter
    def iou(self, iou: float) -> None:
        self.postprocess_config = replace(self.postprocess_config, iou=iou)

    @property
    def agnostic_nms(self) -> bool:
        return self.postprocess_config.agnostic_nms

    @agnostic_nms.setter
    def agnostic_nms(self, agnostic_nms: bool) -> None:
        self.postprocess_config = replace(self.postprocess_config, agnostic_nms=agnostic_nms)

    @property
    def only(self) -> ClassSelector | None:
        return self.postprocess_config.class_mapping.only

    @only.setter
    def only(self, only: ClassSelector | None) -> None:
        self._set_class_mapping(only, self.groups)

    @property
    def groups(self) -> ClassGroups:
        # The view is read-only, since a change in place would have no effect.
        return MappingProxyType(self.postprocess_config.class_mapping.groups)

    @groups.setter
    def groups(self, groups: ClassGroups | None) -> None:
        self._set_class_mapping(self.only, groups)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.postprocess_config.class_mapping.output_names

    @property
    def reported_class_ids(self) -> list[int]:
        return sorted(set(self.postprocess_config.class_mapping.output_ids.tolist()) - {EXCLUDED_CLASS_ID})

    @property
    def anchors(self) -> np.ndarray:
        """The (N, 2) widths and heights of the anchors, in pixels of the input."""
        return np.array(self._heads[0].anchors if self._heads else ()).reshape(-1, 2)

    @property
    def model_image_size(self) -> SizeHW | tuple[None, None]:
        """The input's height and width, or (None, None) if each image runs at its own size."""
        return self.input_hw or (None, None)

    def __setattr__(self, name: str, value: Any) -> None:
        """Reject an assignment that would silently have no effect. A subclass may add attributes."""
        if self._is_initialized:
            is_unknown = type(self) is YOLO and not name.startswith("_") and not hasattr(self, name)
            if is_unknown or name in _READ_ONLY_SETTINGS:
                raise ReadOnlySettingError(name)
        super().__setattr__(name, value)

    def _set_class_mapping(self, only: ClassSelector | None, groups: ClassGroups | None) -> None:
        class_mapping = ClassMapping(self.model.spec.class_names, only, groups)
        self.postprocess_config = replace(self.postprocess_config, class_mapping=class_mapping)

    def _detect_tiled(self, config: PostprocessConfig, image: ImageInput | DecodedImage) -> Detections:
        pixels, full_hw, pixel_aspect = self.decode_image(image)
        tiles = tiling.make_tiles(full_hw, get_display_size(self._tile_hw or full_hw, 1 / pixel_aspect))
        crops = (DecodedImage.from_pixels(tile.crop(pixels), pixel_aspect) for tile in tiles)
        infer = functools.partial(self._infer, config)
        tile_detections = list(self._predict_many(crops, infer, return_errors=False))
        return tiling.merge_tile_detections(tiles, tile_detections, config.iou, agnostic=config.agnostic_nms)

    def _infer(
        self, config: PostprocessConfig, inputs: Pixels, letterboxes: list[Letterbox], throughput: bool
    ) -> list[Detections]:
        """Run the engine on the letterboxed batch `inputs`, and return each image's detections."""
        if self._heads:  # With YOLO heads, the engine can discard most of the logits itself.
            input_hw = letterboxes[0].input_hw
            candidates = self.engine.find_candidates(inputs, self._heads, config.score, throughput=throughput)
            boxes_by_image = [
                decode_candidates(image_candidates, self._heads, input_hw, config.score)
                for image_candidates in candidates
            ]
        else:
            outputs = self.engine.run(inputs, throughput=throughput)
            boxes_by_image = self.model.spec.decode_boxes(outputs, config.score)
        return [
            postprocess_boxes(input_boxes, letterbox, config)
            for input_boxes, letterbox in zip(boxes_by_image, letterboxes, strict=True)
        ]


def _resolve_tile_size(tile: bool | int, input_hw: SizeHW) -> SizeHW | None:
    """Return the size of the smallest tiles, with the aspect ratio of `input_hw`, or None without `tile`."""
    if tile is False:
        return None
    height, width = input_hw
    input_side = max(height, width)
    tile_side = input_side * _DEFAULT_TILE_SCALE if tile is True else tile
    if tile_side < _MIN_TILE_SIZE:
        raise InvalidOptionError("tile", tile, f"at least {_MIN_TILE_SIZE}")
    return math.ceil(tile_side * height / input_side), math.ceil(tile_side * width / input_side)


def _swap_red_and_blue(image: Any) -> Any:
    """Convert an array between BGR(A) and RGB(A). Any other `image` is returned unchanged."""
    if not (isinstance(image, np.ndarray) and image.shape[2:] in ((3,), (4,))):
        return image
    return cv2.merge([image[..., channel] for channel in (2, 1, 0, 3)[: image.shape[2]]])
