"""Infers how the column of the option `time` is parsed, and checks that it orders the rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitd.codes import ErrorCode
from logitd.discovery.column_profiles import ColumnProfile
from logitd.discovery.column_types import infer_numeric_feature
from logitd.discovery.roles import ColumnRoles
from logitd.encoders.numbers import read_numbers
from logitd.errors import InvalidInputError, quote_value
from logitd.partitions import Partitions
from logitd.schema.features import NumericFeature
from logitd.tables.numeric_range import NumericRange
from logitd.tables.table import Table

# A year and its month, quarter, week or half, as in 2024-03, 2024Q1 and 2024-W05.
PERIOD_PATTERN = r"(?i)^\s*([0-9]{4})(?:[-/]|[-/ ]?[MQWH])(%s)\s*$"


def convert_periods(column_name: str, table: Table) -> Table:
    """Rewrite each period in the column as a number of the same order: 2024Q1 becomes 202401."""
    column = table.get_column(column_name)
    if not (column.is_text and table.has_column(column_name)):
        return table
    cells = column.cells.str.replace(PERIOD_PATTERN % "[0-9]{2}", "${1}${2}")
    cells = cells.str.replace(PERIOD_PATTERN % "[0-9]", "${1}0${2}")
    return replace(table, frame=table.frame.with_columns(cells.alias(column.name)))


def infer_time_type(name: str, profile: ColumnProfile, roles: ColumnRoles) -> NumericFeature:
    """A column of neither dates nor numbers gets the more frequent type, so that parsing names an invalid cell."""
    has_dates = profile.type_counts.date_order_counts.total() > profile.type_counts.unit_counts.total()
    fallback = NumericFeature(name=name, type="datetime" if has_dates else "numeric")
    return infer_numeric_feature(name, profile, roles) or fallback


def check_times(tables: Partitions[Table], time_column: NumericFeature) -> None:
    """Raise unless every row has a time, and at least two times differ."""
    time_range = tables.map_reduce(partial(_read_time_range, time_column))
    if time_range.low == time_range.high:
        raise InvalidInputError(
            ErrorCode.BAD_VALUE,
            f"The option time names {quote_value(time_column.name)}, which has the same value in every row, so no "
            "rows are the latest. Name another column, or omit time.",
        )


def _read_time_range(time_column: NumericFeature, table: Table) -> NumericRange:
    remedy = (
        "The option time requires dates, timestamps, numbers, or periods such as 2024-03 or 2024Q1. Convert the column."
    )
    times = read_numbers(table, time_column, is_training=True, remedy=remedy)
    missing_mask = np.isnan(times)
    if missing_mask.any():
        raise InvalidInputError(
            ErrorCode.BAD_VALUE,
            f"The option time names {quote_value(time_column.name)}, which has no value in "
            f"{table.format_row_location(int(missing_mask.argmax()))}. Give every labeled row a time, or set "
            "missing=drop.",
        )
    return NumericRange.from_values(times)
