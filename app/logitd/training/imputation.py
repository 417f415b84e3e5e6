"""Learns an imputer. It stores averages over many rows, never a row."""

import numpy as np
from scipy.sparse import csr_array

from logitd import limits
from logitd.arrays import Floats
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError
from logitd.optimizer.input_blocks import InputBlock
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.schema.features import NumericFeature, TableSchema
from logitd.schema.imputation import ImputationSpace, Imputer, find_nearest_centers, stack_values_and_presence
from logitd.schema.levels import MISSING_LEVEL, POOLED_LEVEL
from logitd.training.incomplete_gaussian import fit_gaussian
from logitd.training.row_blocks import sample_input_rows

PREDICTIVE_STRATEGIES = ("similar", "regression")
MAX_SAMPLE_ROWS = 10_000
MAX_SAMPLE_CELLS = 2_000_000
MAX_SPACE_LEVELS = 50
MAX_CLUSTERS = 64
MIN_CLUSTER_ROWS = 5
MAX_ITERATIONS = 15


def list_constant_fill_values(schema: TableSchema, options: TrainOptions) -> list[float | None]:
    """Return each numeric feature's fill value, or None where it has to be learned."""
    constant = {"zero": 0.0, "drop": 0.0, "constant": options.fill_value}.get(options.missing)

    def get_fill_value(feature: NumericFeature) -> float | None:
        if feature.is_offset:
            return 0.0
        return None if feature.type == "datetime" else constant

    return [get_fill_value(feature) for feature in schema.numeric_features]


def check_imputed_column_count(schema: TableSchema, options: TrainOptions) -> None:
    column_count = len(schema.numeric_features)
    if options.missing in PREDICTIVE_STRATEGIES and column_count > limits.MAX_IMPUTED_COLUMNS:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_COLUMNS,
            f"missing={options.missing} supports up to {limits.MAX_IMPUTED_COLUMNS} numeric columns, and the table "
            f"has {column_count:,}. Use missing=mean, or fewer features.",
        )


def learn_imputer(
    blocks: Partitions[InputBlock], schema: TableSchema, options: TrainOptions, row_count: int
) -> Imputer:
    constants = list_constant_fill_values(schema, options)
    if None not in constants:
        return Imputer(strategy=options.missing, fill_values=[constant or 0.0 for constant in constants])
    # Dividing by row_count keeps the sums from overflowing.
    sums, weight_sums = blocks.map_reduce(lambda block: _sum_present(block.numbers.T, block.sample_weights / row_count))
    means = _divide_sums(sums, weight_sums)
    fill_values = [mean if value is None else value for value, mean in zip(constants, means.tolist(), strict=True)]
    imputer = Imputer(strategy=options.missing, fill_values=fill_values)
    features = enumerate(schema.numeric_features)
    predicted_columns = [index for index, feature in features if feature.type == "numeric" and not feature.is_offset]
    if options.missing not in PREDICTIVE_STRATEGIES or not predicted_columns:
        return imputer

    sampling_probability = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(constants)) / row_count
    sample = sample_input_rows(blocks, np.full(len(schema.classes), sampling_probability), options.seed)
    sample_weights = sample.sample_weights / sample.sample_weights.mean()
    space = _build_imputation_space(sample, schema, means)
    points = space.standardize_rows(sample.numbers, sample.codes)
    if options.missing == "similar":
        matrix = _fit_cluster_centers(points, sample_weights, options.seed)
    else:
        mean, matrix = fit_gaussian(points, sample_weights)
        space = space.replace_fields(center=(space.center + mean * space.scale).tolist())
    return imputer.replace_fields(predicted_columns=predicted_columns, space=space, matrix=matrix.tolist())


def _sum_present(points: Floats, sample_weights: Floats) -> tuple[Floats, Floats]:
    """Return each column's weighted sum and total weight, over the values that are not NaN."""
    present_mask = ~np.isnan(points)
    return sample_weights @ np.where(present_mask, points, 0), sample_weights @ present_mask


def _divide_sums(sums: Floats, weight_sums: Floats) -> Floats:
    return sums / np.where(weight_sums > 0, weight_sums, 1)


def _build_imputation_space(sample: InputBlock, schema: TableSchema, means: Floats) -> ImputationSpace:
    level_counts = [
        (count, feature_index, code)
        for feature_index, feature in enumerate(schema.categorical_features)
        for code, count in enumerate(
            np.bincount(sample.codes[:, feature_index].compress(sample.codes[:, feature_index] >= 0)).tolist()
        )
        if MIN_CLUSTER_ROWS <= count < len(sample) and feature.levels[code] not in (MISSING_LEVEL, POOLED_LEVEL)
    ]
    levels = [(index, code) for _, index, code in sorted(level_counts, reverse=True)[:MAX_SPACE_LEVELS]]
    level_fractions = [
        float(np.average(sample.codes[:, index] == code, weights=sample.sample_weights)) for index, code in levels
    ]
    differences = sample.numbers.T - means
    max_differences = np.fmax.reduce(abs(differences), initial=1e-300)
    relative_variances = _divide_sums(*_sum_present((differences / max_differences) ** 2, sample.sample_weights))
    deviations = max_differences * np.sqrt(relative_variances)
    numeric_scales = np.where(deviations > 1e-12 * abs(means), deviations, 1)
    return ImputationSpace(
        levels=levels, center=means.tolist() + level_fractions, scale=numeric_scales.tolist() + [1.0] * len(levels)
    )


def _fit_cluster_centers(points: Floats, sample_weights: Floats, seed: int) -> Floats:
    """Run k-means over the present values. The column's mean replaces a mean of too few values."""
    masked_points = stack_values_and_presence(points)
    row_count, dimension_count = points.shape
    cluster_count = max(min(MAX_CLUSTERS, row_count // (2 * MIN_CLUSTER_ROWS)), 1)
    center_rows = np.random.default_rng(seed).choice(row_count, cluster_count, replace=False)
    centers = masked_points[center_rows, :dimension_count]
    presence = np.ascontiguousarray(masked_points[:, dimension_count:])
    for _ in range(MAX_ITERATIONS):
        cluster_indices = find_nearest_centers(masked_points, centers)
        membership = csr_array((np.ones(row_count), (cluster_indices, np.arange(row_count))))
        membership = membership[membership.sum(axis=1) >= min(MIN_CLUSTER_ROWS, row_count)]
        previous_centers = centers
        centers = _divide_sums(*np.hsplit((membership * sample_weights) @ masked_points, 2))
        centers *= membership @ presence >= MIN_CLUSTER_ROWS
        if np.array_equal(centers, previous_centers):
            break
    return centers
