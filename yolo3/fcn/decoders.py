"""The FCN decoders as plain data, from which the weight shapes and both built forms follow."""

from dataclasses import dataclass

from yolo3.model.architecture import Architecture, WeightShapes
from yolo3.model.layers import MaxPool

UNPOOL = "unpool"
UNPOOL_STAGE_COUNT = 5
# The strides at which each decoder with skip connections reads the backbone.
SKIP_STRIDES = {"fcn32s": (32,), "fcn16s": (32, 16), "fcn8s": (32, 16, 8)}
# The factor by which those decoders upsample from each stride, whether or not they read it.
# A single factor of 32 trains several times more slowly.
UPSAMPLING_FACTORS = {32: 2, 16: 2, 8: 8}


@dataclass(frozen=True)
class FcnDecoder:
    """The decoder `name`, which maps the features of `backbone` to `class_count` logits for each pixel."""

    name: str
    backbone: Architecture
    class_count: int

    @property
    def skip_indices(self) -> dict[int, int]:
        """The indices of the backbone's layers that the decoder reads, by stride and coarsest first."""
        layers = self.backbone.layers
        strides = [int(shape.stride) for shape in self.backbone.shapes]
        if self.name == UNPOOL:
            pooled_indices = [index for index, layer in enumerate(layers[1:]) if layer == MaxPool(2, 2)]
            return {strides[index]: index for index in reversed(pooled_indices)}
        last_indices = {stride: index for index, stride in enumerate(strides)}
        return {stride: last_indices[stride] for stride in SKIP_STRIDES[self.name] if stride in last_indices}

    @property
    def weight_shapes(self) -> WeightShapes:
        class_count = self.class_count
        skip_channels = {stride: self.backbone.shapes[i].channels for stride, i in self.skip_indices.items()}
        shapes: WeightShapes = {}
        if self.name == UNPOOL:
            input_channels = self.backbone.shapes[-1].channels
            for stride, channels in skip_channels.items():
                shapes[f"decode_{stride}"] = [(3, 3, input_channels, channels)]
                shapes[f"norm_decode_{stride}"] = [(channels,)] * 4
                input_channels = channels
            shapes["score_1"] = [(3, 3, input_channels, class_count), (class_count,)]
            return shapes
        for stride, factor in UPSAMPLING_FACTORS.items():
            if stride in skip_channels:
                shapes[f"score_{stride}"] = [(1, 1, skip_channels[stride], class_count), (class_count,)]
            shapes[f"upsample_score_{stride}"] = [(2 * factor, 2 * factor, class_count, class_count)]
        return shapes
