"""The Gaussian behind `missing=regression`, against a closed form and against the distribution of the data."""

import numpy as np
import pytest

from logitd.schema.imputation import compute_conditional_means
from logitd.training import incomplete_gaussian
from logitd.training.incomplete_gaussian import fit_gaussian


def make_points(row_count, covariance):
    return np.random.default_rng(0).multivariate_normal(np.zeros(len(covariance)), covariance, row_count)


@pytest.mark.parametrize("max_exact_cells", [0, 10**9], ids=["mean_field", "exact"])
def test_one_incomplete_column_gets_regression_of_complete_rows(monkeypatch, max_exact_cells):
    monkeypatch.setattr(incomplete_gaussian, "MAX_EXACT_CELLS", max_exact_cells)
    points = make_points(3000, 0.5 + 0.5 * np.eye(4))
    is_missing = points[:, 1] > 0.8  # which biases the mean of the present values
    points[is_missing, 0] = np.nan
    sample_weights = np.tile([0.5, 1.5], 1500)
    predictors = np.column_stack([np.ones(len(points)), points[:, 1:]])
    weighted_rows = (np.column_stack([points[:, 0], predictors]) * np.sqrt(sample_weights)[:, None])[~is_missing]
    coefficients, (squared_error,), *_ = np.linalg.lstsq(weighted_rows[:, 1:], weighted_rows[:, 0])

    mean, precision = fit_gaussian(points, sample_weights)

    imputed = compute_conditional_means(points - mean, precision) + mean
    assert imputed[is_missing, 0] == pytest.approx(predictors[is_missing] @ coefficients, abs=0.02)
    assert 1 / precision[0, 0] == pytest.approx(squared_error / sample_weights[~is_missing].sum(), rel=0.01)


@pytest.mark.parametrize(("column_count", "missing_fraction"), [(20, 0.2), (150, 0.1), (100, 0.4)])
def test_imputation_error_is_near_that_of_true_covariance(column_count, missing_fraction):
    covariance = 0.9 ** abs(np.subtract.outer(range(column_count), range(column_count)))
    complete_points = make_points(3300, covariance)
    missing_mask = np.random.default_rng(1).random(complete_points.shape) < missing_fraction
    points = np.where(missing_mask, np.nan, complete_points)

    mean, precision = fit_gaussian(points[300:], np.ones(3000))

    errors = compute_conditional_means(points[:300] - mean, precision) + mean - complete_points[:300]
    optimal_errors = compute_conditional_means(points[:300], np.linalg.inv(covariance)) - complete_points[:300]
    assert np.linalg.norm(errors) < 1.08 * np.linalg.norm(optimal_errors)
