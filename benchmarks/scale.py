"""Training on 10,000,000 × 30 in Parquet: in memory, streamed, and on a Dask cluster against dask-ml."""

import subprocess
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil
from distributed import Client

import logitd
from benchmarks.peer_processes import ensure_peer_environment, start_peer, start_process
from benchmarks.reporting import format_samples, print_comparison_header, print_header, print_row, report_comparison
from benchmarks.timing import measure_interleaved, time_call
from tests.server import Server, find_free_port
from tests.tables import get_coefficients

FILE_COUNT = 20
ROWS_PER_FILE = 500_000
FEATURE_COUNT = 30
MAX_WORKER_COUNT = 4
OBJECTIVE_TOLERANCE = 1e-8  # relative
DASK_ML_TOLERANCES = (300, 30, 3, 0.3, 0.03)  # on its gradient, which is a sum over all rows
DASK_LOOPBACK_FLAGS = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
DASK_WORKER_FLAGS = ["--no-nanny", "--nthreads=1", "--memory-limit=0"]
DASK_VARIABLES = {
    "PYTHONPATH": str(Path(logitd.__file__).parent.parent),  # one cluster runs the tasks of both logitd and dask-ml
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",  # as in docker-compose.yml
}


class ParquetDataset(NamedTuple):
    directory: Path
    means: np.ndarray
    standard_deviations: np.ndarray


def write_dataset(output_directory: Path) -> ParquetDataset:
    random = np.random.default_rng(0)
    true_coefficients = random.normal(size=FEATURE_COUNT) / FEATURE_COUNT**0.5
    output_directory.mkdir()
    for file_index in range(FILE_COUNT):
        columns = random.normal(size=(FEATURE_COUNT, ROWS_PER_FILE)) + random.normal(size=ROWS_PER_FILE)
        labels = (true_coefficients @ columns + random.logistic(size=ROWS_PER_FILE) > 0).astype(np.int8)
        table = pl.DataFrame({f"n{index}": column for index, column in enumerate(columns)} | {"y": labels})
        table.write_parquet(output_directory / f"{file_index:02}.parquet", compression="snappy")
    features = pl.scan_parquet(output_directory).drop("y")
    means = np.array(features.mean().collect().row(0))
    standard_deviations = np.array(features.std(ddof=0).collect().row(0))
    return ParquetDataset(output_directory, means, standard_deviations)


def compute_objective(dataset: ParquetDataset, intercept: float, slopes: np.ndarray) -> float:
    """Return the log loss plus the l2=1 penalty on standardized columns. `slopes` are in the table's original units."""
    objective = float(((slopes * dataset.standard_deviations) ** 2).sum() / 2)
    for file_path in dataset.directory.iterdir():
        table = pl.read_parquet(file_path).to_numpy()
        scores = table[:, :-1] @ slopes + intercept
        objective += (np.logaddexp(0, scores) - table[:, -1] * scores).sum()
    return objective


def compute_model_objective(dataset: ParquetDataset, model: dict) -> float:
    intercept, *slopes = get_coefficients(model).values()
    return compute_objective(dataset, intercept, np.array(slopes))


def train_model(server: Server, dataset: ParquetDataset) -> dict:
    return server.train(None, source=str(dataset.directory), target="y", l2=1, validation="none")


def count_passes(model: dict) -> int:
    return sum(model["training"]["passes"].values())


def get_loopback_byte_count() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def start_dask_process(*arguments: str) -> AbstractContextManager[subprocess.Popen]:
    command = [ensure_peer_environment("dask"), "-m", "dask", *arguments, *DASK_LOOPBACK_FLAGS]
    return start_process(*command, variables=DASK_VARIABLES, stderr=subprocess.DEVNULL)


