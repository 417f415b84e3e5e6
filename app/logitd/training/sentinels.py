"""Finds sentinels: values such as -999 or 9999-12-31 that mean missing, but were read as measurements.

A sentinel lies at one end of its column, beyond a gap. The more it looks like a code, and the more often it repeats,
the smaller the gap that is evidence enough.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.codes import WarningCode
from logitd.optimizer.input_blocks import InputBlock
from logitd.partitions import Partitions
from logitd.record import ModelWarning
from logitd.schema.features import NumericFeature, TableSchema
from logitd.tables.cells import format_level
from logitd.training.row_blocks import sample_input_rows

SAMPLE_ROWS = 1000
MAX_SENTINEL_COUNT = 4  # at one end, such as 97, 98 and 99
MIN_REPEAT_COUNT = 3
MIN_NONNEGATIVE_VALUE_COUNT = 5  # fewer values beside -1 are rather a coding such as -1, 0, 1

# The gap before a code is at least as wide as this many of the nearest values, and this many of their last step.
TAIL_VALUE_COUNT = 10
MIN_GAP_STEPS = 3

# The smallest gaps, as multiples of the distance from the other values' end to their middle.
MIN_GAP_OF_SINGLE_CODE = 4
MIN_GAP_OF_REPEATED_VALUE = 20
MIN_GAP_OF_ZERO = 0.5

# 0 may stand for a measurement that was not taken. If it is frequent, or among few values, it is more likely an amount.
MAX_ZERO_FRACTION = 0.1
MIN_MEASUREMENT_VALUE_COUNT = 20

# Matches a float's repr: 97.0, 9998.0, 8.0, 77.0, 555.0, 999.9, any of those negated, and -1.0 to -9.0.
CODE_PATTERN = re.compile(r"-?(9+[5-8]|([7-9])\2*|(\d)\3{2,})\.0|-?99+\.9+|-[1-9]\.0|-9\.9+")
INTEGER_LIMITS = {sign * 2.0**bits - offset for bits in (8, 15, 16, 31, 32, 63) for sign, offset in ((1, 1), (-1, 0))}
NEW_YEAR_PATTERN = re.compile(r"-(01-01|12-3[01])$")


class ColumnEnd(NamedTuple):
    feature: NumericFeature
    input_index: int
    sign: int  # 1 for the minimum and -1 for the maximum
    imputed_value: float  # NaN if the blocks have none
    sampled_values: Floats  # distinct, from this end inward
    table_row_count: int

    def count_sentinels(self, values: Floats, row_counts: Ints) -> int:
        """Return how many of `values`, which are distinct and ordered from this end inward, are sentinels."""
        for count in range(min(MAX_SENTINEL_COUNT, len(values) - 2), 0, -1):
            if self._is_isolated(values[:count].tolist(), int(row_counts[:count].sum()), values[count:]):
                return count
        return 0

    def count_outer_values(self, block: InputBlock) -> Counter[float]:
        """Count the rows of each value that is nearer to this end than all of `sampled_values`."""
        column = block.columns[self.input_index]
        is_outer = (self.sign * column < self.sign * self.sampled_values[0]) & (column != self.imputed_value)
        values, row_counts = np.unique_counts(column[is_outer])
        return Counter(dict(zip(values.tolist(), row_counts.tolist(), strict=True)))

    def _is_isolated(self, candidates: list[float], row_count: int, other_values: Floats) -> bool:
        nearest_value = other_values[0]
        gap = abs(nearest_value - candidates[-1])
        nearer_half = other_values[: len(other_values) // 2 + 1]  # the far end may have sentinels too
        spread = abs(nearer_half[-1] - nearest_value)
        is_repeated = row_count >= MIN_REPEAT_COUNT
        if candidates == [0] and is_repeated and self._is_rare_zero(row_count, other_values):
            return bool(gap >= MIN_GAP_OF_ZERO * spread)
        if not all(map(self._is_code, candidates)) or candidates[0] in (7, 8):  # those are codes only beside 9
            return is_repeated and len(candidates) == 1 and gap >= MIN_GAP_OF_REPEATED_VALUE * spread
        if self.feature.type == "numeric" and candidates[-1] < 0 <= nearest_value and is_repeated:
            return len(other_values) >= MIN_NONNEGATIVE_VALUE_COUNT or gap >= MIN_GAP_OF_SINGLE_CODE * spread
        tail_width = abs(nearer_half[:TAIL_VALUE_COUNT][-1] - nearest_value)
        min_gap = max(tail_width, MIN_GAP_STEPS * abs(other_values[1] - nearest_value))
        return bool(gap >= min_gap and (is_repeated or gap >= MIN_GAP_OF_SINGLE_CODE * spread))

    def _is_rare_zero(self, row_count: int, other_values: Floats) -> bool:
        is_measurement = self.feature.type == "numeric" and len(other_values) >= MIN_MEASUREMENT_VALUE_COUNT
        return is_measurement and row_count <= MAX_ZERO_FRACTION * self.table_row_count

    def _is_code(self, value: float) -> bool:
        if self.feature.type == "datetime":
            return bool(NEW_YEAR_PATTERN.search(_format_value(self.feature, value)))
        return value in INTEGER_LIMITS or bool(CODE_PATTERN.fullmatch(repr(value)))


def find_sentinel_warnings(
    schema: TableSchema, blocks: Partitions[InputBlock], label_counts: Ints, fill_values: Sequence[float | None]
) -> Iterator[ModelWarning]:
    """Screen the columns on a sample. Its gaps are too wide, so confirm each on all rows beyond the sample's values.

    `fill_values` has what replaced each numeric feature's missing values in `blocks`, or None where they are NaN.
    """
    ends = list(_screen_column_ends(schema, blocks, label_counts, fill_values))
    if not ends:
        return
    sentinels: dict[NumericFeature, Counter[float]] = defaultdict(Counter)
    for end, outer_counts in zip(ends, blocks.map_reduce(partial(_count_outer_values, ends)), strict=True):
        outer_values = sorted(outer_counts, reverse=end.sign < 0)
        row_counts = np.array([outer_counts[value] for value in outer_values])
        sentinel_count = end.count_sentinels(np.concatenate([outer_values, end.sampled_values]), row_counts)
        for value in outer_values[:sentinel_count]:
            sentinels[end.feature][value] = outer_counts[value]
    for feature, row_counts_by_value in sentinels.items():
        values = ", ".join(_format_value(feature, value) for value in sorted(row_counts_by_value))
        message = (
            f"{values} is far from the column's other values, in {row_counts_by_value.total():,} of "
            f"{label_counts.sum():,} rows. If it means missing, list it in missing_values."
        )
        yield ModelWarning(code=WarningCode.POSSIBLE_SENTINEL, column=feature.name, message=message)


def _screen_column_ends(
    schema: TableSchema, blocks: Partitions[InputBlock], label_counts: Ints, fill_values: Sequence[float | None]
) -> Iterator[ColumnEnd]:
    """Yield the ends that have sentinels if their outermost values repeat. Those values are left out of the result."""
    if not schema.numeric_features:
        return
    sample = sample_input_rows(blocks, np.full(len(label_counts), SAMPLE_ROWS / label_counts.sum()), seed=0)
    assumed_row_counts = np.full(MAX_SENTINEL_COUNT, MIN_REPEAT_COUNT)
    for index, (feature, fill_value) in enumerate(zip(schema.numeric_features, fill_values, strict=True)):
        imputed_value = fill_value if feature.missing_count and fill_value is not None else np.nan
        values = np.unique(np.append(sample.numbers[index], (feature.low, feature.high)))
        values = values[~np.isnan(values) & (values != imputed_value)]
        for sign in (1, -1):
            end = ColumnEnd(feature, index, sign, imputed_value, values[::sign], int(label_counts.sum()))
            sentinel_count = end.count_sentinels(end.sampled_values, assumed_row_counts)
            if sentinel_count:
                yield end._replace(sampled_values=end.sampled_values[sentinel_count:])


def _count_outer_values(ends: Sequence[ColumnEnd], block: InputBlock) -> tuple[Counter[float], ...]:
    return tuple(end.count_outer_values(block) for end in ends)


def _format_value(feature: NumericFeature, value: float) -> str:
    if feature.type == "datetime":
        return str(np.datetime64(math.floor(value), "D"))
    return format_level(value)
