"""run.py, which finds the required Python and maintains .venv. It installs a stand-in project here."""

import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from tests.support.commands import ROOT, run_subprocess

REQUIRED_VERSION = (ROOT / ".python-version").read_text().strip()
OTHER_VERSION = "3.99"

# It logs its arguments, reports a version, and creates environments by copying itself.
FAKE_PYTHON = """#!/bin/sh
echo "$0 $*" >> {log_path}
case "$*" in
    *" -c "*) echo {version} ;;
    *"-m venv --clear "*)
        for directory; do :; done
        /bin/rm -rf "$directory"; /bin/mkdir -p "$directory/bin"; /bin/cp "$0" "$directory/bin/python" ;;
    *"pip --version") echo pip ;;
    *"-m yolo3"*) echo {version} ;;
esac
"""


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path.absolute()


def write_python(path, version=OTHER_VERSION):
    log_path = shlex.quote(str(Path("calls.log").absolute()))
    return write_script(Path(path), FAKE_PYTHON.format(log_path=log_path, version=version))


def count_calls(arguments):
    return Path("calls.log").read_text().count(arguments)


def launch(clone="clone"):
    return run_subprocess(sys.executable, f"{clone}/run.py", "detect", PATH=Path("bin").absolute())


@pytest.fixture(autouse=True)
def clone():
    """A project that requires another Python than the one that runs the tests."""
    Path("clone").mkdir()
    shutil.copy(ROOT / "run.py", "clone")
    Path("clone/.python-version").write_text(f"{OTHER_VERSION}\n")
    Path("clone/pyproject.toml").write_text("")


@pytest.mark.parametrize("name", [f"python{OTHER_VERSION}", "python3", "python", "py"])
def test_finds_python_on_path(name):
    write_python(f"bin/{name}")
    assert launch()[:2] == (0, f"{OTHER_VERSION}\n")


def test_finds_python_through_uv_behind_broken_shim():
    write_script(Path(f"bin/python{OTHER_VERSION}"), "#!/bin/sh\nexit 127\n")
    write_script(Path("bin/uv"), f"#!/bin/sh\necho '{write_python('managed by uv/python')}'\n")
    assert launch()[:2] == (0, f"{OTHER_VERSION}\n")


@pytest.mark.parametrize("version", ["3.15", f"{OTHER_VERSION}t"])
def test_missing_python_is_one_line_and_keeps_venv(version):
    write_python("bin/python3", version)
    venv_python = write_python("clone/.venv/bin/python", version)
    result = launch()
    assert result.status == 1
    [line] = result.stderr.splitlines()
    assert f"uv python install {OTHER_VERSION}" in line
    assert venv_python.exists()


def test_rebuilds_venv_of_another_version():
    write_python("bin/python3")
    write_python("clone/.venv/bin/python", "3.11")
    Path("clone/.venv/stale").touch()
    assert launch()[:2] == (0, f"{OTHER_VERSION}\n")
    assert not Path("clone/.venv/stale").exists()


def test_rebuild_keeps_target_of_linked_venv():
    write_python("bin/python3")
    shared_python = write_python("shared/bin/python", "3.11")
    Path("clone/.venv").symlink_to(Path("shared").absolute())
    content = shared_python.read_text()
    assert launch()[:2] == (0, f"{OTHER_VERSION}\n")
    assert shared_python.read_text() == content


def test_installs_again_only_after_project_changes_or_moves():
    write_python("bin/python3")
    launch()
    launch()
    assert count_calls("pip install") == 1
    Path("clone/pyproject.toml").write_text("# changed")
    launch()
    assert count_calls("pip install") == 2
    Path("clone").rename("moved")
    launch("moved")
    assert (count_calls("pip install"), count_calls("-m venv")) == (3, 1)


def test_project_files_require_one_python_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = [f"3.{minor}" for minor in range(30)]
    assert list(SpecifierSet(project["requires-python"]).filter(versions)) == [REQUIRED_VERSION]
    assert f"FROM python:{REQUIRED_VERSION}-slim\n" in (ROOT / "Dockerfile").read_text()
