"""Converts the cells of a table to numbers and level codes, according to a model's schema."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from logitd import limits
from logitd.arrays import Floats, Ints
from logitd.codes import ErrorCode
from logitd.encoders.cell_errors import build_cell_error
from logitd.encoders.locale_formats import resolve_locale_formats
from logitd.encoders.matching import ColumnMatcher
from logitd.encoders.numbers import read_numbers
from logitd.errors import format_value_list
from logitd.options import ReadOptions
from logitd.schema.features import NumericFeature, TableSchema
from logitd.schema.inputs import EncodedInputs
from logitd.schema.levels import MISSING_CODE, MISSING_LEVEL, POOLED_LEVEL, UNSEEN_CODE, LevelCodes
from logitd.tables.cells import is_numeric_text, normalize_column_name
from logitd.tables.column_names import generate_column_names
from logitd.tables.header import HeaderHints
from logitd.tables.table import Table
from logitd.tables.type_counts import CellTypeCounts

JSON_FORMATS = ("json", "jsonl")


class AlignedTable(NamedTuple):
    table: Table
    ignored_columns: list[str]  # those that are not in the model's schema


def build_scoring_hints(matcher: ColumnMatcher) -> HeaderHints:
    """Return the model's column names and accepted row lengths, which help the reader to find the header row."""
    level_names = {matcher.schema.target, *(feature.name for feature in matcher.schema.categorical_features)}
    level_columns = set(map(normalize_column_name, level_names))
    for columns in matcher.columns_by_row_length.values():  # a table without a header has generated names
        name_pairs = zip(generate_column_names(len(columns)), columns, strict=True)
        level_columns.update(generated_name for generated_name, name in name_pairs if name in level_names)
    label_columns = _find_label_columns(matcher.schema)
    used_names = [*level_names, *(feature.name for feature in matcher.schema.numeric_features)]
    return HeaderHints(
        frozenset(matcher.columns_by_key),
        frozenset(matcher.columns_by_row_length),
        frozenset(level_columns),
        number_column_names=frozenset(map(normalize_column_name, used_names)) - label_columns,
        label_column_names=label_columns,
    )


def _find_label_columns(schema: TableSchema) -> frozenset[str]:
    """Return the normalized names of the columns that have a level or a class other than a number."""
    levels_by_name = {feature.name: feature.levels for feature in schema.categorical_features}
    levels_by_name[schema.target] = schema.class_names
    return frozenset(
        normalize_column_name(name)
        for name, levels in levels_by_name.items()
        if not all(level in (MISSING_LEVEL, POOLED_LEVEL) or is_numeric_text(level) for level in levels)
    )


def align_columns(table: Table, matcher: ColumnMatcher) -> AlignedTable:
    """Check the columns of `table` against the model's, name positional columns, and apply its `missing_values`."""
    schema = matcher.schema
    if table.first_row_by_keys:
        for field_names, row_index in table.first_row_by_keys.items():
            matcher.match_by_name(field_names, table.format_row_location(row_index))
        ignored_columns = [
            name for name in table.column_names if normalize_column_name(name) not in matcher.columns_by_key
        ]
    elif table.has_column_names:
        ignored_columns = matcher.match_by_name(table.column_names, "the table").ignored_fields
    else:
        column_match = matcher.match_by_position(len(table.column_names))
        table = table.rename_columns(list(column_match.field_indices))
        ignored_columns = []
    if ignored_columns and _is_start_of_file(table):
        matcher.check_file_columns(table.column_names, ignored_columns)
    table = table.set_missing_values(schema.missing_values)
    if not table.has_column_names and table.has_column(schema.target) and not schema.trials_column:
        read_labels(table, schema)  # raises for an unknown class, which indicates that the columns are shifted
    return AlignedTable(table, ignored_columns)


def _is_start_of_file(table: Table) -> bool:
    """A later batch of JSON Lines can be a few sparse rows. Only a file has an encoding; a JSON request has none."""
    is_json_request = table.detected_format["format"] == "json" and "encoding" not in table.detected_format
    return table.first_row_number == 1 and not is_json_request


def count_cell_types(table: Table, features: Sequence[NumericFeature]) -> dict[str, CellTypeCounts]:
    """Return the type counts from which a model's locale formats are resolved anew for `table`.

    Only the features that it stores as text have a locale format. The counts of JSON rows are empty, because one row
    must not change how another is parsed.
    """
    table_format = table.detected_format["format"]
    columns = {feature.name: table.get_column(feature.name) for feature in features if table.has_column(feature.name)}
    if table_format in JSON_FORMATS:
        return {name: CellTypeCounts(0, 0) for name, column in columns.items() if column.is_text}
    return {name: column.type_counts for name, column in columns.items() if column.is_text or table_format == "csv"}


