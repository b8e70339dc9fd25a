"""A model's spec: everything but the weights that running it needs, and its JSON form in model files."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, get_args

from yolo3 import options, registry
from yolo3.arrays import Floats, SizeHW
from yolo3.decode import ScoredBoxes
from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.letterbox import Letterbox, get_display_size, round_up_to_stride
from yolo3.model.architecture import Architecture, Weights, WeightShapes
from yolo3.model.layer_json import deserialize_layer, get_min_format_version, serialize_layer

FORMAT_VERSION = 3  # the latest; a model is written in the first version that can describe it

Resize = Literal["letterbox", "stretch"]

# Attributes by JSON key. They are stored only where they differ from their defaults.
_OPTIONAL_KEYS = {"score": "score", "agnostic_nms": "agnostic_nms"}


class UnsupportedSpecError(Yolo3Error):
    """A spec has a format version or a family that this release does not know."""


class CorruptSpecError(Yolo3Error):
    """A spec is not valid JSON, or has missing, unknown or mistyped keys."""


@dataclass(frozen=True)
class ModelSpec(ABC):
    """The description of a model. Each family of networks is a subclass, listed in `yolo3/registry.py`.

    A subclass's own fields describe the layers that it adds on top of `architecture`.
    """

    FAMILY: ClassVar[str]
    # The subclass's own attributes, by their key in the JSON object "top". Released files depend on the keys.
    TOP_KEYS: ClassVar[dict[str, str]] = {}
    COMMAND: ClassVar = "detect"  # the command that runs it
    EXPORT_FORMATS: ClassVar[tuple[str, ...] | None] = None  # None means all
    FIXED_SIZE: ClassVar = False  # whether the weights depend on the input size

    architecture: Architecture
    class_names: tuple[str, ...]
    resize: Resize  # as in training, since the other mode costs accuracy
    # A detector's defaults. Training sets them to the values that scored best in validation.
    score: float = field(default=options.DEFAULT_SCORE, kw_only=True)
    agnostic_nms: bool = field(default=False, kw_only=True)

    def __init_subclass__(cls) -> None:
        if "FAMILY" not in vars(cls):
            raise TypeError(f"{cls.__name__} must define FAMILY, which identifies it in model files")

    def __post_init__(self) -> None:
        if self.resize not in get_args(Resize):
            raise InvalidOptionError("resize", self.resize, "letterbox or stretch")
        options.require_fractions(score=self.score)
        self.validate()

    @abstractmethod
    def validate(self) -> None:
        """Raise `Yolo3Error` if the fields are inconsistent for this family."""

    @abstractmethod
    def to_keras(self, weights: Weights, policy: str = "float32") -> Any:
        """Build the network as a Keras model with `weights` and the dtype `policy`."""

    @abstractmethod
    def to_openvino(self, weights: Weights) -> Any:
        """Build the same network as an OpenVINO graph. This empties `weights`."""

    def decode_boxes(self, outputs: list[Floats], threshold: float) -> list[ScoredBoxes]:
        """Return each image's boxes that score at least `threshold`, before NMS.

        Only a detector whose architecture has no heads implements this.
        """
        raise NotImplementedError

    @property
    def is_continuous(self) -> bool:
        """Return whether a rounding error inside the network changes its outputs by about as little."""
        return True

    @property
    def class_count(self) -> int:
        return len(self.class_names)

    @property
    def weight_shapes(self) -> WeightShapes:
        return self.architecture.weight_shapes

    @property
    def output_count(self) -> int:
        return len(self.architecture.heads) or 1

    def make_letterbox(
        self, image_hw: SizeHW, input_hw: SizeHW | None, *, full_padding: bool, pixel_aspect: float = 1
    ) -> Letterbox:
        """Return the transform from an image of `image_hw` to the network's input.

        If `input_hw` is None, the image keeps its size. Without `full_padding`, the image is padded only to
        a multiple of the stride, if the network allows that.
        """
        architecture = self.architecture
        display_hw = get_display_size(image_hw, pixel_aspect)
        if input_hw is None:
            padded_hw = round_up_to_stride(display_hw, architecture.stride)
            return Letterbox(image_hw, display_hw, architecture.check_input_size(padded_hw))
        if self.resize == "stretch":
            return Letterbox.stretch(image_hw, input_hw)
        padding_stride = architecture.stride if architecture.supports_any_size and not full_padding else None
        return replace(Letterbox.fit(display_hw, input_hw, padding_stride), image_hw=image_hw)

    def to_json(self) -> str:
        """Return the content of `yolo3.json`, which docs/model-files.md describes."""
        architecture = self.architecture
        has_top = self.FAMILY != YoloV3Spec.FAMILY
        version = max([2 if has_top else 1, *map(get_min_format_version, architecture.layers)])
        document: dict[str, Any] = {"format_version": version}
        if has_top:
            document["family"] = self.FAMILY
            document["top"] = {key: getattr(self, attribute) for key, attribute in self.TOP_KEYS.items()}
        document["class_names"] = self.class_names
        document["resize"] = self.resize
        for key, attribute in _OPTIONAL_KEYS.items():
            if getattr(self, attribute) != getattr(ModelSpec, attribute):
                document[key] = getattr(self, attribute)
        document["input_hw"] = architecture.input_hw
        document["channels"] = architecture.channels
        document["epsilon"] = architecture.epsilon
        document["layers"] = [serialize_layer(layer) for layer in architecture.layers]
        return json.dumps(document)

    @staticmethod
    def from_json(text: str | bytes) -> ModelSpec:
        """Return the spec that `text` describes, as an instance of its family's class."""
        try:
            return _deserialize_spec(json.loads(text))
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise CorruptSpecError(f"the model's description is corrupt ({error!r})") from None


