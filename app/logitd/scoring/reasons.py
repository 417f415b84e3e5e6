"""Reason codes: the effects that raise a row's score most, with the values of their features."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.schema.features import CategoricalFeature, TableSchema
from logitd.schema.inputs import EncodedRow, ImputedInputs
from logitd.schema.levels import POOLED_LEVEL, UNSEEN_CODE
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.explanation import Explainer
from logitd.tables.cells import format_level
from logitd.tables.dates import SECONDS_PER_DAY

NO_EFFECT = -1
MAX_SELECTION_PASSES = 8  # for more reasons, sorting each row is faster
MAX_SELECTION_CELLS = 100_000  # rows times effects; each pass then reads from the CPU cache

# Returns the input cells of a feature, given its name and row indices.
type CellReader = Callable[[str, Ints], Sequence[Any]]


class FeatureValues(NamedTuple):
    """The values of one feature in some rows: either `numbers`, or the `texts` at `text_indices`."""

    numbers: Floats | None  # NaN for an imputed value
    texts: Sequence[str | None] = ()  # None for an imputed value
    text_indices: Ints = np.empty(0, np.intp)


class EffectReasons(NamedTuple):
    """All occurrences of one effect among the reasons of a batch."""

    name: str
    cell_indices: Ints  # into the flattened (rows, reasons) matrix
    values: list[FeatureValues]  # one for each feature of the effect


class ReasonBatch(NamedTuple):
    contributions: Floats  # (rows, reasons), in decreasing order; a cell is a reason only if it is positive
    effects: list[EffectReasons]


class ReasonFinder:
    """Finds the reasons of a model that has one score."""

    def __init__(self, schema: TableSchema, explainer: Explainer) -> None:
        self._schema = schema
        self._explainer = explainer

    def find_reasons(
        self, batch: ScoredBatch, max_count: int, displayed_inputs: ImputedInputs, read_cells: CellReader
    ) -> ReasonBatch:
        """The values come from `displayed_inputs`, or from `read_cells` where encoding lost what the user sent."""
        all_contributions = self._explainer.explain_batch(batch).contributions
        reason_count = min(max_count, len(all_contributions))
        effect_indices, contributions = _select_largest(all_contributions, reason_count)
        effect_indices[contributions <= 0] = NO_EFFECT
        effects = []
        for effect_index, cell_indices in _group_cells(effect_indices.ravel()):
            row_indices = cell_indices // reason_count
            features = self._explainer.effect_features[effect_index]
            values = [self._read_values(displayed_inputs, name, row_indices, read_cells) for name in features]
            effects.append(EffectReasons(self._explainer.effect_names[effect_index], cell_indices, values))
        return ReasonBatch(contributions, effects)

    def find_row_reasons(self, row: EncodedRow, max_count: int) -> list[dict[str, Any]] | None:
        """Return the reasons of a row without missing or unseen values, or None if one needs `find_reasons`."""
        contributions = self._explainer.explain_row(row)
        reasons = []
        for effect_index, contribution in sorted(enumerate(contributions), key=itemgetter(1), reverse=True)[:max_count]:
            if contribution <= 0:
                break
            values = [self._get_row_value(row, name) for name in self._explainer.effect_features[effect_index]]
            if None in values:
                return None
            name = self._explainer.effect_names[effect_index]
            value = values[0] if len(values) == 1 else values
            reasons.append({"name": name, "value": value, "contribution": contribution})
        return reasons

    def _get_row_value(self, row: EncodedRow, feature_name: str) -> float | str | None:
        """Return None if the value must be read from the input cell."""
        input_index = self._schema.input_indices[feature_name]
        feature = self._schema.input_features[input_index]
        if isinstance(feature, CategoricalFeature):
            level: str = feature.levels[row[input_index]]
            return None if level == POOLED_LEVEL else level
        if feature.type == "datetime":
            return _format_dates(np.array([row[input_index]]))[0]
        return None if feature.unit else float(row[input_index])

    def _read_values(
        self, inputs: ImputedInputs, feature_name: str, row_indices: Ints, read_cells: CellReader
    ) -> FeatureValues:
        input_index = self._schema.input_indices[feature_name]
        feature = self._schema.input_features[input_index]
        is_missing = np.zeros(len(row_indices), bool)
        if feature_name in inputs.missing_masks:
            is_missing = inputs.missing_masks[feature_name][row_indices]

        if isinstance(feature, CategoricalFeature):
            texts = feature.levels
            text_indices = inputs.codes[row_indices, input_index - len(inputs.numbers)].astype(np.intp)
            needs_cell = (text_indices == UNSEEN_CODE) | (text_indices == self._pooled_codes[feature_name])
        elif feature.type == "datetime":
            days, text_indices = np.unique(inputs.numbers[input_index, row_indices], return_inverse=True)
            texts = _format_dates(days)
            needs_cell = np.zeros_like(is_missing)
        elif feature.unit:  # the cell 13:30 is not recognizable as the number 13.5
            texts = []
            text_indices = np.zeros_like(row_indices)
            needs_cell = np.ones_like(is_missing)
        else:
            return FeatureValues(np.where(is_missing, np.nan, inputs.numbers[input_index, row_indices]))

        needs_cell &= ~is_missing
        if needs_cell.any():
            cells = read_cells(feature_name, row_indices[needs_cell])
            indices_by_cell = {cell: index for index, cell in enumerate(dict.fromkeys(cells), start=len(texts))}
            text_indices[needs_cell] = list(map(indices_by_cell.__getitem__, cells))
            texts = [*texts, *map(format_level, indices_by_cell)]
        text_indices[is_missing] = len(texts)
        return FeatureValues(None, [*texts, None], text_indices)

    @cached_property
    def _pooled_codes(self) -> dict[str, int]:
        """The code of each categorical feature's pooled level, or `UNSEEN_CODE` if it has none."""
        return {
            feature.name: feature.levels.index(POOLED_LEVEL) if POOLED_LEVEL in feature.levels else UNSEEN_CODE
            for feature in self._schema.categorical_features
        }


