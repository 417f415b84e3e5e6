"""A table's numeric inputs in blocks of rows, before any term is evaluated on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from logitd.arrays import Floats, Ints, Mask, get_shared_ones
from logitd.glm.blocks import DenseBlock, MatrixBlock, SparseBlock, join_sparse_blocks
from logitd.glm.families import Targets
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.kernels.rows import write_ranks
from logitd.optimizer.row_blocks import BLOCK_CELLS, LABEL_BITS, BaseRowBlock, RowBlock, concatenate_annotations
from logitd.partitions import map_in_threads

MIN_BLOCK_ROWS = 256
MAX_BLOCK_ROWS = 32_768


@dataclass(frozen=True)
class InputBlock(BaseRowBlock):
    columns: DenseColumns  # of the numeric features
    codes: Ints  # (rows, categorical features)

    @property
    def numbers(self) -> Floats:
        """The (numeric features, rows) matrix. It is a new copy each time, except for a block of selected rows."""
        return self.columns.to_matrix()

    def __sizeof__(self) -> int:
        """Dask places and spills data by this size."""
        arrays = (self.columns, self.codes, *self.targets, self.ranks, self.groups, self.times, self.trial_counts)
        return sum(array.nbytes for array in arrays if array is not None)

    def select_rows(self, row_indices: Ints) -> Self:
        targets = self.targets.select_rows(row_indices)
        columns = DenseColumns.from_matrix(self.columns.take_rows(row_indices))
        annotations = self.select_annotations(row_indices)
        return type(self)(targets, self.ranks[row_indices], columns, self.codes[row_indices], **annotations)

    def to_row_block(self, linear_inputs: Ints | slice, matrix_blocks: Sequence[MatrixBlock]) -> RowBlock:
        """Return these rows with the numeric features at `linear_inputs`, then `matrix_blocks`, as their columns."""
        matrices = [block.values for block in matrix_blocks if isinstance(block, DenseBlock)]
        dense = self.columns.select_columns(linear_inputs).append_columns(matrices)
        sparse_blocks = [block for block in matrix_blocks if isinstance(block, SparseBlock)]
        sparse = convert_to_csr(join_sparse_blocks(sparse_blocks, len(self))) if sparse_blocks else None
        return RowBlock(self.targets, self.ranks, dense, sparse, **self.select_annotations())


def convert_to_csr(block: SparseBlock) -> csr_array:
    row_count = len(block.column_indices)
    row_offsets = np.arange(row_count + 1, dtype=np.int32) * block.entry_count
    values = get_shared_ones(block.column_indices.size) if block.values is None else block.values.ravel()
    arrays = (values, block.column_indices.ravel(), row_offsets)
    return csr_array(arrays, shape=(row_count, block.column_count))


def concatenate_input_blocks(blocks: Sequence[InputBlock]) -> InputBlock:
    labels = np.concatenate([block.labels for block in blocks])
    sample_weights = np.concatenate([block.sample_weights for block in blocks])
    return InputBlock(
        targets=Targets(labels, sample_weights),
        ranks=np.concatenate([block.ranks for block in blocks]),
        columns=DenseColumns.from_matrix(np.hstack([block.numbers for block in blocks])),
        codes=np.vstack([block.codes for block in blocks]),
        **concatenate_annotations([block.select_annotations() for block in blocks]),
    )


def split_into_blocks(
    numeric_columns: Sequence[Floats],
    code_columns: Sequence[Ints],
    labels: Ints,
    sample_weights: Floats | None = None,
    first_ranks: Ints | None = None,
    groups: Ints | None = None,
    *,
    times: Floats | None = None,
    trial_counts: Floats | None = None,
    input_row_mask: Mask | None = None,
) -> list[InputBlock]:
    """Divide columns into blocks without copying the numbers.

    `first_ranks` counts the rows of each label in earlier partitions of the table.
    An input row whose value in `groups` is negative becomes a group of its own. It starts at each row in
    `input_row_mask`, by default at every row.
    """
    row_count = len(labels)
    if not row_count:
        return []
    cells_per_row = len(numeric_columns) + len(code_columns) + 1
    max_block_rows = min(max(BLOCK_CELLS // cells_per_row, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS)
    block_rows = math.ceil(row_count / math.ceil(row_count / max_block_rows))
    row_slices = [slice(start, start + block_rows) for start in range(0, row_count, block_rows)]
    columns = DenseColumns.from_columns(numeric_columns, row_count)

    labels = labels.astype(np.int16)
    all_ranks = np.empty(row_count, np.int64)
    next_ranks = np.zeros(labels.max() + 1, np.int64) if first_ranks is None else first_ranks.copy()
    write_ranks(labels, next_ranks, all_ranks)
    if groups is not None:
        row_keys = (all_ranks << LABEL_BITS) + labels
        if input_row_mask is not None:
            row_keys = row_keys[input_row_mask][input_row_mask.cumsum() - 1]
        groups = np.where(groups < 0, row_keys, groups)

    def build_block(rows: slice) -> InputBlock:
        ranks = all_ranks[rows]
        weights = get_shared_ones(len(ranks)) if sample_weights is None else sample_weights[rows]
        block_targets = Targets(labels[rows], np.ascontiguousarray(weights, np.float64))
        codes = np.empty((len(code_columns), len(ranks)), np.int32)
        for feature_index, column in enumerate(code_columns):
            codes[feature_index] = column[rows]
        return InputBlock(
            block_targets,
            ranks,
            columns.slice_rows(rows),
            codes.T,
            groups=None if groups is None else groups[rows],
            times=None if times is None else times[rows],
            trial_counts=None if trial_counts is None else trial_counts[rows],
        )

    return map_in_threads(build_block, row_slices)
