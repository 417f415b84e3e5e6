"""Detection of a file's format, and reading of its rows in batches of bounded size."""

import io
import re
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import IO

import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, format_value_list
from logitd.options import ReadOptions
from logitd.tables.archive import ZIP_MAGIC, extract_table, is_archive
from logitd.tables.arff import ARFF_PREFIX_REGEX, read_arff
from logitd.tables.delimited import DelimitedReader
from logitd.tables.footer import drop_footer_rows
from logitd.tables.header import HeaderHints
from logitd.tables.json_lines import read_json_lines
from logitd.tables.json_rows import read_json_document
from logitd.tables.json_text import (
    TABLE_KEYS,
    build_json_too_large_error,
    has_json_prefix,
    is_json_lines,
    normalize_document,
    parse_json,
)
from logitd.tables.non_data_rows import drop_repeated_headers
from logitd.tables.parquet import PARQUET_MAGIC, read_parquet
from logitd.tables.statistical import SIGNATURE_BYTES, detect_statistical_format, read_statistical_file
from logitd.tables.table import Table, build_cell_too_long_error
from logitd.tables.text import TextReader
from logitd.tables.workbook import OLE_MAGIC, read_workbook

MARKUP_REGEX = re.compile(rb"\s*(?:<!doctype|<html|<\?xml|%PDF)", re.IGNORECASE)
# JSON after a comment or a code fence is read as JSON Lines, so that the error names line 1.
COMMENTED_JSON_REGEX = re.compile(rb'(?:```|#|//).*\n\s*(?:\[\s*)?\{\s*"')


def read_batches(
    file: IO[bytes],
    options: ReadOptions,
    hints: HeaderHints,
    verbatim: bool = False,
    shard: tuple[int, int] = (0, 1),
) -> Iterator[Table]:
    """Yield the rows of a seekable `file` in any supported format, in at least one batch.

    With `verbatim`, delimited text stays text even in a column of plain numbers, and Parquet keeps a stored index.
    `shard` is (index, count), and selects one shard of a Parquet file.
    """
    raw_batches = _read_raw_batches(file, options, hints, verbatim=verbatim, shard=shard)
    next_row_number = None
    for batch, next_batch in pairwise(chain(raw_batches, [None])):
        assert batch is not None
        has_manual_layout = "header" in batch.detected_format  # delimited text or a sheet, not JSON or Parquet
        if has_manual_layout:
            batch = drop_repeated_headers(batch)
        if next_row_number is not None:
            batch.first_row_number = next_row_number
        next_row_number = batch.first_row_number + len(batch)
        _check_cell_lengths(batch)
        if has_manual_layout and next_batch is None:
            batch = drop_footer_rows(batch, hints)
        yield batch


def _read_raw_batches(
    file: IO[bytes], options: ReadOptions, hints: HeaderHints, *, verbatim: bool, shard: tuple[int, int]
) -> Iterator[Table]:
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if not is_archive(file):
        yield from _read_table_file(file, file_size, options, hints, verbatim=verbatim, shard=shard)
        return
    with extract_table(file, file_size) as (member_name, member_file):
        for batch in _read_table_file(member_file, file_size, options, hints, verbatim=verbatim, shard=shard):
            batch.detected_format |= {"compression": "zip", "member": member_name}
            yield batch


def _read_table_file(
    file: IO[bytes], file_size: int, options: ReadOptions, hints: HeaderHints, *, verbatim: bool, shard: tuple[int, int]
) -> Iterator[Table]:
    """Read a file that is not an archive. Its limits depend on `file_size`, which is that of its archive, if any."""
    head = file.read(SIGNATURE_BYTES)
    file.seek(0)
    if head.startswith(PARQUET_MAGIC):
        yield from read_parquet(file, file_size, hints, keep_index=verbatim, shard=shard)
    elif head.startswith((ZIP_MAGIC, OLE_MAGIC)):
        yield read_workbook(file.read(), file_size, options, hints)
    elif statistical_format := detect_statistical_format(head):
        yield read_statistical_file(file.read(), file_size, statistical_format, options, hints)
    else:
        text = TextReader(file, options.encoding, hints.training_encoding)
        for batch in _read_text_batches(text, options, hints, verbatim=verbatim):
            batch.detected_format |= text.describe_format()
            yield batch


def _read_text_batches(
    text: TextReader, options: ReadOptions, hints: HeaderHints, *, verbatim: bool
) -> Iterator[Table]:
    head = text.read_chunk(limits.MB)
    text.unread_chunk(head)
    if MARKUP_REGEX.match(head) or head.startswith((PARQUET_MAGIC, ZIP_MAGIC)):
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE,
            "The file is not a table: line 1 starts a web page, a document or a compressed binary file. "
            "Send delimited text or JSON Lines, plain or gzipped, or else Parquet, xlsx or xls without gzip.",
        )
    if COMMENTED_JSON_REGEX.match(head) or (has_json_prefix(head) and is_json_lines(head)):
        yield from read_json_lines(text)
    elif has_json_prefix(head):
        yield _read_json_file(text, hints)
    elif ARFF_PREFIX_REGEX.match(head):
        yield from read_arff(text)
    else:
        yield from DelimitedReader(text, options, hints, verbatim=verbatim).iter_batches()


def _read_json_file(text: TextReader, hints: HeaderHints) -> Table:
    content = text.read_chunk(limits.MAX_JSON_BYTES)
    if text.read_chunk(1):
        raise build_json_too_large_error()
    document = normalize_document(parse_json(content))
    if "rows" in document:
        extra_keys = sorted(document.keys() - TABLE_KEYS)
        if extra_keys:
            raise InvalidInputError(
                ErrorCode.UNKNOWN_OPTION,
                f"A JSON file may contain only the table, but this one also has {format_value_list(extra_keys)}. "
                "Send those as form fields or in the query string, or send the JSON itself as the body.",
            )
    return read_json_document(document, hints)


def _check_cell_lengths(table: Table) -> None:
    max_lengths = table.frame.select(pl.col(pl.String).str.len_bytes().max())
    if not max_lengths.width:
        return
    for name, max_length in max_lengths.row(0, named=True).items():
        if max_length and max_length > limits.MAX_CELL_BYTES:
            row_index = table.get_column(name).cells.str.len_bytes().arg_max() or 0
            raise build_cell_too_long_error(table.format_row_location(row_index))
