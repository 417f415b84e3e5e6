"""terms=binned: bins, points and their exports."""

import io
import math
from itertools import combinations, pairwise

import numpy as np
import onnxruntime
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit, logit

from logitd.training.binning.edges import choose_edges, find_roundest_number
from logitd.training.binning.merging import BIN_COST, merge_bins
from tests.databases import open_database
from tests.server import assert_error_response, assert_json_response

OPTIONS = {"target": "y", "terms": "binned", "validation": "none"}
SCALE = {"pdo": 40, "base_score": 500, "base_odds": 20}
COLUMN_TYPES = {"age": "DOUBLE PRECISION", "balance": "DOUBLE PRECISION", "city": "TEXT", "plan": "TEXT"}


def make_loans(row_count=4000, seed=0):
    """`balance` has both signs and many missing values, and `plan` too few missing values for a level."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 80, row_count)
    balance = random.normal(0, 0.5, row_count).round(4)
    is_missing = random.random(row_count) < 0.1
    city = random.integers(0, 25, row_count)
    plan = random.integers(0, 3, row_count)
    log_odds = -1.5 + ((age - 50) / 20) ** 2 + np.where(is_missing, 1.5, -balance) + np.sin(city) - 0.5 * plan
    return pl.DataFrame(
        {
            "age": age,
            "balance": pl.Series(np.where(is_missing, np.nan, balance), nan_to_null=True),
            "city": [f"city{code}" for code in city],
            "plan": [None] * 3 + [f"plan{code}" for code in plan[3:]],
            "y": random.binomial(1, expit(log_odds)),
        }
    )


LOANS = make_loans()


@pytest.fixture(scope="module")
def model(server):
    return server.train(LOANS, **OPTIONS, **SCALE)


def request_export(server, model, export_format, **options):
    return server.http.get(f"/models/{model['id']}/export", params={"format": export_format, **options})


def get_scorecard(server, model):
    return assert_json_response(request_export(server, model, "scorecard"))


def get_bins(server, model):
    return {feature["name"]: feature["bins"] for feature in get_scorecard(server, model)["features"]}


def find_bin(bins, value):
    """Apply the documented rules. Return None for a value that is in no bin."""
    if value is None:
        value = 0 if "low" in bins[-1] else "(missing)"
    for entry in bins:
        if "levels" in entry:
            if value in entry["levels"]:
                return entry
        elif (entry["low"] is None or entry["low"] <= value) and (entry["high"] is None or value < entry["high"]):
            return entry
    return None


def compute_expected_points(scorecard, rows):
    def compute_row_points(row):
        bins = [find_bin(feature["bins"], row[feature["name"]]) for feature in scorecard["features"]]
        return scorecard["base_points"] + sum(entry["points"] for entry in bins if entry)

    return list(map(compute_row_points, rows))


def list_boundary_rows(scorecard):
    """Return rows on and just below each edge, and with zeros, missing values and unseen levels."""
    rows = LOANS.drop("y").head(40).to_dicts()
    for feature in scorecard["features"]:
        edges = [entry["low"] for entry in feature["bins"] if entry.get("low") is not None]
        values = [0, 1e-9, -1e6, 1e6, *edges, *(edge - 1e-9 for edge in edges)]
        if COLUMN_TYPES[feature["name"]] == "TEXT":
            values = ["unseen"]
        rows += [rows[5] | {feature["name"]: value} for value in [None, *values]]
    return rows


def assert_counts_match(bins_by_feature, table):
    weights = table["w"].to_numpy() if "w" in table.columns else np.ones(len(table))
    labels = table["y"].to_numpy()
    for name, bins in bins_by_feature.items():
        row_bins = [find_bin(bins, value) for value in table[name]]
        assert sum(entry["rows"] for entry in bins) == len(table)
        for entry in bins:
            row_mask = np.array([row_bin is entry for row_bin in row_bins])
            rate = np.average(labels[row_mask], weights=weights[row_mask])
            assert (entry["rows"], entry["rate"]) == (row_mask.sum(), approx(rate))
            assert entry["woe"] == approx(logit(np.average(labels, weights=weights)) - logit(rate))


def test_bins_are_few_round_and_large(server, model):
    bins = get_bins(server, model)
    assert {effect["kind"] for effect in model["effects"]} == {"bins"}
    assert all(3 <= len(feature_bins) <= 10 for feature_bins in bins.values())
    assert min(entry["rows"] for feature_bins in bins.values() for entry in feature_bins) >= 0.02 * len(LOANS)
    assert bins["balance"][0]["levels"] == [0]
    assert all(entry["low"] == round(entry["low"], 2) for entry in bins["balance"][2:])
    assert all(entry["low"] % 1 == 0 for entry in bins["age"][1:])
    assert_counts_match(bins, LOANS)


def test_information_value_sums_over_bins(server, model):
    positive_count = LOANS["y"].sum()
    for feature in get_scorecard(server, model)["features"]:
        rows, rates = np.array([(entry["rows"], entry["rate"]) for entry in feature["bins"]]).T
        positives = rows * rates / positive_count
        negatives = rows * (1 - rates) / (len(LOANS) - positive_count)
        assert feature["information_value"] == approx((negatives - positives) @ np.log(negatives / positives))


def test_points_are_the_sum_of_bins_on_every_path(server, model):
    scorecard = get_scorecard(server, model)
    rows = list_boundary_rows(scorecard)
    expected_points = compute_expected_points(scorecard, rows)
    predictions = server.predict(model, rows, explain=True, interval=0.9)
    assert [prediction["points"] for prediction in predictions] == expected_points
    assert {type(prediction["points"]) for prediction in predictions} == {int}
    assert [server.predict(model, [row])[0]["points"] for row in rows] == expected_points
    table = pl.DataFrame(rows, infer_schema_length=None)
    response = server.post("/predict", table, {"Accept": "text/csv"}, model=model["id"])
    assert pl.read_csv(io.BytesIO(response.content))["points"].to_list() == expected_points
    log_odds = logit([prediction["probability"] for prediction in predictions])
    assert expected_points == approx(500 - 40 * (log_odds + math.log(20)) / math.log(2), abs=2.5)
    explanations = [prediction["explanation"] for prediction in predictions]
    assert [item["baseline"] + sum(item["contributions"].values()) for item in explanations] == approx(log_odds)


def test_ranked_rows_keep_their_points(server, model):
    rows = LOANS.drop("y").head(50).to_dicts()
    points = compute_expected_points(get_scorecard(server, model), rows)
    ranked = server.predict(model, rows, top=5, reasons=2)
    probabilities = [prediction["probability"] for prediction in server.predict(model, rows)]
    assert [prediction["points"] for prediction in ranked] == [
        points[probabilities.index(prediction["probability"])] for prediction in ranked
    ]


@pytest.mark.parametrize("database_name", ["sqlite", "duckdb", "postgresql", "mysql"])
def test_sql_gives_the_same_points(server, model, database_name):
    scorecard = get_scorecard(server, model)
    rows = list_boundary_rows(scorecard)
    with open_database(database_name) as database:
        database.create_input(COLUMN_TYPES, [tuple(row.values()) for row in rows])
        results = database.execute(request_export(server, model, "sql", dialect=database_name).text).fetchall()
    assert [result[-1] for result in results] == compute_expected_points(scorecard, rows)
    assert {type(result[-1]) for result in results} == {int}
    assert np.array([result[-3:-1] for result in results]) == approx(
        np.array(server.predict_probabilities(model, rows))
    )


@pytest.mark.parametrize("options", [{}, {"monotone": "balance=increasing", "zero_indicator": False}], ids=str)
def test_onnx_gives_the_same_probabilities(server, options):
    """The wrong direction leaves `balance` with a single bin."""
    model = server.train(LOANS.drop_nulls("balance") if options else LOANS, **OPTIONS, **options)
    rows = list_boundary_rows(get_scorecard(server, model))
    inputs = {name: np.array([[row[name]] for row in rows], float) for name in ("age", "balance")}
    inputs |= {name: np.array([[row[name] or ""] for row in rows], object) for name in ("city", "plan")}
    session = onnxruntime.InferenceSession(request_export(server, model, "onnx").content)
    assert session.run(["probabilities"], inputs)[0] == approx(np.array(server.predict_probabilities(model, rows)))


@pytest.mark.parametrize("missing", ["zero", "mean"])
def test_missing_and_unseen_points_are_those_of_predictions(server, missing):
    rare_cities = LOANS.head(30).with_columns(city=pl.format("rare{}", pl.int_range(30)))
    model = server.train(pl.concat([LOANS, rare_cities]), **OPTIONS, missing=missing)
    scorecard = get_scorecard(server, model)
    for key, value in (("missing_points", None), ("unseen_points", "unseen")):
        features = {feature["name"]: feature for feature in scorecard["features"]}
        row = {name: value if key in feature else None for name, feature in features.items()}
        points = sum(feature.get(key, feature["missing_points"]) for feature in features.values())
        assert server.predict(model, [row])[0]["points"] == scorecard["base_points"] + points


def test_monotone_points_hold_after_an_update(server):
    model = server.train(LOANS, **OPTIONS, monotone="age=increasing,balance=decreasing")
    updated_model = server.update(model, make_loans(seed=1).with_columns(-pl.col("balance")))
    for bins in (get_bins(server, model), get_bins(server, updated_model)):
        age_points = [entry["points"] for entry in bins["age"]]
        zero_points, *balance_points = (entry["points"] for entry in bins["balance"])
        assert age_points == sorted(age_points, reverse=True) and len(set(age_points)) > 2
        assert balance_points == sorted(balance_points)
        assert zero_points < balance_points[0]


def test_update_keeps_edges_and_adds_rows_and_levels(server, model):
    new_rows = make_loans(1000, seed=2).with_columns(pl.col("city").replace({"city3": "new", "city4": None}))
    updated_model = server.update(model, new_rows)
    scorecard = get_scorecard(server, updated_model)
    bins = get_bins(server, updated_model)
    assert [entry["low"] for entry in bins["age"]] == [entry["low"] for entry in get_bins(server, model)["age"]]
    assert_counts_match(bins, pl.concat([LOANS, new_rows]))
    rows = list_boundary_rows(scorecard) + new_rows.drop("y").head(100).to_dicts()
    assert [item["points"] for item in server.predict(updated_model, rows)] == compute_expected_points(scorecard, rows)


def test_frequency_weights_equal_repeated_rows(server):
    table = LOANS.drop_nulls("plan").with_columns(w=pl.when(pl.col("age") < 30).then(4).otherwise(1))
    repeated_table = table[np.repeat(np.arange(len(table)), table["w"])].drop("w")
    bins = get_bins(server, server.train(table, **OPTIONS, weight="w", weight_type="frequency"))
    assert_counts_match(bins, table)
    for name, expected_bins in get_bins(server, server.train(repeated_table, **OPTIONS)).items():
        assert [entry.get("low") for entry in bins[name]] == [entry.get("low") for entry in expected_bins]
        assert [entry["points"] for entry in bins[name]] == approx([entry["points"] for entry in expected_bins], abs=1)


def test_validation_learns_bins_in_each_fold(server):
    """Bins that had seen the held-out labels would merge these random levels into a predictive order."""
    random = np.random.default_rng(0)
    columns = {f"c{index}": [f"v{code}" for code in random.integers(0, 40, 600)] for index in range(8)}
    model = server.train(pl.DataFrame(columns | {"y": random.integers(0, 2, 600)}), target="y", terms="binned", l2=1)
    assert model["validation"]["auc"] < 0.56


def test_date_edges_are_iso_dates(server):
    days = np.random.default_rng(0).integers(15_000, 19_000, 3000)
    table = pl.DataFrame({"day": days.astype("datetime64[D]"), "y": (days + days % 7 * 200 > 17_500).astype(int)})
    model = server.train(table, **OPTIONS)
    scorecard = get_scorecard(server, model)
    rows = [{"day": entry["low"]} for entry in scorecard["features"][0]["bins"][1:]]
    assert rows and all(row["day"].endswith("-01") for row in rows)
    assert [item["points"] for item in server.predict(model, rows)] == compute_expected_points(scorecard, rows)


@pytest.mark.parametrize("name", ["age", "balance", "city"])
def test_effect_has_one_value_for_each_bin(server, model, name):
    effect = assert_json_response(server.http.get(f"/models/{model['id']}/effects/{name}"))
    bins = get_bins(server, model)[name]
    expected_points = [find_bin(bins, value)["points"] for value in effect["values"]]
    assert -40 / math.log(2) * np.array(effect["log_odds"]) == approx(expected_points, abs=0.5)
    assert server.http.get(f"/models/{model['id']}/plots/effect.svg", params={"x": name}).status_code == 200


def test_json_export_round_trips_and_rejects_inconsistent_counts(server, model):
    document = request_export(server, model, "json").json()
    imported_model = assert_json_response(server.http.post("/models", json=document), 201)
    assert get_bins(server, imported_model) == get_bins(server, model)
    document["logitd_model"]["scorecard"]["row_counts"].pop()
    assert "scorecard" in assert_error_response(server.http.post("/models", json=document))


@pytest.mark.parametrize(
    "options",
    [{"l2": 0}, {"firth": True}, {"l1": 1}, {"splines": "age"}, {"interactions": "age:city"}, {"offset": "age"}],
    ids=str,
)
def test_conflict_names_both_options(server, options):
    detail = assert_error_response(server.post("/train", LOANS, **OPTIONS, **options))
    assert "terms=binned" in detail and next(iter(options)) in detail


def test_scorecards_require_two_classes_and_bins(server):
    assert "two classes" in assert_error_response(server.post("/train", LOANS, **OPTIONS | {"target": "plan"}))
    assert "terms=binned" in assert_error_response(server.post("/train", LOANS, target="y", pdo=10))
    linear_model = server.train(LOANS, target="y")
    assert "terms=binned" in assert_error_response(request_export(server, linear_model, "scorecard"))
    assert "points" not in server.predict(linear_model, LOANS.head(1))[0]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0.27, 0.34, 0.3), (-3, 7, 0), (0, 114, 100), (-1260, -1220, -1250), (41, 42, 42), (1e-300, 3e-300, 2e-300)],
)
def test_roundest_number(low, high, expected):
    assert find_roundest_number(low, high) == expected


@pytest.mark.parametrize("scale", [1e-300, 1, 1e290])
def test_candidate_edges_leave_no_bin_empty(scale):
    values = np.r_[np.zeros(5000), np.random.default_rng(0).lognormal(size=500)] * scale
    edges = choose_edges(values, np.ones(len(values)), 20, is_date=False)
    assert len(edges) >= 17
    assert np.bincount(edges.searchsorted(values, side="right"), minlength=len(edges) + 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_merging_matches_exhaustive_search(seed):
    coefficients, curvatures, sizes = np.random.default_rng(seed).uniform(0.1, 3, (3, 10))

    def compute_cost(starts):
        cost = 0
        for start, stop in pairwise([0, *starts, 10]):
            errors = coefficients[start:stop] - np.average(coefficients[start:stop], weights=curvatures[start:stop])
            cost += BIN_COST + curvatures[start:stop] @ errors**2 / 2 if sizes[start:stop].sum() >= 3 else math.inf
        return cost

    expected = min((starts for count in range(4) for starts in combinations(range(1, 10), count)), key=compute_cost)
    assert tuple(np.flatnonzero(np.diff(merge_bins(coefficients, curvatures, sizes, 3, 4))) + 1) == expected


def test_large_scorecard_is_validated_on_a_holdout(server):
    validation = server.train(make_loans(90_000), target="y", terms="binned")["validation"]
    assert validation["method"] == "holdout"
    assert validation["rows"] == approx(18_000, abs=5)
