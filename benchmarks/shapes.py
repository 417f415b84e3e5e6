"""The `fit` comparison on other table shapes and distributions, to check that the speedup generalizes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from threadpoolctl import threadpool_limits

from benchmarks.direct_fit import TypedTable
from benchmarks.fit import TABLE_SEED, benchmark_fit, make_typed_table, split_columns
from benchmarks.peer_processes import start_peer
from benchmarks.reporting import print_comparison_header
from tests.tables import make_arrays


def generate_workloads() -> Iterator[tuple[str, TypedTable]]:
    random = np.random.default_rng(0)
    features, labels = make_arrays(400_000, 40, seed=TABLE_SEED)
    class_order = labels.argsort()
    yield "400,000 × 40, sorted by class", TypedTable(split_columns(features[class_order]), [], labels[class_order])
    rare_labels = labels * (random.random(len(labels)) < 0.02)
    yield "400,000 × 40, 1% positive", TypedTable(split_columns(features), [], rare_labels)
    heavy_tailed_features = features / np.sqrt(random.chisquare(2, features.shape))
    yield "400,000 × 40, heavy tails", TypedTable(split_columns(heavy_tailed_features), [], labels)
    yield "500 × 10,000", make_typed_table(500, 10_000)
    yield "50,000 × 30, 50 classes", make_typed_table(50_000, 30, class_count=50)
    for name, load_dataset in {"breast_cancer": load_breast_cancer, "digits": load_digits}.items():
        features, labels = load_dataset(return_X_y=True)
        nonconstant_columns = [column for column in split_columns(features) if column.std()]
        yield name, TypedTable(nonconstant_columns, [], labels)


def run_benchmarks(temp_directory: Path) -> None:
    print_comparison_header()
    with threadpool_limits(1), start_peer("fitters", "fitters") as call_peer:
        for workload, table in generate_workloads():
            benchmark_fit(call_peer, temp_directory, workload, table)
