"""Detection of the delimiter from the first lines of a text file."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from logitd.options import ReadOptions
from logitd.tables.csv_rows import Dialect, override_field_size_limit
from logitd.tables.header import MAX_SEARCHED_ROWS, HeaderHints, count_known_names
from logitd.tables.quoting import detect_quote_character

CANDIDATE_DELIMITERS = "\t;|, "  # in order of preference: a character that is rare inside cells is stronger evidence
SINGLE_COLUMN_DELIMITER = "\x1f"  # a control character, so that no line is split
SEP_DIRECTIVE_REGEX = re.compile(r'"?sep=(.)"?\s*')  # Excel's first line
MIN_CONSISTENCY = 0.5
# Text contains spaces too, so a space must split nearly every row into the same number of cells.
MIN_SPACE_CONSISTENCY = 0.6
SPACE_CONSISTENCY_PENALTY = 0.3


class DelimiterScore(NamedTuple):
    """The evidence for a delimiter. Scores compare field by field."""

    known_name_count: int = 0  # in the row that has the most
    consistency: float = 0  # the fraction of rows that have the most common cell count


def detect_delimiter(lines: list[str], options: ReadOptions, hints: HeaderHints) -> str:
    """Return the delimiter from `options`, else from a `sep=` line, else the candidate with the best score."""
    if options.delimiter:
        return options.delimiter
    directive_match = SEP_DIRECTIVE_REGEX.fullmatch(lines[0]) if lines else None
    if directive_match and directive_match[1].isascii() and directive_match[1] != '"':
        return directive_match[1]
    nonblank_lines = [line for line in lines[options.skip_rows or 0 :] if line.strip()]
    sample_lines = nonblank_lines[: 2 * MAX_SEARCHED_ROWS]
    if not sample_lines:
        return SINGLE_COLUMN_DELIMITER
    scores = {delimiter: _score_delimiter(sample_lines, delimiter, hints) for delimiter in CANDIDATE_DELIMITERS}
    best_delimiter = max(scores, key=scores.__getitem__)
    best_score = scores[best_delimiter]
    is_first_line_known_name = count_known_names([sample_lines[0].strip().strip("\"'")], hints) > 0
    if is_first_line_known_name and best_delimiter == " ":  # a value of the only column can contain its name
        return SINGLE_COLUMN_DELIMITER
    if best_score.known_name_count or (best_score.consistency >= MIN_CONSISTENCY and not is_first_line_known_name):
        return best_delimiter
    return SINGLE_COLUMN_DELIMITER


@override_field_size_limit
def _score_delimiter(lines: list[str], delimiter: str, hints: HeaderHints) -> DelimiterScore:
    if not any(delimiter in line for line in lines):
        return DelimiterScore()
    dialect = Dialect(delimiter, detect_quote_character(lines, delimiter, hints))
    is_space = delimiter == " "
    if is_space:
        lines = [line.strip() for line in lines]
    try:
        rows = list(dialect.create_reader(lines))
    except csv.Error:
        return DelimiterScore()
    length_counts = Counter(len(row) for row in rows if len(row) > 1)
    if not length_counts:
        return DelimiterScore()
    [(modal_length, modal_row_count)] = length_counts.most_common(1)
    consistency = modal_row_count / len(rows)
    header_candidates = [row for row in rows[:MAX_SEARCHED_ROWS] if len(row) > 1]
    if is_space:
        is_consistent = consistency > MIN_SPACE_CONSISTENCY
        # R's write.table omits the header cell of the row names.
        header_candidates = [row for row in header_candidates if len(row) == modal_length or row is rows[0]]
        header_candidates = [row for row in header_candidates if is_consistent and 0 <= modal_length - len(row) <= 1]
        consistency -= SPACE_CONSISTENCY_PENALTY
    known_name_count = max((count_known_names(row, hints) for row in header_candidates), default=0)
    return DelimiterScore(known_name_count, consistency)
