"""Standard errors, p-values and intervals, compared with statsmodels and with a direct minimization of Firth's loss."""

from functools import partial
from itertools import product

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import minimize
from scipy.stats import chi2

from tests.tables import build_design_matrix, get_coefficients, make_table

STATISTIC_KEYS = ("coefficient", "std_error", "p_value", "ci_low", "ci_high")


def get_coefficient_statistics(model):
    """Return a matrix with a row for each coefficient and a column for each of `STATISTIC_KEYS`."""
    return np.array([[entry[key] for key in STATISTIC_KEYS] for entry in model["coefficients"]], float)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight": "w", "offset": "o"},
        {"positive": 0, "offset": "o"},
        {"reference": "c0=level2", "solver": "lbfgs"},
        {"fit_intercept": False},
        {"standardize": False, "solver": "newton"},
    ],
    ids=str,
)
def test_binary_inference_matches_statsmodels(server, options):
    table = make_table(300, 3, level_counts=[3]).with_columns(w=np.arange(300) % 4 + 1, o=np.sin(np.arange(300)))
    model = server.train(table, target="y", features="n0,n1,n2,c0", l2=0, validation="none", **options)
    term_names = list(get_coefficients(model))
    assert len(term_names) == 6
    assert options.get("reference") not in term_names

    positive_mask = table["y"] == options.get("positive", 1)
    fit = sm.GLM(
        positive_mask.to_numpy().astype(float),
        build_design_matrix(table, term_names),
        family=sm.families.Binomial(),
        offset=table["o"].to_numpy() if "offset" in options else None,
        freq_weights=table["w"].to_numpy() if "weight" in options else None,
    ).fit(tol=1e-13)
    expected = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int()])
    assert get_coefficient_statistics(model) == approx(expected, rel=1e-5)
    assert model["training"]["log_likelihood"] == approx(fit.llf)
    assert model["training"]["aic"] == approx(fit.aic)


def test_multinomial_inference_matches_statsmodels(server):
    table = make_table(500, 2, 3, level_counts=[3])
    model = server.train(table, target="y", l2=0, validation="none")
    term_names = [term_name for label, term_name in get_coefficients(model) if label == 0]

    fit = sm.MNLogit(table["y"].to_numpy(), build_design_matrix(table, term_names)).fit(disp=0)
    expected = np.column_stack(
        [fit.params.T.ravel(), fit.bse.T.ravel(), fit.pvalues.T.ravel(), fit.conf_int().reshape(-1, 2)]
    )
    # statsmodels omits the reference class, which comes first.
    assert get_coefficient_statistics(model)[len(term_names) :] == approx(expected, rel=1e-5)
    assert model["training"]["log_likelihood"] == approx(fit.llf)
    assert model["training"]["aic"] == approx(fit.aic)


@pytest.mark.parametrize(("scale", "shift"), [(1e-150, 0), (1e150, 0), (1, 1e9)])
@pytest.mark.parametrize("standardize", [True, False])
def test_inference_is_invariant_to_feature_scale_and_shift(server, scale, shift, standardize):
    table = make_table(200, 2)
    transformed_table = table.with_columns(pl.col("n0") * scale + shift)
    model = server.train(transformed_table, target="y", l2=0, standardize=standardize, validation="none")
    estimate, standard_error, p_value, _, _ = get_coefficient_statistics(model)[1]

    fit = sm.Logit(table["y"].to_numpy(), build_design_matrix(table, ["(intercept)", "n0", "n1"])).fit(disp=0)
    assert estimate * scale == approx(fit.params[1], rel=1e-4)
    assert standard_error * scale == approx(fit.bse[1], rel=1e-4)
    assert p_value == approx(fit.pvalues[1], rel=1e-4)


@pytest.mark.parametrize(("class_count", "outlier"), [(2, 1e9), (2, 1e12), (2, 1e38), (3, 1e7), (3, 1e12)])
def test_perfectly_fitted_outlier_changes_no_statistic(server, class_count, outlier):
    table = make_table(300, 2, class_count)
    expected_model = server.train(table, target="y", l2=0, validation="none")
    (prediction,) = server.predict(expected_model, [{"n0": 1e6, "n1": 0}])
    outlier_row = pl.DataFrame({"n0": [outlier], "n1": [0.0], "y": [prediction["label"]]})
    model = server.train(pl.concat([table, outlier_row]), target="y", l2=0, validation="none")
    expected = get_coefficient_statistics(expected_model)
    assert get_coefficient_statistics(model) == approx(expected, rel=1e-5, nan_ok=True)


def compute_firth_loss(design_matrix, table, coefficients):
    """Return the negative log-likelihood minus half the log-determinant of the Fisher information."""
    labels = table["y"].to_numpy()
    sample_weights = table["w"].to_numpy()
    scores = design_matrix @ coefficients + table["o"].to_numpy()
    hessian_weights = sample_weights * np.exp(-np.logaddexp(0, scores) - np.logaddexp(0, -scores))
    singular_values = np.linalg.svd(design_matrix * np.sqrt(hessian_weights)[:, None], compute_uv=False)
    negative_log_likelihood = sample_weights @ (np.logaddexp(0, scores) - labels * scores)
    return negative_log_likelihood - np.log(singular_values + 1e-300).sum()


