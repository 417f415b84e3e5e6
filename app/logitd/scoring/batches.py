"""Scores a table of any length in batches, and writes JSON, CSV, Parquet or xlsx."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from logitd.encoders.locale_formats import has_ambiguous_cells, resolve_locale_formats
from logitd.encoders.table_encoder import align_columns, count_cell_types, encode_table
from logitd.options import PredictOptions
from logitd.partitions import merge_results
from logitd.schema.features import NumericFeature
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.input_columns import ColumnSelector
from logitd.scoring.intervals import IntervalEstimator
from logitd.scoring.json_output import JsonWriter, ScoringCounts
from logitd.scoring.json_table_output import KeptColumnsJsonWriter
from logitd.scoring.reason_columns import find_table_reasons
from logitd.scoring.response_size import check_response_size, estimate_row_bytes, open_output_file
from logitd.scoring.scorer import Scorer
from logitd.scoring.sheet_output import SheetWriter, check_sheet_row_count
from logitd.scoring.table_output import OutputTarget, TableWriter
from logitd.scoring.top_rows import TopRows
from logitd.tables.table import Table
from logitd.tables.type_counts import CellTypeCounts

MAX_BATCH_CELLS = 4_000_000
MAX_JSON_BATCH_CELLS = 300_000


class LocaleFormatChanged(Exception):
    """A later batch changed the decimal separator or date order, so scoring must restart."""


class LocaleFormatTracker:
    """Resolves each column's decimal separator and date order from all the batches read, across restarts."""

    def __init__(self, scorer: Scorer, options: PredictOptions) -> None:
        self.scorer = scorer
        self.options = options
        self.total_counts: dict[str, CellTypeCounts] = {}
        # The formats that were applied to ambiguous cells since the last restart, by column name.
        self.assumed_features: dict[str, NumericFeature] = {}

    def resolve_batch_formats(self, table: Table, remaining_tables: Iterator[Table]) -> list[NumericFeature]:
        """Return the numeric features with the formats that parse `table`, or raise LocaleFormatChanged.

        If a format is still ambiguous, consume `remaining_tables`. Unless they resolve it, encoding rejects `table`.
        """
        batch_counts = self._add_cell_counts(table)
        features = self._resolve_formats(table)
        if any(self.assumed_features.get(feature.name, feature) != feature for feature in features):
            raise LocaleFormatChanged

        counted_features = [
            (feature, batch_counts[feature.name]) for feature in features if feature.name in batch_counts
        ]
        if any(has_ambiguous_cells(feature, counts, table.detected_format) for feature, counts in counted_features):
            for remaining_table in remaining_tables:
                aligned_table, _ = align_columns(remaining_table, self.scorer.matcher)
                self._add_cell_counts(aligned_table)
            if self._resolve_formats(table) != features:
                raise LocaleFormatChanged

        self.assumed_features |= {feature.name: feature for feature, counts in counted_features if counts.is_ambiguous}
        return features

    def _add_cell_counts(self, table: Table) -> dict[str, CellTypeCounts]:
        """Add the cell type counts of `table` to the totals, and return those of `table` alone."""
        batch_counts = count_cell_types(table, self.scorer.schema.numeric_features)
        self.total_counts = merge_results(self.total_counts, batch_counts)
        return batch_counts

    def _resolve_formats(self, table: Table) -> list[NumericFeature]:
        features = self.scorer.schema.numeric_features
        return resolve_locale_formats(features, self.total_counts, self.options, table.detected_format)


def score_table(
    scorer: Scorer,
    read_tables: Callable[[], Iterator[Table]],
    options: PredictOptions,
    output_format: str,
    output_path: Path,
    max_bytes: int,
    create_table_writer: Callable[..., TableWriter] = TableWriter,
    intervals: IntervalEstimator | None = None,
) -> ScoringCounts:
    """Write the predictions for the rows of `read_tables()` to `output_path`, unless they exceed `max_bytes`.

    Restart, and call `read_tables` again, if a later batch changes a column's decimal separator or date order.
    """
    scorer.check_ranking_options(options)
    format_tracker = LocaleFormatTracker(scorer, options)
    batch_row_count = _compute_batch_row_count(scorer, output_format, options)
    spool_directory = output_path.with_suffix(".parts")
    while True:
        whole_tables = _limit_output_rows(read_tables(), scorer, options, output_format, max_bytes)
        tables = (table_slice for table in whole_tables for table_slice in table.iter_slices(batch_row_count))
        with open_output_file(output_path, max_bytes) as output_file:
            writer: JsonWriter | TableWriter
            if output_format == "json":
                writer = (KeptColumnsJsonWriter if options.keep else JsonWriter)(scorer, output_file, options)
            else:
                target = OutputTarget(output_file, output_format, spool_directory, max_bytes)
                writer = (SheetWriter if output_format == "xlsx" else create_table_writer)(scorer, target, options)
            try:
                pipeline = ScoringPipeline(scorer, options, writer, intervals)
                return pipeline.score_tables(tables, format_tracker, batch_row_count)
            except LocaleFormatChanged:
                format_tracker.assumed_features.clear()
                shutil.rmtree(spool_directory, ignore_errors=True)