def benchmark_streaming(temp_directory: Path, dataset: ParquetDataset) -> dict:
    """Report streamed against in-memory training, and return the streamed model."""
    with (
        Server(temp_directory / "in_memory", data_roots=dataset.directory, table_memory_mb=8000) as in_memory_server,
        Server(temp_directory / "streamed", data_roots=dataset.directory, table_memory_mb=100) as streaming_server,
    ):
        in_memory_seconds, streamed_seconds = measure_interleaved(
            partial(time_call, train_model, in_memory_server, dataset),
            partial(time_call, train_model, streaming_server, dataset),
            round_count=3,
        )
        model = train_model(streaming_server, dataset)
    print_header("In memory", "Streamed", "Time ratio", "Passes")
    print_row(
        format_samples(in_memory_seconds),
        format_samples(streamed_seconds),
        f"{median(streamed_seconds) / median(in_memory_seconds):.2f}",
        count_passes(model),
    )
    return model


def benchmark_dask_ml(server: Server, scheduler_address: str, dataset: ParquetDataset, optimum: float) -> None:
    """Report logitd against dask-ml at the loosest tolerance with which dask-ml reaches `optimum`."""
    with start_peer("dask", "dask_fitter") as call_peer:
        time_peer_fit = partial(
            call_peer,
            "time_fit",
            scheduler_address,
            dataset.directory,
            dataset.means.tolist(),
            dataset.standard_deviations.tolist(),
        )
        for tolerance in DASK_ML_TOLERANCES:
            _, scaled_intercept, scaled_slopes = time_peer_fit(tolerance)
            slopes = np.array(scaled_slopes) / dataset.standard_deviations
            intercept = scaled_intercept - slopes @ dataset.means
            if compute_objective(dataset, intercept, slopes) / optimum - 1 < OBJECTIVE_TOLERANCE:
                break
        else:
            raise AssertionError(f"dask-ml did not reach the optimum at any tolerance in {DASK_ML_TOLERANCES}")
        logitd_seconds, peer_results = measure_interleaved(
            partial(time_call, train_model, server, dataset), partial(time_peer_fit, tolerance), round_count=3
        )
    peer_seconds = [seconds for seconds, *_ in peer_results]
    print()
    print_comparison_header()
    report_comparison("10,000,000 × 30 on two Dask workers", logitd_seconds, "dask-ml lbfgs", peer_seconds, target=3)


def benchmark_cluster(temp_directory: Path, dataset: ParquetDataset, optimum: float) -> None:
    """Report passes and network traffic for each worker count, and compare with dask-ml on two workers."""
    scheduler_port = find_free_port()
    scheduler_address = f"tcp://127.0.0.1:{scheduler_port}"
    worker_arguments = ["worker", scheduler_address, *DASK_WORKER_FLAGS, f"--local-directory={temp_directory}"]
    traffic_rows = []
    with (
        start_dask_process("scheduler", f"--port={scheduler_port}"),
        Client(scheduler_address, timeout=60) as client,
        Server(temp_directory, data_roots=dataset.directory, dask_address=scheduler_address) as server,
        ExitStack() as worker_stack,
    ):
        for worker_count in range(1, MAX_WORKER_COUNT + 1):
            worker_stack.enter_context(start_dask_process(*worker_arguments))
            client.wait_for_workers(worker_count)
            initial_byte_count = get_loopback_byte_count()
            model = train_model(server, dataset)
            transferred_bytes = get_loopback_byte_count() - initial_byte_count
            traffic_rows.append((worker_count, count_passes(model), f"{transferred_bytes / 1e6:.1f} MB"))
            relative_error = abs(compute_model_objective(dataset, model) / optimum - 1)
            assert relative_error < OBJECTIVE_TOLERANCE, f"the objective differs with {worker_count} workers"
            if worker_count == 2:
                benchmark_dask_ml(server, scheduler_address, dataset, optimum)
    print()
    print_header("Workers", "Passes", "Bytes transferred")
    for cells in traffic_rows:
        print_row(*cells)


def run_benchmarks(temp_directory: Path) -> None:
    dataset = write_dataset(temp_directory / "dataset")
    streamed_model = benchmark_streaming(temp_directory, dataset)
    benchmark_cluster(temp_directory, dataset, optimum=compute_model_objective(dataset, streamed_model))
