"""Runs a native decoder in a subprocess whose memory and CPU time are proportional to the size of its file.

These decoders allocate whatever a file declares, and abort the process if they cannot. The subprocess imports this
module and the decoder's, so neither may import polars.
"""

import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from logitd import limits

# Rust aborts when an allocation fails, and the kernel kills a process at its CPU limit.
LIMIT_EXIT_CODES = (-signal.SIGABRT, -signal.SIGKILL)
# Those of PyO3, calamine and ReadStat, none of which has an exception class for it.
ALLOCATION_FAILURE_MESSAGES = ("pointer is null", "Cell limit exceeded", "Unable to allocate")


class DecoderError(Exception):
    """The decoder raised an exception or crashed."""


class DecoderLimitError(Exception):
    """The decoder exceeded its `DecoderLimits`, which the message states."""


class DecoderLimits(NamedTuple):
    memory_bytes: int
    cpu_seconds: int

    def __str__(self) -> str:
        return f"{self.memory_bytes // limits.MB:,} MB of memory or {self.cpu_seconds:,} seconds"


def run_decoder[**P, T](
    file_size: int, decode: Callable[P, Iterator[T]], *args: P.args, **kwargs: P.kwargs
) -> Generator[T]:
    """Yield the items of `decode(*args, **kwargs)`. Closing the generator kills the subprocess."""
    memory_bytes = limits.DECODER_BASE_BYTES + limits.DECODER_MEMORY_RATIO * file_size
    cpu_seconds = limits.DECODER_BASE_SECONDS + limits.DECODER_SECONDS_PER_MB * file_size // limits.MB
    decoder_limits = DecoderLimits(min(memory_bytes, limits.MAX_DECOMPRESSED_BYTES), cpu_seconds)
    command = [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve_request()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    # A decoder's message on stderr may quote a cell.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    ) as process:
        assert process.stdin and process.stdout
        try:
            with process.stdin:
                pickle.dump((decoder_limits, decode, args, kwargs), process.stdin)
            while process.stdout.read(1):
                item = pickle.load(process.stdout)
                if isinstance(item, DecoderError):
                    raise item
                yield item
            process.wait()
        except EOFError, pickle.UnpicklingError, BrokenPipeError:
            process.wait()
        finally:
            process.kill()
    if process.returncode in LIMIT_EXIT_CODES:
        raise DecoderLimitError(str(decoder_limits))
    if process.returncode:
        raise DecoderError(f"the decoder exited with status {process.returncode}")


def serve_request() -> None:
    """Run the decoder that `run_decoder` writes to stdin, and write its items to stdout."""
    decoder_limits, decode, args, kwargs = pickle.load(sys.stdin.buffer)
    _apply_limits(decoder_limits)
    gc.disable()  # rows are millions of objects, none of them in a cycle
    try:
        for item in decode(*args, **kwargs):
            _write_item(item)
            del item  # two items must not count toward the limit together
    except BaseException as error:  # a Rust panic is not an Exception
        if _is_allocation_failure(error):
            os.abort()
        _write_item(DecoderError(str(error)))


def _write_item(item: Any) -> None:
    sys.stdout.buffer.write(b"\1")  # an item follows
    pickle.dump(item, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _is_allocation_failure(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(message in str(error) for message in ALLOCATION_FAILURE_MESSAGES)


def _apply_limits(decoder_limits: DecoderLimits) -> None:
    _lower_limit(resource.RLIMIT_CORE, 0)
    _lower_limit(resource.RLIMIT_CPU, decoder_limits.cpu_seconds)
    if sys.platform == "linux":  # macOS does not enforce memory limits
        mapped_page_count = int(Path("/proc/self/statm").read_text().split()[0])
        _lower_limit(resource.RLIMIT_AS, mapped_page_count * resource.getpagesize() + decoder_limits.memory_bytes)


def _lower_limit(resource_id: int, limit: int) -> None:
    current_limit, _ = resource.getrlimit(resource_id)
    if current_limit == resource.RLIM_INFINITY or limit < current_limit:
        resource.setrlimit(resource_id, (limit, limit))
