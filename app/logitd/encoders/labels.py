"""Selects the rows of a table that have a label and a positive weight."""

import numpy as np

from logitd import limits
from logitd.codes import ErrorCode
from logitd.encoders.table_encoder import read_weights
from logitd.errors import InvalidInputError, LimitExceededError, quote_value
from logitd.options import ReadOptions
from logitd.tables.cells import is_missing
from logitd.tables.table import Table

MAX_DISTINCT_LABELS = 10 * limits.MAX_CLASSES  # before the variants of each class are merged


def drop_unlabeled_rows(table: Table, target: str, weight_column: str | None, options: ReadOptions) -> Table:
    """Drop each row whose `target` is missing or whose `weight_column` is 0."""
    column = table.get_column(target)
    if column.is_nested:
        detail = f"The target {quote_value(target)} contains lists or objects. Give each row one label."
        raise InvalidInputError(ErrorCode.BAD_VALUE, detail)
    value_indices, distinct_values = column.factorized
    if len(distinct_values) > MAX_DISTINCT_LABELS:
        raise build_too_many_classes_error(target, len(distinct_values))
    is_label = [not is_missing(level) for level in column.levels]
    table = table.filter_rows(np.array([*is_label, False]).take(value_indices))  # a null has the last index
    if weight_column:
        table = table.filter_rows(read_weights(table, weight_column, options) > 0)
    return table


def build_too_many_classes_error(target: str, distinct_count: int) -> LimitExceededError:
    return LimitExceededError(
        ErrorCode.TOO_MANY_CLASSES,
        f"The target {quote_value(target)} has at least {distinct_count:,} distinct values; the limit is "
        f"{limits.MAX_CLASSES:,} classes. Choose another target, or group its values.",
    )


def check_row_count(rows_read: int, usable_row_count: int, target: str) -> None:
    """Raise `empty_table` if the table has no rows, or if all of them were dropped."""
    if not rows_read:
        raise InvalidInputError(ErrorCode.EMPTY_TABLE, "The table has no rows. Send rows of data.")
    if not usable_row_count:
        raise InvalidInputError(
            ErrorCode.EMPTY_TABLE,
            f"No row has a label in {quote_value(target)} and a weight or trial count above 0. Send labeled rows.",
        )
