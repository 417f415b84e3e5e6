"""Reading of tables from a JSON document or from parsed JSON rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import orjson
import polars as pl

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, quote_value
from logitd.tables.cells import normalize_column_name
from logitd.tables.column_names import clean_column_names, generate_column_names
from logitd.tables.header import HeaderHints
from logitd.tables.json_orientations import convert_to_rows
from logitd.tables.json_text import build_json_too_deep_error
from logitd.tables.table import Table, check_cell_density, check_column_count

MAX_OBJECT_CELLS = 200_000_000  # in one batch


@dataclass
class ObjectCounts:
    """Counts of the JSON objects in all batches so far."""

    row_count: int = 0
    value_count: int = 0
    keys: set[str] = field(default_factory=set)


def read_json_document(document: Any, hints: HeaderHints | None = None) -> Table:
    """Build a table from a list of rows, or from an object with "rows" and optional "columns" and "labels".

    "rows" may also be an object in one of pandas' orientations, in which `hints` identify the column names.
    """
    fields = document if isinstance(document, dict) else {"rows": document}
    rows = fields.get("rows")
    raw_names = fields.get("columns")
    labels = fields.get("labels")
    if isinstance(rows, dict):
        rows, raw_names = convert_to_rows(rows, hints or HeaderHints())
    if not isinstance(rows, list):
        raise InvalidInputError(ErrorCode.NO_TABLE, 'The JSON requires "rows": a list of objects or a list of arrays.')
    if raw_names is not None and not _is_string_list(raw_names):
        raise InvalidInputError(ErrorCode.BAD_ROWS, '"columns" must be a list of names, one for each value in a row.')
    table = build_table(rows, raw_names, {"format": "json"}, ObjectCounts(), first_row_number=1)
    if labels is not None:
        if not isinstance(labels, list) or len(labels) != len(rows):
            raise InvalidInputError(
                ErrorCode.BAD_ROWS, f'"labels" must be a list with one label for each of the {len(rows)} rows.'
            )
        table.labels = _build_series("labels", labels)
    return table


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def build_table(
    rows: list[Any],
    raw_names: list[str] | None,
    detected_format: dict[str, Any],
    object_counts: ObjectCounts,
    *,
    first_row_number: int,
) -> Table:
    """Build a table from objects, or from arrays with optional `raw_names`. `first_row_number` is for errors."""
    row_type = dict if not rows or isinstance(rows[0], dict) else list
    if set(map(type, rows)) - {row_type}:
        invalid_index = next(index for index, row in enumerate(rows) if type(row) is not row_type)
        raise InvalidInputError(
            ErrorCode.BAD_ROWS,
            f"The rows must be all objects or all arrays, but row {first_row_number + invalid_index} is "
            f"{quote_value(rows[invalid_index])}. Correct that row.",
        )
    if row_type is dict:
        return _build_table_from_objects(rows, detected_format, object_counts, first_row_number)
    names = clean_column_names(raw_names, '"columns"') if raw_names else generate_column_names(len(rows[0]))
    check_column_count(len(names))
    if set(map(len, rows)) != {len(names)}:
        invalid_index = next(index for index, row in enumerate(rows) if len(row) != len(names))
        raise InvalidInputError(
            ErrorCode.RAGGED_ROW,
            f"There are {len(rows[invalid_index])} values in row {first_row_number + invalid_index}, "
            f"but the table has {len(names)} columns. Use null for a missing value.",
        )
    columns = list(zip(*rows, strict=True))
    frame = _build_frame(names, columns, len(rows))
    float_texts = _collect_float_texts(frame, columns)
    return Table(frame, has_column_names=bool(raw_names), detected_format=detected_format, float_texts=float_texts)


def _build_table_from_objects(
    rows: list[dict[str, Any]], detected_format: dict[str, Any], object_counts: ObjectCounts, first_row_number: int
) -> Table:
    first_row_by_keys = _index_distinct_keys(rows, object_counts)
    first_variants: dict[str, str] = {}  # by normalized name; the first variant names the column
    names_by_field: dict[str, str] = {}
    for fields, row_index in first_row_by_keys.items():
        cleaned_names = clean_column_names(fields, f"row {first_row_number + row_index}")
        for key, name in zip(fields, cleaned_names, strict=True):
            names_by_field[key] = first_variants.setdefault(normalize_column_name(name), name)
    names = list(first_variants.values())
    check_column_count(len(names))
    if len(names) * len(rows) > MAX_OBJECT_CELLS:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_CELLS,
            f"The {len(rows):,} rows and their {len(names):,} distinct keys exceed the limit of "
            f"{MAX_OBJECT_CELLS:,} cells. Send fewer rows or keys.",
        )
    columns: Sequence[Sequence[Any]]
    if len(first_row_by_keys) == 1:
        columns = list(zip(*map(dict.values, rows), strict=True))
    else:
        renamed_rows = [{names_by_field[key]: value for key, value in row.items()} for row in rows]
        columns = [[row.get(name) for row in renamed_rows] for name in names]
    frame = _build_frame(names, columns, len(rows))
    return Table(
        frame,
        has_column_names=True,
        detected_format=detected_format,
        first_row_by_keys=first_row_by_keys,
        float_texts=_collect_float_texts(frame, columns),
    )


def _collect_float_texts(frame: pl.DataFrame, columns: Sequence[Sequence[Any]]) -> frozenset[str]:
    text_columns = (values for values, dtype in zip(columns, frame.dtypes, strict=True) if dtype == pl.String)
    floats = {value for values in text_columns for value in values if type(value) is float}
    return frozenset(filter(None, map(_format_scalar, floats)))


def _index_distinct_keys(rows: list[dict[str, Any]], counts: ObjectCounts) -> dict[tuple[str, ...], int]:
    """Return the first row index for each distinct tuple of keys. Update `counts`, and stop at the density limit."""
    counts.row_count += len(rows)
    counts.value_count += sum(map(len, rows))
    first_row_by_keys: dict[tuple[str, ...], int] = {}
    for row_index, keys in enumerate(map(tuple, rows)):
        if keys not in first_row_by_keys:
            first_row_by_keys[keys] = row_index
            counts.keys.update(keys)
            check_cell_density(counts.row_count * len(counts.keys), counts.value_count)
    return first_row_by_keys


def _build_frame(names: list[str], columns: Sequence[Sequence[Any]], row_count: int) -> pl.DataFrame:
    if not names:
        return pl.DataFrame(height=row_count)
    return pl.DataFrame([_build_series(name, values) for name, values in zip(names, columns, strict=True)])


def _build_series(name: str, values: Sequence[Any]) -> pl.Series:
    """Build a series with the dtype that all of `values` share, or as text if their types are mixed."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types == {bool}:
        return pl.Series(name, values, dtype=pl.Boolean)
    if value_types <= {str}:
        return pl.Series(name, values, dtype=pl.String)
    if value_types <= {int, float}:
        series = pl.Series(name, values, dtype=pl.Int64 if value_types == {int} else pl.Float64, strict=False)
        if not series.has_nulls() or series.null_count() == values.count(None):  # an overflow adds a null
            return series
    if value_types & {dict, list}:  # Binary marks a column that can be passed through, but cannot be a feature
        try:
            serialized_values = [None if value is None else orjson.dumps(value) for value in values]
        except orjson.JSONEncodeError:
            raise build_json_too_deep_error() from None
        return pl.Series(name, serialized_values, dtype=pl.Binary)
    return pl.Series(name, [_format_scalar(value) for value in values], dtype=pl.String)


def _format_scalar(value: Any) -> str | None:
    if value is None or value != value:  # null or NaN
        return None
    if isinstance(value, bool):
        return str(value).lower()
    text = str(value)
    # The text 1.234 could mean 1234. A fourth decimal keeps the number 1.234 unambiguous.
    if isinstance(value, float) and text[-4:-3] == "." and "e" not in text:
        return text + "0"
    return text
