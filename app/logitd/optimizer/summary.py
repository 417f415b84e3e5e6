"""The statistics that one pass over the rows gives: class sizes, and each column's mean."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints, Mask
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.kernels.columns import write_shifted_sums
from logitd.optimizer.kernels.rows import add_label_totals
from logitd.optimizer.kernels.sparse import add_sparse_sums
from logitd.optimizer.row_blocks import RowBlock, get_csr_arrays
from logitd.partitions import Partitions


@dataclass(frozen=True)
class Moments:
    """The weighted mean and standard deviation of each dense column."""

    total_weight: float
    mean: Floats
    deviation: Floats

    @property
    def is_varying(self) -> Mask:
        """Whether each column varies by more than its rounding error."""
        return self.deviation > 1e-15 * abs(self.mean)

    def __add__(self, other: Moments) -> Moments:
        if not (self.total_weight and other.total_weight):
            return self if self.total_weight else other
        total_weight = self.total_weight + other.total_weight
        left_fraction = self.total_weight / total_weight
        right_fraction = other.total_weight / total_weight
        mean_difference = other.mean - self.mean
        # hypot avoids the overflow of squares.
        within = np.hypot(self.deviation * math.sqrt(left_fraction), other.deviation * math.sqrt(right_fraction))
        between = mean_difference * math.sqrt(left_fraction * right_fraction)
        return Moments(total_weight, self.mean + right_fraction * mean_difference, np.hypot(within, between))


class Summary(NamedTuple):
    label_counts: Ints  # of the rows that have a positive weight
    label_weights: Floats
    sparse_sums: Floats  # the weighted sum of each sparse column
    sparse_weights: Floats  # the weight of the rows in which each sparse column is nonzero
    moments: Moments
    timed_block_count: int = 0  # of the blocks that have `times`

    @property
    def row_count(self) -> int:
        return int(self.label_counts.sum())

    @property
    def total_weight(self) -> float:
        return self.moments.total_weight

    @property
    def sparse_entry_count(self) -> int:
        """The number of nonzero sparse columns in the average row."""
        return round(self.sparse_weights.sum() / self.total_weight)

    @property
    def column_means(self) -> Floats:
        """The average row of the unscaled design matrix."""
        return np.concatenate([[1.0], self.moments.mean, self.sparse_sums / self.total_weight])


def summarize_blocks(blocks: Partitions[RowBlock], class_count: int) -> Summary:
    return blocks.map_reduce(partial(_summarize_block, class_count=class_count))


def _summarize_block(block: RowBlock, class_count: int) -> Summary:
    label_counts = np.zeros(class_count, np.int64)
    label_weights = np.zeros(class_count)
    add_label_totals(*block.targets, label_counts, label_weights)
    sparse_sums, sparse_weights = np.zeros((2, 0 if block.sparse is None else block.sparse.shape[1]))
    if block.sparse is not None:
        add_sparse_sums(*get_csr_arrays(block.sparse), block.sample_weights, sparse_sums, sparse_weights)
    moments = compute_moments(block.dense, block.sample_weights)
    return Summary(label_counts, label_weights, sparse_sums, sparse_weights, moments, block.times is not None)


def compute_moments(columns: DenseColumns, sample_weights: Floats) -> Moments:
    total_weight = float(sample_weights.sum())
    if not total_weight:
        return Moments(0, np.zeros(len(columns)), np.zeros(len(columns)))
    sums = np.empty((3, len(columns)))
    write_shifted_sums(columns.addresses, sample_weights, int(sample_weights.argmax()), sums)
    origin, difference_sum, square_sum = sums
    with np.errstate(all="ignore"):
        mean_difference = difference_sum / total_weight
        mean_square = square_sum / total_weight
        variance = mean_square - mean_difference**2
        mean = origin + mean_difference
        deviation = np.sqrt(variance)
    is_accurate = (
        (variance > 1e-5 * mean_square) & (mean_square < 1e290) & (np.minimum(mean_square, square_sum) > 1e-290)
    )
    if not is_accurate.all():
        inaccurate = np.flatnonzero(~is_accurate)
        values = columns.select_columns(inaccurate).to_matrix()
        mean[inaccurate], deviation[inaccurate] = _compute_two_pass_moments(values, sample_weights / total_weight)
    return Moments(total_weight, mean, deviation)


def _compute_two_pass_moments(columns: Floats, fractions: Floats) -> tuple[Floats, Floats]:
    """Return the mean and deviation in two passes, for columns whose squares overflow, underflow or cancel."""
    origin = columns[:, fractions.argmax()]
    differences = columns - origin[:, None]
    mean_difference = np.dot(differences, fractions)
    differences -= mean_difference[:, None]
    max_difference = np.abs(differences).max(axis=1)
    differences /= np.where(max_difference, max_difference, 1)[:, None]
    return origin + mean_difference, max_difference * np.sqrt(np.dot(differences**2, fractions))
