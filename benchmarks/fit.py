"""Fitting from typed columns to coefficients, against the fastest peer solver that reaches the same objective."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.direct_fit import TypedTable, fit_table, get_scaled_coefficients
from benchmarks.peer_processes import PEER_STATE_DIRECTORY, PeerCaller, start_peer
from benchmarks.reporting import print_comparison_header, report_comparison
from benchmarks.timing import measure_interleaved, time_call
from logitd.partitions import map_in_threads
from tests.tables import make_arrays

LEVEL_COUNTS = (2, 4, 8, 14, 22, 50, 100, 150, 250, 400)
OBJECTIVE_TOLERANCE = 1e-8  # relative
SMALL_TABLE_CELL_COUNT = 10**6
SOLVER_CACHE_PATH = PEER_STATE_DIRECTORY / "fastest_solvers.json"  # by workload; delete it to search again
TABLE_SEED = 11


def split_columns(features: np.ndarray) -> list[np.ndarray]:
    return [column.copy() for column in features.T]


def make_typed_table(
    row_count: int,
    numeric_count: int,
    *,
    class_count: int = 2,
    common_factor_scale: float = 1.0,
    level_counts: Sequence[int] = (),
) -> TypedTable:
    """Generate `numeric_count` numeric columns, and a categorical column of quantile bins for each level count."""
    column_count = numeric_count + len(level_counts)
    features, labels = make_arrays(row_count, column_count, class_count, TABLE_SEED, common_factor_scale)
    level_code_columns = []
    for column_index, level_count in enumerate(level_counts, numeric_count):
        ranks = features[:, column_index].argsort().argsort()
        level_code_columns.append((ranks * level_count // row_count).astype(np.int32))
    return TypedTable(split_columns(features[:, :numeric_count]), level_code_columns, labels)


def select_peer_solver(call_peer: PeerCaller, workload: str, optimum: float) -> tuple[str, float]:
    """Return the name and tolerance of the peer's fastest solver on its loaded table, cached by `workload`."""
    solver_by_workload = json.loads(SOLVER_CACHE_PATH.read_text()) if SOLVER_CACHE_PATH.exists() else {}
    if workload not in solver_by_workload:
        solver_by_workload[workload] = call_peer("find_fastest_solver", optimum)
        SOLVER_CACHE_PATH.write_text(json.dumps(solver_by_workload))
    return tuple(solver_by_workload[workload])


def benchmark_fit(
    call_peer: PeerCaller,
    temp_directory: Path,
    workload: str,
    table: TypedTable,
    *,
    target: float | None = None,
    l2: float = 1.0,
    l1: float = 0.0,
) -> None:
    """Time logitd and the fastest peer solver, and check that both reach the optimum. The peer keeps `table` loaded."""
    table_path = temp_directory / "table.npz"
    np.savez(table_path, **table._asdict())
    call_peer("load_problem", table_path, l2, l1)

    def compute_logitd_objective(tolerance: float | None = None) -> float:
        """The peer evaluates the objective on its own copy of the table, so the check is independent of logitd."""
        coefficients = get_scaled_coefficients(fit_table(table, l2, l1, tolerance=tolerance))
        return call_peer("compute_objective", coefficients[:, 0].tolist(), coefficients[:, 1:].tolist())

    optimum = compute_logitd_objective(tolerance=1e-14)
    solver_name, solver_tolerance = select_peer_solver(call_peer, workload, optimum)
    is_small = len(table.labels) * len(table.numeric_columns) < SMALL_TABLE_CELL_COUNT
    timing_options = {"round_count": 21, "pause_seconds": 0.02} if is_small else {}
    logitd_seconds, peer_results = measure_interleaved(
        partial(time_call, fit_table, table, l2, l1),
        partial(call_peer, "time_fit", solver_name, solver_tolerance),
        **timing_options,
    )
    peer_seconds, peer_objectives = zip(*peer_results, strict=True)
    assert abs(compute_logitd_objective() / optimum - 1) < OBJECTIVE_TOLERANCE, "logitd did not reach the optimum"
    assert abs(peer_objectives[0] / optimum - 1) < OBJECTIVE_TOLERANCE, f"{solver_name} did not reach the optimum"
    report_comparison(workload, logitd_seconds, solver_name, peer_seconds, target=target)


def benchmark_memory_bandwidth(table: TypedTable) -> None:
    fit_seconds, read_seconds = measure_interleaved(
        partial(time_call, fit_table, table),
        partial(time_call, map_in_threads, np.max, table.numeric_columns),
    )
    report_comparison("The same, against memory bandwidth", fit_seconds, "One read of the table", read_seconds)


def benchmark_sgd(call_peer: PeerCaller, table: TypedTable) -> None:
    """Time one and five SGD passes over `table`, which the peer must have loaded."""
    logitd_seconds, peer_seconds = measure_interleaved(
        partial(time_call, fit_table, table, solver="sgd", max_iter=1),
        partial(call_peer, "time_sgd_passes", 1),
    )
    workload = "One sgd pass with setup, 700,000 × 40"
    report_comparison(workload, logitd_seconds, "SGDClassifier", peer_seconds, target=2)
    logitd_seconds, peer_seconds = measure_interleaved(
        partial(time_call, fit_table, table, solver="sgd", max_iter=5, tolerance=0),
        partial(call_peer, "time_sgd_passes", 5),
        round_count=3,
    )
    report_comparison("Five sgd passes, the same", logitd_seconds, "SGDClassifier", peer_seconds, target=2)


def run_benchmarks(temp_directory: Path) -> None:
    print_comparison_header()
    with threadpool_limits(1), start_peer("fitters", "fitters") as call_peer:
        compare_fit = partial(benchmark_fit, call_peer, temp_directory)
        compare_fit("Fit 700,000 × 40, correlated", make_typed_table(700_000, 40), target=6)
        independent_table = make_typed_table(700_000, 40, common_factor_scale=0)
        compare_fit("Fit 700,000 × 40, independent", independent_table, target=6)
        benchmark_memory_bandwidth(independent_table)
        benchmark_sgd(call_peer, independent_table)
        compare_fit("Fit 30,000 × 600, correlated", make_typed_table(30_000, 600), target=6)
        compare_fit("Fit 30,000 × 600, independent", make_typed_table(30_000, 600, common_factor_scale=0), target=6)
        compare_fit("Fit 200,000 × 50, 10 classes", make_typed_table(200_000, 50, class_count=10), target=8)
        categorical_table = make_typed_table(500_000, 10, level_counts=LEVEL_COUNTS)
        compare_fit("Fit 500,000 × 20, 1,000 levels", categorical_table, target=8)
        compare_fit("Fit 300 × 20", make_typed_table(300, 20), target=1)
        compare_fit("Fit 5,000 × 30", make_typed_table(5000, 30), target=1)
        compare_fit("Elastic net, 100,000 × 200", make_typed_table(100_000, 200), target=2, l2=100, l1=100)
