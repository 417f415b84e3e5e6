"""Baselines, ranking metrics and segments equal those of scikit-learn, SciPy and statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from logitd.stats.calibration import compute_calibration_bins, compute_calibration_slope
from logitd.stats.metrics import ScoreDistribution, align_folds
from logitd.stats.ranking import RankedScores
from tests.server import assert_error_response

RANKING_METRICS = ("auc", "auc_low", "auc_high", "ks", "average_precision", "calibration_slope")


def generate_table(row_count=600):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count).round(1)  # rounding makes ties
    return pl.DataFrame({"x": x, "y": (rng.random(row_count) < expit(x - 1)).astype(int)})


def build_points(probabilities, labels):
    return np.array([probabilities, labels, 1 - labels], float)


def compute_placements(probabilities, labels, weights):
    """Return each row's deviation from the AUC, from all pairs of a positive and a negative row."""
    wins = (np.sign(probabilities[labels == 1, None] - probabilities[labels == 0]) + 1) / 2
    placements = np.empty(len(labels))
    placements[labels == 1] = np.average(wins, axis=1, weights=weights[labels == 0])
    placements[labels == 0] = np.average(wins, axis=0, weights=weights[labels == 1])
    return placements - metrics.roc_auc_score(labels, probabilities, sample_weight=weights)


def get_auc_margin(result):
    return (result["auc_high"] - result["auc_low"]) / 2


@pytest.mark.parametrize("weight_type", ["frequency", "sampling"])
def test_weighted_metrics_match_reference_libraries(server, weight_type):
    table = generate_table()
    weights = np.random.default_rng(1).integers(1, 5, len(table))
    table = table.with_columns(w=weights)
    model = server.train(table, target="y", weight="w", weight_type=weight_type)
    result = server.evaluate(model, table)
    probabilities = np.array(server.predict_probabilities(model, table))[:, 1]
    labels = table["y"].to_numpy()
    repeated = probabilities.repeat(weights)
    is_positive = labels.repeat(weights) == 1
    rate = is_positive.mean()
    regression = sm.Logit(is_positive, sm.add_constant(logit(repeated))).fit(disp=0)
    assert result["ks"] == approx(stats.ks_2samp(repeated[is_positive], repeated[~is_positive]).statistic)
    assert result["average_precision"] == approx(metrics.average_precision_score(is_positive, repeated))
    assert result["calibration_slope"] == approx(regression.params[1])
    expected_loss = metrics.log_loss(is_positive, np.full(len(repeated), rate))
    assert result["baseline"] == approx({"accuracy": 1 - rate, "log_loss": expected_loss})
    assert model["validation"]["baseline"] == approx(result["baseline"])

    placements = compute_placements(probabilities, labels, weights)
    if weight_type == "frequency":
        variance = sum(stats.sem(placements.repeat(weights)[mask]) ** 2 for mask in (is_positive, ~is_positive))
    else:
        masks = (labels == 1, labels == 0)
        fits = [sm.WLS(placements[mask], np.ones(mask.sum()), weights[mask]).fit(cov_type="HC1") for mask in masks]
        variance = sum(fit.bse[0] ** 2 for fit in fits)
    assert get_auc_margin(result) == approx(stats.norm.ppf(0.975) * variance**0.5, rel=1e-3)
    assert get_auc_margin(model["validation"]) == approx(get_auc_margin(result), rel=0.05)


def test_trials_equal_repeated_rows(server):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    table = pl.DataFrame({"x": x, "y": rng.binomial(8, expit(x)), "n": 8})
    model = server.train(table, target="y", trials="n")
    single_trials = [{"x": x, "y": int(index < y), "n": 1} for x, y, _ in table.rows() for index in range(8)]
    result = server.evaluate(model, table, by="n")
    expected = server.evaluate(model, single_trials)
    assert [result[name] for name in RANKING_METRICS] == approx([expected[name] for name in RANKING_METRICS])
    assert result["lift"] == [approx(decile) for decile in expected["lift"]]
    assert result["segments"][0]["rows"] == 150


