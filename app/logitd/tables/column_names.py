"""Validation of the column names that a file has, and generation of those that it lacks."""

from collections.abc import Sequence

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.cells import normalize_column_name
from logitd.tables.table import check_column_count


def generate_column_names(column_count: int) -> list[str]:
    """Return the column names of a table without a header."""
    return [f"x{number}" for number in range(1, column_count + 1)]


def generate_placeholder_name(column_index: int) -> str:
    """Return the name of a column whose header cell is blank."""
    return f"unnamed{column_index + 1}"


def clean_column_names(raw_names: Sequence[str], location: str) -> list[str]:
    """Strip `raw_names` and replace the blank ones. Reject a duplicate with an error that names `location`."""
    check_column_count(len(raw_names))
    names = [name.strip() or generate_placeholder_name(index) for index, name in enumerate(raw_names)]
    seen_keys = set()
    for name in names:
        key = normalize_column_name(name)
        if key in seen_keys:
            raise InvalidInputError(
                ErrorCode.REPEATED_COLUMN,
                f"The column name {quote_value(name)} occurs twice in {location}, ignoring case. Rename one column.",
            )
        seen_keys.add(key)
    return names
