"""Conversions from a polars series to NumPy arrays."""

from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Floats, Ints, Mask
from logitd.tables.dates import SECONDS_PER_DAY

MIN_LOOKUP_CELLS = 10_000
HEAD_CELL_COUNT = 2000
MAX_HEAD_VALUES = 500
SLOT_BITS = 14


class Factorization(NamedTuple):
    codes: Ints  # each cell's index in `values`; a null has the code len(values)
    values: pl.Series  # the distinct non-null values, in order of first occurrence


def factorize_series(series: pl.Series) -> Factorization:
    if len(series) >= MIN_LOOKUP_CELLS:
        head_values = series.head(HEAD_CELL_COUNT).drop_nulls().unique(maintain_order=True)
        if 0 < len(head_values) <= MAX_HEAD_VALUES:
            return _factorize_by_lookup(series, head_values)
    return _factorize_with_polars(series)


def _factorize_by_lookup(series: pl.Series, head_values: pl.Series) -> Factorization:
    """Factorize a series whose cells are mostly among `head_values`, its first distinct values.

    A lookup by the top bits of each cell's hash proposes a code, and a comparison verifies it. That is several times
    faster than polars' hash tables, which then get only the remaining cells.
    """
    codes_by_slot = np.zeros(1 << SLOT_BITS, np.int32)
    codes_by_slot[_compute_slots(head_values)] = np.arange(len(head_values))
    codes = codes_by_slot.take(_compute_slots(series))
    mismatch_mask = (head_values.gather(pl.Series(codes.view(np.uint32))) != series).fill_null(False)
    values = head_values
    if mismatch_mask.any():
        other_codes, values = _factorize_with_polars(pl.concat([head_values, series.filter(mismatch_mask)]))
        codes[mismatch_mask.to_numpy()] = other_codes[len(head_values) :]
    if series.has_nulls():
        codes[series.is_null().to_numpy()] = len(values)
    return Factorization(codes, values)


def _compute_slots(series: pl.Series) -> Ints:
    slots: Ints = (series.hash().to_numpy() >> (64 - SLOT_BITS)).view(np.int64)
    return slots


def _factorize_with_polars(series: pl.Series) -> Factorization:
    values = series.drop_nulls().unique(maintain_order=True)
    if series.dtype == pl.String:
        codes = series.cast(pl.Enum(values)).to_physical().cast(pl.Int32)
    else:
        codes = series.replace_strict(values, np.arange(len(values)), default=None, return_dtype=pl.Int32)
    return Factorization(codes.fill_null(len(values)).to_numpy(), values)


def match_pattern(texts: pl.Series, pattern: str) -> Mask:
    """Return which of `texts` contain a match of the regular expression `pattern`. A null does not."""
    return texts.str.contains(pattern).fill_null(False).to_numpy()


def convert_to_epoch_days(timestamps: pl.Series) -> Floats:
    microseconds = timestamps.dt.epoch("us").cast(pl.Float64).to_numpy()
    return np.asarray(microseconds / (SECONDS_PER_DAY * 1e6))