@pytest.mark.parametrize(
    ("row_count", "seed", "is_separable"), [(40, 0, False), (40, 1, True), (12, 2, True), (15, 3, False)]
)
def test_firth_matches_direct_minimization(server, row_count, seed, is_separable):
    row_indices = np.arange(row_count)
    table = make_table(row_count, 1, seed=seed, level_counts=[2])
    table = table.with_columns(w=row_indices % 2 + 1, o=np.sin(row_indices) / 4)
    if is_separable:
        table = table.with_columns(y=(pl.col("n0") > 0).cast(int))
    model = server.train(table, target="y", firth=True, weight="w", offset="o", validation="none")
    statistics = get_coefficient_statistics(model)
    standard_errors = statistics[:, 1]

    compute_loss = partial(compute_firth_loss, build_design_matrix(table, get_coefficients(model)), table)
    optimum = minimize(compute_loss, np.zeros(3))

    def compute_profile_deviance(fixed_index, fixed_value):
        def compute_constrained_loss(free_coefficients):
            return compute_loss(np.insert(free_coefficients, fixed_index, fixed_value))

        # The constrained loss has several local minima, so minimize from a grid of initial points.
        grid_offsets = np.delete(standard_errors, fixed_index) * list(product([-15, 0, 15], repeat=2))
        initial_points = np.delete(optimum.x, fixed_index) + grid_offsets
        profile_loss = min(minimize(compute_constrained_loss, point).fun for point in initial_points)
        return 2 * (profile_loss - optimum.fun)

    assert statistics[:, 0] == approx(optimum.x, abs=1e-3)
    critical_deviance = chi2.ppf(0.95, 1)
    for index, (estimate, _, p_value, ci_low, ci_high) in enumerate(statistics):
        assert ci_low < estimate < ci_high
        assert compute_profile_deviance(index, ci_low) == approx(critical_deviance, abs=1e-3)
        assert compute_profile_deviance(index, ci_high) == approx(critical_deviance, abs=1e-3)
        assert p_value == approx(chi2.sf(compute_profile_deviance(index, 0), 1), rel=1e-2)


@pytest.mark.parametrize("seed", [9, 14, 15, 18, 22])
def test_firth_intervals_cover_every_branch_of_the_profile(server, seed):
    """The oracle is the extent of the confidence region on a grid. Each table has a row of high leverage."""
    generator = np.random.default_rng(seed)
    values = generator.normal(size=14)
    labels = 3 * values + generator.logistic(size=14) > 0
    values = np.exp(1.5 * values)
    model = server.train(pl.DataFrame({"x": values, "y": labels}), target="y", firth=True, validation="none")
    estimates, _, _, lows, highs = get_coefficient_statistics(model).T

    axes = np.linspace(lows - 2 * (highs - lows), highs + 2 * (highs - lows), 601).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    scores = np.vstack([estimates, grid]) @ sm.add_constant(values).T
    variances = np.exp(scores - 2 * np.logaddexp(0, scores))
    determinants = np.vecdot(variances @ np.subtract.outer(values, values) ** 2, variances) / 2
    losses = (np.logaddexp(0, scores) - labels * scores).sum(axis=1) - np.log(determinants + 1e-300) / 2
    assert losses[0] <= losses.min() + 1e-6
    region = grid[2 * (losses[1:] - losses[0]) <= chi2.ppf(0.95, 1)]
    # The grid can miss the region's narrow tips.
    margins = np.array([region.min(axis=0) - lows, highs - region.max(axis=0)]) / (highs - lows)
    assert -1e-6 < margins.min() <= margins.max() < 0.1


def test_firth_wald_interval_has_no_bound_toward_separation(server):
    table = make_table(6000, 1, level_counts=[450]).with_columns(flag=pl.int_range(6000) < 30)
    table = table.with_columns(y=pl.when("flag").then(1).otherwise("y"))
    model = server.train(table, target="y", firth=True, validation="none")
    entries = {entry["term"]: entry for entry in model["coefficients"]}
    (flag_entry,) = [entry for name, entry in entries.items() if name.startswith("flag")]
    assert model["training"]["intervals"] == "wald"
    assert flag_entry["ci_low"] > 0
    assert flag_entry["ci_high"] is None


@pytest.mark.parametrize(("class_count", "options"), [(2, {}), (2, {"positive": 0}), (3, {}), (3, {"l2": 0})], ids=str)
def test_explanation_contributions_are_relative_to_mean_row(server, class_count, options):
    table = make_table(200, 2, class_count, level_counts=[3])
    model = server.train(table, target="y", validation="none", **options)
    # Explanations use the fitted coefficients, which the export has, and not their contrasts.
    export = server.http.get(f"/models/{model['id']}/export?format=json").json()
    fitted_coefficients = np.array(export["logitd_model"]["coefficients"])
    design_matrix = build_design_matrix(table, ["(intercept)", "n0", "n1", "c0=level0", "c0=level1", "c0=level2"])
    for row_index, prediction in enumerate(server.predict(model, table.head(5), explain=True)):
        coefficients = fitted_coefficients[0 if class_count == 2 else prediction["label"]]
        row = design_matrix[row_index]
        column_contributions = (row - design_matrix.mean(axis=0)) * coefficients
        expected = {"n0": column_contributions[1], "n1": column_contributions[2], "c0": column_contributions[3:].sum()}

        explanation = prediction["explanation"]
        assert explanation["contributions"] == approx(expected, abs=1e-10)
        score = explanation["baseline"] + sum(explanation["contributions"].values())
        assert score == approx(row @ coefficients, abs=1e-10)
