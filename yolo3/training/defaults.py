"""The defaults that depend on the model and the data. Every task resolves them with `resolve_recipe`."""

from yolo3.errors import InvalidOptionError
from yolo3.model.architecture import Architecture, Weights, get_conv_name
from yolo3.training.config import DEFAULT_LR, Recipe

_VALIDATION_FRACTION = 0.1
_MIN_VALIDATION_COUNT = 2
_MAX_VALIDATION_COUNT = 1000
_MIN_EPOCHS = 10
_MAX_EPOCHS = 200
_FROZEN_STRIDE = 2  # these layers detect edges and colors, and take much of a step's time


def resolve_recipe(
    recipe: Recipe,
    architecture: Architecture,
    pretrained_weights: Weights,
    *,
    epochs: int,
    lr: float = DEFAULT_LR,
    frozen_stride: int = _FROZEN_STRIDE,
) -> Recipe:
    """Return `recipe` with defaults for `size_hw`, `epochs`, `lr` and `freeze`. Explicit values stay.

    By default, the convolutions of `architecture` are frozen up to `frozen_stride`. Only those before the
    first head that have `pretrained_weights` can be frozen.
    """
    freezable = _find_freezable_convs(architecture, pretrained_weights)
    if recipe.freeze is not None and recipe.freeze > len(freezable):
        expected = f"at most {len(freezable)}, the number of pretrained convolutions before the first head"
        raise InvalidOptionError("freeze", recipe.freeze, expected)
    strides = [architecture.shapes[index].stride for index in freezable]
    freeze = next((count for count, stride in enumerate(strides) if stride > frozen_stride), 0)
    return recipe.with_defaults(size_hw=architecture.input_hw, epochs=epochs, lr=lr, freeze=freeze)


def choose_epoch_count(example_count: int, image_count: int) -> int:
    """Return the epochs in which a run sees about `example_count` examples of `image_count` images."""
    return min(max(round(example_count / image_count), _MIN_EPOCHS), _MAX_EPOCHS)


def choose_validation_count(image_count: int) -> int:
    """Return how many of `image_count` images to validate on, if the data has no validation split."""
    count = max(_MIN_VALIDATION_COUNT, round(_VALIDATION_FRACTION * image_count))
    return min(count, _MAX_VALIDATION_COUNT, image_count // 2)


def _find_freezable_convs(architecture: Architecture, pretrained_weights: Weights) -> list[int]:
    """Return the layer indices of the leading convolutions that `freeze` may cover."""
    first_output_conv = min(architecture.head_indices, default=len(architecture.layers) + 1) - 1
    convs = architecture.conv_indices
    count = sum(index < first_output_conv and get_conv_name(index) in pretrained_weights for index in convs)
    return list(convs[:count])
