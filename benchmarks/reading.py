"""Parsing a clean CSV and inferring its schema, against polars.read_csv alone."""

import gc
from functools import partial
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks.reporting import format_samples, print_header, print_row
from benchmarks.timing import measure_interleaved, time_call
from benchmarks.train import write_random_csv
from logitd.discovery.discover import discover_schema
from logitd.discovery.roles import build_training_hints
from logitd.options import TrainOptions
from logitd.settings import Settings
from logitd.sources.loading import open_upload
from logitd.tables.read import read_batches


def discover_csv_schema(csv_path: Path) -> None:
    options = TrainOptions(target="y")
    with csv_path.open("rb") as csv_file:
        read_table = partial(read_batches, csv_file, options, build_training_hints(options))
        partitions, metadata, _ = open_upload(read_table, Settings(), csv_path.parent, lambda: None)
    discover_schema(partitions, metadata, options)


def run_benchmarks(temp_directory: Path) -> None:
    gc.set_threshold(50_000)  # the same threshold as in a worker process
    print_header("Table", "logitd", "polars.read_csv", "Time ratio")
    csv_path = temp_directory / "table.csv"
    for row_count, feature_count in ((515_000, 20), (5_150_000, 20), (1000, 10_000)):
        write_random_csv(csv_path, row_count, feature_count)
        logitd_seconds, polars_seconds = measure_interleaved(
            partial(time_call, discover_csv_schema, csv_path),
            partial(time_call, pl.read_csv, csv_path),
            round_count=3,
        )
        print_row(
            f"{row_count:,} × {feature_count:,}, {csv_path.stat().st_size / 1e6:,.0f} MB",
            format_samples(logitd_seconds),
            format_samples(polars_seconds),
            f"{median(logitd_seconds) / median(polars_seconds):.2f}",
        )
