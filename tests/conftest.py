import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import squares
from tests.support.commands import ROOT, run_cli

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow tests")
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped, which --no-skips forbids: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Keep every test from using the developer's cache or display."""
    os.environ["YOLO3_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("DISPLAY", None)


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """Return the directory of published weights, images and recorded outputs, outside the repository."""
    data = ROOT.parent / "shared/data"
    if not data.is_dir():
        pytest.skip("needs ../shared")
    return data


@pytest.fixture(scope="session")
def square_weights(tmp_path_factory):
    return squares.write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def yolo(square_weights):
    from yolo3 import YOLO

    return YOLO(square_weights)


@pytest.fixture
def detect(square_weights, yolo, capfd):
    """Return a function that runs `yolo3 detect` in this process, with the square detector."""
    return lambda *arguments: run_cli(capfd, "detect", *arguments, "--model", square_weights)


@pytest.fixture
def detected_images(monkeypatch):
    """Return a list that collects the images that any detector in this process runs on."""
    from yolo3 import YOLO

    images = []
    predict_batch = YOLO._predict_batch

    def record_and_predict(yolo, batch, *arguments, **options):
        images.extend(batch)
        return predict_batch(yolo, batch, *arguments, **options)

    monkeypatch.setattr(YOLO, "_predict_batch", record_and_predict)
    return images


@pytest.fixture
def mock_latency(monkeypatch):
    """Make the latency in shrink proportional to the parameter count, and 10 ms for the teacher."""
    from yolo3.shrink.latency import Latency, LatencyBenchmark

    def measure_latency(benchmark, student):
        teacher_count = benchmark._teacher_detector.model.spec.architecture.parameter_count
        return Latency(10, 10 * student.architecture.parameter_count / teacher_count)

    monkeypatch.setattr(LatencyBenchmark, "measure_latency", measure_latency)
