"""The typical cells of a column, against which a row is recognized as data or not."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from logitd.tables.cells import is_missing, is_numeric_text
from logitd.tables.dates import is_date_text, parse_hours

MIN_TYPED_FRACTION = 0.75  # a sample can include invalid values and footer rows
MAX_TYPE_CHECKS = 24
MIN_ROWS_PER_LEVEL = 1.5
MIN_PROSE_WORDS = 3
# The start of a comment or a footnote, a label with a colon, JSON, or a question.
PROSE_MARKER_REGEX = re.compile(r"""[#*†‡©(\[]|--|==|//|\{"|[^\W\d][\w ]{0,40}(?::(?:\s|$)|：)|.{4,200}\?$""")
WORD_REGEX = re.compile(r"[^\W\d_]\S+")

type Row = Sequence[str]


class ColumnSample:
    """Some cells of one column, as text. Every property is computed on first use."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._raw_cells = cells

    def __contains__(self, cell: str) -> bool:
        return cell.strip() in self._cells

    @cached_property
    def _cells(self) -> list[str]:
        return [cell.strip() for cell in self._raw_cells]

    @cached_property
    def values(self) -> list[str]:
        return [cell for cell in self._cells if not is_missing(cell)]

    @property
    def is_complete(self) -> bool:
        return len(self.values) == len(self._cells)

    @cached_property
    def is_typed(self) -> bool:
        """Whether the values are numbers or dates."""
        values = self.values[:MAX_TYPE_CHECKS]
        return sum(map(is_number_or_date, values)) >= max(1, MIN_TYPED_FRACTION * len(values))

    @cached_property
    def is_categorical(self) -> bool:
        """Whether the values are texts that repeat, unlike names or free text."""
        return 0 < len(set(self.values)) * MIN_ROWS_PER_LEVEL <= len(self.values) and not self.is_typed

    def is_prose(self, text: str) -> bool:
        """Return whether `text` has the form of a note or a question, which none of the values has."""
        if PROSE_MARKER_REGEX.match(text) and not any(map(PROSE_MARKER_REGEX.match, self.values)):
            return True
        word_count = count_words(text)
        if word_count < MIN_PROSE_WORDS or not self.values:
            return False
        max_word_count = max(map(count_words, self.values))
        return self.is_typed or word_count > max_word_count * (1 if self.is_categorical else 2)


def sample_column(rows: Sequence[Row], column_index: int) -> ColumnSample:
    return ColumnSample(row[column_index] for row in rows if column_index < len(row))


def count_words(text: str) -> int:
    return len(WORD_REGEX.findall(text))


def is_number_or_date(cell: str) -> bool:
    return is_numeric_text(cell) or is_date_text(cell) or parse_hours(cell) is not None


def is_word(cell: str) -> bool:
    """Return whether `cell` has a letter, and is not a number, a date or a missing value."""
    return any(map(str.isalpha, cell)) and not is_missing(cell) and not is_number_or_date(cell)
