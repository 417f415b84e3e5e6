"""Cholesky factors of matrices that may be nearly singular."""

from typing import Any

import numpy as np
from scipy import linalg

from logitd.arrays import Floats

MAX_JITTER = 1e6

# SciPy's stubs accept only arrays that are statically known to be two-dimensional.
lapack: Any = linalg.lapack


def compute_cholesky(matrix: Floats, jitter: float = 1e-13) -> Floats:
    """Return the lower factor, after adding the least multiple of `jitter` times the diagonal that succeeds."""
    diagonal = matrix.diagonal()
    scale = np.where(diagonal > 0, diagonal, 1.0)
    while jitter < MAX_JITTER:
        padded = matrix.copy()
        padded.flat[:: len(matrix) + 1] += jitter * scale
        lower, error_code = lapack.dpotrf(padded.T, lower=True, overwrite_a=True)
        if not error_code:
            return np.asarray(lower)
        jitter *= 30
    return np.diag(np.sqrt(scale))


def solve_cholesky(lower: Floats, vector: Floats) -> Floats:
    solution: Floats = lapack.dpotrs(lower, vector, lower=True)[0]
    return solution


def invert_cholesky(lower: Floats) -> Floats:
    """Return the inverse of the matrix whose factor is `lower`."""
    triangle: Floats = lapack.dpotri(lower, lower=True)[0]
    return triangle + np.tril(triangle, -1).T


def is_positive_definite(matrix: Floats) -> bool:
    return not lapack.dpotrf(matrix)[1]
