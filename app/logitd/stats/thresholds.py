"""Counts the flagged rows at round thresholds, which reveal no row's own probability."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.stats.calibration import estimate_positive_rates
from logitd.stats.ranking import RankedScores, select_curve_indices

MAX_TAIL_DECIMALS = 10


class FlaggedWeights(NamedTuple):
    thresholds: Floats
    true_positives: Floats
    false_positives: Floats
    expected_positives: Floats  # `true_positives` without their sampling noise


def _build_grid(middle_steps: int, tail_digits: Sequence[int]) -> Floats:
    """Return equal steps from 0 to 1, and the two-digit `tail_digits` in each decade toward 0 and toward 1."""
    tail = np.outer(10.0 ** -np.arange(3, MAX_TAIL_DECIMALS + 1), tail_digits).ravel()
    return np.unique(np.r_[np.linspace(0, 1, middle_steps + 1), tail, 1 - tail].round(MAX_TAIL_DECIMALS))


FINE_GRID = _build_grid(1000, range(10, 100))
PERCENT_GRID = _build_grid(100, [])
COARSE_GRID = _build_grid(100, [10, 20, 30, 50, 70])


def count_flagged_weights(folds: Sequence[RankedScores], model_threshold: float) -> FlaggedWeights:
    """Return the sums over `folds` at each percent, at `model_threshold`, and more finely where the rows are."""
    thresholds = np.union1d(FINE_GRID, [model_threshold])
    flagged = np.sum([fold.sum_flagged_weights(thresholds) for fold in folds], axis=0)
    interval_weights = flagged[:, :-1] - flagged[:, 1:]
    nonempty_intervals = np.flatnonzero(interval_weights.any(axis=0))
    expected_positives = np.zeros(len(thresholds))
    is_stored = np.isin(thresholds, np.r_[PERCENT_GRID, model_threshold])
    if nonempty_intervals.size:
        weights = interval_weights[:, nonempty_intervals]
        midpoints = (thresholds[nonempty_intervals] + thresholds[nonempty_intervals + 1]) / 2
        observation_weight = np.mean([fold.observation_weight for fold in folds if fold.total_weight])
        rates = estimate_positive_rates(midpoints, weights / observation_weight)
        expected_positives[nonempty_intervals] = rates * weights.sum(axis=0)

        # Extreme costs need the tails of the rows' range, and a rare class needs even steps along the ROC curve.
        occupied = slice(nonempty_intervals[0], nonempty_intervals[-1] + 2)
        is_stored[occupied] |= np.isin(thresholds[occupied], COARSE_GRID)
        class_fractions = weights / np.maximum(flagged[:, :1], np.finfo(float).tiny)
        is_stored[nonempty_intervals[select_curve_indices(class_fractions.sum(axis=0).cumsum())] + 1] = True
        is_stored[occupied.start] = True
    expected_positives = expected_positives[::-1].cumsum()[::-1]
    return FlaggedWeights(*np.array([thresholds, *flagged, expected_positives])[:, is_stored])
