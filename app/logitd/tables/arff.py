"""Reading of Weka's ARFF format, with dense or sparse rows."""

import re
from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.column_names import clean_column_names
from logitd.tables.table import Table, check_cell_density, check_column_count
from logitd.tables.text import TextReader

ARFF_PREFIX_REGEX = re.compile(rb"(?:\s++|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
CHUNK_BYTES = limits.MB
MAX_BATCH_CELLS = 1_000_000
NUMERIC_TYPES = ("numeric", "real", "integer")

QUOTED_PATTERN = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ATTRIBUTE_REGEX = re.compile(rf"@attribute\s+({QUOTED_PATTERN}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
# A field ends at a comma or at a comment, which follows whitespace. In a sparse row, it starts with the column index.
FIELD_REGEX = re.compile(rf"(?:^|,)\s*+((?:[0-9]++\s++)?(?:{QUOTED_PATTERN})|(?:[^,\s]++|\s++(?!%))*+)\s*+")
QUOTED_REGEX = re.compile(QUOTED_PATTERN)
ESCAPE_REGEX = re.compile(r"\\(.)")
ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}

type Cell = str | None


class Line(NamedTuple):
    number: int
    text: str


class Attribute(NamedTuple):
    name: str
    is_numeric: bool
    default: Cell  # the value that a sparse row omits


def read_arff(text: TextReader) -> Iterator[Table]:
    """Yield the rows of `text` in at least one batch."""
    lines = _iter_lines(text)
    attributes = _read_attributes(lines)
    names = clean_column_names([attribute.name for attribute in attributes], "the ARFF header")
    detected_format = {"format": "arff"}
    cell_count = 0
    value_count = 0
    for batch_lines in batched(lines, MAX_BATCH_CELLS // len(names), strict=False):
        cell_count += len(batch_lines) * len(names)
        value_count += sum(line.text.count(",") + line.text.count("\t") + 1 for line in batch_lines)
        check_cell_density(cell_count, value_count)
        columns = zip(*(_parse_row(line, attributes) for line in batch_lines), strict=True)
        frame = pl.DataFrame(list(map(_build_series, names, columns, attributes, strict=True)))
        yield Table(frame, has_column_names=True, detected_format=detected_format)
    if not cell_count:
        frame = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        yield Table(frame, has_column_names=True, detected_format=detected_format)


def _iter_lines(text: TextReader) -> Iterator[Line]:
    """Yield the stripped lines that are neither blank nor comments."""
    line_number = 0
    while chunk := text.read_chunk(CHUNK_BYTES):
        for raw_line in chunk.splitlines():
            line_number += 1
            line = raw_line.decode().strip()
            if line and not line.startswith("%"):
                yield Line(line_number, line)


def _read_attributes(lines: Iterator[Line]) -> list[Attribute]:
    """Consume `lines` up to and including @data."""
    attributes: list[Attribute] = []
    next(lines)  # @relation
    for line in lines:
        if attributes and line.text.lower().startswith("@data"):
            break
        match = ATTRIBUTE_REGEX.fullmatch(line.text)
        if not match or match[2].lower().startswith("relational"):
            raise InvalidInputError(
                ErrorCode.NOT_A_TABLE,
                f"The ARFF header is invalid on line {line.number}: {quote_value(line.text)}. "
                "It must declare numeric, nominal, string or date attributes, and end with @data.",
            )
        attributes.append(_parse_attribute(_unquote_text(match[1]), match[2]))
        check_column_count(len(attributes))
    if not attributes:
        raise InvalidInputError(ErrorCode.EMPTY_TABLE, "The ARFF file has no attributes. Send a file with data.")
    return attributes


def _parse_attribute(name: str, type_declaration: str) -> Attribute:
    if type_declaration.startswith("{"):
        first_level = _split_fields(type_declaration[1:].rpartition("}")[0])[0]
        return Attribute(name, is_numeric=False, default=_parse_cell(first_level))
    is_numeric = type_declaration.lower().startswith(NUMERIC_TYPES)
    return Attribute(name, is_numeric, default="0" if is_numeric else None)


def _parse_row(line: Line, attributes: list[Attribute]) -> list[Cell]:
    if line.text.startswith("{") and line.text.endswith("}"):
        return _parse_sparse_row(line, attributes)
    fields = _split_fields(line.text)
    if len(fields) == len(attributes) + 1 and not fields[-1]:  # a trailing comma
        fields.pop()
    if len(fields) != len(attributes):
        raise _build_row_error(line, len(attributes))
    return list(map(_parse_cell, fields))


def _parse_sparse_row(line: Line, attributes: list[Attribute]) -> list[Cell]:
    cells = [attribute.default for attribute in attributes]
    for field in filter(None, _split_fields(line.text[1:-1])):
        try:
            index_text, value = field.split(maxsplit=1)
            cells[range(len(cells)).index(int(index_text))] = _parse_cell(value)
        except ValueError:
            raise _build_row_error(line, len(attributes)) from None
    return cells


def _split_fields(text: str) -> list[str]:
    """Split `text` at the commas outside quotes, or else at the tabs, and drop a final comment."""
    if "," not in text:
        text = text.replace("\t", ",")
    if not any(character in text for character in "'\"%"):
        return [field.strip() for field in text.split(",")]
    fields = []
    for match in FIELD_REGEX.finditer(text):
        fields.append(match[1].strip())
        if text.startswith("%", match.end()):
            break
    return fields


def _parse_cell(field: str) -> Cell:
    return None if field in ("?", "") else _unquote_text(field)


def _unquote_text(text: str) -> str:
    if text[0] not in "'\"" or not QUOTED_REGEX.fullmatch(text):
        return text
    return ESCAPE_REGEX.sub(lambda match: ESCAPED_CHARACTERS.get(match[1], match[1]), text[1:-1])


def _build_series(name: str, cells: tuple[Cell, ...], attribute: Attribute) -> pl.Series:
    """Cast a numeric attribute, whose 1.234 is never 1234. It stays text if a cell is invalid, to be reported later."""
    texts = pl.Series(name, cells, dtype=pl.String)
    for dtype in (pl.Int64, pl.Float64) if attribute.is_numeric else ():
        numbers = texts.cast(dtype, strict=False)
        if numbers.null_count() == texts.null_count():
            return numbers
    return texts


def _build_row_error(line: Line, attribute_count: int) -> InvalidInputError:
    return InvalidInputError(
        ErrorCode.RAGGED_ROW,
        f"The ARFF row on line {line.number} does not match the {attribute_count} attributes: "
        f"{quote_value(line.text)}. Correct that line, and put any instance weight in an attribute.",
    )
