import math
from types import SimpleNamespace

import pytest

from yolo3.training import Recipe
from yolo3.training.checkpoint import Progress
from yolo3.training.schedule import Schedule, compute_learning_rate


def create_schedule(progress, recipe, total_steps=1000):
    """Return a schedule with 10 steps in an epoch, and a clock whose `now` the test sets."""
    clock = SimpleNamespace(now=0.0)
    schedule = Schedule(
        recipe,
        progress,
        steps_per_epoch=10,
        total_steps=total_steps,
        max_validations=12,
        validation_image_count=120,
        clock=lambda: clock.now,
    )
    return schedule, clock


def simulate_step(schedule, clock, seconds):
    schedule.start_iteration()
    clock.now += seconds
    schedule.record_step()


def test_learning_rate_warms_up_and_decays():
    recipe = Recipe(lr=1, warmup=0.1, final_lr=0.2)
    rates = [compute_learning_rate(recipe, step, 100) for step in (0, 50, 100)]
    assert rates == pytest.approx([0.1, 0.6, 0.2])


@pytest.mark.parametrize(
    ("progress", "total_steps", "expected"),
    [
        (Progress(), 135, [60, 120, 135]),
        (Progress(), 1000, [*range(90, 1000, 90), 1000]),
        (Progress(step=75, history=[{"step": 60}]), 135, [120, 135]),
        (Progress(step=60, pending_row={"step": 60}), 135, [120, 135]),
    ],
)
def test_validations_follow_whole_epochs_and_last_step(progress, total_steps, expected):
    schedule, clock = create_schedule(progress, Recipe(), total_steps)
    validated_steps = []
    while not schedule.is_finished():
        simulate_step(schedule, clock, 1)
        if schedule.should_validate():
            with schedule.record_validation():
                validated_steps.append(progress.step)
    assert validated_steps == expected


def test_checkpoint_is_due_after_five_minutes():
    schedule, clock = create_schedule(Progress(), Recipe())
    clock.now = 299
    assert not schedule.should_save()
    clock.now = 301
    assert schedule.should_save()
    schedule.record_checkpoint()
    assert not schedule.should_save()


def test_plan_reserves_time_for_validations():
    schedule, clock = create_schedule(Progress(), Recipe(minutes=(600 + 9.2) / 60))
    for seconds in (9, 0.1, 0.1):
        simulate_step(schedule, clock, seconds)
    total_steps, interval = schedule.compute_plan()
    validation_seconds = math.ceil(total_steps / interval) * schedule.validation_seconds
    assert 590 < 0.1 * (total_steps - 3) + validation_seconds <= 600
    assert validation_seconds < 70


def test_plan_ends_after_one_more_step_when_time_is_up():
    schedule, clock = create_schedule(Progress(step=39, seconds=63), Recipe(minutes=1))
    simulate_step(schedule, clock, 0.1)
    assert schedule.compute_plan()[0] == 41
