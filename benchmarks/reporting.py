"""Results as Markdown tables on standard output."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

type Unit = Literal["s", "rows/s"]


def format_samples(samples: Sequence[float], unit: Unit = "s") -> str:
    """Format `samples` as "median unit (minimum–maximum)", in milliseconds if the median is under a second."""
    if unit == "s" and median(samples) < 1:
        return _format_median_and_range([1000 * seconds for seconds in samples], "ms")
    return _format_median_and_range(samples, unit)


def _format_median_and_range(samples: Sequence[float], unit: str) -> str:
    median_value = median(samples)
    if median_value >= 100:
        number_format = ",.0f"
    elif median_value >= 10:
        number_format = ",.1f"
    else:
        number_format = ",.2f"
    return f"{median_value:{number_format}} {unit} ({min(samples):{number_format}}–{max(samples):{number_format}})"


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_comparison_header() -> None:
    print_header("Workload", "logitd", "Peer", "Peer result", "Speedup", "Target")


def report_comparison(
    workload: str,
    logitd_samples: Sequence[float],
    peer_name: str,
    peer_samples: Sequence[float],
    *,
    target: float | None = None,
    unit: Unit = "s",
) -> None:
    """Print a row with the speedup of the medians, and whether it reaches `target`."""
    if unit == "s":
        ratio = median(peer_samples) / median(logitd_samples)
    else:
        ratio = median(logitd_samples) / median(peer_samples)
    target_text = ""
    if target is not None:
        target_text = f"{target}×" if ratio >= target else f"{target}×, missed"
    ratio_text = f"{ratio:.1f}×" if ratio > 2.5 else f"{ratio:.2f}×"
    logitd_text = format_samples(logitd_samples, unit)
    peer_text = format_samples(peer_samples, unit)
    print_row(workload, logitd_text, peer_name, peer_text, ratio_text, target_text)
