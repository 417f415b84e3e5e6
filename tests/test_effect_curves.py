"""The curve of an effect: its agreement with explanations, its band and its training distribution."""

from itertools import product
from pathlib import Path
from urllib.parse import quote

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.interpolate import CubicSpline
from scipy.special import expit
from scipy.stats import norm

from logitd.client import Client
from tests.server import assert_error_response, assert_json_response
from tests.tables import make_table

PAIRS = "weight:plan,signup:income,plan:region"
FORMAT_1_EXPORT_PATH = Path(__file__).parent / "stored" / "format-1" / "export.json"
Z_95 = norm.ppf(0.975)


def make_customers(row_count):
    """Return a table with dates, units, a skewed feature and missing values, and targets of two and three classes."""
    random = np.random.default_rng(0)
    days = random.integers(0, 900, row_count)
    incomes = random.lognormal(10, 1.3, row_count)
    weights = random.normal(70, 12, row_count).round(1)
    is_missing = random.random(row_count) < 0.15
    plans = random.choice(["basic", "plus", "pro"], row_count, p=[0.5, 0.3, 0.2])
    scores = np.sin(days / 100) + np.where(is_missing, 1, (weights - 70) / 10 * (plans == "pro"))
    scores += random.logistic(size=row_count)
    columns = {
        "signup": np.datetime64("2022-01-01") + days,
        "income": [f"${income:.0f}" for income in incomes],
        "weight": np.where(is_missing, "", [f"{weight} kg" for weight in weights]),
        "plan": plans,
        "region": random.choice(["east", "west"], row_count),
        "y": (scores > 0).astype(int),
        "grade": np.array(["a", "b", "c"])[np.digitize(scores, [-0.7, 0.7])],
    }
    return pl.DataFrame(columns)


def get_effect(server, model, name):
    return assert_json_response(server.http.get(f"/models/{model['id']}/effects/{quote(name)}"))


def compute_margins(design, covariance):
    return Z_95 * np.sqrt(((design @ covariance) * design).sum(axis=1))


def get_margins(effect):
    margins = np.subtract(effect["high"], effect["log_odds"])
    assert np.subtract(effect["log_odds"], effect["low"]) == approx(margins)
    return margins


@pytest.mark.parametrize("target", ["y", "grade"])
@pytest.mark.parametrize("options", [{}, {"l2": 0, "splines": "signup,weight"}, {"terms": "smooth"}], ids=str)
def test_curves_equal_explanations(server, target, options):
    table = make_customers(1500).drop({"y", "grade"} - {target})
    model = server.train(table, target=target, interactions=PAIRS, validation="none", **options)
    base_row = table.drop(target).row(0, named=True) | {"signup": "2022-06-01"}
    for name in (entry["name"] for entry in model["effects"]):
        effect = get_effect(server, model, name)
        combinations = list(product(*filter(None, [effect["values"], effect["y_values"]])))
        log_odds = np.reshape(effect["log_odds"], (len(effect["classes"]), len(combinations)))
        if effect["zero"]:
            combinations.append([None])
            log_odds = np.column_stack([log_odds, np.ravel(effect["zero"]["log_odds"])])
        rows = [base_row | dict(zip(effect["features"], values, strict=True)) for values in combinations]
        predictions = server.predict(model, rows, explain=True)
        class_indices = [effect["classes"].index(row["label"]) for row in predictions] if target == "grade" else 0
        expected = [row["explanation"]["contributions"][name] for row in predictions]
        assert log_odds[class_indices, np.arange(len(rows))] == approx(expected, abs=1e-8)
        assert np.shape(effect["low"]) == np.shape(effect["log_odds"])
        assert (effect["zero"] is not None) == (name == "weight")


