"""The training loop, `TrainingLoop.run`, and the public `Training`, which starts or resumes a run."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo3._util.files import PathLike
from yolo3._util.signals import defer_signals
from yolo3._util.threads import prefetch
from yolo3.engines.selection import resolve_training_precision
from yolo3.errors import Yolo3Error
from yolo3.formats.published import DownloadCallback
from yolo3.model.base import Model
from yolo3.training.checkpoint import (
    CheckpointWriter,
    LogRow,
    RunDirectory,
    TrainingState,
    require_unused_directory,
)
from yolo3.training.config import Job
from yolo3.training.data_loader import Batch, DataLoader
from yolo3.training.distributed import Cluster
from yolo3.training.resume import resume_run
from yolo3.training.run_logger import RunLogger, skip_if_file_is_open
from yolo3.training.schedule import Schedule
from yolo3.training.task import Task, TrainingContext, resolve_task

if TYPE_CHECKING:
    from yolo3.training.train_step import TrainStep

_SINGLE_WORKER = Cluster()


class DivergenceError(Yolo3Error):
    """The loss or the weights became NaN or infinite at `step`. `checkpoint_step` is 0 if none is saved."""

    def __init__(self, step: int, peak_lr: float, checkpoint_path: Path, checkpoint_step: int) -> None:
        checkpoint = f"{checkpoint_path}, from step {checkpoint_step}" if checkpoint_step else "none yet"
        super().__init__(
            f"the loss or the weights stopped being finite at step {step}. The likely cause is too high a "
            f"learning rate; start again with `lr={peak_lr / 10:g}`. The last good checkpoint: {checkpoint}."
        )
        self.step = step
        self.checkpoint_step = checkpoint_step


class TrainingLoop:
    """Takes a run's steps on every worker. Only the chief validates and saves."""

    def __init__(
        self,
        context: TrainingContext,
        cluster: Cluster,
        data_loader: DataLoader[Any],
        keras_step: TrainStep,
        schedule: Schedule,
        run_logger: RunLogger,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._data_loader = data_loader
        self._keras_step = keras_step
        self._schedule = schedule
        self._run_logger = run_logger
        self._checkpoint_writer = CheckpointWriter(context.directory)
        self._recipe = context.state.job.recipe
        self._progress = context.state.progress
        self._spec = context.state.model.spec  # each validation updates its inference defaults
        self._checkpoint_step = self._progress.step
        self._is_state_consistent = True

    def run(self) -> Generator[LogRow | None]:
        """Train to the end. After each step, yield the log's new row, or None if there is none."""
        schedule = self._schedule
        with self._save_on_error(), self._prefetch_batches() as batches:
            if self._progress.pending_row and self._cluster.is_chief:
                yield self._repeat_interrupted_validation()
            while not schedule.is_finished():
                schedule.start_iteration()
                batch = next(batches)
                row = None
                with self._update_state():
                    self.train_step(batch)
                    if schedule.should_validate():
                        row = self.validate_and_save()
                    elif schedule.should_save() and self._cluster.is_chief:
                        self._save_checkpoint(self._get_model())
                yield row
                if schedule.should_replan():
                    self._replan()

    def train_step(self, batch: Batch) -> None:
        """Take one optimizer step on `batch`, and record its losses."""
        data_wait_seconds = self._schedule.get_iteration_seconds()
        learning_rate = self._schedule.learning_rate
        losses = self._keras_step.run(batch, learning_rate)
        self._require_finite(losses.values())
        self._schedule.record_step()
        self._run_logger.record_step(losses, learning_rate, data_wait_seconds)

    def validate_and_save(self) -> LogRow | None:
        """Validate the model and save the checkpoints. Return the log's new row, or None on other workers."""
        row = self._run_logger.pop_row(self._schedule.epoch, self._progress)
        with self._schedule.record_validation():
            if not self._cluster.is_chief:
                return None
            model = self._get_model()
            self._progress.pending_row = row
            self._save_checkpoint(model)  # before validating, so that an error there loses no step
            return self._validate_and_log(model)

    def _repeat_interrupted_validation(self) -> LogRow:
        with defer_signals():
            return self._validate_and_log(self._get_model())

    def _validate_and_log(self, model: Model) -> LogRow:
        """Add the metrics of `model` to the pending row, and write the checkpoints and the log."""
        task = self._context.task
        progress = self._progress
        assert progress.pending_row
        engine = self._keras_step.open_validation_engine(model)
        metrics, self._spec = task.validate_model(model, engine, self._context.val)
        model = Model(self._spec, model.weights)
        row = progress.pending_row | metrics
        progress.history.append(row)
        progress.pending_row = None
        if row is _find_best_row(task, progress.history):
            self._checkpoint_writer.write_best(model)
        self._save_checkpoint(model)
        self._run_logger.write_history(progress.history)
        return row

    def _save_checkpoint(self, model: Model) -> None:
        self._checkpoint_writer.write_last(model, self._progress, self._keras_step.get_optimizer_state())
        self._checkpoint_step = self._progress.step
        self._schedule.record_checkpoint()

    def _get_model(self) -> Model:
        """Return a copy of the network's current weights, which must be finite."""
        weights = self._keras_step.get_weights()
        self._require_finite(float(array.sum()) for arrays in weights.values() for array in arrays)
        return Model(self._spec, weights)

    def _require_finite(self, values: Iterable[float]) -> None:
        if not np.isfinite(list(values)).all():
            last_path = self._context.directory.last_path
            raise DivergenceError(
                self._progress.step + 1, self._recipe.peak_lr, last_path, self._checkpoint_step
            )

    def _replan(self) -> None:
        """Fit the remaining steps into the time limit. All workers follow the chief's plan."""
        self._schedule.apply_plan(*self._cluster.broadcast_integers(self._schedule.compute_plan()))
        self._data_loader.total_steps = self._schedule.total_steps

    @contextmanager
    def _prefetch_batches(self) -> Iterator[Iterator[Batch]]:
        """Give this worker's batches. Threads prepare them, and another uploads the next during a step."""
        indices = self._cluster.get_batch_indices(self._recipe.batch)
        device_count = self._cluster.local_device_count
        with (
            closing(
                self._data_loader.generate_batches(self._progress.step, indices, device_count)
            ) as batches,
            closing(prefetch(map(self._keras_step.upload_batch, batches), 1)) as uploaded_batches,
        ):
            yield uploaded_batches

    @contextmanager
    def _update_state(self) -> Iterator[None]:
        """Defer Ctrl-C, so that the weights, the step count and the log advance together."""
        with defer_signals():
            self._is_state_consistent = False
            yield
            self._is_state_consistent = True

    @contextmanager
    def _save_on_error(self) -> Iterator[None]:
        """Save the unsaved steps if the run ends early, unless a failed update corrupted the state."""
        try:
            yield
        except BaseException:
            has_unsaved_steps = self._progress.step > self._checkpoint_step
            if has_unsaved_steps and self._is_state_consistent and self._cluster.is_chief:
                self._save_checkpoint(self._get_model())
            raise


class Training:
    """A training run. Create one with `start` or `resume`, then call `run`, or iterate over `steps`."""

    def __init__(self, context: TrainingContext, cluster: Cluster = _SINGLE_WORKER) -> None:
        """Wrap a `context` that the caller has prepared. Several workers must have joined `cluster`."""
        self._context = context
        self.cluster = cluster
        self.task = context.task
        self.train = context.train
        self.val = context.val
        self.directory = context.directory
        self.job = context.state.job
        self.spec = context.state.model.spec
        self.progress = context.state.progress
        self.clock: Callable[[], float] = time.monotonic
        self.data_loader = self.task.create_data_loader(self.train, self.spec, self.job.recipe)
        if self.progress.planned_steps:
            self.data_loader.total_steps = self.progress.planned_steps

    @classmethod
    def start(
        cls,
        job: Job,
        out: PathLike | None = None,
        on_download: DownloadCallback | None = None,
        cluster: Cluster = _SINGLE_WORKER,
    ) -> Training:
        """Check `job` and its data, and create the run directory `out`, by default the next free logs/NNN."""
        context = _open_on_all_workers(
            cluster, lambda: _create_run(job, _to_path(out), on_download, cluster), job
        )
        return cls(context, cluster)

    @classmethod
    def resume(
        cls,
        out: PathLike | None = None,
        cluster: Cluster = _SINGLE_WORKER,
        *,
        data: PathLike | Sequence[PathLike] | None = None,
        val: PathLike | None = None,
        images: PathLike | None = None,
        classes: PathLike | None = None,
        precision: str | None = None,
    ) -> Training:
        """Load the run in `out`, by default the newest in logs/. The other paths locate moved data."""
        arguments = {"data": data, "val": val, "images": images, "classes": classes, "precision": precision}
        overrides = {name: value for name, value in arguments.items() if value}
        context = _open_on_all_workers(cluster, lambda: resume_run(_to_path(out), overrides, cluster))
        return cls(context, cluster)

    @property
    def total_steps(self) -> int:
        """The length of the run. Under a time limit, it is an estimate that changes as the run proceeds."""
        return self.data_loader.total_steps

    @property
    def best_row(self) -> LogRow | None:
        """The row of the log that best.keras belongs to."""
        return _find_best_row(self.task, self.progress.history)

    def run(self) -> Path:
        """Train to the end, and return the path of the best model."""
        for _ in self.steps():
            pass
        return self.directory.best_path

    def steps(self) -> Generator[LogRow | None]:
        """Train to the end. After each step, yield the log's new row, or None if there is none.

        Ctrl-C, or closing the generator, saves a checkpoint.
        """
        cluster = self.cluster
        with self.directory.lock() if cluster.is_chief else nullcontext():
            yield from self._set_up_loop().run()
        cluster.leave()
        if cluster.is_chief and self.directory.best_path.exists():
            # The GPUs of several workers cannot be used once the other workers have left.
            gpu_num = min(1, cluster.gpu_num) if cluster.workers == 1 else 0
            with skip_if_file_is_open():
                self.task.write_report(self.directory, self.val, gpu_num)

    def _set_up_loop(self) -> TrainingLoop:
        """Write the run's initial files, and build the network on every worker."""
        schedule = Schedule(  # first, since the setup counts toward a time limit
            self.job.recipe,
            self.progress,
            steps_per_epoch=self.data_loader.steps_per_epoch,
            total_steps=self.total_steps,
            max_validations=self.task.max_validations,
            validation_image_count=len(self.val),
            clock=self.clock,
        )
        from yolo3.training.train_step import TrainStep  # imports Keras

        run_logger = RunLogger(self.directory.path, self.task.metric_titles, self.job.tensorboard)
        if self.cluster.is_chief:
            with skip_if_file_is_open():
                self.task.write_validation_data(self.val, self.directory)
            run_logger.write_sample_batch(self.data_loader)
            run_logger.write_history(self.progress.history)

        state = self._context.state
        loss = self.task.create_loss(self.spec, self.job.recipe, self.data_loader.canvas_hw)
        keras_step = self.cluster.run_synchronized(
            lambda: TrainStep(state, loss, self.total_steps, self.cluster)
        )
        # Free the initial arrays, which Keras has copied.
        state.model = Model(self.spec, {})
        state.optimizer_state = []
        return TrainingLoop(self._context, self.cluster, self.data_loader, keras_step, schedule, run_logger)


def _create_run(
    job: Job, path: Path | None, on_download: DownloadCallback | None, cluster: Cluster
) -> TrainingContext:
    """Read the data and the initial model of `job`. The run directory is created last, after every check."""
    if path:
        require_unused_directory(path)
    cluster.check_batch_size(job.recipe.batch)
    job, task = resolve_task(job)
    train, val = task.read_data(job)
    job = replace(job, model=job.model or task.get_default_model(cluster.gpu_num))
    job, model = task.create_model(job, train, on_download)
    job = replace(job, precision=resolve_training_precision(job.precision, cluster.gpu_num))
    fingerprint = task.compute_fingerprint(train, val)
    directory = RunDirectory.create(path, job, fingerprint)
    return TrainingContext(task, train, val, TrainingState(job, fingerprint, model), directory)


def _open_on_all_workers(
    cluster: Cluster, open_on_chief: Callable[[], TrainingContext], local_job: Job | None = None
) -> TrainingContext:
    """Join `cluster`, call `open_on_chief` on the chief, and send its state to the other workers."""
    cluster.join()
    if cluster.workers == 1:
        return open_on_chief()
    context = cluster.run_synchronized(lambda: open_on_chief() if cluster.is_chief else None)
    content = cluster.broadcast_bytes(context.state.to_bytes() if context else b"")
    return cluster.run_synchronized(
        lambda: context or _open_on_other_worker(TrainingState.from_bytes(content), local_job)
    )


def _open_on_other_worker(state: TrainingState, local_job: Job | None) -> TrainingContext:
    """Read the data for the chief's `state`: at the paths of `local_job`, else at the chief's paths."""
    job, task = resolve_task(state.job)
    if local_job:
        job = replace(local_job, recipe=job.recipe)
    train, val = task.read_data(job)
    if task.compute_fingerprint(train, val) != state.data_fingerprint:
        raise Yolo3Error(f"{train.source}: differs from the data of worker 0")
    return TrainingContext(task, train, val, state, RunDirectory(Path("(on worker 0)")))


def _find_best_row(task: Task[Any], history: list[LogRow]) -> LogRow | None:
    """Return the latest row of `history` with the highest value of the task's first metric."""
    metric = next(iter(task.metric_titles))
    return max(reversed(history), key=lambda row: row[metric], default=None)


def _to_path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser() if path else None
