"""Reads a table's column as the values of a numeric or date feature."""

import re
import time

import numpy as np
import polars as pl

from logitd.arrays import Floats, Mask
from logitd.codes import ErrorCode
from logitd.encoders.cell_errors import build_cell_error, describe_cell
from logitd.encoders.locale_formats import has_ambiguous_cells
from logitd.errors import InvalidInputError, quote_value
from logitd.schema.features import NumericFeature
from logitd.tables.cells import TIME_UNIT, split_measurement
from logitd.tables.column import Column, ParsedCells
from logitd.tables.dates import SECONDS_PER_DAY
from logitd.tables.numeric_range import NumericRange
from logitd.tables.table import Table

MAX_FUTURE_DAYS = 3 * 365  # for a date with a two-digit year
WORKBOOK_TIME_DAY = -25_568  # 1899-12-31, the date of a workbook's times of day in a model of format 1
SERIAL_EPOCH = 25_569  # 1970-01-01 as a spreadsheet's serial date
MIN_SERIAL_DATE = 10_000  # in 1927; a smaller number may be a year
MAX_FRACTION_SCALE = 0.02  # values this small, relative to the training percentages, are assumed to be fractions
# The unit in "mass (kg)", "mass [kg]" or "mass_kg". In "price_per_kg" the last word is not that of the values.
NAME_UNIT_REGEX = re.compile(r"[(\[](?P<bracketed>[^()\[\]%]+)[)\]]$|(?<![_ .]per)[_ .](?P<last_word>[^\W\d_]+)$")


def read_numbers(
    table: Table, feature: NumericFeature, *, is_training: bool = False, remedy: str | None = None
) -> Floats:
    """Return the values of `feature`, with NaN for a missing value. Raise for an invalid or ambiguous cell.

    The result may be a read-only view of the column's buffer. `remedy` is for an invalid cell of a non-feature.
    """
    column = table.get_column(feature.name)
    is_plain_feature = feature.type == "numeric" and not feature.unit
    if is_training and is_plain_feature and column.finite_numbers is not None:
        return column.finite_numbers
    values, invalid_mask = _parse_text_cells(table, feature) if column.is_text else _parse_cells(column, feature)
    if is_training and column.is_text and feature.type == "datetime":
        _check_two_digit_years(table, feature.name, values)
    if feature.unit == "%" and "sheet" in table.detected_format:
        _check_percentage_scale(table, feature, values)
    if not is_training and invalid_mask.any():
        fallback_values = _parse_other_notation(table, feature)
        values = np.where(invalid_mask, fallback_values, values)
        invalid_mask = invalid_mask & ~np.isfinite(fallback_values)
    if invalid_mask.any():
        if remedy:
            raise build_cell_error(table, feature.name, invalid_mask, _describe_expected_value(feature), remedy)
        raise _build_invalid_cell_error(table, feature, invalid_mask, is_training=is_training)
    return values


def read_numeric_range(table: Table, feature: NumericFeature) -> NumericRange:
    """Return the range of the values of `feature` in a training table. Raise like `read_numbers`."""
    column = table.get_column(feature.name)
    return column.compute_range(read_numbers(table, feature, is_training=True))


def _parse_other_notation(table: Table, feature: NumericFeature) -> Floats:
    """Return the values of the cells that only the trained `feature` makes unambiguous, and NaN for the others.

    These are a spreadsheet's serial dates near the training range, and numbers with the unit that ends its name.
    """
    column = table.get_column(feature.name)
    if feature.type == "datetime" and "header" in table.detected_format:  # delimited text or a sheet
        serials = np.fmin(column.parse_numbers(".", "").values, column.parse_numbers(",", "").values)
        days = serials - SERIAL_EPOCH
        low, high = feature.expected_range
        return np.where((serials >= MIN_SERIAL_DATE) & (low <= days) & (days <= high), days, np.nan)
    name_match = NAME_UNIT_REGEX.search(feature.name)
    if feature.type == "numeric" and not feature.unit and name_match:
        unit = name_match["bracketed"] or name_match["last_word"]
        values = column.parse_numbers(feature.decimal or ".", unit).values
        if feature.decimal is None:  # 1,234 is ambiguous
            return np.where(abs(values) > abs(column.parse_numbers(",", unit).values), np.nan, values)
        return values
    return np.full(len(table), np.nan)


def _parse_text_cells(table: Table, feature: NumericFeature) -> ParsedCells:
    """Parse the cells in the locale format of `feature`. If it has none, each cell must show its own."""
    column = table.get_column(feature.name)
    if has_ambiguous_cells(feature, column.type_counts, table.detected_format):
        raise _build_ambiguity_error(table, feature)
    parsed_cells = _parse_cells(column, feature)
    if feature.decimal is None and feature.day_first is None and parsed_cells.invalid_mask.any():
        # The type counts do not show an ambiguous cell in a column that starts with a decimal comma.
        comma_values = column.parse_numbers(",", feature.unit).values
        if (abs(parsed_cells.values) > abs(comma_values)).any():
            raise _build_ambiguity_error(table, feature)
        return _reparse_cells(column, feature, parsed_cells, parsed_cells.invalid_mask)
    if feature.decimal == "," and table.float_texts:
        float_mask = column.cells.is_in(list(table.float_texts)).fill_null(False).to_numpy()
        return _reparse_cells(column, feature, parsed_cells, float_mask)
    return parsed_cells


