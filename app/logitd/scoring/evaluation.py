"""Scores a labeled table and computes metrics against its labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints, Mask
from logitd.codes import ErrorCode
from logitd.encoders.groups import read_groups
from logitd.encoders.labels import check_row_count, drop_unlabeled_rows
from logitd.encoders.locale_formats import resolve_locale_formats
from logitd.encoders.table_encoder import (
    align_columns,
    count_cell_types,
    describe_detected_format,
    encode_table,
    read_labels,
    read_sample_weights,
)
from logitd.encoders.trials import TrialsEncoder
from logitd.errors import InvalidInputError, quote_value
from logitd.options import EvaluateOptions, ReadOptions
from logitd.partitions import Partitions
from logitd.schema.features import NumericFeature, TableSchema
from logitd.scoring.decision_metrics import compute_decision_metrics
from logitd.scoring.json_output import ScoringCounts
from logitd.scoring.scorer import Scorer
from logitd.scoring.segments import Segments, accumulate_segments
from logitd.stats.metrics import MAX_EXACT_POINTS, MetricAccumulator, Sampling, accumulate_metrics
from logitd.tables.detected_format import find_encoding_warnings, merge_detected_formats
from logitd.tables.table import Table

MAX_EXACT_SEGMENT_POINTS = 250_000


class LabeledRows:
    """The rows of `tables` that have a label, aligned with the model's columns.

    `rows_read` includes the unlabeled rows, and `numeric_features` have the locale formats of these tables.
    """

    def __init__(
        self, scorer: Scorer, tables: Partitions[Table], detected_format: dict[str, Any], options: ReadOptions
    ) -> None:
        schema = scorer.schema
        tables = tables.map(partial(_align_labeled_table, scorer))
        if schema.trials_column:
            encoder = TrialsEncoder.from_schema(schema, options)
            tables = tables.map(replace(encoder, is_proportion=encoder.detect_proportions(tables)).expand_rows)
        self.tables = tables.map(partial(_select_labeled_rows, scorer, options))
        features = scorer.schema.numeric_features
        self.rows_read, labeled_row_count, cell_type_counts, detected_formats = self.tables.map_reduce(
            lambda table: (table.rows_read, len(table), count_cell_types(table, features), [table.detected_format])
        )
        detected_format = merge_detected_formats([detected_format, *detected_formats])
        check_row_count(self.rows_read, labeled_row_count, scorer.schema.target)
        self.numeric_features = resolve_locale_formats(features, cell_type_counts, options, detected_format)
        self.detected_format = describe_detected_format(self.numeric_features, detected_format)


def _align_labeled_table(scorer: Scorer, table: Table) -> Table:
    target = scorer.schema.target
    if len(table):
        table, _ = align_columns(table, scorer.matcher)
        table = table.attach_labels(target)
    if len(table) and not table.has_column(target) and not table.first_row_by_keys:
        raise build_no_target_error(target)
    return table


def _select_labeled_rows(scorer: Scorer, options: ReadOptions, table: Table) -> Table:
    return drop_unlabeled_rows(table, scorer.schema.target, _find_weight_column(scorer, table), options)


def build_no_target_error(target: str) -> InvalidInputError:
    return InvalidInputError(
        ErrorCode.NO_TARGET, f"The table has no target column {quote_value(target)}. Add that column, or send labels."
    )


def _find_weight_column(scorer: Scorer, table: Table) -> str | None:
    """Return the name of the model's weight column, if `table` has it."""
    weight_column = scorer.schema.weight_column
    return weight_column if weight_column and table.has_column(weight_column) else None


class ScoredRows(NamedTuple):
    """The predictions and labels of one partition. With trials, an input row has a row for each outcome."""

    probabilities: Floats
    predicted_labels: Ints
    true_labels: Ints
    sample_weights: Floats
    positive_class_index: int | None
    sampling: Sampling
    input_row_mask: Mask

    def accumulate_rows(self, rows: Ints | slice = slice(None), *, max_points: int) -> MetricAccumulator:
        accumulator = accumulate_metrics(
            self.probabilities[:, rows],
            self.predicted_labels[rows],
            self.true_labels[rows],
            self.sample_weights[rows],
            self.positive_class_index,
            self.sampling.select_rows(rows),
            max_points=max_points,
        )
        return accumulator._replace(row_count=int(np.count_nonzero(self.input_row_mask[rows])))


class PartitionEvaluation(NamedTuple):
    accumulator: MetricAccumulator
    counts: ScoringCounts
    segments: tuple[Segments, ...]  # empty without `by`


