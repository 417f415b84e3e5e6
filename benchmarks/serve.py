"""Prediction throughput. Each server has one core, and wrk the other. logitd has authentication and metrics enabled."""

import io
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.special import expit

from benchmarks.http_load import API_KEY, SERVER_CORE_PREFIX, LoadTest, get_body_suffix
from benchmarks.peer_processes import (
    PEER_SOURCE_DIRECTORY,
    PeerCaller,
    ensure_peer_environment,
    start_peer,
    start_process,
)
from benchmarks.reporting import format_samples, print_comparison_header, print_header, print_row, report_comparison
from benchmarks.timing import measure_interleaved, time_call
from benchmarks.train import upload_file, write_random_csv
from tests.server import Server, find_free_port, wait_until
from tests.tables import build_design_matrix, get_coefficients, make_table

FEATURE_COUNT = 20
LEVEL_COUNTS = (3, 5, 12, 40, 100)  # of the model with categorical features
CSV_ROW_COUNT = 463_000  # 93 MB
ROUND_COUNT = 3
LOAD_SECONDS = 1
PARQUET_LOAD_SECONDS = 3  # wrk ends by disconnecting, so each round starts by replacing the workers
PARQUET_MEDIA_TYPE = "application/vnd.apache.parquet"


class PeerAddresses(NamedTuple):
    echo_url: str
    onnx_urls: list[str]  # one for each model
    mlserver_url: str
    mlserver_grpc_port: int


@dataclass(frozen=True)
class LoadTestFactory:
    """Builds load tests that send the first rows of `features` and verify the positive class's probabilities."""

    temp_directory: Path
    model_name: str
    coefficient_by_term: dict[str, float]
    features: pl.DataFrame

    @cached_property
    def expected_probabilities(self) -> np.ndarray:
        design_matrix = build_design_matrix(self.features, self.coefficient_by_term)
        return expit(design_matrix @ list(self.coefficient_by_term.values()))

    def has_expected_probabilities(self, probabilities: ArrayLike, row_count: int) -> bool:
        return np.allclose(probabilities, self.expected_probabilities[:row_count], atol=1e-5)

    def build_named_rows_test(self, base_url: str, row_count: int) -> LoadTest:
        def is_correct(response: httpx.Response) -> bool:
            probabilities = [prediction["probability"] for prediction in response.json()["predictions"]]
            return self.has_expected_probabilities(probabilities, row_count)

        body = {"model": self.model_name, "rows": self.features.head(row_count).to_dicts()}
        return LoadTest(self.temp_directory, f"{base_url}/predict", body, row_count=row_count, is_correct=is_correct)

    def build_echo_test(self, url: str) -> LoadTest:
        body = self.features.row(0, named=True)
        return LoadTest(self.temp_directory, url, body, row_count=1, is_correct=lambda response: response.text == "{}")

    def build_json_tensor_test(
        self,
        model_url: str,
        output_name: str,
        row_count: int,
        get_expected_bytes: Callable[[bytes], bytes] = get_body_suffix,
    ) -> LoadTest:
        def is_correct(response: httpx.Response) -> bool:
            return self.has_expected_probabilities(response.json()["outputs"][0]["data"][1::2], row_count)

        values = self.features.head(row_count).to_numpy().ravel().tolist()
        tensor = describe_input_tensor(row_count) | {"data": values}
        return LoadTest(
            self.temp_directory,
            f"{model_url}/infer",
            {"id": "1", "inputs": [tensor], "outputs": [{"name": output_name}]},
            row_count=row_count,
            is_correct=is_correct,
            get_expected_bytes=get_expected_bytes,
        )

    def build_binary_tensor_test(self, model_url: str, row_count: int) -> LoadTest:
        def is_correct(response: httpx.Response) -> bool:
            output_size = row_count * 2 * 8  # the body ends with a float64 for each row and class
            return self.has_expected_probabilities(np.frombuffer(response.content[-output_size:])[1::2], row_count)

        tensor_bytes = self.features.head(row_count).to_numpy().tobytes()
        tensor = describe_input_tensor(row_count) | {"parameters": {"binary_data_size": len(tensor_bytes)}}
        json_bytes = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        return LoadTest(
            self.temp_directory,
            f"{model_url}/infer",
            json_bytes + tensor_bytes,
            row_count=row_count,
            is_correct=is_correct,
            headers={"inference-header-content-length": str(len(json_bytes))},
        )

    def build_parquet_test(self, base_url: str) -> LoadTest:
        def is_correct(response: httpx.Response) -> bool:
            probabilities = pl.read_parquet(response.content)["probability_1"]
            return self.has_expected_probabilities(probabilities, len(self.features))

        parquet_buffer = io.BytesIO()
        self.features.write_parquet(parquet_buffer, compression="snappy")
        return LoadTest(
            self.temp_directory,
            f"{base_url}/predict?model={self.model_name}",
            parquet_buffer.getvalue(),
            row_count=len(self.features),
            is_correct=is_correct,
            connection_count=2,
            headers={"content-type": PARQUET_MEDIA_TYPE, "accept": PARQUET_MEDIA_TYPE},
        )


