"""Decides what a table's weights mean, and with that, what its folds may split."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.codes import WarningCode
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.row_blocks import FoldUnit
from logitd.options import TrainOptions
from logitd.record import ModelWarning
from logitd.schema.features import TableSchema
from logitd.training.fitting import TrainingData

MIN_AMBIGUOUS_MEAN_WEIGHT = 5
# Holding out a row of a small table of counts holds out a whole cell, which means nothing.
MIN_UNSPLIT_COUNT_ROWS = 100


class WeightedData(NamedTuple):
    data: TrainingData
    warnings: list[ModelWarning]


class _WeightStatistics(NamedTuple):
    input_row_count: int
    total_weight: float
    fractional_count: int
    interior_count: int  # of numbers that are neither the minimum nor the maximum of their feature


def resolve_weights(data: TrainingData, options: TrainOptions) -> WeightedData:
    """Scale sampling weights to a mean of 1, and let folds split the frequency weights that are certainly counts."""
    schema = data.spec.table_schema
    if not (schema.weight_column or schema.trials_column):
        return WeightedData(data, [])
    statistics = data.blocks.map_reduce(partial(_compute_weight_statistics, *_get_feature_ranges(schema)))
    mean_weight = statistics.total_weight / statistics.input_row_count
    if options.weight_type == "sampling" or (options.weight_type == "auto" and statistics.fractional_count):
        spec = data.spec.replace_schema(schema.replace_fields(weight_type="sampling", weight_unit=mean_weight))
        blocks = data.blocks.map(lambda block: block.replace_weights(block.sample_weights / mean_weight))
        return WeightedData(replace(data, blocks=blocks, spec=spec), [])

    # A number with two values is as categorical as yes and no.
    has_continuous_feature = statistics.interior_count > 0
    if schema.trials_column:
        # The trials of one row can be correlated, so they are split only in a small table of category totals.
        is_cell_table = not has_continuous_feature and statistics.input_row_count < MIN_UNSPLIT_COUNT_ROWS
        if is_cell_table and not schema.group_column:
            return WeightedData(replace(data, fold_unit=FoldUnit.COUNT), [])
    if options.weight_type == "frequency" or not has_continuous_feature:
        return WeightedData(data if data.fold_unit is FoldUnit.GROUP else replace(data, fold_unit=FoldUnit.COUNT), [])
    if mean_weight < MIN_AMBIGUOUS_MEAN_WEIGHT:
        return WeightedData(data, [])
    message = (
        f"The weights are whole numbers that average {mean_weight:,.1f}, so they may be counts or sampling weights. "
        "They were fitted as counts, but validation, tuning and curves count whole rows. Set weight_type=frequency if "
        "each row stands for that many observed rows, or weight_type=sampling if only their ratios matter."
    )
    warning = ModelWarning(code=WarningCode.AMBIGUOUS_WEIGHTS, column=schema.weight_column, message=message)
    return WeightedData(data, [warning])


def _get_feature_ranges(schema: TableSchema) -> tuple[Floats, Floats]:
    features = schema.numeric_features
    return np.array([feature.low for feature in features]), np.array([feature.high for feature in features])


def _compute_weight_statistics(lows: Floats, highs: Floats, block: InputBlock) -> _WeightStatistics:
    numbers = block.numbers
    interior_mask = (numbers > lows[:, None]) & (numbers < highs[:, None])
    weights = block.sample_weights
    if block.trial_counts is not None:
        weights = (weights / block.trial_counts[:, 0])[block.input_row_mask]
    return _WeightStatistics(
        input_row_count=len(weights),
        total_weight=float(weights.sum()),
        fractional_count=int(np.count_nonzero(weights % 1)),
        interior_count=int(np.count_nonzero(interior_mask)),
    )
