"""The metrics and curves that depend on the order of one class's probabilities. They share one sort."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from logitd.arrays import Floats, Ints

DECILE_COUNT = 10
UPPER_QUANTILE = 0.975  # of a 95% interval
MAX_CURVE_POINTS = 100

# The rows of an array of points. The first three are a probability and its positive and negative weight.
WEIGHT_ROWS = slice(1, 3)
# Optional: the sums of the positive and negative observations' squared weights. By default each weighs 1.
SQUARED_WEIGHT_ROWS = slice(3, 5)
GROUP_ROW = 5  # optional: a key of the point's group, negative if it has none


class Decile(NamedTuple):
    rows: float
    rate: float
    lift: float | None
    gain: float | None


class RankedScores:
    """The distinct probabilities in decreasing order, each with the weights of its positive and negative rows."""

    def __init__(self, points: Floats) -> None:
        self.points = points.take(np.argsort(-points[0]), axis=1)
        self._is_run_start = np.diff(self.points[0], prepend=np.inf) != 0
        run_starts = np.flatnonzero(self._is_run_start)
        sums = self.points[1:GROUP_ROW]
        if len(run_starts) < points.shape[1]:
            sums = np.add.reduceat(sums, run_starts, axis=1)
        self.probabilities = self.points[0, run_starts]
        self.weights = sums[:2]  # (positive and negative, probabilities)
        self.squared_weights = sums[-2:]
        # Column i has the weights of the i highest probabilities.
        self.cumulative_weights = np.zeros((2, len(run_starts) + 1))
        self.weights.cumsum(axis=1, out=self.cumulative_weights[:, 1:])
        self.positive_weight = float(self.cumulative_weights[0, -1])
        self.negative_weight = float(self.cumulative_weights[1, -1])
        self.total_weight = self.positive_weight + self.negative_weight

    @property
    def has_both_classes(self) -> bool:
        return self.positive_weight > 0 and self.negative_weight > 0

    @cached_property
    def observation_weight(self) -> float:
        """The weight that counts as one independent observation, by Kish's effective sample size."""
        return float(self.squared_weights.sum()) / self.total_weight or self.total_weight

    @cached_property
    def roc(self) -> Floats:
        """The false and true positive rates, of shape (2, points). It requires `has_both_classes`."""
        return np.asarray((self.cumulative_weights / self.cumulative_weights[:, -1:])[::-1])

    @cached_property
    def auc(self) -> float | None:
        return float(np.trapezoid(self.roc[1], self.roc[0])) if self.has_both_classes else None

    @cached_property
    def precisions(self) -> Floats:
        """The precision of flagging each probability and all higher ones."""
        true_positives, false_positives = self.cumulative_weights[:, 1:]
        return np.asarray(true_positives / np.maximum(true_positives + false_positives, np.finfo(float).tiny))

    def compute_ks(self) -> float:
        return float(abs(self.roc[1] - self.roc[0]).max())

    def compute_average_precision(self) -> float:
        return min(float(self.precisions @ self.weights[0]) / self.positive_weight, 1)

    def sum_flagged_weights(self, thresholds: Floats) -> Floats:
        """Return the positive and negative weight strictly above each of `thresholds`."""
        flagged_counts = len(self.probabilities) - self.probabilities[::-1].searchsorted(thresholds, side="right")
        return self.cumulative_weights[:, flagged_counts]

    def compute_auc_margin(self) -> float | None:
        """Return the half-width of DeLong's 95% interval, or None with under two observations of a class.

        The rows of one group count as one observation, as in a clustered covariance.
        """
        class_weights = self.cumulative_weights[:, -1]
        pair_weights = class_weights**2 - self.squared_weights.sum(axis=1)
        if self.auc is None or (pair_weights <= 1e-12 * class_weights**2).any():
            return None
        # The fraction of the other class that a positive and a negative row rank correctly against, less its mean.
        deviations = (self.roc[:, 1:] + self.roc[:, :-1]) / 2
        deviations[0] = 1 - deviations[0]
        deviations -= self.auc
        if len(self.points) <= GROUP_ROW or (self.points[GROUP_ROW] < 0).all():
            variance = ((self.squared_weights * deviations**2).sum(axis=1) / pair_weights).sum()
            return float(ndtri(UPPER_QUANTILE) * np.sqrt(variance))
        influences = deviations / class_weights[:, None]
        return self._compute_clustered_margin(influences[:, self._is_run_start.cumsum() - 1])

    def _compute_clustered_margin(self, influences: Floats) -> float | None:
        """`influences` has the change in the AUC for a unit of positive and of negative weight at each point."""
        weights = self.points[WEIGHT_ROWS]
        has_weight = weights.any(axis=0)
        is_grouped = has_weight & (self.points[GROUP_ROW] >= 0)
        is_ungrouped = has_weight & ~is_grouped
        group_indices = np.unique_inverse(self.points[GROUP_ROW, is_grouped]).inverse_indices
        group_influences = np.bincount(group_indices, (weights * influences).sum(axis=0)[is_grouped])
        unit_count = len(group_influences) + np.count_nonzero(is_ungrouped)
        if unit_count < 2:
            return None
        ungrouped_variance = (self.points[SQUARED_WEIGHT_ROWS] * influences**2)[:, is_ungrouped].sum()
        variance = (group_influences @ group_influences + ungrouped_variance) * unit_count / (unit_count - 1)
        return float(stdtrit(unit_count - 1, UPPER_QUANTILE) * np.sqrt(variance))

    def compute_deciles(self, row_count: int) -> list[Decile]:
        """Return tenths of the weight, highest first. Tied rows give each decile that they span the same rate.

        Weights that count observations are divided at whole numbers. Others are scaled to `row_count` rows.
        """
        is_counted = self.observation_weight == 1 and self.total_weight % 1 == 0
        boundaries = np.arange(DECILE_COUNT + 1) * self.total_weight / DECILE_COUNT
        if is_counted and self.total_weight >= DECILE_COUNT:
            boundaries = boundaries.round()
        positives = np.interp(boundaries, self.cumulative_weights.sum(axis=0), self.cumulative_weights[0])
        sizes = np.diff(boundaries)
        rates = (np.diff(positives) / sizes).clip(0, 1)
        row_counts = sizes if is_counted else np.full(DECILE_COUNT, row_count / DECILE_COUNT)
        if not self.positive_weight:
            return [Decile(rows, 0, None, None) for rows in row_counts.tolist()]
        lifts = rates * self.total_weight / self.positive_weight
        gains = positives[1:] / positives[-1]
        return [Decile(*values) for values in np.column_stack([row_counts, rates, lifts, gains]).tolist()]

    def sample_roc_curve(self) -> list[tuple[float, float]]:
        return _list_points(self.roc[:, self._curve_indices])

    def sample_precision_recall_curve(self) -> list[tuple[float, float]]:
        """Return (recall, precision) at the thresholds of `sample_roc_curve`."""
        indices = self._curve_indices[1:]
        return _list_points(np.array([self.roc[1, indices], self.precisions[indices - 1]]))

    @cached_property
    def _curve_indices(self) -> Ints:
        return select_curve_indices(self.roc.sum(axis=0))


def select_curve_indices(path_lengths: Floats) -> Ints:
    """Return the indices of at most `MAX_CURVE_POINTS` evenly spaced values of the nondecreasing `path_lengths`."""
    sampled_lengths = np.linspace(0, path_lengths[-1], MAX_CURVE_POINTS)
    return np.unique(np.searchsorted(path_lengths, sampled_lengths))


def _list_points(curve: Floats) -> list[tuple[float, float]]:
    return [(x, y) for x, y in curve.round(5).T.tolist()]
