"""Data-parallel training: the devices and workers of a run, and the collectives that keep them in step."""

import atexit
import json
import os
import re
import socket
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock, Timeout

from yolo3._util.cache import ensure_writable_cache
from yolo3.errors import InvalidOptionError, Yolo3Error, describe_error
from yolo3.runtime import cuda, devices
from yolo3.runtime.workarounds import exit_without_jax_shutdown

_MAX_ERROR_BYTES = 4096  # an all-gather needs one length on all workers
_FIRST_SLURM_PORT = 61_440  # above Linux's ephemeral ports


class WorkerLostError(Yolo3Error):
    """A worker died, stopped sending heartbeats, or did not join within `join_timeout` seconds."""

    def __init__(self, join_timeout: int) -> None:
        super().__init__(
            f"a worker was lost, or did not join within {join_timeout} s. To continue from the last "
            "checkpoint, start again with `resume`; the number of workers may differ."
        )


@dataclass(frozen=True)
class Cluster:
    """The workers of a run. They are not among its settings, so it can resume on another cluster."""

    gpu_num: int = 1  # for each worker; 0 selects the CPU
    coordinator: str | None = None  # host:port, on the worker of rank 0
    workers: int = 1
    rank: int = 0
    _: KW_ONLY
    join_timeout: int = 300  # seconds to wait for all workers to start
    heartbeat_timeout: int = 30  # seconds without a heartbeat after which a worker is lost

    def __post_init__(self) -> None:
        if self.gpu_num < 0:
            raise InvalidOptionError("gpu_num", self.gpu_num, "0 or more")
        if self.workers < 1:
            raise InvalidOptionError("workers", self.workers, "1 or more")
        if not 0 <= self.rank < self.workers:
            raise InvalidOptionError("rank", self.rank, f"from 0 to {self.workers - 1}")
        if self.workers > 1 and not re.fullmatch(r"\S+:[1-9][0-9]{0,4}", self.coordinator or ""):
            raise InvalidOptionError("coordinator", self.coordinator, "HOST:PORT on the worker of rank 0")

    @classmethod
    def from_slurm(cls, gpu_num: int = 1, coordinator: str | None = None) -> Cluster:
        """Return the tasks of the `srun` that started this process, or a single worker outside SLURM."""
        worker_count = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
        if worker_count == 1:
            return cls(gpu_num)
        # The first node of "gpu[07-09,12],cpu1" is gpu07.
        first_node = re.sub(r"\[(\d+)[^]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).partition(",")[0]
        port = _FIRST_SLURM_PORT + int(os.environ["SLURM_JOB_ID"]) % 4096
        rank = int(os.environ["SLURM_PROCID"])
        return cls(gpu_num, coordinator or f"{first_node}:{port}", worker_count, rank)

    @property
    def is_chief(self) -> bool:
        """Whether this is the worker that validates and writes the run directory."""
        return self.rank == 0

    @property
    def local_device_count(self) -> int:
        return max(self.gpu_num, 1)

    @property
    def device_count(self) -> int:
        return self.workers * self.local_device_count

    def check_batch_size(self, batch_size: int) -> None:
        """Raise `InvalidOptionError` unless the device count divides `batch_size`."""
        if batch_size % self.device_count:
            next_multiple = batch_size + -batch_size % self.device_count
            expected = (
                f"divisible by the {self.device_count} devices; a new run can use `batch={next_multiple}`"
            )
            raise InvalidOptionError("batch", batch_size, expected)

    def get_batch_indices(self, batch_size: int) -> range:
        """Return the indices of this worker's examples in a global batch of `batch_size`."""
        self.check_batch_size(batch_size)
        local_size = batch_size // self.workers
        return range(self.rank * local_size, (self.rank + 1) * local_size)

    def create_distribution(self) -> Any:
        """Return the Keras distribution over all devices, or None for a single device."""
        return devices.create_data_parallel(self.gpu_num) if self.device_count > 1 else None

    def join(self) -> None:
        """Wait for all workers, and check their devices. Call this before anything else uses JAX."""
        if self.workers > 1:
            self._check_coordinator_address()
            devices.select_jax_backend()
            import yolo3.runtime.backend  # noqa: F401  # isort: skip  (imports JAX without its start-up logs)
            import jax

            jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
            jax.distributed.initialize(
                self.coordinator,
                self.workers,
                self.rank,
                self.claim_gpus(),
                cluster_detection_method="deactivate",
                coordinator_bind_address=self.coordinator,  # by default, it listens on every interface
                initialization_timeout=self.join_timeout,
                heartbeat_timeout_seconds=self.heartbeat_timeout,
            )
            atexit.register(exit_without_jax_shutdown)
        self.run_synchronized(self.create_distribution)

    def leave(self) -> None:
        """Wait until all workers have finished the run, after which they can exit normally."""
        self.run_synchronized(lambda: None)
        atexit.unregister(exit_without_jax_shutdown)

    def claim_gpus(self) -> list[int] | None:
        """Lock the next free `gpu_num` GPUs until this process exits, and return their indices.

        Return None if this worker needs no GPU or all visible ones, as when SLURM has assigned them.
        """
        if not self.gpu_num:
            return None
        gpu_count = cuda.count_gpus()
        if gpu_count <= self.gpu_num:
            return None
        group = ascii((socket.gethostname(), self.coordinator, os.environ.get("CUDA_VISIBLE_DEVICES")))
        group_id = xxhash.xxh3_64_hexdigest(group.encode())
        for first_index in range(0, gpu_count - self.gpu_num + 1, self.gpu_num):
            lock = FileLock(ensure_writable_cache("gpus") / f"{group_id}-{first_index}")
            try:
                lock.acquire(timeout=0)
            except Timeout:
                continue
            atexit.register(lock.release)
            return list(range(first_index, first_index + self.gpu_num))
        raise Yolo3Error(
            f"this machine's {gpu_count} GPUs are too few for its workers to have {self.gpu_num} each"
        )

    def run_synchronized[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` and wait for the other workers. If it fails on any of them, all raise its error."""
        if self.workers == 1:
            return function()
        from jax.experimental.multihost_utils import process_allgather

        local_message = ""
        try:
            result = function()
        except Yolo3Error as error:
            local_message = f"worker {self.rank}: {error}"
        padded_message = os.fsencode(local_message)[:_MAX_ERROR_BYTES].ljust(_MAX_ERROR_BYTES)
        for row in self._run_collective(process_allgather, padded_message):
            if message := os.fsdecode(row.tobytes()).strip():
                atexit.unregister(exit_without_jax_shutdown)  # all workers exit together
                raise Yolo3Error(message)
        return result

    def broadcast_bytes(self, content: bytes) -> bytes:
        """Return the chief's `content` on every worker."""
        from jax.experimental.multihost_utils import broadcast_one_to_all

        length = int.from_bytes(
            self._run_collective(broadcast_one_to_all, len(content).to_bytes(8)).tobytes()
        )
        buffer = content if self.is_chief else bytes(length)
        return self._run_collective(broadcast_one_to_all, buffer).tobytes()

    def broadcast_integers(self, values: tuple[int, ...]) -> tuple[int, ...]:
        """Return the chief's `values` on every worker."""
        if self.workers == 1:
            return values
        return tuple(json.loads(self.broadcast_bytes(json.dumps(values).encode())))

    def _run_collective(self, collective: Callable[[np.ndarray], Any], content: bytes) -> np.ndarray:
        try:
            return np.asarray(collective(np.frombuffer(content, np.uint8)), np.uint8)
        except (RuntimeError, ValueError) as error:
            raise WorkerLostError(self.join_timeout) from error

    def _check_coordinator_address(self) -> None:
        """Raise an error for an address that JAX cannot listen on, since JAX would crash."""
        host, _, port = str(self.coordinator).rpartition(":")
        try:
            family, *_, address = socket.getaddrinfo(host.strip("[]"), int(port))[0]
            if self.is_chief:
                socket.create_server(address, family=family).close()
        except (OSError, OverflowError, UnicodeError) as error:
            expected = f"an address that the worker of rank 0 can listen on ({describe_error(error)})"
            raise InvalidOptionError("coordinator", self.coordinator, expected) from None
