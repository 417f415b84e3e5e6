"""Warns if a feature's effect clearly differs between the cutpoints of an ordinal model.

This is Brant's test, on a sample: a binary model for each cutpoint, and a Wald test of each difference in slopes.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from logitd.arrays import Floats, Ints
from logitd.codes import WarningCode
from logitd.errors import format_value_list, quote_value
from logitd.glm.families import Binomial, Ordinal, Targets
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky
from logitd.optimizer.config import ObjectiveConfig
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.row_blocks import RowBlock
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.solvers.options import SolverOptions
from logitd.optimizer.solvers.second_order import minimize_newton
from logitd.optimizer.summary import compute_moments, summarize_blocks
from logitd.partitions import InMemoryPartitions, Partitions
from logitd.record import ModelWarning
from logitd.schema.imputation import Imputer
from logitd.terms.bases import LevelBasis
from logitd.terms.spec import ModelSpec
from logitd.training.additive.sample import draw_selection_sample
from logitd.training.additive.screening import compute_level_columns, list_main_bases
from logitd.training.row_blocks import TermEvaluator

FALSE_ALARM_RATE = 0.001  # for all comparisons together
MIN_DIFFERENCE = 0.5  # in log-odds, for a level or for two standard deviations
MAX_SAMPLE_ROWS = 20_000
MAX_COLUMNS = 100
MAX_LEVELS = 10  # of each feature, the most frequent
MAX_CUTPOINTS = 5
MIN_SIDE_ROWS = 20  # on each side of a tested cutpoint
ROWS_PER_COLUMN = 10
RIDGE_STRENGTH = 0.25  # toward proportional odds; it keeps a separated binary model finite
SOLVER_OPTIONS = SolverOptions(max_iter=30, tolerance=1e-7)


class CutpointFit(NamedTuple):
    """A binary model of whether the label exceeds one cutpoint."""

    deviations: Floats  # of each column's slope from the ordinal model's
    probabilities: Floats
    residuals: Floats  # of the ordinal model; this model's own would be 0 for a level that is in one group
    influences: Floats  # (columns, rows): the change in `deviations` for one unit of a row's weighted residual
    ridge_variances: Floats  # the ridge's share of each posterior variance, which allows for its bias


def find_proportional_odds_warnings(
    blocks: Partitions[InputBlock], imputer: Imputer | None, spec: ModelSpec, fit: FitResult, seed: int
) -> Iterator[ModelWarning]:
    if not isinstance(spec.family, Ordinal):
        return
    schema = spec.table_schema
    sample = draw_selection_sample(
        blocks, spec.family, fit.objective.summary.label_counts, imputer, MAX_SAMPLE_ROWS, seed
    )
    rows = sample.rows
    # A weight counts independent observations only if no row was sampled as a whole.
    is_counted = schema.weight_type == "frequency" and sample.is_complete
    if not is_counted:
        rows = rows.replace_weights(rows.sample_weights / rows.sample_weights.mean())
    label_sizes = np.bincount(rows.labels, rows.sample_weights if is_counted else None, spec.family.class_count)
    cutpoint_indices = _choose_cutpoints(label_sizes)
    if len(cutpoint_indices) < 2:
        return
    features, columns = _build_columns(rows, spec, min(MAX_COLUMNS, int(label_sizes.sum() / ROWS_PER_COLUMN)))
    if not features:
        return
    row_block = TermEvaluator.from_spec(spec, None).build_row_block(rows)
    loss = fit.objective.bind_parameters(fit.solution.parameters)
    assert isinstance(loss.family, Ordinal)
    log_odds = loss.compute_scores(row_block) - loss.family.cutpoints[cutpoint_indices, None]
    fits = [_fit_cutpoint(rows, columns, *pair) for pair in zip(cutpoint_indices, log_odds, strict=True)]
    pairs = list(combinations(fits, 2))
    differences = np.array([abs(lower.deviations - upper.deviations) for lower, upper in pairs])
    variances = np.array([_compute_variances(rows, *pair, is_counted=is_counted) for pair in pairs])
    critical_z = -NormalDist().inv_cdf(FALSE_ALARM_RATE / (2 * differences.size))
    differences[differences**2 <= critical_z**2 * variances] = 0
    column_differences = differences.max(axis=0)
    failing_columns = np.argsort(-column_differences)[: np.count_nonzero(column_differences > MIN_DIFFERENCE)]
    if failing_columns.size:
        names = list(dict.fromkeys(features[column] for column in failing_columns))
        yield _build_warning(names, float(column_differences.max()))


def _choose_cutpoints(label_sizes: Floats | Ints) -> Ints:
    """Return the indices of up to MAX_CUTPOINTS cutpoints that have enough rows on both sides."""
    sizes_below = label_sizes.cumsum()[:-1]
    indices = np.flatnonzero(np.minimum(sizes_below, label_sizes.sum() - sizes_below) >= MIN_SIDE_ROWS)
    positions = np.linspace(0, len(indices) - 1, min(len(indices), MAX_CUTPOINTS))
    return indices.take(positions.round().astype(int))


def _build_columns(rows: InputBlock, spec: ModelSpec, max_count: int) -> tuple[Sequence[str], Floats]:
    """Return the feature of each tested column, and their centered values, in the units of MIN_DIFFERENCE."""
    features: list[str] = []
    columns: list[Floats] = []
    for basis in list_main_bases(spec):
        if len(columns) >= max_count:
            break
        is_categorical = isinstance(basis, LevelBasis)
        if is_categorical:
            codes = rows.codes[:, basis.input_index - len(rows.columns)]
            values = compute_level_columns(codes, min(basis.width, MAX_LEVELS))[1:].astype(float)
        else:
            values = rows.columns[basis.input_index][None]
        moments = compute_moments(DenseColumns.from_matrix(values), rows.sample_weights)
        for index in np.flatnonzero(moments.is_varying):
            features.append(basis.feature)
            unit = 1 if is_categorical else 2 * moments.deviation[index]
            columns.append((values[index] - moments.mean[index]) / unit)
    return features, np.array(columns)


def _fit_cutpoint(rows: InputBlock, columns: Floats, index: int, log_odds: Floats) -> CutpointFit:
    """The ordinal model's `log_odds` are an offset, which adjusts for its curves and untested columns."""
    targets = Targets((rows.labels > index).astype(rows.labels.dtype), rows.sample_weights)
    block = RowBlock(targets, rows.ranks, DenseColumns.from_matrix(np.vstack([columns, log_odds])), None)
    blocks = InMemoryPartitions([block])
    config = ObjectiveConfig(Binomial(), l2=RIDGE_STRENGTH, offset_columns=[len(columns) + 1])
    ones = np.ones(len(columns) + 1)
    objective = config.build_scaled_objective(blocks, summarize_blocks(blocks, 2), np.zeros(len(ones)), ones, ones)
    parameters = minimize_newton(objective, np.zeros(objective.parameter_count), SOLVER_OPTIONS).parameters
    loss = objective.bind_parameters(parameters)
    probabilities = loss.family.compute_probabilities(loss.compute_scores(block))[1]
    slope_covariances = invert_cholesky(compute_cholesky(objective.compute_hessian(parameters)))[1:]
    return CutpointFit(
        deviations=parameters[1:],
        probabilities=probabilities,
        residuals=targets.labels - expit(log_odds),
        influences=slope_covariances[:, :1] + slope_covariances[:, 1:] @ columns,
        ridge_variances=RIDGE_STRENGTH * (slope_covariances[:, 1:] ** 2).sum(axis=1),
    )


