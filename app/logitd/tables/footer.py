"""Removal of the summary rows and notes from the last batch of a text file or a sheet."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from logitd.arrays import Floats, Ints
from logitd.tables.cells import normalize_column_name
from logitd.tables.column_sample import ColumnSample
from logitd.tables.detected_format import excerpt_lines, join_cells
from logitd.tables.header import HeaderHints
from logitd.tables.note_rows import is_note_row
from logitd.tables.summary_rows import (
    SUMMARY_LABEL_REGEX,
    SUMMARY_WORD_REGEX,
    NumberColumn,
    TableBody,
    compute_rounding_tolerance,
    is_summary_candidate,
    is_summary_row,
)
from logitd.tables.table import MAX_FOOTER_ROWS, Table, TrailingRow

MAX_COMPARED_COLUMNS = 40  # besides the target
MAX_SAMPLE_ROWS = 100
MIN_BODY_ROWS = 2


def drop_footer_rows(table: Table, hints: HeaderHints) -> Table:
    """Drop the rows of `table` that are not data, and quote them in `detected_format`.

    Raise the error of a ragged row in `table.trailing_rows`, unless all of those rows are in the footer.
    """
    finder = NonDataRowFinder(table, hints)
    footer_start = finder.find_footer_start()
    if footer_start > len(table):
        assert table.trailing_rows[0].error
        raise table.trailing_rows[0].error
    inner_indices = finder.find_subtotal_rows(footer_start) or finder.find_leading_summary(footer_start)
    if footer_start == finder.row_count and not inner_indices:
        return table

    skipped_indices = [*inner_indices, *range(footer_start, finder.row_count)]
    lines = excerpt_lines([finder.format_row(index) for index in skipped_indices[-MAX_FOOTER_ROWS:]])
    table.detected_format["skipped_footer"] = lines
    total_lines = (line for line in lines if SUMMARY_LABEL_REGEX.match(line))
    if total_line := next(total_lines, None):
        table.detected_format["skipped_total"] = total_line
    frame = table.frame.head(footer_start)
    if inner_indices:
        frame = frame.filter(pl.Series(~np.isin(np.arange(footer_start), inner_indices)))
    return replace(table, frame=frame, trailing_rows=())


class NonDataRowFinder:
    """Compares the rows of `table` with its other rows. Row indices continue into `table.trailing_rows`."""

    def __init__(self, table: Table, hints: HeaderHints) -> None:
        self._table = table
        self.row_count = len(table) + len(table.trailing_rows)
        self._has_all_rows = table.first_row_number == 1
        target_index = _find_target_index(table, hints)
        self._column_indices = list(range(min(table.frame.width, MAX_COMPARED_COLUMNS)))
        if target_index is not None and target_index >= MAX_COMPARED_COLUMNS:
            self._column_indices.append(target_index)
        self._target_index = None if target_index is None else self._column_indices.index(target_index)
        self._frame = table.frame[:, self._column_indices]

    def find_footer_start(self) -> int:
        """Return the index of the first row of the footer, or `row_count` if there is none."""
        for start_index in range(self._find_candidate_start(), min(self.row_count, len(self._table) + 1)):
            body = self._build_body(0, start_index)
            if all(self._is_footer_row(index, body) for index in range(start_index, self.row_count)):
                return start_index
        return self.row_count

    def find_leading_summary(self, end_index: int) -> list[int]:
        """Return [0] if the first row summarizes the others up to `end_index`, and else []."""
        if not self._has_all_rows or end_index <= MIN_BODY_ROWS:
            return []
        row = self._get_row(0).cells
        body = self._build_body(1, end_index)
        is_candidate = is_summary_candidate(row, body.samples, self._target_index)
        return [0] if is_candidate and is_summary_row(row, body, is_beside_summary=False) else []

    def find_subtotal_rows(self, end_index: int) -> list[int]:
        """Return the labeled rows before `end_index` whose target is the sum or the mean of the group above them."""
        if not self._has_all_rows or self._target_index is None:
            return []
        # The last group has a subtotal too, which only a grand total can follow.
        last_rows = [self._get_row(index).cells for index in range(max(end_index - 2, 0), self.row_count)]
        label_indices = {
            index for row in last_rows for index, cell in enumerate(row) if SUMMARY_WORD_REGEX.search(cell)
        }
        for label_index in sorted(label_indices):
            labels = self._frame.to_series(label_index).alias("").head(end_index).cast(pl.String)
            row_indices = labels.str.contains(f"(?i){SUMMARY_WORD_REGEX.pattern}").arg_true().to_numpy()
            target_values = self._number_columns[self._target_index].values_by_separator.values()
            if any(_has_subtotals(values[:end_index], row_indices) for values in target_values):
                return [int(index) for index in row_indices]
        return []

    def format_row(self, index: int) -> str:
        if index >= len(self._table):
            return self._get_row(index).text
        return join_cells(map(_format_cell, self._table.frame.row(index)))

    def _find_candidate_start(self) -> int:
        """Return the first index from which every row looks unlike a sample. For most tables, that is `row_count`."""
        min_index = max(self.row_count - MAX_FOOTER_ROWS, MIN_BODY_ROWS)
        start_index = max(len(self._table), min_index)
        samples = self._sample_columns(0, max(min_index, start_index // 2))
        while start_index > min_index:
            row = self._get_row(start_index - 1).cells
            if not is_summary_candidate(row, samples, self._target_index) and not is_note_row(row, samples):
                break
            start_index -= 1
        return start_index

    def _is_footer_row(self, index: int, body: TableBody) -> bool:
        row = self._get_row(index)
        if is_note_row(row.cells, body.samples, row.text if row.error else None):
            return True
        footer_rows = map(self._get_row, range(body.row_slice.stop, self.row_count))
        footer_cells = (cell.strip() for footer_row in footer_rows for cell in footer_row.cells)
        return is_summary_row(row.cells, body, is_beside_summary=any(map(SUMMARY_LABEL_REGEX.fullmatch, footer_cells)))

    def _get_row(self, index: int) -> TrailingRow:
        """Return the compared cells of the row at `index`."""
        if index < len(self._table):
            return TrailingRow(list(map(_format_cell, self._frame.row(index))), text="", error=None)
        row = self._table.trailing_rows[index - len(self._table)]
        return row._replace(cells=[row.cells[column_index] for column_index in self._column_indices])

    def _build_body(self, start_index: int, end_index: int) -> TableBody:
        return TableBody(
            samples=self._sample_columns(start_index, end_index),
            number_columns=self._number_columns,
            row_slice=slice(start_index, end_index),
            target_index=self._target_index,
            has_all_rows=self._has_all_rows,
        )

    def _sample_columns(self, start_index: int, end_index: int) -> list[ColumnSample]:
        """Sample evenly spaced rows, and the rows at both ends, which show the nearest values of a sorted table."""
        row_indices = range(start_index, min(end_index, len(self._table)))
        step = len(row_indices) // MAX_SAMPLE_ROWS + 1
        sampled_indices = sorted({*row_indices[:MIN_BODY_ROWS], *row_indices[::step], *row_indices[-MIN_BODY_ROWS:]})
        frame = self._frame[sampled_indices] if sampled_indices else self._frame.clear()
        return [ColumnSample(map(_format_cell, series)) for series in frame]

    @cached_property
    def _number_columns(self) -> list[NumberColumn]:
        return [NumberColumn(series) for series in self._frame]


def _find_target_index(table: Table, hints: HeaderHints) -> int | None:
    if hints.target is None:  # in training, the target of a table without a header defaults to its last column
        return None if table.has_column_names else table.frame.width - 1
    if hints.column_counts and not table.has_column_names:  # scoring assigns the names later, by position
        return None
    target_key = normalize_column_name(hints.target)
    return next(
        (index for index, name in enumerate(table.column_names) if normalize_column_name(name) == target_key), None
    )


def _format_cell(cell: object) -> str:
    return "" if cell is None else str(cell)


def _has_subtotals(values: Floats, row_indices: Ints) -> bool:
    """Return whether each of `row_indices` has the sum or the mean of the rows since the last one, or of all rows."""
    data_values = np.delete(values, row_indices)
    data_values = data_values[np.isfinite(data_values)]
    if not 0 < 2 * len(row_indices) <= len(data_values) or np.isin(values[row_indices], data_values).all():
        return False
    group_start = 0
    for row_index in row_indices.tolist():
        group = values[group_start:row_index] if row_index > group_start else data_values
        group = group[np.isfinite(group)]
        number = float(values[row_index])
        if not len(group) or not np.isfinite(number):
            return False
        if min(abs(number - group.sum()), abs(number - group.mean())) > compute_rounding_tolerance(number):
            return False
        group_start = row_index + 1
    return True
