"""Errors for invalid and conflicting options, and the outcome of unusual options on degenerate tables."""

import polars as pl
import pytest

from tests.server import assert_error_response, assert_json_response
from tests.tables import make_table


@pytest.mark.parametrize(
    "options",
    [
        {"firth": True, "l2": 1},
        {"firth": True, "l1": 1},
        {"firth": True, "solver": "sgd"},
        {"firth": True, "solver": "lbfgs"},
        {"l1": 1, "solver": "lbfgs"},
        {"l1": 1, "solver": "newton"},
        {"l1": 1, "solver": "gradient"},
        {"learning_rate": 0.1, "solver": "newton"},
        {"schedule": "decay", "solver": "gradient"},
        {"fill_value": 1, "missing": "mean"},
        {"weight": "n0", "offset": "n0"},
    ],
    ids=str,
)
def test_conflict_error_names_both_options(server, options):
    response = server.post("/train", make_table(30, 2, level_counts=[2]), target="y", **options)
    error = assert_error_response(response)
    assert error.startswith("conflicting_options:")
    for option_name in options:
        assert option_name in error


@pytest.mark.parametrize("name, value", [("firth", True), ("offset", "n0"), ("threshold", 0.4), ("positive", 1)])
def test_train_rejects_two_class_option_for_three_classes(server, name, value):
    response = server.post("/train", make_table(60, 2, class_count=3), target="y", **{name: value})
    error = assert_error_response(response)
    assert error.startswith("conflicting_options:")
    assert name in error


def test_train_rejects_oversized_list_item(server):
    response = server.post("/train", [{"x": 1, "y": 0}], target="y", ignore="a" * 200_000)
    assert assert_error_response(response).startswith("bad_option: The option ignore cannot be")


def make_degenerate_table(row_count, class_count):
    """Return a table with missing values in n0, a constant column, and a weight column w that contains zeros."""
    row_index = pl.int_range(row_count)
    return make_table(row_count, 2, level_counts=[3]).with_columns(
        n0=pl.when(row_index % 4 != 2).then("n0"), constant=5, w=(row_index + 1) % 5, y=row_index % class_count
    )


@pytest.mark.parametrize(
    "row_count, class_count, options",
    [
        (2, 2, {"validation": 2, "missing": "similar", "init": "ones"}),
        (2, 2, {"init": "ones", "l1": 1e50, "features": "constant,n0,c0"}),
        (2, 2, {"features": "constant", "firth": True, "init": "ones"}),
        (2, 2, {"fit_intercept": False, "l1": 0.1, "standardize": False}),
        (2, 2, {"weight": "w", "firth": True, "offset": "n1"}),
        (2, 2, {"features": "constant,n0,c0", "solver": "gradient"}),
        (3, 2, {"validation": 10, "init": "ones", "firth": True}),
        (3, 2, {"offset": "n1", "l1": 0.1, "standardize": False}),
        (3, 2, {"l2": 0, "init": "ones", "features": "constant"}),
        (3, 2, {"standardize": False, "features": "constant", "offset": "n1"}),
        (3, 2, {"missing": "mean", "weight": "w", "standardize": False}),
        (3, 2, {"offset": "n1", "standardize": False, "l2": 1e-12}),
        (3, 3, {"l1": 1e50, "missing": "drop", "fit_intercept": False}),
        (3, 3, {"offset": "n1", "missing": "drop", "l1": 0.1}),  # the only row of class 2 is dropped
        (6, 2, {"offset": "n1", "missing": "drop", "firth": True}),
        (6, 2, {"fit_intercept": False, "features": "constant", "offset": "n1"}),
        (6, 2, {"l2": 0, "features": "constant", "offset": "n1"}),
        (6, 3, {"l1": 1e50, "l2": 1e-12, "validation": 10}),
        (12, 2, {"init": "ones", "fit_intercept": False, "missing": "regression"}),
        (12, 2, {"offset": "n1", "missing": "drop", "init": "ones"}),
        (12, 2, {"validation": 2, "firth": True, "weight": "w"}),
        (12, 2, {"standardize": False, "l1": 1e50, "missing": "similar"}),
        (12, 3, {"l2": 1e100, "weight": "w", "solver": "newton"}),
        (30, 2, {"offset": "n1", "solver": "sgd", "init": "ones"}),
        (30, 2, {"standardize": False, "offset": "n1", "solver": "gradient"}),
        (30, 2, {"l1": 0.1, "validation": 10, "init": "ones"}),
        (30, 3, {"l2": 1e100, "standardize": False, "fit_intercept": False}),
        (30, 3, {"solver": "lbfgs", "validation": 2, "l2": 1e-12}),
    ],
    ids=str,
)
def test_degenerate_table_trains_a_model_with_valid_probabilities(server, row_count, class_count, options):
    table = make_degenerate_table(row_count, class_count)
    response = server.post("/train", table, target="y", max_iter=20, **options)
    model = assert_json_response(response, 201)
    [probabilities] = server.predict_probabilities(model, table.head(1))
    assert min(probabilities) >= 0
    assert sum(probabilities) == pytest.approx(1)


@pytest.mark.parametrize(
    "row_count, class_count, options, expected_code",
    [
        (2, 2, {"l2": 0}, "separation"),
        (3, 3, {"weight": "w", "l2": 0, "validation": 2}, "separation"),
        (3, 3, {"validation": 2, "l1": 1e50, "offset": "n1"}, "conflicting_options"),
        (30, 3, {"firth": True, "missing": "regression", "weight": "w"}, "conflicting_options"),
    ],
    ids=str,
)
def test_degenerate_table_is_rejected_with_expected_code(server, row_count, class_count, options, expected_code):
    table = make_degenerate_table(row_count, class_count)
    response = server.post("/train", table, target="y", max_iter=20, **options)
    assert assert_error_response(response).startswith(f"{expected_code}:")