def read_codes(table: Table, level_codes: LevelCodes) -> Ints:
    """Return each row's level code, `MISSING_CODE` or `UNSEEN_CODE`."""
    column = table.get_column(level_codes.column)
    if column.is_nested:
        invalid_mask = column.cells.is_not_null().to_numpy()
        raise build_cell_error(table, level_codes.column, invalid_mask, "a single value", "Flatten it.")
    value_indices, distinct_values = column.factorized
    has_typed_numbers = column.is_number and table.detected_format["format"] != "csv"
    encode_value = level_codes.encode_number if has_typed_numbers else level_codes.__getitem__
    distinct_codes = [*map(encode_value, distinct_values), MISSING_CODE]  # a null has the last index
    return np.array(distinct_codes, np.int32).take(value_indices)


def read_labels(table: Table, schema: TableSchema) -> Ints:
    """Return each row's index in `schema.classes`, or `MISSING_CODE`. Raise for an unknown class."""
    labels = read_codes(table, schema.class_codes)
    unseen_mask = labels == UNSEEN_CODE
    if unseen_mask.any():
        expected = f"one of the classes {format_value_list(schema.class_names)}"
        remedy = "Correct it or leave it blank; a new class needs a new model."
        raise build_cell_error(table, schema.target, unseen_mask, expected, remedy, code=ErrorCode.UNKNOWN_CLASS)
    return labels


def read_plain_numbers(
    table: Table, column_name: str, options: ReadOptions, *, unit: str = "", remedy: str | None = None
) -> Floats:
    """Return the numbers of a column that is no feature, in the locale format that its cells show."""
    feature = NumericFeature(name=column_name, type="numeric", unit=unit)
    type_counts = {column_name: table.get_column(column_name).type_counts}
    (feature,) = resolve_locale_formats([feature], type_counts, options, table.detected_format)
    return read_numbers(table, feature, remedy=remedy)


def read_sample_weights(table: Table, weight_column: str | None, options: ReadOptions) -> Floats:
    """Return each row's weight, or 1 if `table` lacks `weight_column`, times its count of successes or failures."""
    has_weights = weight_column is not None and table.has_column(weight_column)
    weights = read_weights(table, weight_column, options) if weight_column and has_weights else np.ones(len(table))
    return weights if table.trial_counts is None else weights * table.trial_counts[:, 0]


def read_weights(table: Table, column_name: str, options: ReadOptions) -> Floats:
    """Return the sample weights in `column_name`. Raise for one that is missing or out of range."""
    sample_weights = read_plain_numbers(table, column_name, options)
    valid_mask = (sample_weights >= 0) & (sample_weights < 1e15)  # false for NaN
    if not valid_mask.all():
        remedy = "Give every labeled row a weight."
        raise build_cell_error(table, column_name, ~valid_mask, "a weight from 0 to 1e15", remedy)
    return np.where(sample_weights < 1 / limits.MAX_MAGNITUDE, 0.0, sample_weights)  # their inverses overflow


def encode_table(table: Table, schema: TableSchema, numeric_features: Sequence[NumericFeature]) -> EncodedInputs:
    """Encode an aligned table. `numeric_features` are those of `schema`, with the locale formats of `table`."""
    numbers = np.empty((len(numeric_features), len(table)))
    for feature_index, feature in enumerate(numeric_features):
        numbers[feature_index] = read_numbers(table, feature)
    codes = np.empty((len(schema.level_codes), len(table)), np.int32)
    for feature_index, level_codes in enumerate(schema.level_codes):
        codes[feature_index] = read_codes(table, level_codes)
    return EncodedInputs(numbers, codes.T)


def encode_single_batch(table: Table, matcher: ColumnMatcher, options: ReadOptions) -> EncodedInputs:
    """Align and encode a table whose locale formats can be resolved from this batch alone."""
    aligned_table = align_columns(table, matcher).table
    features = matcher.schema.numeric_features
    type_counts = count_cell_types(aligned_table, features)
    numeric_features = resolve_locale_formats(features, type_counts, options, table.detected_format)
    return encode_table(aligned_table, matcher.schema, numeric_features)


def describe_detected_format(
    features: Sequence[NumericFeature], detected_format: Mapping[str, object]
) -> dict[str, object]:
    """Return `detected_format` with `decimal` and `day_first`. Each is None unless `features` agree on it."""
    decimal_separators = {feature.decimal for feature in features} - {None}
    date_orders = {feature.day_first for feature in features} - {None}
    return {
        **detected_format,
        "decimal": decimal_separators.pop() if len(decimal_separators) == 1 else None,
        "day_first": date_orders.pop() if len(date_orders) == 1 else None,
    }
