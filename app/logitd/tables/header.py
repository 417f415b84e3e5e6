"""Detection of the header, or of its absence, in the first rows of a text file or a sheet."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError
from logitd.options import ReadOptions
from logitd.tables.cells import is_missing, normalize_column_name
from logitd.tables.column_names import clean_column_names, generate_column_names
from logitd.tables.column_sample import Row, is_number_or_date
from logitd.tables.detected_format import excerpt_lines, join_cells
from logitd.tables.header_rows import combine_header_rows, count_annotation_rows, has_incomplete_names, is_name_row
from logitd.tables.table import check_column_count

MAX_SEARCHED_ROWS = 50
MAX_SEARCHED_COLUMNS = 200
LOOKAHEAD_ROW_COUNT = 8


@dataclass(frozen=True)
class HeaderHints:
    """What the request's options or its model imply about the table."""

    column_names: frozenset[str] = frozenset()  # normalized by `normalize_column_name`
    column_counts: frozenset[int] = frozenset()  # the valid counts for a table without a header
    level_columns: frozenset[str] = frozenset()  # normalized; in these, the text 3.10 must not become the float 3.1
    target: str | None = None
    training_encoding: str | None = None  # of the model's training file, unless that was Unicode
    has_quoted_values: bool = False  # whether single quotation marks are part of the model's levels or names
    # The columns to read as numbers, and as text, from a file that has value labels for its numeric codes.
    number_column_names: frozenset[str] = frozenset()
    label_column_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TableLayout:
    first_row_index: int  # of the header, or of the first data row if there is no header
    has_header: bool
    names_by_index: dict[int, str]  # omits the empty columns that have no name
    data_start_index: int
    annotation_lines: Sequence[str] = ()  # the rows between the header and the data

    def describe_format(self, skipped_lines: Sequence[str]) -> dict[str, Any]:
        """Return the layout's entries for `Table.detected_format`. `skipped_lines` precede the table."""
        entries = {"header": self.has_header, "skip_rows": len(skipped_lines), "skipped": excerpt_lines(skipped_lines)}
        if self.annotation_lines:
            entries["skipped_below_header"] = excerpt_lines(self.annotation_lines)
        return entries


class TableStart(NamedTuple):
    row_index: int
    has_header: bool


class Header(NamedTuple):
    row_indices: range
    cells: Row


def count_known_names(row: Row, hints: HeaderHints) -> int:
    """Return how many cells of `row` are in `hints.column_names`."""
    # One call normalizes all cells, because a row can have 100,000.
    normalized_cells = normalize_column_name("\0".join(row)).split("\0")
    return sum(map(hints.column_names.__contains__, map(str.strip, normalized_cells)))


def detect_layout(
    rows: Sequence[Row], line_indices: Sequence[int], options: ReadOptions, hints: HeaderHints
) -> TableLayout:
    """Locate the table in the first `rows` of a file. `line_indices` has the zero-based first line of each row."""
    skipped_line_count = options.skip_rows or 0
    row_indices = [
        index
        for index, row in enumerate(rows)
        if line_indices[index] >= skipped_line_count and any(map(str.strip, row))
    ]
    if not row_indices:
        raise InvalidInputError(ErrorCode.EMPTY_TABLE, "The table has no rows. Send a file with rows of data.")
    nonblank_rows = [rows[index] for index in row_indices]
    searched_rows = nonblank_rows[: MAX_SEARCHED_ROWS + LOOKAHEAD_ROW_COUNT]
    check_column_count(max(map(len, searched_rows)))
    start = _find_table_start(searched_rows, options, hints)
    header = None if options.header is False else _find_header(nonblank_rows, start, hints)
    if header is None:
        names = generate_column_names(_infer_column_count(nonblank_rows[start.row_index :], hints))
        first_row_index = row_indices[start.row_index]
        return TableLayout(
            first_row_index, has_header=False, names_by_index=dict(enumerate(names)), data_start_index=first_row_index
        )

    first_row_index = row_indices[header.row_indices.start]
    rows_below = nonblank_rows[header.row_indices.stop :]
    annotation_count = count_annotation_rows(header.cells, rows_below)
    return TableLayout(
        first_row_index,
        has_header=True,
        names_by_index=_read_header_names([header.cells, *rows_below], f"line {line_indices[first_row_index] + 1}"),
        data_start_index=row_indices[header.row_indices[-1] + annotation_count] + 1,
        annotation_lines=list(map(join_cells, rows_below[:annotation_count])),
    )


