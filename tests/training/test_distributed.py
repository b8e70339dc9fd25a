"""Several devices and workers: virtual CPU devices, and real processes on loopback."""

import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.commands import (
    YOLO3,
    run_cli,
    run_subprocess,
    start_process,
    wait_for_process,
    wait_until,
)
from tests.support.training import (
    make_job,
    make_train_arguments,
    read_flat_weights,
    read_log,
    take_steps,
    write_training_files,
)
from yolo3 import YOLO
from yolo3.demo.files import create_small_cfg, write_scenes
from yolo3.errors import InvalidOptionError
from yolo3.training import Cluster, Training

# Sums in another order round differently, and Adam magnifies that where a gradient is near 0.
# The steps themselves change a weight by up to 0.007.
MAX_DIFFERENCE = 1e-3
MAX_MEAN_DIFFERENCE = 1e-5

# The train command with a short heartbeat timeout. It slows down after its first validation, at step 60,
# so that the test can stop a worker before the next.
SLOW_WORKER = """
import functools, sys, time
from yolo3.cli import main
from yolo3.training import distributed
from yolo3.training.schedule import Schedule

start_iteration = Schedule.start_iteration

def wait_and_start(schedule):
    if schedule._progress.step >= 60:
        time.sleep(0.5)
    start_iteration(schedule)

Schedule.start_iteration = wait_and_start
distributed.Cluster = functools.partial(distributed.Cluster, heartbeat_timeout=10)
sys.exit(main())
"""


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Return training files whose epoch has 2 steps."""
    directory = write_training_files(tmp_path_factory.mktemp("scenes"), image_count=18)
    (directory / "small.cfg").write_text(create_small_cfg(size=64))
    return directory


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_workers(*arguments, port=None, program=YOLO3, use_slurm=False):
    """Start two workers, in the directories 0 and 1, as on two machines without a shared disk."""
    port = port or find_free_port()
    workers = []
    for rank in range(2):
        Path(str(rank)).mkdir(exist_ok=True)
        command = ["env", "-C", rank, *program, *arguments, "--coordinator", f"127.0.0.1:{port}"]
        if use_slurm:
            variables = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "a", "SLURM_JOB_ID": 1}
            workers.append(start_process(*command, SLURM_PROCID=rank, **variables))
        else:
            workers.append(start_process(*command, "--workers", 2, "--rank", rank))
    return workers


def read_listening_addresses(port):
    """Return the last 32 bits, as /proc/net writes them, of each address that listens on `port`."""
    lines = [line for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
    addresses = [columns[1] for columns in map(str.split, lines) if columns[3] == "0A"]
    return [address[-13:-5] for address in addresses if address.endswith(f":{port:04X}")]


@pytest.mark.slow
def test_two_devices_and_two_workers_match_one_device(data_directory):
    options = ["--precision", "f32", "--epochs", 3, "--set", "ignore_iou=0.5", "--set", "focus=0"]
    arguments = make_train_arguments(data_directory, *options, cfg_name="small.cfg")
    for count in (1, 2):
        command = [*YOLO3, *arguments, "--gpu_num", count, "--out", f"devices-{count}"]
        result = run_subprocess(*command, KERAS_BACKEND="jax", JAX_NUM_CPU_DEVICES=count)
        assert result.status == 0, result.stderr
    for result in map(wait_for_process, start_workers(*arguments, use_slurm=True)):
        assert result.status == 0, result.stderr

    expected = read_flat_weights("devices-1/last.keras")
    for run in ("devices-2", "0/logs/001"):
        differences = np.abs(read_flat_weights(f"{run}/last.keras") - expected)
        print(f"Difference of {run}: {differences.max():.2g} at most, {differences.mean():.2g} on average")
        assert differences.max() < MAX_DIFFERENCE
        assert differences.mean() < MAX_MEAN_DIFFERENCE
    assert not list(Path("1").iterdir())  # only the chief writes
    assert len(YOLO("0/logs/001/best.keras", score=0.001).detect(data_directory / "train/0000.jpg")) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lost_rank", "signal_number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGSTOP)]
)
def test_lost_worker_ends_run_and_fewer_workers_resume_it(data_directory, capfd, lost_rank, signal_number):
    port = find_free_port()
    arguments = make_train_arguments(data_directory, "--epochs", 60)
    workers = start_workers(*arguments, port=port, program=[sys.executable, "-c", SLOW_WORKER])
    try:
        log_path = Path("0/logs/001/log.csv")
        wait_until(lambda: log_path.exists() or any(w.poll() is not None for w in workers), timeout=300)
        assert log_path.exists(), [wait_for_process(worker).stderr for worker in workers]
        assert read_listening_addresses(port) == ["0100007F"]  # 127.0.0.1, and no other interface
        workers[lost_rank].send_signal(signal_number)
        result = wait_for_process(workers[1 - lost_rank], timeout=120)
    finally:
        for worker in workers:
            worker.kill()
    wait_for_process(workers[lost_rank])
    assert result.status != 0, result.stderr
    assert "a worker was lost" in result.stderr.splitlines()[-1]

    if lost_rank == 0:
        result = run_cli(capfd, "train", "--resume", "--out", "0/logs/001")
        assert result.status == 0, result.stderr
        assert "from step 60" in result.stderr


@pytest.mark.slow
def test_two_workers_resume_run_of_one(data_directory):
    take_steps(Training.start(make_job(data_directory, epochs=3), "0/logs/001"), 3)
    chief, other_worker = map(wait_for_process, start_workers("train", "--resume"))
    assert chief.status == 0, chief.stderr
    assert other_worker.status == 0, other_worker.stderr
    assert "on 2 devices, from step 3" in chief.stderr
    [row] = read_log("0/logs/001")
    assert (row["epoch"], row["step"]) == ("3", "6")


@pytest.mark.slow
def test_error_on_one_worker_is_reported_by_all(data_directory):
    for rank in range(2):
        write_scenes(Path(str(rank)), "train", 6, np.random.default_rng(rank))
    workers = start_workers("train", "train.txt", "--model", data_directory / "tiny.cfg", "--from-scratch")
    for result in map(wait_for_process, workers):
        assert result.status == 1
        assert result.stderr.endswith("error: worker 1: train.txt: differs from the data of worker 0\n")


def test_cluster_outside_slurm_is_one_worker():
    assert Cluster.from_slurm(4) == Cluster(4)


def test_cluster_reads_slurm_variables(monkeypatch):
    variables = {
        "STEP_NUM_TASKS": "5",
        "PROCID": "3",
        "STEP_NODELIST": "gpu[07-09,12],cpu1",
        "JOB_ID": "4097",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert Cluster.from_slurm(4) == Cluster(4, "gpu07:61441", 5, 3)


def test_worker_gets_its_slice_of_the_batch():
    assert Cluster(4, "127.0.0.1:9", 5, 3).get_batch_indices(40) == range(24, 32)


def test_batch_size_must_be_divisible_by_device_count():
    with pytest.raises(InvalidOptionError, match="`batch=12`") as raised:
        Cluster(4).check_batch_size(10)
    assert (raised.value.name, raised.value.value) == ("batch", 10)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ("--workers 2", "--coordinator, --workers and --rank"),
        ("--coordinator 127.0.0.1:{port}", "--coordinator, --workers and --rank"),
        ("--workers 2 --rank 1", "--coordinator is None"),
        ("--workers 2 --rank 2 --coordinator 127.0.0.1:{port}", "--rank is 2"),
        ("--workers 2 --rank 0 --coordinator 127.0.0.1:{port}", "rank 0 can listen on"),
    ],
)
def test_invalid_cluster_creates_no_run_directory(data_directory, capfd, options, expected_text):
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = options.format(port=server.getsockname()[1]).split()
        result = run_cli(capfd, *make_train_arguments(data_directory, *options))
    assert result.status == 1, result.stderr
    assert expected_text in result.stderr
    assert list(Path().iterdir()) == []
