"""Average marginal effects, compared with statsmodels and with differences of the service's own predictions."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.interpolate import CubicSpline
from scipy.optimize import approx_fprime
from scipy.special import expit

from tests.server import assert_error_response, assert_json_response
from tests.tables import build_design_matrix, get_coefficients, make_table

STEP = 1e-5


def make_curved_table(row_count, level_count=3):
    random = np.random.default_rng(0)
    x, z, offset = random.standard_normal((3, row_count))
    age = random.integers(20, 60, row_count)
    level = random.integers(level_count, size=row_count)
    arm = random.integers(2, size=row_count)
    scores = np.sin(2 * x) + x * z + ((age - 35) / 15) ** 2 + np.cos(level) + arm * (z - 1) + offset / 2 - 1
    columns = {"x": x, "c": [f"c{code}" for code in level], "z": z, "age": age, "arm": np.array(["a", "b"])[arm]}
    weights = random.integers(1, 4, row_count)
    return pl.DataFrame(columns | {"o": offset / 2, "w": weights, "y": random.binomial(1, expit(scores))})


def get_marginal_effects(model, field="effect"):
    return {entry["term"]: entry[field] for entry in model["marginal_effects"]}


def compute_differences(model, table, predict_mean):
    """Return each marginal effect as a difference of `predict_mean` on two changed copies of `table`."""
    effects = {}
    for feature in model["features"]:
        name = feature["name"]
        if feature["type"] == "categorical":
            means = {level: predict_mean(table.with_columns(pl.lit(level).alias(name))) for level in feature["levels"]}
            reference_mean = means.pop(feature.get("reference", feature["levels"][0]))
            effects |= {f"{name}={level}": mean - reference_mean for level, mean in means.items()}
        elif not feature.get("offset"):
            high, low = (predict_mean(table.with_columns(pl.col(name) + step)) for step in (STEP, -STEP))
            effects[name] = (high - low) / (2 * STEP)
    return effects


def compute_predicted_effects(server, model, table, weights=None):
    def predict_mean(rows):
        return np.average([row["probability"] for row in server.predict(model, rows)], weights=weights)

    return compute_differences(model, table, predict_mean)


@pytest.mark.parametrize("options", [{}, {"positive": 0}, {"fit_intercept": False, "reference": "c0=level0"}], ids=str)
def test_effects_and_errors_match_statsmodels(server, options):
    table = make_table(400, 3, level_counts=[2])
    model = server.train(table, target="y", l2=0, validation="none", **options)
    outcomes = (table["y"] == options.get("positive", 1)).to_numpy().astype(float)
    fit = sm.Logit(outcomes, build_design_matrix(table, list(get_coefficients(model)))).fit(disp=0, tol=1e-12)
    expected = fit.get_margeff(dummy=True).summary_frame().to_numpy()[:, [0, 1, 3, 4, 5]]
    keys = ("effect", "std_error", "p_value", "ci_low", "ci_high")
    assert np.array([[entry[key] for key in keys] for entry in model["marginal_effects"]]) == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"terms": "auto"},
        {"terms": "smooth", "monotone": "z=increasing"},
        {"interactions": "x:z,z:arm,c:arm", "weight": "w"},
        {"splines": "x,age", "interactions": "x:z,age:c", "offset": "o"},
        {"l2": 0, "splines": "x,age", "interactions": "x:z,arm:age,c:arm", "offset": "o", "weight": "w"},
        {"l2": 0, "fit_intercept": False},
        {"l1": 30},
        {"solver": "sgd", "positive": 0},
    ],
    ids=str,
)
def test_effects_match_differences_of_predictions(server, options):
    table = make_curved_table(2500).with_columns(c=pl.when(pl.int_range(pl.len()) > 3).then("c"))
    model = server.train(table, target="y", features="x,c,z,age,arm", validation="none", **options)
    expected = compute_predicted_effects(server, model, table, table["w"] if "weight" in options else None)
    assert list(get_marginal_effects(model)) == list(expected)
    assert get_marginal_effects(model) == approx(expected, abs=1e-6)
    assert ("std_error" in model["marginal_effects"][0]) == (options.get("l2") == 0)


@pytest.mark.parametrize(("level_count", "interactions"), [(3, "x:z,c:z,arm:c"), (40, "x:arm")])
def test_errors_match_the_delta_method_with_numerical_gradients(server, level_count, interactions):
    table = make_curved_table(3000, level_count).with_columns(pl.col("z") * 10 + 200)
    options = {"features": "x,c,z,arm", "interactions": interactions, "weight": "w", "offset": "o"}
    model = server.train(table, target="y", l2=0, validation="none", **options)
    terms = list(get_coefficients(model))

    def build_matrix(rows):
        return np.column_stack([build_design_matrix(rows, term.split(":")).prod(axis=1) for term in terms])

    weights = table["w"].to_numpy()
    offsets = table["o"].to_numpy()
    family = sm.families.Binomial()
    fit = sm.GLM(table["y"].to_numpy(), build_matrix(table), family, offset=offsets, freq_weights=weights).fit()

    def predict_mean_and_gradient(rows):
        matrix = build_matrix(rows)
        probabilities = expit(matrix @ fit.params + offsets)
        return np.r_[weights @ probabilities, (weights * probabilities * (1 - probabilities)) @ matrix] / weights.sum()

    differences = np.array(list(compute_differences(model, table, predict_mean_and_gradient).values()))
    gradients = differences[:, 1:]
    expected_errors = np.sqrt(np.diag(gradients @ fit.cov_params() @ gradients.T))
    assert list(get_marginal_effects(model).values()) == approx(differences[:, 0], abs=1e-7)
    assert list(get_marginal_effects(model, "std_error").values()) == approx(expected_errors, rel=1e-5)


def test_spline_errors_match_those_of_an_equivalent_basis(server):
    table = make_curved_table(1500)
    model = server.train(table, target="y", features="x", splines="x", spline_df=3, l2=0, validation="none")
    spline = CubicSpline(model["effects"][0]["knots"], np.eye(4), bc_type="natural")
    matrix = spline(table["x"])
    fit = sm.Logit(table["y"].to_numpy(), matrix).fit(disp=0)

    def compute_effect(coefficients):
        probabilities = expit(matrix @ coefficients)
        return np.mean(probabilities * (1 - probabilities) * (spline(table["x"], 1) @ coefficients))

    gradient = approx_fprime(fit.params, compute_effect, 1e-7)
    (entry,) = model["marginal_effects"]
    expected = [compute_effect(fit.params), np.sqrt(gradient @ fit.cov_params() @ gradient)]
    assert [entry["effect"], entry["std_error"]] == approx(expected, rel=1e-4)


def test_clustered_errors_match_statsmodels(server):
    table = make_table(400, 2, level_counts=[2]).with_columns(g=np.arange(400) // 8)
    model = server.train(table, target="y", group="g", l2=0, validation="none")
    logit = sm.Logit(table["y"].to_numpy(), build_design_matrix(table, list(get_coefficients(model))))
    fit = logit.fit(disp=0, cov_type="cluster", cov_kwds={"groups": table["g"].to_numpy(), "use_correction": False})
    expected = fit.get_margeff(dummy=True).margeff_se * np.sqrt(50 / 49)
    assert list(get_marginal_effects(model, "std_error").values()) == approx(expected, rel=1e-5)


def test_trials_give_the_effects_of_one_row_for_each_trial(server):
    rows = make_table(600, 1, level_counts=[3]).with_columns(pl.col("n0").round())
    counts = rows.group_by("n0", "c0", maintain_order=True).agg(pl.col("y").sum(), n=pl.len())
    options = {"target": "y", "l2": 0, "reference": "c0=level0", "validation": "none"}
    expected = server.train(rows, **options)["marginal_effects"]
    actual = server.train(counts, trials="n", **options)["marginal_effects"]
    assert actual == [approx(entry, abs=1e-6) for entry in expected]


def test_zero_indicator_is_held_fixed(server):
    table = make_table(600, 2).with_columns(n0=pl.when(pl.int_range(pl.len()) % 5 > 0).then(pl.col("n0") + 50))
    model = server.train(table, target="y", l2=0, missing="zero", validation="none")
    assert list(get_coefficients(model)) == ["(intercept)", "n0", "n0=0", "n1"]
    values = table["n0"].fill_null(0).to_numpy()
    matrix = np.column_stack([np.ones(600), values, table["n1"], values == 0])
    expected = sm.Logit(table["y"].to_numpy(), matrix).fit(disp=0).get_margeff()
    assert list(get_marginal_effects(model).values()) == approx(expected.margeff[:2], rel=1e-5)
    assert list(get_marginal_effects(model, "std_error").values()) == approx(expected.margeff_se[:2], rel=1e-5)


def test_extreme_units_scale_the_effect_and_a_redundant_column_has_no_error(server):
    table = make_table(300, 2)
    expected = server.train(table, target="y", l2=0, validation="none")["marginal_effects"][0]
    scaled_table = table.with_columns(pl.col("n0") * 1e-170, double=2 * pl.col("n1"))
    scaled, _, redundant = server.train(scaled_table, target="y", l2=0, validation="none")["marginal_effects"]
    assert [scaled["effect"], scaled["std_error"]] == approx([expected[key] * 1e170 for key in ("effect", "std_error")])
    assert (redundant["effect"], redundant["std_error"], redundant["p_value"]) == (0, None, None)


def test_sample_of_a_large_table_estimates_the_average_of_all_rows(server):
    random = np.random.default_rng(0)
    x = random.standard_normal(300_000)
    table = pl.DataFrame({"x": x, "y": random.binomial(1, expit(2 * x - 6))})
    model = server.train(table, target="y", validation="none")
    intercept, slope = get_coefficients(model).values()
    probabilities = expit(intercept + slope * x)
    assert get_marginal_effects(model) == approx({"x": slope * np.mean(probabilities * (1 - probabilities))}, rel=0.02)


def test_update_averages_its_coefficients_over_its_rows(server):
    table = make_curved_table(900).drop("o", "w")
    parent = server.train(table.head(300).filter(pl.col("c") != "c2"), target="y", l2=0, validation="none")
    model = server.update(parent, table.tail(600))
    assert get_marginal_effects(model) == approx(compute_predicted_effects(server, model, table.tail(600)), abs=1e-6)
    assert "std_error" not in model["marginal_effects"][0]


def test_three_classes_have_no_marginal_effects(server):
    assert server.train(make_table(200, 2, 3), target="y", validation="none")["marginal_effects"] is None


def test_import_keeps_the_effects_and_checks_their_count(server):
    model = server.train(make_table(200, 2, level_counts=[3]), target="y", l2=0, validation="none")
    export = server.http.get(f"/models/{model['id']}/export").json()
    imported = assert_json_response(server.post("/models", json.dumps(export)), 201)
    assert imported["marginal_effects"] == model["marginal_effects"]
    export["logitd_model"]["marginal_effects"]["effects"].pop()
    assert "marginal_effects" in assert_error_response(server.post("/models", json.dumps(export)))
