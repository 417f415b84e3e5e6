"""Robust and clustered covariance, compared with statsmodels and checked by simulation."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit
from statsmodels.genmod.families import Binomial
from statsmodels.miscmodels.ordinal_model import OrderedModel

from logitd.optimizer import gradient_products, input_blocks
from logitd.optimizer.solvers.dispatch import solve_objective
from logitd.options import TrainOptions
from logitd.training.covariance import estimate_covariance
from tests.objectives import build_objective
from tests.server import assert_error_response, assert_json_response
from tests.tables import build_design_matrix, get_coefficients, get_warnings, make_arrays, make_table

OPTIONS = {"target": "y", "l2": 0, "validation": "none"}


def make_clustered_table(cluster_count=60, class_count=2, row_count=600):
    table = make_table(row_count, 2, class_count, level_counts=[3])
    return table.with_columns(site=np.random.default_rng(1).integers(cluster_count, size=row_count))


def get_errors(model):
    return [entry["std_error"] for entry in model["coefficients"] if not entry.get("reference")]


def get_effects(model):
    return {effect["name"]: effect for effect in model["effects"]}


def compute_clustered_covariance(reference_model, groups):
    """statsmodels' own correction has a further factor for the number of parameters."""
    fit = reference_model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    cluster_count = len(set(groups))
    return fit, fit.cov_params() * cluster_count / (cluster_count - 1)


def test_clustered_errors_and_wald_tests_match_statsmodels(server):
    table = make_clustered_table().with_columns(exposure=np.linspace(-1, 1, 600))
    model = server.train(table, group="site", offset="exposure", **OPTIONS)
    design = build_design_matrix(table, get_coefficients(model))
    reference_model = sm.GLM(table["y"].to_numpy(), design, Binomial(), offset=table["exposure"].to_numpy())
    fit, covariance = compute_clustered_covariance(reference_model, table["site"].to_numpy())
    assert get_errors(model) == approx(np.sqrt(covariance.diagonal()), rel=1e-5)
    assert (model["training"]["covariance"], model["training"]["clusters"]) == ("clustered", 60)
    expected = fit.wald_test(np.eye(5)[3:], cov_p=covariance, scalar=True)
    effect = get_effects(model)["c0"]
    assert [effect["statistic"], effect["p_value"]] == approx([expected.statistic, expected.pvalue], rel=1e-4)
    assert not {code for code, _ in get_warnings(model)} & {"few_clusters", "unadjusted_errors"}


def test_clustered_errors_of_three_classes_match_statsmodels(server):
    table = make_clustered_table(class_count=3)
    model = server.train(table, group="site", **OPTIONS)
    terms = dict.fromkeys(term for _, term in get_coefficients(model))
    reference_model = sm.MNLogit(table["y"].to_numpy(), build_design_matrix(table, terms))
    _, covariance = compute_clustered_covariance(reference_model, table["site"].to_numpy())
    assert get_errors(model) == approx(np.sqrt(covariance.diagonal()), rel=1e-5)


