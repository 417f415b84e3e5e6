"""Recognition of a row that holds statistics of the other rows, such as their totals or averages.

A label alone is not sufficient, because `total` can be a level. Nor is one equal number, because 3 follows 1 and 2.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Floats
from logitd.tables import cells
from logitd.tables.column import Column
from logitd.tables.column_sample import ColumnSample, Row, is_word

TOTAL_WORDS = r"(?:sub)?total[esi]{0,2}|totaal|sums?|summe|gesamt|somme|suma|razem|итого|всего|合计|总计|小计|合計"
AVERAGE_WORDS = r"averages?|avg|means?|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|среднее|平均值?"
SUMMARY_WORD_REGEX = re.compile(rf"\b(?:{TOTAL_WORDS}|{AVERAGE_WORDS})\b", re.IGNORECASE)
SUMMARY_LABEL_REGEX = re.compile(rf"(?:grand |overall )?(?:{TOTAL_WORDS}|{AVERAGE_WORDS})\W*", re.IGNORECASE)
STATISTIC_LABEL_REGEX = re.compile(
    r"(?:median|min(?:imum)?|max(?:imum)?|count|n|s\.?d|st(?:d|d?\.? ?dev)|standard deviation|variance)\W*",
    re.IGNORECASE,
)

MIN_BODY_ROWS = 5  # with fewer, only a labeled total is recognized
MAX_CANDIDATE_COLUMNS = 3
MAX_DECIMALS = 12
LABELED_TOTAL_TOLERANCE = 0.005  # relative; allows for rounding in the summed cells
OUTLIER_FACTOR = 2  # times the largest magnitude in the column
CONCLUSIVE_SUM_FACTOR = 4
# Each property that is rare in a row of data counts as one point. A new value in the target counts more.
MIN_EVIDENCE_POINTS = 3
MIN_MATCH_FRACTION = 0.5  # of a row's numbers; the others may be ratios or counts


class CellEvidence(NamedTuple):
    """How a number relates to the other numbers of its column."""

    sum_points: int = 0
    mean_points: int = 0
    is_near_sum: bool = False
    is_sum_or_mean: bool = False  # at the number's precision, which a small integer often is by chance
    is_foreign: bool = False  # much larger, or with more decimals, than any other
    statistic_indices: frozenset[int] = frozenset()  # of the other statistics that it equals


class NumberColumn:
    """The numbers of a column, under each decimal separator that could apply."""

    def __init__(self, series: pl.Series) -> None:
        self._series = series

    @cached_property
    def _unit(self) -> str:
        head_cells = map(str, self._series.head(MIN_BODY_ROWS).to_list())
        _, unit = next(filter(None, map(cells.split_number_and_unit, head_cells)), ("", ""))
        return unit

    @cached_property
    def values_by_separator(self) -> dict[str, Floats]:
        column = Column(self._series)
        values = {separator: column.parse_numbers(separator, self._unit).values for separator in ".,"}
        counts = {separator: np.isfinite(numbers).sum() for separator, numbers in values.items()}
        # A total can be the only number with a separator, so one invalid cell does not exclude a separator.
        return {separator: values[separator] for separator in values if counts[separator] >= max(counts.values()) - 1}

    def parse_cell(self, cell: str, separator: str) -> float | None:
        number = cells.parse_number(cell, separator, self._unit)
        percentage = None if self._unit else cells.parse_number(cell, separator, "%")
        return percentage / 100 if number is None and percentage is not None else number


@dataclass(frozen=True)
class TableBody:
    """The rows that a summary row would describe."""

    samples: Sequence[ColumnSample]
    number_columns: Sequence[NumberColumn]
    row_slice: slice
    target_index: int | None
    has_all_rows: bool  # False for the last of several batches

    @property
    def row_count(self) -> int:
        return int(self.row_slice.stop - self.row_slice.start)


def is_summary_candidate(row: Row, samples: Sequence[ColumnSample], target_index: int | None) -> bool:
    """Return whether `row` differs from `samples` enough to be compared with whole columns, which is much slower."""
    cell_samples = list(zip(map(str.strip, row), samples, strict=True))
    for cell, sample in cell_samples:
        if (SUMMARY_WORD_REGEX.search(cell) or STATISTIC_LABEL_REGEX.fullmatch(cell)) and cell not in sample:
            return True
    if _has_known_class(row, samples, target_index):
        return False
    if any(is_word(cell) and cell in sample for cell, sample in cell_samples):
        return False
    if any(_is_label(cell, sample) for cell, sample in cell_samples if not cells.is_numeric_text(cell)):
        return True
    checked_cells = cell_samples[:MAX_CANDIDATE_COLUMNS] if target_index is None else [cell_samples[target_index]]
    return any(_is_foreign_to_sample(cell, sample) for cell, sample in checked_cells)


def is_summary_row(row: Row, body: TableBody, *, is_beside_summary: bool) -> bool:
    """Return whether `row` summarizes `body`. `is_beside_summary`: its footer has a labeled total or average."""
    words = {index: cell.strip() for index, cell in enumerate(row) if is_word(cell)}
    new_words = {index: word for index, word in words.items() if word not in body.samples[index]}
    evidence = {
        index: _assess_cell(cell, index, body)
        for index, cell in enumerate(row)
        if cells.is_numeric_text(cell) and body.samples[index].is_typed
    }
    for index, word in new_words.items():
        sample = body.samples[index]
        if SUMMARY_LABEL_REGEX.fullmatch(word) and any(cell.is_near_sum for cell in evidence.values()):
            return True
        if body.row_count < MIN_BODY_ROWS or len(new_words) < len(words):
            continue
        if SUMMARY_LABEL_REGEX.fullmatch(word) and _is_labeled_summary(row, sample, list(evidence.values()), body):
            return True
        # Max can be a person and N a level, so such a label needs a total or an average, or a numeric column.
        if STATISTIC_LABEL_REGEX.fullmatch(word) and evidence and (is_beside_summary or sample.is_typed):
            common_statistics = frozenset.intersection(*(cell.statistic_indices for cell in evidence.values()))
            return bool(common_statistics) or not body.has_all_rows
    return (
        body.row_count >= MIN_BODY_ROWS and len(new_words) == len(words) and _has_enough_evidence(row, evidence, body)
    )


def _is_labeled_summary(row: Row, label_sample: ColumnSample, evidence: list[CellEvidence], body: TableBody) -> bool:
    """Decide on a row with a label such as Total, whose numbers may be outdated or computed from other rows."""
    if label_sample.is_typed:
        return len(row) > 1
    if not evidence:
        return _has_blank_label(row, body) and body.target_index is not None
    if _has_known_class(row, body.samples, body.target_index):
        return False
    return 2 * sum(cell.is_foreign or cell.mean_points > 0 for cell in evidence) >= len(evidence)


def _has_enough_evidence(row: Row, evidence: dict[int, CellEvidence], body: TableBody) -> bool:
    """Decide on a row with any label or none, from the numbers that equal the sum or the mean of their column."""
    has_target = body.target_index is not None
    if _has_known_class(row, body.samples, body.target_index):
        return False
    label_samples = [sample for cell, sample in zip(row, body.samples, strict=True) if _is_label(cell, sample)]
    match_count = sum(cell.is_sum_or_mean for cell in evidence.values())
    min_match_count = len(evidence) * MIN_MATCH_FRACTION if has_target or label_samples else len(evidence)
    if match_count < min_match_count or not (has_target or label_samples or body.has_all_rows):
        return False
    points = bool(label_samples) + sum(cell.sum_points for cell in evidence.values())
    # A table without the target may be a set of scenarios, one of which is the average row.
    if has_target or any(is_word(cell) and sample.is_typed for cell, sample in zip(row, body.samples, strict=True)):
        points += sum(cell.mean_points for cell in evidence.values())
    return points >= MIN_EVIDENCE_POINTS


def _has_known_class(row: Row, samples: Sequence[ColumnSample], target_index: int | None) -> bool:
    return target_index is not None and row[target_index].strip() in samples[target_index].values


def _is_label(cell: str, sample: ColumnSample) -> bool:
    """Return whether `cell` is a word or a blank that its column's values would not predict."""
    if cell in sample:
        return False
    if cells.is_missing(cell) or not any(map(str.isalnum, cell)):
        return sample.is_complete
    return sample.is_categorical or (sample.is_typed and is_word(cell))


