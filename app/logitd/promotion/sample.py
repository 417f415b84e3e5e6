"""Scores a sample of a new version's rows with the live version, in one pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from logitd.arrays import Floats, Ints
from logitd.encoders.numbers import read_numbers
from logitd.encoders.table_encoder import read_codes, read_labels, read_sample_weights
from logitd.errors import InvalidInputError
from logitd.model.record import Model
from logitd.options import ReadOptions
from logitd.schema.features import NumericFeature, TableSchema
from logitd.schema.inputs import EncodedInputs, impute_inputs
from logitd.schema.levels import MISSING_CODE
from logitd.scoring.scorer import Scorer
from logitd.tables.table import Table
from logitd.training.update_state import FittedRows

MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_CELLS = 4_000_000


class FeatureValues(NamedTuple):
    present_count: int
    examples: set[float | str]  # one value if the feature is constant, and else at least two


class ScoredSample(NamedTuple):
    """Rows that were drawn by class, so that rare classes are kept. The last axis of each array is the row."""

    labels: Ints  # indices into the new version's classes
    weights: Floats  # from the weight column, times the count of successes or failures
    multiplicities: Floats  # the number of rows of the table that each row represents
    groups: NDArray[np.str_]  # from the group column; empty text if the row is independent
    numbers: Floats  # the live version's numeric features, with NaN for a missing value
    probabilities: Floats  # of each class, by the live version
    values_by_feature: dict[str, FeatureValues]  # for the live version's features, except unreadable ones

    @property
    def total_weights(self) -> Floats:
        return self.weights * self.multiplicities


@dataclass(frozen=True)
class _PartitionSampler:
    live_scorer: Scorer
    numeric_features: Sequence[NumericFeature]  # the live version's, with the formats of the new table
    new_schema: TableSchema
    options: ReadOptions
    class_fraction: float  # the maximum number of sampled rows of each class, relative to the partition's rows

    def sample_partition(self, table: Table) -> tuple[list[ScoredSample], dict[str, FeatureValues]]:
        if not len(table):
            return [], {}
        labels = read_labels(table, self.new_schema)
        max_class_rows = max(self.class_fraction * len(table), 1)
        multiplicities = np.maximum(np.bincount(labels) / max_class_rows, 1)[labels]
        keep_mask = np.random.default_rng(table.first_row_number).random(len(table)) * multiplicities < 1
        if not keep_mask.any():
            return [], {}
        table = table.filter_rows(keep_mask)
        weights = read_sample_weights(table, self.new_schema.weight_column, self.options)
        inputs, values_by_feature = self._encode_rows(table)
        probabilities = self._compute_probabilities(inputs)
        groups = self._read_groups(table)
        sample = ScoredSample(
            labels[keep_mask], weights, multiplicities[keep_mask], groups, inputs.numbers, probabilities, {}
        )
        return [sample], values_by_feature

    def _read_groups(self, table: Table) -> NDArray[np.str_]:
        if self.new_schema.group_column is None:
            return np.full(len(table), "")
        column = table.get_column(self.new_schema.group_column)
        value_indices, _ = column.factorized
        return np.array([*column.levels, ""]).take(value_indices)  # a null has the last index

    def _encode_rows(self, table: Table) -> tuple[EncodedInputs, dict[str, FeatureValues]]:
        """A column that the new version does not use may be unreadable. It is then scored as missing."""
        all_level_codes = self.live_scorer.schema.level_codes
        numbers = np.full((len(self.numeric_features), len(table)), np.nan)
        codes = np.full((len(all_level_codes), len(table)), MISSING_CODE, np.int32)
        values_by_feature = {}
        for index, feature in enumerate(self.numeric_features):
            with suppress(InvalidInputError):
                numbers[index] = read_numbers(table, feature)
                values = numbers[index][~np.isnan(numbers[index])]
                extremes = {values.min(), values.max()} if values.size else set()
                values_by_feature[feature.name] = FeatureValues(values.size, extremes)
        for index, level_codes in enumerate(all_level_codes):
            with suppress(InvalidInputError):
                codes[index] = read_codes(table, level_codes)
                column = table.get_column(level_codes.column)
                value_indices = column.factorized[0][codes[index] != MISSING_CODE]
                examples = {column.levels[value_index] for value_index in np.unique(value_indices)[:2]}
                values_by_feature[level_codes.column] = FeatureValues(value_indices.size, {*examples})
        return EncodedInputs(numbers, codes.T), values_by_feature

    def _compute_probabilities(self, inputs: EncodedInputs) -> Floats:
        """Unlike a prediction, this rejects no row. One whose score overflows gets the probability 0 for each class."""
        scorer = self.live_scorer
        with np.errstate(over="ignore", invalid="ignore"):
            scores = scorer.column_scorer.compute_scores(impute_inputs(scorer.schema, inputs, str))
            return np.nan_to_num(scorer.family.compute_probabilities(scores))


def score_sample(live_model: Model, new_model: Model, rows: FittedRows, options: ReadOptions) -> ScoredSample:
    """Return a sample of `rows`, to which `new_model` was fitted, with the predictions of `live_model`."""
    live_schema = live_model.table_schema
    if live_schema.imputer.strategy == "drop":
        live_schema = live_schema.replace_fields(imputer=live_schema.imputer.replace_fields(strategy="constant"))
        live_model = live_model.replace_fields(table_schema=live_schema)
    features_with_formats = {(feature.name.casefold(), feature.type): feature for feature in rows.numeric_features}
    numeric_features = [
        features_with_formats.get((feature.name.casefold(), feature.type), feature).replace_fields(name=feature.name)
        for feature in live_schema.numeric_features
    ]
    max_rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS / (len(live_schema.features) + len(live_schema.classes)))
    class_fraction = max_rows / len(new_model.table_schema.classes) / rows.row_count
    sampler = _PartitionSampler(Scorer(live_model), numeric_features, new_model.table_schema, options, class_fraction)
    samples, values_by_feature = rows.tables.map_reduce(sampler.sample_partition)
    *array_fields, _ = zip(*samples, strict=True)
    return ScoredSample._make([*map(np.hstack, array_fields), values_by_feature])
