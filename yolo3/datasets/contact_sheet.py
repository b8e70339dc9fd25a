"""Draw a few of a dataset's images with their labels, which reveals shifted boxes and swapped classes."""

from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np

from yolo3.arrays import Pixels
from yolo3.datasets.dataset import Dataset, Sample
from yolo3.detections import Detections
from yolo3.letterbox import Letterbox
from yolo3.media.drawing import Annotator
from yolo3.media.images import decode_image

_MAX_PANEL_COUNT = 12
_COLUMN_COUNT = 4
_PANEL_HW = (400, 400)
_MAX_NAME_LENGTH = 40

# Each pass selects the images that add a new key: a directory of a split, then a class, then any image.
_SELECTION_PASSES: tuple[Callable[[str, Sample], set[Hashable]], ...] = (
    lambda split, sample: {(split, sample.path.parent)},
    lambda split, sample: set(sample.class_ids.tolist()),
    lambda split, sample: {sample},
)


def write_contact_sheet(splits: dict[str, Dataset], path: Path, annotator: Annotator) -> None:
    """Write a grid of annotated images from `splits` to `path`, in the format of its suffix."""
    from yolo3.media.charts import draw_image_grid, write_figure  # The lean install has no Matplotlib.

    panels = []
    for split, sample in _select_samples(splits):
        title = f"{split}: {sample.path.name[-_MAX_NAME_LENGTH:]}"
        panels.append((title, _draw_panel(sample, splits[split].class_names, annotator)))
    with write_figure(path, annotator.font_path) as figure:
        draw_image_grid(figure, panels, _COLUMN_COUNT)


def _draw_panel(sample: Sample, class_names: tuple[str, ...], annotator: Annotator) -> Pixels:
    letterbox = Letterbox.fit(sample.size_hw, _PANEL_HW, stride=1)
    pixels = decode_image(sample.path, lambda _: _PANEL_HW).pixels
    objects = sample.select_boxes(sample.has_class)
    ground_truth = Detections.from_ground_truth(
        letterbox.to_input(objects.xyxy), objects.class_ids, class_names
    )
    return annotator.draw(letterbox.apply(pixels), ground_truth, show_scores=False)


def _select_samples(splits: dict[str, Dataset]) -> list[tuple[str, Sample]]:
    """Return random samples with their splits. Those that add a directory or a class come first."""
    members = [(split, sample) for split, dataset in splits.items() for sample in dataset.samples]
    members = [members[index] for index in np.random.default_rng(0).permutation(len(members))]
    selected_indices: dict[int, None] = {}  # an ordered set
    for get_keys in _SELECTION_PASSES:
        seen_keys: set[Hashable] = set()
        for index, (split, sample) in enumerate(members):
            if len(selected_indices) == _MAX_PANEL_COUNT:
                break
            keys = get_keys(split, sample)
            if not keys <= seen_keys:
                selected_indices[index] = None
                seen_keys |= keys
    return [members[index] for index in selected_indices]
