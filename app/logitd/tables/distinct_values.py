"""Vectorized parsing of a column's distinct texts, by the rules of `cells` and `dates`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Floats, Mask
from logitd.tables import cells, dates
from logitd.tables.series import factorize_series, match_pattern

# Only texts that match are parsed in Python; words and identifiers are rejected in polars.
NUMBER_CANDIDATE_PATTERN = r"^(?:[^\p{L}]|[eE]|[A-Z]{1,2}\$)*\d(?:[^\p{L}]|[eE])*$|^(?i:true|false)$"
UNIT_SAMPLE_SIZE = 20


class NumberParts(NamedTuple):
    """The result of `cells.split_number_and_unit` for each text; null where the text cannot be a number."""

    digits: pl.Series
    units: pl.Series


class DatetimeParts(NamedTuple):
    candidate_mask: Mask  # the texts that may be dates; the other fields have one entry for each of those
    date_texts: pl.Series
    day_fractions: Floats  # the time of day, in days


class DistinctValues:
    """The distinct texts of a column, parsed on demand under each locale format. A text that fails gives NaN."""

    def __init__(self, texts: pl.Series) -> None:
        self.texts = texts.str.strip_chars()
        lowercase_texts = self.texts.str.to_lowercase()
        self.missing_mask: Mask = lowercase_texts.is_in(["", *cells.MISSING_TOKENS]).to_numpy()
        self.infinity_mask: Mask = lowercase_texts.is_in(list(cells.INFINITY_TOKENS)).to_numpy()
        self._numbers_by_separator: dict[str, Floats] = {}
        self._dates_by_order: dict[bool, Floats] = {}

    @cached_property
    def number_parts(self) -> NumberParts:
        digits, units = _split_common_unit(self.texts)
        if not digits.has_nulls():
            return NumberParts(digits, units)
        candidate_mask = digits.is_null().to_numpy() & match_pattern(self.texts, NUMBER_CANDIDATE_PATTERN)
        indices = np.flatnonzero(candidate_mask)
        if indices.size:
            pairs = [cells.split_number_and_unit(text) or (None, None) for text in self.texts.gather(indices)]
            digits = digits.scatter(indices, pl.Series([digit_text for digit_text, _ in pairs], dtype=pl.String))
            units = units.scatter(indices, pl.Series([unit for _, unit in pairs], dtype=pl.String))
        return NumberParts(digits, units)

    def parse_numbers(self, decimal_separator: str) -> Floats:
        """Return the value of each text, ignoring its unit."""
        if decimal_separator not in self._numbers_by_separator:
            self._numbers_by_separator[decimal_separator] = _parse_digits(self.number_parts.digits, decimal_separator)
        return self._numbers_by_separator[decimal_separator]

    @cached_property
    def hours(self) -> Floats:
        """The value of each text that is a time without a date."""
        hours = np.full(len(self.texts), np.nan)
        candidate_mask = match_pattern(self.texts, dates.HOURS_PATTERN)
        if candidate_mask.any():
            hours[candidate_mask] = np.array([*map(dates.parse_hours, self.texts.filter(candidate_mask))], float)
        return hours

    @cached_property
    def measurement_parts(self) -> NumberParts:
        """The result of `cells.split_measurement` for each text that is not a time."""
        texts = self.texts.set(pl.Series(~np.isnan(self.hours)), None).str.replace("\u2212", "-", literal=True)
        texts = texts.str.replace(cells.CURRENCY_PREFIX_PATTERN, "$2 $1")
        groups = texts.str.extract_groups(cells.MEASUREMENT_PATTERN).struct.unnest()
        return NumberParts(groups["digits"], groups["unit"])

    def parse_measurements(self, decimal_separator: str) -> Floats:
        """Return the value of each text that has a word as its unit, ignoring that unit."""
        return _parse_digits(self.measurement_parts.digits, decimal_separator)

    def parse_dates(self, *, day_first: bool) -> Floats:
        """Return the days since the epoch of each text."""
        if day_first not in self._dates_by_order:
            candidate_mask, date_texts, day_fractions = self._datetime_parts
            days = np.full(len(self.texts), np.nan)
            if len(date_texts):
                parse_text = partial(dates.parse_calendar_date, day_first=day_first)
                days[candidate_mask] = _parse_distinct_texts(date_texts, parse_text) + day_fractions
            self._dates_by_order[day_first] = days
        return self._dates_by_order[day_first]

    @cached_property
    def _datetime_parts(self) -> DatetimeParts:
        candidate_mask = match_pattern(self.texts, dates.DATE_CANDIDATE_PATTERN)
        if not candidate_mask.any():
            return DatetimeParts(candidate_mask, pl.Series(dtype=pl.String), np.empty(0))
        groups = self.texts.filter(candidate_mask).str.extract_groups(dates.DATETIME_PATTERN).struct.unnest()
        time_texts = groups["time"] + " " + groups["suffix"]
        seconds = _parse_distinct_texts(time_texts, dates.parse_time_of_day, null_value=0)
        second_fractions = groups["fraction"].cast(pl.Float64).fill_null(0).to_numpy()
        return DatetimeParts(candidate_mask, groups["date"], (seconds + second_fractions) / dates.SECONDS_PER_DAY)


def _split_common_unit(texts: pl.Series) -> NumberParts:
    """Split, entirely in polars, the numbers that have no unit or the first unit in `texts`. The others are null."""
    sampled_units = texts.head(UNIT_SAMPLE_SIZE).str.extract(f"({cells.UNIT_PATTERN})").drop_nulls()
    common_unit = sampled_units[0] if len(sampled_units) else ""
    digits = texts
    if common_unit:
        without_prefix = texts.str.strip_prefix(common_unit)
        without_suffix = texts.str.strip_suffix(common_unit)
        digits = without_prefix.zip_with(without_prefix != texts, without_suffix).str.strip_chars()
    digits = digits.str.replace_all("[\u00a0\u202f]", " ")
    has_unit = digits.str.len_chars() != texts.str.len_chars()
    units = has_unit.replace_strict({True: common_unit, False: ""}).cast(pl.String)
    unmatched_mask = pl.Series(~match_pattern(digits, "|".join(cells.NUMBER_PATTERNS.values())))
    return NumberParts(digits.set(unmatched_mask, None), units.set(unmatched_mask, None))


def _parse_digits(digits: pl.Series, decimal_separator: str) -> Floats:
    valid_mask = match_pattern(digits, cells.NUMBER_PATTERNS[decimal_separator])
    values = np.full(len(digits), np.nan)
    if valid_mask.any():
        replacements = dict.fromkeys(cells.GROUP_SEPARATORS[decimal_separator], "") | {decimal_separator: "."}
        float_texts = digits.filter(valid_mask).str.replace_many(list(replacements), list(replacements.values()))
        values[valid_mask] = float_texts.cast(pl.Float64).to_numpy()
    return values


def _parse_distinct_texts(
    texts: pl.Series, parse_text: Callable[[str], float | None], *, null_value: float = np.nan
) -> Floats:
    """Return `parse_text` of each of `texts`, with NaN for None. Call it only once for each distinct text."""
    codes, distinct_texts = factorize_series(texts)
    return np.array([*map(parse_text, distinct_texts), null_value], dtype=float)[codes]
