"""A weighted sample whose objective estimates the whole table's. It keeps rare classes, levels and values."""

from dataclasses import dataclass, replace

import numpy as np

from logitd.arrays import Floats, Mask
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import (
    BLOCK_CELLS,
    RowBlock,
    RowSelection,
    compute_sparsity_pattern,
    gather_rows,
    repartition_rows,
    select_all_rows,
)
from logitd.partitions import CORE_COUNT

MIN_SAMPLE_ROWS = 20_000
ROWS_PER_PARAMETER = 20
MIN_ROWS_PER_PARAMETER = 10
MAX_FULL_HESSIAN_ENTRIES = 120  # with this many entries in a row, the Hessian of all rows costs about three passes
ROWS_PER_RARE_VALUE = 40
MAX_SAMPLE_CELLS = 30_000_000
MAX_CACHED_FRACTION = 0.2  # of the rows; a larger sample would add too much to the peak memory
MAX_DEVIATION_ERROR = 0.25  # a column whose sampled deviation is further off is heavy-tailed


@dataclass(frozen=True)
class RowSampler:
    design: DesignMatrix
    seed: int
    label_probabilities: Floats
    sparse_probabilities: Floats  # for a row that is nonzero in each sparse column
    heavy_tailed: Mask  # of the dense columns
    probability_per_squared_deviation: float

    def select_rows(self, block: RowBlock) -> RowSelection:
        probabilities = self._compute_sampling_probabilities(block)
        is_selected = (block.generate_row_uniforms(self.seed) < probabilities) & (block.sample_weights > 0)
        rows = np.flatnonzero(is_selected)
        return RowSelection(block, rows, block.sample_weights[rows] / np.minimum(probabilities[rows], 1))

    def copy_rows(self, block: RowBlock) -> RowSelection:
        """Like `select_rows`, but without a reference to the rest of the block."""
        return select_all_rows(gather_rows([self.select_rows(block)]))

    def _compute_sampling_probabilities(self, block: RowBlock) -> Floats:
        probabilities = self.label_probabilities.take(block.labels)
        extra_probabilities = np.maximum(self.sparse_probabilities - self.label_probabilities.min(), 0)
        if block.sparse is not None and extra_probabilities.any():
            probabilities += compute_sparsity_pattern(block.sparse) @ extra_probabilities
        if self.heavy_tailed.any():
            columns = self.heavy_tailed
            values = block.dense.select_columns(np.flatnonzero(columns)).to_matrix()
            distances = (values - self.design.center[columns, None]) / self.design.scale[columns, None]
            outlier_probabilities = self.probability_per_squared_deviation * (distances**2).max(axis=0)
            probabilities = np.maximum(probabilities, outlier_probabilities)
        return probabilities


def draw_sample(objective: Objective, seed: int, *, is_for_preconditioner: bool = False) -> Objective | None:
    """Return the objective of a sample, or None if the table has too few rows for a sample to save time."""
    sample_rows = max(MIN_SAMPLE_ROWS, ROWS_PER_PARAMETER * objective.parameter_count)
    if is_for_preconditioner:  # on a wide table, a less exact Hessian saves more than the further passes cost
        affordable_rows = objective.summary.row_count * MAX_FULL_HESSIAN_ENTRIES // objective.design.entry_count
        sample_rows = min(sample_rows, max(affordable_rows, MIN_ROWS_PER_PARAMETER * objective.parameter_count))
    sample_rows = min(sample_rows, MAX_SAMPLE_CELLS // objective.design.entry_count)
    if sample_rows * 2 > objective.summary.row_count:
        return None
    key = (seed, sample_rows)
    sample = objective.samples.get(key) or _draw_representative_sample(objective, sample_rows, seed)
    if sample_rows < MAX_CACHED_FRACTION * objective.summary.row_count:
        objective.samples[key] = sample
    return replace(objective, blocks=sample.blocks, summary=sample.summary, samples={})


def _draw_representative_sample(objective: Objective, sample_rows: int, seed: int) -> Objective:
    sampler = _build_sampler(objective, sample_rows, seed)
    sample_objective = _apply_sampler(objective, sampler, sample_rows)
    deviation = objective.summary.moments.deviation
    heavy_tailed = abs(sample_objective.summary.moments.deviation - deviation) > MAX_DEVIATION_ERROR * deviation
    if heavy_tailed.any():
        return _apply_sampler(objective, replace(sampler, heavy_tailed=heavy_tailed), sample_rows)
    return sample_objective


def _build_sampler(objective: Objective, sample_rows: int, seed: int) -> RowSampler:
    summary = objective.summary
    design = objective.design
    # Each class gets at least half of an equal allocation, because curvature lies where classes meet.
    min_rows_per_label = sample_rows / (2 * len(summary.label_counts))
    balanced_probabilities = min_rows_per_label / np.maximum(summary.label_counts, 1)
    rows_per_sparse_column = min(ROWS_PER_RARE_VALUE, 2 * sample_rows / max(design.sparse_column_count, 1))
    rows_per_dense_column = min(ROWS_PER_RARE_VALUE, sample_rows / design.sparse_start)
    return RowSampler(
        design=design,
        seed=seed,
        label_probabilities=np.maximum(sample_rows / summary.row_count, balanced_probabilities),
        sparse_probabilities=rows_per_sparse_column
        * objective.mean_weight
        / np.maximum(summary.sparse_weights, 1e-300),
        heavy_tailed=np.zeros(len(design.center), bool),
        probability_per_squared_deviation=rows_per_dense_column / summary.row_count,
    )


def _apply_sampler(objective: Objective, sampler: RowSampler, sample_rows: int) -> Objective:
    # Of a streamed or remote block, only the selected rows may stay in memory or cross the network.
    is_in_memory = objective.blocks.pass_count is None
    select_rows = sampler.select_rows if is_in_memory else sampler.copy_rows
    selections = objective.blocks.map_reduce(lambda block: [select_rows(block)])
    blocks_per_core = min(1 + sample_rows * objective.design.entry_count // (CORE_COUNT * BLOCK_CELLS), 3)
    return objective.replace_blocks(repartition_rows(selections, CORE_COUNT * blocks_per_core))
