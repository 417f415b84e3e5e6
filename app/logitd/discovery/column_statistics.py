"""Selects the complete rows of a labeled table, and computes its numeric ranges and level counts."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitd import limits
from logitd.codes import ErrorCode
from logitd.discovery.categories import count_levels
from logitd.encoders.numbers import read_numbers, read_numeric_range
from logitd.errors import InvalidInputError, quote_value
from logitd.schema.features import NumericFeature
from logitd.tables.cells import is_missing
from logitd.tables.numeric_range import NumericRange
from logitd.tables.table import Table

type PartitionKey = tuple[str, int]  # see Table.partition_key


def set_feature_range(feature: NumericFeature, numeric_range: NumericRange) -> NumericFeature:
    """Return `feature` with the missing count and bounds of `numeric_range`. An empty range is stored as [0, 0]."""
    is_empty = numeric_range.low > numeric_range.high
    low = 0.0 if is_empty else numeric_range.low
    high = 0.0 if is_empty else numeric_range.high
    if max(-low, high) > limits.MAX_MAGNITUDE:
        raise InvalidInputError(
            ErrorCode.BAD_VALUE,
            f"The column {quote_value(feature.name)} contains a number of magnitude over {limits.MAX_MAGNITUDE:g}. "
            "Check its units, or list the number in missing_values.",
        )
    if 0 < (high - low or abs(high)) < 1 / limits.MAX_MAGNITUDE:  # the coefficient would overflow
        raise InvalidInputError(
            ErrorCode.BAD_VALUE,
            f"The numbers in column {quote_value(feature.name)} vary by under {1 / limits.MAX_MAGNITUDE:g}, "
            "too little to fit. Rescale them, or list the column in ignore.",
        )
    if (feature.missing_count, feature.low, feature.high) == (numeric_range.missing_count, low, high):
        return feature
    return feature.replace_fields(missing_count=numeric_range.missing_count, low=low, high=high)


class ColumnStatistics(NamedTuple):
    """Statistics that `merge_results` can add over the partitions of a table."""

    numeric_ranges: dict[str, NumericRange]
    level_counts: dict[str, Counter[str]]
    label_counts: dict[PartitionKey, Counter[str]]  # in partition order
    input_row_count: int  # with trials, an input row can have both labels


def drop_incomplete_rows(table: Table, numbers: Sequence[NumericFeature], names: Sequence[str]) -> Table:
    """Drop each row with a missing value in the numeric features `numbers` or the categorical columns `names`."""
    complete_mask = np.ones(len(table), bool)
    for feature in numbers:
        complete_mask &= ~np.isnan(read_numbers(table, feature, is_training=True))
    for name in names:
        column = table.get_column(name)
        type_counts = column.type_counts
        # A token such as NA is a missing value only among numbers.
        is_all_numeric = type_counts.unit_counts.total() == type_counts.present_count > 0
        is_present = [bool(level) and not (is_all_numeric and is_missing(level)) for level in column.levels]
        value_indices, _ = column.factorized
        complete_mask &= np.array([*is_present, False]).take(value_indices)  # a null has the last index
    return table.filter_rows(complete_mask)


def compute_column_statistics(
    table: Table, target: str, numbers: Sequence[NumericFeature], names: Sequence[str]
) -> ColumnStatistics:
    """Summarize one partition's `target`, numeric features `numbers` and categorical columns `names`."""
    input_rows = table.drop_repeated_rows()
    numeric_ranges = {feature.name: read_numeric_range(input_rows, feature) for feature in numbers}
    level_counts = {name: count_levels(input_rows.get_column(name)) for name in names}
    label_counts = {table.partition_key: count_levels(table.get_column(target))}
    return ColumnStatistics(numeric_ranges, level_counts, label_counts, len(input_rows))
