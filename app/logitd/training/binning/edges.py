"""Chooses round candidate edges near the weighted quantiles of a feature."""

import math

import numpy as np

from logitd.arrays import Floats
from logitd.tables.dates import SECONDS_PER_DAY

ROUND_MULTIPLES = (10, 5, 2)  # of a power of ten, roundest first
DATE_UNITS = ("Y", "M", "D", "h", "m", "s")
# In days. A time of day is inexact in binary, so its edge is this much earlier than any parser's result for it.
TIME_EDGE_MARGIN = 1e-9


def choose_edges(values: Floats, weights: Floats, max_bin_count: int, *, is_date: bool) -> Floats:
    """Return increasing edges that divide `values` into at most `max_bin_count` bins, of which none is empty."""
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    if len(distinct_values) <= max_bin_count:
        first_indices = np.arange(len(distinct_values) - 1)
        last_indices = first_indices + 1
    else:
        positions = _compute_capped_positions(np.bincount(value_indices, weights), max_bin_count)
        # Each edge may lie anywhere within half a bin of its quantile.
        bounds = positions[:-1].searchsorted((np.arange(max_bin_count) + 0.5) / max_bin_count)
        has_range = bounds[:-1] < bounds[1:]
        first_indices = bounds[:-1][has_range]
        last_indices = bounds[1:][has_range]
    find_edge = find_roundest_date if is_date else find_roundest_number
    lows = distinct_values[first_indices].tolist()
    highs = distinct_values[last_indices].tolist()
    return np.array(list(map(find_edge, lows, highs, strict=True)))


def find_roundest_number(low: float, high: float) -> float:
    """Return the number with the fewest significant digits that is above `low` and at most `high`."""
    if low < 0 <= high:
        return 0.0
    top_exponent = math.floor(math.log10(max(-low, high)))
    middle = low + (high - low) / 2
    for exponent in range(top_exponent, max(top_exponent - 17, -308), -1):
        for multiple in ROUND_MULTIPLES:
            digits = math.floor(middle / 10.0**exponent / multiple) * multiple
            for candidate in (float(f"{digits + multiple}e{exponent}"), float(f"{digits}e{exponent}")):
                if low < candidate <= high:
                    return candidate
    return high


def find_roundest_date(low: float, high: float) -> float:
    """Return the start of a year, or else of the longest unit that starts above `low` and at most at `high` days."""
    timestamp = np.datetime64(round(high * SECONDS_PER_DAY), "s")
    for unit in DATE_UNITS:
        days = int(timestamp.astype(f"datetime64[{unit}]").astype("datetime64[s]").astype(int)) / SECONDS_PER_DAY
        candidate = days - TIME_EDGE_MARGIN if days % 1 else days
        if low < candidate <= high:
            return candidate
    return high


def _compute_capped_positions(value_weights: Floats, bin_count: int) -> Floats:
    """Return the cumulative fractions of the weights, capped so that a point mass takes only one bin's fraction."""
    capped_weights = value_weights
    for _ in range(10):
        capped_weights = np.minimum(value_weights, capped_weights.sum() / bin_count)
    return np.asarray(capped_weights.cumsum() / capped_weights.sum())
