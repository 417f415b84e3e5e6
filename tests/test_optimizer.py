"""The objective against finite differences, and each solver against scikit-learn."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import approx_fprime
from scipy.special import expit, log_softmax
from sklearn.linear_model import LogisticRegression

from logitd.optimizer.solvers.dispatch import solve_objective
from logitd.optimizer.solvers.options import SolverOptions
from tests.objectives import build_objective
from tests.tables import make_arrays

RAW_COORDINATES = {"standardize": False, "use_raw_coordinates": True}


def compute_sparse_values(numbers):
    """Values other than 1, of both signs, as an interaction of a number with a category has."""
    return 2 * np.sin(numbers[0])


def compute_relative_suboptimality(features, labels, code_columns=(), solver="auto", sparse_values=None):
    """Return how far our objective is above scikit-learn's. Both are computed here, from the coefficients."""
    fit = solve_objective(build_objective(features.T, labels, code_columns, None, sparse_values, l2=1), solver)
    entry_values = sparse_values(features.T)[:, None] if sparse_values else 1
    indicators = [np.eye(codes.max() + 1)[codes] * entry_values for codes in code_columns]
    standardized = np.hstack([(features - features.mean(axis=0)) / features.std(axis=0), *indicators])
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-11, max_iter=500).fit(standardized, labels)

    def compute_value(scores, slopes):
        class_scores = scores if scores.shape[1] > 1 else np.c_[np.zeros(len(labels)), scores]
        log_likelihood = log_softmax(class_scores, axis=1)[np.arange(len(labels)), labels].sum()
        return (slopes**2).sum() / 2 - log_likelihood

    intercepts = fit.coefficients[:, 0]
    slopes = fit.coefficients[:, 1:]
    scales = np.r_[features.std(axis=0), np.ones(standardized.shape[1] - features.shape[1])]
    actual = compute_value(np.hstack([features, *indicators]) @ slopes.T + intercepts, slopes * scales)
    assert fit.solution.is_converged
    assert fit.solution.value == approx(actual, rel=5e-9)
    return actual / compute_value(standardized @ oracle.coef_.T + oracle.intercept_, oracle.coef_) - 1


@pytest.mark.parametrize("class_count", [2, 3, 6])
@pytest.mark.parametrize("level_count", [3, 40])
@pytest.mark.parametrize("l2, sparse_values", [(0, None), (0.7, None), (0.7, compute_sparse_values)])
def test_gradient_and_hessian_equal_finite_differences(class_count, level_count, l2, sparse_values):
    random = np.random.default_rng(1)
    features, labels = make_arrays(200, 3, class_count)
    columns = (features * [1, 50, 1e-3] + 7).T
    code_columns = [np.arange(200) % level_count]
    sample_weights = random.uniform(0, 2, 200)
    objective = build_objective(columns, labels, code_columns, sample_weights, sparse_values, l2=l2, fixed_columns=[4])
    parameters = random.normal(scale=0.3, size=objective.parameter_count)

    def compute_gradient(point):
        return objective.compute_value_and_gradient(point)[1]

    hessian = objective.compute_hessian(parameters)
    assert compute_gradient(parameters) == approx(approx_fprime(parameters, objective.compute_value, 1e-6), abs=1e-3)
    assert abs(hessian - approx_fprime(parameters, compute_gradient, 1e-6)).max() < 1e-3
    assert objective.compute_hessian_diagonal(parameters) == approx(hessian.diagonal())


@pytest.mark.parametrize("level_count", [3, 40], ids=["densified", "sparse"])
def test_quadratic_forms_and_column_means_use_the_sparse_values(level_count):
    features, labels = make_arrays(200, 2)
    codes = np.arange(200) % level_count
    objective = build_objective(features.T, labels, [codes], None, compute_sparse_values, **RAW_COORDINATES)
    indicators = np.eye(level_count)[codes] * compute_sparse_values(features.T)[:, None]
    design = np.c_[np.ones(200), features, indicators]
    column_mask = np.arange(design.shape[1]) != 4
    matrix = np.random.default_rng(0).normal(size=(column_mask.sum(),) * 2)
    (block,) = objective.blocks.items
    actual = objective.design.select_columns(block, column_mask).compute_quadratic_forms(matrix)
    assert actual == approx(np.einsum("ij,jk,ik->i", design[:, column_mask], matrix, design[:, column_mask]))
    assert objective.summary.column_means == approx(design.mean(axis=0))


