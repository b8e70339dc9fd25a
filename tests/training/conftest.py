import pytest

from tests.support.training import write_training_files


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Return a directory with 40 labeled images and two cfgs."""
    return write_training_files(tmp_path_factory.mktemp("scenes"))