def _find_header(rows: Sequence[Row], start: TableStart, hints: HeaderHints) -> Header | None:
    """Return the header at `start`, combined with the row above or below it if that completes its names."""
    index = start.row_index
    # An option's value can be a comma-separated list.
    known_names = hints.column_names | {part.strip() for name in hints.column_names for part in name.split(",")}
    if index > 0 and (start.has_header or is_name_row(rows[index], rows[index + 1 :])):
        names = combine_header_rows(rows[index - 1], rows[index], known_names)
        if _is_group_label_row(rows[index - 1], rows[index], names, hints):
            return Header(range(index - 1, index + 1), names)
    if index + 1 < len(rows) and has_incomplete_names(rows[index], rows[index + 1]):
        is_header = start.has_header or not _has_number_or_date(rows[index])
        if is_header and is_name_row(rows[index + 1], rows[index + 2 :]):
            return Header(range(index, index + 2), combine_header_rows(rows[index], rows[index + 1], known_names))
    return Header(range(index, index + 1), rows[index]) if start.has_header else None


def _is_group_label_row(upper_row: Row, lower_row: Row, combined_names: Row, hints: HeaderHints) -> bool:
    """Return whether `upper_row` is part of the header. Above complete and distinct names, it is only a title."""
    if count_known_names(combined_names, hints) > count_known_names(lower_row, hints):
        return True
    if not has_incomplete_names(lower_row, upper_row) or has_incomplete_names(combined_names, ()):
        return False
    if has_incomplete_names(lower_row, ()):
        return True
    # A title can be above the unnamed index column of a DataFrame.
    labels = [cell for cell in upper_row if cell.strip()]
    is_title = len(labels) < 2 or _has_number_or_date(labels) or any(":" in label for label in labels)
    return not is_title and len(upper_row) >= len(lower_row) and not upper_row[0].startswith("#")


def _read_header_names(rows: Sequence[Row], location: str) -> dict[int, str]:
    """Return the names in the header, `rows[0]`, by column index. Omit the columns that are blank in all `rows`."""
    header = rows[0]
    column_indices = [index for index in range(len(header)) if not _is_blank_column(rows, index)]
    names = clean_column_names([header[index] for index in column_indices], location)
    return dict(zip(column_indices, names, strict=True))


def _infer_column_count(rows: Sequence[Row], hints: HeaderHints) -> int:
    """Return the column count of a table without a header. Trailing blank columns count only if `hints` need them."""
    column_count = _find_modal_length(rows[:MAX_SEARCHED_ROWS])
    while column_count > 1 and column_count not in hints.column_counts and _is_blank_column(rows, column_count - 1):
        column_count -= 1
    return column_count


def _find_table_start(rows: Sequence[Row], options: ReadOptions, hints: HeaderHints) -> TableStart:
    """Find the first of the non-blank `rows` that belongs to the table, and whether it is a header."""
    searched_count = 1 if options.skip_rows is not None else min(len(rows), MAX_SEARCHED_ROWS)
    column_count = _find_modal_length(reversed(rows))
    nonblank_counts = [_count_nonblank_cells(row) for row in rows]
    max_nonblank_count = max(nonblank_counts)

    # A title or a note has fewer cells than the table, or is padded with empty cells and has no data.
    candidate_indices = [
        index
        for index, row in enumerate(rows[:searched_count])
        if len(row) >= column_count - 1 and not _is_title_row(row, nonblank_counts[index], max_nonblank_count)
    ] or [0]
    full_length_indices = (index for index in candidate_indices if len(rows[index]) >= column_count)
    first_full_index = next(full_length_indices, candidate_indices[0])

    # Without a header to mark the table's start, a row that may be data is never skipped as a title.
    data_indices = (
        index for index in range(first_full_index) if _is_possible_data_row(rows[index], column_count, hints)
    )
    headerless_start = TableStart(next(data_indices, first_full_index), has_header=False)
    if options.header is False:
        return headerless_start

    header_index = _find_header_by_names(rows, searched_count, candidate_indices, hints)
    if header_index is not None:
        return TableStart(header_index, has_header=True)

    for index in candidate_indices:
        is_nearly_full = nonblank_counts[index] >= max_nonblank_count - 1
        if is_nearly_full and _has_text_above_values(rows[index], rows[index + 1 :]):
            return TableStart(index, has_header=True)
        if index >= first_full_index and _has_number_or_date(rows[index]):
            break

    if options.header:
        return TableStart(first_full_index, has_header=True)
    if not any(map(_has_number_or_date, rows[first_full_index:])):
        raise InvalidInputError(
            ErrorCode.AMBIGUOUS_HEADER,
            "The header cannot be detected: every cell is text, and no row contains the name of the target or of a "
            "model's column. Check those names, or set header=true or header=false.",
        )
    return headerless_start


