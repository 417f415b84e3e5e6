"""Reading of Parquet files in batches of rows."""

import json
import os
import re
import struct
from collections.abc import Iterator
from typing import IO

import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, quote_value
from logitd.tables.cells import normalize_column_name
from logitd.tables.column_names import clean_column_names
from logitd.tables.decoded_size import check_text_size, count_text_bytes
from logitd.tables.header import HeaderHints
from logitd.tables.parquet_footer import read_footer
from logitd.tables.parquet_types import convert_to_plain_dtype, format_uuids
from logitd.tables.table import Table

PARQUET_MAGIC = b"PAR1"
BATCH_CELLS = 6_000_000
MIN_BATCH_ROWS = 1000
MAX_BATCH_ROWS = 1_000_000
MAX_DECIMAL_PRECISION = 38
# The names under which pyarrow and Dask store an index that has none.
INDEX_NAME_REGEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
# Those of fastparquet, which an ordinary column can have too.
AMBIGUOUS_INDEX_NAME_REGEX = re.compile(r"index|level_\d+")
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
METADATA_ERRORS = (LookupError, TypeError, ValueError, RecursionError, struct.error)


def read_parquet(
    file: IO[bytes], file_size: int, hints: HeaderHints, *, keep_index: bool, shard: tuple[int, int]
) -> Iterator[Table]:
    """Yield at least one batch, under the limits for a file of `file_size` bytes.

    A DataFrame's unnamed index is omitted, unless `keep_index` is set or `hints` name its column.
    `shard` is (index, count), and selects one of `count` equal ranges of rows.
    """
    # polars has no option for this, and otherwise panics on an offset such as +05:30.
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
    try:
        yield from _read_batches(file, file_size, hints, keep_index=keep_index, shard=shard)
    except POLARS_ERRORS + METADATA_ERRORS:
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE, "The Parquet file is damaged or truncated. Write it again."
        ) from None


def _read_batches(
    file: IO[bytes], file_size: int, hints: HeaderHints, *, keep_index: bool, shard: tuple[int, int]
) -> Iterator[Table]:
    lazy_frame = pl.scan_parquet(file)
    schema = lazy_frame.collect_schema()
    names = clean_column_names(schema.names(), "the Parquet file")
    _check_decimal_precisions(schema)
    row_count = lazy_frame.select(pl.len()).collect().item()
    _check_cell_count(row_count * len(names), file_size)
    # Numbers have a fixed size and need no conversion, which saves a wide table the work for each column.
    non_numeric_indices = [index for index, dtype in enumerate(schema.values()) if not dtype.is_numeric()]
    uuid_column_names: frozenset[str] = frozenset()
    if non_numeric_indices:
        footer = read_footer(file)
        _check_cell_count(footer.value_count, file_size)
        check_text_size(footer.text_bytes, file_size)
        uuid_column_names = footer.uuid_column_names
    index_names = [] if keep_index else _find_index_names(file, names)
    omitted_names = [name for name in index_names if normalize_column_name(name) not in hints.column_names]

    shard_index, shard_count = shard
    shard_start = row_count * shard_index // shard_count
    shard_end = row_count * (shard_index + 1) // shard_count
    batch_size = max(MIN_BATCH_ROWS, min(BATCH_CELLS // max(len(names), 1), MAX_BATCH_ROWS))
    detected_format = {"format": "parquet"}
    text_bytes = 0
    for batch_start in range(shard_start, shard_end, batch_size) or [shard_start]:
        frame = lazy_frame.slice(batch_start, min(batch_size, shard_end - batch_start)).collect().rechunk()
        for index in non_numeric_indices:
            series = frame.to_series(index)
            is_uuid = series.name in uuid_column_names and series.dtype == pl.Binary
            convert_series = format_uuids if is_uuid else convert_to_plain_dtype
            # polars would interpret a name like ^a$ as a regular expression.
            plain_series = convert_series(series.alias(""))
            text_bytes += count_text_bytes(plain_series)
            frame.replace_column(index, plain_series.alias(series.name))
        check_text_size(text_bytes, file_size)
        frame.columns = names
        for name in omitted_names:
            frame.drop_in_place(name)
        yield Table(frame, has_column_names=True, detected_format=detected_format, first_row_number=batch_start + 1)


def _find_index_names(file: IO[bytes], names: list[str]) -> list[str]:
    """Return those of the column `names` that store a DataFrame's unnamed index."""
    index_names = [name for name in names if INDEX_NAME_REGEX.fullmatch(name)]
    ambiguous_names = [name for name in names if AMBIGUOUS_INDEX_NAME_REGEX.fullmatch(name)]
    if ambiguous_names:
        pandas_metadata = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
        index_names += [name for name in ambiguous_names if name in pandas_metadata.get("index_columns", [])]
    return index_names


def _check_decimal_precisions(schema: pl.Schema) -> None:
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Decimal) and dtype.precision > MAX_DECIMAL_PRECISION:
            raise InvalidInputError(
                ErrorCode.NOT_A_TABLE,
                f"The Parquet column {quote_value(name)} is a decimal of {dtype.precision} digits; "
                f"at most {MAX_DECIMAL_PRECISION} are supported. Cast it to a double.",
            )


def _check_cell_count(cell_count: int, file_size: int) -> None:
    if cell_count > max(file_size * limits.MAX_COMPRESSION_RATIO, 64 * limits.MB):
        raise LimitExceededError(
            ErrorCode.UNPACKS_TOO_LARGE,
            f"The Parquet file decompresses to {cell_count:,} cells, which exceeds the limit of "
            f"{limits.MAX_COMPRESSION_RATIO} cells per byte. Send repeated rows once, with a weight.",
        )
