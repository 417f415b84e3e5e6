"""Progress reports of a running job."""

import math
import time
from collections.abc import Callable

MIN_WRITE_INTERVAL_SECONDS = 0.05
MAX_PROGRESS = 0.99  # a job is complete only when its model is committed
PASS_FRACTION = 0.03


class ProgressReporter:
    """Forwards progress to `write_progress`. The value never decreases, and writes are rate-limited."""

    def __init__(self, write_progress: Callable[[float], None]) -> None:
        self._write_progress = write_progress
        self._progress = 0.0
        self._last_write_time = -math.inf

    def report_progress(self, progress: float) -> None:
        self._progress = max(self._progress, min(progress, MAX_PROGRESS))
        now = time.monotonic()
        if now - self._last_write_time >= MIN_WRITE_INTERVAL_SECONDS:
            self._last_write_time = now
            self._write_progress(self._progress)

    def advance_progress(self) -> None:
        """Report one pass over a streamed table. The pass count is unknown, so add a fraction of what remains."""
        self.report_progress(self._progress + PASS_FRACTION * (1 - self._progress))
