"""Out-of-time validation, compared with an explicit split, and the warning `time_drift`."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit

from tests.server import Server, assert_error_response
from tests.tables import get_coefficients, get_validation_metrics, get_warnings

METRICS = ("rows", "auc", "log_loss", "accuracy")
DATE = pl.lit(datetime(2015, 1, 1)) + pl.duration(days="t")


def make_series(row_count, seed=0, late_slope=1.5, late_shift=0.0, trend=0.0):
    """Return shuffled rows with the times 0, 1, ... in `t`. The `late_` parameters apply to the latest fifth."""
    random = np.random.default_rng(seed)
    times = random.permutation(row_count)
    x, z = random.standard_normal((2, row_count))
    scores = np.where(times < 0.8 * row_count, 1.5 * x, late_slope * x + late_shift) + trend * (times / row_count - 0.5)
    return pl.DataFrame({"x": x, "z": z, "t": times, "y": random.binomial(1, expit(scores))})


def select_metrics(metrics):
    return [metrics[name] for name in METRICS]


TABLE = make_series(600, late_slope=0.3)


@pytest.mark.parametrize(
    "time",
    [
        pl.col("t"),
        pl.col("t") / 7 - 20,
        pl.format("{}-{}", 1970 + pl.col("t") // 12, 1 + pl.col("t") % 12),
        pl.format("{}Q{}", 1870 + pl.col("t") // 4, 1 + pl.col("t") % 4),
        DATE.dt.date(),
        DATE.dt.strftime("%d/%m/%Y"),
        pl.lit(datetime(2015, 1, 1)) + pl.duration(seconds="t"),
    ],
    ids=["integers", "fractions", "months", "quarters", "dates", "day_first", "timestamps"],
)
def test_validation_matches_explicit_split(server, time):
    table = TABLE.with_columns(when=time)
    options = {"target": "y", "time": "WHEN", "ignore": "t"}
    model = server.train(table, **options)
    earlier_model = server.train(table.filter(pl.col("t") < 480), **options)
    expected = server.evaluate(earlier_model, table.filter(pl.col("t") >= 480).drop("when"))
    assert (model["validation"]["method"], model["validation"]["time"]) == ("out-of-time", "when")
    assert select_metrics(model["validation"]) == approx(select_metrics(expected), rel=1e-4)
    assert [feature["name"] for feature in model["features"]] == ["x", "z"]
    assert model["training"]["rows"] == 600


def test_tied_times_are_not_split(server):
    table = TABLE.with_columns(t=2020 + pl.col("t") // 150)
    assert server.train(table, target="y", time="t")["validation"]["rows"] == 150
    two_periods = TABLE.with_columns(t=(pl.col("t") >= 100).cast(int))
    assert server.train(two_periods, target="y", time="t")["validation"]["rows"] == 500


def test_penalty_is_tuned_on_latest_rows(server):
    table = make_series(1000, late_slope=0)
    random_l2 = server.train(table, target="y", ignore="t")["training"]["l2"]
    assert server.train(table, target="y", time="t", validation="none")["training"]["l2"] > 20 * random_l2


@pytest.mark.parametrize("options", [{"terms": "auto"}, {"group": "subject"}, {"firth": True}], ids=str)
def test_latest_labels_do_not_affect_the_validation_fit(server, options):
    table = TABLE.with_columns(subject=pl.col("t") % 50)
    options = {"target": "y", "time": "t", "ignore": "subject"} | options
    flipped = table.with_columns(y=pl.when(pl.col("t") < 480).then("y").otherwise(1 - pl.col("y")))
    aucs = [server.train(rows, **options)["validation"]["auc"] for rows in (table, flipped)]
    assert sum(aucs) == approx(1, abs=1e-3)


def test_trials_are_held_out_by_input_row(server):
    table = TABLE.with_columns(n=1 + pl.col("t") // 300)
    model = server.train(table, target="y", time="t", trials="n", l2=1)
    earlier_model = server.train(table.filter(pl.col("t") < 480), target="y", ignore="t", trials="n", l2=1)
    expected = server.evaluate(earlier_model, table.filter(pl.col("t") >= 480))
    assert select_metrics(model["validation"]) == approx(select_metrics(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("columns", "options", "expected_parts"),
    [
        ({"t": pl.when(pl.int_range(600) != 6).then("t")}, {}, ["'t'", "row 7", "missing=drop"]),
        ({"t": 2024}, {}, ["'t'", "same value"]),
        ({"t": pl.format("wave {}", pl.col("t") % 3)}, {}, ["'t'", "row 1", "time"]),
        ({"y": pl.when(pl.col("t") < 550).then("y").otherwise(2)}, {}, ["'2'", "time=", "validation=none"]),
        ({}, {"validation": 5}, ["time", "validation=5"]),
        ({}, {"features": "x,t"}, ["time", "features"]),
    ],
    ids=["missing", "constant", "text", "late_class", "fold_count", "feature"],
)
def test_unusable_time_is_rejected(server, columns, options, expected_parts):
    error = assert_error_response(server.post("/train", TABLE.with_columns(**columns), target="y", time="t", **options))
    assert all(part in error for part in expected_parts)


def test_missing_drop_removes_rows_without_time(server):
    table = TABLE.with_columns(t=pl.when(pl.col("t") >= 100).then("t"))
    model = server.train(table, target="y", time="t", missing="drop")
    assert (model["training"]["dropped_rows"], model["validation"]["rows"]) == (100, 100)


def test_update_needs_no_time(server):
    model = server.update(server.train(TABLE, target="y", time="t"), make_series(100, seed=1).drop("t"))
    assert (model["validation"]["method"], model["training"]["rows"]) == ("progressive", 700)


def test_streamed_source_matches_upload(server, tmp_path):
    (tmp_path / "series").mkdir()
    for index, partition in enumerate(TABLE.sort("t", descending=True).iter_slices(100)):
        partition.write_parquet(tmp_path / "series" / f"{index}.parquet")
    with Server(tmp_path, data_roots=tmp_path / "series", table_memory_mb=0.001) as streaming_server:
        model = streaming_server.train(None, source="*.parquet", target="y", time="t")
    expected = server.train(TABLE, target="y", time="t")
    assert model["training"]["passes"]
    assert get_coefficients(model) == approx(get_coefficients(expected), abs=1e-5)
    assert get_validation_metrics(model) == approx(get_validation_metrics(expected), abs=1e-5)


@pytest.mark.parametrize("drift", [{"late_slope": 0}, {"late_slope": -1.5}, {"late_shift": 2.5}], ids=str)
def test_drift_gets_a_warning_that_names_time(server, drift):
    table = make_series(2000, **drift).with_columns(t=DATE)
    warnings = server.train(table, target="y")["warnings"]
    (message,) = [warning["message"] for warning in warnings if warning["code"] == "time_drift"]
    assert "time=t" in message
    assert ("time_drift", "t") not in get_warnings(server.train(table, target="y", time="t"))


@pytest.mark.parametrize("trend", [0, 6, -6])
def test_stable_relationship_gets_no_drift_warning(server, trend):
    for seed in range(4):
        table = make_series(400 * 3**seed, seed, trend=trend).with_columns(t=DATE)
        assert ("time_drift", "t") not in get_warnings(server.train(table, target="y", validation="none"))