def _has_blank_label(row: Row, body: TableBody) -> bool:
    return any(not cell.strip() and sample.is_complete for cell, sample in zip(row, body.samples, strict=True))


def _is_foreign_to_sample(cell: str, sample: ColumnSample) -> bool:
    for separator in ".,":
        number = cells.parse_number(cell.strip().removesuffix("%"), separator)
        if number is None:
            continue
        sample_numbers = (cells.parse_number(value.removesuffix("%"), separator) for value in sample.values)
        values = np.array([value for value in sample_numbers if value is not None])
        if len(values) * 2 > len(sample.values):
            return _is_outlier(number, values) or _has_extra_decimals(number, values)
    return False


def _assess_cell(cell: str, column_index: int, body: TableBody) -> CellEvidence:
    candidates = [
        _assess_number(number, values, is_target=column_index == body.target_index, has_all_rows=body.has_all_rows)
        for number, values in _iter_interpretations(cell, body.number_columns[column_index], body.row_slice)
    ]
    return max(candidates, key=lambda evidence: evidence[:4], default=CellEvidence())


def _iter_interpretations(cell: str, column: NumberColumn, row_slice: slice) -> Iterator[tuple[float, Floats]]:
    """Yield the value of `cell` and the finite values in `row_slice` of `column`, for each decimal separator."""
    for separator, all_values in column.values_by_separator.items():
        number = column.parse_cell(cell, separator)
        values = all_values[row_slice]
        values = values[np.isfinite(values)]
        if number is not None and np.isfinite(number) and len(values) > 1:
            yield number, values


