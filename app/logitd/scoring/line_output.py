"""Writes predictions as CSV by appending them to the lines of the input file.

The reader can then parse numbers directly, and the input cells are neither stored as text nor written one by one.
This applies only if each line already is what `TableWriter` would write for its row.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd import limits
from logitd.options import PredictOptions
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.csv_cells import escape_formulas
from logitd.scoring.reason_columns import REASON_COLUMN_PREFIX
from logitd.scoring.scorer import Scorer
from logitd.scoring.table_output import OutputTarget, TableWriter
from logitd.tables.byte_scans import count_occurrences, has_bare_carriage_return
from logitd.tables.table import Table

SCAN_BYTES = limits.MB // 2
IRREGULAR_BYTES = (b'"', b"'", b"\t", b"\0")  # quotes, a formula prefix that a number may have, and binary data
QUOTED_TEXT_REGEX = re.compile(r'[,"\r\n]')
PLAIN_FORMAT = {"format": "csv", "delimiter": ",", "header": True, "skip_rows": 0, "compression": None}
PLAIN_ENCODINGS = ("utf-8", "utf-8-sig")


class LinesNotReusable(Exception):
    """The output differs from the input's lines, so scoring must restart with a `TableWriter`."""


class PlainCsv(NamedTuple):
    """A file with a header line, and with unquoted, comma-separated cells."""

    path: Path
    row_count: int
    column_count: int


def scan_plain_csv(path: Path) -> PlainCsv:
    """Count the rows and columns of `path` from its bytes. Raise LinesNotReusable unless it is a plain CSV file."""
    with path.open("rb") as file:
        column_count = file.readline(limits.MB).count(b",") + 1
        row_count = 0
        while chunk := file.read(SCAN_BYTES) + file.readline(limits.MB):
            line_count = count_occurrences(chunk, b"\n") + (not chunk.endswith(b"\n"))
            has_regular_lines = count_occurrences(chunk, b",") == line_count * (column_count - 1)
            has_irregular_bytes = any(byte in chunk for byte in IRREGULAR_BYTES) or has_bare_carriage_return(chunk)
            if has_irregular_bytes or not has_regular_lines:
                raise LinesNotReusable
            row_count += line_count
    return PlainCsv(path, row_count, column_count)


class LineWriter(TableWriter):
    """Takes the batches of `source`, with any dtypes. Each method raises LinesNotReusable if its lines do not fit."""

    def __init__(self, source: PlainCsv, scorer: Scorer, target: OutputTarget, options: PredictOptions) -> None:
        super().__init__(scorer, target, options)
        self._source = source
        self._row_count = 0
        # The predictions contain these names, and are written without quotes.
        if any(map(QUOTED_TEXT_REGEX.search, [*scorer.schema.class_names, *scorer.matcher.feature_names])):
            raise LinesNotReusable

    def _convert_input_columns(self, table: Table, batch: ScoredBatch) -> dict[str, pl.Series]:
        """Return no columns, after checking that the lines can replace them."""
        input_names = self._register_input_names(table)
        detected_format = table.detected_format
        has_plain_format = PLAIN_FORMAT.items() <= detected_format.items()
        if not has_plain_format or detected_format["encoding"] not in PLAIN_ENCODINGS:
            raise LinesNotReusable
        if len(input_names) != self._source.column_count or any(map(_has_possible_formula, table.frame)):
            raise LinesNotReusable
        self._row_count += len(table)
        return {}

    def _write_frame(self, frame: pl.LazyFrame, header: list[str]) -> None:
        if self._row_count != self._source.row_count:  # the reader dropped a footer, or an empty row
            raise LinesNotReusable
        pl.DataFrame(schema=header).write_csv(self.target.file)
        lines = pl.scan_lines(self._source.path, name="", glob=False).slice(1)
        reasons = pl.col(f"^(?:predicted_)*{REASON_COLUMN_PREFIX}[0-9]+$")
        quoted_reasons = '"' + reasons.str.replace_all('"', '""', literal=True) + '"'
        needs_quotes = reasons.str.contains(QUOTED_TEXT_REGEX.pattern)
        frame = frame.with_columns(pl.when(needs_quotes).then(quoted_reasons).otherwise(reasons).name.keep())
        rows = pl.concat([lines, frame], how="horizontal")
        rows.sink_csv(self.target.file, include_header=False, quote_style="never")


def _has_possible_formula(named_column: pl.Series) -> bool:
    column = named_column.alias("")  # polars would interpret a name like ^a$ as a regular expression
    if column.dtype.is_float():
        return not np.isfinite(column.drop_nulls().to_numpy()).all()  # -inf is a formula
    return column.dtype == pl.String and not escape_formulas(column).equals(column)
