"""terms=auto against EBM, LightGBM and the linear model: test log loss, fit time and prediction throughput."""

import json
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple
from urllib.parse import urlencode

import httpx
import numpy as np
import polars as pl
from sklearn.metrics import log_loss

from benchmarks.http_load import API_KEY, SERVER_CORE_PREFIX, LoadTest
from benchmarks.peer_processes import PeerCaller, start_peer
from benchmarks.reporting import print_comparison_header, print_header, print_row, report_comparison
from benchmarks.terms_tables import DATASETS, SplitPaths, simulate_table, write_real_split, write_simulated_split
from benchmarks.timing import measure_interleaved
from benchmarks.train import upload_file
from tests.server import Server

LARGE_ROW_COUNT = 1_000_000
SERVED_MODEL_ROW_COUNT = 20_000
ROUND_COUNT = 3


class Measurement(NamedTuple):
    seconds: float
    log_loss: float


class TimedModel(NamedTuple):
    seconds: float  # from upload to response
    model: dict


class TableResult(NamedTuple):
    auto: Measurement
    linear: Measurement
    ebm: Measurement
    lightgbm: Measurement
    validated_seconds: float  # of terms=auto with the default validation


def train_model(server: Server, table_path: Path, **options: str) -> TimedModel:
    start_time = time.perf_counter()
    response_body = upload_file(server, f"/train?target=y&{urlencode(options)}", table_path)
    return TimedModel(time.perf_counter() - start_time, json.loads(response_body))


def compute_test_loss(server: Server, model: dict, test_path: Path) -> float:
    """Compute the log loss from predictions with scikit-learn, as for the peers."""
    table = pl.read_csv(test_path, infer_schema=False) if test_path.suffix == ".csv" else pl.read_parquet(test_path)
    class_indices = {str(label): index for index, label in enumerate(model["classes"])}
    labels = [class_indices[str(label)] for label in table["y"]]
    return log_loss(labels, server.predict_probabilities(model, table.drop("y")))


def measure_logitd(server: Server, paths: SplitPaths, terms: str) -> Measurement:
    runs = [train_model(server, paths.train, terms=terms, validation="none") for _ in range(ROUND_COUNT)]
    return Measurement(median(run.seconds for run in runs), compute_test_loss(server, runs[0].model, paths.test))


def benchmark_real_tables(server: Server, call_peer: PeerCaller, temp_directory: Path) -> dict[str, TableResult]:
    loss_columns = ("`terms=auto`", "Linear", "EBM", "Tuned LightGBM")
    print_header("Table", "Shape", "Classes", *loss_columns, "Time", "With validation", "EBM time")
    results = {}
    for dataset in DATASETS:
        paths = write_real_split(dataset, temp_directory)
        auto = measure_logitd(server, paths, "auto")
        linear = measure_logitd(server, paths, "linear")
        validated = train_model(server, paths.train, terms="auto")
        ebm = Measurement(*call_peer("measure_ebm", *paths))
        lightgbm = Measurement(*call_peer("measure_tuned_lightgbm", *paths))
        results[dataset.name] = TableResult(auto, linear, ebm, lightgbm, validated.seconds)
        row_count, column_count = pl.read_csv(paths.train, infer_schema=False).shape
        print_row(
            f"{dataset.package}/{dataset.name}",
            f"{row_count:,} × {column_count - 1}",
            len(validated.model["classes"]),
            *(f"{measurement.log_loss:.4f}" for measurement in (auto, linear, ebm, lightgbm)),
            *(f"{seconds:.2f} s" for seconds in (auto.seconds, validated.seconds, ebm.seconds)),
        )
    return results


