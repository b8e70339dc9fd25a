"""The number of usable cores, with the files that Linux shows inside and outside containers."""

import os
from pathlib import Path

import pytest

from yolo3._util import cgroups
from yolo3._util.threads import count_usable_cores

AFFINITY_CORE_COUNT = 8


@pytest.fixture(autouse=True)
def _fake_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "process_cpu_count", lambda: AFFINITY_CORE_COUNT)
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path / "proc")


def write_files(contents_by_path):
    for path, content in contents_by_path.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(f"{content}\n")


def format_mount(directory_name, file_system_type, mount_root="/"):
    mount_point = str(Path(directory_name).absolute()).replace(" ", r"\040")
    return f"30 25 0:26 {mount_root} {mount_point} rw,relatime shared:4 - {file_system_type} cgroup rw"


def test_without_cgroups_affinity_applies():
    assert count_usable_cores() == AFFINITY_CORE_COUNT


@pytest.mark.parametrize(
    ("cpu_max", "expected"),
    [("max 100000", 8), ("200000 100000", 2), ("75000 50000", 2), ("10000 100000", 1), ("6400000 100000", 8)],
)
def test_v2_quota_is_rounded_up_and_bounded_by_affinity(cpu_max, expected):
    write_files(
        {"proc/cgroup": "0::/", "proc/mountinfo": format_mount("a b", "cgroup2"), "a b/cpu.max": cpu_max}
    )
    assert count_usable_cores() == expected


def test_v2_smallest_quota_of_ancestors_applies():
    write_files(
        {
            "proc/cgroup": "0::/pods/pod:1/container",
            "proc/mountinfo": format_mount("v2", "cgroup2"),
            "v2/pods/cpu.max": "400000 100000",
            "v2/pods/pod:1/cpu.max": "300000 100000",
            "v2/pods/pod:1/container/cpu.max": "max 100000",
            "v2/pods/other/cpu.max": "100000 100000",
        }
    )
    assert count_usable_cores() == 3


@pytest.mark.parametrize(("quota", "expected"), [(-1, 8), (300000, 3)])
@pytest.mark.parametrize(("mount_root", "directory"), [("/", "cpu/docker/abc"), ("/docker/abc", "cpu")])
def test_v1_quota_applies_beside_unified_hierarchy(mount_root, directory, quota, expected):
    mounts = [
        format_mount("unified", "cgroup2"),
        format_mount("cpuset", "cgroup"),
        format_mount("cpu", "cgroup", mount_root),
    ]
    write_files(
        {
            "proc/cgroup": "4:cpu,cpuacct:/docker/abc\n3:cpuset:/other\n0::/",
            "proc/mountinfo": "\n".join(mounts),
            f"{directory}/cpu.cfs_quota_us": quota,
            f"{directory}/cpu.cfs_period_us": 100000,
        }
    )
    assert count_usable_cores() == expected


def test_mount_of_unrelated_cgroup_is_ignored():
    mount = format_mount("v2", "cgroup2", "/other")
    write_files({"proc/cgroup": "0::/own", "proc/mountinfo": mount, "v2/cpu.max": "100000 100000"})
    assert count_usable_cores() == AFFINITY_CORE_COUNT
