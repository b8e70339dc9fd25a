"""The CPU quota that Linux control groups set for this process, as in `docker run --cpus`."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS_DIRECTORY = Path("/proc/self")


def read_cpu_quota() -> float:
    """Return the smallest quota of this process's cgroup and its ancestors, in cores, or infinity."""
    try:
        memberships = (PROCESS_DIRECTORY / "cgroup").read_text(errors="surrogateescape")
        mounts = (PROCESS_DIRECTORY / "mountinfo").read_text(errors="surrogateescape")
    except OSError:  # The system has no cgroups.
        return math.inf
    directories = _find_cgroup_directories(_parse_memberships(memberships), mounts)
    return min(map(_read_directory_quota, directories), default=math.inf)


def _parse_memberships(memberships: str) -> dict[str, PurePosixPath]:
    """Return the paths of the cgroups that can limit the CPU, by file system type."""
    cgroup_paths = {}
    for line in memberships.splitlines():
        hierarchy_id, controllers, path = line.split(":", 2)
        if hierarchy_id == "0":
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)
    return cgroup_paths


def _find_cgroup_directories(cgroup_paths: dict[str, PurePosixPath], mounts: str) -> Iterator[Path]:
    """Yield the directory of each cgroup in `cgroup_paths`, and those of its mounted ancestors."""
    for line in mounts.splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        cgroup_path = cgroup_paths.get(file_system_fields.partition(" ")[0])
        if cgroup_path is None:
            continue
        # A container may mount only its own subtree, whose path in the hierarchy is `mount_root`.
        mount_root, mount_point = map(_unescape_mount_field, mount_fields.split(" ")[3:5])
        if cgroup_path.is_relative_to(mount_root):
            relative_path = cgroup_path.relative_to(mount_root)
            for ancestor in (relative_path, *relative_path.parents):
                yield Path(mount_point, ancestor)


def _unescape_mount_field(field: str) -> str:
    """Decode the octal escapes that mountinfo uses for spaces and backslashes."""
    return field.replace(r"\040", " ").replace(r"\134", "\\")


def _read_directory_quota(directory: Path) -> float:
    """Return the quota of one cgroup in cores, or infinity if it has none."""
    try:
        if (directory / "cpu.max").exists():  # cgroup v2
            quota, period = (directory / "cpu.max").read_text().split()
        else:
            quota = (directory / "cpu.cfs_quota_us").read_text().strip()
            period = (directory / "cpu.cfs_period_us").read_text()
    except OSError:  # The CPU controller is not enabled for this cgroup.
        return math.inf
    return math.inf if quota in ("max", "-1") else int(quota) / int(period)
