"""Cores and memory follow cgroup limits and the number of serving processes. The cgroup files are fixtures."""

import os

import psutil
import pytest

from logitd.limits import MB
from logitd.resources import PROCESS_COUNT_VARIABLE, compute_core_count, compute_memory_bytes
from tests.server import Server, wait_until

CPU_COUNT = 64
UNLIMITED_V1_BYTES = 2**63 - 4096


@pytest.fixture(autouse=True)
def simulate_large_machine(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: CPU_COUNT)
    monkeypatch.delenv(PROCESS_COUNT_VARIABLE, raising=False)


def write_files(directory, content_by_path):
    for relative_path, content in content_by_path.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")


def write_nested_v2_cgroup(directory):
    files = {
        "cgroup": "0::/pods/pod/container",
        "mountinfo": f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:2 / {directory}/fs rw shared:4 - cgroup2 cgroup2 rw",
        "fs/pods/cpu.max": "3200000 100000",
        "fs/pods/memory.max": 300 * MB,
        "fs/pods/pod/cpu.max": "275000 50000",
        "fs/pods/pod/memory.max": 400 * MB,
        "fs/pods/pod/container/cpu.max": "max 100000",
        "fs/pods/pod/container/memory.max": "max",
        "fs/pods/other/cpu.max": "100000 100000",
        "fs/pods/other/memory.max": MB,
    }
    write_files(directory, files)


def test_smallest_limit_among_ancestor_cgroups_applies(tmp_path):
    write_nested_v2_cgroup(tmp_path)
    assert (compute_core_count(tmp_path), compute_memory_bytes(tmp_path)) == (6, 300 * MB)


def test_v1_limits_apply_in_a_container_that_mounts_only_its_subtree(tmp_path):
    files = {
        "cgroup": "4:memory:/docker/abc/service\n2:cpu,cpuacct:/docker/abc/service\n1:cpuset:/\n0::/",
        "mountinfo": f"2 1 0:2 /docker/abc {tmp_path}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        f"3 1 0:3 /docker/abc {tmp_path}/memory rw - cgroup cgroup rw,memory",
        "cpu/cpu.cfs_quota_us": 50_000,
        "cpu/cpu.cfs_period_us": 100_000,
        "cpu/service/cpu.cfs_quota_us": -1,
        "cpu/service/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": UNLIMITED_V1_BYTES,
        "memory/service/memory.limit_in_bytes": 200 * MB,
    }
    write_files(tmp_path, files)
    assert (compute_core_count(tmp_path), compute_memory_bytes(tmp_path)) == (1, 200 * MB)


def test_machine_limits_apply_without_cgroups(tmp_path):
    assert (compute_core_count(tmp_path), compute_memory_bytes(tmp_path)) == (CPU_COUNT, psutil.virtual_memory().total)


def test_serving_processes_share_the_limits(tmp_path, monkeypatch):
    write_nested_v2_cgroup(tmp_path)
    monkeypatch.setenv(PROCESS_COUNT_VARIABLE, "4")
    assert (compute_core_count(tmp_path), compute_memory_bytes(tmp_path)) == (2, 75 * MB)


def test_workers_flag_reaches_the_worker_processes(tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)
    monkeypatch.setenv(PROCESS_COUNT_VARIABLE, "2")
    expected_thread_count = compute_core_count()
    with Server(tmp_path, "--workers", "2", WEB_CONCURRENCY=1) as server:
        parent = psutil.Process(server.process.pid)
        forkservers = wait_until(lambda: [process for child in parent.children() for process in child.children()])
        environment = wait_until(lambda: "forkserver" in str(forkservers[0].cmdline()) and forkservers[0].environ())
    assert environment[PROCESS_COUNT_VARIABLE] == "2"
    assert environment["POLARS_MAX_THREADS"] == str(expected_thread_count)
