"""Restores the integers of formats that store every number as a float."""

import polars as pl

MAX_EXACT_INTEGER = 2**53


def cast_whole_numbers(series: pl.Series) -> pl.Series:
    """Return `series` as integers if it has floats and all are whole, and otherwise unchanged."""
    if not series.dtype.is_float():
        return series
    values = series.drop_nulls().to_numpy()
    is_whole = (values == values.round()).all() and (abs(values) <= MAX_EXACT_INTEGER).all()
    return series.cast(pl.Int64) if is_whole else series
