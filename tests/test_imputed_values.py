"""Missing numbers and levels do not bias a fit, and score as documented."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit

from tests.tables import get_coefficients, get_warnings


def make_table_with_missing_values(origin=0, row_count=3000, seed=0):
    """`x` has the true coefficient 0.05, and is missing in a third of the rows."""
    random = np.random.default_rng(seed)
    x = random.uniform(0, 100, row_count).round()
    z = random.normal(size=row_count)
    labels = random.binomial(1, expit((x - 50) / 20 + z / 2))
    x = np.where(np.arange(row_count) % 3 == 0, np.nan, x + origin)
    return pl.DataFrame({"x": x, "z": z, "y": labels}, nan_to_null=True)


@pytest.mark.parametrize("origin", [0, 1950, 10**6])
@pytest.mark.parametrize("options", [{}, {"l2": 30}, {"l1": 1}, {"solver": "sgd"}, {"standardize": False}], ids=str)
def test_imputed_zeros_do_not_bias_a_penalized_coefficient(server, origin, options):
    model = server.train(make_table_with_missing_values(origin), target="y", **options)
    assert get_coefficients(model)["x"] == approx(0.05, abs=0.006)
    absent, zero = server.predict(model, [{"z": 0}, {"x": 0, "z": 0}])
    assert absent["probability"] == approx(zero["probability"], abs=1e-12)
    assert absent["probability"] == approx(0.5, abs=0.06)


def test_zero_indicator_equals_statsmodels(server):
    table = make_table_with_missing_values(origin=1950)
    x = table["x"].fill_null(0).to_numpy()
    expected = sm.Logit(table["y"].to_numpy(), np.c_[np.ones(len(x)), x, x == 0, table["z"]]).fit(disp=0)
    model = server.train(table, target="y", l2=0)
    assert list(get_coefficients(model)) == ["(intercept)", "x", "x=0", "z"]
    assert list(get_coefficients(model).values()) == approx(expected.params, rel=1e-6)
    assert list(get_coefficients(model, "std_error").values()) == approx(expected.bse, rel=1e-5)


def test_update_with_a_zero_indicator_tracks_a_refit(server):
    first, second = (make_table_with_missing_values(origin=1950, seed=seed) for seed in range(2))
    updated = server.update(server.train(first, target="y", l2=1), second)
    refit = server.train(pl.concat([first, second]), target="y", l2=1)
    assert get_coefficients(updated) == approx(get_coefficients(refit), rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"zero_indicator": False},
        {"missing": "mean"},
        {"solver": "gradient", "learning_rate": 1e-5, "max_iter": 2},
    ],
    ids=str,
)
def test_options_that_omit_the_zero_indicator(server, options):
    assert "x=0" not in get_coefficients(server.train(make_table_with_missing_values(), target="y", **options))


@pytest.mark.parametrize(
    "values, missing_count, has_indicator",
    [([1, 2, 3], 10, True), ([1, 2, 3], 9, False), ([-1, 1], 10, False), ([-1, 0, 1], 10, True), ([0, 1], 10, False)],
)
def test_zero_indicator_needs_ten_missing_and_three_distinct_values(server, values, missing_count, has_indicator):
    x = (values * 30)[:50] + [None] * missing_count
    model = server.train(pl.DataFrame({"x": x, "y": np.arange(len(x)) // 7 % 2}), target="y")
    assert ("x=0" in get_coefficients(model)) == has_indicator


def test_separating_zero_indicator_is_omitted_and_others_are_kept(server):
    table = make_table_with_missing_values()
    table = table.with_columns(z=pl.when((pl.col("y") == 0) | (pl.int_range(pl.len()) > 100)).then("z"))
    model = server.train(table, target="y", l2=0)
    assert list(get_coefficients(model)) == ["(intercept)", "x", "x=0", "z"]


@pytest.mark.parametrize("l2", ["auto", 0])
def test_features_that_are_missing_together_are_not_collinear(server, l2):
    table = make_table_with_missing_values(origin=1).with_columns(z=pl.when(pl.col("x").is_not_null()).then("z"))
    assert "collinear" not in dict(get_warnings(server.train(table, target="y", l2=l2)))


def test_unseen_and_missing_levels_score_as_the_average_row(server):
    plans = ["standard"] * 980 + ["a", "b"] * 10
    table = pl.DataFrame({"plan": plans, "y": [1] * 49 + [0] * 931 + [1] * 12 + [0] * 8})
    model = server.train(table, target="y")
    updated = server.update(model, table.tail(20))
    for version, rows in ((model, table), (updated, pl.concat([table, table.tail(20)]))):
        mean_log_odds = logit(np.array(server.predict_probabilities(version, rows))[:, 1]).mean()
        predictions = server.predict(version, [{"plan": None}, {"plan": "new"}])
        assert [logit(row["probability"]) for row in predictions] == approx([mean_log_odds] * 2)


@pytest.mark.parametrize("level_count", [3, 40])
def test_few_missing_levels_are_fitted_as_the_average_row(server, level_count):
    codes = np.minimum(np.arange(1500) % (level_count + 2), level_count - 1)
    labels = np.random.default_rng(0).binomial(1, expit(codes / level_count - 0.5))
    indicators = np.eye(level_count)[codes]
    indicators[:9] = indicators[9:].mean(axis=0)
    table = pl.DataFrame({"plan": [None] * 9 + [f"p{code}" for code in codes[9:]], "y": labels})
    model = server.train(table, target="y", l2=0)
    assert "(missing)" not in model["features"][0]["levels"]
    expected = sm.Logit(labels, indicators).fit(disp=0).predict()
    assert np.array(server.predict_probabilities(model, table))[:, 1] == approx(expected, abs=1e-6)
    assert "(missing)" in server.update(model, table.head(20))["features"][0]["levels"]
