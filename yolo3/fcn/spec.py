"""An FCN's spec: a Darknet backbone, and a decoder that gives each pixel a logit for each class."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.fcn.decoders import SKIP_STRIDES, UNPOOL, UNPOOL_STAGE_COUNT, FcnDecoder
from yolo3.model.architecture import Architecture, Weights, WeightShapes
from yolo3.model.spec import ModelSpec

DECODERS = (*SKIP_STRIDES, UNPOOL)
MAX_CLASS_COUNT = 255  # masks are uint8, and the value 255 marks ignored pixels
BACKBONE_STRIDE = 32


@dataclass(frozen=True)
class FcnSpec(ModelSpec):
    """`architecture` is the backbone, and `decoder` is one of `DECODERS`."""

    FAMILY: ClassVar = "fcn"
    COMMAND: ClassVar = "segment"
    EXPORT_FORMATS: ClassVar = ("onnx", "openvino", "litert", "savedmodel")
    TOP_KEYS: ClassVar = {"decoder": "decoder"}

    decoder: str = "fcn8s"

    def validate(self) -> None:
        if self.decoder not in DECODERS:
            raise InvalidOptionError("decoder", self.decoder, f"one of {', '.join(DECODERS)}")
        if not 2 <= self.class_count <= MAX_CLASS_COUNT:
            raise Yolo3Error(
                f"segmentation takes 2 to {MAX_CLASS_COUNT} classes, including the background, "
                f"not {self.class_count}"
            )
        if self.architecture.requires_fixed_size:
            raise Yolo3Error("segmentation needs a backbone that takes any size, which [reorg] rules out")
        if self.decoder == UNPOOL:
            skip_count = UNPOOL_STAGE_COUNT
            requirement = "five 2x2 max-pools, as yolov3-tiny has"
        else:
            skip_count = len(SKIP_STRIDES[self.decoder])
            requirement = "strides 8, 16 and 32"
        has_all_skips = len(self.decoder_layout.skip_indices) >= skip_count
        if self.architecture.shapes[-1].stride != BACKBONE_STRIDE or not has_all_skips:
            raise Yolo3Error(f"the decoder {self.decoder} needs a backbone with {requirement}")

    @property
    def decoder_layout(self) -> FcnDecoder:
        return FcnDecoder(self.decoder, self.architecture, self.class_count)

    @property
    def weight_shapes(self) -> WeightShapes:
        return self.architecture.weight_shapes | self.decoder_layout.weight_shapes

    @property
    def is_continuous(self) -> bool:
        """False for unpooling, where a near tie between two maxima moves a value to another pixel."""
        return self.decoder != UNPOOL

    def to_keras(self, weights: Weights, policy: str = "float32") -> Any:
        from yolo3.fcn.keras_builder import build_keras_model

        return build_keras_model(self.decoder_layout, weights, policy)

    def to_openvino(self, weights: Weights) -> Any:
        from yolo3.fcn.openvino_builder import build_openvino_model

        return build_openvino_model(self.decoder_layout, weights)


def extract_backbone(detector: Architecture) -> Architecture:
    """Return the layers of `detector` before the two convolutions that belong only to its first head."""
    return replace(detector, layers=detector.layers[: detector.head_indices[0] - 2])
