"""Named splines and interactions equal statsmodels' fits, and invalid ones are rejected by name."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy.special import logit

from tests.server import assert_error_response
from tests.tables import get_coefficients, make_table

TABLE = make_table(1500, 3, level_counts=[3, 2])


def fit_formula(formula):
    return smf.logit(formula, TABLE.to_pandas()).fit(disp=0, maxiter=200)


def predict_scores(server, model, table):
    return logit([prediction["probability"] for prediction in server.predict(model, table)])


def convert_name(statsmodels_name):
    return statsmodels_name.replace("Intercept", "(intercept)").replace("[T.", "=").replace("]", "")


def test_unpenalized_interactions_equal_statsmodels(server):
    expected = fit_formula("y ~ n0 + n1 + n2 + c0 + c1 + n0:n1 + n2:c0 + c0:c1")
    model = server.train(TABLE, target="y", interactions="n0:n1,n2:c0,c0:c1", l2=0)
    assert get_coefficients(model) == approx(expected.params.rename(convert_name).to_dict(), abs=1e-6)
    assert get_coefficients(model, "std_error") == approx(expected.bse.rename(convert_name).to_dict(), rel=1e-5)


def test_weakly_penalized_interactions_are_reported_in_the_units_of_the_table(server):
    expected = fit_formula("y ~ n0 + n1 + n2 + c0 + c1 + n0:n1 + n2:c0 + c0:c1").params.rename(convert_name)
    model = server.train(TABLE, target="y", interactions="n0:n1,n2:c0,c0:c1", l2=1e-6)
    coefficients = get_coefficients(model)
    assert [coefficients[name] for name in expected.index] == approx(list(expected), abs=1e-5)


def test_penalized_interaction_does_not_depend_on_origin_or_unit(server):
    converted = TABLE.with_columns(pl.col("n0") / 1000 + 2000, pl.col("n2") * 1e6)
    options = {"target": "y", "interactions": "n0:n1,n2:c0", "l2": 50}
    expected = predict_scores(server, server.train(TABLE, **options), TABLE)
    assert predict_scores(server, server.train(converted, **options), converted) == approx(expected, abs=1e-5)


@pytest.mark.parametrize("spline_df", [2, 4, 7])
def test_unpenalized_spline_in_an_interaction_equals_statsmodels(server, spline_df):
    knots = np.quantile(TABLE["n1"], np.linspace(0, 1, spline_df + 1)).tolist()
    spline = f"cr(n1, knots={knots[1:-1]}, lower_bound={knots[0]}, upper_bound={knots[-1]}, constraints='center')"
    expected = fit_formula(f"y ~ n0 + n2 + c0 + {spline} * c1")
    model = server.train(TABLE, target="y", splines="n1", spline_df=spline_df, interactions="n1:c1", l2=0)
    wider_table = TABLE.with_columns(pl.col("n1") * 1.2)
    probabilities = [prediction["probability"] for prediction in server.predict(model, wider_table)]
    assert probabilities == approx(expected.predict(wider_table.to_pandas()).tolist(), abs=1e-6)
    assert get_coefficients(model, "std_error")["n0"] == approx(expected.bse["n0"], rel=1e-5)
    assert model["training"]["aic"] == approx(expected.aic)


def test_imputed_zeros_do_not_bias_an_interaction(server):
    table = TABLE.with_columns(pl.when(pl.int_range(pl.len()) % 3 > 0).then(pl.col("n0") + 100).alias("n0"))
    options = {"target": "y", "features": "n0,c1", "interactions": "n0:c1", "l2": 0}
    expected = get_coefficients(server.train(table, missing="drop", **options))["n0:c1=level1"]
    assert get_coefficients(server.train(table, **options))["n0:c1=level1"] == approx(expected, abs=1e-6)


def test_spline_of_counts_equals_that_of_repeated_rows(server):
    table = TABLE.with_columns(count=1 + 4 * (pl.col("n0") > 0))
    repeated = table[np.repeat(np.arange(len(table)), table["count"])].drop("count")
    options = {"target": "y", "splines": "n0", "l2": 0}
    expected = get_coefficients(server.train(repeated, **options))
    assert get_coefficients(server.train(table, weight="count", **options)) == approx(expected, abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"splines": "n1"}], ids=str)
def test_one_row_of_a_new_level_moves_its_interaction_little(server, options):
    table = TABLE.with_columns(pl.col("n1") * 100 + 50_000)
    model = server.train(table, target="y", interactions="n1:c0", l2=0, **options)
    new_rows = table.with_columns(c0=pl.lit("new")).head(200)
    updated = server.update(model, new_rows.head(1))
    assert predict_scores(server, updated, new_rows) == approx(predict_scores(server, model, new_rows), abs=1.5)


def test_names_may_contain_separators_and_differ_in_case(server):
    table = TABLE.rename({"n0": "time:s", "n1": "a=b"})
    model = server.train(table, target="y", interactions="TIME:S:n2,n2:time:s", monotone="a=b=Increasing")
    assert [name for name in get_coefficients(model) if name.endswith("n2")] == ["n2", "time:s:n2"]


@pytest.mark.parametrize(
    "options, code, text",
    [
        ({"splines": "c0"}, "bad_option", "c0"),
        ({"splines": "y"}, "bad_option", "target"),
        ({"splines": "n9"}, "unknown_column", "n9"),
        ({"interactions": "n0"}, "bad_option", "a:b"),
        ({"interactions": "n0:n0"}, "bad_option", "n0:n0"),
        ({"interactions": "n0:n1:n2"}, "bad_option", "n0:n1:n2"),
        ({"interactions": "n0:n9"}, "unknown_column", "n9"),
        ({"interactions": "n0:n1", "offset": "n0"}, "bad_option", "offset"),
        ({"monotone": "n0"}, "bad_option", "increasing"),
        ({"monotone": "c0=increasing"}, "bad_option", "c0"),
        ({"monotone": "n0=increasing,n0=decreasing"}, "conflicting_options", "n0"),
        ({"monotone": "n0=increasing", "l2": 0}, "conflicting_options", "l2=0"),
        ({"monotone": "n0=increasing", "target": "c0"}, "conflicting_options", "two classes"),
        ({"monotone": "n0=increasing", "missing": "similar"}, "conflicting_options", "missing=similar"),
        ({"spline_df": 6, "l2": 0}, "conflicting_options", "spline_df"),
        ({"terms": "auto", "firth": True}, "conflicting_options", "firth"),
        ({"terms": "smooth", "l1": 1}, "conflicting_options", "l1"),
        ({"splines": "n0", "solver": "sgd"}, "conflicting_options", "solver"),
        ({"splines": "n0", "spline_df": 6}, "conflicting_options", "spline_df"),
    ],
    ids=str,
)
def test_invalid_term_is_rejected_by_name(server, options, code, text):
    error = assert_error_response(server.post("/train", TABLE, **{"target": "y"} | options))
    assert error.startswith(f"{code}:")
    assert text in error
