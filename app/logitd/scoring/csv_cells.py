"""Converts columns to values that CSV can represent and that a spreadsheet does not evaluate."""

import json

import polars as pl

from logitd.tables.cells import UNIT_PATTERN

FORMULA_PATTERN = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
# A signed amount is not a formula, with or without separators, a currency symbol or a percent sign.
AMOUNT_PATTERN = (
    rf"^\s*[-+]? ?(?:{UNIT_PATTERN})? ?"
    r"[0-9.,][0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?"
    rf" ?(?:{UNIT_PATTERN})?\s*$"
)


def convert_to_csv_type(column: pl.Series) -> pl.Series:
    """Convert a nested, binary, duration or categorical `column` to strings, and return any other unchanged."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        strings = [None if value is None else _format_value(value) for value in column.to_list()]
        return pl.Series(column.name, strings, dtype=pl.String)
    if column.dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    return column


def format_sheet_numbers(column: pl.Series) -> pl.Series:
    """Write the whole numbers of a float `column` as a spreadsheet shows them: 892, not 892.0."""
    return column.cast(pl.String).str.strip_suffix(".0") if column.dtype.is_float() else column


def _format_value(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
    return str(value)


def escape_formulas(column: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    if column.dtype != pl.String:
        return column
    # The filters are in order of cost, so that most columns skip the expensive ones.
    formula_mask = column.str.contains(FORMULA_PATTERN)
    if not formula_mask.any():
        return column
    number_mask = column.cast(pl.Float64, strict=False).is_finite().fill_null(False)
    formula_mask &= ~number_mask
    if not formula_mask.any():
        return column
    formula_mask &= ~column.str.contains(AMOUNT_PATTERN)
    escaped_column = "'" + column
    return escaped_column.zip_with(formula_mask.fill_null(False), column).alias(column.name)
