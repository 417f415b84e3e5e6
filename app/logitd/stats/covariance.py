"""Standard errors, Wald statistics and variance inflation factors, from a covariance of the parameters."""

import math

import numpy as np
from scipy.linalg import eigh

from logitd.arrays import Floats, Ints

MIN_VARIANCE_RATIO = 1e-9  # of a sandwich covariance to the model's; less is the rounding error of 0


def compute_standard_error(covariance: Floats, contrast: Floats) -> float:
    """Return the standard error of `contrast @ parameters`. Most contrasts have one nonzero entry."""
    indices = np.flatnonzero(contrast)
    variance = float(contrast[indices] @ covariance[np.ix_(indices, indices)] @ contrast[indices])
    return math.sqrt(max(variance, 0))  # rounding can make a singular covariance indefinite


def compute_sandwich_covariance(inverse_hessian: Floats, gradient_products: Floats) -> Floats:
    """`gradient_products` sums the outer product of each independent unit's gradient with itself."""
    return inverse_hessian @ gradient_products @ inverse_hessian


def compute_wald_statistic(parameters: Floats, covariance: Floats, model_covariance: Floats, indices: Ints) -> float:
    """Test that the `parameters` at `indices` are 0. Return NaN if their `covariance` is singular."""
    submatrix = np.ix_(indices, indices)
    try:
        variance_ratios, directions = eigh(covariance[submatrix], model_covariance[submatrix], check_finite=False)
    except np.linalg.LinAlgError:
        return math.nan
    if variance_ratios[0] < MIN_VARIANCE_RATIO:
        return math.nan
    return float(((parameters[indices] @ directions) ** 2 / variance_ratios).sum())


def compute_log_variance_inflation(covariance: Floats, precision: Floats, indices: Ints) -> float:
    """Return the log of Fox and Monette's generalized factor. `precision` is the inverse of `covariance`."""
    submatrix = np.ix_(indices, indices)
    return float(np.linalg.slogdet(covariance[submatrix]).logabsdet + np.linalg.slogdet(precision[submatrix]).logabsdet)
