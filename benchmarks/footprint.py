"""Startup time, memory, growth with table size and model count, and prediction latency during large requests."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.http_load import LoadTest
from benchmarks.reporting import format_samples, print_header, print_row
from benchmarks.timing import measure_interleaved, time_call
from benchmarks.train import upload_file, write_random_csv
from logitd.store.models import generate_model_id
from tests.server import Server
from tests.tables import STUDY_CSV

MODEL_COUNT = 10_000
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.05


def measure_serving_memory_mb(server: Server) -> float:
    """Return the resident set size of the serving process alone."""
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


def measure_total_memory_mb(server: Server) -> float:
    """Return the proportional set size of the server's process tree, which counts shared pages only once."""
    root_process = psutil.Process(server.process.pid)
    total_bytes = 0
    for process in [root_process, *root_process.children(recursive=True)]:
        with suppress(psutil.Error):  # a worker process may have exited
            total_bytes += process.memory_full_info().pss
    return total_bytes / 1e6


def measure_peak_memory_mb(server: Server, send_request: Callable[[], object]) -> float:
    peak_mb = 0.0
    with ThreadPoolExecutor(1) as executor:
        request_future = executor.submit(send_request)
        while not request_future.done():
            wait([request_future], timeout=MEMORY_SAMPLE_INTERVAL_SECONDS)
            peak_mb = max(peak_mb, measure_total_memory_mb(server))
        request_future.result()
    return peak_mb


def benchmark_default_training(server: Server, csv_path: Path, idle_mb: float) -> None:
    """Report the time and peak memory of /train with default options. It creates the model named "large"."""
    for row_count in (5_000_000, 500_000):
        write_random_csv(csv_path, row_count)
        (train_seconds,) = measure_interleaved(
            partial(time_call, upload_file, server, "/train?target=y&name=large", csv_path),
            round_count=3,
        )
        seconds_by_stage = server.get_model("large")["training"]["seconds"]
        equivalent_fit_count = (sum(seconds_by_stage.values()) - seconds_by_stage["read"]) / seconds_by_stage["fit"]
        peak_mb = measure_peak_memory_mb(server, partial(upload_file, server, "/train?target=y", csv_path))
        table_mb = row_count * 21 * 8 / 1e6  # 20 features and the target
        print_row(
            f"Default /train, {row_count:,} × 20",
            f"{format_samples(train_seconds)}; after reading, {equivalent_fit_count:.1f} single fits; "
            f"peak {(peak_mb - idle_mb) / table_mb:.1f}× the table as float64",
        )


def benchmark_latency_under_load(server: Server, csv_path: Path) -> None:
    """Report one-row latency while the server handles 200 MB uploads. It requires the models "small" and "large"."""
    write_random_csv(csv_path, 1_030_000)
    load_test = LoadTest(
        csv_path.parent,
        f"{server.url}/predict",
        {"model": "small", "rows": [[3]]},
        row_count=1,
        is_correct=lambda response: len(response.json()["predictions"]) == 1,
        connection_count=4,
    )
    scoring_flags = ("-H", "Accept: text/csv", "-o", csv_path.with_name("scored.csv"))
    request_by_activity = {
        "training on": partial(upload_file, server, "/train?target=y", csv_path),
        "scoring": partial(upload_file, server, "/predict?model=large", csv_path, *scoring_flags),
    }
    for activity, send_request in request_by_activity.items():
        with ThreadPoolExecutor(1) as executor:
            load_future = executor.submit(load_test.run_wrk, duration_seconds=6, command_prefix=())
            while not load_future.done():
                send_request()
        p99_seconds = load_future.result().p99_seconds
        print_row(f"p99 of one-row /predict while {activity} 200 MB", f"{1000 * p99_seconds:.1f} ms")


def write_model_copies(model_path: Path, copy_count: int) -> list[str]:
    """Write unnamed copies of the model file into its directory, and return their ids."""
    record = json.loads(model_path.read_text()) | {"name": None, "version": None}
    model_ids = [generate_model_id() for _ in range(copy_count)]
    for model_id in model_ids:
        model_path.with_stem(model_id).write_text(json.dumps(record | {"id": model_id}))
    return model_ids


def benchmark_many_models(temp_directory: Path, model_ids: list[str]) -> None:
    start_time = time.perf_counter()
    with Server(temp_directory) as server:
        startup_seconds = time.perf_counter() - start_time
        list_seconds = time_call(server.list_models)
        first_use_seconds = sum(time_call(server.predict, model_id, [[3]]) for model_id in model_ids) / len(model_ids)
        print_row(
            f"{len(model_ids):,} models: start; list; first use of each",
            f"{startup_seconds:.2f} s; {1000 * list_seconds:.0f} ms; {1000 * first_use_seconds:.1f} ms",
        )
        print_row("The serving process after using them all", f"{measure_serving_memory_mb(server):.0f} MB")


def run_benchmarks(temp_directory: Path) -> None:
    print_header("Measurement", "Result")
    csv_path = temp_directory / "table.csv"
    start_time = time.perf_counter()
    with Server(temp_directory) as server:
        print_row("Time to first response", f"{time.perf_counter() - start_time:.2f} s")
        small_model = server.train(STUDY_CSV, target="passed", name="small")
        idle_mb = measure_total_memory_mb(server)
        serving_mb = measure_serving_memory_mb(server)
        print_row("Idle: the serving process; with its worker processes", f"{serving_mb:.0f} MB; {idle_mb:.0f} MB")
        benchmark_default_training(server, csv_path, idle_mb)
        benchmark_latency_under_load(server, csv_path)
    model_ids = write_model_copies(temp_directory / "models" / f"{small_model['id']}.json", MODEL_COUNT)
    benchmark_many_models(temp_directory, model_ids)
