"""Writes predictions as CSV or Parquet: the input columns, then the prediction columns."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Mask
from logitd.options import PredictOptions
from logitd.partitions import map_in_threads
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.csv_cells import convert_to_csv_type, escape_formulas, format_sheet_numbers
from logitd.scoring.input_columns import PARQUET_PATTERNS, TypeInference, extract_columns
from logitd.scoring.reason_columns import build_reason_columns
from logitd.scoring.response_size import check_response_size, open_output_file
from logitd.scoring.scorer import Scorer
from logitd.tables.cells import normalize_column_name
from logitd.tables.detected_format import find_encoding_warnings
from logitd.tables.table import Table

# Keeps the prediction columns distinct from the input columns until every input name is known.
PREDICTION_COLUMN_PREFIX = "\0"


class OutputTarget(NamedTuple):
    file: IO[bytes]
    format: str
    spool_directory: Path
    max_bytes: int


class TableWriter:
    """Buffers batches in `target.spool_directory`, because the output's columns and types depend on all of them."""

    def __init__(self, scorer: Scorer, target: OutputTarget, options: PredictOptions) -> None:
        self.scorer = scorer
        self.target = target
        self.uncompressed_bytes = 0
        self.explain = options.explain
        self.spooled_frames: list[pl.LazyFrame] = []
        self.last_frame: pl.DataFrame | None = None  # in memory, so a table of one batch needs no spool file
        self.type_inference = TypeInference(PARQUET_PATTERNS)
        self.input_names_by_key: dict[str, str] = {}  # the first variant of each normalized column name

    def inspect_batch(self, table: Table, batch: ScoredBatch) -> None:
        """Infer the types of text columns. Call it for every input batch, even if `top` omits its rows."""
        if table.detected_format["format"] == "csv" and self.target.format == "parquet":
            self.type_inference.add_columns(self._convert_input_columns(table, batch))

    def write_batch(self, table: Table, batch: ScoredBatch) -> None:
        if self.last_frame is not None:
            self._spool_frame(self.last_frame)

        columns = self._convert_input_columns(table, batch)
        for column in self._build_prediction_columns(batch, table.detected_format):
            columns[PREDICTION_COLUMN_PREFIX + column.name] = column.alias("")
        if self.target.format == "csv":
            csv_columns = [convert_to_csv_type(column) for column in columns.values()]
            columns = dict(zip(columns, map_in_threads(escape_formulas, csv_columns), strict=True))
        self.last_frame = pl.DataFrame(columns)
        self.uncompressed_bytes += int(self.last_frame.estimated_size())
        check_response_size(self.uncompressed_bytes, self.target.max_bytes)

    def finish_output(self, ignored_columns: list[str]) -> None:
        """Write the output file. A table does not list `ignored_columns`."""
        assert self.last_frame is not None
        frame = pl.concat([*self.spooled_frames, self.last_frame.lazy()], how="diagonal_relaxed")
        column_indices = {name: index for index, name in enumerate(frame.collect_schema().names())}
        output_names = self._resolve_output_names(list(column_indices))
        expressions = []
        for name, output_name in output_names.items():
            if name not in column_indices:  # a subclass writes this input column itself
                continue
            expression = pl.nth(column_indices[name]).alias(output_name)
            if inferred_type := self.type_inference.get_type(name):
                expression = expression.cast(inferred_type)
            expressions.append(expression)
        self._write_frame(frame.select(expressions), header=list(output_names.values()))

    def _register_input_names(self, table: Table) -> list[str]:
        """Return the output name of each column of `table`."""
        return [self.input_names_by_key.setdefault(normalize_column_name(name), name) for name in table.column_names]

    def _convert_input_columns(self, table: Table, batch: ScoredBatch) -> dict[str, pl.Series]:
        columns = extract_columns(table, self._register_input_names(table))
        if self.target.format == "csv" and "sheet" in table.detected_format:
            return {name: format_sheet_numbers(column) for name, column in columns.items()}
        return columns

    def _write_frame(self, frame: pl.LazyFrame, header: list[str]) -> None:
        """`header` has the output name of every input and prediction column."""
        if self.target.format == "csv":
            frame.sink_csv(self.target.file)
        else:
            # Snappy skips incompressible numbers, on which LZ4 takes three times as long.
            frame.sink_parquet(self.target.file, compression="snappy", statistics=False)

    def _spool_frame(self, frame: pl.DataFrame) -> None:
        self.target.spool_directory.mkdir(exist_ok=True)
        path = self.target.spool_directory / f"{len(self.spooled_frames)}.arrow"
        with open_output_file(path) as spool_file:
            frame.write_ipc(spool_file)
        self.spooled_frames.append(pl.scan_ipc(path, glob=False))

    def _resolve_output_names(self, column_names: list[str]) -> dict[str, str]:
        """Map each of `column_names` to a unique output name, in output order."""
        output_names = {name: name for name in self.input_names_by_key.values()}
        for name in column_names:
            if name in output_names:
                continue
            output_name = name.removeprefix(PREDICTION_COLUMN_PREFIX)
            while normalize_column_name(output_name) in self.input_names_by_key:
                output_name = f"predicted_{output_name}"
            output_names[name] = output_name
        return _escape_header(output_names) if self.target.format == "csv" else output_names

    def _build_prediction_columns(self, batch: ScoredBatch, detected_format: Mapping[str, Any]) -> list[pl.Series]:
        schema = self.scorer.schema
        row_count = len(batch.labels)
        columns = [pl.Series("label", schema.classes).gather(batch.labels)]
        for class_name, probabilities in zip(schema.class_names, batch.probabilities, strict=True):
            columns.append(pl.Series(f"probability_{class_name}", probabilities))
        if self.scorer.point_scorer:
            columns.append(pl.Series("points", self.scorer.point_scorer.compute_points(batch.inputs)))
        if batch.bounds is not None:
            columns += map(pl.Series, _name_bound_columns(schema.class_names), batch.bounds, strict=True)
        if batch.ranking is not None:
            columns += map(pl.Series, ("rank", "row"), batch.ranking, strict=True)
        if batch.reasons:
            columns += build_reason_columns(batch.reasons)
        columns.append(_join_masked_items(batch.inputs.missing_masks, row_count).alias("imputed"))
        if self.explain:
            baselines, contributions = self.scorer.explainer.explain_batch(batch)
            columns.append(pl.Series("baseline", baselines))
            for name, effect_contributions in zip(self.scorer.explainer.effect_names, contributions, strict=True):
                columns.append(pl.Series(f"contribution_{name}", effect_contributions))
        warning_masks = {f"{warning['code']}:{warning['column']}": row_mask for warning, row_mask in batch.warnings}
        for encoding_warning in find_encoding_warnings(detected_format):
            warning_masks[f"{encoding_warning.code}:{detected_format['encoding']}"] = np.ones(row_count, bool)
        if warning_masks:
            columns.append(_join_masked_items(warning_masks, row_count).alias("warnings"))
        return columns


