"""The cells of one column: their counts by type, and their values once the column's type is chosen."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Floats, Ints, Mask
from logitd.tables import cells
from logitd.tables.dates import is_date_text, parse_hours
from logitd.tables.distinct_values import DistinctValues
from logitd.tables.missing_values import nullify_missing_values
from logitd.tables.numeric_range import NumericRange
from logitd.tables.series import Factorization, convert_to_epoch_days, factorize_series
from logitd.tables.type_counts import (
    MAX_LOW_CARDINALITY,
    MAX_REPORTED_WORDS,
    CellTypeCounts,
    MixedTextCounter,
    count_typed_numbers,
    sample_distinct_values,
)

MAX_FAST_PATH_WORDS = 500
HEAD_CELL_COUNT = 50
UNAMBIGUOUS_DECIMAL_REGEX = re.compile(rf"(?!{cells.AMBIGUOUS_NUMBER_PATTERN})-?[0-9]+([.,])[0-9]+")


class ParsedCells(NamedTuple):
    values: Floats  # NaN where the cell is missing
    invalid_mask: Mask  # the cells that are present, but not a finite value of the requested type


class Column:
    """One column of a table, with null in each cell that `missing_values` lists. Derived values are cached."""

    def __init__(self, series: pl.Series, missing_values: Sequence[str] = ()) -> None:
        self.name = series.name
        self.original_dtype = series.dtype
        is_numeric = self.original_dtype.is_numeric()
        self._missing_values = missing_values
        unnamed_series = series.alias("")  # polars would interpret a name like ^a$ as a regular expression
        parsable_series = unnamed_series if is_numeric else _cast_to_parsable_dtype(unnamed_series)
        self.cells = nullify_missing_values(parsable_series, missing_values)
        # A class is much faster to compare than a dtype, which matters with many columns.
        dtype_class = type(self.original_dtype if is_numeric else self.cells.dtype)
        self._dtype_class = dtype_class
        self.is_text = dtype_class is pl.String
        self.is_time = dtype_class is pl.Date or dtype_class is pl.Datetime
        self.is_number = dtype_class.is_numeric() or dtype_class is pl.Boolean
        self.is_nested = not (self.is_text or self.is_time or self.is_number)

    @cached_property
    def factorized(self) -> Factorization:
        if self.is_time:
            return factorize_series(self.cells.cast(pl.String))
        series = _nullify_nans(self.cells)
        if series.dtype == pl.Float32:  # a direct cast would turn 0.1 into the level 0.10000000149
            series = series.cast(pl.String).cast(pl.Float64)
        return factorize_series(series)

    @cached_property
    def value_counts(self) -> Ints:
        """The number of cells with each of `factorized.values`."""
        codes, values = self.factorized
        return np.bincount(codes, minlength=len(values) + 1)[:-1]

    @cached_property
    def levels(self) -> list[str]:
        """The level of each of `factorized.values`; "" for a blank."""
        return [cells.format_level(value) for value in self.factorized.values]

    @cached_property
    def type_counts(self) -> CellTypeCounts:
        if self.is_nested:
            present_count = self.cells.count()
            return CellTypeCounts(len(self.cells), present_count, nested_count=present_count)
        if self.is_time:
            return self._compute_timestamp_type_counts()
        if self._plain_numbers is not None:
            return self._compute_plain_number_type_counts(self._plain_numbers)
        if word_type_counts := self._compute_word_type_counts():
            return word_type_counts
        return MixedTextCounter(self._distinct_values, self.value_counts).count_types(len(self.cells))

    @cached_property
    def finite_numbers(self) -> Floats | None:
        """The values of a column with a numeric dtype and no infinity, which need no parsing. Else None."""
        return self._plain_numbers if self.is_number and self._plain_range.is_finite else None

    def compute_range(self, values: Floats) -> NumericRange:
        """Return the range of `values`, which were parsed from this column. That of plain numbers is cached."""
        return self._plain_range if values is self._plain_numbers else NumericRange.from_values(values)

    def shrink_cells(self) -> None:
        """Store equal cells in less memory, if the column's float64 values are a copy of them."""
        if self._dtype_class.is_integer():
            self.cells = self.cells.shrink_dtype()
        elif self._dtype_class is pl.Float64 and 0 < self.cells.null_count() == self._plain_range.missing_count:
            self.cells = pl.Series("", self._plain_numbers, nan_to_null=True)  # a view with a validity mask

    def parse_numbers(self, decimal: str, unit: str) -> ParsedCells:
        """Parse the cells as numbers with the separator `decimal`. A unit incompatible with `unit` is invalid."""
        plain_numbers = self._plain_numbers
        if plain_numbers is not None and unit == cells.TIME_UNIT and self.original_dtype == pl.Duration:
            plain_numbers = plain_numbers / 3600
        if plain_numbers is not None and self._is_plain_separator(decimal):
            return ParsedCells(plain_numbers, np.isinf(plain_numbers))
        if not self.is_text:
            return self._mark_all_invalid()
        distinct_values = self._distinct_values
        unit_mask = _match_compatible_units(distinct_values.number_parts.units, unit)
        values = np.where(unit_mask, distinct_values.parse_numbers(decimal), np.nan)
        if not cells.is_word_unit(unit):
            return self._expand_to_cells(values)
        if unit == cells.TIME_UNIT:
            values = np.fmax(values, distinct_values.hours)
        else:
            unit_mask = _match_compatible_units(distinct_values.measurement_parts.units, unit)
            values = np.where(unit_mask, distinct_values.parse_measurements(decimal), values)
        # `missing_values` is applied before the type is known, when a measurement is still a word.
        values, invalid_mask = self._expand_to_cells(values)
        values[np.isin(values, list(cells.parse_missing_numbers(self._missing_values)))] = np.nan
        return ParsedCells(values, invalid_mask)

    def parse_dates(self, day_first: bool) -> ParsedCells:
        """Parse the cells as dates, in days since the epoch."""
        if self.is_time:
            return ParsedCells(convert_to_epoch_days(self.cells), np.zeros(len(self.cells), bool))
        if not self.is_text:
            return self._mark_all_invalid()
        return self._expand_to_cells(self._distinct_values.parse_dates(day_first=day_first))

    @cached_property
    def _distinct_values(self) -> DistinctValues:
        return DistinctValues(self.factorized.values)

    def _expand_to_cells(self, values: Floats) -> ParsedCells:
        """Map `values`, which has one entry for each distinct text, to the cells."""
        invalid_mask = ~np.isfinite(values) & ~self._distinct_values.missing_mask
        codes = self.factorized.codes
        return ParsedCells(np.append(values, np.nan)[codes], np.append(invalid_mask, False)[codes])

    def _mark_all_invalid(self) -> ParsedCells:
        present_mask = _nullify_nans(self.cells).is_not_null().to_numpy()
        return ParsedCells(np.full(len(self.cells), np.nan), present_mask)

    @cached_property
    def _plain_numbers(self) -> Floats | None:
        """The values if every cell is missing or a number without a unit or group separators, else None.

        For one chunk of float64 without nulls, this is a view of the column's buffer.
        """
        if self.is_number:
            return (self.cells if self._dtype_class is pl.Float64 else self.cells.cast(pl.Float64)).to_numpy()
        # The first cells rule out most other columns without a pass over all rows.
        if not self.is_text or _cast_plain_numbers(self.cells.head(HEAD_CELL_COUNT), self._head_separator) is None:
            return None
        floats = _cast_plain_numbers(self.cells, self._head_separator)
        return None if floats is None else floats.to_numpy()

    @cached_property
    def _plain_range(self) -> NumericRange:
        assert self._plain_numbers is not None
        return NumericRange.from_values(self._plain_numbers)

    @cached_property
    def _head_separator(self) -> str | None:
        """The decimal separator, if one of the first cells has an unambiguous one."""
        for text in self.cells.head(HEAD_CELL_COUNT).drop_nulls():
            if match := UNAMBIGUOUS_DECIMAL_REGEX.fullmatch(text):
                return match[1]
        return None

    def _is_plain_separator(self, decimal_separator: str) -> bool:
        """Return whether parsing with `decimal_separator` gives the values of `_plain_numbers`."""
        if self.is_number or decimal_separator == (self._head_separator or "."):
            return True
        return not self.type_counts.separator_counts

    def _compute_timestamp_type_counts(self) -> CellTypeCounts:
        present_count = self.cells.count()
        return CellTypeCounts(
            row_count=len(self.cells),
            present_count=present_count,
            date_order_counts=Counter({"": present_count}),
            sample_values=sample_distinct_values(convert_to_epoch_days(self.cells)),
        )

    def _compute_plain_number_type_counts(self, values: Floats) -> CellTypeCounts:
        present_count = len(values) - self._plain_range.missing_count
        type_counts = count_typed_numbers(values, present_count, is_float=self._dtype_class.is_float())
        if not self.is_text:
            return type_counts
        separator_counts: Counter[str] = Counter()
        zero_padded_count = 0
        separator = self._head_separator or "."
        decimal_count = int(self.cells.str.contains(separator, literal=True).sum())
        if self._head_separator:
            separator_counts[separator] = decimal_count
        elif decimal_count:
            ambiguous_count = int(self.cells.str.contains(cells.AMBIGUOUS_NUMBER_PATTERN).sum())
            separator_counts.update({"?.": ambiguous_count, ".": decimal_count - ambiguous_count})
        else:
            candidate_cells = self.cells.filter(self.cells.str.starts_with("0") & (self.cells != "0"))
            zero_padded_count = int(candidate_cells.str.contains(cells.ZERO_PADDED_PATTERN).sum())
        equal_value_texts: set[str] = set()
        if separator_counts["."] and len(type_counts.sample_values) <= MAX_LOW_CARDINALITY:
            equal_value_texts = cells.find_equal_value_texts(self.factorized.values)
        return type_counts._replace(
            separator_counts=+separator_counts, zero_padded_count=zero_padded_count, equal_value_texts=equal_value_texts
        )

    def _compute_word_type_counts(self) -> CellTypeCounts | None:
        """Count a column that has few distinct texts and no number or date; return None for any other.

        This fast path for the typical categorical column saves dozens of calls to polars.
        """
        if len(self.value_counts) > MAX_FAST_PATH_WORDS:
            return None
        texts = self.factorized.values.to_list()
        if not all(map(_is_word, texts)):
            return None
        text_counts = zip(texts, self.value_counts.tolist(), strict=True)
        word_counts = Counter({text: count for text, count in text_counts if not cells.is_missing(text)})
        return CellTypeCounts(
            row_count=len(self.cells),
            present_count=word_counts.total(),
            word_counts=Counter(dict(word_counts.most_common(MAX_REPORTED_WORDS))),
        )


