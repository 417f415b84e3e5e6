"""Compares probabilities with observed rates: in bins, as a slope, and as a smooth curve."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, logit, ndtri

from logitd.arrays import Floats
from logitd.stats.ranking import UPPER_QUANTILE, RankedScores

EPSILON = float(np.finfo(float).eps)
MAX_BIN_COUNT = 10
MIN_BIN_ROWS = 30
MIN_BIN_MINORITY_ROWS = 5  # on average over the bins
MAX_SLOPE_POINTS = 8192
MAX_NEWTON_ITERATIONS = 100
KNOT_COUNTS = (2, 4, 8)  # of the candidate corrections; 2 is a straight line
KNOT_PENALTY = 2  # the log-likelihood that a knot must gain, which is twice Akaike's
KNOT_RIDGE = 0.01  # keeps the correction finite for separated classes


class RateBin(NamedTuple):
    predicted: float
    observed: float
    rows: float
    low: float
    high: float


class _LogisticFit(NamedTuple):
    coefficients: Floats
    loss: float


def compute_log_odds(probabilities: Floats) -> Floats:
    return np.asarray(logit(probabilities.clip(EPSILON, 1 - EPSILON)))


def compute_calibration_bins(scores: RankedScores) -> list[RateBin]:
    """Return bins of about equal weight by increasing probability, with Wilson's 95% intervals. Ties share a bin."""
    minority_weight = min(scores.positive_weight, scores.negative_weight)
    supported_count = min(scores.total_weight / MIN_BIN_ROWS, minority_weight / MIN_BIN_MINORITY_ROWS)
    bin_count = int(np.clip(supported_count / scores.observation_weight, 1, MAX_BIN_COUNT))
    cumulative_weights = scores.cumulative_weights.sum(axis=0)
    min_weight = MIN_BIN_ROWS * scores.observation_weight
    boundaries = [0]
    for index in cumulative_weights.searchsorted(np.arange(1, bin_count) * scores.total_weight / bin_count):
        bin_weight = cumulative_weights[index] - cumulative_weights[boundaries[-1]]
        if min(bin_weight, scores.total_weight - cumulative_weights[index]) >= min_weight:
            boundaries.append(index)
    boundaries.append(len(scores.probabilities))
    return [_summarize_bin(scores, slice(start, stop)) for start, stop in pairwise(boundaries)][::-1]


def _summarize_bin(scores: RankedScores, points: slice) -> RateBin:
    weights = scores.weights[:, points].sum(axis=0)
    weight = float(weights.sum())
    predicted = min(float(weights @ scores.probabilities[points]) / weight, 1)
    observed = min(float(scores.weights[0, points].sum()) / weight, 1)
    # The squared normal quantile, divided by the effective number of rows.
    shrinkage = float(ndtri(UPPER_QUANTILE) ** 2 * scores.squared_weights[:, points].sum()) / weight / weight
    center = (observed + shrinkage / 2) / (1 + shrinkage)
    margin = (shrinkage * observed * (1 - observed) + shrinkage**2 / 4) ** 0.5 / (1 + shrinkage)
    low = float(np.clip(center - margin, 0, observed))
    high = float(np.clip(center + margin, observed, 1))
    return RateBin(predicted, observed, weight, low, high)


def compute_calibration_slope(scores: RankedScores) -> float | None:
    """Return the slope of the labels' logistic regression on the log-odds, or None unless the classes overlap."""
    log_odds = compute_log_odds(scores.probabilities)
    weights = scores.weights / scores.total_weight
    positive_log_odds = log_odds[weights[0] > 0]
    negative_log_odds = log_odds[weights[1] > 0]
    if positive_log_odds[-1] >= negative_log_odds[0] or negative_log_odds[-1] >= positive_log_odds[0]:
        return None
    log_odds_range = log_odds[0] - log_odds[-1]
    positions = (log_odds - log_odds[-1]) / log_odds_range
    if len(positions) > MAX_SLOPE_POINTS:
        positions, weights = _merge_close_points(positions, weights)
    design = np.array([np.ones(len(positions)), positions - weights.sum(axis=0) @ positions])
    base_log_odds = np.log(scores.positive_weight) - np.log(scores.negative_weight)
    fit = _fit_logistic(design, np.full(len(positions), base_log_odds), weights, ridge=0)
    return float(fit.coefficients[1] / log_odds_range)


