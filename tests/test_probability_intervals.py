"""`/predict` with `interval`, compared with statsmodels' `get_prediction`."""

import io

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit
from scipy.stats import norm
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

from tests.server import assert_error_response
from tests.tables import build_design_matrix, get_coefficients, make_table

BOUND_KEYS = ["probability_low", "probability_high"]
TABLE = make_table(400, 2, level_counts=[3]).with_columns(o=np.sin(np.arange(400)), g=np.arange(400) // 5)
FEATURES = "n0,n1,c0"


def predict_bounds(server, model, table, interval=0.9, **options):
    predictions = server.predict(model, table, interval=interval, **options)
    return np.array([[prediction[key] for key in BOUND_KEYS] for prediction in predictions])


def predict_file(server, model, table, media_type):
    response = server.post("/predict", table, {"accept": media_type}, model=model["id"], interval=0.9)
    read_table = pl.read_csv if media_type == "text/csv" else pl.read_parquet
    return read_table(io.BytesIO(response.raise_for_status().content))


@pytest.fixture(scope="module")
def model(server):
    return server.train(TABLE, target="y", features=FEATURES, group="none", l2=0, validation="none")


@pytest.mark.parametrize(
    ("options", "fit_options"),
    [
        ({}, {}),
        ({"positive": 0, "offset": "o", "interactions": "n0:c0,n0:n1"}, {}),
        ({"fit_intercept": False}, {}),
        ({"covariance": "robust"}, {"cov_type": "HC0"}),
        (
            {"group": "g"},
            {"cov_type": "cluster", "cov_kwds": {"groups": TABLE["g"].to_numpy(), "use_correction": False}},
        ),
    ],
    ids=["plain", "offset-and-pairs", "no-intercept", "robust", "clustered"],
)
def test_bounds_match_statsmodels(server, options, fit_options):
    model = server.train(TABLE, target="y", features=FEATURES, l2=0, validation="none", **{"group": "none"} | options)
    columns = [build_design_matrix(TABLE, term.split(":")).prod(axis=1) for term in get_coefficients(model)]
    matrix = np.column_stack(columns)
    outcomes = (TABLE["y"] == model["positive"]).to_numpy().astype(float)
    offsets = TABLE["o"].to_numpy() if "offset" in options else None
    fit = sm.GLM(outcomes, matrix, sm.families.Binomial(), offset=offsets).fit(tol=1e-13, **fit_options)
    low, high = logit(fit.get_prediction(matrix, offset=offsets).conf_int(alpha=0.1).T)
    margins = (high - low) / 2 * np.sqrt(80 / 79 if "group" in options else 1)
    expected = expit((low + high) / 2 + np.array([-margins, margins])).T
    assert predict_bounds(server, model, TABLE) == approx(expected, abs=1e-7)


@pytest.mark.parametrize("options", [{}, {"covariance": "robust"}, {"group": "g"}], ids=str)
def test_bounds_with_a_spline_and_a_zero_indicator_match_the_intercept(server, options):
    """At the reference row, where every other column is 0, the interval is that of the intercept."""
    table = TABLE.with_columns(n1=pl.when(pl.int_range(pl.len()) % 7 > 0).then(pl.col("n1") + 30))
    options = {"features": FEATURES, "group": "none", "splines": "n0", "validation": "none"} | options
    model = server.train(table, target="y", l2=0, **options)
    (knots,) = [effect["knots"] for effect in model["effects"] if effect["knots"]]
    row = {"n0": knots[0], "n1": 1e-30, "c0": model["features"][2]["reference"]}
    intercept = model["coefficients"][0]
    assert "n1=0" in get_coefficients(model)
    bounds = predict_bounds(server, model, [row], interval=0.95)[0]
    assert logit(bounds) == approx([intercept["ci_low"], intercept["ci_high"]], rel=1e-4)


def test_penalized_bounds_use_the_posterior_covariance(server):
    model = server.train(TABLE, target="y", features="n0,n1", group="none", l2=20, standardize=False)
    matrix = build_design_matrix(TABLE, ["(intercept)", "n0", "n1"])
    scores = matrix @ list(get_coefficients(model).values())
    precision = matrix.T * expit(scores) * expit(-scores) @ matrix + np.diag([0, 20, 20])
    margins = norm.ppf(0.95) * np.sqrt(np.diag(matrix @ np.linalg.solve(precision, matrix.T)))
    assert predict_bounds(server, model, TABLE) == approx(expit([scores - margins, scores + margins]).T, abs=1e-5)


def test_every_input_and_output_format_has_the_same_bounds(server, model):
    table = pl.concat([TABLE] * 120)  # spooled to a file, and longer than one chunk
    expected = np.tile(predict_bounds(server, model, TABLE), (120, 1))
    for row_count in (1, 100):
        assert predict_bounds(server, model, TABLE.head(row_count).to_dicts()) == approx(expected[:row_count])
    for media_type in ("text/csv", "application/vnd.apache.parquet"):
        np.testing.assert_allclose(predict_file(server, model, table, media_type).select(BOUND_KEYS), expected)


@pytest.mark.parametrize("explain", [False, True])
def test_bounds_leave_the_other_fields_unchanged(server, model, explain):
    rows = [{"n0": 1, "n1": 2, "c0": "level1"}, {"n0": None, "n1": 1e200, "c0": "other"}, {"n0": 0, "n1": 0}]
    predictions = server.predict(model, rows, interval=0.95, explain=explain)
    for prediction in predictions:
        assert prediction.pop("probability_low") <= prediction["probability"] <= prediction.pop("probability_high")
    assert predictions == server.predict(model, rows, explain=explain)


def predict_class_bounds(server, model, table, **options):
    predictions = server.predict(model, table, interval=0.9, **options)
    keys = ("probabilities_low", "probabilities_high")
    return np.array([[bound for key in keys for bound in prediction[key].values()] for prediction in predictions])


@pytest.mark.parametrize("options", [{}, {"ordinal": "0,1,2,3"}], ids=["multinomial", "ordinal"])
def test_bounds_of_four_classes_match_the_delta_method(server, options):
    table = make_table(500, 1, class_count=4, level_counts=[3])
    model = server.train(table, target="y", l2=0, reference="c0=level0", validation="none", **options)
    matrix = build_design_matrix(table, ["(intercept)", "n0", "c0=level1", "c0=level2"])
    labels = table["y"].to_numpy()
    reference = OrderedModel(labels, matrix[:, 1:], distr="logit") if options else sm.MNLogit(labels, matrix)
    fit = reference.fit(method="newton", disp=0)

    def compute_log_odds(parameters):
        return logit(reference.predict(parameters.reshape(fit.params.shape, order="F"))[:20]).ravel()

    parameters = fit.params.ravel(order="F")
    gradients = approx_fprime(parameters, compute_log_odds, centered=True)
    margins = norm.ppf(0.95) * np.sqrt(np.vecdot(gradients @ fit.cov_params(), gradients))
    expected = np.hstack([expit(compute_log_odds(parameters) + sign * margins).reshape(20, 4) for sign in (-1, 1)])
    assert predict_class_bounds(server, model, table.head(20), explain=True) == approx(expected, abs=1e-5)
    column_names = [f"interval_{side}_{label}" for side in ("low", "high") for label in range(4)]
    output = predict_file(server, model, table.head(20), "text/csv")
    assert output.select(column_names).to_numpy() == approx(expected, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"ordinal": "0,1,2"}], ids=["multinomial", "ordinal"])
