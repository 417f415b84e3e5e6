"""The main loop of a worker process."""

import gc
import importlib
import multiprocessing
import os
import resource
import signal
import sys
import threading
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from threadpoolctl import threadpool_limits

from logitd import limits, logs
from logitd.codes import ErrorCode
from logitd.errors import LogitdError, ServiceUnavailableError, build_storage_error
from logitd.resources import enable_buffer_reuse
from logitd.settings import Settings

HANDLERS_MODULE = "logitd.jobs.handlers"  # imported by name, so that the server can import this module without it
MAX_RETAINED_BYTES = 400 * limits.MB  # a worker whose peak grows by more is replaced, which releases its memory
GC_THRESHOLD = 50_000  # a batch allocates thousands of short-lived objects, none of them in a cycle
NICENESS = 10  # predictions in the serving process have priority


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    value: Any
    error: LogitdError | None
    exceeds_memory_limit: bool


def run_worker(connection: Connection, settings: Settings) -> None:
    """Receive tasks on `connection` and send a `TaskResult` for each, until the server closes it."""
    _configure_process()
    handlers = importlib.import_module(HANDLERS_MODULE).HANDLERS
    # The thread limit and the freeze cover only what is already loaded, so they follow the import.
    threadpool_limits(1)  # row blocks already run in parallel, one on each core
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    max_peak_bytes = _get_peak_memory_bytes() + MAX_RETAINED_BYTES
    while True:
        try:
            task = connection.recv()
        except EOFError:
            return
        value = None
        error = None
        try:
            value = handlers[type(task)](task, settings)
        except BaseException as exception:  # a polars panic is not an Exception
            error = _convert_exception(exception)
        exceeds_memory_limit = _get_peak_memory_bytes() > max_peak_bytes
        connection.send(TaskResult(value=value, error=error, exceeds_memory_limit=exceeds_memory_limit))
        del task, value, error  # an idle worker must not retain a table


def _configure_process() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # only the server terminates its workers
        signal.signal(signal_number, signal.SIG_IGN)
    enable_buffer_reuse()
    os.nice(NICENESS)
    warnings.simplefilter("ignore")  # a library's warning may quote a row
    logs.configure_logging()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _get_peak_memory_bytes() -> int:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def _convert_exception(exception: BaseException) -> LogitdError:
    match exception:
        case LogitdError():
            return exception.with_traceback(None)
        case MemoryError():
            detail = "The worker ran out of memory. Give the service more memory, or send a smaller table."
            return ServiceUnavailableError(ErrorCode.OUT_OF_MEMORY, detail)
        case OSError():
            return build_storage_error(exception)
        case _:
            return logs.log_unexpected_error(exception)
