"""Removal of empty rows and repeated headers."""

from dataclasses import replace
from itertools import chain

import polars as pl

from logitd.tables.table import Table


def drop_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    empty_mask = pl.repeat(True, frame.height, eager=True)
    # Text columns are the slowest to check, so they come last.
    number_columns = (series for series in frame.iter_columns() if series.dtype != pl.String)
    text_columns = (series for series in frame.iter_columns() if series.dtype == pl.String)
    for named_series in chain(number_columns, text_columns):
        series = named_series.alias("")  # polars would interpret a name like ^a$ as a regular expression
        if series.dtype == pl.String:
            empty_mask &= series.str.strip_chars().fill_null("") == ""
        else:
            empty_mask &= series.is_null()
        if not empty_mask.any():
            return frame
    return frame.filter(~empty_mask)


def drop_repeated_headers(table: Table) -> Table:
    """Drop the rows that equal the header, as in concatenated files, and count them in `detected_format`."""
    if not table.has_column_names or len(table.column_names) < 2 or set(table.frame.dtypes) != {pl.String}:
        return table
    header_mask = pl.repeat(True, len(table), eager=True)
    for series in table.frame.iter_columns():
        header_mask &= series.alias("").str.strip_chars().eq_missing(series.name)
        if not header_mask.any():
            return table
    previous_count = table.detected_format.get("skipped_headers", 0)
    table.detected_format["skipped_headers"] = previous_count + header_mask.sum()
    return replace(table, frame=table.frame.filter(~header_mask))
