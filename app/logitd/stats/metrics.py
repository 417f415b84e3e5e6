"""Classification metrics, computed from sums that can be merged across batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from logitd.arrays import Floats, Ints, Mask, sum_by_group
from logitd.stats.calibration import EPSILON, compute_log_odds
from logitd.stats.ranking import GROUP_ROW, RankedScores

# Beyond these numbers of points, probabilities are binned, and those in one bin count as ties.
MAX_EXACT_POINTS = 4_000_000  # over all classes
MIN_EXACT_POINTS_PER_CLASS = 40_000
MAX_APPROXIMATE_POINTS_PER_CLASS = 4096
BINS_PER_LOG_ODDS_UNIT = 256
BINNED_GROUP_COUNT = 251  # binning merges groups at random, which keeps their variance unbiased
GROUP_KEY_LIMIT = 2**53  # a float holds smaller integers exactly
ALIGNED_LOG_ODDS_DECIMALS = 6  # fits that differ only by their tolerance still tie


class Sampling(NamedTuple):
    """How rows differ from independent observations that their weights count."""

    squared_weights: Floats | None = None  # with sampling weights: the sum over each row's observations
    groups: Ints | None = None  # negative for a row without a group

    @classmethod
    def from_rows(
        cls, sample_weights: Floats, trial_counts: Floats | None, groups: Ints | None, *, has_sampling_weights: bool
    ) -> Sampling:
        if not has_sampling_weights:
            return cls(None, groups)
        return cls(sample_weights**2 / (1 if trial_counts is None else trial_counts[:, 0]), groups)

    def select_rows(self, row_indices: Ints | slice) -> Sampling:
        squared_weights = None if self.squared_weights is None else self.squared_weights[row_indices]
        groups = None if self.groups is None else self.groups[row_indices]
        return Sampling(squared_weights, groups)

    def build_point_rows(self, sample_weights: Floats, positive_mask: Mask) -> list[Floats]:
        """Return the optional rows of an array of points."""
        if self.squared_weights is None and self.groups is None:
            return []
        squared_weights = sample_weights if self.squared_weights is None else self.squared_weights
        rows = [squared_weights * positive_mask, squared_weights * ~positive_mask]
        if self.groups is not None:
            rows.append(np.fmod(self.groups, GROUP_KEY_LIMIT).astype(float))
        return rows


@dataclass(frozen=True)
class ScoreDistribution:
    """The predicted probabilities of one class, which is the positive class in a one-vs-rest comparison."""

    chunks: list[Floats]  # arrays of points: see logitd.stats.ranking
    max_points: int

    def __add__(self, other: ScoreDistribution) -> ScoreDistribution:
        merged = ScoreDistribution(self.chunks + other.chunks, min(self.max_points, other.max_points))
        return merged.limit_size()

    def limit_size(self) -> ScoreDistribution:
        """Bin the probabilities by their log-odds if there are more than `max_points`."""
        if sum(chunk.shape[1] for chunk in self.chunks) <= self.max_points:
            return self
        points = np.hstack(self.chunks)
        signed_bins = np.rint(compute_log_odds(points[0]) * BINS_PER_LOG_ODDS_UNIT).astype(int)
        lowest_bin = signed_bins.min()
        keys = signed_bins - lowest_bin
        has_groups = len(points) > GROUP_ROW
        keys_per_bin = BINNED_GROUP_COUNT + 1 if has_groups else 1
        if has_groups:
            groups = np.fmod(points[GROUP_ROW], BINNED_GROUP_COUNT).astype(int)
            keys = keys * keys_per_bin + groups + 1
        nonempty_keys = np.flatnonzero(np.bincount(keys))
        bin_indices, group_keys = np.divmod(nonempty_keys, keys_per_bin)
        binned_points = [expit((bin_indices + lowest_bin) / BINS_PER_LOG_ODDS_UNIT)]
        binned_points += [np.bincount(keys, weights)[nonempty_keys] for weights in points[1:GROUP_ROW]]
        if has_groups:
            binned_points.append(group_keys - 1)
        return ScoreDistribution([np.array(binned_points)], self.max_points)

    @cached_property
    def ranked(self) -> RankedScores:
        return RankedScores(np.hstack(self.chunks))


def align_folds(folds: Sequence[ScoreDistribution]) -> ScoreDistribution:
    """Pool the held-out rows of `folds`, as if each fit had seen the same class frequencies.

    A fold with more positive rows leaves fewer to its fit, whose lower intercept would rank those rows too low.
    """
    fold_weights = np.array([(fold.ranked.positive_weight, fold.ranked.negative_weight) for fold in folds])
    training_weights = fold_weights.sum(axis=0) - fold_weights
    shifts = np.zeros(len(folds))
    if (training_weights > 0).all():
        training_log_odds = np.log(training_weights) @ [1, -1]
        shifts = training_log_odds.mean() - training_log_odds
    chunks = [np.hstack(fold.chunks) for fold in folds]
    for points, shift in zip(chunks, shifts, strict=True):
        points[0] = expit((compute_log_odds(points[0]) + shift).round(ALIGNED_LOG_ODDS_DECIMALS))
    return ScoreDistribution(chunks, folds[0].max_points)


class MetricAccumulator(NamedTuple):
    """Weighted sums over rows. `merge_results` adds two accumulators field by field."""

    row_count: int
    log_loss_sum: float
    brier_sum: float
    confusion_matrix: Floats  # (true class, predicted class)
    score_distributions: tuple[ScoreDistribution, ...]  # one for each class, or only the positive class of two

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve. With three or more classes, the unweighted mean of the one-vs-rest areas."""
        areas = [item.ranked.auc for item in self.score_distributions if item.ranked.auc is not None]
        return float(np.mean(areas)) if areas else None

    def compute_metrics(self) -> dict[str, Any]:
        total_weight = float(self.confusion_matrix.sum())
        correct_weight = float(self.confusion_matrix.trace())
        return {
            "rows": self.row_count,
            "accuracy": correct_weight / total_weight,
            "error_rate": (total_weight - correct_weight) / total_weight,
            "log_loss": self.log_loss_sum / total_weight,
            "brier": self.brier_sum / total_weight,
        }

    def compute_precision(self) -> list[float | None]:
        """Return each class's precision, or None for a class that was never predicted."""
        return self._divide_diagonal(self.confusion_matrix.sum(axis=0))

    def compute_recall(self) -> list[float | None]:
        """Return each class's recall, or None for a class without rows."""
        return self._divide_diagonal(self.confusion_matrix.sum(axis=1))

    def _divide_diagonal(self, class_totals: Floats) -> list[float | None]:
        true_positives = self.confusion_matrix.diagonal().tolist()
        return [
            correct_weight / total_weight if total_weight else None
            for correct_weight, total_weight in zip(true_positives, class_totals.tolist(), strict=True)
        ]


