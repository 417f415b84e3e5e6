"""Divides rows by their time, without separating tied times."""

from functools import partial

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.row_blocks import BaseRowBlock
from logitd.partitions import Partitions

LATEST_FRACTION = 0.2
MAX_SAMPLED_TIMES = 1_000_000  # the cutoff is exact up to this many rows, and within about 0.1% of the rows beyond
SAMPLE_SEED = 2**40  # independent of the seeds of folds and samples


def find_time_cutoff[B: BaseRowBlock](blocks: Partitions[B], row_count: int) -> float | None:
    """Return the first time of the latest fifth of the rows that have a weight, or None if all times are equal."""
    times = np.concatenate(blocks.map_reduce(partial(_sample_times, MAX_SAMPLED_TIMES / row_count)))
    return choose_time_cutoff(times)


def choose_time_cutoff(times: Floats, weights: Floats | None = None) -> float | None:
    """Return the time from which on the fraction of `times` is nearest to `LATEST_FRACTION`, and under 1."""
    distinct_times, time_indices = np.unique(times, return_inverse=True)
    counts = np.bincount(time_indices, weights)
    if len(distinct_times) < 2:
        return None
    later_fractions = 1 - counts.cumsum()[:-1] / counts.sum()
    return float(distinct_times[1 + abs(later_fractions - LATEST_FRACTION).argmin()])


def _sample_times(probability: float, block: BaseRowBlock) -> list[Floats]:
    assert block.times is not None
    row_mask = (block.sample_weights > 0) & block.input_row_mask
    if probability < 1:
        row_mask &= block.generate_row_uniforms(SAMPLE_SEED) < probability
    return [block.times[row_mask]]
