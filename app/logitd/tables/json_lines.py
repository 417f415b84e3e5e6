"""Reading of JSON Lines in chunks. polars parses the regular ones; orjson parses the rest and reports bad lines.

With a schema, polars ignores other keys, does not distinguish null from an absent key, and converts any value in a
text column to a string. Counts of the chunk's colons and quotation marks show whether any of that has happened.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from logitd import limits
from logitd.arrays import Mask
from logitd.codes import ErrorCode
from logitd.errors import BadRequestError, InvalidInputError, LogitdError, quote_value
from logitd.tables.byte_scans import count_occurrences, has_bare_carriage_return
from logitd.tables.json_rows import ObjectCounts, build_table
from logitd.tables.json_text import parse_json
from logitd.tables.table import Table, check_cell_density
from logitd.tables.text import TextReader

CHUNK_BYTES = 8 * limits.MB
MIN_POLARS_LINES = 200  # fewer do not offset the cost of the sample and the checks
MIN_SAMPLE_LINES = 20
SAMPLE_FRACTION = 0.005
MAX_CELLS_PER_COLON = 4  # bounds the frame that polars allocates for sparse objects
MAX_NULLS_PER_ROW = 100  # each null costs a search of its line
# An escaped colon, which would invalidate the count, or an unpaired surrogate, which polars does not reject.
IRREGULAR_ESCAPE_REGEX = re.compile(rb"\\u(?:003[aA]|[dD][89abAB]..(?!\\u[dD][c-fC-F]))")


def read_json_lines(text: TextReader) -> Iterator[Table]:
    """Yield one batch for each chunk of `text` that has rows."""
    detected_format = {"format": "jsonl"}
    object_counts = ObjectCounts()
    first_line_number = 1
    first_row_number = 1
    while chunk := text.read_chunk(CHUNK_BYTES):
        table = _parse_with_polars(chunk, detected_format, object_counts)
        if table is None:
            lines = chunk.splitlines()
            rows = _parse_lines(lines, first_line_number)
            first_line_number += len(lines)
            if not rows:
                continue
            table = build_table(rows, None, detected_format, object_counts, first_row_number=first_row_number)
        else:
            first_line_number += len(table)
        first_row_number += len(table)
        yield table


def _parse_lines(lines: list[bytes], first_line_number: int) -> list[Any]:
    rows = []
    for line_number, line in enumerate(lines, first_line_number):
        if not line or line.isspace():
            continue
        try:
            rows.append(parse_json(line))
        except BadRequestError:
            raise InvalidInputError(
                ErrorCode.BAD_JSON_LINE,
                f"The JSON on line {line_number} is invalid: {quote_value(line.decode())}. Correct that line.",
            ) from None
    return rows


def _parse_with_polars(chunk: bytes, detected_format: dict[str, Any], object_counts: ObjectCounts) -> Table | None:
    """Return one row for each line of `chunk`, or None if the result might differ from that of `build_table`."""
    if count_occurrences(chunk, b"\n") < MIN_POLARS_LINES or has_bare_carriage_return(chunk):
        return None
    if b"\\" in chunk and IRREGULAR_ESCAPE_REGEX.search(chunk):
        return None
    colon_count = count_occurrences(chunk, b":")
    try:
        lines = pl.read_lines(chunk).to_series()
        schema = _infer_schema(lines)
        if not schema or len(schema) * len(lines) > MAX_CELLS_PER_COLON * colon_count:
            return None
        frame = pl.read_ndjson(chunk, schema=schema).rechunk()
        if frame.height != len(lines) or sum(frame.null_count().row(0)) > MAX_NULLS_PER_ROW * frame.height:
            return None
        key_masks = {series.name: _find_rows_with_key(series, lines) for series in frame if series.has_nulls()}
        key_counts = dict.fromkeys(schema, frame.height) | {key: int(mask.sum()) for key, mask in key_masks.items()}
        if not _has_all_values(frame, key_counts, chunk, colon_count):
            return None
        row_indices = _find_distinct_key_rows(list(key_masks.values()))
        key_table = _build_sample_table(lines.gather(row_indices))
    except pl.exceptions.PolarsError, pl.exceptions.PanicException, LogitdError:
        return None
    keys = _list_keys(key_table)
    if len(keys) != key_table.frame.width or not key_table.has_column_names:
        return None

    object_counts.row_count += frame.height
    object_counts.value_count += sum(key_counts.values())
    object_counts.keys.update(keys)
    check_cell_density(object_counts.row_count * len(object_counts.keys), object_counts.value_count)
    columns = zip(keys, key_table.column_names, strict=True)
    return Table(
        pl.DataFrame([frame.get_column(key).alias(name) for key, name in columns]),
        has_column_names=True,
        detected_format=detected_format,
        first_row_by_keys={fields: row_indices[index] for fields, index in key_table.first_row_by_keys.items()},
    )


def _build_sample_table(lines: Iterable[str]) -> Table:
    rows = [parse_json(line.encode()) for line in lines]
    return build_table(rows, None, {}, ObjectCounts(), first_row_number=1)


def _list_keys(table: Table) -> list[str]:
    """Return the keys of the objects in `table`, in order of first occurrence."""
    return list(dict.fromkeys(key for keys in table.first_row_by_keys for key in keys))


def _infer_schema(lines: pl.Series) -> dict[str, pl.DataType] | None:
    """Return the dtype of each key in a sample of `lines`, or None unless those are flat objects."""
    sample_size = max(MIN_SAMPLE_LINES, int(SAMPLE_FRACTION * len(lines)))
    sample = _build_sample_table(lines.gather_every(len(lines) // sample_size))
    keys = _list_keys(sample)
    has_one_key_per_column = len(keys) == sample.frame.width
    if not has_one_key_per_column or pl.Binary in sample.frame.dtypes or any('"' in key for key in keys):
        return None
    return dict(zip(keys, sample.frame.dtypes, strict=True))


def _find_rows_with_key(series: pl.Series, lines: pl.Series) -> Mask:
    """Return which of `lines` have the key `series.name`, with a value or with null."""
    key_mask = series.alias("").is_not_null().to_numpy(writable=True)
    null_indices = np.flatnonzero(~key_mask)
    encoded_keys = {json.dumps(series.name), json.dumps(series.name, ensure_ascii=False)}
    pattern = "|".join(f"{pl.escape_regex(key)}: ?null" for key in encoded_keys)
    key_mask[null_indices] = lines.gather(null_indices).str.contains(pattern).to_numpy()
    return key_mask


def _has_all_values(frame: pl.DataFrame, key_counts: dict[str, int], chunk: bytes, colon_count: int) -> bool:
    """Return whether `chunk` has no keys beyond `key_counts`, and only strings in the text columns of `frame`."""
    text_columns = [series.alias("") for series in frame if series.dtype == pl.String]
    unexplained_colon_count = colon_count - sum((1 + key.count(":")) * count for key, count in key_counts.items())
    if unexplained_colon_count:
        unexplained_colon_count -= sum(int(texts.str.count_matches(":", literal=True).sum()) for texts in text_columns)
    if unexplained_colon_count:
        return False
    if not text_columns:
        return True
    if any(texts.str.starts_with(bracket).any() for texts in text_columns for bracket in "[{"):
        return False
    quote_count = count_occurrences(chunk, b'"')
    if b"\\" in chunk:
        quote_count -= count_occurrences(chunk, b'\\"')
    string_count = sum(key_counts.values()) + sum(texts.count() for texts in text_columns)
    return quote_count == 2 * string_count


def _find_distinct_key_rows(key_masks: list[Mask]) -> list[int]:
    """Return the index of the first row with each combination of `key_masks`."""
    optional_masks = [pl.Series(str(index), mask) for index, mask in enumerate(key_masks) if not mask.all()]
    if not optional_masks:
        return [0]
    return pl.DataFrame(optional_masks).to_struct().arg_unique().to_list()
