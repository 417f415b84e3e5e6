"""Divides evaluated rows by the values of the column `by`, and merges each segment's sums over partitions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitd import limits
from logitd.arrays import Ints
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.partitions import merge_results
from logitd.schema.features import TableSchema
from logitd.stats.metrics import MetricAccumulator
from logitd.tables.cells import is_missing, normalize_column_name, normalize_level
from logitd.tables.table import Table


class Segment(NamedTuple):
    variants: set[str]  # the spellings of its value; empty for missing values
    accumulator: MetricAccumulator


@dataclass(frozen=True)
class Segments:
    column_name: str
    max_count: int
    by_key: dict[str, Segment]  # the key of missing values is ""

    def __add__(self, other: Segments) -> Segments:
        by_key = merge_results(self.by_key, other.by_key)
        _check_segment_count(self.column_name, len(by_key), self.max_count)
        return Segments(self.column_name, self.max_count, by_key)

    def list_accumulators(self) -> list[tuple[str | None, MetricAccumulator]]:
        """Return each segment's value and sums, the largest first. The value is None for missing values."""
        items = sorted(self.by_key.items(), key=lambda item: (-item[1].accumulator.row_count, item[0]))
        return [(min(segment.variants, default=None), segment.accumulator) for _, segment in items]


def accumulate_segments(
    table: Table, column_name: str, schema: TableSchema, accumulate_rows: Callable[[Ints], MetricAccumulator]
) -> Segments:
    """Apply `accumulate_rows` to the row indices of each value. Values that differ only in case share a segment."""
    column = table.get_column(column_name)
    if column.is_nested:
        detail = f"The column by={quote_value(column_name)} contains lists or objects. Give each row one value."
        raise InvalidInputError(ErrorCode.BAD_VALUE, detail)
    feature_levels = _collect_feature_levels(schema, column_name)
    values = ["" if is_missing(level) and level not in feature_levels else level for level in column.levels]
    values.append("")  # a null has the last index
    value_indices = column.factorized.codes
    indices_by_key: dict[str, list[int]] = {}
    for index in np.flatnonzero(np.bincount(value_indices)).tolist():
        indices_by_key.setdefault(normalize_level(values[index]) or values[index], []).append(index)
    max_count = min(limits.MAX_SEGMENTS, limits.MAX_SEGMENT_CONFUSION_CELLS // len(schema.classes) ** 2)
    _check_segment_count(column_name, len(indices_by_key), max_count)
    by_key = {}
    for key, indices in indices_by_key.items():
        variants = {values[index] for index in indices} - {""}
        by_key[key] = Segment(variants, accumulate_rows(np.flatnonzero(np.isin(value_indices, indices))))
    return Segments(column_name, max_count, by_key)


def _collect_feature_levels(schema: TableSchema, column_name: str) -> set[str]:
    """Return the model's levels of `column_name`, in which a token such as `None` or `NA` is a value."""
    key = normalize_column_name(column_name)
    features = (feature for feature in schema.categorical_features if normalize_column_name(feature.name) == key)
    return {level for feature in features for level in feature.levels}


def _check_segment_count(column_name: str, segment_count: int, max_count: int) -> None:
    if segment_count > max_count:
        raise InvalidInputError(
            ErrorCode.TOO_MANY_SEGMENTS,
            f"The column by={quote_value(column_name)} has at least {segment_count:,} distinct values; the limit is "
            f"{max_count:,} segments. Use a column with fewer values, such as ranges of this one.",
        )
