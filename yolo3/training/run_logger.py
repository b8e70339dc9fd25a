"""The run directory's informational files: a sample batch, log.csv, its curves and TensorBoard's events."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from yolo3._util.files import UnwritableError, atomic_write, atomic_write_text
from yolo3.media.charts import draw_image_grid, write_figure
from yolo3.training.checkpoint import LogRow, Progress
from yolo3.training.data_loader import DataLoader

log = logging.getLogger(__name__)

_MAX_SAMPLE_IMAGES = 16


class RunLogger:
    """Collects the losses between validations into rows of the log, and writes the log's files."""

    def __init__(self, directory: Path, metric_titles: dict[str, str], use_tensorboard: bool) -> None:
        self._directory = directory
        self._metric_titles = metric_titles
        self._use_tensorboard = use_tensorboard
        self._step_losses: list[dict[str, float]] = []
        self._data_wait_seconds = 0.0
        self._learning_rate = 0.0

    def record_step(self, losses: dict[str, float], learning_rate: float, data_wait_seconds: float) -> None:
        self._step_losses.append(losses)
        self._learning_rate = learning_rate
        self._data_wait_seconds += data_wait_seconds

    def pop_row(self, epoch: int, progress: Progress) -> LogRow:
        """Return a row, without metrics, that summarizes the steps since the previous row."""
        row = {
            "epoch": epoch,
            "step": progress.step,
            "seconds": round(progress.seconds, 1),
            "data_wait_seconds": round(self._data_wait_seconds, 2),
            "lr": self._learning_rate,
        }
        for term in self._step_losses[0]:
            row[f"{term}_loss"] = float(np.mean([losses[term] for losses in self._step_losses]))
        self._step_losses = []
        self._data_wait_seconds = 0.0
        return row

    def write_sample_batch(self, data_loader: DataLoader[Any]) -> None:
        """Write batch.jpg, which shows the first batch as the network gets it, with its labels."""
        image_count = min(data_loader.recipe.batch, _MAX_SAMPLE_IMAGES)
        examples = [data_loader.get_example(0, index) for index in range(image_count)]
        panels = [("", data_loader.draw_example(example)) for example in examples]
        with (
            skip_if_file_is_open(),
            atomic_write(self._directory / "batch.jpg") as temporary_path,
            write_figure(temporary_path) as figure,
        ):
            draw_image_grid(figure, panels, column_count=4)

    def write_history(self, history: list[LogRow]) -> None:
        """Rewrite the log's files from the whole `history`, so that a resumed run logs no step twice."""
        if not history:
            return
        with skip_if_file_is_open():
            _write_csv(history, self._directory / "log.csv")
        with skip_if_file_is_open():
            _write_curves(history, self._metric_titles, self._directory / "curves.png")
        if self._use_tensorboard:
            with skip_if_file_is_open():
                _write_tensorboard_events(history, self._directory / "tensorboard/events.out.tfevents.yolo3")


@contextmanager
def skip_if_file_is_open() -> Iterator[None]:
    """Turn a denied write of an informational file into a warning.

    Windows cannot replace a file while another program, such as Excel, has it open.
    """
    try:
        yield
    except UnwritableError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        log.warning("%s. Is it open in another program? Training continues without it for now.", error)


def _write_csv(history: list[LogRow], path: Path) -> None:
    header = list(history[0])
    rows = [[f"{value:.6g}" for value in row.values()] for row in history]
    atomic_write_text(path, "".join(",".join(cells) + "\n" for cells in [header, *rows]))


def _write_curves(history: list[LogRow], metric_titles: dict[str, str], path: Path) -> None:
    epochs = [row["epoch"] for row in history]
    loss_titles = {key: key.removesuffix("_loss") for key in history[0] if key.endswith("_loss")}
    plots = [("Training loss", loss_titles, None), ("Validation", metric_titles, 1)]
    with atomic_write(path) as temporary_path, write_figure(temporary_path) as figure:
        figure.set_size_inches(10, 4)
        for position, (plot_title, line_titles, y_max) in enumerate(plots, 1):
            axes = figure.add_subplot(1, len(plots), position, title=plot_title, xlabel="Epoch")
            for key, line_title in line_titles.items():
                axes.plot(epochs, [row[key] for row in history], ".-", label=line_title)
            axes.set_ylim(0, y_max)
            axes.grid(alpha=0.3)
            axes.legend()


def _write_tensorboard_events(history: list[LogRow], path: Path) -> None:
    from tensorboardX import SummaryWriter

    # SummaryWriter chooses its own file name, so it writes into a temporary directory.
    with atomic_write(path) as temporary_path, tempfile.TemporaryDirectory() as events_directory:
        with SummaryWriter(events_directory) as writer:
            for row in history:
                for name, value in row.items():
                    writer.add_scalar(name, value, int(row["step"]), walltime=row["seconds"])
        shutil.copyfile(next(Path(events_directory).iterdir()), temporary_path)
