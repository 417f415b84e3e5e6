"""Serializes a scored batch as JSON objects, without a Python object for each row or number.

orjson formats all numbers as one array, and each comma in it is replaced by the text between those two numbers.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson

from logitd.arrays import Floats, Ints
from logitd.schema.features import TableSchema
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.explanation import Explainer
from logitd.scoring.json_reasons import REASONS_PREFIX, ByteStrings, JsonSlots, build_reason_slots, merge_reason_slots
from logitd.scoring.points import PointScorer

NO_ANNOTATIONS = b'},"imputed":[]'  # follows the last probability of a row without imputed values or warnings


class PredictionSerializer:
    """With an `explainer`, each prediction has an explanation."""

    def __init__(
        self,
        schema: TableSchema,
        positive_class_index: int | None,
        explainer: Explainer | None,
        *,
        has_bounds: bool,
        point_scorer: PointScorer | None = None,
    ) -> None:
        self._explainer = explainer
        self._point_scorer = point_scorer
        self._class_indices = np.arange(len(schema.classes))
        # The text before each number of a row.
        self._separators = _list_key_separators(b',"probabilities":', schema.class_names)
        if positive_class_index is not None:
            self._class_indices = np.r_[positive_class_index, self._class_indices]
            self._separators.insert(0, b',"probability":')
        if has_bounds and positive_class_index is not None:
            self._separators[1:1] = [b',"probability_low":', b',"probability_high":']
        elif has_bounds:
            self._separators += _list_key_separators(b'},"probabilities_low":', schema.class_names)
            self._separators += _list_key_separators(b'},"probabilities_high":', schema.class_names)
        self._bounds_index = len(schema.classes) if positive_class_index is None else 1
        self._probability_count = len(self._separators)
        self._row_suffix = NO_ANNOTATIONS + b"}"
        if explainer:
            self._separators.append(NO_ANNOTATIONS + b',"explanation":{"baseline":')
            self._separators += _list_key_separators(b',"contributions":', explainer.effect_names)
            self._row_suffix = b"}}}"
        self._open_row_suffix = self._row_suffix.removesuffix(b"}")
        # The text between two rows, by the label of the second.
        self._row_separators = np.array(
            [
                b'%b,{"label":%b%b' % (self._row_suffix, orjson.dumps(label), self._separators[0])
                for label in schema.classes
            ],
            object,
        )

    def serialize_chunks(
        self, batch: ScoredBatch, chunk_row_count: int, input_fields: list[bytes] | None = None
    ) -> Iterator[bytes]:
        """Yield the comma-separated predictions of each `chunk_row_count` rows.

        `input_fields` has additional JSON fields for each row, each after a comma.
        """
        extra_fields = [input_fields] if input_fields else []
        if self._point_scorer:
            points = self._point_scorer.compute_points(batch.inputs)
            extra_fields.append([b',"points":%d' % row_points for row_points in points.tolist()])
        if batch.ranking is not None:
            extra_fields.append([b',"rank":%d,"row":%d' % pair for pair in zip(*batch.ranking.tolist(), strict=True)])
        reasons = build_reason_slots(batch.reasons) if batch.reasons else None
        numbers = batch.probabilities.take(self._class_indices, axis=0)
        if batch.bounds is not None:
            numbers = np.vstack([numbers[: self._bounds_index], batch.bounds, numbers[self._bounds_index :]])
        if self._explainer:
            numbers = np.vstack([numbers, *self._explainer.explain_batch(batch)])
        for start in range(0, len(batch.labels), chunk_row_count):
            yield self._serialize_rows(batch, numbers, extra_fields, reasons, slice(start, start + chunk_row_count))

    def _serialize_rows(
        self,
        batch: ScoredBatch,
        numbers: Floats,
        extra_fields: list[list[bytes]],
        reasons: JsonSlots | None,
        rows: slice,
    ) -> bytes:
        labels = batch.labels[rows]
        numbers_per_row = len(self._separators)
        separators = self._separators * len(labels)
        separators[::numbers_per_row] = self._row_separators.take(labels).tolist()
        separators[0] = separators[0].removeprefix(self._row_suffix + b",")
        separators.append(self._row_suffix)
        if extra_fields or reasons:
            endings = [REASONS_PREFIX] * len(labels) if reasons else self._list_next_row_starts(labels).tolist()
            row_parts = [[self._open_row_suffix] * len(labels), *(fields[rows] for fields in extra_fields), endings]
            separators[numbers_per_row::numbers_per_row] = map(b"".join, zip(*row_parts, strict=True))
        if batch.warnings or batch.inputs.missing_masks:
            for row_index, annotations in _collect_annotations(batch, rows).items():
                index = row_index * numbers_per_row + self._probability_count
                fields = orjson.dumps(annotations)[1:-1]
                separators[index] = b"},%b%b" % (fields, separators[index].removeprefix(NO_ANNOTATIONS))
        chunk_numbers = numbers[:, rows].T
        if reasons:
            next_row_starts = self._list_next_row_starts(labels)
            separators, chunk_numbers = merge_reason_slots(
                separators, chunk_numbers, reasons.slice_rows(rows), next_row_starts
            )
        json_array = orjson.dumps(chunk_numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
        template = b"%%b%b%%b" % json_array[1:-1].replace(b",", b"%b")
        return template % tuple(separators)

    def _list_next_row_starts(self, labels: Ints) -> ByteStrings:
        """Return, for each row, its closing brace and the text before the first number of the next row."""
        row_starts = [separator.removeprefix(self._open_row_suffix) for separator in self._row_separators]
        return np.array([*row_starts, b"}"], object).take(np.append(labels[1:], -1))


def _list_key_separators(field_prefix: bytes, names: Sequence[str]) -> list[bytes]:
    """Return the text before each value of an object that has the keys `names` and follows `field_prefix`."""
    first_key, *other_keys = (orjson.dumps(name) + b":" for name in names)
    return [field_prefix + b"{" + first_key, *(b"," + key for key in other_keys)]


def _collect_annotations(batch: ScoredBatch, rows: slice) -> dict[int, dict[str, list[Any]]]:
    """Return the fields `imputed` and `warnings` of the rows that have either, by their index within `rows`."""
    annotations: dict[int, dict[str, list[Any]]] = defaultdict(lambda: {"imputed": []})
    for column_name, row_mask in batch.inputs.missing_masks.items():
        for row_index in np.flatnonzero(row_mask[rows]).tolist():
            annotations[row_index]["imputed"].append(column_name)
    for warning, row_mask in batch.warnings:
        for row_index in np.flatnonzero(row_mask[rows]).tolist():
            annotations[row_index].setdefault("warnings", []).append(warning)
    return annotations