def _parse_cells(column: Column, feature: NumericFeature) -> ParsedCells:
    if feature.type == "datetime" and feature.high < WORKBOOK_TIME_DAY + 1 and column.original_dtype == pl.Time:
        hours, invalid_mask = column.parse_numbers(".", TIME_UNIT)
        return ParsedCells(WORKBOOK_TIME_DAY + hours / 24, invalid_mask)
    if feature.type == "datetime":
        return column.parse_dates(bool(feature.day_first))
    return column.parse_numbers(feature.decimal or ".", feature.unit)


def _invert_locale_format(feature: NumericFeature) -> NumericFeature:
    if feature.type == "datetime":
        return feature.replace_fields(day_first=not feature.day_first)
    return feature.replace_fields(decimal="." if feature.decimal == "," else ",")


def _reparse_cells(column: Column, feature: NumericFeature, parsed_cells: ParsedCells, row_mask: Mask) -> ParsedCells:
    """Return `parsed_cells` with the cells in `row_mask` parsed in the other locale format."""
    values, invalid_mask = _parse_cells(column, _invert_locale_format(feature))
    return ParsedCells(
        np.where(row_mask, values, parsed_cells.values), np.where(row_mask, invalid_mask, parsed_cells.invalid_mask)
    )


def _build_invalid_cell_error(
    table: Table, feature: NumericFeature, invalid_mask: Mask, *, is_training: bool
) -> InvalidInputError:
    other_feature = _invert_locale_format(feature)
    other_invalid_mask = _parse_cells(table.get_column(feature.name), other_feature).invalid_mask
    if not other_invalid_mask[invalid_mask.argmax()]:
        remedy = f"Correct it, or set {_format_locale_option(other_feature)} if every row has that format."
    elif is_training:
        remedy = "Correct it, list it in missing_values, or list the column in categorical."
    elif feature.type == "numeric" and not feature.unit and _has_word_unit(table, feature, invalid_mask):
        remedy = "The model was trained without a unit. Convert it to the unit of training, and send the number alone."
    else:
        remedy = "Correct it, or leave it blank."
    return build_cell_error(table, feature.name, invalid_mask, _describe_expected_value(feature), remedy)


def _has_word_unit(table: Table, feature: NumericFeature, row_mask: Mask) -> bool:
    """Return whether the first cell in `row_mask` is a measurement such as 71 kg."""
    cell = table.get_column(feature.name).cells[int(row_mask.argmax())]
    return isinstance(cell, str) and split_measurement(cell) is not None


def _format_locale_option(feature: NumericFeature) -> str:
    if feature.type == "datetime":
        return f"day_first={str(feature.day_first).lower()}"
    return f"decimal={feature.decimal}"


def _build_ambiguity_error(table: Table, feature: NumericFeature) -> InvalidInputError:
    """Return an error that names a cell whose value depends on the locale format."""
    column = table.get_column(feature.name)
    values = _parse_cells(column, feature).values
    other_values = _parse_cells(column, _invert_locale_format(feature)).values
    if feature.type == "datetime":
        cell = describe_cell(table, feature.name, abs(values - other_values) > 0)
        return InvalidInputError(
            ErrorCode.AMBIGUOUS_DATE,
            f"{cell} is ambiguous: either the day or the month can be first. "
            "Specify day_first=true or day_first=false.",
        )
    comma_mask = abs(values) > abs(other_values)
    cell = describe_cell(table, feature.name, comma_mask if comma_mask.any() else abs(values) < abs(other_values))
    return InvalidInputError(
        ErrorCode.AMBIGUOUS_NUMBER,
        f"{cell} is ambiguous: it can have a thousands or a decimal separator. Specify decimal=. or decimal=,",
    )


def _check_two_digit_years(table: Table, column_name: str, epoch_days: Floats) -> None:
    """Reject a two-digit year that parses to the far future: it is more likely in the last century, or not a year."""
    future_mask = epoch_days > time.time() / SECONDS_PER_DAY + MAX_FUTURE_DAYS
    if not future_mask.any():
        return
    row_index = int(future_mask.argmax())
    iso_date = str(np.datetime64(int(epoch_days[row_index]), "D"))
    year = int(iso_date[:4])
    cell = table.get_column(column_name).cells[row_index]
    if not re.search(f"{year - 1}|{year}|{year + 1}", cell):  # a time zone offset can change the year
        raise InvalidInputError(
            ErrorCode.AMBIGUOUS_DATE,
            f"{quote_value(cell)} in column {quote_value(column_name)}, {table.format_row_location(row_index)}, "
            f"would be in {year}. Write the column's years with four digits.",
        )


def _check_percentage_scale(table: Table, feature: NumericFeature, values: Floats) -> None:
    """Reject fractions: a worksheet displays 60% but stores 0.6, and a model trained on the text 60% needs 60."""
    max_magnitude = np.fmax.reduce(abs(values), initial=0)
    training_magnitude = max(-feature.low, feature.high)
    is_fraction_scale = 0 < max_magnitude <= MAX_FRACTION_SCALE * training_magnitude
    if is_fraction_scale and not table.get_column(feature.name).type_counts.unit_counts["%"]:
        raise InvalidInputError(
            ErrorCode.AMBIGUOUS_NUMBER,
            f"The model was trained on text such as 60% in column {quote_value(feature.name)}, but this sheet "
            f"contains fractions such as {max_magnitude:g}. Save it as CSV, which keeps the percent signs.",
        )


def _describe_expected_value(feature: NumericFeature) -> str:
    if feature.type == "datetime":
        if feature.day_first is None:
            return "a date"
        return "a date with the day first" if feature.day_first else "a date with the month first"
    if feature.unit == TIME_UNIT:
        return "a time such as 13:30"
    description = "a finite number"
    if feature.unit:
        description += f" in {feature.unit}"
    if feature.decimal == ",":
        description += " with a decimal comma"
    return description