def _find_header_by_names(
    rows: Sequence[Row], searched_count: int, candidate_indices: Sequence[int], hints: HeaderHints
) -> int | None:
    """Return the index of the row with the most known names, or None if no row has any.

    A tie goes to a row in `candidate_indices`, then to the first.
    """
    name_counts = {}
    for index, row in enumerate(rows[:searched_count]):
        name_count = count_known_names(row, hints)
        if name_count and not _is_coincidental_name_match(row, rows[index + 1 :], hints):
            name_counts[index] = name_count
    return max(name_counts, key=lambda index: (name_counts[index], index in candidate_indices, -index), default=None)


def _is_coincidental_name_match(row: Row, following_rows: Sequence[Row], hints: HeaderHints) -> bool:
    """Return whether `row` is data that contains a known name, such as the value `y` when the target is named `y`."""
    if count_known_names(row, hints) * 2 > len(row) or _has_text_above_values(row, following_rows):
        return False
    name_indices = [index for index, cell in enumerate(row) if normalize_column_name(cell) in hints.column_names]
    is_repeated_below = all(row[index] in _get_column_cells(following_rows, index) for index in name_indices)
    return (is_repeated_below or bool(hints.column_counts)) and _has_number_or_date(row)


def _has_text_above_values(row: Row, following_rows: Sequence[Row]) -> bool:
    """Return whether some text in `row` is above a column of numbers or dates."""
    lookahead_rows = following_rows[:LOOKAHEAD_ROW_COUNT]
    for index, cell in enumerate(row[:MAX_SEARCHED_COLUMNS]):
        if is_missing(cell) or is_number_or_date(cell):
            continue
        cells_below = [text for text in _get_column_cells(lookahead_rows, index) if not is_missing(text)]
        if cells_below and all(map(is_number_or_date, cells_below)):
            return True
    return False


def _is_title_row(row: Row, nonblank_count: int, max_nonblank_count: int) -> bool:
    """Return whether `row` is a title, or a `key:` with its value, above rows with at least twice as many cells."""
    if nonblank_count > 2 or nonblank_count * 2 > max_nonblank_count:
        return False
    first_cell = next(cell for cell in row if cell.strip())
    return not is_number_or_date(first_cell) and (nonblank_count == 1 or first_cell.strip().endswith(":"))


def _is_possible_data_row(row: Row, column_count: int, hints: HeaderHints) -> bool:
    if len(row) == column_count:
        return column_count in hints.column_counts
    return len(row) > 1 and all(is_number_or_date(cell) or is_missing(cell) for cell in row)


def _has_number_or_date(row: Row) -> bool:
    return any(map(is_number_or_date, row[:MAX_SEARCHED_COLUMNS]))


def _is_blank_column(rows: Sequence[Row], column_index: int) -> bool:
    return not any(column_index < len(row) and row[column_index].strip() for row in rows)


def _get_column_cells(rows: Sequence[Row], column_index: int) -> list[str]:
    return [row[column_index] for row in rows if column_index < len(row)]


def _count_nonblank_cells(row: Row) -> int:
    return len(list(filter(str.strip, row)))


def _find_modal_length(rows: Iterable[Row]) -> int:
    """Return the most common length of `rows`. A tie goes to the length that occurs first."""
    [(length, _)] = Counter(map(len, rows)).most_common(1)
    return length