def _cast_to_parsable_dtype(series: pl.Series) -> pl.Series:
    """Convert the dtypes that have no parser of their own to text, and durations to seconds."""
    if series.dtype in (pl.Categorical, pl.Enum, pl.Null, pl.Time):
        return series.cast(pl.String)
    if series.dtype == pl.Duration:
        return series.dt.total_microseconds() / 1e6
    return series


def _nullify_nans(series: pl.Series) -> pl.Series:
    return series.fill_nan(None) if series.dtype.is_float() else series


def _cast_plain_numbers(texts: pl.Series, decimal_separator: str | None) -> pl.Series | None:
    """Cast `texts` to floats, or return None if the cast fails for a text that is not a missing value."""
    if decimal_separator == ",":
        if texts.str.contains(".", literal=True).any():
            return None
        texts = texts.str.replace(",", ".", literal=True)
    floats = texts.cast(pl.Float64, strict=False)
    if floats.null_count() > texts.null_count():
        failed_texts = texts.filter(floats.is_null()).drop_nulls().unique()
        if not all(map(cells.is_missing, failed_texts)):
            return None
    return floats


def _is_word(text: str) -> bool:
    """Return whether `text` cannot be a number, a measurement, an infinity, a date or a time."""
    if cells.split_number_and_unit(text) or cells.split_measurement(text):
        return False
    return not (text.strip().lower() in cells.INFINITY_TOKENS or is_date_text(text) or parse_hours(text) is not None)


def _match_compatible_units(cell_units: pl.Series, column_unit: str) -> Mask:
    valid_units = [unit for unit in cell_units.drop_nulls().unique() if cells.is_compatible_unit(unit, column_unit)]
    return cell_units.is_in(valid_units).fill_null(False).to_numpy()
