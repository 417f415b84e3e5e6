"""Fits a Gaussian to points with missing values, by expectation maximization.

The precision matrix holds the regression of every dimension on all the others.
"""

from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Mask, sum_by_group
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky
from logitd.schema.imputation import compute_submatrix_indices, group_by_missing_count

MAX_ITERATIONS = 15
MAX_EXACT_CELLS = 500_000  # of all the matrices that one exact expectation step inverts
TOLERANCE = 0.01  # the root mean square change of a dimension's imputed values, in standard deviations


class Gaussian(NamedTuple):
    mean: Floats
    precision: Floats


class Expectation(NamedTuple):
    changes: Floats  # (rows, dimensions) to add to the points; 0 for a present value
    covariance_sum: Floats  # the weighted sum over rows of the covariance of the missing values


def fit_gaussian(points: Floats, sample_weights: Floats) -> Gaussian:
    """`points` is (rows, dimensions), standardized, with NaN for a missing value. `sample_weights` has mean 1."""
    row_count, dimension_count = points.shape
    missing_mask = np.ascontiguousarray(np.isnan(points))
    residuals = np.ascontiguousarray(np.where(missing_mask, 0, points))
    missing_counts = missing_mask.sum(axis=1)
    is_exact = missing_counts @ missing_counts <= MAX_EXACT_CELLS
    compute_expectation = _compute_exact_expectation if is_exact else _compute_mean_field_expectation
    shrinkage = min(1e-4 + (dimension_count / row_count) ** 2, 1)
    root_weights = np.sqrt(sample_weights)[:, None]
    missing_weights = sample_weights @ missing_mask
    mean = np.zeros(dimension_count)
    covariance_sum = np.diag(missing_weights)  # the expectation under a standard Gaussian
    is_converged = not missing_mask.any()
    for iteration in range(1, MAX_ITERATIONS + 1):
        mean_change = sample_weights @ residuals / row_count
        mean += mean_change
        residuals -= mean_change
        weighted_residuals = residuals * root_weights
        covariance = (weighted_residuals.T @ weighted_residuals + covariance_sum) / row_count
        precision = invert_cholesky(compute_cholesky(covariance + shrinkage * np.eye(dimension_count)))
        if is_converged or iteration == MAX_ITERATIONS:
            break
        changes, covariance_sum = compute_expectation(residuals, missing_mask, precision, sample_weights)
        residuals += changes
        is_converged = (
            np.einsum("ij,ij,i->j", changes, changes, sample_weights) <= TOLERANCE**2 * missing_weights
        ).all()
    return Gaussian(mean, precision)


def _compute_exact_expectation(
    residuals: Floats, missing_mask: Mask, precision: Floats, sample_weights: Floats
) -> Expectation:
    """Invert one matrix for each row, which costs the cube of the row's count of missing values."""
    gradients = residuals @ precision
    changes = np.zeros(residuals.shape)
    covariance_sum = np.zeros(precision.size)
    for rows, columns in group_by_missing_count(missing_mask):
        flat_indices = compute_submatrix_indices(columns, len(precision))
        covariances = np.linalg.inv(precision.take(flat_indices))
        changes[rows, columns] = -np.matvec(covariances, gradients[rows, columns])
        covariances *= sample_weights[rows, None]
        covariance_sum += sum_by_group(flat_indices.ravel(), covariances.ravel(), precision.size)
    return Expectation(changes, covariance_sum.reshape(precision.shape))


def _compute_mean_field_expectation(
    residuals: Floats, missing_mask: Mask, precision: Floats, sample_weights: Floats
) -> Expectation:
    """Treat a row's missing values as independent given the rest of it, which costs two matrix products in all.

    Each value moves toward its regression on the other dimensions, with an exact line search for each row. The fixed
    point is the exact conditional mean.
    """
    variances = 1 / precision.diagonal()
    gradients = residuals @ precision
    directions = gradients * variances
    directions *= missing_mask
    curvatures = np.vecdot(directions @ precision, directions)
    step_sizes = np.vecdot(gradients, directions) / np.where(curvatures > 0, curvatures, 1)
    directions *= -step_sizes[:, None]
    return Expectation(directions, np.diag(variances * (sample_weights @ missing_mask)))
