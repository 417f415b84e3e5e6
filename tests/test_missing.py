"""Detection and imputation of missing values."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from logitd.tables.column import Column
from tests.server import assert_error_response
from tests.tables import FIT_OPTIONS, get_coefficients, get_warnings, make_table

ROW_INDEX = pl.int_range(pl.len())
TABLE_WITH_MISSING_VALUES = make_table(120, 3, level_counts=[3]).with_columns(
    n0=pl.when(ROW_INDEX % 4 != 1).then("n0"),
    n1=pl.when(ROW_INDEX % 6 != 1).then("n1"),
)


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "zero"},
        {"missing": "mean"},
        {"missing": "constant", "fill_value": 3},
        {"missing": "similar"},
        {"missing": "regression"},
    ],
    ids=lambda options: options["missing"],
)
def test_imputation_is_identical_for_single_rows_batches_and_training(server, options):
    model = server.train(TABLE_WITH_MISSING_VALUES, **FIT_OPTIONS, **options)
    rows = TABLE_WITH_MISSING_VALUES.to_dicts()
    table_probabilities = np.array(server.predict_probabilities(model, TABLE_WITH_MISSING_VALUES))
    single_row_probabilities = np.array([server.predict_probabilities(model, [row])[0] for row in rows[:14]])
    batch_probabilities = np.array(server.predict_probabilities(model, rows[::-3]))
    assert single_row_probabilities == pytest.approx(table_probabilities[:14])
    assert batch_probabilities == pytest.approx(table_probabilities[::-3])

    # Different imputed values in training would give a different log-likelihood.
    label_probabilities = table_probabilities[np.arange(len(rows)), TABLE_WITH_MISSING_VALUES["y"]]
    assert np.log(label_probabilities).sum() == pytest.approx(model["training"]["log_likelihood"])


@pytest.mark.parametrize(
    ("options", "preprocessed_table"),
    [
        ({}, TABLE_WITH_MISSING_VALUES.fill_null(0)),
        ({"missing": "mean"}, TABLE_WITH_MISSING_VALUES.with_columns(pl.col("n0", "n1").fill_null(strategy="mean"))),
        ({"missing": "constant", "fill_value": 3}, TABLE_WITH_MISSING_VALUES.fill_null(3)),
        ({"missing": "drop"}, TABLE_WITH_MISSING_VALUES.drop_nulls()),
    ],
    ids=["zero", "mean", "constant", "drop"],
)
def test_strategy_matches_training_on_a_preprocessed_table(server, options, preprocessed_table):
    model = server.train(TABLE_WITH_MISSING_VALUES, **FIT_OPTIONS, **options, zero_indicator=False)
    expected_model = server.train(preprocessed_table, **FIT_OPTIONS)
    assert get_coefficients(model) == pytest.approx(get_coefficients(expected_model), abs=1e-5)


def test_drop_strategy_rejects_missing_values_in_rows_and_files(server):
    model = server.train(TABLE_WITH_MISSING_VALUES, missing="drop", **FIT_OPTIONS)
    incomplete_row = TABLE_WITH_MISSING_VALUES.row(1, named=True)
    row_response = server.post("/predict", [incomplete_row], model=model["id"])
    file_response = server.post("/predict", TABLE_WITH_MISSING_VALUES, model=model["id"])
    assert "'n0' is missing in row 1" in assert_error_response(row_response)
    assert "'n0' is missing in row 2" in assert_error_response(file_response)


def test_imputing_zero_outside_the_training_range_warns(server):
    model = server.train("x,y\n5,0\n6,1\n,1\n7,0\n", **FIT_OPTIONS)
    assert ("zero_out_of_range", "x") in get_warnings(model)
    (prediction,) = server.predict(model, [{}])
    assert prediction["imputed"] == ["x"]
    assert prediction["warnings"][0]["code"] == "zero_out_of_range"


@pytest.mark.parametrize(
    ("cells", "missing_value", "expected_missing_mask"),
    [
        (["-999", "-999.0", "-999,0", "-$999", "999"], "-999", [True, True, True, True, False]),
        (["7", "007", None], "7", [True, False, True]),
        (["1", "true"], "1", [True, False]),
        ([" none ", "some"], "none", [True, False]),
        ([-1, 1], "-1", [True, False]),
        ([date(1900, 1, 1), date(2024, 1, 1)], "1900-01-01", [True, False]),
    ],
)
def test_missing_values_option_matches_equivalent_variants(cells, missing_value, expected_missing_mask):
    column = Column(pl.Series(cells), [missing_value])
    assert column.cells.is_null().to_list() == expected_missing_mask
