"""The search over rounds for a student that meets `max_loss`, `speedup` or both."""

import logging
import math
from pathlib import Path

from yolo3.errors import InvalidOptionError, Yolo3Error
from yolo3.shrink.rounds import RoundRunner, SpeedupTarget, Trial
from yolo3.shrink.validation import Comparison
from yolo3.yolov3.defaults import is_lightweight

log = logging.getLogger(__name__)

_MAX_ROUNDS = 3
_FIRST_SPEEDUP = 3.4
_FIRST_SPEEDUP_IF_LIGHTWEIGHT = 1.6
_SPEEDUP_GROWTH = 1.5  # after a round within `max_loss`
_RECOVERABLE_LOSS = 5.0  # AP points above `max_loss` that more training may recover
_MIN_SPEEDUP_RATIO = 1.1  # between the speedups of two rounds


class MaxLossError(Yolo3Error):
    """No student is within `max_loss`. `comparison` and `speedup` are those of the closest one."""

    def __init__(self, max_loss: float, closest: Trial, workspace_path: Path) -> None:
        self.max_loss = max_loss
        self.comparison: Comparison = closest.comparison
        self.speedup = closest.speedup
        self.workspace_path = workspace_path
        # Rounded up, so that the value in the message accepts the student.
        self.suggested_max_loss = (math.floor(10 * self.comparison.required_max_loss) + 1) / 10
        super().__init__(
            f"no model is within `max_loss={max_loss:g}`, so nothing was written.\n"
            f"The closest is {self.speedup:.1f}x as fast. {self.comparison.format_evidence()}\n"
            f"The trained models are kept in {workspace_path}.\n"
            "  To measure them on more labeled images: add `resume` `extra_val=DATA`\n"
            f"  To accept the closest: add `resume` `max_loss={self.suggested_max_loss:g}`\n"
            "  To train for longer: give more `epochs` and another `output`"
        )


def find_student(runner: RoundRunner, speedup: float | None, max_loss: float) -> Trial:
    """Return the most accurate student with at least `speedup`, or the fastest if `speedup` is None.

    Raises MaxLossError unless that student is within `max_loss`, which may be infinite.
    """
    trial = _search_speedup(runner, speedup) if speedup else _search_fastest(runner, max_loss)
    if not trial.comparison.is_within(max_loss):
        raise MaxLossError(max_loss, trial, runner.workspace.path)
    return trial


def _search_speedup(runner: RoundRunner, speedup: float) -> Trial:
    """Return the most accurate trial with at least `speedup`, after running a round if there is none."""
    while not any(trial.speedup >= speedup for trial in runner.trials):
        if not runner.prune_and_train(SpeedupTarget(speedup, min_speedup=speedup), length_factor=2):
            raise InvalidOptionError("speedup", speedup, "a speedup that pruning can reach for this model")
    return _get_lowest_loss_trial([trial for trial in runner.trials if trial.speedup >= speedup])


def _search_fastest(runner: RoundRunner, max_loss: float) -> Trial:
    """Run the remaining rounds. Return the fastest trial within `max_loss`, or else the most accurate."""
    try:
        while len(runner.trials) < _MAX_ROUNDS:
            trial = _run_next_round(runner, max_loss)
            if trial is None:
                break
            relation = "Within" if trial.comparison.is_within(max_loss) else "Not within"
            log.info("  %s `max_loss=%g`", relation, max_loss)
    except Yolo3Error as error:
        if not _get_fastest_within(runner.trials, max_loss):
            raise
        log.warning("This round failed, so the model of a previous round is used: %s", error)
    if not runner.trials:
        raise Yolo3Error("this model is already as small as shrink can make it, so nothing was written")
    return _get_fastest_within(runner.trials, max_loss) or _get_lowest_loss_trial(runner.trials)


def _run_next_round(runner: RoundRunner, max_loss: float) -> Trial | None:
    """Run one more round and return its trial, or return None if no useful speedup is left to try."""
    trials = runner.trials
    best = _get_fastest_within(trials, max_loss)
    if not best and len(trials) == 1 and trials[0].comparison.augmented_loss < max_loss + _RECOVERABLE_LOSS:
        return runner.continue_training(trials[0])
    if best:
        accepted_speedup = best.speedup
        target_speedup = _SPEEDUP_GROWTH * best.speedup
    else:
        accepted_speedup = 1
        is_small = is_lightweight(runner.teacher.architecture)
        target_speedup = _FIRST_SPEEDUP_IF_LIGHTWEIGHT if is_small else _FIRST_SPEEDUP
    rejected_speedup = min(
        (trial.speedup for trial in trials if trial.speedup > accepted_speedup), default=math.inf
    )
    target_speedup = min(target_speedup, math.sqrt(accepted_speedup * rejected_speedup))
    min_speedup = accepted_speedup * _MIN_SPEEDUP_RATIO
    if target_speedup <= min_speedup:
        return None
    max_speedup = rejected_speedup / _MIN_SPEEDUP_RATIO
    return runner.prune_and_train(SpeedupTarget(target_speedup, min_speedup, max_speedup), parent=best)


def _get_fastest_within(trials: list[Trial], max_loss: float) -> Trial | None:
    accepted = [trial for trial in trials if trial.comparison.is_within(max_loss)]
    return max(accepted, key=lambda trial: trial.speedup, default=None)


def _get_lowest_loss_trial(trials: list[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.comparison.required_max_loss)
