"""Ranked effects, and the centering of pairs in explanations."""

import io
import re

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit, logit

from logitd.commands.reports import print_model
from tests.server import assert_json_response

PLANS = ["basic", "plus", "pro"]
PAIRS = "age:income,plan:debt,income:plan,plan:city"
OPTIONS = {
    "linear": {},
    "mean imputation": {"missing": "mean"},
    "scaled products": {"interactions": PAIRS},
    "raw products": {"interactions": PAIRS, "l2": 0},
    "cubic splines": {"splines": "age,debt", "interactions": f"{PAIRS},age:debt", "l2": 0},
    "surfaces": {"splines": "age,debt", "interactions": f"{PAIRS},age:debt"},
    "auto": {"terms": "auto"},
}


def generate_table(row_count=1500, seed=0, plans=PLANS):
    """The features are correlated and not centered, and `income` has enough missing values for a zero indicator."""
    random = np.random.default_rng(seed)
    age = random.uniform(-1, 3, row_count)
    income = random.normal(5 + age / 2)
    debt = random.normal(1, 1, row_count)
    plan = np.where(age > 2.5, plans[0], random.choice(plans, row_count))
    scores = (age - 1) ** 2 - 1 + (income - 5) / 2 + (debt - 1) * (1.5 * (plan == "pro") - 0.5) + 2 * (plan == "max")
    columns = {
        "age": age,
        "income": pl.Series(np.where(random.random(row_count) < 0.1, np.nan, income), nan_to_null=True),
        "debt": debt,
        "plan": plan,
        "city": random.choice(["Oslo", "Rome"], row_count, p=[0.8, 0.2]),
        "y": random.binomial(1, expit(scores)),
    }
    return pl.DataFrame(columns)


def get_importances(model):
    return {effect["name"]: effect["importance"] for effect in model["effects"]}


def explain_rows(server, model, table):
    predictions = server.predict(model, table, explain=True)
    return pl.DataFrame([prediction["explanation"]["contributions"] for prediction in predictions])


def compute_deviations(contributions, weights=None):
    return {column.name: np.cov(column, aweights=weights, ddof=0) ** 0.5 for column in contributions}


@pytest.fixture(scope="module", params=OPTIONS)
def model(server, request):
    return server.train(generate_table(), target="y", validation="none", **OPTIONS[request.param])


def test_importance_is_the_deviation_of_a_contribution_with_mean_zero(server, model):
    contributions = explain_rows(server, model, generate_table())
    importances = get_importances(model)
    assert importances == approx(compute_deviations(contributions), abs=1e-9)
    assert contributions.mean().row(0) == approx([0] * len(importances), abs=1e-9)
    assert list(importances.values()) == sorted(importances.values(), reverse=True)


def test_contributions_sum_to_the_log_odds(server, model):
    row = generate_table().drop("y").row(0, named=True)
    rows = [row, row | {"plan": "unseen"}, row | {"plan": None, "city": "unseen"}, row | {"income": None, "age": 3.2}]
    for prediction in server.predict(model, rows, explain=True):
        explanation = prediction["explanation"]
        log_odds = explanation["baseline"] + sum(explanation["contributions"].values())
        assert log_odds == approx(logit(prediction["probability"]))


@pytest.mark.parametrize("name", ["scaled products", "raw products", "cubic splines", "surfaces"])
def test_pair_is_constant_on_average_over_either_feature(server, name):
    table = generate_table(600)
    model = server.train(table, target="y", validation="none", **OPTIONS[name])
    for pair in OPTIONS[name]["interactions"].split(","):
        for feature in pair.split(":"):
            values = table[feature].drop_nulls().unique().sort().gather([0, -1])
            tables = [table.with_columns(pl.lit(value).alias(feature)) for value in values]
            first_mean, second_mean = (explain_rows(server, model, rows)[pair].mean() for rows in tables)
            assert first_mean == approx(second_mean, abs=1e-9)


def test_effects_survive_scoring_export_and_import(server, model):
    server.predict(model, generate_table(20), explain=True)
    assert server.get_model(model) == model
    export = server.http.get(f"/models/{model['id']}/export?format=json")
    imported = assert_json_response(server.http.post("/models", content=export.content), 201)
    assert imported["effects"] == model["effects"]


@pytest.mark.parametrize("name", ["linear", "surfaces"])
def test_importance_is_weighted(server, name):
    table = generate_table().with_columns(weight=pl.col("age").exp())
    model = server.train(table, target="y", weight="weight", validation="none", **OPTIONS[name])
    expected = compute_deviations(explain_rows(server, model, table), table["weight"])
    assert get_importances(model) == approx(expected, abs=1e-9)


