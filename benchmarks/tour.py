"""The latency of every other kind of request, through HTTP, on a small table and on a large one."""

import gzip
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.reporting import print_header, print_row
from benchmarks.timing import time_call
from tests.server import Server
from tests.tables import make_table

TRAIN_OPTION_SETS = [
    {},
    {"l2": 1, "validation": "none"},
    *({"solver": solver, "l2": 1, "validation": "none"} for solver in ("newton", "lbfgs", "gradient", "sgd")),
    {"l2": 0},
    {"firth": True},
    {"l1": 5},
    *({"missing": strategy} for strategy in ("mean", "drop", "similar", "regression")),
]

type RequestSender = Callable[[], httpx.Response]


def write_to_bytes(write_table: Callable[[io.BytesIO], object]) -> bytes:
    buffer = io.BytesIO()
    write_table(buffer)
    return buffer.getvalue()


def make_incomplete_table(row_count: int, column_count: int) -> pl.DataFrame:
    """Return a table in which a tenth of every feature's values are missing."""
    present_masks = np.random.default_rng(0).random((column_count, row_count)) > 0.1
    columns = [pl.when(pl.Series(mask)).then(f"n{index}") for index, mask in enumerate(present_masks)]
    table: pl.DataFrame = make_table(row_count, column_count)
    return table.with_columns(columns)


def generate_requests(server: Server, row_count: int) -> Iterator[tuple[str, RequestSender]]:
    """Yield each request's description and a function that sends it. Bodies are serialized beforehand."""
    table = make_table(row_count, 20, level_counts=[3, 30]).with_columns(pl.selectors.float().round(4))
    table = table.with_columns(pl.when(pl.col("n0") < 1.5).then("n1"))  # n1 is missing in the other rows
    csv_bytes = write_to_bytes(table.write_csv)
    model_id = server.train(table, target="y")["id"]
    post_train = partial(server.post, "/train", target="y")
    post_predict = partial(server.post, "/predict", model=model_id)

    for options in TRAIN_OPTION_SETS:
        options_text = ", ".join(f"{name}={value}" for name, value in options.items())
        yield f"/train {options_text}", partial(post_train, csv_bytes, **options)
    body_by_description = {
        "parquet": write_to_bytes(table.write_parquet),
        "ndjson": write_to_bytes(table.write_ndjson),
        "gzip": gzip.compress(csv_bytes, compresslevel=1),
        "decimal commas": table.write_csv(separator=";", decimal_comma=True).encode(),
        "UTF-16": csv_bytes.decode().encode("utf-16"),
        "xlsx, a tenth of the rows": write_to_bytes(table.head(row_count // 10).write_excel),
        "1,000 columns, a tenth of the rows": write_to_bytes(make_table(row_count // 10, 1000).write_parquet),
        "10 classes": write_to_bytes(make_table(row_count, 20, 10).write_parquet),
    }
    for description, body in body_by_description.items():
        yield f"/train, {description}", partial(post_train, body)
    incomplete_body = write_to_bytes(make_incomplete_table(row_count // 10, 300).write_parquet)
    for strategy in ("similar", "regression"):
        description = f"/train missing={strategy}, 300 incomplete columns, a tenth of the rows"
        yield description, partial(post_train, incomplete_body, missing=strategy)
    yield "/predict to JSON", partial(post_predict, csv_bytes)
    yield "/predict, explain", partial(post_predict, csv_bytes, explain=True)
    yield "/predict to CSV", partial(post_predict, csv_bytes, headers={"accept": "text/csv"})
    yield "/predict to JSON, reasons=3", partial(post_predict, csv_bytes, reasons=3)
    yield "/predict to CSV, reasons=3", partial(post_predict, csv_bytes, headers={"accept": "text/csv"}, reasons=3)
    yield "/predict, top=500, reasons=3", partial(post_predict, csv_bytes, top=500, reasons=3)
    yield "/predict to Parquet", partial(post_predict, csv_bytes, headers={"accept": "application/vnd.apache.parquet"})
    for route in ("evaluate", "update", "plots/boundary.svg"):
        yield route, partial(server.post, f"/models/{model_id}/{route}", csv_bytes)
    for route in ("plots/coefficients.svg", "export?format=json", "export?format=sql", "export?format=onnx"):
        yield route, partial(server.http.get, f"/models/{model_id}/{route}")


def time_request(send_request: RequestSender) -> float:
    return time_call(lambda: send_request().raise_for_status())


def run_benchmarks(temp_directory: Path) -> None:
    print_header("Request", "2,000 rows", "200,000 rows")
    with Server(temp_directory) as server:
        small_requests = generate_requests(server, 2000)
        large_requests = generate_requests(server, 200_000)
        for (description, send_small), (_, send_large) in zip(small_requests, large_requests, strict=True):
            send_small().raise_for_status()  # warm-up
            small_seconds = time_request(send_small)
            large_seconds = time_request(send_large)
            print_row(description, f"{1000 * small_seconds:,.0f} ms", f"{1000 * large_seconds:,.0f} ms")
