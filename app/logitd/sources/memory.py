"""Loads a table into memory if it fits in the memory budget of one fit."""

import sys
from collections.abc import Sequence

from logitd import limits
from logitd.partitions import InMemoryPartitions
from logitd.resources import compute_memory_bytes
from logitd.settings import Settings
from logitd.sources.lazy import Reader
from logitd.tables.table import Table

TABLE_COPIES_PER_FIT = 6  # includes a safety margin


def compute_memory_budget(settings: Settings) -> float:
    """Return the size in bytes of the largest table that is loaded into memory."""
    if settings.table_memory_mb:
        return settings.table_memory_mb * limits.MB
    return compute_memory_bytes() / (TABLE_COPIES_PER_FIT * settings.max_fits)


def load_within_budget(readers: Sequence[Reader[Table]], budget_bytes: float) -> InMemoryPartitions[Table] | None:
    """Return all partitions of `readers`, or None as soon as they exceed `budget_bytes`."""
    tables = []
    used_bytes = 0
    for reader in readers:
        for table in reader():
            # Encoding makes a float64 of every cell, and adds a few values for each row.
            encoded_bytes = 8 * len(table) * (len(table.column_names) + 3)
            used_bytes += max(sys.getsizeof(table), encoded_bytes)
            if used_bytes > budget_bytes:
                return None
            table.shrink_number_columns()
            tables.append(table)
    return InMemoryPartitions(tables)
