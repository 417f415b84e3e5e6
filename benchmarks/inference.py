"""Clustered errors, term tests and marginal effects against statsmodels, and what term tests add to an l2=0 fit."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import polars as pl
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

from benchmarks.reporting import format_samples, print_comparison_header, print_header, print_row, report_comparison
from benchmarks.timing import measure_interleaved, time_call
from logitd.model.responses import ModelResponse, describe_model
from logitd.options import TrainOptions
from logitd.settings import Settings
from logitd.sources.loading import open_upload
from logitd.tables.table import Table
from logitd.training.train import train_model
from tests.tables import make_table

ROW_COUNT = 1_000_000
FEATURE_COUNT = 50
CLUSTER_COUNT = 500_000
BATCH_ROWS = 250_000
MIN_SPEEDUP = 10
MARGINAL_ROW_COUNT = 20_000  # get_margeff stores rows times parameters squared, which is 21 GB for all rows


def train_in_process(table: pl.DataFrame, settings: Settings, temp_directory: Path, **options: str) -> ModelResponse:
    """Run everything that /train with l2=0 does between parsing and storing."""

    def read_batches() -> Iterator[Table]:
        return Table(table, has_column_names=True, detected_format={"format": "parquet"}).iter_slices(BATCH_ROWS)

    with threadpool_limits(1):  # as in a worker
        tables, metadata, _ = open_upload(read_batches, settings, temp_directory, on_pass=lambda: None)
        result = train_model(tables, metadata, TrainOptions(target="y", l2=0, **options))
    return describe_model(result.model, is_live=False)


def compare_with_statsmodels(table: pl.DataFrame, temp_directory: Path) -> None:
    """The rows of each cluster are scattered, which is the slowest order for logitd. The slow peer runs once."""
    groups = np.random.default_rng(0).permutation(len(table)) % CLUSTER_COUNT
    train = partial(
        train_in_process, table.with_columns(site=groups), Settings(), temp_directory, group="site", validation="none"
    )
    (logitd_seconds,) = measure_interleaved(partial(time_call, train), round_count=3)
    model = train()

    design = sm.add_constant(table.drop("y").to_numpy())
    start_time = time.perf_counter()
    fit = sm.Logit(table["y"].to_numpy(), design).fit(disp=0, cov_type="cluster", cov_kwds={"groups": groups})
    statistics = [fit.wald_test(contrast, scalar=True).statistic for contrast in np.eye(design.shape[1])[1:]]
    test_seconds = time.perf_counter() - start_time
    sample_fit = sm.Logit(fit.model.endog[:MARGINAL_ROW_COUNT], design[:MARGINAL_ROW_COUNT]).fit(disp=0)
    marginal_seconds = time_call(sample_fit.get_margeff) * len(table) / MARGINAL_ROW_COUNT
    probabilities = fit.predict()
    marginal_effects = fit.params[1:] * (probabilities * (1 - probabilities)).mean()

    statistic_by_name = {effect["name"]: effect["statistic"] for effect in model.effects}
    assert_close = partial(np.testing.assert_allclose, rtol=1e-3)
    assert_close([entry["std_error"] for entry in model.coefficients], fit.bse)
    assert_close([statistic_by_name[name] for name in table.drop("y").columns], statistics)
    assert_close([entry["effect"] for entry in model.marginal_effects], marginal_effects)
    workload = f"{len(table):,} × {FEATURE_COUNT}, {CLUSTER_COUNT:,} clusters"
    print_comparison_header()
    peer_name = f"statsmodels, its marginal effects extrapolated from {MARGINAL_ROW_COUNT:,} rows"
    report_comparison(workload, logitd_seconds, peer_name, [test_seconds + marginal_seconds], target=MIN_SPEEDUP)
    report_comparison(workload, logitd_seconds, "statsmodels without marginal effects", [test_seconds])


def measure_term_tests(
    workload: str, table: pl.DataFrame, settings: Settings, temp_directory: Path, **options: str
) -> None:
    time_training = partial(time_call, partial(train_in_process, table, settings, temp_directory, **options))

    def time_without_tests() -> float:
        with patch("logitd.training.inference.run_term_tests", return_value={}):
            return time_training()

    seconds, baseline_seconds = measure_interleaved(time_training, time_without_tests, round_count=3)
    ratio = median(seconds) / median(baseline_seconds)
    print_row(workload, format_samples(seconds), format_samples(baseline_seconds), f"{ratio:.2f}", "2")


def run_benchmarks(temp_directory: Path) -> None:
    tall_table = make_table(ROW_COUNT, FEATURE_COUNT)
    compare_with_statsmodels(tall_table, temp_directory)
    print()
    print_header("l2=0", "With likelihood-ratio tests", "Without", "Time ratio", "Limit")
    for table in (make_table(400, 5, level_counts=[4]), make_table(5000, 300), tall_table):
        measure_term_tests(f"{table.height:,} × {table.width - 1}", table, Settings(), temp_directory)
    ordinal_table = make_table(ROW_COUNT, FEATURE_COUNT, class_count=4)
    workload = f"{ROW_COUNT:,} × {FEATURE_COUNT}, ordinal"
    measure_term_tests(workload, ordinal_table, Settings(), temp_directory, ordinal="0,1,2,3")
    streamed_table = tall_table.head(BATCH_ROWS)
    workload = f"{BATCH_ROWS:,} × {FEATURE_COUNT}, streamed"
    measure_term_tests(workload, streamed_table, Settings(table_memory_mb=1), temp_directory)
