"""Matplotlib figures, in which class names and file names are never parsed as math."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from yolo3.arrays import Pixels

_DPI = 100
_MIN_PANEL_SIDE = 200
_MAX_TITLE_LENGTH = 60


@contextmanager
def write_figure(path: Path, font_path: Path | None = None) -> Iterator[Figure]:
    """Yield a figure, and then save it directly to `path`. `font_path` adds glyphs to the default font."""
    font_families = ["DejaVu Sans"]
    if font_path:
        font_manager.fontManager.addfont(font_path)
        font_families.append(font_manager.FontProperties(fname=font_path).get_name())
    with (
        matplotlib.rc_context({"text.parse_math": False, "font.family": font_families}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `Annotator` warns once, with a hint.
        figure = Figure(layout="constrained", dpi=_DPI)
        yield figure
        figure.savefig(path, dpi=_DPI)


def draw_image_grid(figure: Figure, panels: Sequence[tuple[str, Pixels]], column_count: int) -> None:
    """Draw `panels`, each a title and an image, on `figure` at about their own size."""
    column_count = min(column_count, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    height = max(_MIN_PANEL_SIDE, *(pixels.shape[0] for _, pixels in panels))
    width = max(_MIN_PANEL_SIDE, *(pixels.shape[1] for _, pixels in panels))
    figure.set_size_inches(column_count * (width + 12) / _DPI, row_count * (height + 36) / _DPI)
    for position, (title, pixels) in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, position)
        axes.imshow(pixels)
        axes.set_title(title[-_MAX_TITLE_LENGTH:], size=10)
        axes.axis("off")