@pytest.mark.parametrize("class_count", [2, 3])
def test_huge_scores_do_not_overflow(class_count):
    features, labels = make_arrays(50, 2, class_count)
    objective = build_objective(features.T, labels, l2=1)
    value, gradient = objective.compute_value_and_gradient(np.linspace(-1e6, 1e6, objective.parameter_count))
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("class_count, sparse_values", [(2, None), (5, None), (2, compute_sparse_values)])
@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "gradient", "sgd"])
def test_each_solver_reaches_the_optimum(solver, class_count, sparse_values):
    features, labels = make_arrays(1500, 5, class_count)
    features = features * [1, 1e4, 1e-4, 1, 1] + 3
    suboptimality = compute_relative_suboptimality(features, labels, [np.arange(1500) % 4], solver, sparse_values)
    assert abs(suboptimality) < (1e-3 if solver == "sgd" else 1e-9)


@pytest.mark.parametrize("solver, config", [("newton", {"l1": 1}), ("sgd", {"l1": 1}), ("firth", {"l2": 1})])
def test_solver_rejects_an_unsupported_penalty(solver, config):
    features, labels = make_arrays(50, 2)
    with pytest.raises(ValueError, match=f"solver={solver} does not support"):
        solve_objective(build_objective(features.T, labels, **config), solver)


def make_edge_case(kind):
    random = np.random.default_rng(2)
    features, labels = make_arrays(60_000, 6, 12 if kind == "many classes" else 2)
    code_columns = []
    match kind:
        case "sorted":
            order = np.lexsort([features[:, 0], labels])
            features = features[order]
            labels = labels[order]
        case "rare class":
            labels = labels * (random.random(len(labels)) < 0.002)
        case "rare values":
            features[:, :2] = 0
            features[np.flatnonzero(labels)[:4], 0] = 1
            features[-3:, 1] = 500
        case "rare levels":
            code_columns = [np.unique(np.minimum(random.zipf(1.6, len(labels)), 150), return_inverse=True)[1]]
        case "heavy tails":
            features = features * np.exp(2 * random.normal(size=features.shape))
        case "far origin":
            features = features + np.array([1e6, 0, 0, 0, 2e3, 0])
        case "nearly separable":
            labels = (features[:, 0] + 0.01 * random.normal(size=len(labels)) > 0).astype(int)
    return features, labels, code_columns


@pytest.mark.parametrize(
    "kind",
    [
        "sorted",
        "rare class",
        "rare values",
        "rare levels",
        "heavy tails",
        "far origin",
        "nearly separable",
        "many classes",
    ],
)
def test_sampling_does_not_reduce_accuracy(kind):
    assert compute_relative_suboptimality(*make_edge_case(kind)) < 1e-8


@pytest.mark.parametrize("code_columns", [[], [np.arange(40) % 20]], ids=["dense", "sparse"])
def test_dual_reaches_the_optimum_with_more_columns_than_rows(code_columns):
    features, labels = make_arrays(40, 300)
    assert abs(compute_relative_suboptimality(features, labels, code_columns, "auto", compute_sparse_values)) < 1e-9


def test_gradient_with_a_learning_rate_equals_the_textbook_loop():
    features, labels = make_arrays(80, 2)
    design = np.c_[np.ones(80), features]
    expected = np.ones(3)
    for _ in range(30):
        expected += 0.002 * design.T @ (labels - expit(design @ expected))
    options = SolverOptions(max_iter=30, tolerance=0, learning_rate=0.002)
    fit = solve_objective(build_objective(features.T, labels, **RAW_COORDINATES), "gradient", options, init="ones")
    assert fit.coefficients[0] == approx(expected, abs=1e-12)
    assert not fit.solution.is_converged


@pytest.mark.parametrize("schedule", ["constant", "decay"])
def test_sgd_with_a_learning_rate_equals_the_textbook_loop(schedule):
    features, labels = make_arrays(40, 2)
    expected = np.zeros(3)
    for pass_index in range(3):
        for row_index, row in enumerate(np.c_[np.ones(40), features]):
            step_size = 0.05 + (4 / (1 + pass_index + row_index) if schedule == "decay" else 0)
            expected += step_size * (labels[row_index] - expit(row @ expected)) * row
    options = SolverOptions(max_iter=3, tolerance=0, learning_rate=0.05, schedule=schedule, shuffle=False)
    fit = solve_objective(build_objective(features.T, labels, **RAW_COORDINATES), "sgd", options)
    assert fit.coefficients[0] == approx(expected, abs=1e-9)


def test_shuffled_pass_visits_each_row_once():
    """With a tiny step the order does not matter, and the pass equals one batch step."""
    features, labels = make_arrays(20_000, 2)
    options = SolverOptions(max_iter=1, tolerance=0, learning_rate=1e-13)
    fit = solve_objective(build_objective(features.T, labels, **RAW_COORDINATES), "sgd", options)
    assert fit.coefficients[0] * 1e13 == approx(np.c_[np.ones(len(labels)), features].T @ (labels - 0.5), abs=1e-3)