@np.errstate(all="ignore")
def _assess_number(number: float, values: Floats, *, is_target: bool, has_all_rows: bool) -> CellEvidence:
    total = float(values.sum())
    mean = float(values.mean())
    max_magnitude = float(abs(values).max())
    decimal_count = count_decimals(number)
    tolerance = compute_rounding_tolerance(number)
    has_extra_decimals = _has_extra_decimals(number, values)
    if has_all_rows:
        # Each summed cell may be rounded too, unless it is an integer.
        sum_tolerance = tolerance * (1 if decimal_count == 0 else len(values) ** 0.5)
        is_sum = abs(number - total) <= min(sum_tolerance, LABELED_TOTAL_TOLERANCE * abs(total))
        is_near_sum = abs(number - total) < LABELED_TOTAL_TOLERANCE * abs(total)
        is_mean = abs(number - mean) <= tolerance
    else:  # the sum of one batch is a lower bound, and its mean is an estimate
        lower_bound = 0 if values.min() < 0 else total * (1 - LABELED_TOTAL_TOLERANCE)
        is_sum = abs(number) > max(lower_bound, CONCLUSIVE_SUM_FACTOR * max_magnitude) > 0
        is_near_sum = is_sum
        is_mean = abs(number - mean) <= float(values.std())

    sum_points = 0
    if is_sum and abs(number) > max_magnitude:
        sum_points = 1 + int(abs(number) >= CONCLUSIVE_SUM_FACTOR * max_magnitude) + int(is_target)
    mean_points = 0
    if is_mean and number not in values:
        is_precise = has_all_rows and tolerance * 1000 < values.std()
        mean_points = int(is_precise) + int(has_extra_decimals)
        if has_extra_decimals and is_target:
            mean_points = MIN_EVIDENCE_POINTS
    spreads = [values.std(), values.std(ddof=1), values.var(ddof=1)]
    statistics = np.array([values.min(), values.max(), np.median(values), len(values), *spreads])
    return CellEvidence(
        sum_points=sum_points,
        mean_points=mean_points,
        is_near_sum=is_near_sum and bool(np.count_nonzero(values) > 1),
        is_sum_or_mean=is_sum or is_mean,
        is_foreign=has_extra_decimals or _is_outlier(number, values),
        statistic_indices=frozenset(np.flatnonzero(abs(number - statistics) <= tolerance).tolist()),
    )


def count_decimals(number: float) -> int:
    return next((count for count in range(MAX_DECIMALS) if round(number, count) == number), MAX_DECIMALS)


def compute_rounding_tolerance(number: float) -> float:
    """Return how far `number` can be from the value that it was rounded from."""
    return 0.5 * 10.0 ** -count_decimals(number) + 1e-9 * abs(number)


def _is_outlier(number: float, values: Floats) -> bool:
    return bool(abs(number) >= OUTLIER_FACTOR * abs(values).max() > 0)


@np.errstate(all="ignore")
def _has_extra_decimals(number: float, values: Floats) -> bool:
    decimal_count = count_decimals(number)
    return decimal_count > 0 and bool((values.round(decimal_count - 1) == values).all())
