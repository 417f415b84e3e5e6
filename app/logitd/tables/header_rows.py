"""Headers of several rows: group labels above the names, and questions, units or types below them."""

from collections import Counter
from collections.abc import Sequence, Set
from itertools import zip_longest
from typing import NamedTuple

from logitd.tables.cells import is_missing, normalize_column_name
from logitd.tables.column_sample import Row, is_number_or_date, sample_column

MAX_ANNOTATION_ROWS = 3
MIN_DATA_ROWS = 4  # below annotations; fewer do not show what a row of data is like
MAX_COMPARED_COLUMNS = 200


class Mismatches(NamedTuple):
    """The cells of a row that differ from the columns below it."""

    wrong_type_count: int  # text above numbers or dates, and prose above levels
    blank_count: int  # above columns without missing values
    new_levels: list[str]


def count_annotation_rows(header: Row, rows: Sequence[Row]) -> int:
    """Return how many of `rows`, which follow `header`, describe its columns, as in a survey tool's export."""
    for row_count in range(min(MAX_ANNOTATION_ROWS, len(rows) - MIN_DATA_ROWS), 0, -1):
        if all(row != header and _is_annotation_row(row, rows[row_count:]) for row in rows[:row_count]):
            return row_count
    return int(1 < len(rows) <= MIN_DATA_ROWS and rows[0] != header and _is_units_row(rows[0], rows[1:]))


def is_name_row(row: Row, following_rows: Sequence[Row]) -> bool:
    """Return whether `row` could be the lower row of a header, and not the first of `following_rows`."""
    mismatches = _find_mismatches(row, following_rows) if len(following_rows) > 1 else None
    if mismatches is None:
        return False
    return mismatches.wrong_type_count > 0 or len(mismatches.new_levels) > 1


def has_incomplete_names(row: Row, other_row: Row) -> bool:
    """Return whether `row` repeats a name, or lacks one for a column that `other_row` labels."""
    keys = [normalize_column_name(cell) for cell in row if cell.strip()]
    cell_pairs = zip_longest(row, other_row, fillvalue="")
    return len(set(keys)) < len(keys) or any(other_cell.strip() and not cell.strip() for cell, other_cell in cell_pairs)


def combine_header_rows(upper_row: Row, lower_row: Row, known_names: Set[str]) -> list[str]:
    """Return each name of `lower_row` after its group label, unless `known_names` has only one of the two.

    A merged cell that is saved as text has its label in its first column, and blanks in the others.
    """
    name_counts = Counter(map(normalize_column_name, [*upper_row, *lower_row]))
    names = []
    group_label = ""
    for upper_cell, lower_cell in zip_longest(map(str.strip, upper_row), map(str.strip, lower_row), fillvalue=""):
        if lower_cell in ("", upper_cell):  # one cell that spans both rows
            group_label = ""
            names.append(upper_cell)
            continue
        group_label = upper_cell or group_label
        full_name = f"{group_label} {lower_cell}".strip()
        short_names = [cell for cell in (lower_cell, upper_cell) if name_counts[normalize_column_name(cell)] == 1]
        known_variants = (name for name in [full_name, *short_names] if normalize_column_name(name) in known_names)
        names.append(next(known_variants, full_name))
    return names


def _is_annotation_row(row: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether two cells of `row` differ from `data_rows`. One alone is more likely an invalid value."""
    mismatches = _find_mismatches(row, data_rows)
    if mismatches is None:
        return False
    # SurveyMonkey writes "Response" above each column of levels.
    has_repeated_label = len(set(mismatches.new_levels)) < len(mismatches.new_levels)
    text_count = mismatches.wrong_type_count + has_repeated_label
    return text_count > 0 and text_count + mismatches.blank_count > 1


def _is_units_row(row: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether `row` has several texts, all above numbers or dates. That needs no more than one data row."""
    mismatches = _find_mismatches(row, data_rows)
    text_count = sum(any(map(str.isalnum, cell)) and not is_missing(cell) for cell in row)
    return mismatches is not None and mismatches.wrong_type_count >= text_count >= 2


def _find_mismatches(row: Row, data_rows: Sequence[Row]) -> Mismatches | None:
    """Compare `row` with `data_rows`. Return None if it has a number, a date or a value that they have too."""
    cells = [cell.strip() for cell in row[:MAX_COMPARED_COLUMNS]]
    if any(map(is_number_or_date, cells)):
        return None
    wrong_type_count = 0
    blank_count = 0
    new_levels = []
    for column_index, cell in enumerate(cells):
        sample = sample_column(data_rows, column_index)
        if is_missing(cell):
            blank_count += not cell and sample.is_complete
        elif cell in sample:
            return None
        elif sample.is_typed or (sample.is_categorical and sample.is_prose(cell)):
            wrong_type_count += 1
        elif sample.is_categorical:
            new_levels.append(cell)
    return Mismatches(wrong_type_count, blank_count, new_levels)
