"""Coefficients are contrasts against the reference level and class, in the response, the command line and the plot."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import softmax

from logitd.commands.reports import print_model
from logitd.model.contrasts import compute_contrasts
from logitd.model.record import Model
from logitd.model.responses import list_coefficients
from tests import test_terms
from tests.tables import REPOSITORY_ROOT, build_design_matrix, get_coefficients, make_table

# The odds are 1 to 9 for "no", and 1 to 1 for "yes".
SMOKERS = pl.DataFrame({"smoker": ["no"] * 1000 + ["yes"] * 1000, "y": [1] * 100 + [0] * 900 + [1, 0] * 500})
# Against "a", the odds of "b" are 4 times as high where x is 1, and those of "c" 6 times.
CLASSES = pl.DataFrame({"x": [0] * 1200 + [1] * 1200, "y": np.repeat([*"abcabc"], [600, 300, 300, 200, 400, 600])})

scorer = test_terms.scorer


def compute_probabilities_from_entries(model, table):
    term_names = list(dict.fromkeys(entry["term"] for entry in model["coefficients"]))
    coefficients = np.reshape([entry["coefficient"] for entry in model["coefficients"]], (-1, len(term_names)))
    scores = build_design_matrix(table, term_names) @ coefficients.T
    return softmax(scores if model["positive"] is None else np.insert(scores, 0, 0, axis=1), axis=1)


@pytest.mark.parametrize("options", [{}, {"l1": 0.5}, {"fit_intercept": False}], ids=str)
def test_penalized_odds_ratio_is_against_reference_level(server, options):
    model = server.train(SMOKERS, target="y", **options)
    expected = {"(intercept)": 1 / 9, "smoker=no": 1, "smoker=yes": 9}
    assert get_coefficients(model, "odds_ratio") == approx(expected, rel=0.03)
    assert get_coefficients(model, "reference") == {"(intercept)": None, "smoker=no": True, "smoker=yes": None}
    assert model["features"][0]["reference"] == "no"


@pytest.mark.parametrize("options", [{}, {"l1": 0.5}, {"l2": 0}], ids=str)
def test_odds_ratio_is_against_first_class(server, options):
    model = server.train(CLASSES, target="y", **options)
    odds_ratios = get_coefficients(model, "odds_ratio")
    assert [odds_ratios[label, "x"] for label in "abc"] == approx([1, 4, 6], rel=0.03)
    assert [get_coefficients(model, "reference")[label, "x"] for label in "abc"] == [True, None, None]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("options", [{}, {"l1": 2}, {"l2": 5, "fit_intercept": False}], ids=str)
def test_reference_changes_entries_but_not_penalized_fit(server, class_count, options):
    table = make_table(200, 1, class_count, level_counts=[3, 4])
    default_model = server.train(table, target="y", validation="none", **options)
    expected = np.array(server.predict_probabilities(default_model, table))
    model = server.train(table, target="y", validation="none", reference="c1=level2", **options)
    assert np.array(server.predict_probabilities(model, table)) == approx(expected, abs=1e-12)
    assert compute_probabilities_from_entries(model, table) == approx(expected, abs=1e-12)

    last_class_entries = [entry for entry in model["coefficients"] if entry["class"] == class_count - 1]
    references = {entry["term"]: entry["coefficient"] for entry in last_class_entries if entry.get("reference")}
    assert references == {"c0=level0": 0, "c1=level2": 0}


@pytest.mark.parametrize("l2", [0, 1])
def test_update_keeps_reference_level(server, l2):
    model = server.train(SMOKERS, target="y", reference="smoker=yes", l2=l2)
    new_rows = pl.DataFrame({"smoker": ["former"] * 400, "y": [1, 0, 0, 0] * 100})
    odds_ratios = get_coefficients(server.update(model, new_rows), "odds_ratio")
    assert [odds_ratios["smoker=no"], odds_ratios["smoker=former"]] == approx([1 / 9, 1 / 3], rel=0.03)


def test_interaction_contrasts_keep_the_probabilities(scorer):
    schema = scorer.model.table_schema
    features = [
        feature.replace_fields(reference=feature.levels[1]) if feature.type == "categorical" else feature
        for feature in schema.features
    ]
    model = scorer.model.replace_fields(table_schema=schema.replace_fields(features=features))
    contrasts = compute_contrasts(model)
    rows = [
        {"a": index - 2.0, "b": index**2 / 7, "plan": plan, "city": city}
        for index, plan in enumerate([*test_terms.PLAN.levels, None])
        for city in ("Oslo", "unseen", None)
    ]
    scores = test_terms.compute_expected_scores(scorer, rows)
    expected = scores - scores[:, :1] if schema.positive is None else scores
    # A product of standardized values is reported as a product of the values themselves.
    unscaled_terms = [[key.replace("scaled", "linear") for key in keys] for keys in test_terms.TERMS]
    assert test_terms.build_expected_design(rows, unscaled_terms) @ contrasts.coefficients.T == approx(expected)
    expected_mask = ["plan=plus" in name or "city=(other)" in name for name in model.spec.column_names]
    assert contrasts.reference_mask[-1].tolist() == expected_mask
    assert not contrasts.coefficients[contrasts.reference_mask].any()


def read_format_1_model():
    export_path = REPOSITORY_ROOT / "tests" / "stored" / "format-1" / "export.json"
    return json.loads(export_path.read_text())["logitd_model"]


def test_penalized_format_1_model_gets_first_levels_as_references():
    document = read_format_1_model()
    model = Model.model_validate(document)
    entries = {entry["term"]: entry for entry in list_coefficients(model)}
    stored_coefficients = dict(zip(model.spec.column_names, document["coefficients"][0], strict=True))
    feature = model.table_schema.categorical_features[0]
    first_name, second_name = (f"{feature.name}={level}" for level in feature.levels[:2])
    assert entries[first_name]["reference"]
    assert entries[second_name]["coefficient"] == stored_coefficients[second_name] - stored_coefficients[first_name]


def test_aliased_coefficient_has_no_odds_ratio(server):
    table = make_table(100, 1).with_columns(doubled=2 * pl.col("n0"))
    model = server.train(table, target="y", l2=0)
    odds_ratios = get_coefficients(model, "odds_ratio")
    assert [name for name, odds_ratio in odds_ratios.items() if odds_ratio is None] == ["doubled"]


def test_odds_ratio_interval_is_woolfs_for_one_binary_feature(server):
    entry = server.train(SMOKERS, target="y", l2=0)["coefficients"][1]
    expected = sm.stats.Table2x2([[500, 500], [100, 900]]).oddsratio_confint()
    assert (entry["odds_ratio_low"], entry["odds_ratio_high"]) == approx(expected)


@pytest.mark.parametrize(
    ("options", "is_at_optimum"),
    [
        ({"l2": 0, "solver": "sgd"}, False),
        ({"l2": 0, "tolerance": 0.5}, False),
        ({"firth": True, "tolerance": 0.5}, False),
        ({"l2": 0, "solver": "gradient"}, True),
        ({"l2": 0, "tolerance": 1e-9}, True),
    ],
    ids=str,
)
def test_p_values_require_the_optimum(server, options, is_at_optimum):
    table = make_table(100, 2).with_columns(y=(pl.col("n0") + pl.col("n1").sin() / 2 > 0).cast(int))
    model = server.train(table, target="y", validation="none", **options)
    assert (get_coefficients(model, "p_value")["n0"] is not None) == is_at_optimum


def test_report_prints_odds_ratio_scale_and_references(server, capsys):
    table = make_table(300, 1, 3, level_counts=[2]).with_columns(pl.col("n0") * 1e5)
    model = server.train(table, target="y", l2=0, validation="none")
    print_model(model)
    *_, slope_line, _, levels_line, class_line = capsys.readouterr().out.splitlines()
    entry = model["coefficients"][-2]
    printed_values = np.array(slope_line.split()[2:5], float)
    expected = np.array([entry["odds_ratio"], entry["odds_ratio_low"], entry["odds_ratio_high"]])
    assert printed_values - 1 == approx(expected - 1, rel=0.05)
    assert (levels_line, class_line) == ("Reference levels: c0=level0", "Reference class: 0")


@pytest.mark.parametrize("l2", [0, 1])
def test_plot_names_reference_level_and_class(server, l2):
    model = server.train(make_table(200, 1, 3, level_counts=[2]), target="y", l2=l2, validation="none")
    svg = server.http.get(f"/models/{model['id']}/plots/coefficients.svg").text
    assert "2: c0=level1 vs level0" in svg
    assert "log-odds against 0" in svg
    assert "0: n0" not in svg
