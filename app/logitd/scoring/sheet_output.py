"""Writes predictions as an xlsx workbook with one sheet."""

import shutil

import numpy as np
import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError, quote_value
from logitd.options import PredictOptions
from logitd.schema.features import NumericFeature
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.csv_cells import convert_to_csv_type
from logitd.scoring.input_columns import DOUBLE_PATTERNS, TypeInference, extract_columns
from logitd.scoring.scorer import Scorer
from logitd.scoring.sheet_file import write_sheet_file
from logitd.scoring.table_output import PREDICTION_COLUMN_PREFIX, OutputTarget, TableWriter
from logitd.tables.cells import normalize_column_name
from logitd.tables.dates import SECONDS_PER_DAY
from logitd.tables.table import Table

CODE_PATTERN = r"^\s*(?:0[0-9]+|-?[0-9]{16,})\s*$"  # a number would lose a digit
ASTRAL_PATTERN = r"[\x{10000}-\x{10FFFF}]"  # Excel counts each such character as two
OTHER_FORMATS_REMEDY = "request CSV or Parquet"


class SheetWriter(TableWriter):
    """Checks Excel's limits while it buffers the batches, and so before the slow step of writing cells."""

    def __init__(self, scorer: Scorer, target: OutputTarget, options: PredictOptions) -> None:
        super().__init__(scorer, target, options)
        self.type_inference = TypeInference(DOUBLE_PATTERNS)
        self._row_count = 0
        self._features_by_key = {
            normalize_column_name(feature.name): feature
            for feature in scorer.schema.numeric_features
            if not feature.unit
        }

    def inspect_batch(self, table: Table, batch: ScoredBatch) -> None:
        input_format = table.detected_format["format"]
        text_columns = {}
        for name, column in self._convert_input_columns(table, batch).items():
            is_feature = normalize_column_name(name) in self._features_by_key
            if column.dtype == pl.String and (is_feature or input_format == "csv"):
                text_columns[name] = column
            elif is_feature and input_format == "jsonl":  # another batch can have this column as text
                text_columns[name] = column.cast(pl.String)
        self.type_inference.add_columns(text_columns)

    def write_batch(self, table: Table, batch: ScoredBatch) -> None:
        super().write_batch(table, batch)
        assert self.last_frame is not None
        _check_column_count(self.last_frame.width)
        for name, column in self.last_frame.to_dict().items():
            row_index = _find_long_cell(column.alias(""))
            if row_index is not None:
                row_number = self._row_count + row_index + 1 if batch.ranking is None else batch.ranking[1, row_index]
                column_name = quote_value(name.removeprefix(PREDICTION_COLUMN_PREFIX))
                raise _build_long_cell_error(f"The cell of {column_name} in row {row_number}")
        self._row_count += len(table)

    def _convert_input_columns(self, table: Table, batch: ScoredBatch) -> dict[str, pl.Series]:
        columns = {}
        for name, column in extract_columns(table, self._register_input_names(table)).items():
            columns[name] = convert_to_csv_type(column)
            feature = self._features_by_key.get(normalize_column_name(name))
            if feature and column.dtype == pl.String:
                columns[name] = self._normalize_cells(column, feature, batch)
        return columns

    def _normalize_cells(self, column: pl.Series, feature: NumericFeature, batch: ScoredBatch) -> pl.Series:
        """Rewrite the text of `feature` as it was parsed: 1,5 as 1.5, a date in ISO 8601, a missing value as null."""
        numbers = batch.inputs.numbers[self.scorer.schema.input_indices[feature.name]]
        is_missing = batch.inputs.missing_masks.get(feature.name, False)
        values = pl.Series(np.where(is_missing, np.nan, numbers), nan_to_null=True)
        if feature.type == "datetime":
            milliseconds = (values * SECONDS_PER_DAY * 1000).round().cast(pl.Int64)
            return milliseconds.cast(pl.Datetime("ms")).cast(pl.String)
        is_code = column.str.contains(CODE_PATTERN).fill_null(False)
        return column.zip_with(is_code, values.cast(pl.String).str.strip_suffix(".0"))

    def _write_frame(self, frame: pl.LazyFrame, header: list[str]) -> None:
        _check_column_count(len(header))
        column_index = _find_long_cell(pl.Series(header))
        if column_index is not None:
            raise _build_long_cell_error(f"The name of column {column_index + 1}")
        self.target.spool_directory.mkdir(exist_ok=True)
        path = self.target.spool_directory / "predictions.xlsx"  # a zip file needs a seekable target
        write_sheet_file(frame, path)
        with path.open("rb") as sheet_file:
            shutil.copyfileobj(sheet_file, self.target.file)


def check_sheet_row_count(row_count: int) -> None:
    if row_count > limits.MAX_SHEET_ROWS:
        raise LimitExceededError(
            ErrorCode.SHEET_TOO_LARGE,
            f"The response has over {limits.MAX_SHEET_ROWS:,} rows, Excel's limit below a header. "
            f"Set top to at most that, send fewer rows, or {OTHER_FORMATS_REMEDY}.",
        )


def _check_column_count(column_count: int) -> None:
    if column_count > limits.MAX_SHEET_COLUMNS:
        raise LimitExceededError(
            ErrorCode.SHEET_TOO_LARGE,
            f"The response has {column_count:,} columns; Excel's limit is {limits.MAX_SHEET_COLUMNS:,}. "
            f"Select fewer with keep, omit explain, or {OTHER_FORMATS_REMEDY}.",
        )


def _find_long_cell(column: pl.Series) -> int | None:
    """Return the index of the first cell that exceeds Excel's length limit."""
    if column.dtype != pl.String or not (column.str.len_bytes() > limits.MAX_SHEET_CELL_LENGTH).any():
        return None
    lengths = column.str.len_chars() + column.str.count_matches(ASTRAL_PATTERN)
    indices = (lengths > limits.MAX_SHEET_CELL_LENGTH).arg_true()
    return indices[0] if len(indices) else None


def _build_long_cell_error(subject: str) -> LimitExceededError:
    return LimitExceededError(
        ErrorCode.SHEET_TOO_LARGE,
        f"{subject} exceeds Excel's limit of {limits.MAX_SHEET_CELL_LENGTH:,} characters. "
        f"Shorten it, omit the column with keep, or {OTHER_FORMATS_REMEDY}.",
    )
