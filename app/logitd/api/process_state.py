"""The process-wide state that the service changes while it runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from logitd.jobs.fork_server import set_worker_environment
from logitd.jobs.worker import GC_THRESHOLD
from logitd.resources import enable_buffer_reuse


@contextmanager
def configure_process() -> Iterator[None]:
    """Tune this process for serving, and restore its previous state on exit."""
    enable_buffer_reuse()
    # The environment is for a fork server that replaces a dead one.
    with set_worker_environment(), threadpool_limits(1), _tune_garbage_collector():
        yield


@contextmanager
def _tune_garbage_collector() -> Iterator[None]:
    previous_thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
        gc.unfreeze()
