"""Building an FCN as a Keras model, from (B, H, W, 3) RGB in 0 to 1 to (B, H, W, C) logits."""

from typing import Any

from yolo3.decode import Tensor
from yolo3.fcn.decoders import UNPOOL, UPSAMPLING_FACTORS, FcnDecoder
from yolo3.fcn.unpooling import MaxUnpooling2D
from yolo3.model.architecture import INPUT_NAME, Weights
from yolo3.model.keras_builder import NORM_MOMENTUM, apply_layers, set_weights
from yolo3.model.layers import LEAKY_SLOPE
from yolo3.runtime.backend import keras

layers = keras.layers

_CONV_OPTIONS = {"padding": "same", "data_format": "channels_last"}


def build_keras_model(decoder: FcnDecoder, weights: Weights, policy: str) -> Any:
    """Return the backbone and `decoder` as one model with `weights`, in the dtype policy `policy`."""
    image = keras.Input((None, None, decoder.backbone.channels), name=INPUT_NAME)
    features = apply_layers(decoder.backbone, image, policy, "zeros")
    apply_decoder = _apply_unpooling_decoder if decoder.name == UNPOOL else _apply_skip_decoder
    logits = apply_decoder(decoder, features, policy)
    network = keras.Model(image, layers.Identity(name="logits", dtype="float32")(logits))
    set_weights(network, weights)
    return network


def _apply_skip_decoder(decoder: FcnDecoder, features: list[Tensor], policy: str) -> Tensor:
    options = _CONV_OPTIONS | {"dtype": policy}
    x = None
    for stride, factor in UPSAMPLING_FACTORS.items():
        if stride in decoder.skip_indices:
            skip = features[decoder.skip_indices[stride]]
            scores = layers.Conv2D(decoder.class_count, 1, name=f"score_{stride}", **options)(skip)
            x = scores if x is None else layers.Add(dtype=policy)([x, scores])
        x = layers.Conv2DTranspose(
            decoder.class_count,
            2 * factor,
            factor,
            use_bias=False,
            name=f"upsample_score_{stride}",
            **options,
        )(x)
    return x


def _apply_unpooling_decoder(decoder: FcnDecoder, features: list[Tensor], policy: str) -> Tensor:
    options = _CONV_OPTIONS | {"dtype": policy}
    x = features[-1]
    for stride, index in decoder.skip_indices.items():
        pool_input = features[index]
        x = layers.Conv2D(pool_input.shape[-1], 3, use_bias=False, name=f"decode_{stride}", **options)(x)
        x = layers.BatchNormalization(momentum=NORM_MOMENTUM, name=f"norm_decode_{stride}", dtype=policy)(x)
        x = layers.LeakyReLU(LEAKY_SLOPE, dtype=policy)(x)
        x = MaxUnpooling2D(dtype=policy)([x, pool_input])
    return layers.Conv2D(decoder.class_count, 3, name="score_1", **options)(x)