def test_unpenalized_bands_equal_delta_method(server):
    random = np.random.default_rng(0)
    years = random.integers(1950, 2020, 900) * (random.random(900) > 0.2)
    doses = random.normal(5, 2, 900)
    is_treated = random.random(900) < 0.3
    labels = random.binomial(1, expit((doses - 5) * (is_treated - 0.3)))
    table = pl.DataFrame({"year": years, "dose": doses, "arm": np.where(is_treated, "b", "a"), "y": labels})
    table = table.with_columns(pl.col("year").replace(0, None))
    model = server.train(table, target="y", l2=0, interactions="dose:arm")
    design = np.column_stack([np.ones(900), years, years == 0, doses, is_treated, doses * is_treated])
    covariance = sm.Logit(labels, design).fit(disp=0).cov_params()

    year = get_effect(server, model, "year")
    values = np.array([*year["values"], 0])
    expected = compute_margins(np.column_stack([values, values == 0]) - design[:, 1:3].mean(0), covariance[1:3, 1:3])
    assert [*get_margins(year), get_margins(year["zero"])] == approx(expected, rel=1e-5)

    # The main effect of dose includes the pair's average over the arms.
    dose = get_effect(server, model, "dose")
    gradients = np.outer(np.array(dose["values"]) - doses.mean(), [0, 0, 0, 1, 0, is_treated.mean()])
    assert get_margins(dose) == approx(compute_margins(gradients, covariance), rel=1e-5)


def test_unpenalized_spline_band_equals_delta_method(server):
    table = make_table(800, 1)
    model = server.train(table, target="y", l2=0, splines="n0")
    effect = get_effect(server, model, "n0")
    knots = model["effects"][0]["knots"]
    spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    design = spline(table["n0"].to_numpy())
    fit = sm.Logit(table["y"].to_numpy(), sm.add_constant(design)).fit(disp=0)
    centered = spline(effect["values"]) - design.mean(axis=0)
    assert set(knots) < set(effect["values"])
    assert effect["log_odds"] == approx(centered @ fit.params[1:], abs=1e-6)
    assert get_margins(effect) == approx(compute_margins(centered, fit.cov_params()[1:, 1:]), rel=1e-5)


@pytest.mark.parametrize("l2, class_contrasts", [(0, np.eye(3)), (1e-4, np.eye(3) - 1 / 3)])
def test_multinomial_band_equals_delta_method(server, l2, class_contrasts):
    """Without a penalty a class is compared with the first, and with one with the mean of the classes."""
    table = make_table(900, 1, class_count=3)
    effect = get_effect(server, server.train(table, target="y", l2=l2), "n0")
    numbers = table["n0"].to_numpy()
    covariance = sm.MNLogit(table["y"].to_numpy(), sm.add_constant(numbers)).fit(disp=0).cov_params()
    slope_margins = compute_margins(class_contrasts[:, 1:], covariance[1::2, 1::2])
    assert get_margins(effect) == approx(np.outer(slope_margins, abs(effect["values"] - numbers.mean())), rel=1e-3)


def test_penalized_band_is_posterior_interval(server):
    table = make_table(200, 0, level_counts=[4])
    model = server.train(table, target="y", l2=3)
    effect = get_effect(server, model, "c0")
    indicators = table["c0"].to_numpy()[:, None] == np.array(effect["values"])
    design = np.column_stack([np.ones(200), indicators])
    variances = np.prod(server.predict_probabilities(model, table), axis=1)
    covariance = np.linalg.inv(design.T * variances @ design + np.diag([0, 3, 3, 3, 3]))
    assert get_margins(effect) == approx(compute_margins(np.eye(4) - indicators.mean(0), covariance[1:, 1:]), rel=1e-4)
    assert effect["distribution"] == {"edges": None, "fractions": approx(indicators.mean(axis=0))}


