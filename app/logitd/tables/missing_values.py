"""Application of the `missing_values` option to the cells of one column."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from logitd.arrays import Mask
from logitd.tables import cells
from logitd.tables.dates import parse_date
from logitd.tables.distinct_values import DistinctValues
from logitd.tables.series import convert_to_epoch_days, factorize_series, match_pattern


def nullify_missing_values(series: pl.Series, missing_values: Sequence[str]) -> pl.Series:
    """Return `series` with null in each cell that equals one of `missing_values`."""
    if not missing_values:
        return series
    if series.dtype in (pl.Date, pl.Datetime):
        parsed_dates = (parse_date(text, day_first=True) for text in missing_values)
        missing_dates = [days for days in parsed_dates if days is not None]
        missing_mask = np.isin(convert_to_epoch_days(series), missing_dates)
    elif series.dtype.is_numeric():
        missing_numbers = list(cells.parse_missing_numbers(missing_values))
        if series.dtype.is_float():  # a cell was rounded to this precision when it was written
            missing_numbers = pl.Series(missing_numbers, dtype=pl.Float64).cast(series.dtype).to_list()
        missing_mask = np.isin(series.cast(pl.Float64).to_numpy(), missing_numbers)
    elif series.dtype == pl.String:
        codes, texts = factorize_series(series)
        distinct_mask = _match_missing_texts(DistinctValues(texts), missing_values)
        missing_mask = np.append(distinct_mask, False)[codes]
    else:
        return series
    return series.set(pl.Series(missing_mask), None)


def _match_missing_texts(distinct_values: DistinctValues, missing_values: Sequence[str]) -> Mask:
    """Return which of `distinct_values` equal one of `missing_values`, as text or as a number."""
    text_mask: Mask = distinct_values.texts.is_in([text.strip() for text in missing_values]).to_numpy()
    missing_numbers = list(cells.parse_missing_numbers(missing_values))
    if not missing_numbers:
        return text_mask
    point_values = distinct_values.parse_numbers(".")
    values = np.where(np.isnan(point_values), distinct_values.parse_numbers(","), point_values)
    # The code 007 does not match 7, and true does not match 1.
    code_mask = match_pattern(distinct_values.texts, f"{cells.ZERO_PADDED_PATTERN}|^(?i:true|false)$")
    return text_mask | (np.isin(values, missing_numbers) & ~code_mask)
