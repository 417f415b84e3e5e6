"""Conversion of a sheet's cells, each of which has a type of its own, to text and to typed series."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from types import NoneType
from typing import Any

import polars as pl

from logitd.tables.cells import AMBIGUOUS_NUMBER_PATTERN
from logitd.tables.whole_numbers import MAX_EXACT_INTEGER, cast_whole_numbers

# What programs write to a sheet in place of a missing number or date.
NULL_TEXTS = frozenset(
    {"", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None", "NaN", "nan", "-NaN", "-nan"}
    | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)
SERIAL_EPOCH_YEAR = 1900
AMBIGUOUS_NUMBER_REGEX = re.compile(AMBIGUOUS_NUMBER_PATTERN)
# The first entry that covers the types of a column's cells gives its dtype.
DTYPES_BY_CELL_TYPES: list[tuple[set[type], pl.DataType]] = [
    ({bool}, pl.Boolean()),
    ({bool, int, float}, pl.Float64()),
    ({date}, pl.Date()),
    ({date, datetime}, pl.Datetime("ms")),
    ({time}, pl.Time()),
    ({timedelta}, pl.Duration("ms")),
]


def format_cell(cell: Any) -> str:
    """Return the text of `cell`, which is "" if it is empty."""
    match cell:
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) <= MAX_EXACT_INTEGER:
            return str(int(cell))
        case float():
            return f"{cell:.15g}"  # the precision of a spreadsheet
        case date() if not isinstance(cell, datetime):
            return str(datetime.combine(cell, time()))
        case _:
            return str(cell)


def build_series(cells: Sequence[Any]) -> pl.Series:
    """Return one column's `cells` with the dtype that they share, or else as text."""
    cell_types = set(map(type, cells)) - {NoneType}
    if cell_types <= {str}:
        return pl.Series(cells, dtype=pl.String).replace("", None)
    if time in cell_types and cell_types & {date, datetime}:
        cells = [_convert_time_after_midnight(cell) for cell in cells]
        cell_types = set(map(type, cells)) - {NoneType}
    typed_cells = cells
    if str in cell_types and all(cell in NULL_TEXTS for cell in cells if type(cell) is str):
        typed_cells = [None if type(cell) is str else cell for cell in cells]
        cell_types.remove(str)
    for covered_types, dtype in DTYPES_BY_CELL_TYPES:
        if cell_types <= covered_types:
            return cast_whole_numbers(pl.Series(typed_cells, dtype=dtype, strict=False))
    return pl.Series([_format_mixed_cell(cell) or None for cell in cells], dtype=pl.String)


def _convert_time_after_midnight(cell: Any) -> Any:
    """Convert a time of 24:00 or later, which is stored as a date in January 1900, to its time of day."""
    if isinstance(cell, date) and cell.year <= SERIAL_EPOCH_YEAR:
        return cell.time() if isinstance(cell, datetime) else time()
    return cell


def _format_mixed_cell(cell: Any) -> str:
    """Format a cell of a text column. A number like 1.234 gets a fourth decimal, so that it cannot be read as 1234."""
    if type(cell) is str:
        return cell
    text = format_cell(cell)
    return text + "0" if AMBIGUOUS_NUMBER_REGEX.match(text) else text