@pytest.mark.parametrize(
    "options", [{"solver": "sgd"}, {"l1": 1}, {"weight": "w", "weight_type": "sampling"}, {"group": "w"}], ids=str
)
def test_invalid_band_is_null(server, options):
    table = make_table(300, 2).with_columns(w=1 + pl.int_range(300) // 3)
    effect = get_effect(server, server.train(table, target="y", **options), "n0")
    assert (effect["low"], effect["high"]) == (None, None)
    assert len(effect["log_odds"]) == len(effect["values"]) > 100


def assert_distribution_matches(effect, values, weights=None):
    """`values` has NaN for a missing value."""
    weights = np.ones(len(values)) if weights is None else weights
    edges = effect["distribution"]["edges"]
    expected = [weights[values <= edge].sum() / weights.sum() for edge in edges[1:]]
    assert np.cumsum(effect["distribution"]["fractions"]) == approx(expected, abs=0.02)


@pytest.mark.parametrize("row_count", [2000, 40_000])
@pytest.mark.parametrize("options", [{}, {"missing": "mean"}, {"zero_indicator": False}], ids=str)
def test_distribution_is_weighted_histogram_of_observed_values(server, row_count, options):
    random = np.random.default_rng(0)
    columns = {
        "skewed": random.lognormal(0, 2, row_count),
        "count": random.poisson(2, row_count).astype(float),
        "sparse": np.where(random.random(row_count) < 0.3, np.nan, random.normal(size=row_count)),
    }
    weights = np.where(columns["count"] > 2, 4, 1)
    table = pl.DataFrame(columns | {"w": weights, "y": random.integers(0, 2, row_count)}).fill_nan(None)
    model = server.train(table, target="y", weight="w", weight_type="frequency", validation="none", **options)
    for name, values in columns.items():
        assert_distribution_matches(get_effect(server, model, name), values, weights)


def test_update_merges_distribution(server):
    table = make_table(1200, 1).with_columns(pl.col("n0") + 5 * (pl.int_range(1200) >= 900))
    model = server.update(server.train(table.head(900), target="y"), table.tail(300))
    assert_distribution_matches(get_effect(server, model, "n0"), table["n0"].to_numpy())


def test_format_1_model_has_curve_without_distribution(server):
    model = assert_json_response(server.post("/models", FORMAT_1_EXPORT_PATH), 201)
    for feature in model["features"]:
        effect = get_effect(server, model, feature["name"])
        assert np.ptp(effect["log_odds"]) > 0
        assert (effect["distribution"] is None) == (feature["type"] != "categorical")
        plot = server.http.get(f"/models/{model['id']}/plots/effect.svg", params={"x": feature["name"]})
        assert plot.status_code == 200


def test_names_with_separators_are_found(server):
    names = {"n0": "km/h", "n1": "a: b", "n2": "50% ?#..", "n3": ".."}
    model = server.train(make_table(300, 4).rename(names), target="y", interactions="km/h:a: b")
    with Client(server.url) as client:
        assert [client.get_effect(model["id"], name)["name"] for name in names.values()] == list(names.values())
    assert get_effect(server, model, "KM/H")["name"] == "km/h"
    assert get_effect(server, model, "a: b:km/h") == get_effect(server, model, "km/h:a: b")
    error = assert_error_response(server.http.get(f"/models/{model['id']}/effects/speed"), 404)
    assert error.startswith("unknown_effect")
    assert "'km/h:a: b', 'km/h'" in error


def test_pair_is_distinct_from_feature_of_same_name(server):
    table = make_table(300, 3).rename({"n2": "n0:n1"})
    model = server.train(table, target="y", interactions="n0:n1")
    for entry in model["effects"]:
        effect = get_effect(server, model, entry["name"])
        assert (effect["name"], effect["features"]) == (entry["name"], entry["features"])
    assert len(model["effects"]) == 4


def test_missing_value_filled_outside_range_is_separate_point(server):
    table = make_table(400, 1).with_columns(bonus=pl.when(pl.int_range(400) % 4 > 0).then(7))
    model = server.train(table, target="y")
    effect = get_effect(server, model, "bonus")
    (prediction,) = server.predict(model, [{"n0": 0, "bonus": None}], explain=True)
    assert effect["zero"]["log_odds"] == approx(prediction["explanation"]["contributions"]["bonus"])
    assert (effect["values"], effect["zero"]["fraction"]) == ([7], 0.25)
    assert effect["distribution"] == {"edges": [6.5, 7.5], "fractions": [0.75]}
