"""The fast path from JSON rows to numbers and level codes, through a pydantic schema built for one model.

It accepts only rows whose cells are valid and unambiguous. For other rows it returns None, and the caller falls back
to the table encoder, which applies the locale options and builds the error messages.
"""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic_core import SchemaValidator, ValidationError, core_schema

from logitd.encoders.matching import ColumnMatcher
from logitd.errors import InvalidInputError
from logitd.schema.features import NumericFeature, TableSchema
from logitd.schema.inputs import EncodedInputs, EncodedRow
from logitd.schema.levels import UNSEEN_CODE, LevelCodes
from logitd.tables import cells, dates

MAX_ABSENT_FIELDS = 1000  # that other rows have; beyond it, the table reader applies its limit on distinct keys
MAX_CACHED_LAYOUTS = 16
MAX_CACHED_NAME_CHARACTERS = 1 << 16  # in all field names of a row; bounds the memory of the layout cache

type CellGetter = Callable[[Any], EncodedRow]
type ExtractedRows = tuple[list[EncodedRow], list[str]]  # rows and ignored fields; a plain tuple is faster to build


class _RowLayout(NamedTuple):
    get_cells: CellGetter  # takes a row's values followed by None, which it returns for each absent feature
    ignored_fields: dict[str, None]  # an ordered set


class RowEncoder:
    def __init__(self, schema: TableSchema, matcher: ColumnMatcher) -> None:
        self._schema = schema
        self._matcher = matcher
        self._input_names = [feature.name for feature in schema.input_features]
        self._validator = _build_rows_validator(schema)
        self._pack_row = struct.Struct(f"{len(schema.numeric_features)}d{len(schema.level_codes)}q").pack
        self._get_cached_layout = lru_cache(maxsize=MAX_CACHED_LAYOUTS)(self._build_layout)
        # orjson reuses the string objects of keys, and a dict lookup of an identical object skips the comparison.
        interned_names = list(orjson.loads(orjson.dumps(dict.fromkeys(self._input_names))))
        self._get_cells_by_name = _build_cell_getter(interned_names)
        has_dates = any(feature.type == "datetime" for feature in schema.numeric_features)
        self._has_plain_numbers = not has_dates and not schema.missing_values  # a JSON number is its own value
        self.is_all_numeric = self._has_plain_numbers and not schema.level_codes
        self._numeric_count = len(schema.numeric_features)
        self._level_encoders = list(map(_build_level_encoder, schema.level_codes))

    def extract_rows(self, document: Mapping[str, Any]) -> ExtractedRows | None:
        """Return each row's raw cells in input order, and the ignored fields; or None to use the table encoder."""
        rows = document.get("rows")
        if type(rows) is not list or not rows or "labels" in document:
            return None
        if type(rows[0]) is tuple:  # from RequestDecoder
            return rows, []
        try:
            if type(rows[0]) is dict:
                return self._extract_object_rows(rows)
            return self._extract_array_rows(rows, document.get("columns"))
        except InvalidInputError, ValueError, TypeError, AttributeError:
            return None

    def validate_rows(self, rows: list[EncodedRow]) -> list[EncodedRow] | None:
        """Convert raw cells to floats and level codes, or return None to use the table encoder.

        A number that matches several levels raises `ambiguous_level` here, because a table does not record which
        cells were JSON numbers.
        """
        try:
            validated_rows: list[EncodedRow] = self._validator.validate_python(rows)
        except ValidationError, TypeError, OverflowError:
            return None
        return validated_rows

    def encode_columns(self, rows: list[EncodedRow]) -> EncodedInputs | None:
        """Convert raw cells to column arrays, or return None to use the table encoder."""
        if self._has_plain_numbers:
            # Packing accepts only numbers, and is four times as fast as validating, which also reports the errors.
            with suppress(struct.error, InvalidInputError, ValueError, TypeError, OverflowError):
                inputs = self._pack_rows(self._encode_levels(rows), len(rows))
                if not np.count_nonzero(np.isinf(inputs.numbers)):
                    return inputs
        validated_rows = self.validate_rows(rows)
        return self._pack_rows(validated_rows, len(rows)) if validated_rows else None

    def _encode_levels(self, rows: list[EncodedRow]) -> Iterable[EncodedRow]:
        """Replace the categorical cells with their codes, without a Python call for each row."""
        if not self._level_encoders:
            return rows
        columns: list[Iterable[Any]] = list(zip(*rows, strict=True))
        for index, encode_level in enumerate(self._level_encoders, start=self._numeric_count):
            columns[index] = map(encode_level, columns[index])
        return zip(*columns, strict=True)

    def _pack_rows(self, rows: Iterable[EncodedRow], row_count: int) -> EncodedInputs:
        buffer = b"".join(starmap(self._pack_row, rows))
        matrix = np.frombuffer(buffer).reshape(row_count, -1)
        return EncodedInputs(matrix[:, : self._numeric_count].T, matrix[:, self._numeric_count :].view(np.int64))

    def _extract_object_rows(self, rows: list[Any]) -> ExtractedRows | None:
        try:  # fast path: the keys of every row are exactly the feature names
            if sum(map(len, rows)) == len(rows) * len(self._input_names):
                return list(map(self._get_cells_by_name, rows)), []
        except KeyError:
            pass
        extracted_rows = []
        ignored_fields: dict[str, None] = {}
        for row in rows:
            field_names = tuple(row)
            is_cacheable = sum(map(len, field_names)) < MAX_CACHED_NAME_CHARACTERS
            layout = self._get_cached_layout(field_names) if is_cacheable else self._build_layout(field_names)
            extracted_rows.append(layout.get_cells((*row.values(), None)))
            ignored_fields.update(layout.ignored_fields)
            if len(ignored_fields) > len(row) + MAX_ABSENT_FIELDS:
                return None
        return extracted_rows, list(ignored_fields)

    def _extract_array_rows(self, rows: list[Any], column_names: Any) -> ExtractedRows | None:
        row_length = len(rows[0])
        if set(map(type, rows)) != {list} or set(map(len, rows)) != {row_length}:
            return None
        if column_names is not None:
            if type(column_names) is not list or len(column_names) != row_length:
                return None
            get_cells, ignored_fields = self._build_layout(tuple(column_names))
            return [get_cells((*row, None)) for row in rows], list(ignored_fields)

        field_indices = self._matcher.match_by_position(row_length).field_indices
        target_index = field_indices.get(self._schema.target)
        if target_index is not None:
            class_codes = self._schema.class_codes
            if any(class_codes[row[target_index]] == UNSEEN_CODE for row in rows):
                return None
        get_cells = _build_cell_getter([field_indices[name] for name in self._input_names])
        return list(map(get_cells, rows)), []

    def _build_layout(self, field_names: tuple[str, ...]) -> _RowLayout:
        column_match = self._matcher.match_by_name(field_names, "a row")
        indices = [column_match.field_indices.get(name, -1) for name in self._input_names]
        return _RowLayout(_build_cell_getter(indices), dict.fromkeys(column_match.ignored_fields))


