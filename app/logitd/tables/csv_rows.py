"""Splitting of delimited text into rows, with the standard library's `csv`."""

import csv
import io
import re
import threading
from _csv import Reader
from collections.abc import Iterable, Iterator
from contextlib import ContextDecorator
from typing import NamedTuple

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError
from logitd.tables.table import build_cell_too_long_error

CODE_FENCE_REGEX = re.compile(r"```\w*\s*")


class FieldSizeLimitOverride(ContextDecorator):
    """Sets `csv.field_size_limit` inside a `with` block or a decorated function.

    That limit is process-wide and readers run in several threads, so the first to enter sets it and the last to
    exit restores it.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._original_limit = 0
        self._active_count = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._active_count == 0:
                self._original_limit = csv.field_size_limit(self._limit)
            self._active_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._active_count -= 1
            if self._active_count == 0:
                csv.field_size_limit(self._original_limit)


override_field_size_limit = FieldSizeLimitOverride(limits.MAX_CELL_BYTES)


class Dialect(NamedTuple):
    delimiter: str
    quote_character: str = '"'

    def create_reader(
        self, lines: Iterable[str], *, strict: bool = False, escape_character: str | None = None
    ) -> Reader:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote_character,
            escapechar=escape_character,
            skipinitialspace=True,
            strict=strict,
        )


class CsvRow(NamedTuple):
    start_line_index: int  # zero-based
    end_line_index: int  # exclusive; a quoted cell can span lines
    cells: list[str]


def split_rows(lines: Iterable[str], dialect: Dialect, first_line_index: int = 0) -> Iterator[CsvRow]:
    """Yield the rows of `lines`, reading no line ahead. Iterate inside `override_field_size_limit`."""
    is_exhausted = False
    row_lines: list[str] = []
    escaped_quote = "\\" + dialect.quote_character

    def iter_normalized_lines() -> Iterator[str]:
        nonlocal is_exhausted
        for line in lines:
            if line.startswith("```") and CODE_FENCE_REGEX.fullmatch(line):
                yield "\n"
                continue
            if escaped_quote in line and not row_lines:
                line = _convert_backslash_escapes(line, dialect)
            if dialect.delimiter == " ":
                line = line.strip() + "\n"
            row_lines.append(line)
            yield line
        is_exhausted = True

    reader = dialect.create_reader(iter_normalized_lines())
    start_line_index = first_line_index
    try:
        for cells in reader:
            # An unclosed quotation mark consumes the lines up to the end of the input, or up to the next such mark.
            if is_exhausted or (len(row_lines) > 1 and not _parse_strict_row(row_lines, dialect)):
                raise InvalidInputError(
                    ErrorCode.UNCLOSED_QUOTE,
                    f"A quotation mark on line {start_line_index + 1} is never closed. "
                    "Close it, or escape it by doubling it inside a quoted cell.",
                )
            end_line_index = first_line_index + reader.line_num
            yield CsvRow(start_line_index, end_line_index, cells)
            start_line_index = end_line_index
            row_lines.clear()
    except csv.Error:
        raise build_cell_too_long_error(f"line {start_line_index + 1}") from None


def _parse_strict_row(lines: list[str], dialect: Dialect, *, escape_character: str | None = None) -> list[str] | None:
    """Return the cells of the row in `lines`, or None if its quoting is malformed."""
    reader = dialect.create_reader(lines, strict=True, escape_character=escape_character)
    try:
        return next(reader)
    except csv.Error:
        return None


def _convert_backslash_escapes(line: str, dialect: Dialect) -> str:
    """Rewrite `line` with doubled quotation marks if it is valid only with the backslash escapes of Spark and MySQL."""
    if dialect.delimiter == "\\" or _parse_strict_row([line], dialect):
        return line
    cells = _parse_strict_row([line], dialect, escape_character="\\")
    if not cells:
        return line
    output = io.StringIO()
    csv.writer(output, delimiter=dialect.delimiter, quotechar=dialect.quote_character).writerow(cells)
    return output.getvalue()