@pytest.mark.parametrize("level_count", [3, 20], ids=["dense", "sparse"])
@pytest.mark.parametrize("covariance", ["robust", "clustered"])
def test_ordinal_errors_match_statsmodels(server, covariance, level_count):
    table = make_table(600, 1, 4, level_counts=[level_count]).with_columns(site=pl.int_range(600) // 3)
    model = server.train(table, ordinal="0,1,2,3", group="site", covariance=covariance, **OPTIONS)
    design = build_design_matrix(table, [entry["term"] for entry in model["coefficients"]])
    reference_model = OrderedModel(table["y"].to_numpy(), design, distr="logit")
    cutpoints = [cutpoint["value"] for cutpoint in model["cutpoints"]]
    parameters = np.r_[list(get_coefficients(model).values()), cutpoints[0], np.log(np.diff(cutpoints))]
    gradients = reference_model.score_obs(parameters)
    if covariance == "clustered":
        gradients = gradients.reshape(200, 3, -1).sum(axis=1) * np.sqrt(200 / 199)
    expected = np.linalg.norm(gradients @ np.linalg.inv(reference_model.hessian(parameters)), axis=0)
    assert [*get_errors(model), model["cutpoints"][0]["std_error"]] == approx(expected[:-2], rel=1e-3)


@pytest.mark.parametrize("options", [{"covariance": "robust", "ignore": "site"}, {"group": "site"}], ids=str)
@pytest.mark.parametrize("class_count", [2, 3])
def test_frequency_weights_equal_repeated_rows(server, options, class_count):
    table = make_clustered_table(class_count=class_count)
    counts = np.random.default_rng(0).integers(4, size=len(table)) * (table["site"].to_numpy() > 0)
    options = OPTIONS | options | {"reference": "c0=level0"}
    model = server.train(table.with_columns(w=counts), weight="w", **options)
    expected = server.train(table[np.repeat(np.arange(len(table)), counts)], **options)
    assert get_errors(model) == approx(get_errors(expected), rel=1e-5)
    for field in ("null_log_likelihood", "bic", "pseudo_r2", "clusters"):
        assert model["training"][field] == approx(expected["training"][field])


@pytest.mark.parametrize("options", [{"ignore": "site"}, {"group": "site"}], ids=str)
def test_robust_errors_treat_row_of_trials_as_one_unit(server, options):
    generator = np.random.default_rng(0)
    table = make_clustered_table().with_columns(n=generator.integers(1, 9, 600))
    table = table.with_columns(y=generator.binomial(table["n"], generator.beta(1, 2, 600)))
    model = server.train(table, trials="n", covariance="robust", **options, **OPTIONS)
    outcomes = np.column_stack([table["y"], table["n"] - table["y"]])
    fit = sm.GLM(outcomes, build_design_matrix(table, get_coefficients(model)), Binomial()).fit(cov_type="HC0")
    assert get_errors(model) == approx(fit.bse, rel=1e-5)
    actual = [model["training"][field] for field in ("null_log_likelihood", "bic", "pseudo_r2")]
    assert actual == approx([fit.llnull, fit.bic_llf, fit.pseudo_rsquared("mcf")])
    assert ("overdispersion", "n") not in get_warnings(model)


def build_grouped_objective(features, labels, groups, sample_weights=None, code_columns=(), **config):
    return build_objective(features.T, labels, code_columns, sample_weights, groups=groups, **config)


def estimate_fit_covariance(objective, weight_type="frequency", group_column=None):
    fit = solve_objective(objective)
    schema = SimpleNamespace(weight_type=weight_type, group_column=group_column)
    return fit, estimate_covariance(fit, objective.compute_hessian(fit.solution.parameters), schema, TrainOptions(l2=0))


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("level_count", [3, 20])
def test_clusters_may_span_blocks_and_passes(monkeypatch, is_sorted, level_count):
    monkeypatch.setattr(input_blocks, "MAX_BLOCK_ROWS", 100)
    monkeypatch.setattr(gradient_products, "MAX_PASS_CELLS", 300)
    monkeypatch.setattr(gradient_products, "MIN_COMPACTED_CELLS", 50)
    monkeypatch.setattr(gradient_products, "BLOCK_CELLS", 1)
    features, labels = make_arrays(1500, 2)
    generator = np.random.default_rng(0)
    groups = generator.integers(400, size=1500)
    groups = np.sort(groups) if is_sorted else groups
    codes = generator.integers(level_count, size=1500)
    objective = build_grouped_objective(features, labels, groups, code_columns=[codes], fixed_columns=[3])
    _, estimate = estimate_fit_covariance(objective, group_column="site")
    standardized = (features - features.mean(axis=0)) / features.std(axis=0)
    design = np.column_stack([np.ones(1500), standardized, np.eye(level_count)[codes, 1:]])
    _, expected = compute_clustered_covariance(sm.GLM(labels, design, Binomial()), groups)
    assert estimate.matrix == approx(expected, abs=1e-7)


def simulate_clusters(generator):
    """A Gaussian copula correlates the labels of a cluster, and keeps their marginal log-odds."""
    groups = np.repeat(np.arange(150), 5)
    feature = generator.normal(size=150)[groups]
    noise = 0.8 * generator.normal(size=150)[groups] + 0.6 * generator.normal(size=750)
    labels = sm.families.links.Probit().inverse(noise) < expit(0.5 * feature)
    return build_grouped_objective(feature[:, None], labels.astype(int), groups), {"group_column": "site"}


def simulate_sampling_weights(generator):
    """The probability that a row is sampled depends on its label and its feature."""
    feature = generator.normal(size=3000)
    labels = generator.random(3000) < expit(0.5 * feature)
    probabilities = np.where(labels & (feature > 0), 0.9, 0.12)
    mask = generator.random(3000) < probabilities
    weights = 1 / probabilities[mask]
    objective = build_objective([feature[mask]], labels[mask].astype(int), sample_weights=weights / weights.mean())
    return objective, {"weight_type": "sampling"}


@pytest.mark.parametrize("simulate", [simulate_clusters, simulate_sampling_weights])
def test_intervals_have_nominal_coverage(simulate):
    generator = np.random.default_rng(0)
    z_scores = []
    for _ in range(1000):
        objective, schema_fields = simulate(generator)
        fit, estimate = estimate_fit_covariance(objective, **schema_fields)
        errors = np.sqrt([estimate.matrix[1, 1], estimate.inverse_hessian[1, 1]]) / objective.design.scale[0]
        z_scores.append((fit.coefficients[0, 1] - 0.5) / errors)
    coverage, model_coverage = (np.abs(z_scores) < 1.96).mean(axis=0)
    assert 0.93 <= coverage <= 0.97
    assert model_coverage < 0.93


def test_few_clusters_get_a_warning_and_singular_tests_are_null(server):
    model = server.train(make_clustered_table(cluster_count=2), group="site", **OPTIONS)
    assert ("few_clusters", "site") in get_warnings(model)
    effects = get_effects(model)
    assert (effects["c0"]["statistic"], effects["c0"]["p_value"], effects["c0"]["df"]) == (None, None, 2)
    assert effects["n0"]["p_value"] == approx(get_coefficients(model, "p_value")["n0"])


def test_levels_that_are_whole_clusters_have_no_errors(server):
    model = server.train(make_clustered_table(), group="c0", features="c0", **OPTIONS)
    assert get_errors(model) == [None] * 3
    assert [entry["std_error"] for entry in model["marginal_effects"]] == approx([0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("options", "option_names"),
    [
        ({"covariance": "clustered", "l2": 0}, ["covariance", "group"]),
        ({"covariance": "robust"}, ["covariance", "l2"]),
        ({"covariance": "clustered", "group": "site", "l1": 1}, ["covariance", "l1"]),
        ({"covariance": "robust", "firth": True}, ["covariance", "firth"]),
        ({"group": "constant", "l2": 0}, ["covariance", "group"]),
    ],
    ids=str,
)
def test_invalid_combination_names_both_options(server, options, option_names):
    table = make_clustered_table().with_columns(constant=1)
    error = assert_error_response(server.post("/train", table, target="y", **options))
    assert "conflicting_options" in error
    assert all(name in error for name in option_names)


def test_model_covariance_with_sampling_weights_gets_a_warning(server):
    table = make_table(300, 2).with_columns(w=np.linspace(0.5, 2, 300))
    model = server.train(table, weight="w", covariance="model", **OPTIONS)
    assert model["training"]["covariance"] == "model"
    assert ("unadjusted_errors", "w") in get_warnings(model)


def get_effect_curve(server, model):
    return assert_json_response(server.http.get(f"/models/{model['id']}/effects/n0"))


@pytest.mark.parametrize("options", [{"covariance": "robust"}, {"group": "site"}], ids=str)
def test_stored_covariance_survives_export_but_not_update(server, options):
    table = make_clustered_table()
    model = server.train(table, **options, **OPTIONS)
    export = server.http.get(f"/models/{model['id']}/export?format=json").content
    imported = assert_json_response(server.http.post("/models", content=export), 201)
    assert imported["effects"] == model["effects"]
    curve = get_effect_curve(server, imported)
    margins = np.subtract(curve["high"], curve["log_odds"])
    distances = abs(np.array(curve["values"]) - table["n0"].mean())
    assert margins == approx(1.959964 * get_coefficients(model, "std_error")["n0"] * distances, rel=1e-4)

    updated = server.update(model, table)
    assert get_effect_curve(server, updated)["high"] is None
    assert {effect[field] for effect in updated["effects"] for field in ("statistic", "p_value", "vif")} == {None}
    assert {updated["training"][field] for field in ("covariance", "clusters", "bic", "pseudo_r2")} == {None}
