"""Serializes predictions as JSON, and scores JSON rows without building a table."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import orjson

from logitd.arrays import Ints
from logitd.codes import WarningCode
from logitd.options import PredictOptions
from logitd.schema.inputs import EncodedRow
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.row_scorer import Prediction
from logitd.scoring.scorer import Scorer
from logitd.tables.detected_format import find_encoding_warnings, list_skipped_rows

if TYPE_CHECKING:  # The serving process imports this module, and must not import polars.
    from logitd.tables.table import Table

# Within both limits, scoring row by row in plain Python is faster than NumPy.
MAX_ROW_SCORER_ROWS = 12
MAX_ROW_SCORER_PRODUCTS = 600
EXPLAIN_COST_FACTOR = 5
REASONS_COST_FACTOR = 2
MAX_SERIALIZED_CELLS = 200_000


class ScoringCounts(NamedTuple):
    """The number of rows scored, and of imputed values and unseen levels by column name."""

    row_count: int
    imputed_counts: dict[str, int]
    unseen_counts: dict[str, int]

    @classmethod
    def from_batch(cls, batch: ScoredBatch) -> ScoringCounts:
        imputed_counts = {name: int(row_mask.sum()) for name, row_mask in batch.inputs.missing_masks.items()}
        unseen_counts = {
            warning["column"]: int(row_mask.sum())
            for warning, row_mask in batch.warnings
            if warning["code"] == WarningCode.UNSEEN_LEVEL
        }
        return cls(len(batch.labels), imputed_counts, unseen_counts)


class JsonWriter:
    """Writes the JSON response to `output_file` one batch at a time."""

    def __init__(self, scorer: Scorer, output_file: IO[bytes], options: PredictOptions) -> None:
        self.scorer = scorer
        self.output_file = output_file
        self.explain = options.explain
        self.has_rows = False
        self.detected_format: Mapping[str, Any] = {}
        output_file.write(scorer.json_response_prefix)

    def inspect_batch(self, table: Table, batch: ScoredBatch) -> None:
        """See `TableWriter.inspect_batch`."""

    def write_batch(self, table: Table, batch: ScoredBatch) -> None:
        self.detected_format = table.detected_format
        # Serializing in chunks bounds the memory if every cell has a warning.
        chunk_row_count = MAX_SERIALIZED_CELLS // self.scorer.cells_per_row + 1
        serializer = self.scorer.get_serializer(explain=self.explain, has_bounds=batch.bounds is not None)
        for predictions in serializer.serialize_chunks(batch, chunk_row_count, self._serialize_input_fields(table)):
            if self.has_rows:
                self.output_file.write(b",")
            self.output_file.write(predictions)
            self.has_rows = True

    def _serialize_input_fields(self, table: Table) -> list[bytes] | None:
        """Return the input cells of each row as JSON fields, or None if the response has none."""
        return None

    def finish_output(self, ignored_columns: list[str]) -> None:
        empty_response = _serialize_response(self.scorer, b"", ignored_columns)
        self.output_file.write(empty_response.removeprefix(self.scorer.json_response_prefix).removesuffix(b"}"))
        input_fields = {
            "skipped": list_skipped_rows(self.detected_format),
            "warnings": [warning.model_dump() for warning in find_encoding_warnings(self.detected_format)],
        }
        for name, value in input_fields.items():
            if value:
                self.output_file.write(b",%b:%b" % (orjson.dumps(name), orjson.dumps(value)))
        self.output_file.write(b"}")


def score_json_rows(
    scorer: Scorer, document: Mapping[str, Any], options: PredictOptions, max_cells: int
) -> tuple[bytes, ScoringCounts] | None:
    """Return the response body and the counts for `document["rows"]`.

    Return None if the rows exceed `max_cells` or need the table reader, or with the option `interval`, `top` or `keep`.
    """
    threshold = scorer.resolve_threshold(options.threshold)
    raw_rows = document.get("rows")
    cost_factor = EXPLAIN_COST_FACTOR if options.explain else 1
    if options.reasons:
        scorer.check_ranking_options(options)
        cost_factor = max(cost_factor, REASONS_COST_FACTOR)
    if type(raw_rows) is not list or len(raw_rows) * scorer.cells_per_row * cost_factor > max_cells:
        return None
    if options.decimal or options.day_first is not None or options.interval or options.top or options.keep:
        return None
    extracted = scorer.row_encoder.extract_rows(document)
    if not extracted:
        return None
    rows, ignored_columns = extracted

    row_count = len(rows)
    is_small = row_count <= MAX_ROW_SCORER_ROWS and row_count * scorer.products_per_row <= MAX_ROW_SCORER_PRODUCTS
    if is_small and not options.explain:
        valid_rows = scorer.row_encoder.validate_rows(rows) or ()
        row_predictions = [scorer.row_scorer.score_row(row, threshold) for row in valid_rows]
        if options.reasons:
            row_predictions = [
                prediction and _add_row_reasons(scorer, prediction, row, options.reasons)
                for prediction, row in zip(row_predictions, valid_rows, strict=True)
            ]
        if row_predictions and None not in row_predictions:
            predictions = orjson.dumps(row_predictions)[1:-1]
            return _serialize_response(scorer, predictions, ignored_columns), ScoringCounts(row_count, {}, {})

    inputs = scorer.row_encoder.encode_columns(rows)
    if not inputs:
        return None
    batch = scorer.column_scorer.score_batch(inputs, threshold)
    if options.reasons:
        read_cells = partial(_read_row_cells, scorer, rows)
        reasons = scorer.reason_finder.find_reasons(batch, options.reasons, batch.inputs, read_cells)
        batch = batch._replace(reasons=reasons)
    (predictions,) = scorer.get_serializer(explain=options.explain).serialize_chunks(batch, row_count)
    return _serialize_response(scorer, predictions, ignored_columns), ScoringCounts.from_batch(batch)


def _add_row_reasons(scorer: Scorer, prediction: Prediction, row: EncodedRow, max_count: int) -> Prediction | None:
    reasons = scorer.reason_finder.find_row_reasons(row, max_count)
    return None if reasons is None else prediction | {"reasons": reasons}


def _read_row_cells(scorer: Scorer, rows: list[EncodedRow], feature_name: str, row_indices: Ints) -> list[Any]:
    input_index = scorer.schema.input_indices[feature_name]
    return [rows[row_index][input_index] for row_index in row_indices.tolist()]


def _serialize_response(scorer: Scorer, predictions: bytes, ignored_columns: Sequence[str]) -> bytes:
    """`predictions` are comma-separated JSON objects."""
    suffix = b'],"ignored":%b}' % orjson.dumps(ignored_columns) if ignored_columns else b"]}"
    return b"".join((scorer.json_response_prefix, predictions, suffix))
