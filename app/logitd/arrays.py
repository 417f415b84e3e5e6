"""Type aliases for NumPy arrays, a grouped sum, and shared arrays of ones."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def sum_by_group(group_indices: Ints, values: Floats, group_count: int) -> Floats:
    """Return the sum of `values` for each group index below `group_count`."""
    return np.bincount(group_indices, weights=values, minlength=group_count).astype(float, copy=False)


@lru_cache(maxsize=4)
def get_shared_ones(count: int) -> Floats:
    """Return a read-only array of ones. Blocks of equal size share it, so it takes no memory bandwidth."""
    ones = np.ones(count)
    ones.flags.writeable = False
    return ones
