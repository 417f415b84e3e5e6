"""/train from upload to response, against polars' read alone, and against pandas and scikit-learn in process."""

import json
import subprocess
from functools import partial
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.peer_processes import start_peer
from benchmarks.reporting import format_samples, print_comparison_header, print_header, print_row, report_comparison
from benchmarks.timing import measure_interleaved, time_call
from tests.server import Server
from tests.tables import make_table

TRAIN_ROUTE = "/train?target=y&l2=1&validation=5"
DEFAULT_TRAIN_ROUTE = "/train?target=y"


def write_random_csv(output_path: Path, row_count: int, feature_count: int = 20) -> None:
    make_table(row_count, feature_count).with_columns(pl.exclude("y").round(6)).write_csv(output_path)


def upload_file(server: Server, route: str, file_path: Path, *curl_flags: str | Path) -> bytes:
    """POST `file_path` to `route` as a multipart form with curl, and return the response body."""
    command = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "-F", f"file=@{file_path}", *curl_flags]
    return subprocess.check_output([*command, server.url + route])


def run_benchmarks(temp_directory: Path) -> None:
    with Server(temp_directory) as server:
        compare_with_reading(server, temp_directory)
        print()
        compare_with_pipeline(server, temp_directory)


def compare_with_reading(server: Server, temp_directory: Path) -> None:
    """Print how many times as long a default /train takes as polars' read of the same file."""
    print_header("File", "Default /train", "polars' read", "Time ratio")
    csv_path = temp_directory / "table.csv"
    json_lines_path = temp_directory / "table.jsonl"
    write_random_csv(csv_path, 463_000)
    pl.read_csv(csv_path, n_rows=294_000).write_ndjson(json_lines_path)
    for format_name, path, read_file in (
        ("CSV", csv_path, pl.read_csv),
        ("JSON Lines", json_lines_path, pl.read_ndjson),
    ):
        logitd_seconds, polars_seconds = measure_interleaved(
            partial(time_call, upload_file, server, DEFAULT_TRAIN_ROUTE, path),
            partial(time_call, read_file, path),
        )
        print_row(
            f"{format_name}, {path.stat().st_size / 1e6:,.0f} MB",
            format_samples(logitd_seconds),
            format_samples(polars_seconds),
            f"{median(logitd_seconds) / median(polars_seconds):.2f}",
        )


def compare_with_pipeline(server: Server, temp_directory: Path) -> None:
    print_comparison_header()
    csv_path = temp_directory / "table.csv"
    with start_peer("fitters", "fitters") as call_peer:
        for workload, row_count, target in (("/train, a 100 MB CSV", 515_000, 2), ("/train, 2,000 rows", 2000, 1)):
            write_random_csv(csv_path, row_count)
            logitd_seconds, peer_results = measure_interleaved(
                partial(time_call, upload_file, server, TRAIN_ROUTE, csv_path),
                partial(call_peer, "time_training_pipeline", csv_path),
                round_count=3,
            )
            peer_seconds, peer_aucs = zip(*peer_results, strict=True)
            model = json.loads(upload_file(server, TRAIN_ROUTE, csv_path))
            assert abs(model["validation"]["auc"] - peer_aucs[0]) < 0.01, "the validation AUC differs from the peer's"
            report_comparison(workload, logitd_seconds, "pandas + scikit-learn", peer_seconds, target=target)
