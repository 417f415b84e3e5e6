"""Summarizes the observed training values of each numeric and date feature as quantiles of equal weight."""

from collections.abc import Sequence

import numpy as np

from logitd.arrays import Floats
from logitd.model.record import Model
from logitd.optimizer.input_blocks import InputBlock
from logitd.partitions import Partitions
from logitd.terms.spec import ModelSpec
from logitd.training.row_blocks import sample_input_rows

MAX_QUANTILES = 100  # of one feature
MIN_QUANTILES = 5
MAX_STORED_VALUES = 20_000  # of all features, which lowers the resolution of a wide table
MAX_SAMPLE_ROWS = 10_000
MAX_SAMPLE_CELLS = 300_000


def compute_feature_quantiles(
    spec: ModelSpec, blocks: Partitions[InputBlock], row_count: int, fill_values: Sequence[float | None]
) -> list[list[float]]:
    """Return `Model.quantiles`. `fill_values` are those that replaced the missing values of `blocks`, if any did."""
    schema = spec.table_schema
    feature_count = len(schema.numeric_features)
    if not 0 < feature_count <= MAX_STORED_VALUES // MIN_QUANTILES:
        return []
    probability = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS / feature_count) / row_count
    sample = sample_input_rows(blocks, np.full(len(schema.classes), probability), seed=0)
    if not len(sample):
        return []
    numbers = sample.numbers  # a copy
    indicated_features = {term.name for term in spec.terms if term.is_zero_indicator}
    for values, feature, fill_value in zip(numbers, schema.numeric_features, fill_values, strict=True):
        if feature.name in indicated_features:
            values[values == 0] = np.nan
        elif feature.missing_count and fill_value is not None:
            # Filled cells cannot be told from observed ones of the same value, but their number is known.
            is_observable = feature.low <= fill_value <= feature.high
            filled_count = round(feature.missing_count * min(probability, 1)) if is_observable else None
            values[np.flatnonzero(values == fill_value)[:filled_count]] = np.nan
    return _compute_quantiles(numbers, sample.sample_weights, min(MAX_QUANTILES, MAX_STORED_VALUES // feature_count))


def merge_feature_quantiles(parent: Model, new_quantiles: list[list[float]], new_weight: float) -> list[list[float]]:
    """Return the quantiles of the rows of `parent` together with new rows, whose total weight is `new_weight`."""
    if not (parent.quantiles and new_quantiles):
        return parent.quantiles
    merged = []
    for previous, new in zip(parent.quantiles, new_quantiles, strict=True):
        if not (previous and new):
            merged.append(previous or new)
            continue
        point_weights = [parent.update_state.total_weight / len(previous), new_weight / len(new)]
        weights = np.repeat(point_weights, [len(previous), len(new)])
        merged += _compute_quantiles(np.array([previous + new]), weights, len(previous))
    return merged


def _compute_quantiles(numbers: Floats, weights: Floats, quantile_count: int) -> list[list[float]]:
    """Return the quantiles of each row of `numbers`, ignoring NaN. A row without a value gets an empty list."""
    probabilities = (np.arange(quantile_count) + 0.5) / quantile_count
    observed_counts = np.count_nonzero(~np.isnan(numbers), axis=1)
    if (weights == weights[0]).all():  # sorting values is several times faster than sorting indices
        indices = (observed_counts[:, None] * probabilities).astype(int)
        quantiles = np.take_along_axis(np.sort(numbers), indices, axis=1)
    else:
        order = numbers.argsort()
        cumulative_weights = weights[order].cumsum(axis=1)
        rows = zip(cumulative_weights, observed_counts, strict=True)
        indices = np.array([sums.searchsorted(sums[count - 1] * probabilities) for sums, count in rows])
        quantiles = np.take_along_axis(numbers, np.take_along_axis(order, indices, axis=1), axis=1)
    return [values if count else [] for values, count in zip(quantiles.tolist(), observed_counts, strict=True)]
