"""terms=binned against OptBinning's default Scorecard: test log loss and fit time."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.peer_processes import PeerCaller, start_peer
from benchmarks.reporting import print_comparison_header, print_header, print_row, report_comparison
from benchmarks.terms import compute_test_loss, train_model
from benchmarks.terms_tables import Dataset, SplitPaths, simulate_table, write_real_split
from benchmarks.timing import measure_interleaved
from tests.server import Server

LARGE_ROW_COUNT = 100_000
ROUND_COUNT = 3
TARGET_SPEEDUP = 3
# Tables with two classes, chosen before any result on them was known.
DATASETS = [
    Dataset("AER", "HousePrices", "aircon"),
    Dataset("openintro", "births14", "lowbirthweight", ("weight",)),
    Dataset("carData", "Cowles", "volunteer"),
    Dataset("mosaicData", "SaratogaHouses", "centralAir"),
    Dataset("Ecdat", "Computers", "cd"),
    Dataset("survival", "rotterdam", "death", ("pid", "rtime", "recur", "dtime")),
    Dataset("Ecdat", "Benefits", "ui"),
    Dataset("wooldridge", "k401ksubs", "e401k", ("p401k", "incsq", "agesq")),
    Dataset("AER", "HMDA", "deny"),
    Dataset("ISLR", "Default", "default"),
    Dataset("AER", "SwissLabor", "participation"),
    Dataset("modeldata", "attrition", "Attrition"),
]


def benchmark_real_tables(server: Server, call_peer: PeerCaller, temp_directory: Path) -> None:
    print_header("Table", "Rows", "`terms=binned`", "OptBinning", "Ratio of log losses")
    ratios = []
    for dataset in DATASETS:
        paths = write_real_split(dataset, temp_directory)
        model = train_model(server, paths.train, terms="binned", validation="none").model
        loss = compute_test_loss(server, model, paths.test)
        _, peer_loss = call_peer("measure_scorecard", *paths)
        ratios.append(loss / peer_loss)
        name = f"{dataset.package}/{dataset.name}"
        print_row(name, f"{model['training']['rows']:,}", f"{loss:.4f}", f"{peer_loss:.4f}", f"{ratios[-1]:.3f}")
    print_row("Geometric mean", "", "", "", f"{geometric_mean(ratios):.3f}")


def benchmark_large_table(server: Server, call_peer: PeerCaller, temp_directory: Path) -> None:
    """Both times include reading the CSV file, and logitd's also its upload. The peer does not validate."""
    paths = SplitPaths(temp_directory / "large.train.csv", temp_directory / "large.test.csv")
    simulate_table(LARGE_ROW_COUNT, seed=0).write_csv(paths.train, float_precision=5)
    simulate_table(LARGE_ROW_COUNT // 5, seed=1).write_csv(paths.test, float_precision=5)
    runs, validated_runs, peer_results = measure_interleaved(
        partial(train_model, server, paths.train, terms="binned", validation="none"),
        partial(train_model, server, paths.train, terms="binned"),
        partial(call_peer, "measure_scorecard", *paths),
        round_count=ROUND_COUNT,
    )
    peer_seconds, peer_losses = zip(*peer_results, strict=True)
    loss = compute_test_loss(server, runs[0].model, paths.test)
    workload = f"`terms=binned`, {LARGE_ROW_COUNT:,} × 20, log loss {loss:.4f}"
    peer_name = f"OptBinning, log loss {peer_losses[0]:.4f}"
    report_comparison(workload, [run.seconds for run in runs], peer_name, peer_seconds, target=TARGET_SPEEDUP)
    validated_seconds = [run.seconds for run in validated_runs]
    report_comparison("The same, with default validation", validated_seconds, "The same, without", peer_seconds)


def run_benchmarks(temp_directory: Path) -> None:
    with start_peer("scorecards", "scorecards") as call_peer, Server(temp_directory) as server:
        benchmark_real_tables(server, call_peer, temp_directory)
        print()
        print_comparison_header()
        benchmark_large_table(server, call_peer, temp_directory)
