"""Builds the errors that name a cell of a table."""

from logitd.arrays import Mask
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.table import Table


def describe_cell(table: Table, column_name: str, row_mask: Mask) -> str:
    """Return the value and location of the first cell in `row_mask`, as the subject of a sentence."""
    row_index = int(row_mask.argmax())
    cell = table.get_column(column_name).cells[row_index]
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return f"{quote_value(cell)} in column {quote_value(column_name)}, {table.format_row_location(row_index)},"


def build_cell_error(
    table: Table,
    column_name: str,
    invalid_mask: Mask,
    expected: str,
    remedy: str,
    *,
    code: ErrorCode = ErrorCode.BAD_VALUE,
) -> InvalidInputError:
    """Return an error that names the first cell in `invalid_mask`, says that it is not `expected`, and counts more."""
    detail = f"{describe_cell(table, column_name, invalid_mask)} is not {expected}."
    other_row_count = int(invalid_mask.sum()) - 1
    if other_row_count:
        detail += f" At least {other_row_count:,} more rows have this error."
    return InvalidInputError(code, f"{detail} {remedy}")
