"""Counts the cells of a column by type."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Floats, Ints, Mask
from logitd.tables import cells
from logitd.tables.distinct_values import DistinctValues
from logitd.tables.series import match_pattern

MAX_LOW_CARDINALITY = 20
MAX_REPORTED_WORDS = 3
MAX_COUNTED_WORD_UNITS = 8
NO_COUNTS: Counter[str] = Counter()


class CellTypeCounts(NamedTuple):
    """Counts of a column's cells by type. Those of a table's partitions merge field by field.

    Instances share containers, so no field may be mutated.
    """

    row_count: int
    # Cells that are neither blank nor a missing-value token.
    present_count: int
    # Numbers by unit; "" for no unit.
    unit_counts: Counter[str] = Counter()
    # Numbers by decimal separator: "." or "," if unambiguous, "?." for 1.234 and "?," for 1,234.
    separator_counts: Counter[str] = Counter()
    # Dates by order: "day" or "month" if only that can be first, "?" for 03/04/2024, "" if the order has no effect.
    date_order_counts: Counter[str] = Counter()
    # A sample of the distinct values, large enough to distinguish constant, low and high cardinality.
    sample_values: set[float] = set()
    # Integers with leading zeros.
    zero_padded_count: int = 0
    nested_count: int = 0
    # The most frequent texts that are neither numbers nor dates.
    word_counts: Counter[str] = Counter()
    # Measurements such as 71 kg by their most frequent units, and times under TIME_UNIT. They are words too.
    word_unit_counts: Counter[str] = Counter()
    # Plain numbers such as 3.1 and 3.10, which would be distinct as levels.
    equal_value_texts: set[str] = set()

    @property
    def is_ambiguous(self) -> bool:
        """Whether the value of some cell depends on the decimal separator or the date order."""
        return bool(self.separator_counts["?."] or self.separator_counts["?,"] or self.date_order_counts["?"])


class MixedTextCounter:
    """Counts a text column by parsing its distinct texts under every locale format."""

    def __init__(self, distinct_values: DistinctValues, value_counts: Ints) -> None:
        self._distinct_values = distinct_values
        self._value_counts = value_counts

    def count_types(self, row_count: int) -> CellTypeCounts:
        distinct_values = self._distinct_values
        point_values = distinct_values.parse_numbers(".")
        comma_values = distinct_values.parse_numbers(",")
        values = np.where(np.isnan(point_values), comma_values, point_values)
        number_mask = ~np.isnan(values)
        date_order_counts: Counter[str] = Counter()
        if self._count_cells(number_mask) * 2 <= self._value_counts.sum():
            day_first_values = distinct_values.parse_dates(day_first=True)
            month_first_values = distinct_values.parse_dates(day_first=False)
            date_order_counts = self._count_cells_by_date_order(day_first_values, month_first_values)
            values = np.fmax(values, np.fmax(day_first_values, month_first_values))
        word_mask = np.isnan(values) & ~distinct_values.missing_mask
        word_unit_counts = self._count_cells_by_word_unit(word_mask)
        if word_unit_counts:
            point_values = np.fmax(point_values, distinct_values.parse_measurements("."))
            comma_values = np.fmax(comma_values, distinct_values.parse_measurements(","))
            values = np.fmax.reduce([values, point_values, comma_values, distinct_values.hours])
        zero_padded_mask = match_pattern(distinct_values.number_parts.digits, cells.ZERO_PADDED_PATTERN)
        return CellTypeCounts(
            row_count=row_count,
            present_count=self._count_cells(~distinct_values.missing_mask),
            unit_counts=self._count_cells_by_unit(number_mask),
            separator_counts=self._count_cells_by_decimal_separator(point_values, comma_values),
            date_order_counts=date_order_counts,
            sample_values=sample_distinct_values(values[~np.isnan(values)]),
            zero_padded_count=self._count_cells(zero_padded_mask),
            word_counts=self._count_frequent_words(word_mask),
            word_unit_counts=word_unit_counts,
        )

    def _count_cells(self, distinct_mask: Mask) -> int:
        """Return the number of cells whose distinct value is selected by `distinct_mask`."""
        return int(self._value_counts[distinct_mask].sum())

    def _count_cells_by_unit(self, number_mask: Mask) -> Counter[str]:
        units = self._distinct_values.number_parts.units
        unit_counts: Counter[str] = Counter()
        for unit in units.drop_nulls().unique():
            unit_counts[unit] = self._count_cells(number_mask & units.eq_missing(unit).to_numpy())
        unit_counts[""] += self._count_cells(self._distinct_values.infinity_mask)
        return +unit_counts

    def _count_cells_by_word_unit(self, word_mask: Mask) -> Counter[str]:
        if not word_mask.any():
            return Counter()
        distinct_values = self._distinct_values
        frame = pl.DataFrame({"unit": distinct_values.measurement_parts.units, "count": self._value_counts})
        totals = frame.drop_nulls().group_by("unit").sum().top_k(MAX_COUNTED_WORD_UNITS, by=["count", "unit"])
        time_count = self._count_cells(~np.isnan(distinct_values.hours))
        return +Counter({**dict(totals.rows()), cells.TIME_UNIT: time_count})

    def _count_cells_by_decimal_separator(self, point_values: Floats, comma_values: Floats) -> Counter[str]:
        point_mask = ~np.isnan(point_values)
        comma_mask = ~np.isnan(comma_values)
        masks = {
            ".": point_mask & ~comma_mask,
            ",": comma_mask & ~point_mask,
            "?.": abs(point_values) < abs(comma_values),
            "?,": abs(point_values) > abs(comma_values),
        }
        return +Counter({separator: self._count_cells(mask) for separator, mask in masks.items()})

    def _count_cells_by_date_order(self, day_first_values: Floats, month_first_values: Floats) -> Counter[str]:
        day_first_mask = ~np.isnan(day_first_values)
        month_first_mask = ~np.isnan(month_first_values)
        masks = {
            "day": day_first_mask & ~month_first_mask,
            "month": month_first_mask & ~day_first_mask,
            "": day_first_values == month_first_values,
            "?": day_first_mask & month_first_mask & (day_first_values != month_first_values),
        }
        return +Counter({order: self._count_cells(mask) for order, mask in masks.items()})

    def _count_frequent_words(self, word_mask: Mask) -> Counter[str]:
        counts = self._value_counts * word_mask
        top_indices = np.argsort(-counts)[:MAX_REPORTED_WORDS].tolist()
        return +Counter({self._distinct_values.texts[index]: int(counts[index]) for index in top_indices})


def count_typed_numbers(values: Floats, present_count: int, *, is_float: bool) -> CellTypeCounts:
    """Return the type counts of `values`, of which `present_count` are not NaN."""
    return CellTypeCounts(
        row_count=len(values),
        present_count=present_count,
        unit_counts=_build_counter("", present_count),
        separator_counts=_build_counter(".", present_count) if is_float and present_count else NO_COUNTS,
        sample_values=sample_distinct_values(values),
    )


@lru_cache(maxsize=64)
def _build_counter(key: str, count: int) -> Counter[str]:
    """Cached, because most columns of a wide table have the same counts and a Counter is slow to construct."""
    return Counter({key: count})


def sample_distinct_values(values: Floats) -> set[float]:
    """Return distinct values from the start of `values`: at least two unless the column is constant."""
    head_values = values[: 3 * MAX_LOW_CARDINALITY]
    sample: set[float] = set(head_values[~np.isnan(head_values)].tolist())
    if len(sample) < 2 and not np.isnan(values).all():
        sample |= {float(np.nanmin(values)), float(np.nanmax(values))}
    return sample
