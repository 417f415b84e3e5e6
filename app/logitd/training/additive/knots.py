"""Places a curve's knots at quantiles of its feature."""

import numpy as np

from logitd.arrays import Floats


def choose_knots(values: Floats, max_knot_count: int) -> Floats:
    """Return increasing knots from the minimum to the maximum of `values`: every distinct value, if few enough."""
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) <= max_knot_count:
        return distinct_values
    # Capping the counts keeps a point mass from absorbing the knots of its neighbors.
    capped_counts = np.minimum(counts, counts.sum() / max_knot_count)
    for _ in range(5):
        capped_counts = np.minimum(counts, capped_counts.sum() / max_knot_count)
    positions = capped_counts.cumsum() - capped_counts / 2
    targets = np.linspace(positions[0], positions[-1], max_knot_count)
    indices = np.rint(np.interp(targets, positions, np.arange(len(positions)))).astype(int)
    return distinct_values.take(np.unique(indices))