def _select_largest(contributions: Floats, count: int) -> tuple[Ints, Floats]:
    """Return the (rows, count) indices and values of each column's largest `contributions`. Ties keep their order."""
    effect_count, row_count = contributions.shape
    indices = np.empty((row_count, count), np.int32)
    chunk_row_count = MAX_SELECTION_CELLS // effect_count + 1
    for start in range(0, row_count, chunk_row_count):
        rows = slice(start, start + chunk_row_count)
        negated = np.negative(contributions[:, rows].T, order="C")
        if count > MAX_SELECTION_PASSES:
            indices[rows] = negated.argsort(axis=1, kind="stable")[:, :count]
            continue
        row_indices = np.arange(len(negated))
        for rank in range(count):
            largest_indices = negated.argmin(axis=1)
            indices[rows, rank] = largest_indices
            negated[row_indices, largest_indices] = np.inf
    return indices, np.take_along_axis(contributions.T, indices, axis=1)


def _group_cells(effect_indices: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each effect other than `NO_EFFECT` with the increasing indices at which it occurs."""
    groups = effect_indices - NO_EFFECT
    cell_counts = np.bincount(groups)
    # NumPy uses radix sort for integers of at most 16 bits.
    cell_indices = groups.astype(np.min_scalar_type(len(cell_counts))).argsort(kind="stable")
    ends = cell_counts.cumsum().tolist()
    for effect_index in np.flatnonzero(cell_counts[1:]).tolist():
        yield effect_index, cell_indices[ends[effect_index] : ends[effect_index + 1]]


def _format_dates(days: Floats) -> list[str]:
    """Format days since 1970 in ISO 8601, to the second. A date at midnight has no time."""
    timestamps = np.rint(days * SECONDS_PER_DAY).astype(np.int64).astype("datetime64[s]")
    return [text.removesuffix("T00:00:00") for text in np.datetime_as_string(timestamps).tolist()]
