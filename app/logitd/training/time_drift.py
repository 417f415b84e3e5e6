"""Warns if a fit to the earlier rows, by a date feature, scores the latest rows clearly worse than other rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from logitd.arrays import Floats, Ints, Mask
from logitd.codes import WarningCode
from logitd.errors import quote_value
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.row_blocks import hash_to_uniforms
from logitd.optimizer.solvers.dispatch import FitResult, solve_objective
from logitd.optimizer.solvers.options import SolverOptions
from logitd.optimizer.time_periods import choose_time_cutoff
from logitd.options import TrainOptions
from logitd.partitions import InMemoryPartitions
from logitd.record import ModelWarning
from logitd.stats.calibration import EPSILON
from logitd.training.additive.sample import draw_selection_sample
from logitd.training.fitting import TrainingData, TrainingProblem
from logitd.training.term_selection import configure_objective

MIN_ROWS = 200
MAX_SAMPLE_ROWS = 10_000
MIN_SAMPLE_ROWS = 2000
MAX_SAMPLE_CELLS = 500_000
MAX_CHECKED_FEATURES = 4
MAX_COMPARED_CLASSES = 10
FOLD_COUNT = 3
EARLIER_PERIOD_COUNT = 4
MIN_PERIOD_CLASS_ROWS = 10  # with fewer, the variance of an AUC is underestimated
MIN_AUC_DIFFERENCE = 0.05  # in a large table any drift is significant
MIN_LOG_LOSS_RATIO = 1.2
SIGNIFICANCE_LEVEL = 0.0005  # one-sided


class Estimate(NamedTuple):
    value: float
    influences: Floats  # of each row: its contribution to the sampling error of `value`


class Comparison(NamedTuple):
    metric_name: str
    earlier: float
    latest: float


class ScoredRows(NamedTuple):
    probabilities: Floats  # (classes, rows), each from a fit to other rows that precede the latest period
    classes: Ints
    weights: Floats
    periods: Ints  # EARLIER_PERIOD_COUNT for the latest fifth
    group_indices: Ints

    @property
    def latest_mask(self) -> Mask:
        return np.asarray(self.periods == EARLIER_PERIOD_COUNT)

    def is_clearly_greater(self, left: Estimate, right: Estimate) -> bool:
        group_influences = np.bincount(self.group_indices, left.influences - right.influences)
        latest_group_count = len(np.unique(self.group_indices[self.latest_mask]))
        critical_t = -stdtrit(max(latest_group_count - 1, 1), SIGNIFICANCE_LEVEL)
        return bool(left.value - right.value > critical_t * np.linalg.norm(group_influences))


def find_time_drift_warnings(
    data: TrainingData, problem: TrainingProblem, fit: FitResult, options: TrainOptions
) -> Iterator[ModelWarning]:
    """Check the date features on a sample. `fit` solves `problem`, so it has no penalized curves."""
    schema = data.spec.table_schema
    date_features = [item for item in enumerate(schema.numeric_features) if item[1].type == "datetime"]
    if not date_features or options.time is not None or data.row_count < MIN_ROWS:
        return
    max_rows = min(max(MAX_SAMPLE_CELLS // len(schema.features), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    label_counts = fit.objective.summary.label_counts
    sample = draw_selection_sample(data.blocks, data.spec.family, label_counts, None, max_rows, options.seed)
    for index, feature in date_features[:MAX_CHECKED_FEATURES]:
        dated_rows = sample.reweight_rows().filter_rows(~np.isnan(sample.rows.columns[index]))
        rows = _score_by_period(dated_rows, dated_rows.columns[index], data, problem, fit)
        comparison = rows and (_compare_aucs(rows) or _compare_log_losses(rows))
        if comparison:
            yield _build_warning(feature.name, comparison)


def _build_warning(name: str, comparison: Comparison) -> ModelWarning:
    message = (
        f"A fit to the earlier rows by {quote_value(name)} scores the latest fifth clearly worse: the "
        f"{comparison.metric_name} is {comparison.latest:.2f}, against {comparison.earlier:.2f} on other earlier "
        "rows. If the column is the time of observation, random folds overstate the quality on future rows: set "
        f"time={name}. If it is an attribute such as a date of birth, consider a curve or interactions for it."
    )
    return ModelWarning(code=WarningCode.TIME_DRIFT, column=name, message=message)


def _score_by_period(
    rows: InputBlock, times: Floats, data: TrainingData, problem: TrainingProblem, fit: FitResult
) -> ScoredRows | None:
    """Return None if the times have no latest period, or if the earlier rows have too few of a class to fit."""
    cutoff = choose_time_cutoff(times, rows.sample_weights)
    if cutoff is None:
        return None
    earlier_mask = times < cutoff
    boundaries = np.quantile(times[earlier_mask], np.arange(1, EARLIER_PERIOD_COUNT) / EARLIER_PERIOD_COUNT)
    periods = np.where(earlier_mask, np.searchsorted(boundaries, times), EARLIER_PERIOD_COUNT)
    keys = np.arange(len(rows)) if rows.groups is None else rows.groups
    fold_indices = (hash_to_uniforms(keys, seed=1) * FOLD_COUNT).astype(int)

    block = problem.evaluator.build_row_block(rows)
    family = data.spec.family
    # A penalty gives each fit a finite optimum, even under l2=0.
    l2 = max(fit.objective.l2, fit.objective.mean_weight)
    config = configure_objective(data.spec, l2=l2, l1=0, fit_intercept=True)
    probabilities = np.empty((family.class_count, len(rows)))
    for fold_index in range(FOLD_COUNT):
        held_out_mask = fold_indices == fold_index
        training_block = block.filter_rows(earlier_mask & ~held_out_mask)
        if len(np.unique(training_block.labels)) < 2 or not held_out_mask.any():
            return None
        objective = config.build_objective(InMemoryPartitions([training_block]))
        fold_fit = solve_objective(objective, options=SolverOptions(tolerance=1e-4))
        loss = fold_fit.objective.bind_parameters(fold_fit.solution.parameters)
        scores = loss.compute_scores(block.filter_rows(held_out_mask))
        probabilities[:, held_out_mask] = loss.family.compute_probabilities(scores)
    group_indices = np.unique(keys, return_inverse=True)[1]
    return ScoredRows(probabilities, family.decode_labels(rows.labels), rows.sample_weights, periods, group_indices)


def _compare_aucs(rows: ScoredRows) -> Comparison | None:
    """Earlier rows are ranked within periods too, because a date that predicts the class adds to a pooled AUC."""
    class_counts = np.bincount(rows.classes, minlength=len(rows.probabilities))
    class_indices = [1] if len(class_counts) == 2 else np.argsort(-class_counts)[:MAX_COMPARED_CLASSES].tolist()
    earlier_aucs = []
    latest_aucs = []
    for class_index in class_indices:
        *earlier, latest = (_estimate_auc(rows, class_index, period) for period in range(EARLIER_PERIOD_COUNT + 1))
        if latest and any(earlier):
            earlier_aucs.append(_average_estimates(list(filter(None, earlier))))
            latest_aucs.append(latest)
    if not latest_aucs:
        return None
    earlier_auc = _average_estimates(earlier_aucs)
    latest_auc = _average_estimates(latest_aucs)
    is_lower = earlier_auc.value - latest_auc.value > MIN_AUC_DIFFERENCE
    if is_lower and rows.is_clearly_greater(earlier_auc, latest_auc):
        return Comparison("AUC", earlier_auc.value, latest_auc.value)
    return None


def _compare_log_losses(rows: ScoredRows) -> Comparison | None:
    """Find a loss of calibration, which leaves the AUC unchanged.

    The loss also rises with a class frequency that the fit predicts, so it must exceed the predicted loss too.
    """
    log_probabilities = np.log(np.maximum(rows.probabilities, EPSILON))
    losses = -log_probabilities[rows.classes, np.arange(len(rows.classes))]
    excess_losses = losses + (rows.probabilities * log_probabilities).sum(axis=0)
    periods = (~rows.latest_mask, rows.latest_mask)
    earlier_loss, latest_loss = (_estimate_mean(losses, rows.weights * mask) for mask in periods)
    earlier_excess, latest_excess = (_estimate_mean(excess_losses, rows.weights * mask) for mask in periods)
    smaller_increase = min(latest_loss.value - earlier_loss.value, latest_excess.value - earlier_excess.value)
    is_higher = smaller_increase > (MIN_LOG_LOSS_RATIO - 1) * earlier_loss.value
    if is_higher and rows.is_clearly_greater(latest_excess, earlier_excess):
        return Comparison("log loss", earlier_loss.value, latest_loss.value)
    return None


def _estimate_auc(rows: ScoredRows, class_index: int, period: int) -> Estimate | None:
    """Return one class's AUC within `period`, with DeLong's influences, or None if it has too few rows."""
    scores = rows.probabilities[class_index]
    positive_mask = (rows.periods == period) & (rows.classes == class_index)
    negative_mask = (rows.periods == period) & (rows.classes != class_index)
    if min(positive_mask.sum(), negative_mask.sum()) < MIN_PERIOD_CLASS_ROWS:
        return None
    placements = np.zeros(len(scores))
    placements[positive_mask] = _compute_placements(scores[positive_mask], scores, rows.weights * negative_mask)
    placements[negative_mask] = 1 - _compute_placements(scores[negative_mask], scores, rows.weights * positive_mask)
    positive, negative = (_estimate_mean(placements, rows.weights * mask) for mask in (positive_mask, negative_mask))
    return Estimate(positive.value, positive.influences + negative.influences)


def _compute_placements(values: Floats, scores: Floats, weights: Floats) -> Floats:
    """Return the weighted fraction of `scores` below each of `values`. A tie counts half."""
    indices = np.flatnonzero(weights)
    order = indices[np.argsort(scores[indices])]
    fractions = np.r_[0, weights[order].cumsum()] / weights.sum()
    below = fractions[np.searchsorted(scores[order], values, "left")]
    up_to = fractions[np.searchsorted(scores[order], values, "right")]
    return np.asarray((below + up_to) / 2)


def _estimate_mean(values: Floats, weights: Floats) -> Estimate:
    fractions = weights / weights.sum()
    mean = float(fractions @ values)
    return Estimate(mean, fractions * (values - mean))


def _average_estimates(estimates: list[Estimate]) -> Estimate:
    values, influences = zip(*estimates, strict=True)
    return Estimate(float(np.mean(values)), np.mean(influences, axis=0))