def describe_input_tensor(row_count: int) -> dict:
    return {"name": "x", "shape": [row_count, FEATURE_COUNT], "datatype": "FP64"}


def get_leading_output_digits(body: bytes) -> bytes:
    """MLServer's rounding depends on the batch, so only the leading digits of its output are reproducible."""
    return body.partition(b'"data":')[2][:12]


def train_model(server: Server, temp_directory: Path, model_name: str, table: pl.DataFrame) -> LoadTestFactory:
    table = table.with_columns(pl.col(pl.Float64).round(6))
    model = server.train(table.head(5000), target="y", name=model_name)
    return LoadTestFactory(temp_directory, model_name, get_coefficients(model), table.drop("y"))


@contextmanager
def start_peer_servers(
    temp_directory: Path, call_mlserver: PeerCaller, factories: list[LoadTestFactory]
) -> Iterator[PeerAddresses]:
    """Run the echo app, an ONNX Runtime app for each model and MLServer for the first one, on the server core."""
    echo_port, http_port, grpc_port, *onnx_ports = (find_free_port() for _ in range(3 + len(factories)))
    repository_directory = temp_directory / "repository"
    coefficients = list(factories[0].coefficient_by_term.values())
    call_mlserver("write_repository", repository_directory, coefficients, http_port, grpc_port)

    fitters_python = ensure_peer_environment("fitters")
    uvicorn_command = [fitters_python, "-m", "uvicorn", "--no-access-log", "--app-dir", PEER_SOURCE_DIRECTORY]
    commands = [
        [*uvicorn_command, f"--port={echo_port}", "--lifespan=off", "echo_app:app"],
        [ensure_peer_environment("mlserver").with_name("mlserver"), "start", repository_directory],
    ]
    for factory, port in zip(factories, onnx_ports, strict=True):
        coefficients_path = temp_directory / f"{factory.model_name}.json"
        coefficients_path.write_text(json.dumps(factory.coefficient_by_term))
        commands.append(
            ["env", f"COEFFICIENTS_PATH={coefficients_path}", *uvicorn_command, f"--port={port}", "onnx_app:app"]
        )
    addresses = PeerAddresses(
        echo_url=f"http://127.0.0.1:{echo_port}",
        onnx_urls=[f"http://127.0.0.1:{port}" for port in onnx_ports],
        mlserver_url=f"http://127.0.0.1:{http_port}",
        mlserver_grpc_port=grpc_port,
    )
    with ExitStack() as exit_stack:
        for command in commands:
            server_process = start_process(
                *SERVER_CORE_PREFIX,
                *command,
                cwd=temp_directory,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            exit_stack.enter_context(server_process)
        # MLServer is the slowest to start.
        wait_until(lambda: httpx.get(f"{addresses.mlserver_url}/v2/models/batched/ready", trust_env=False).is_success)
        yield addresses


def bind_duration(load_test: LoadTest, duration_seconds: int = LOAD_SECONDS) -> Callable[[], float]:
    return partial(load_test.measure_throughput, duration_seconds)


def benchmark_throughput(
    workload: str,
    logitd_test: LoadTest,
    measure_by_peer: dict[str, Callable[[], float]],
    *,
    target: float | None = None,
    duration_seconds: int = LOAD_SECONDS,
) -> None:
    """Report logitd's rows per second against the peer in `measure_by_peer` with the highest median."""
    logitd_samples, *peer_samples = measure_interleaved(
        bind_duration(logitd_test, duration_seconds), *measure_by_peer.values(), round_count=ROUND_COUNT
    )
    samples_by_peer = dict(zip(measure_by_peer, peer_samples, strict=True))
    fastest_peer = max(samples_by_peer, key=lambda name: median(samples_by_peer[name]))
    fastest_samples = samples_by_peer[fastest_peer]
    report_comparison(workload, logitd_samples, fastest_peer, fastest_samples, target=target, unit="rows/s")


def benchmark_named_rows(factory: LoadTestFactory, logitd_url: str, onnx_url: str) -> None:
    for description, row_count in (("1 named row", 1), ("50 named rows", 50), ("1,000 named rows", 1000)):
        logitd_test = factory.build_named_rows_test(logitd_url, row_count)
        onnx_test = factory.build_named_rows_test(onnx_url, row_count)
        measure_by_peer = {"FastAPI + ONNX Runtime": bind_duration(onnx_test)}
        benchmark_throughput(f"/predict, {description}, {factory.model_name}", logitd_test, measure_by_peer, target=2.5)


def benchmark_single_row(factory: LoadTestFactory, logitd_url: str, addresses: PeerAddresses) -> None:
    logitd_test = factory.build_named_rows_test(logitd_url, 1)
    models_url = f"{addresses.mlserver_url}/v2/models"
    plain_test = factory.build_json_tensor_test(f"{models_url}/plain", "predict_proba", 1)
    batched_test = factory.build_json_tensor_test(
        f"{models_url}/batched", "predict_proba", 1, get_leading_output_digits
    )
    measure_by_peer = {"MLServer": bind_duration(plain_test), "MLServer, batching": bind_duration(batched_test)}
    benchmark_throughput("/predict, 1 row", logitd_test, measure_by_peer, target=4)

    measure_by_peer = {"An empty ASGI app": bind_duration(factory.build_echo_test(addresses.echo_url))}
    benchmark_throughput("The same, against uvicorn alone", logitd_test, measure_by_peer)


def benchmark_batches(
    factory: LoadTestFactory, logitd_url: str, addresses: PeerAddresses, call_mlserver: PeerCaller
) -> None:
    model_url = f"{logitd_url}/v2/models/{factory.model_name}"
    mlserver_test = factory.build_json_tensor_test(f"{addresses.mlserver_url}/v2/models/plain", "predict_proba", 1000)
    measure_by_peer = {"MLServer, JSON": bind_duration(mlserver_test)}
    json_test = factory.build_json_tensor_test(model_url, "probabilities", 1000)
    benchmark_throughput("/v2, 1,000 rows, JSON", json_test, measure_by_peer, target=2)
    binary_test = factory.build_binary_tensor_test(model_url, 1000)
    benchmark_throughput("/v2, 1,000 rows, binary", binary_test, measure_by_peer, target=5)

    measure_grpc_throughput = partial(
        call_mlserver,
        "measure_grpc_throughput",
        addresses.mlserver_grpc_port,
        factory.features.head(10_000).rows(),
        factory.expected_probabilities[0],
        PARQUET_LOAD_SECONDS,
    )
    parquet_test = factory.build_parquet_test(logitd_url)
    benchmark_throughput(
        "/predict, Parquet in and out",
        parquet_test,
        {"MLServer, gRPC": measure_grpc_throughput},
        target=4,
        duration_seconds=PARQUET_LOAD_SECONDS,
    )


def copy_csv(input_path: Path, output_path: Path) -> None:
    pl.read_csv(input_path).write_csv(output_path)


def benchmark_csv_scoring(temp_directory: Path) -> None:
    """Compare scoring a CSV file to CSV by curl with a copy by polars. Both have every core."""
    input_path = temp_directory / "table.csv"
    output_path = temp_directory / "predictions.csv"
    write_random_csv(input_path, CSV_ROW_COUNT, FEATURE_COUNT)
    with Server(temp_directory / "csv") as server:
        model = server.train(pl.read_csv(input_path, n_rows=5000), target="y")
        curl_flags = ("-H", "Accept: text/csv", "-o", output_path)
        logitd_seconds, polars_seconds = measure_interleaved(
            partial(time_call, upload_file, server, f"/predict?model={model['id']}", input_path, *curl_flags),
            partial(time_call, copy_csv, input_path, temp_directory / "copy.csv"),
        )
    inputs = pl.read_csv(input_path, infer_schema=False)
    assert pl.read_csv(output_path, infer_schema=False, columns=inputs.columns).equals(inputs)
    print()
    print_header("Workload", "logitd", "polars, read_csv and write_csv", "Time ratio")
    print_row(
        f"/predict, a {input_path.stat().st_size / 1e6:.0f} MB CSV to CSV",
        format_samples(logitd_seconds),
        format_samples(polars_seconds),
        f"{median(logitd_seconds) / median(polars_seconds):.2f}",
    )


def run_benchmarks(temp_directory: Path) -> None:
    numeric_table = make_table(100_000, FEATURE_COUNT)
    mixed_table = make_table(6000, FEATURE_COUNT - len(LEVEL_COUNTS), level_counts=LEVEL_COUNTS)
    with (
        Server(temp_directory, prefix=SERVER_CORE_PREFIX, api_key=API_KEY) as server,
        start_peer("mlserver", "mlserver_setup") as call_mlserver,
    ):
        numeric_factory = train_model(server, temp_directory, "numeric", numeric_table)
        factories = [numeric_factory, train_model(server, temp_directory, "categorical", mixed_table)]
        with start_peer_servers(temp_directory, call_mlserver, factories) as addresses:
            print_comparison_header()
            for factory, onnx_url in zip(factories, addresses.onnx_urls, strict=True):
                benchmark_named_rows(factory, server.url, onnx_url)
            benchmark_single_row(numeric_factory, server.url, addresses)
            benchmark_batches(numeric_factory, server.url, addresses, call_mlserver)
    benchmark_csv_scoring(temp_directory)
