"""A table, or one batch of its rows, before its cells are parsed as features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from logitd import limits
from logitd.arrays import Floats, Ints, Mask
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, quote_value
from logitd.tables.cells import normalize_column_name
from logitd.tables.column import Column

MAX_FOOTER_ROWS = 30
MIN_SHRINK_ROWS = 2000  # below this, the fixed cost for each column matters more than its memory


class TrailingRow(NamedTuple):
    """A row at the end of a text file, from its first ragged row on. It must be a note or a summary."""

    cells: Sequence[str]  # one for each column
    text: str
    error: InvalidInputError | None  # set if the row is ragged


@dataclass
class Table:
    frame: pl.DataFrame
    has_column_names: bool  # False if the names are the generated x1, x2, ...
    detected_format: dict[str, Any]  # everything that the reader detected; the batches of a file share it
    first_row_number: int = 1
    labels: pl.Series | None = None  # the target, if a JSON document has it under "labels"
    # Each distinct tuple of keys among JSON objects, with the index of the first row that has it.
    first_row_by_keys: dict[tuple[str, ...], int] = field(default_factory=dict)
    source_name: str = ""  # the file's name, if the input has several files
    missing_values: Sequence[str] = ()
    original_row_indices: Ints | None = None  # each row's index before `filter_rows`; None if no row was dropped
    dropped_row_count: int = 0  # less the rows that `repeat_rows` added
    trial_counts: Floats | None = None  # after `repeat_rows`: see BaseRowBlock.trial_counts
    outcome_column: str | None = None  # has the labels of `repeat_rows`, to which `missing_values` does not apply
    trailing_rows: Sequence[TrailingRow] = ()  # not in `frame`; empty after `read_batches`
    # The texts of the JSON floats in columns that mix them with strings. They have a decimal point in any locale.
    float_texts: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return self.frame.height

    def __sizeof__(self) -> int:
        return int(self.frame.estimated_size())

    @cached_property
    def column_names(self) -> list[str]:
        return self.frame.columns

    @property
    def partition_key(self) -> tuple[str, int]:
        """The key that identifies this batch among the partitions of the input."""
        return self.source_name, self.first_row_number

    @property
    def rows_read(self) -> int:
        """The row count before `filter_rows`."""
        return len(self) + self.dropped_row_count

    @cached_property
    def _series_by_normalized_name(self) -> dict[str, pl.Series]:
        normalized_names = map(normalize_column_name, self.column_names)
        return dict(zip(normalized_names, self.frame.get_columns(), strict=True))

    @cached_property
    def _column_cache(self) -> dict[str, Column]:
        # Not a field, so that `replace` starts with an empty cache.
        return {}

    def has_column(self, name: str) -> bool:
        return normalize_column_name(name) in self._series_by_normalized_name

    def get_column(self, name: str) -> Column:
        """Return the column with any variant of `name`. An absent column has only missing values."""
        if name not in self._column_cache:
            series = self._series_by_normalized_name.get(normalize_column_name(name))
            if series is None:
                series = pl.repeat(None, len(self), dtype=pl.String, eager=True)
            self._column_cache[name] = Column(series, () if name == self.outcome_column else self.missing_values)
        return self._column_cache[name]

    def shrink_number_columns(self) -> None:
        """Apply `Column.shrink_cells` in place, so that training does not keep two copies of a column."""
        # With `missing_values`, a column's cells differ from those in `frame`.
        if self.missing_values or len(self) < MIN_SHRINK_ROWS or not self.frame.width:
            return
        series_by_name = self._series_by_normalized_name
        for key, series in series_by_name.items():
            if series.dtype.is_integer() or (series.has_nulls() and series.dtype == pl.Float64):
                column = self.get_column(series.name)
                column.shrink_cells()
                series_by_name[key] = column.cells.alias(series.name)
        self.frame = pl.DataFrame(list(series_by_name.values()))

    def iter_slices(self, max_rows: int) -> Iterator[Table]:
        """Yield the rows in at least one table, with at most `max_rows` rows in each."""
        if len(self) <= max_rows:
            yield self
            return
        for start_index in range(0, len(self), max_rows):
            frame = self.frame.slice(start_index, max_rows)
            yield replace(self, frame=frame, first_row_number=self.first_row_number + start_index)

    def rename_columns(self, names: list[str]) -> Table:
        frame = self.frame.clone()
        frame.columns = names
        return replace(self, frame=frame)

    def set_missing_values(self, missing_values: Sequence[str]) -> Table:
        """Return a table whose columns also treat `missing_values` as missing."""
        return replace(self, missing_values=missing_values) if missing_values else self

    def attach_labels(self, name: str) -> Table:
        """Return a table with `labels`, if any, as its column `name`. They replace a column of that name."""
        if self.labels is None:
            return self
        label_key = normalize_column_name(name)
        other_columns = [series for key, series in self._series_by_normalized_name.items() if key != label_key]
        return replace(self, frame=pl.DataFrame([*other_columns, self.labels.alias(name)]), labels=None)

    def filter_rows(self, keep_mask: Mask) -> Table:
        """Return the rows that `keep_mask` selects. Error messages still give their original row numbers."""
        if keep_mask.all():
            return self
        row_indices: Ints = np.flatnonzero(keep_mask)
        if self.original_row_indices is not None:
            row_indices = self.original_row_indices[row_indices]
        return replace(
            self,
            frame=self.frame.filter(pl.Series(keep_mask)),
            original_row_indices=row_indices,
            dropped_row_count=self.rows_read - len(row_indices),
            trial_counts=None if self.trial_counts is None else self.trial_counts[keep_mask],
        )

    def repeat_rows(self, row_indices: Ints, labels: pl.Series, trial_counts: Floats) -> Table:
        """Return the rows at the nondecreasing `row_indices`, with one of `labels` and `trial_counts` for each.

        `labels` replaces the column of its name.
        """
        repeated_table = replace(
            self,
            frame=self.frame[row_indices],
            labels=labels,
            outcome_column=labels.name,
            original_row_indices=(
                row_indices if self.original_row_indices is None else self.original_row_indices[row_indices]
            ),
            dropped_row_count=self.rows_read - len(row_indices),
            trial_counts=trial_counts,
        )
        return repeated_table.attach_labels(labels.name)

    @cached_property
    def input_row_mask(self) -> Mask:
        """False for each row that repeats the one before it, after `repeat_rows`."""
        if self.trial_counts is None or self.original_row_indices is None:
            return np.ones(len(self), bool)
        return np.diff(self.original_row_indices, prepend=-1) > 0

    def drop_repeated_rows(self) -> Table:
        """Return each input row once, after `repeat_rows`."""
        return self if self.trial_counts is None else self.filter_rows(self.input_row_mask)

    def format_row_location(self, index: int) -> str:
        """Return the location of the row at `index` for an error message. Row 1 is the first row after the header."""
        original_index = index if self.original_row_indices is None else self.original_row_indices[index]
        location = f"row {self.first_row_number + int(original_index)}"
        return f"{location} of {quote_value(self.source_name)}" if self.source_name else location


def check_column_count(column_count: int) -> None:
    if column_count > limits.MAX_COLUMNS:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_COLUMNS,
            f"The table has {column_count:,} columns; the limit is {limits.MAX_COLUMNS:,}. Send fewer columns.",
        )


def check_cell_density(cell_count: int, value_count: int) -> None:
    """Reject a table of `cell_count` cells if its file contains too few of them, namely `value_count`."""
    if cell_count > max(limits.MAX_UNCHECKED_CELLS, limits.MAX_CELLS_PER_VALUE * value_count):
        raise LimitExceededError(
            ErrorCode.TOO_MANY_CELLS,
            f"The rows have {value_count:,} values, but so many distinct keys or columns that the table would have "
            f"over {limits.MAX_CELLS_PER_VALUE} cells for each value. Give the rows the same keys, and send an id "
            "as a value, not as a key.",
        )


def build_cell_too_long_error(location: str) -> LimitExceededError:
    return LimitExceededError(
        ErrorCode.CELL_TOO_LONG,
        f"A cell in {location} exceeds the limit of {limits.MAX_CELL_BYTES:,} bytes. "
        "Shorten it, or check for an unclosed quotation mark.",
    )
