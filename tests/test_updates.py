"""Incremental updates, compared with one fit on all the rows."""

import numpy as np
import polars as pl
import pytest

from tests.server import assert_error_response
from tests.tables import PENGUINS_PATH, get_coefficients, make_table


def train_incrementally(server, batches, **options):
    model = server.train(batches[0], target="y", validation="none", **options)
    for batch in batches[1:]:
        model = server.update(model, batch)
    return model


def compute_prediction_difference(server, first_model, second_model, table):
    """Return the mean absolute difference between the probabilities of two models on `table`."""
    first_probabilities = np.array(server.predict_probabilities(first_model, table))
    second_probabilities = np.array(server.predict_probabilities(second_model, table))
    return abs(first_probabilities - second_probabilities).mean()


def compute_update_error(server, batches, **options):
    """Return the prediction difference between incremental training on `batches` and one fit on all of them."""
    full_table = pl.concat(batches)
    updated_model = train_incrementally(server, batches, **options)
    refitted_model = train_incrementally(server, [full_table], **options)
    assert updated_model["training"]["rows"] == refitted_model["training"]["rows"]
    return compute_prediction_difference(server, updated_model, refitted_model, full_table.drop_nulls().tail(300))


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (2, {"l2": 5, "weight": "w", "offset": "o", "positive": 0}),
        (2, {"l2": 0, "fit_intercept": False}),
        (2, {"firth": True, "missing": "drop"}),
        (2, {"l1": 10, "missing": "mean"}),
        (2, {"l2": 1, "missing": "similar", "standardize": False}),
        (3, {"l2": 1, "missing": "regression"}),
        (3, {"l2": 0, "missing": "constant", "fill_value": 1}),
        (3, {"l1": 5, "l2": 1}),
        (2, {"l2": 1, "solver": "sgd"}),
    ],
    ids=str,
)
def test_updates_approximate_refit(server, class_count, options):
    row_index = pl.int_range(1500)
    table = make_table(1500, 3, class_count, level_counts=[4])
    table = table.with_columns(n1=pl.when(row_index % 20 > 0).then("n1"), w=row_index % 3 + 1, o=row_index.sin())
    tolerance = 0.025 if options.get("solver") == "sgd" else 0.005
    assert compute_update_error(server, list(table.iter_slices(500)), **options) < tolerance


@pytest.mark.parametrize(
    ("class_count", "options"), [(2, {"l2": 1}), (2, {"l2": 0}), (3, {"l2": 0}), (3, {"l1": 1})], ids=str
)
def test_update_learns_new_level(server, class_count, options):
    table = make_table(1200, 2, class_count, level_counts=[3, 3])
    batch_without_level = table[:600].filter(pl.col("c0") != "level0")
    assert compute_update_error(server, [batch_without_level, table[600:]], **options) < 0.01


@pytest.mark.parametrize("options", [{}, {"l2": 1e-4}, {"l1": 0.01}, {"l2": 0.01, "standardize": False}], ids=str)
def test_nearly_separable_model_is_stable_under_repeated_updates(server, options):
    initial_model = server.train(PENGUINS_PATH, target="species", ignore="year,sex", validation="none", **options)
    updated_model = initial_model
    for _ in range(3):
        updated_model = server.update(updated_model, PENGUINS_PATH)
        assert updated_model["training"]["converged"]
    assert compute_prediction_difference(server, initial_model, updated_model, PENGUINS_PATH) < 0.005


def test_update_accepts_batch_with_one_class(server):
    table = make_table(600, 2)
    assert compute_update_error(server, [table[:500], table[500:].filter(y=1)], l2=1) < 0.005


def test_update_rejects_new_class(server):
    table = make_table(100, 2)
    model = train_incrementally(server, [table])
    response = server.post(f"/models/{model['id']}/update", table.with_columns(y=77))
    assert "77" in assert_error_response(response)


def test_update_of_large_model_approximates_refit(server):
    categorical_columns = {
        f"c{level_count}": "l" + (pl.int_range(9000) % level_count).cast(str) for level_count in (701, 709, 719)
    }
    table = make_table(9000, 2).with_columns(**categorical_columns)
    batches = list(table.iter_slices(4500))
    initial_model = train_incrementally(server, batches[:1], l2=5)
    assert len(get_coefficients(initial_model)) > 2000
    assert compute_update_error(server, batches, l2=5) < 0.01


def test_update_learns_after_uninformative_first_batch(server):
    table = make_table(2020, 5, seed=6)
    assert compute_update_error(server, [table[:20], table[20:]]) < 0.07


def test_update_rejects_absent_column_unless_batch_is_small(server):
    table = make_table(200, 2)
    model = train_incrementally(server, [table])
    response = server.post(f"/models/{model['id']}/update", table.rename({"n1": "renamed"}))
    assert "'n1'" in assert_error_response(response)
    assert server.update(model, table.head(3).drop("n1"))["training"]["rows"] == 203
