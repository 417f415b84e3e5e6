"""Selection of the dtypes with which polars parses the columns of delimited text."""

import re
from collections.abc import Sequence

import polars as pl

from logitd.tables.cells import AMBIGUOUS_NUMBER_PATTERN, MAX_VERSION_COUNT

DTYPE_SAMPLE_CELLS = 2000
MIN_DTYPE_SAMPLE_ROWS = 5
MIN_INTEGER_COLUMN_FRACTION = 0.1  # fewer do not offset the cost of `has_possible_prefixed_integer`

INTEGER_REGEX = re.compile(r"-?(?:0|[1-9][0-9]{0,17})")
FLOAT_REGEX = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")

type Dtype = type[pl.DataType]


def infer_dtypes(rows: Sequence[Sequence[str]], cell_count: int) -> list[Dtype]:
    """Choose a numeric dtype for each column that starts with plain numbers; polars parses those faster than text."""
    sample_size = max(MIN_DTYPE_SAMPLE_ROWS, DTYPE_SAMPLE_CELLS // cell_count)
    sample_rows = [row for row in rows[:sample_size] if len(row) == cell_count]
    if not sample_rows:
        return [pl.String] * cell_count
    dtypes = [_infer_column_dtype(cells) for cells in zip(*sample_rows, strict=True)]
    if dtypes.count(pl.Int64) < MIN_INTEGER_COLUMN_FRACTION * cell_count:
        return replace_integer_dtypes(dtypes)
    return dtypes


def _infer_column_dtype(cells: Sequence[str]) -> Dtype:
    texts = [cell for cell in cells if cell]
    if texts and all(map(INTEGER_REGEX.fullmatch, texts)):
        return pl.Int64
    if all(map(FLOAT_REGEX.fullmatch, texts)) and any(map(_has_unambiguous_decimal_point, texts)):
        return pl.String if _has_possible_versions(texts) else pl.Float64
    return pl.String


def _has_possible_versions(texts: Sequence[str]) -> bool:
    """Return whether `texts` repeat, and have a trailing zero (3.10) that no fixed number of decimals explains."""
    distinct_texts = set(texts)
    if len(distinct_texts) > min(MAX_VERSION_COUNT, len(texts) / 2):
        return False
    fractions = {text.partition(".")[2] for text in distinct_texts}
    return len(set(map(len, fractions))) > 1 and any(len(digits) > 1 and digits.endswith("0") for digits in fractions)


def _has_unambiguous_decimal_point(text: str) -> bool:
    return "." in text and not re.match(AMBIGUOUS_NUMBER_PATTERN, text)


def replace_integer_dtypes(dtypes: list[Dtype]) -> list[Dtype]:
    return [pl.String if dtype == pl.Int64 else dtype for dtype in dtypes]


def select_valid_dtypes(dtypes: list[Dtype], text_frame: pl.DataFrame) -> list[Dtype]:
    """Return `dtypes` with text for each column of `text_frame` that has a cell of another type.

    If no column has one, the cause of polars' failure is unknown, and every dtype is text.
    """
    valid_dtypes = [
        dtype if texts.cast(dtype, strict=False).null_count() == texts.null_count() else pl.String
        for dtype, texts in zip(dtypes, text_frame, strict=True)
    ]
    return [pl.String] * len(dtypes) if valid_dtypes == dtypes else valid_dtypes