def evaluate_partition(
    scorer: Scorer,
    numeric_features: Sequence[NumericFeature],
    options: ReadOptions,
    threshold: float,
    table: Table,
    *,
    by: str | None = None,
) -> PartitionEvaluation:
    """Score one partition of `LabeledRows.tables`. `merge_results` combines the results of several."""
    schema = scorer.schema
    inputs = encode_table(table, schema, numeric_features)
    batch = scorer.column_scorer.score_batch(inputs, threshold, table.format_row_location)
    sample_weights = read_sample_weights(table, schema.weight_column, options)
    rows = ScoredRows(
        probabilities=batch.probabilities,
        predicted_labels=batch.labels,
        true_labels=read_labels(table, schema),
        sample_weights=sample_weights,
        positive_class_index=scorer.positive_class_index,
        sampling=_read_sampling(table, schema, sample_weights),
        input_row_mask=table.input_row_mask,
    )
    if table.trial_counts is not None:  # imputed cells are counted by input row
        input_rows = table.drop_repeated_rows()
        inputs = encode_table(input_rows, schema, numeric_features)
        batch = scorer.column_scorer.score_batch(inputs, threshold, input_rows.format_row_location)
    accumulate_segment = partial(rows.accumulate_rows, max_points=MAX_EXACT_SEGMENT_POINTS)
    segments = () if by is None else (accumulate_segments(table, by, schema, accumulate_segment),)
    accumulator = rows.accumulate_rows(max_points=MAX_EXACT_POINTS)
    return PartitionEvaluation(accumulator, ScoringCounts.from_batch(batch), segments)


def _read_sampling(table: Table, schema: TableSchema, sample_weights: Floats) -> Sampling:
    groups = read_groups(table, schema.group_column) if schema.group_column and len(schema.classes) == 2 else None
    has_sampling_weights = schema.weight_type == "sampling"
    return Sampling.from_rows(sample_weights, table.trial_counts, groups, has_sampling_weights=has_sampling_weights)


def _require_segment_column(tables: Partitions[Table], by: str) -> None:
    if not tables.map_reduce(lambda table: table.has_column(by)):
        detail = f"The table has no column by={quote_value(by)}. Name one of its columns, or omit by."
        raise InvalidInputError(ErrorCode.UNKNOWN_COLUMN, detail)


def _describe_metrics(accumulator: MetricAccumulator, class_names: Sequence[str]) -> dict[str, Any]:
    confusion_matrix = accumulator.confusion_matrix
    # Only fractional sample weights give fractional counts.
    if (confusion_matrix % 1 == 0).all() and confusion_matrix.sum() < 2**63:
        confusion_matrix = confusion_matrix.astype(int)
    auc = accumulator.auc
    return {
        **accumulator.compute_metrics(),
        "auc": auc,
        **compute_decision_metrics(accumulator, auc).model_dump(),
        "errors": (confusion_matrix.sum() - confusion_matrix.trace()).item(),
        "confusion_matrix": confusion_matrix.tolist(),
        "precision": dict(zip(class_names, accumulator.compute_precision(), strict=True)),
        "recall": dict(zip(class_names, accumulator.compute_recall(), strict=True)),
    }


def evaluate_model(
    scorer: Scorer, tables: Partitions[Table], detected_format: dict[str, Any], options: EvaluateOptions
) -> dict[str, Any]:
    """Return the response of the evaluate route."""
    schema = scorer.schema
    threshold = scorer.resolve_threshold(options.threshold)
    labeled_rows = LabeledRows(scorer, tables, detected_format, options)
    if options.by is not None:
        _require_segment_column(labeled_rows.tables, options.by)
    accumulator, counts, segments = labeled_rows.tables.map_reduce(
        partial(evaluate_partition, scorer, labeled_rows.numeric_features, options, threshold, by=options.by)
    )
    response = {
        "model": scorer.model.id,
        **_describe_metrics(accumulator, schema.class_names),
        "dropped_rows": labeled_rows.rows_read - accumulator.row_count,
        "classes": schema.classes,
        "positive": schema.positive,
        "threshold": None if scorer.positive_class_index is None else threshold,
        "imputed": dict(counts.imputed_counts),
        "unseen": dict(counts.unseen_counts),
        "input": labeled_rows.detected_format,
        "warnings": [warning.model_dump() for warning in find_encoding_warnings(labeled_rows.detected_format)],
    }
    if segments:
        response["segments"] = [
            {"value": value, **_describe_metrics(segment, schema.class_names)}
            for value, segment in segments[0].list_accumulators()
        ]
    return response