def _merge_close_points(positions: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Replace the decreasing `positions` in each narrow interval of [0, 1] by the weighted mean of each class."""
    starts = np.flatnonzero(np.diff((positions * MAX_SLOPE_POINTS).astype(int), prepend=-1))
    merged_weights = np.add.reduceat(weights, starts, axis=1)
    position_sums = np.add.reduceat(positions * weights, starts, axis=1)
    merged_positions = position_sums / np.maximum(merged_weights, np.finfo(float).tiny)
    return merged_positions.ravel(), block_diag(*merged_weights)


def estimate_positive_rates(probabilities: Floats, counts: Floats) -> Floats:
    """Return the smoothed rate at each of the increasing `probabilities`, from its positive and negative `counts`.

    It is the probability itself, unless the counts clearly support a piecewise linear correction of the log-odds.
    """
    log_odds = compute_log_odds(probabilities)
    best_log_odds = log_odds
    best_loss = _compute_loss(log_odds, counts)
    # Both classes weigh the same in the knots' quantiles, so that a rare class gets knots too.
    path_lengths = (counts / np.maximum(counts.sum(axis=1, keepdims=True), EPSILON)).sum(axis=0).cumsum()
    # No correction can gain more than the exact rates do.
    exact_loss = _compute_loss(compute_log_odds(counts[0] / counts.sum(axis=0)), counts)
    for knot_count in KNOT_COUNTS:
        if best_loss <= exact_loss + KNOT_PENALTY * knot_count:
            break
        knots = np.unique(log_odds[path_lengths.searchsorted(np.linspace(0, path_lengths[-1], knot_count))])
        design = np.array([np.interp(log_odds, knots, values) for values in np.eye(len(knots))])
        fit = _fit_logistic(design, log_odds, counts, ridge=KNOT_RIDGE)
        loss = fit.loss + KNOT_PENALTY * len(knots)
        if loss < best_loss:
            best_loss = loss
            best_log_odds = log_odds + fit.coefficients @ design
    return np.asarray(expit(best_log_odds))


def _compute_loss(log_odds: Floats, weights: Floats) -> float:
    positive_losses = np.maximum(-log_odds, 0) + np.log1p(np.exp(-abs(log_odds)))
    return float(weights[0] @ positive_losses + weights[1] @ (positive_losses + log_odds))


def _fit_logistic(design: Floats, offsets: Floats, weights: Floats, *, ridge: float) -> _LogisticFit:
    """Run Newton's method with step halving. `design` has the shape (coefficients, points)."""

    def evaluate_fit(coefficients: Floats) -> _LogisticFit:
        penalty = ridge * float(coefficients @ coefficients) / 2
        return _LogisticFit(coefficients, _compute_loss(offsets + coefficients @ design, weights) + penalty)

    total_weights = weights.sum(axis=0)
    fit = evaluate_fit(np.zeros(len(design)))
    for _ in range(MAX_NEWTON_ITERATIONS):
        rates = expit(offsets + fit.coefficients @ design)
        gradient = design @ (total_weights * rates - weights[0]) + ridge * fit.coefficients
        hessian = (design * (total_weights * rates * (1 - rates))) @ design.T + ridge * np.eye(len(design))
        step = np.linalg.lstsq(hessian, gradient)[0]
        is_converged = step @ gradient <= 1e-8 * fit.loss
        candidate = evaluate_fit(fit.coefficients - step)
        while candidate.loss > fit.loss:
            step /= 2
            candidate = evaluate_fit(fit.coefficients - step)
        fit = candidate
        if is_converged:
            break
    return fit
