"""Conversion of the JSON objects that pandas writes for a DataFrame, to rows without the index."""

from collections.abc import Collection
from itertools import islice
from typing import Any, NamedTuple

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.cells import normalize_column_name
from logitd.tables.dates import is_date_text
from logitd.tables.header import HeaderHints, count_known_names
from logitd.tables.json_text import has_data_field, is_keyed_table

MAX_SAMPLED_KEYS = 100


class JsonRows(NamedTuple):
    """The fields "rows" and "columns" of a document, not yet validated."""

    rows: Any
    column_names: Any = None


def convert_to_rows(table: dict[str, Any], hints: HeaderHints) -> JsonRows:
    """Convert the orientations split, tight, table, columns, index and list. Return any other object as it is."""
    if has_data_field(table):
        if "schema" in table:
            return JsonRows(_drop_primary_key(table["data"], table["schema"], hints))
        names = table.get("columns")
        return JsonRows(table["data"], list(map(_format_name, names)) if isinstance(names, list) else names)
    if not is_keyed_table(table):
        return JsonRows(table)
    if isinstance(next(iter(table.values())), list):
        return _transpose_lists(table)
    if _is_keyed_by_row(table, hints):
        return JsonRows(list(table.values()))
    rows_by_index: dict[str, dict[str, Any]] = {}
    for name, column in table.items():
        for index, value in column.items():
            rows_by_index.setdefault(index, {})[name] = value
    return JsonRows(list(rows_by_index.values()))


def _format_name(name: Any) -> str:
    """Return the text of a column label, which can be a number, or a list with one part for each level."""
    return " ".join(map(str, name)) if isinstance(name, list) else str(name)


def _drop_primary_key(rows: list[Any], schema: Any, hints: HeaderHints) -> list[Any]:
    """Remove the index fields from `rows`, except those that an option or the model names."""
    primary_key = schema.get("primaryKey") if isinstance(schema, dict) else None
    if not isinstance(primary_key, list):
        return rows
    index_names = {name for name in map(str, primary_key) if normalize_column_name(name) not in hints.column_names}
    return [
        {name: value for name, value in row.items() if name not in index_names} if isinstance(row, dict) else row
        for row in rows
    ]


def _transpose_lists(columns: dict[str, list[Any]]) -> JsonRows:
    first_name, first_column = next(iter(columns.items()))
    for name, column in columns.items():
        if len(column) != len(first_column):
            raise InvalidInputError(
                ErrorCode.BAD_ROWS,
                f"The column {quote_value(name)} has {len(column)} values, but {quote_value(first_name)} has "
                f"{len(first_column)}. Use null for a missing value.",
            )
    return JsonRows(list(map(list, zip(*columns.values(), strict=True))), list(columns))


def _is_keyed_by_row(table: dict[str, dict[str, Any]], hints: HeaderHints) -> bool:
    """Return whether the outer keys of `table` are the index (orient="index"), and not the column names."""
    inner_keys = {key for inner_object in islice(table.values(), MAX_SAMPLED_KEYS) for key in inner_object}
    outer_score = _score_as_column_names(table, hints)
    inner_score = _score_as_column_names(inner_keys, hints)
    if outer_score == inner_score:
        raise InvalidInputError(
            ErrorCode.BAD_ROWS,
            "The JSON is an object of objects, and either its outer or its inner keys could be the column names. "
            'Send a list of rows, as pandas writes with orient="records".',
        )
    return inner_score > outer_score


def _score_as_column_names(keys: Collection[str], hints: HeaderHints) -> tuple[float, bool]:
    """Return the fraction of `keys` that are known names, and whether some key is neither an integer nor a date."""
    known_fraction = count_known_names(list(keys), hints) / max(len(keys), 1)
    has_text_key = not all(key.isdigit() or is_date_text(key) for key in islice(keys, MAX_SAMPLED_KEYS))
    return known_fraction, has_text_key
