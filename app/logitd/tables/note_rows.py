"""Recognition of a note below a table, such as its source, a footnote or a row count."""

import re
from collections.abc import Sequence

from logitd.tables.cells import is_missing, is_numeric_text
from logitd.tables.column_sample import PROSE_MARKER_REGEX, ColumnSample, Row, is_number_or_date

NOTE_KEYWORD_REGEX = re.compile(
    r"\W*(?:(?:data )?sources?|(?:foot)?notes?|generated|exported|printed|(?:last )?updated|downloaded|copyright"
    r"|confidential|end of|eof|page \d+|\d+ (?:rows?|records?)|quelle|fuente|fonte|источник|数据来源|资料来源|出典)\b",
    re.IGNORECASE,
)
RULE_REGEX = re.compile(r"[-=_*+| ]{3,}")
MIN_PADDED_COLUMNS = 3  # with fewer, one word beside blanks is as likely a row with a missing value


def is_note_row(row: Row, samples: Sequence[ColumnSample], ragged_text: str | None = None) -> bool:
    """Return whether `row` is a note and not data. `samples` describe the data, one for each cell.

    `ragged_text` is the whole row, if it has too few or too many cells for the table.
    """
    is_ragged = ragged_text is not None
    value_indices = [index for index, cell in enumerate(row) if not is_missing(cell)]
    if not value_indices and not is_ragged:
        return False
    first_index, *other_indices = value_indices or [0]
    sample = samples[first_index]
    first_cell = row[first_index].strip() or ragged_text or ""
    if is_number_or_date(first_cell) or first_cell in sample:
        return False
    text = ragged_text or " ".join(row[index].strip() for index in value_indices)
    if RULE_REGEX.fullmatch(text):
        return is_ragged or sample.is_typed
    if not any(map(str.isalpha, first_cell)):
        return False
    if len(row) == 1:
        return sample.is_typed and sample.is_prose(text)

    has_keyword = bool(NOTE_KEYWORD_REGEX.match(text)) and not any(map(NOTE_KEYWORD_REGEX.match, sample.values))
    has_marker = bool(PROSE_MARKER_REGEX.match(first_cell))
    if has_keyword and has_marker:
        return True
    if other_indices:  # a note that contains the delimiter, or a row of data
        if not (is_ragged or sample.is_typed) or any(row[index] in samples[index] for index in other_indices):
            return False
        has_number = any(is_numeric_text(row[index]) for index in other_indices)
        return has_keyword or (
            sample.is_prose(text if sample.is_typed else first_cell) and (has_marker or not has_number)
        )
    if is_ragged:
        return sample.is_typed or has_keyword or sample.is_prose(text)
    is_unusual_text = sample.is_prose(text) or (has_keyword and len(row) >= MIN_PADDED_COLUMNS)
    return is_unusual_text and (sample.is_typed or has_keyword or _has_no_row_with_one_value(samples, first_index))


def _has_no_row_with_one_value(samples: Sequence[ColumnSample], column_index: int) -> bool:
    """Return whether every sampled row has a value outside the column at `column_index`."""
    return any(sample.is_complete for index, sample in enumerate(samples) if index != column_index)