def _name_bound_columns(class_names: list[str]) -> list[str]:
    """A class named low or high has the column `probability_low` or `probability_high` itself."""
    if len(class_names) > 2:
        return [f"interval_{side}_{name}" for side in ("low", "high") for name in class_names]
    has_conflict = not {"low", "high"}.isdisjoint(map(normalize_column_name, class_names))
    prefix = "interval" if has_conflict else "probability"
    return [f"{prefix}_low", f"{prefix}_high"]


def _escape_header(output_names: dict[str, str]) -> dict[str, str]:
    """Escape the formulas among the values of `output_names`, repeating the apostrophe to avoid a duplicate."""
    header = dict(output_names)
    escaped_names = escape_formulas(pl.Series(list(output_names.values())))
    for name, escaped_name in zip(output_names, escaped_names, strict=True):
        while escaped_name != header[name] and escaped_name in header.values():
            escaped_name = f"'{escaped_name}"
        header[name] = escaped_name
    return header


def _join_masked_items(row_masks: Mapping[str, Mask], row_count: int) -> pl.Series:
    """For each row, join the keys of `row_masks` whose mask is true with semicolons. A row with none is null."""
    if not row_masks:
        return pl.repeat(None, row_count, dtype=pl.String, eager=True)
    items = [pl.when(pl.Series(row_mask)).then(pl.lit(item)) for item, row_mask in row_masks.items()]
    joined_items = pl.concat_str(items, separator=";", ignore_nulls=True)
    return pl.select(joined_items.replace("", None)).to_series()
