"""The cores and memory of one serving process and its workers: an equal share of what the whole server may use."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS_COUNT_VARIABLE = "WEB_CONCURRENCY"  # uvicorn and gunicorn also take their process count from it
PROC_DIRECTORY = Path("/proc/self")
REUSED_BUFFER_BYTES = 30 << 20  # glibc's maximum is 32 MiB


def compute_core_count(proc_directory: Path = PROC_DIRECTORY) -> int:
    """Return this process's share of the CPU affinity or of the smallest cgroup CPU quota, rounded up."""
    core_limits: list[float] = [os.process_cpu_count() or 1]
    for directory in _iter_cgroup_directories("cpu", proc_directory):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match _read_limit_values(directory, file_names):
                case [quota, period]:
                    core_limits.append(quota / period)
    return math.ceil(min(core_limits) / _get_process_count())


def compute_memory_bytes(proc_directory: Path = PROC_DIRECTORY) -> int:
    """Return this process's share of the physical memory or of the smallest cgroup limit, at most its rlimits."""
    shared_limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _iter_cgroup_directories("memory", proc_directory):
        for file_name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            shared_limits += _read_limit_values(directory, [file_name])
    process_limits = [min(shared_limits) // _get_process_count()]
    for resource_id in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        soft_limit, _ = resource.getrlimit(resource_id)
        if soft_limit > 0:
            process_limits.append(soft_limit)
    return min(process_limits)


def _get_process_count() -> int:
    return max(int(os.environ.get(PROCESS_COUNT_VARIABLE) or 1), 1)


def _read_limit_values(directory: Path, file_names: list[str]) -> list[int]:
    """Return the integers in the files, or none if there is no limit: a file is absent, or contains "max" or -1."""
    with suppress(OSError):
        words = [word for name in file_names for word in (directory / name).read_text().split()]
        if all(word.isdigit() for word in words):
            return [int(word) for word in words]
    return []


def _iter_cgroup_directories(controller: str, proc_directory: Path) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its visible ancestors, for cgroup v1 and v2."""
    try:
        cgroup_lines = (proc_directory / "cgroup").read_text(errors="replace").splitlines()
        mount_lines = (proc_directory / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:  # not Linux
        return
    cgroup_paths = {}  # by file system type
    for line in cgroup_lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)

    for line in mount_lines:
        mount_fields, _, file_system_fields = line.partition(" - ")
        mount_root, mount_point = mount_fields.split()[3:5]
        cgroup_path = cgroup_paths.get(file_system_fields.partition(" ")[0])
        if cgroup_path is None:
            continue
        # A container may mount only its own subtree. The mount of another v1 controller has no matching files.
        for ancestor in (cgroup_path, *cgroup_path.parents):
            if ancestor.is_relative_to(mount_root):
                yield Path(mount_point, ancestor.relative_to(mount_root))


def enable_buffer_reuse() -> None:
    """Make glibc keep freed buffers of up to REUSED_BUFFER_BYTES, whose pages each request would fault in again.

    Its threshold for returning a buffer to the system rises to the largest size that it has returned.
    """
    bytes(REUSED_BUFFER_BYTES)