def _build_cell_getter(keys: Sequence[Any]) -> CellGetter:
    """Return an `itemgetter` that returns a tuple even for a single key."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return lambda row: (row[keys[0]],)


def _build_rows_validator(schema: TableSchema) -> SchemaValidator:
    number_schemas = [_build_number_schema(feature, schema.missing_values) for feature in schema.numeric_features]
    level_schemas = [
        core_schema.no_info_plain_validator_function(_build_level_encoder(level_codes))
        for level_codes in schema.level_codes
    ]
    row_schema = core_schema.tuple_schema([*number_schemas, *level_schemas])
    return SchemaValidator(core_schema.list_schema(row_schema))


def _build_level_encoder(level_codes: LevelCodes) -> Callable[[Any], int]:
    if not level_codes.has_levels_of_equal_value:
        return level_codes.__getitem__

    def encode_level(cell: Any) -> int:
        return level_codes.encode_number(cell) if type(cell) in (int, float) else level_codes[cell]

    return encode_level


def _build_number_schema(feature: NumericFeature, missing_values: Sequence[str]) -> core_schema.CoreSchema:
    missing_numbers = cells.parse_missing_numbers(missing_values)
    missing_cells = missing_numbers | {text.strip() for text in missing_values}
    parser_schema = core_schema.no_info_plain_validator_function(partial(_parse_numeric_cell, feature, missing_cells))
    if feature.type == "datetime" or missing_numbers:
        return parser_schema
    # A finite JSON number then needs no call into Python.
    finite_float_schema = core_schema.float_schema(strict=True, allow_inf_nan=False)
    return core_schema.union_schema([finite_float_schema, parser_schema], mode="left_to_right")


def _parse_numeric_cell(feature: NumericFeature, missing_cells: set[float | str], cell: Any) -> float:
    """Return the value of `cell`, or NaN if it is missing. Raise ValueError if it is invalid or ambiguous."""
    if cell is None or cell != cell:  # only NaN differs from itself
        return math.nan
    is_text = type(cell) is str
    if is_text and (cells.is_missing(cell) or cell.strip() in missing_cells):
        return math.nan

    value = None
    if feature.type == "datetime":
        date_orders = (True, False) if feature.day_first is None else (feature.day_first,)
        parsed_dates = {dates.parse_date(str(cell), day_first) for day_first in date_orders} - {None}
        if len(parsed_dates) == 1:
            value = parsed_dates.pop()
    elif not is_text:
        value = float(cell)
    elif feature.decimal or "," not in cell:
        value = cells.parse_number(cell, feature.decimal or ".", feature.unit)
    if value is None or math.isinf(value):
        raise ValueError("the cell is invalid or ambiguous")
    return math.nan if value in missing_cells else value