def report_ratios(results: Mapping[str, TableResult]) -> None:
    print_header("`terms=auto`", "Geometric mean", "Worst table")
    for peer_name, field in (("EBM", "ebm"), ("tuned LightGBM", "lightgbm"), ("the linear model", "linear")):
        ratios = {name: result.auto.log_loss / getattr(result, field).log_loss for name, result in results.items()}
        worst_name = max(ratios, key=ratios.get)
        worst_text = f"{ratios[worst_name]:.3f} ({worst_name})"
        print_row(f"Log loss relative to {peer_name}", f"{geometric_mean(ratios.values()):.3f}", worst_text)
    speedups_by_description = {
        "`validation=none`": {name: result.ebm.seconds / result.auto.seconds for name, result in results.items()},
        "default validation": {name: result.ebm.seconds / result.validated_seconds for name, result in results.items()},
    }
    for description, speedups in speedups_by_description.items():
        worst_name = min(speedups, key=speedups.get)
        worst_text = f"{speedups[worst_name]:.1f}× ({worst_name})"
        print_row(f"Speedup over EBM, {description}", f"{geometric_mean(speedups.values()):.1f}×", worst_text)


def benchmark_large_table(server: Server, call_peer: PeerCaller, temp_directory: Path) -> None:
    """The peer holds the table in memory. logitd's `training.seconds` includes reading it, but not the upload."""
    paths = write_simulated_split(LARGE_ROW_COUNT, temp_directory)
    runs, peer_results = measure_interleaved(
        partial(train_model, server, paths.train, terms="auto", validation="none"),
        partial(call_peer, "measure_default_lightgbm", *paths),
        round_count=ROUND_COUNT,
    )
    peer_seconds, peer_losses = zip(*peer_results, strict=True)
    loss = compute_test_loss(server, runs[0].model, paths.test)
    workload = f"`terms=auto`, {LARGE_ROW_COUNT:,} × 20, log loss {loss:.4f}"
    peer_name = f"LightGBM's defaults, log loss {peer_losses[0]:.4f}"
    training_seconds = [sum(run.model["training"]["seconds"].values()) for run in runs]
    report_comparison(workload, training_seconds, peer_name, peer_seconds)
    report_comparison("The same, from upload to response", [run.seconds for run in runs], "The same", peer_seconds)


def build_one_row_test(server: Server, model: dict, rows: pl.DataFrame, temp_directory: Path) -> LoadTest:
    """The first of `rows` must score as it does in a file, which the other scorer handles."""
    expected_probability = server.predict(model, rows)[0]["probability"]

    def is_correct(response: httpx.Response) -> bool:
        return np.isclose(response.json()["predictions"][0]["probability"], expected_probability)

    body = {"model": model["id"], "rows": rows.head(1).to_dicts()}
    return LoadTest(temp_directory, f"{server.url}/predict", body, row_count=1, is_correct=is_correct)


def benchmark_prediction(temp_directory: Path) -> None:
    table = simulate_table(SERVED_MODEL_ROW_COUNT, seed=0).with_columns(pl.exclude("y").round(6))
    rows = table.drop("y").head(1000)
    with Server(temp_directory / "serving", prefix=SERVER_CORE_PREFIX, api_key=API_KEY) as server:
        models = [server.train(table, target="y", terms=terms, validation="none") for terms in ("auto", "linear")]
        load_tests = [build_one_row_test(server, model, rows, temp_directory) for model in models]
        auto_samples, linear_samples = measure_interleaved(
            *(load_test.measure_throughput for load_test in load_tests), pause_seconds=0.3
        )
    workload = "/predict, 1 row of 20 features, `terms=auto`"
    report_comparison(workload, auto_samples, "The linear model", linear_samples, unit="rows/s")


def run_benchmarks(temp_directory: Path) -> None:
    with start_peer("boosting", "boosting") as call_peer, Server(temp_directory) as server:
        call_peer("start_ebm_workers")
        results = benchmark_real_tables(server, call_peer, temp_directory)
        print()
        report_ratios(results)
        print()
        print_comparison_header()
        benchmark_large_table(server, call_peer, temp_directory)
    benchmark_prediction(temp_directory)
