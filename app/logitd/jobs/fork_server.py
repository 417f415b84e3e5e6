"""The process from which workers are forked. It imports their libraries and compiles the kernels, once for them all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import forkserver
from pathlib import Path

from logitd.resources import compute_core_count

# Each child imports the main module of the program again, so the command line is preloaded too.
PRELOADED_MODULES = ["logitd.jobs.preload", "logitd.jobs.handlers", "logitd.cli"]
PLOT_MODULES = ["logitd.export.plots.render"]
MARKER_VARIABLE = "LOGITD_KERNELS_PENDING_PATH"


class ForkServer:
    """A process has one fork server, which `FORK_SERVER` represents."""

    _marker_path: Path | None = None  # the fork server deletes this file once it has loaded the kernels

    def start_process(self, *, preload_plots: bool = True) -> None:
        """Only the first call has an effect. It does not block, but the first fork waits for the imports."""
        if self._marker_path:
            return
        with tempfile.NamedTemporaryFile(prefix="logitd-", delete=False) as marker_file:
            self._marker_path = Path(marker_file.name)
        forkserver.set_forkserver_preload(PRELOADED_MODULES + PLOT_MODULES if preload_plots else PRELOADED_MODULES)
        with set_worker_environment(), _set_environment_variable(MARKER_VARIABLE, marker_file.name):
            forkserver.ensure_running()

    def is_loading_kernels(self) -> bool:
        """Remains true if the process died while it was loading them."""
        return self._marker_path is not None and self._marker_path.exists()

    def delete_marker(self) -> None:
        """A process that died while it was loading the kernels has not deleted it."""
        if self._marker_path:
            self._marker_path.unlink(missing_ok=True)


FORK_SERVER = ForkServer()


def report_kernels_loaded() -> None:
    """Called in the fork server, which inherits no pipe that it could write to."""
    if marker_path := os.environ.get(MARKER_VARIABLE):
        Path(marker_path).unlink(missing_ok=True)


@contextmanager
def set_worker_environment() -> Iterator[None]:
    """Set the variables that a fork server must inherit, and restore their previous values on exit."""
    polars_thread_count = os.environ.get("POLARS_MAX_THREADS", str(compute_core_count()))
    with (
        _set_environment_variable("PYTHONSAFEPATH", "1"),  # or it would import from the current directory
        _set_environment_variable("POLARS_MAX_THREADS", polars_thread_count),
    ):
        yield


@contextmanager
def _set_environment_variable(name: str, value: str) -> Iterator[None]:
    previous_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous_value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = previous_value
