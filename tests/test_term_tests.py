"""Term tests, fit statistics and variance inflation factors, compared with statsmodels and with separate fits."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from scipy.stats import chi2

from logitd.optimizer import reduced_fits, sampling
from logitd.optimizer.solvers.dispatch import solve_objective
from tests.objectives import build_objective
from tests.tables import build_design_matrix, get_coefficients, make_arrays, make_table

OPTIONS = {"target": "y", "l2": 0, "validation": "none"}
BINOMIAL = sm.families.Binomial()
TABLE = make_table(500, 3, level_counts=[4])


def get_effect_values(model, field="statistic"):
    return {effect["name"]: effect[field] for effect in model["effects"]}


def fit_formula(formula, table=TABLE, **arguments):
    return smf.glm(f"y ~ {formula}", table.to_pandas(), family=BINOMIAL, **arguments).fit(tol=1e-12)


def compute_deviance(full_formula, reduced_formula, table=TABLE):
    return 2 * (fit_formula(full_formula, table).llf - fit_formula(reduced_formula, table).llf)


@pytest.mark.parametrize("class_count", [2, 4])
def test_likelihood_ratio_tests_match_statsmodels(server, class_count):
    table = make_table(500, 2, class_count, level_counts=[4])
    model = server.train(table, **OPTIONS)
    full = smf.mnlogit("y ~ n0 + n1 + c0", table.to_pandas()).fit(disp=0)
    for effect in model["effects"]:
        reduced = smf.mnlogit(f"y ~ n0 + n1 + c0 - {effect['name']}", table.to_pandas()).fit(disp=0)
        statistic = 2 * (full.llf - reduced.llf)
        df = full.df_model - reduced.df_model
        assert [effect["statistic"], effect["df"]] == approx([statistic, df], rel=1e-5)
        assert effect["p_value"] == approx(chi2.sf(statistic, df), rel=1e-3)
    actual = [model["training"][field] for field in ("null_log_likelihood", "bic", "pseudo_r2")]
    assert actual == approx([full.llnull, full.bic, full.prsquared])


def test_ordinal_tests_match_separate_fits(server):
    table = make_table(500, 2, 4, level_counts=[4])
    options = OPTIONS | {"ordinal": "0,1,2,3"}
    model = server.train(table, **options)
    for effect, df in zip(sorted(model["effects"], key=lambda effect: effect["name"]), [3, 1, 1], strict=True):
        reduced = server.train(table, ignore=effect["name"], **options)
        statistic = 2 * (model["training"]["log_likelihood"] - reduced["training"]["log_likelihood"])
        assert [effect["statistic"], effect["p_value"]] == approx([statistic, chi2.sf(statistic, df)], rel=1e-4)
    zero_offset_model = server.train(table.with_columns(zero=1e-12 * pl.col("n0")), offset="zero", **options)
    assert zero_offset_model["training"]["null_log_likelihood"] == approx(model["training"]["null_log_likelihood"])


def test_main_effect_is_tested_without_its_pairs(server):
    model = server.train(TABLE, interactions="n0:c0,n0:n1", **OPTIONS)
    full = "n0 * c0 + n0 * n1 + n2"
    expected = {
        "n0": compute_deviance("n0 + n1 + n2 + c0", "n1 + n2 + c0"),
        "n1": compute_deviance("n0 * c0 + n1 + n2", "n0 * c0 + n2"),
        "n2": compute_deviance(full, f"{full} - n2"),
        "c0": compute_deviance("n0 * n1 + n2 + c0", "n0 * n1 + n2"),
        "n0:c0": compute_deviance(full, f"{full} - n0:c0"),
        "n0:n1": compute_deviance(full, f"{full} - n0:n1"),
    }
    assert get_effect_values(model) == approx(expected, rel=1e-5)


def test_type_two_tests_and_variance_inflation_match_r(server):
    """The values are from car 3.1.5: Anova(fit), Anova(fit, test="Wald", vcov.=sandwich(fit)) and vif(fit)."""
    names = ["n0", "c0", "n1", "n2", "n0:c0"]
    for covariance, field, expected in (
        ("model", "statistic", [51.31821, 17.06566, 1.398193, 32.36315, 1.686408]),
        ("robust", "statistic", [42.95577, 18.09468, 1.639255, 24.80425, 1.466345]),
        ("model", "vif", [4.013177, 1.31445, 1.342896, 1.193844, 3.922219]),
    ):
        model = server.train(TABLE, interactions="n0:c0", reference="c0=level0", covariance=covariance, **OPTIONS)
        assert get_effect_values(model, field) == approx(dict(zip(names, expected, strict=True)), rel=1e-5)


def test_wald_test_of_main_effect_ignores_origin_and_reference(server):
    options = OPTIONS | {"interactions": "n0:c0", "covariance": "robust"}
    expected = server.train(TABLE, **options)
    model = server.train(TABLE.with_columns(pl.col("n0") + 50), reference="c0=level2", **options)
    assert get_effect_values(model) == approx(get_effect_values(expected), rel=1e-5)


def test_spline_and_zero_indicator_are_tested_with_their_feature(server):
    table = TABLE.with_columns(pl.when(pl.int_range(500) % 8 > 0).then("n1"))
    model = server.train(table, splines="n0", **OPTIONS)
    for name, df in (("n0", 4), ("n1", 2)):
        reduced = server.train(table, ignore=name, splines=None if name == "n0" else "n0", **OPTIONS)
        statistic = 2 * (model["training"]["log_likelihood"] - reduced["training"]["log_likelihood"])
        assert get_effect_values(model)[name] == approx(statistic, rel=1e-5)
        assert get_effect_values(model, "p_value")[name] == approx(chi2.sf(statistic, df), rel=1e-3)


def test_aliased_columns_are_not_counted(server):
    table = TABLE.with_columns(copy=2 * pl.col("n0"), is_last=(pl.col("c0") == "level3").cast(pl.Float64))
    model = server.train(table, **OPTIONS)
    effects = {effect["name"]: effect for effect in model["effects"]}
    assert [effects["copy"][field] for field in ("df", "statistic", "p_value", "vif")] == [0, None, None, None]
    assert effects["c0"]["df"] + effects["is_last"]["df"] == 3
    assert effects["c0"]["p_value"] == approx(chi2.sf(effects["c0"]["statistic"], effects["c0"]["df"]))


@pytest.mark.parametrize("has_intercept", [True, False])
def test_null_model_keeps_offset_and_intercept(server, has_intercept):
    table = TABLE.drop("c0")
    model = server.train(table, offset="n0", fit_intercept=has_intercept, **OPTIONS)
    labels = table["y"].to_numpy()
    offset = table["n0"].to_numpy()
    expected = log_expit((2 * labels - 1) * offset).sum()
    if has_intercept:
        expected = fit_formula("1", table, offset=offset).llf
    assert model["training"]["null_log_likelihood"] == approx(expected)
    full = fit_formula(f"{has_intercept:d} + n1 + n2", table, offset=offset)
    reduced = fit_formula(f"{has_intercept:d} + n2", table, offset=offset)
    statistics = get_effect_values(model)
    assert statistics["n0"] is None
    assert statistics["n1"] == approx(2 * (full.llf - reduced.llf), rel=1e-5)


def test_variance_inflation_follows_determinant_formula(server):
    model = server.train(TABLE, **OPTIONS)
    covariance = fit_formula("c0 + n0 + n1 + n2").cov_params().to_numpy()[1:, 1:]
    expected = {}
    for name, indices in {"c0": [0, 1, 2], "n0": [3], "n1": [4], "n2": [5]}.items():
        parts = [np.ix_(part, part) for part in (indices, np.delete(range(6), indices))]
        expected[name] = np.prod([np.linalg.det(covariance[part]) for part in parts]) / np.linalg.det(covariance)
    assert get_effect_values(model, "vif") == approx(expected, rel=1e-5)


def test_firth_fit_gets_penalized_likelihood_ratio_tests(server):
    table = make_table(80, 1, level_counts=[3])
    model = server.train(table, target="y", firth=True)
    design = build_design_matrix(table, get_coefficients(model))
    signs = 2 * table["y"].to_numpy() - 1

    def compute_loss(coefficients):
        scores = design[:, : len(coefficients)] @ coefficients
        information = design.T * expit(scores) * expit(-scores) @ design
        return -log_expit(signs * scores).sum() - np.linalg.slogdet(information).logabsdet / 2

    statistic = 2 * (minimize(compute_loss, np.zeros(2)).fun - minimize(compute_loss, np.zeros(4)).fun)
    assert get_effect_values(model)["c0"] == approx(statistic, rel=1e-5)
    assert get_effect_values(model, "p_value")["n0"] == approx(get_coefficients(model, "p_value")["n0"])


def test_penalized_fit_has_no_tests(server):
    model = server.train(TABLE, target="y")
    assert {effect[field] for effect in model["effects"] for field in ("statistic", "p_value", "vif")} == {None}


@pytest.mark.parametrize("method", ["separate", "shared", "sampled"])
@pytest.mark.parametrize("effect_size", [0, 1, 8])
@pytest.mark.parametrize("has_outlier", [False, True])
def test_deviances_meet_their_tolerance(monkeypatch, method, effect_size, has_outlier):
    if method == "separate":
        monkeypatch.setattr(reduced_fits, "MAX_SHARED_PASSES", 0)
    if method == "sampled":
        monkeypatch.setattr(sampling, "MIN_SAMPLE_ROWS", 200)
        monkeypatch.setattr(reduced_fits, "MAX_SAMPLE_FRACTION", 1)
    monkeypatch.setattr(reduced_fits, "MAX_BATCH_CELLS", 50)
    features, _ = make_arrays(2000, 10)
    if has_outlier:
        features[0, 0] = 1e4
    scores = effect_size * features @ (-0.5) ** np.arange(10) - 2
    labels = (np.random.default_rng(1).random(2000) < expit(scores)).astype(int)
    fit = solve_objective(build_objective(features.T, labels), "newton")
    inverse_hessian = np.linalg.inv(fit.objective.compute_hessian(fit.solution.parameters))
    reductions = [reduced_fits.Reduction(np.array([index]), 1e-5) for index in range(1, 11)]
    objectives = [build_objective(np.delete(features, index, axis=1).T, labels) for index in range(10)]
    values = np.array([solve_objective(objective, "newton").solution.value for objective in objectives])
    deviances = reduced_fits.compute_deviances(fit, inverse_hessian, reductions)
    assert deviances == approx(2 * (values - fit.solution.value), rel=1e-5, abs=1e-9)
