"""Measures the time and the passes over the table that each stage of a job takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from logitd.partitions import Partitions


class StageTimer:
    def __init__(self, tables: Partitions[Any], start_time: float | None = None) -> None:
        """`start_time`, from `time.perf_counter`, lets the first stage include the opening of `tables`."""
        self._tables = tables
        self._last_time = start_time or time.perf_counter()
        self.seconds: dict[str, float] = {}
        self.pass_counts: dict[str, int] = {}  # empty for a table in memory

    @contextmanager
    def measure_stage(self, stage: str) -> Iterator[None]:
        """Add the time since the previous stage ended, and the passes of the `with` block, to `stage`."""
        previous_pass_count = self._tables.pass_count
        yield
        now = time.perf_counter()
        self.seconds[stage] = round(self.seconds.get(stage, 0) + now - self._last_time, 5)
        self._last_time = now
        if previous_pass_count is not None:
            pass_count = (self._tables.pass_count or 0) - previous_pass_count
            self.pass_counts[stage] = self.pass_counts.get(stage, 0) + pass_count