@dataclass(frozen=True)
class YoloV3Spec(ModelSpec):
    """Any network that a Darknet cfg describes. Its outputs are its heads, or a backbone's last layer."""

    FAMILY: ClassVar = "yolov3"

    def validate(self) -> None:
        if self.class_count != self.architecture.class_count:
            raise Yolo3Error(f"{self.class_count} class names for {self.architecture.class_count} classes")

    def to_keras(self, weights: Weights, policy: str = "float32") -> Any:
        from yolo3.model.keras_builder import build_model

        return build_model(self.architecture, weights, policy=policy)

    def to_openvino(self, weights: Weights) -> Any:
        from yolo3.model.openvino_builder import GraphBuilder, to_channels_last

        builder = GraphBuilder(self.architecture, weights)
        output_indices = self.architecture.head_indices or [-1]
        return builder.build_model([to_channels_last(builder.features[index]) for index in output_indices])


def _deserialize_spec(document: dict[str, Any]) -> ModelSpec:
    if document["format_version"] > FORMAT_VERSION:
        raise UnsupportedSpecError(
            f"the format version is {document['format_version']}, "
            f"but this yolo3 reads up to {FORMAT_VERSION}; upgrade yolo3"
        )
    height, width = map(int, document["input_hw"])
    layers = tuple(map(deserialize_layer, document["layers"]))
    architecture = Architecture(
        layers, (height, width), int(document["channels"]), float(document["epsilon"])
    )
    family = document.get("family", YoloV3Spec.FAMILY)
    if family not in registry.FAMILIES:
        raise UnsupportedSpecError(f"the model family is {family!r}, which this yolo3 does not know")
    spec_class: type[ModelSpec] = registry.import_spec_class(family)
    class_names = tuple(map(str, document["class_names"]))
    optional_fields = {
        attribute: document[key] for key, attribute in _OPTIONAL_KEYS.items() if key in document
    }
    top_fields = {spec_class.TOP_KEYS[key]: value for key, value in dict(document.get("top", {})).items()}
    return spec_class(architecture, class_names, document["resize"], **optional_fields, **top_fields)