def _limit_output_rows(
    tables: Iterator[Table], scorer: Scorer, options: PredictOptions, output_format: str, max_bytes: int
) -> Iterator[Table]:
    """Yield `tables`, but raise as soon as their output rows exceed `max_bytes` or the limit of `output_format`."""
    row_bytes = estimate_row_bytes(scorer, output_format, explain=options.explain)
    input_row_count = 0
    for table in tables:
        input_row_count += len(table)
        output_row_count = min(input_row_count, options.top or input_row_count)
        if output_format == "xlsx":
            check_sheet_row_count(output_row_count)
        check_response_size(output_row_count * row_bytes, max_bytes)
        yield table


def _compute_batch_row_count(scorer: Scorer, output_format: str, options: PredictOptions) -> int:
    feature_count = len(scorer.schema.features)
    output_column_count = len(scorer.schema.classes) + scorer.name_cells_per_row
    output_column_count += feature_count if options.explain else 0
    output_column_count += min(options.reasons or 0, feature_count)
    row_count = MAX_BATCH_CELLS // (feature_count + output_column_count)
    if output_format == "json":
        row_count = min(row_count, MAX_JSON_BATCH_CELLS // output_column_count)
    return row_count + 1  # never 0


class ScoringPipeline:
    """One pass over the input. Intervals, reasons and explanations are computed only for the rows that are written."""

    def __init__(
        self,
        scorer: Scorer,
        options: PredictOptions,
        writer: JsonWriter | TableWriter,
        intervals: IntervalEstimator | None,
    ) -> None:
        self._scorer = scorer
        self._options = options
        self._writer = writer
        self._intervals = intervals
        self._column_selector = ColumnSelector(options.keep)

    def score_tables(
        self, tables: Iterator[Table], format_tracker: LocaleFormatTracker, batch_row_count: int
    ) -> ScoringCounts:
        scorer = self._scorer
        threshold = scorer.resolve_threshold(self._options.threshold)
        top_rows = TopRows(self._options.top) if self._options.top else None
        score_batch = partial(scorer.column_scorer.score_batch, preserve_ties=top_rows is not None)
        counts = ScoringCounts(0, {}, {})
        ignored_columns: dict[str, None] = {}  # an ordered set
        for input_table in tables:
            table, unknown_columns = align_columns(input_table, scorer.matcher)
            named_table = input_table if input_table.has_column_names else table
            kept_table = self._column_selector.select_columns(named_table)
            numeric_features = format_tracker.resolve_batch_formats(table, remaining_tables=tables)
            inputs = encode_table(table, scorer.schema, numeric_features)
            batch = score_batch(inputs, threshold, table.format_row_location)
            self._writer.inspect_batch(kept_table, batch)
            if top_rows:
                top_rows.add_batch(named_table, inputs, batch.scores[0])
            else:
                self._write_batch(table, kept_table, batch)
            counts = merge_results(counts, ScoringCounts.from_batch(batch))
            ignored_columns |= dict.fromkeys(unknown_columns)
        self._column_selector.check_names()

        if top_rows:
            for table, inputs, ranking in top_rows.iter_batches(batch_row_count):
                batch = score_batch(inputs, threshold)._replace(ranking=ranking)
                self._write_batch(table, self._column_selector.select_columns(table), batch)
        self._writer.finish_output(list(ignored_columns))
        return counts

    def _write_batch(self, table: Table, kept_table: Table, batch: ScoredBatch) -> None:
        if self._intervals:
            batch = self._intervals.add_bounds(batch)
        if self._options.reasons:
            batch = batch._replace(reasons=find_table_reasons(self._scorer, table, batch, self._options.reasons))
        self._writer.write_batch(kept_table, batch)