def test_copies_within_groups_do_not_narrow_auc_interval(server):
    table = generate_table(300).with_row_index("subject")
    copies = pl.concat([table] * 6)
    model = server.train(copies, target="y", group="subject")
    expected = get_auc_margin(server.evaluate(model, table.drop("subject")))
    assert get_auc_margin(server.evaluate(model, copies)) == approx(expected, rel=0.01)
    assert get_auc_margin(model["validation"]) == approx(expected, rel=0.05)


def test_binning_keeps_slope_and_clustered_interval():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=12_000)
    labels = (rng.random(len(log_odds)) < expit(log_odds / 2)).astype(int)
    points = build_points(expit(log_odds), labels)
    points = np.vstack([points, points[1:], np.arange(len(labels))])
    exact = RankedScores(points)
    binned = (ScoreDistribution([points], 1000) + ScoreDistribution([points], 1000)).ranked
    expected_slope = sm.Logit(labels, sm.add_constant(log_odds)).fit(disp=0).params[1]
    assert compute_calibration_slope(exact) == approx(expected_slope, rel=1e-5)
    assert compute_calibration_slope(binned) == approx(expected_slope, rel=1e-3)
    assert binned.compute_auc_margin() == approx(exact.compute_auc_margin(), rel=0.15)


def test_tied_rows_share_deciles_in_any_order():
    labels = np.repeat([1, 0, 1, 0], [20, 5, 15, 60])
    deciles = RankedScores(build_points(np.repeat([0.8, 0.2], [25, 75]), labels)).compute_deciles(100)
    assert [decile.rate for decile in deciles] == approx([0.8, 0.8, 0.5] + [0.2] * 7)
    assert deciles[0] == approx((10, 0.8, 0.8 / 0.35, 8 / 35))


def test_folds_that_differ_only_in_intercept_rank_no_row_higher():
    folds = []
    for positive_count in (1, 2, 5):
        labels = (np.arange(10) < positive_count).astype(int)
        folds.append(ScoreDistribution([build_points(np.full(10, (8 - positive_count) / 20), labels)], 100))
    assert (folds[0] + folds[1] + folds[2]).ranked.auc < 0.3
    assert align_folds(folds).ranked.auc == 0.5


def test_calibration_bins_have_enough_rows_and_wilson_intervals():
    table = generate_table(200)
    bins = compute_calibration_bins(RankedScores(build_points(expit(table["x"].to_numpy()), table["y"].to_numpy())))
    assert len(bins) > 3
    assert sum(item.rows for item in bins) == 200
    for item in bins:
        assert item.rows >= 30
        assert (item.low, item.high) == approx(
            proportion_confint(item.observed * item.rows, item.rows, method="wilson")
        )


def test_segments_equal_evaluations_of_their_rows(server):
    table = generate_table()
    model = server.train(table, target="y")
    table = table.with_columns(region=pl.Series(["North", "north", "South", "", "NA", "North"] * 100))
    segments = server.evaluate(model, table, by="region")["segments"]
    assert [(item["value"], item["rows"]) for item in segments] == [("North", 300), (None, 200), ("South", 100)]
    expected = server.evaluate(model, table.filter(region="South"))
    assert all(value == expected[name] for name, value in segments[2].items() if name != "value")
    one_class = server.evaluate(model, table, by="y")["segments"][0]
    assert [one_class[name] for name in RANKING_METRICS] == [None] * len(RANKING_METRICS)


@pytest.mark.parametrize("by, expected_code", [("index", "too_many_segments"), ("absent", "unknown_column")])
def test_unusable_segment_column_is_rejected(server, by, expected_code):
    model = server.train(generate_table(), target="y")
    response = server.post(f"/models/{model['id']}/evaluate", generate_table().with_row_index(), by=by)
    assert assert_error_response(response).startswith(expected_code)
