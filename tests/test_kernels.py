"""The compiled kernels against NumPy and SciPy, and the guarantees that depend on them."""

import pickle
import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, log_expit, log_softmax

from logitd.glm.families import Binomial, Targets
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.objective import compute_log_loss
from logitd.optimizer.solvers.dispatch import solve_objective
from logitd.optimizer.solvers.options import SolverOptions
from logitd.optimizer.solvers.sgd_chunks import ChunkReader
from logitd.partitions import map_in_threads
from tests.objectives import build_objective
from tests.tables import make_arrays


def split_columns(features):
    return [column.copy() for column in features.T]


@pytest.mark.parametrize("class_count", [2, 3, 7])
@pytest.mark.parametrize("column_count", [0, 1, 3, 4, 5, 9])
@pytest.mark.parametrize("offset", [0, 1e7], ids=["folded scaling", "standardized copy"])
def test_a_pass_equals_the_matrix_formula(column_count, class_count, offset):
    row_count = 2500  # not a multiple of a tile
    features, labels = make_arrays(row_count, column_count + 1, class_count)
    features = features[:, 1:] + offset
    generator = np.random.default_rng(1)
    codes = generator.integers(5, size=row_count)
    weights = generator.exponential(size=row_count) * (generator.random(row_count) < 0.9)
    objective = build_objective(split_columns(features), labels, [codes], weights, l2=1)
    coefficients = generator.normal(size=objective.parameter_map.free_mask.shape)

    means = np.average(features - offset, axis=0, weights=weights) + offset
    deviations = np.sqrt(np.average((features - means) ** 2, axis=0, weights=weights))
    design = np.column_stack([np.ones(row_count), (features - means) / deviations, np.eye(5)[codes]])
    scores = design @ coefficients.T
    log_probabilities = log_softmax(np.pad(scores, [(0, 0), (class_count - len(coefficients), 0)]), axis=1)
    residuals = (np.exp(log_probabilities) - np.eye(class_count)[labels]) * weights[:, None]

    loss, gradient = objective.bind_parameters(coefficients.ravel()).compute_total_loss(objective.blocks)
    assert loss == approx(-weights @ log_probabilities[np.arange(row_count), labels], rel=1e-8 if offset else 1e-13)
    assert gradient == approx((residuals.T @ design)[-len(coefficients) :], abs=1e-4 if offset else 1e-10)


@pytest.mark.parametrize("label", [0, 1])
def test_the_loss_keeps_its_relative_precision_at_any_score(label):
    magnitudes = np.concatenate([[0], np.geomspace(1e-12, 640, 1500)])
    sign = 1 - 2 * label
    for score in np.concatenate([magnitudes, -magnitudes]):
        loss, residuals = compute_log_loss(Binomial(), np.array([[score]]), Targets(np.array([label]), np.ones(1)))
        assert loss == approx(-log_expit(-sign * score), rel=2e-15, abs=0)
        assert residuals[0, 0] == approx(sign * expit(sign * score), rel=2e-15, abs=0)


@pytest.mark.parametrize("score_count", [1, 3])
@pytest.mark.parametrize("score", [np.inf, np.nan])
def test_an_overflowing_score_gives_a_loss_that_is_not_finite(score_count, score):
    scores = np.zeros((score_count, 1))
    scores[-1] = score
    assert not np.isfinite(compute_log_loss(Binomial(), scores, Targets(np.array([0]), np.ones(1)))[0])


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_a_fit_allocates_a_fraction_of_the_table(solver):
    features, labels = make_arrays(400_000, 40)
    columns = split_columns(features)
    tracemalloc.start()
    try:
        solve_objective(build_objective(columns, labels, l2=1), solver, SolverOptions(max_iter=2))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.4 * features.nbytes


def test_columns_survive_slicing_appending_and_pickling():
    matrix = np.arange(40.0).reshape(4, 10)
    columns = DenseColumns.from_columns([matrix[0], matrix[1], matrix[2].astype(np.float32)], 10)
    block = columns.slice_rows(slice(2, 8)).select_columns(np.array([2, 0])).append_columns([matrix[3:, 2:8]])
    expected = matrix[[2, 0, 3], 2:8]
    assert np.shares_memory(block[1], matrix)
    assert np.array_equal(block.to_matrix(), expected)
    assert np.array_equal(pickle.loads(pickle.dumps(block)).take_rows(np.array([5, 0])), expected[:, [5, 0]])


def test_columns_refuse_rows_outside_their_buffers():
    with pytest.raises(ValueError, match="row_count=4"):
        DenseColumns.from_columns([np.zeros(3)], 4)
    with pytest.raises(IndexError, match="row_indices"):
        DenseColumns.from_columns([np.zeros(3)], 3).take_rows(np.array([3]))


@pytest.fixture(scope="module")
def sorted_table():
    features, labels = make_arrays(250_000, 20)
    order = labels.argsort()
    return split_columns(features[order]), labels[order]


def test_sgd_visits_each_weighted_row_of_a_large_table_once(sorted_table):
    columns, labels = sorted_table
    row_indices = np.arange(len(labels))
    weights = row_indices * (row_indices % 11 > 0) * 1.0  # identifies the row
    objective = build_objective(columns, labels, sample_weights=weights, l2=1)
    chunks = list(ChunkReader(objective).iterate_chunks(7000, np.random.default_rng(0)))
    visited_rows = np.concatenate([chunk.sample_weights for chunk in chunks]).astype(int)
    visited_values = np.concatenate([chunk.dense[:, -1] for chunk in chunks])
    assert np.array_equal(np.sort(visited_rows), np.flatnonzero(weights))
    np.testing.assert_allclose(
        visited_values * objective.design.scale[-1] + objective.design.center[-1], columns[-1][visited_rows], atol=1e-12
    )


def test_one_sgd_pass_nears_the_optimum_of_a_table_sorted_by_class(sorted_table):
    objective = build_objective(*sorted_table, l2=1)
    one_pass = solve_objective(objective, "sgd", SolverOptions(max_iter=1))
    assert one_pass.solution.value == approx(solve_objective(objective).solution.value, rel=1e-3)


def test_tuning_with_a_shared_hessian_reaches_the_optimum():
    features, labels = make_arrays(9000, 900)
    objective = build_objective(split_columns(features), labels, l2=1)
    tuned = solve_objective(objective, tune=True)
    expected = solve_objective(objective.replace_l2(tuned.objective.l2), "newton")
    assert tuned.objective.shared_hessian is not None
    assert tuned.coefficients == approx(expected.coefficients, abs=1e-6)


def test_nested_thread_maps_keep_their_order():
    products = map_in_threads(lambda left: map_in_threads(lambda right: left * right, range(5)), range(7))
    assert products == np.outer(range(7), range(5)).tolist()