def _compute_variances(rows: InputBlock, lower: CutpointFit, upper: CutpointFit, *, is_counted: bool) -> Floats:
    """Return the variance of each difference in slopes: Brant's, times the design effect of any groups."""
    weights = rows.sample_weights if is_counted else rows.sample_weights**2
    variances = lower.ridge_variances + upper.ridge_variances
    for left, right, factor in ((lower, lower, 1), (upper, upper, 1), (lower, upper, -2)):
        covariances = np.minimum(left.probabilities, right.probabilities) - left.probabilities * right.probabilities
        variances += factor * np.einsum("ci,ci,i->c", left.influences, right.influences, weights * covariances)
    if rows.groups is None:
        return variances
    group_indices = np.unique(rows.groups, return_inverse=True)[1]
    effects = lower.influences * lower.residuals - upper.influences * upper.residuals
    group_sums = np.array([np.bincount(group_indices, values * rows.sample_weights) for values in effects])
    row_variances = effects**2 @ weights
    return np.asarray(variances * np.maximum((group_sums**2).sum(axis=1) / (row_variances + 1e-300), 1))


def _build_warning(names: Sequence[str], max_difference: float) -> ModelWarning:
    message = (
        f"Proportional odds fails for {format_value_list(names)}: the log odds ratio of {quote_value(names[0])} "
        f"differs by {max_difference:.1f} between cutpoints (for a level, or two standard deviations), so its "
        "coefficient is only an average. Omit ordinal to fit each class its own coefficients, or merge classes."
    )
    return ModelWarning(code=WarningCode.NONPROPORTIONAL_ODDS, column=names[0], message=message)
