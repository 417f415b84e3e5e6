"""Reading of delimited text in chunks. polars parses the regular ones; `csv` parses the rest and reports bad lines."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.options import ReadOptions
from logitd.tables.byte_scans import (
    collapse_spaces,
    count_occurrences,
    has_bare_carriage_return,
    has_possible_prefixed_integer,
)
from logitd.tables.cells import is_numeric_text, normalize_column_name
from logitd.tables.csv_dtypes import Dtype, infer_dtypes, replace_integer_dtypes, select_valid_dtypes
from logitd.tables.csv_rows import CsvRow, Dialect, override_field_size_limit, split_rows
from logitd.tables.delimiter import SINGLE_COLUMN_DELIMITER, detect_delimiter
from logitd.tables.header import HeaderHints, count_known_names, detect_layout
from logitd.tables.non_data_rows import drop_empty_rows
from logitd.tables.quoting import detect_quote_character
from logitd.tables.table import MAX_FOOTER_ROWS, Table, TrailingRow
from logitd.tables.text import TextReader

HEAD_BYTES = limits.MB
HEAD_ROW_COUNT = 200
MIN_CHUNK_BYTES = 16 * limits.MB
MAX_CHUNK_BYTES = 128 * limits.MB
CHUNK_BYTES_PER_COLUMN = 8192
BATCH_BYTES_PER_COLUMN = 1 << 17
MIN_LAST_CHUNK_FRACTION = 1 / 16


class DelimitedReader:
    """Detects the delimiter and layout of `text` on construction, then reads its rows in batches.

    With `verbatim`, every column is read as text.
    """

    def __init__(self, text: TextReader, options: ReadOptions, hints: HeaderHints, *, verbatim: bool) -> None:
        self._text = text
        skipped_line_count = options.skip_rows or 0
        head_row_count = HEAD_ROW_COUNT + skipped_line_count
        head = text.read_chunk(HEAD_BYTES)
        if head.count(b"\n") < head_row_count // 4:
            head += text.read_chunk(8 * HEAD_BYTES)
        lines = list(islice(_decode_lines(head), 2 * head_row_count))
        self._delimiter = detect_delimiter(lines, options, hints)
        quote_character = detect_quote_character(lines[skipped_line_count:], self._delimiter, hints)
        self._dialect = Dialect(self._delimiter, quote_character)
        if len(lines) == 1 and not head.endswith((b"\n", b"\r")):
            _reject_stripped_newlines(lines[0], self._dialect, hints)

        head_rows = _split_head_rows(lines, self._dialect, skipped_line_count)
        row_cells = [row.cells for row in head_rows]
        line_indices = [row.start_line_index for row in head_rows]
        self._layout = detect_layout(row_cells, line_indices, options, hints)
        if self._layout.has_header and _has_row_names(head_rows[self._layout.first_row_index :], lines, self._dialect):
            row_cells[self._layout.first_row_index].insert(0, "")
            self._layout = detect_layout(row_cells, line_indices, options, hints)
        first_row = head_rows[self._layout.first_row_index]
        self._next_line_index = first_row.start_line_index
        if self._layout.has_header:
            self._next_line_index = head_rows[self._layout.data_start_index - 1].end_line_index
        self._trailing_rows: list[TrailingRow] = []
        data_offset = len("".join(lines[: self._next_line_index]).encode())
        text.unread_chunk(head[data_offset:])

        data_rows = [cells for cells in row_cells[self._layout.data_start_index :] if any(cells)]
        self._min_cell_count = max(self._layout.names_by_index) + 1
        # Trailing delimiters give a row more cells than the table has columns.
        self._cell_count = max(self._min_cell_count, len(data_rows[0]) if data_rows else 0)
        # `has_possible_prefixed_integer` does not look inside single quotes.
        is_text_only = verbatim or options.decimal == "," or quote_character == "'"
        dtype_sample = [] if is_text_only else data_rows
        self._dtypes = infer_dtypes(dtype_sample, self._cell_count)
        for index, name in self._layout.names_by_index.items():
            is_default_target = not self._layout.has_header and index == self._min_cell_count - 1
            if self._dtypes[index] is pl.Float64 and (
                is_default_target or normalize_column_name(name) in hints.level_columns
            ):
                self._dtypes[index] = pl.String
        self._detected_format: dict[str, Any] = {
            "format": "csv",
            "delimiter": None if self._delimiter == SINGLE_COLUMN_DELIMITER else self._delimiter,
            **self._layout.describe_format(lines[: first_row.start_line_index]),
        }

    def iter_batches(self) -> Iterator[Table]:
        """Yield at least one batch. That of a wide table spans several chunks, because each column has a fixed cost."""
        chunk_bytes = max(MIN_CHUNK_BYTES, min(CHUNK_BYTES_PER_COLUMN * self._cell_count, MAX_CHUNK_BYTES))
        batch_bytes = min(BATCH_BYTES_PER_COLUMN * self._cell_count, MAX_CHUNK_BYTES)
        chunks_per_batch = max(1, round(batch_bytes / chunk_bytes))
        frames: list[pl.DataFrame] = []
        while True:
            frame = self._parse_chunk(self._read_chunk(chunk_bytes))
            if frames and frame.dtypes != frames[0].dtypes:
                yield self._build_batch(frames, trailing_rows=())
            frames.append(frame)
            del frame  # `_build_batch` releases the frames after it copies them
            is_last_chunk = self._text.is_at_end()
            if is_last_chunk or len(frames) == chunks_per_batch:
                yield self._build_batch(frames, self._trailing_rows)
            if is_last_chunk:
                return

    def _build_batch(self, frames: list[pl.DataFrame], trailing_rows: Sequence[TrailingRow]) -> Table:
        """Move the rows of `frames` to a table with one buffer for each column."""
        frame = drop_empty_rows(reduce(pl.DataFrame.vstack, frames).rechunk())
        frames.clear()
        return Table(
            frame,
            has_column_names=self._layout.has_header,
            detected_format=self._detected_format,
            trailing_rows=trailing_rows,
        )

    def _read_chunk(self, size: int) -> bytes:
        """Read about `size` bytes, and a short remainder too, so that the last batch has data above its footer."""
        chunk = self._text.read_chunk(size)
        next_chunk = self._text.read_chunk(size)
        if len(next_chunk) < size * MIN_LAST_CHUNK_FRACTION:
            return chunk + next_chunk
        self._text.unread_chunk(next_chunk)
        return chunk

    def _parse_chunk(self, chunk: bytes) -> pl.DataFrame:
        if chunk.isspace():  # blank lines only need to be counted
            self._next_line_index += count_occurrences(chunk, b"\n") or count_occurrences(chunk, b"\r")
            chunk = b""
        frame = self._parse_with_polars(chunk) if chunk else None
        return self._parse_with_csv_module(chunk) if frame is None else frame

    def _parse_with_polars(self, chunk: bytes) -> pl.DataFrame | None:
        """Return the rows of `chunk`, or None if polars might parse them differently from `csv`."""
        has_quotes = self._dialect.quote_character.encode() in chunk
        if has_quotes and _has_irregular_quoting(chunk, self._dialect):
            return None
        if has_bare_carriage_return(chunk):
            return None
        is_space_delimited = self._delimiter == " "
        if is_space_delimited:
            chunk = collapse_spaces(chunk)
        frame = self._read_frame(chunk)
        if frame is None or self._has_possible_short_rows(chunk, frame, has_quotes=has_quotes):
            return None
        names_by_index = self._layout.names_by_index
        unnamed_columns = [frame.to_series(index) for index in range(self._cell_count) if index not in names_by_index]
        if any(series.count() for series in unnamed_columns):
            return None
        self._next_line_index += count_occurrences(chunk, b"\n") if has_quotes or is_space_delimited else frame.height
        if unnamed_columns:
            frame = frame.drop([series.name for series in unnamed_columns])
        frame.columns = list(names_by_index.values())
        return frame

    def _read_frame(self, chunk: bytes) -> pl.DataFrame | None:
        """Parse `chunk` with the inferred dtypes, else as text, else return None.

        After a failure, later chunks keep only the dtypes that fit this chunk's text.
        """
        inferred_dtypes = self._dtypes
        if pl.Int64 in inferred_dtypes and has_possible_prefixed_integer(chunk, self._delimiter):
            inferred_dtypes = replace_integer_dtypes(inferred_dtypes)
        text_dtypes: list[Dtype] = [pl.String] * self._cell_count
        frame = self._read_with_dtypes(chunk, inferred_dtypes)
        if frame is None:
            if inferred_dtypes != text_dtypes:
                frame = self._read_with_dtypes(chunk, text_dtypes)
            self._dtypes = text_dtypes if frame is None else select_valid_dtypes(self._dtypes, frame)
        return frame

    def _read_with_dtypes(self, chunk: bytes, dtypes: list[Dtype]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                chunk,
                has_header=False,
                separator=self._delimiter,
                quote_char=self._dialect.quote_character,
                schema={str(index): dtype for index, dtype in enumerate(dtypes)},
            )
        except pl.exceptions.PolarsError:
            return None

    def _has_possible_short_rows(self, chunk: bytes, frame: pl.DataFrame, *, has_quotes: bool) -> bool:
        """Return whether some row may have too few cells. polars pads those with nulls, so count the delimiters."""
        if not frame.to_series(self._cell_count - 1).has_nulls():
            return False
        delimiter_count = count_occurrences(chunk, self._delimiter.encode())
        if has_quotes:
            quoted_counts = frame.select(pl.col(pl.String).str.count_matches(self._delimiter, literal=True).sum())
            if quoted_counts.width:
                delimiter_count -= sum(quoted_counts.row(0))
        delimiters_per_row = self._cell_count - 1
        if delimiter_count == frame.height * delimiters_per_row:
            return False
        if has_quotes:  # a blank line could be inside a cell
            return True
        blank_line_count = count_occurrences(b"\n" + chunk.replace(b"\r", b""), b"\n\n")
        return delimiter_count != (frame.height - blank_line_count) * delimiters_per_row

    @override_field_size_limit
    def _parse_with_csv_module(self, chunk: bytes) -> pl.DataFrame:
        pending_lines = deque(_decode_lines(chunk))
        chunk_end_line_index = self._next_line_index + len(pending_lines)

        def iter_lines() -> Iterator[str]:
            while pending_lines:
                yield pending_lines.popleft()
                if not pending_lines:  # a quoted cell continues beyond the chunk, or a footer does
                    pending_lines.extend(_decode_lines(self._text.read_chunk(HEAD_BYTES)))

        names = list(self._layout.names_by_index.values())
        rows = []
        for start_line_index, end_line_index, cells in split_rows(iter_lines(), self._dialect, self._next_line_index):
            self._next_line_index = end_line_index
            if len(cells) == len(names) == self._min_cell_count and not self._trailing_rows:
                rows.append(cells)
            elif any(map(str.strip, cells)):
                named_cells = [cells[index] if index < len(cells) else "" for index in self._layout.names_by_index]
                error = self._find_ragged_row_error(cells, line_number=start_line_index + 1)
                if error or self._trailing_rows:
                    self._add_trailing_row(TrailingRow(named_cells, self._delimiter.join(cells), error))
                else:
                    rows.append(named_cells)
            if end_line_index >= chunk_end_line_index and not self._trailing_rows:
                break
        self._text.unread_chunk("".join(pending_lines).encode())
        frame = pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
        return frame.select(pl.all().replace("", None))

    def _add_trailing_row(self, row: TrailingRow) -> None:
        """Keep a possible footer row, or reject the first ragged row if too many rows follow it."""
        self._trailing_rows.append(row)
        if len(self._trailing_rows) > MAX_FOOTER_ROWS:
            assert self._trailing_rows[0].error
            raise self._trailing_rows[0].error

    def _find_ragged_row_error(self, cells: list[str], *, line_number: int) -> InvalidInputError | None:
        """Return the error for a row that is too short, or that has a value outside the columns."""
        names_by_index = self._layout.names_by_index
        has_extra_value = any(cell.strip() for index, cell in enumerate(cells) if index not in names_by_index)
        if len(cells) >= self._min_cell_count and not has_extra_value:
            return None
        return InvalidInputError(
            ErrorCode.RAGGED_ROW,
            f"The row on line {line_number} has {len(cells)} cells, but the table has {len(names_by_index)} "
            f"columns: {quote_value(self._delimiter.join(cells))}. Correct or delete that line, "
            "name every column in the header, or set delimiter or skip_rows.",
        )


def _decode_lines(chunk: bytes) -> Iterator[str]:
    # Split before decoding, because `str.splitlines` also splits at characters such as U+2028.
    return (line.decode() for line in chunk.splitlines(keepends=True))


@override_field_size_limit
def _reject_stripped_newlines(line: str, dialect: Dialect, hints: HeaderHints) -> None:
    """Reject a file whose only `line` is a table with its newlines stripped, and not a single row for a model."""
    cells = next(split_rows([line], dialect)).cells
    has_too_many_cells = len(cells) > max(hints.column_counts, default=0)
    has_names_and_numbers = count_known_names(cells, hints) > 0 and any(map(is_numeric_text, cells))
    if has_too_many_cells or has_names_and_numbers:
        raise InvalidInputError(
            ErrorCode.NO_LINE_ENDS,
            "The table is a single line without a line ending. `curl -d @file` strips line endings: "
            "use `--data-binary @file` or `-F file=@file`.",
        )


@override_field_size_limit
def _split_head_rows(lines: list[str], dialect: Dialect, skipped_line_count: int) -> list[CsvRow]:
    rows = []
    try:
        for row in split_rows(lines[skipped_line_count:], dialect, skipped_line_count):
            rows.append(row)
    except InvalidInputError:  # `lines` may end inside a quoted cell
        if not rows:
            raise
    return rows


def _has_row_names(rows: Sequence[CsvRow], lines: list[str], dialect: Dialect) -> bool:
    """Return whether the header, `rows[0]`, has no cell for a first column of row names, as in R's write.table."""
    header, *other_rows = [row for row in rows if row.cells]
    long_rows = [row for row in other_rows if len(row.cells) == len(header.cells) + 1]
    if 2 * len(long_rows) <= len(other_rows) or not any(row.cells[-1].strip() for row in long_rows):
        return False
    row_names = [row.cells[0] for row in long_rows]
    if not all(row_names) or len(set(row_names)) < len(row_names):
        return False
    if all(lines[row.start_line_index].startswith(dialect.quote_character) for row in long_rows):
        return True
    # An unquoted decimal comma, or a delimiter inside a cell, also adds a cell to each row.
    is_numbered = row_names == [str(number) for number in range(1, len(row_names) + 1)]
    return len(row_names) > 1 and (is_numbered or dialect.delimiter != ",")


def _has_irregular_quoting(chunk: bytes, dialect: Dialect) -> bool:
    """Return whether `chunk`, which has quotation marks, uses them in a way that only `csv` handles."""
    quote = dialect.quote_character.encode()
    # Each test is much faster than the next, and usually fails.
    has_space_before_quote = b" " in chunk and count_occurrences(chunk, b" " + quote) > 0
    if has_space_before_quote and dialect.delimiter.encode() + b" " + quote in chunk:
        return True
    if b"\\" in chunk and count_occurrences(chunk, b"\\" + quote):
        return True
    if dialect.delimiter == " " and b"  " in chunk:  # `collapse_spaces` would alter quoted cells
        return True
    return count_occurrences(chunk, quote) % 2 == 1
