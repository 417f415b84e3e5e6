"""Converts a column of subjects or clusters to integers that are the same in every partition."""

import numpy as np
import polars as pl

from logitd.arrays import Ints
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.cells import MISSING_TOKENS
from logitd.tables.table import Table

NO_GROUP = -1


def read_groups(table: Table, column_name: str) -> Ints:
    """Return a nonnegative hash of each cell, or `NO_GROUP` for a missing one. `20`, `20.0` and `"20"` are equal."""
    column = table.get_column(column_name)
    if column.is_nested:
        detail = f"The group {quote_value(column_name)} contains lists or objects. Give each row one value."
        raise InvalidInputError(ErrorCode.BAD_VALUE, detail)
    value_indices, distinct_values = column.factorized
    texts = distinct_values.cast(pl.String).str.strip_chars().str.replace(r"^(-?[0-9]+)[.,]0{1,2}$", "$1")
    missing_mask = texts.str.to_lowercase().is_in(["", *MISSING_TOKENS]).to_numpy()
    hashes = (texts.hash().to_numpy() >> np.uint64(1)).view(np.int64)
    distinct_groups = np.where(missing_mask, NO_GROUP, hashes)
    return np.append(distinct_groups, NO_GROUP).take(value_indices)  # a null has the last index
