"""`load_weights` for the Keras models of `yolo_body` and its variants, as keras-yolo3's scripts call it."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo3._util.files import PathLike, require_file
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats.loader import read_model
from yolo3.model.architecture import DARKNET_EPSILON, Architecture, get_conv_name, get_norm_name

log = logging.getLogger(__name__)

_MAX_LISTED_LAYERS = 5


class LayerMismatchError(InvalidFileError):
    """The weights at `path` have other shapes than the body's layers `layer_names`."""

    def __init__(self, path: Path, layer_names: list[str]) -> None:
        super().__init__(
            path,
            f"does not fit {_format_layer_names(layer_names)}; "
            "if it is this network with other heads, pass skip_mismatch=True",
        )
        self.layer_names = layer_names


class BodyWeightLoader:
    """Replaces a body's `load_weights`, and pairs convolutions in Darknet's order.

    Keras's own method pairs layers by name or by depth, both of which differ in keras-yolo3's files.
    """

    def __init__(self, body: Any, architecture: Architecture) -> None:
        self._body = body
        self._conv_indices = architecture.conv_indices
        self._layers = {layer.name: layer for layer in body.layers}

    def __call__(self, filepath: PathLike, by_name: bool = False, skip_mismatch: bool = False) -> None:
        path = require_file(filepath)
        if path.name.endswith((".weights.h5", ".weights.json")) and not by_name:
            type(self._body).load_weights(self._body, path, skip_mismatch)  # restores any optimizer state too
            with suppress(Yolo3Error):
                self._set_epsilon(read_model(path).spec.architecture.epsilon)
        else:
            self._load_in_darknet_order(path, by_name, skip_mismatch)

    def _load_in_darknet_order(self, path: Path, by_name: bool, skip_mismatch: bool) -> None:
        model = read_model(path).load()
        stored_indices = model.architecture.conv_indices
        if len(stored_indices) != len(self._conv_indices) and not by_name:
            raise InvalidFileError(
                path,
                f"has {len(stored_indices)} convolutions, not {len(self._conv_indices)}; pass by_name=True",
            )
        assignments = {}
        skipped_names = []
        for index, stored_index in zip(self._conv_indices, stored_indices, strict=False):
            variables = [
                *self._get_variables(get_conv_name(index)),
                *self._get_variables(get_norm_name(index)),
            ]
            norm_arrays = model.weights.get(get_norm_name(stored_index), [])
            arrays = [*model.weights[get_conv_name(stored_index)], *norm_arrays]
            if [array.shape for array in arrays] == [tuple(variable.shape) for variable in variables]:
                assignments[index] = zip(variables, arrays, strict=True)
            else:
                skipped_names.append(get_conv_name(index))
        if skipped_names:
            # If even the first convolution differs, the file is of another network.
            if not skip_mismatch or self._conv_indices[0] not in assignments:
                raise LayerMismatchError(path, skipped_names)
            log.warning("%s does not fit %s, which are unchanged", path, _format_layer_names(skipped_names))
        for pairs in assignments.values():
            for variable, array in pairs:
                variable.assign(array)
        self._set_epsilon(model.architecture.epsilon)

    def _get_variables(self, layer_name: str) -> list[Any]:
        return self._layers[layer_name].weights if layer_name in self._layers else []

    def _set_epsilon(self, epsilon: float) -> None:
        for name, layer in self._layers.items():
            if name.startswith("norm"):
                layer.epsilon = epsilon
        # A weights-only file stores no epsilon, so the name of the first batch norm records it.
        first_norm_name = get_norm_name(0)
        self._layers[first_norm_name].name = first_norm_name if epsilon == DARKNET_EPSILON else "keras_norm_0"
        # The compiled functions hold the previous epsilon.
        self._body.predict_function = None
        self._body.test_function = None
        self._body.train_function = None


def _format_layer_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_LAYERS]) + ("..." if len(names) > _MAX_LISTED_LAYERS else "")
