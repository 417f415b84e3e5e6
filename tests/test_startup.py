"""A server loads its kernels before it accepts connections."""

import os
import signal
from pathlib import Path

import pytest

from tests.server import Server, wait_until
from tests.tables import make_table

# Numba prints a line for each function that it loads from its cache, and the bytecode of each that it compiles.
NUMBA_TRACING = {"NUMBA_DEBUG_CACHE": 1, "NUMBA_DUMP_BYTECODE": 1, "PYTHONUNBUFFERED": 1}
OPTION_SETS = [
    {},
    {"l2": 0, "ignore": "c1"},
    {"l1": 1},
    {"solver": "sgd"},
    {"solver": "gradient"},
    {"missing": "regression"},
]


def list_library_output(server):
    return [line for line in server.log_path.read_text().splitlines() if not line.startswith("{")]


@pytest.mark.parametrize("class_count", [2, 3])
def test_fits_load_and_compile_no_kernel_after_startup(tmp_path, class_count):
    table = make_table(1500, 4, class_count, level_counts=[3, 40])
    with Server(tmp_path, **NUMBA_TRACING) as server:
        startup_output = list_library_output(server)
        for options in OPTION_SETS:
            server.post("/train", table, target="y", **options).raise_for_status()
        server.update(server.train(table, target="y"), table)
        assert any(line.startswith("[cache]") for line in startup_output)
        assert list_library_output(server) == startup_output


def test_server_trains_without_writable_cache_directory(tmp_path):
    regular_file = tmp_path / "file"
    regular_file.touch()
    cache_settings = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",  # excludes the default directories
        "NUMBA_CACHE_DIR": regular_file / "numba",
        "MPLCONFIGDIR": regular_file / "matplotlib",
    }
    with Server(tmp_path, **cache_settings) as server:
        assert server.train(make_table(100, 2), target="y")["training"]["rows"] == 100
        assert list_library_output(server) == []


def find_fork_server_id(server):
    process_id = server.process.pid
    for child_id in Path(f"/proc/{process_id}/task/{process_id}/children").read_text().split():
        if b"forkserver" in Path(f"/proc/{child_id}/cmdline").read_bytes():
            return int(child_id)
    return None


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="requires Linux's list of child processes")
def test_server_starts_and_deletes_marker_if_fork_server_dies_while_compiling(tmp_path):
    server = Server(tmp_path, NUMBA_CACHE_DIR=tmp_path / "numba", TMPDIR=tmp_path)
    wait_until(lambda: "Waiting for application startup" in server.log_path.read_text())
    marker_paths = list(tmp_path.glob("logitd-*"))
    os.kill(find_fork_server_id(server), signal.SIGKILL)
    with server:
        assert [path.exists() for path in marker_paths] == [False]