def accumulate_metrics(
    probabilities: Floats,
    predicted_labels: Ints,
    true_labels: Ints,
    sample_weights: Floats,
    positive_class_index: int | None,
    sampling: Sampling,
    *,
    max_points: int = MAX_EXACT_POINTS,
) -> MetricAccumulator:
    """Return the sums for one batch. `probabilities` has the shape (classes, rows), and labels are class indices.

    `max_points`, over all classes, bounds the size of the result. With 0, only small batches stay exact.
    """
    class_count = len(probabilities)
    row_count = len(true_labels)
    true_class_probabilities = probabilities[true_labels, np.arange(row_count)]

    log_likelihoods = np.log(np.clip(true_class_probabilities, EPSILON, 1 - EPSILON))
    log_loss_sum = -float(np.dot(log_likelihoods, sample_weights))

    # The squared distance between a row's probabilities and its one-hot label.
    squared_errors = np.einsum("ij,ij->j", probabilities, probabilities) - 2 * true_class_probabilities + 1
    brier_sum = float(np.dot(squared_errors, sample_weights))
    if class_count == 2:  # The binary Brier score counts one class only.
        brier_sum /= 2

    confusion_indices = true_labels.astype(int) * class_count + predicted_labels
    confusion_matrix = sum_by_group(confusion_indices, sample_weights, class_count**2).reshape(class_count, class_count)

    class_indices = range(class_count) if positive_class_index is None else [positive_class_index]
    if max_points:
        max_points = max(max_points // len(class_indices), MIN_EXACT_POINTS_PER_CLASS)
    else:
        max_points = MAX_APPROXIMATE_POINTS_PER_CLASS
    distributions = []
    for class_index in class_indices:
        positive_mask = true_labels == class_index
        rows = [probabilities[class_index], sample_weights * positive_mask, sample_weights * ~positive_mask]
        rows += sampling.build_point_rows(sample_weights, positive_mask)
        distributions.append(ScoreDistribution([np.array(rows)], max_points).limit_size())

    return MetricAccumulator(row_count, log_loss_sum, brier_sum, confusion_matrix, tuple(distributions))
