"""Detects redundant columns, which leave an unpenalized fit without a unique optimum."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from logitd.arrays import Ints, Mask
from logitd.optimizer.cholesky import compute_cholesky
from logitd.optimizer.objective import Objective

MAX_RESIDUAL_FRACTION = 1e-5  # of a nearly redundant column's squared norm, given the earlier columns


class Redundancy(NamedTuple):
    column: int
    source_columns: Ints  # the earlier columns that it is a combination of
    is_exact: bool


def find_redundancies(objective: Objective, column_mask: Mask) -> list[Redundancy]:
    column_indices = np.flatnonzero(column_mask)
    gram = objective.compute_gram(column_mask)
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1
    gram /= np.outer(norms, norms)
    # The residual of an exactly redundant column is only the jitter, so it grows with the jitter.
    residuals = compute_cholesky(gram, 1e-12).diagonal() ** 2
    lower = compute_cholesky(gram, 1e-10)
    is_exact = lower.diagonal() ** 2 > 10 * residuals
    redundancies = []
    for index in np.flatnonzero(is_exact | (residuals < MAX_RESIDUAL_FRACTION)):
        loadings = abs(solve_triangular(lower[:index, :index], lower[index, :index], lower=True, trans="T"))
        source_columns = column_indices[:index][loadings > 0.05 * loadings.max(initial=0)]
        redundancies.append(Redundancy(int(column_indices[index]), source_columns, bool(is_exact[index])))
    return redundancies
