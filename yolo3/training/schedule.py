"""When a run validates, saves a checkpoint and ends, and its learning rate at each step."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from yolo3.training.checkpoint import Progress
from yolo3.training.config import Recipe

_MIN_VALIDATION_INTERVAL = 60  # steps
_MAX_VALIDATION_FRACTION = 0.1  # of a time limit
_MAX_CHECKPOINT_INTERVAL_SECONDS = 300
_REPLAN_INTERVAL = 5  # steps


def compute_learning_rate(recipe: Recipe, step: int, total_steps: int) -> float:
    """Return the learning rate at `step`: a linear warmup times a cosine decay."""
    warmup = min(1.0, (step + 1) / max(1.0, recipe.warmup * total_steps))
    decay = (1 + math.cos(math.pi * step / total_steps)) / 2
    return recipe.peak_lr * warmup * (recipe.final_lr + (1 - recipe.final_lr) * decay)


class Schedule:
    """Makes the training loop's decisions, and advances the step and the time in `progress`.

    Validations follow whole epochs. Under a time limit, `total_steps` and `validation_interval` are
    planned again every few steps, from the measured durations of steps and validations.
    """

    def __init__(
        self,
        recipe: Recipe,
        progress: Progress,
        *,
        steps_per_epoch: int,
        total_steps: int,
        max_validations: int,
        validation_image_count: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._recipe = recipe
        self._progress = progress
        self._steps_per_epoch = steps_per_epoch
        self._max_validations = max_validations
        self._clock = clock
        self.total_steps = total_steps
        self.validation_interval = self._compute_validation_interval(total_steps)
        self.validation_seconds = 2 + validation_image_count / 40  # an estimate, until one is measured
        self._step_durations: deque[float] = deque(maxlen=50)
        last_row = progress.pending_row or (progress.history[-1] if progress.history else None)
        self._last_validation_step = int(last_row["step"]) if last_row else 0
        self._last_checkpoint_time = self._iteration_start_time = clock()

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step."""
        return compute_learning_rate(self._recipe, self._progress.step, self.total_steps)

    @property
    def epoch(self) -> int:
        """The epoch of the last completed step, counted from 1."""
        return math.ceil(self._progress.step / self._steps_per_epoch)

    def is_finished(self) -> bool:
        return self._progress.step >= self.total_steps

    def should_validate(self) -> bool:
        step = self._progress.step
        is_due = step - self._last_validation_step >= self.validation_interval
        return (is_due and step % self._steps_per_epoch == 0) or self.is_finished()

    def should_save(self) -> bool:
        return self._clock() - self._last_checkpoint_time > _MAX_CHECKPOINT_INTERVAL_SECONDS

    def should_replan(self) -> bool:
        is_due = self._progress.step % _REPLAN_INTERVAL == 0
        return self._recipe.minutes is not None and is_due and not self.is_finished()

    def get_iteration_seconds(self) -> float:
        """Return the time since the last call of `start_iteration`."""
        return self._clock() - self._iteration_start_time

    def start_iteration(self) -> None:
        """Add the time of the previous iteration, or of the setup, to the run's time."""
        now = self._clock()
        self._progress.seconds += now - self._iteration_start_time
        self._iteration_start_time = now

    def record_step(self) -> None:
        self._progress.step += 1
        self._step_durations.append(self.get_iteration_seconds())

    def record_checkpoint(self) -> None:
        self._last_checkpoint_time = self._clock()

    @contextmanager
    def record_validation(self) -> Iterator[None]:
        """Time the enclosed validation, and count the steps to the next one from here."""
        start_time = self._clock()
        yield
        self.validation_seconds = self._clock() - start_time
        self._last_validation_step = self._progress.step

    def compute_plan(self) -> tuple[int, int]:
        """Return the total steps and the validation interval that fit into the time limit."""
        assert self._recipe.minutes
        step = self._progress.step
        step_seconds = statistics.median(
            self._step_durations
        )  # not the mean: the first step builds the graph
        elapsed_seconds = self._progress.seconds + self.get_iteration_seconds()
        remaining_seconds = 60 * self._recipe.minutes - elapsed_seconds - self.validation_seconds
        min_interval = self.validation_seconds / step_seconds / _MAX_VALIDATION_FRACTION
        interval = self._compute_validation_interval(
            step + int(remaining_seconds / step_seconds), min_interval
        )
        remaining_steps = int(remaining_seconds / (step_seconds + self.validation_seconds / interval))
        return step + max(1, remaining_steps), interval

    def apply_plan(self, total_steps: int, validation_interval: int) -> None:
        self.total_steps = self._progress.planned_steps = total_steps
        self.validation_interval = validation_interval

    def _compute_validation_interval(self, total_steps: int, min_interval: float = 0) -> int:
        """Return the steps between validations, which is a whole number of epochs."""
        min_interval = max(min_interval, _MIN_VALIDATION_INTERVAL, total_steps / self._max_validations)
        return self._steps_per_epoch * math.ceil(min_interval / self._steps_per_epoch)