def test_class_bounds_approach_the_unpenalized_ones_and_stay_finite(server, options):
    table = make_table(500, 1, class_count=3, level_counts=[3])
    rows = [{"n0": 0.5, "c0": "level1"}, {"n0": None, "c0": "level2"}, {"n0": 1e200, "c0": "other"}]
    penalized, unpenalized = (
        predict_class_bounds(server, server.train(table, target="y", l2=l2, **options), rows) for l2 in (0.001, 0)
    )
    assert penalized[:2] == approx(unpenalized[:2], abs=1e-3)
    assert (penalized[:, :3] <= penalized[:, 3:]).all()


def test_classes_named_low_and_high_keep_their_columns(server):
    table = TABLE.select("n0", y=pl.col("y").replace_strict({0: "low", 1: "high"}))
    model = server.train(table, target="y", l2=0, validation="none")
    output = predict_file(server, model, table, "text/csv")
    assert output.select("interval_low", "interval_high").to_numpy() == approx(predict_bounds(server, model, table))
    assert (output["probability_low"] + output["probability_high"]).to_numpy() == approx(1)


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [
        ({"l1": 1}, "with l1"),
        ({"solver": "sgd"}, "solver=sgd"),
        ({"group": "g"}, "group="),
        ({"l2": 0, "solver": "gradient", "max_iter": 1}, "optimum"),
    ],
    ids=str,
)
def test_model_without_a_covariance_names_the_cause(server, options, expected_cause):
    model = server.train(TABLE, **{"target": "y", "features": FEATURES, "group": "none"} | options)
    error = assert_error_response(server.post("/predict", TABLE.head(1).to_dicts(), model=model["id"], interval=0.9))
    assert "interval" in error
    assert expected_cause in error


@pytest.mark.parametrize("interval", [0, 1, 95, "wide", True])
def test_level_must_be_between_0_and_1(server, model, interval):
    response = server.post("/predict", TABLE.head(1).to_dicts(), model=model["id"], interval=interval)
    assert "interval" in assert_error_response(response)
