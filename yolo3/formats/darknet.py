"""Opens a Darknet cfg and its weights as one model, and infers its class names and resize mode."""

import logging
import re
from pathlib import Path

from yolo3._util.files import require_file
from yolo3.anchors import STANDARD_MASKS, format_masks
from yolo3.class_names import COCO, VOC
from yolo3.errors import InvalidFileError, Yolo3Error
from yolo3.formats import darknet_weights
from yolo3.formats.darknet_cfg import DarknetCfg, read_cfg
from yolo3.formats.lists import read_class_names
from yolo3.formats.published import PUBLISHED_MODELS
from yolo3.formats.stored import Assumption, StoredWeights
from yolo3.model.architecture import Architecture
from yolo3.model.networks import BUILT_IN_NETWORKS
from yolo3.model.spec import Resize, YoloV3Spec

log = logging.getLogger(__name__)

# The versions that the two Darknets write into a weights file's header.
PJREDDIE_VERSION = (0, 2, 0)  # letterboxes images
ALEXEYAB_VERSION = (0, 2, 5)  # stretches images


class MissingCfgError(InvalidFileError):
    """The Darknet weights at `weights_path` have no cfg at `cfg_path`."""

    def __init__(self, weights_path: Path, cfg_path: Path) -> None:
        super().__init__(
            weights_path,
            f"Darknet weights need their cfg, and there is no {cfg_path}. "
            f"Put it there, or run: yolo3 convert NET.cfg {weights_path.name} model.keras",
        )
        self.cfg_path = cfg_path


def open_darknet(cfg_path: Path, weights_path: Path, resize: Resize | None = None) -> StoredWeights:
    """Open a Darknet model. If `cfg_path` does not exist but names a built-in network, that is used."""
    messages = {}
    deferred_errors = {}
    if cfg_path.suffix == ".cfg" and cfg_path.stem in BUILT_IN_NETWORKS and not cfg_path.exists():
        cfg = DarknetCfg(BUILT_IN_NETWORKS[cfg_path.stem]())
        messages["network"] = f"Network: the built-in {cfg_path.stem}"
    else:
        cfg = read_cfg(cfg_path)
    darknet_weights.check_weight_count(require_file(weights_path), cfg.architecture, cfg_path.name)
    architecture = _correct_published_tiny_mask(cfg.architecture, weights_path)

    class_names, names_origin = _infer_class_names(architecture.class_count)
    names_path = _find_names_file(weights_path, cfg_path) if class_names else None
    if names_path:
        try:
            class_names = read_class_names(names_path, architecture.class_count)
            names_origin = f"from {names_path}"
        except Yolo3Error as error:
            deferred_errors["classes"] = error
    if class_names:
        messages["classes"] = f"Class names: {names_origin}"

    if not resize:
        resize, reason = _infer_resize_mode(cfg, weights_path)
        messages["resize"] = f"Resize mode: {resize}, since {reason}"
    return StoredWeights(
        YoloV3Spec(architecture, class_names, resize),
        weights_path,
        darknet_weights.read_spec_weights,
        companions=(cfg_path, names_path) if names_path else (cfg_path,),
        names_guessed=not names_path or bool(deferred_errors),
        assumptions={subject: Assumption(logging.INFO, message) for subject, message in messages.items()},
        deferred_errors=deferred_errors,
    )


def find_cfg(weights_path: Path) -> Path:
    """Return the cfg beside `weights_path`, allowing for the suffixes that Darknet gives its checkpoints.

    For published weights without one, return the path that selects their built-in network.
    """
    stems = weights_path.stem, re.sub(r"_(final|best|last|ema|\d+)$", "", weights_path.stem)
    candidates = [weights_path.with_name(f"{stem}.cfg") for stem in stems]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    for name, published in PUBLISHED_MODELS.items():
        if published.matches(weights_path):
            return weights_path.with_name(f"{name}.cfg")
    # Other weights could have any anchors, so a built-in network would be a guess.
    raise MissingCfgError(weights_path, candidates[0])


def _find_names_file(weights_path: Path, cfg_path: Path) -> Path | None:
    candidates = (path.with_suffix(".names") for path in (weights_path, cfg_path))
    return next(filter(Path.is_file, candidates), None)


def _correct_published_tiny_mask(architecture: Architecture, weights_path: Path) -> Architecture:
    masks = tuple(head.mask for head in architecture.heads)
    trained_masks = STANDARD_MASKS[2]
    if len(masks) != 2 or masks == trained_masks or not PUBLISHED_MODELS["yolov3-tiny"].matches(weights_path):
        return architecture
    log.warning(
        "These are the published yolov3-tiny weights, which were trained with mask=1,2,3 on the second head. "
        "Using that instead of the cfg's mask=%s.",
        format_masks(masks[1:]),
    )
    return architecture.with_masks(trained_masks)


def _infer_class_names(class_count: int) -> tuple[tuple[str, ...], str]:
    """Return default names for `class_count` classes, and a description of their origin."""
    for dataset, names in (("COCO", COCO), ("VOC", VOC)):
        if class_count == len(names):
            return names, f"{dataset}'s, since there are {class_count}; `classes_path` gives others"
    numbers = tuple(map(str, range(class_count)))
    return numbers, f"the numbers 0 to {class_count - 1}; `classes_path` gives names"


def _infer_resize_mode(cfg: DarknetCfg, weights_path: Path) -> tuple[Resize, str]:
    """Return the resize mode that the model was trained with, and the reason for that inference."""
    if cfg.letter_box:
        return "letterbox", "the cfg has letter_box=1"
    version = darknet_weights.read_header(weights_path).version
    reason = f"Darknet {'.'.join(map(str, version))} wrote the weights"
    return "letterbox" if version == PJREDDIE_VERSION else "stretch", reason