def test_importance_counts_rows_with_a_missing_level(server):
    table = generate_table(300).with_columns(pl.when(pl.int_range(pl.len()) > 1).then("plan"))
    model = server.train(table, target="y", validation="none")
    assert get_importances(model) == approx(compute_deviations(explain_rows(server, model, table)), abs=1e-9)


@pytest.mark.parametrize("name, tolerance", [("linear", 1e-9), ("scaled products", 0.1), ("auto", 0.1)])
def test_update_with_a_new_level_merges_importances(server, name, tolerance):
    first = generate_table()
    second = generate_table(seed=1, plans=[*PLANS, "max"]).with_columns(pl.col("debt") * 1.5)
    updated = server.update(server.train(first, target="y", validation="none", **OPTIONS[name]), second)
    contributions = explain_rows(server, updated, pl.concat([first, second]))
    assert get_importances(updated) == approx(compute_deviations(contributions), abs=tolerance)
    assert contributions.mean().row(0) == approx([0] * contributions.width, abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"l2": 0}, {"splines": "age", "l2": 0}])
def test_multiclass_importance_is_the_root_mean_square_over_classes(server, options):
    table = generate_table().select("age", "plan")
    model = server.train(table, target="plan", validation="none", **options)
    scores = np.log(server.predict_probabilities(model, table))
    scores -= scores.mean(axis=1, keepdims=True)
    assert get_importances(model) == approx({"age": scores.var(axis=0).mean() ** 0.5})


def test_effects_have_kind_df_and_knots(server):
    model = server.train(generate_table(), target="y", splines="age", interactions="debt:plan", l2=0)
    summaries = {item["name"]: (item["kind"], item["df"], len(item["knots"] or [])) for item in model["effects"]}
    assert summaries == {
        "age": ("spline", 4, 5),
        "income": ("linear", 2, 0),
        "debt": ("linear", 1, 0),
        "plan": ("levels", 2, 0),
        "city": ("levels", 1, 0),
        "debt:plan": ("interaction", 2, 0),
    }


def test_pair_and_feature_of_the_same_name_have_distinct_contributions(server):
    table = generate_table().rename({"income": "debt:plan"})
    model = server.train(table, target="y", terms="auto", validation="none")
    names = {tuple(effect["features"]): effect["name"] for effect in model["effects"]}
    assert (names["debt:plan",], names["debt", "plan"]) == ("debt:plan", "(debt:plan)")
    for media_type, read_table in (("text/csv", pl.read_csv), ("application/vnd.apache.parquet", pl.read_parquet)):
        response = server.post("/predict", table, {"accept": media_type}, model=model["id"], explain=True)
        scored = read_table(io.BytesIO(response.content))
        log_odds = sum(scored[f"contribution_{name}"] for name in names.values()) + scored["baseline"]
        assert expit(log_odds.to_numpy()) == approx(scored["probability_1"].to_numpy())


def test_knots_have_no_odds_ratios_and_are_omitted_from_views(server, model, capsys):
    for entry in model["coefficients"]:
        assert entry.get("knot", False) == ("@" in entry["term"]) == (entry["odds_ratio"] is None)
    print_model(model)
    report = capsys.readouterr().out
    plot = server.http.get(f"/models/{model['id']}/plots/coefficients.svg")
    assert plot.is_success and "age@" not in plot.text + report
    printed_names = re.findall(r"^(\S+) +(?:linear|levels|spline|interaction) ", report, re.MULTILINE)
    assert printed_names == list(get_importances(model))


def test_contrasts_of_penalized_products_give_the_log_odds(server):
    table = generate_table().drop_nulls()
    model = server.train(table, target="y", validation="none", interactions=PAIRS)
    for row in table.head(20).drop("y").to_dicts():
        factors = row | {"(intercept)": 1, f"plan={row['plan']}": 1, f"city={row['city']}": 1}
        log_odds = sum(
            entry["coefficient"] * np.prod([factors.get(name, 0) for name in entry["term"].split(":")])
            for entry in model["coefficients"]
        )
        assert log_odds == approx(logit(server.predict(model, [row])[0]["probability"]))


@pytest.mark.parametrize("factor, failed_codes", [(1, []), (100, ["features"])])
def test_promotion_checks_the_scale_of_a_feature_with_a_curve(server, factor, failed_codes):
    options = {"target": "y", "splines": "age", "name": f"curve-scale-{factor}"}
    server.train(generate_table(), **options)
    model = server.train(generate_table(seed=1).with_columns(pl.col("age") * factor), **options)
    failed_checks = [check for check in model["promotion"]["checks"] if not check["passed"]]
    assert [check["code"] for check in failed_checks if check["code"] != "labels"] == failed_codes
