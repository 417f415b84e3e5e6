"""Merges consecutive fine bins into the few that approximate their coefficients best, by dynamic programming."""

import numpy as np

from logitd.arrays import Floats, Ints

MAX_BOUNDARIES = 256
BIN_COST = 0.05  # in log-likelihood: a split that gains less is omitted


def merge_bins(coefficients: Floats, curvatures: Floats, sizes: Floats, min_size: float, max_bin_count: int) -> Ints:
    """Return the merged bin of each fine bin, in increasing order from 0.

    The result minimizes the squared error of the coefficients, weighted by `curvatures`, which approximates the loss
    of log-likelihood. Each merged bin has at least `min_size` in `sizes`, unless there is only one.
    """
    fine_count = len(coefficients)
    boundaries = np.unique(np.linspace(0, fine_count, min(fine_count + 1, MAX_BOUNDARIES)).round().astype(int))

    def sum_ranges(values: Floats) -> Floats:
        """Return the sums by start boundary and stop boundary."""
        cumulative = np.r_[0, values.cumsum()][boundaries]
        return np.asarray(cumulative - cumulative[:, None])

    range_curvatures = sum_ranges(curvatures)
    is_valid = (sum_ranges(sizes) >= min_size) & (range_curvatures > 0)
    gains = np.full(is_valid.shape, -np.inf)
    gains[is_valid] = sum_ranges(curvatures * coefficients)[is_valid] ** 2 / range_curvatures[is_valid] / 2 - BIN_COST

    best_gains = gains[0]  # of the fine bins before each boundary
    total_gains = [best_gains[-1]]  # by the number of splits
    last_starts = []
    for _ in range(min(max_bin_count, fine_count) - 1):
        candidates = best_gains[:, None] + gains
        last_starts.append(candidates.argmax(axis=0))
        best_gains = candidates.max(axis=0)
        total_gains.append(best_gains[-1])

    is_start = np.zeros(fine_count, bool)
    boundary_index = -1
    for starts in reversed(last_starts[: np.argmax(total_gains)]):
        boundary_index = starts[boundary_index]
        is_start[boundaries[boundary_index]] = True
    return is_start.cumsum()
