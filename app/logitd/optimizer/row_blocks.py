"""Rows in blocks, whose size bounds temporary arrays. Every sum over a table is a sum over its blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from logitd.arrays import Floats, Ints, Mask
from logitd.glm.families import Targets
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.kernels.rows import HASH_MULTIPLIERS, write_uniforms
from logitd.partitions import InMemoryPartitions, map_in_threads

BLOCK_CELLS = 1 << 20
NO_CSR_ARRAYS = (np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))
LABEL_BITS = 10  # enough for limits.MAX_CLASSES
ANNOTATION_FIELDS = ("groups", "times", "trial_counts")  # the optional arrays of BaseRowBlock


class FoldUnit(Enum):
    """What is independent in a table, and so what validation and tuning hold out."""

    ROW = auto()  # with its whole weight
    COUNT = auto()  # one of the observations that a row's weight counts
    GROUP = auto()  # all rows with the same value in `groups`


def hash_to_uniforms(keys: Ints, seed: int) -> Floats:
    """Hash each of the 64-bit `keys` to [0, 1)."""
    salt = (seed + 1) * HASH_MULTIPLIERS[0] % 2**62
    uniforms = np.empty(len(keys))
    write_uniforms(np.ascontiguousarray(keys, np.int64), salt, uniforms)
    return uniforms


@dataclass(frozen=True)
class BaseRowBlock(ABC):
    targets: Targets
    ranks: Ints  # each row's index among the rows of its class, over the whole table
    groups: Ints | None = field(default=None, kw_only=True)  # a 64-bit key of each row's group
    times: Floats | None = field(default=None, kw_only=True)  # if present, folds hold out the latest rows
    # An input row with trials has a row for its successes and one for its failures, unless either count is 0.
    # The shape is (rows, 2): the count of the row's own outcome, a factor of its weight, and the input row's trials.
    trial_counts: Floats | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.ranks)

    @property
    def labels(self) -> Ints:
        return self.targets.labels

    @property
    def sample_weights(self) -> Floats:
        return self.targets.sample_weights

    @property
    def input_row_mask(self) -> Mask:
        """True for exactly one row of each input row."""
        if self.trial_counts is None:
            return np.ones(len(self), bool)
        outcome_counts, trials = self.trial_counts.T
        return np.asarray((self.labels == 1) | (outcome_counts == trials))

    @property
    def input_row_weights(self) -> Floats:
        """The weight column's value in the rows of `input_row_mask`, and 0 in the others."""
        if self.trial_counts is None:
            return self.sample_weights
        return np.asarray(self.input_row_mask * self.sample_weights / self.trial_counts[:, 0])

    @abstractmethod
    def select_rows(self, row_indices: Ints) -> Self: ...

    def filter_rows(self, row_mask: Mask) -> Self:
        return self.select_rows(np.flatnonzero(row_mask))

    def drop_zero_weights(self) -> Self:
        return self if self.sample_weights.all() else self.filter_rows(self.sample_weights > 0)

    def select_annotations(self, rows: Ints | slice = slice(None)) -> dict[str, Any]:
        """Return the `ANNOTATION_FIELDS` that are present, at `rows`, as keyword arguments for another block."""
        arrays = {name: getattr(self, name) for name in ANNOTATION_FIELDS}
        return {name: array[rows] for name, array in arrays.items() if array is not None}

    def replace_weights(self, sample_weights: Floats) -> Self:
        return replace(self, targets=Targets(self.labels, sample_weights))

    def generate_row_uniforms(self, seed: int, run_length: int = 1) -> Floats:
        """Hash each row to [0, 1), independently of the partitioning. Runs of `run_length` ranks share a value."""
        runs = self.ranks if run_length == 1 else self.ranks // run_length
        return hash_to_uniforms((runs << LABEL_BITS) + self.labels, seed)


@dataclass(frozen=True)
class RowBlock(BaseRowBlock):
    """Some rows of the design matrix, unscaled and without the intercept."""

    dense: DenseColumns
    sparse: csr_array | None  # (rows, further columns)

    def select_rows(self, row_indices: Ints) -> Self:
        targets = self.targets.select_rows(row_indices)
        sparse = None if self.sparse is None else self.sparse[row_indices]
        dense = DenseColumns.from_matrix(self.dense.take_rows(row_indices))
        return type(self)(targets, self.ranks[row_indices], dense, sparse, **self.select_annotations(row_indices))

    def append_empty_columns(self, count: int) -> Self:
        sparse = csr_array((len(self), 0)) if self.sparse is None else self.sparse
        shape = (len(self), sparse.shape[1] + count)
        return replace(self, sparse=csr_array((sparse.data, sparse.indices, sparse.indptr), shape))

    @property
    def kernel_arrays(self) -> tuple[Ints, Ints, Ints, Floats]:
        """The addresses of the dense columns, and the CSR arrays of the sparse ones."""
        return self.dense.addresses, *get_csr_arrays(self.sparse)


def get_csr_arrays(sparse: csr_array | None) -> tuple[Ints, Ints, Floats]:
    """Return the row offsets, column indices and values, in the types that kernels take."""
    if sparse is None:
        return NO_CSR_ARRAYS
    return sparse.indptr.astype(np.int32, copy=False), sparse.indices.astype(np.int32, copy=False), sparse.data


def compute_sparsity_pattern(sparse: csr_array) -> csr_array:
    """Return `sparse` with 1 for each nonzero value."""
    return sparse if (sparse.data == 1).all() else sparse.astype(bool).astype(float)


class RowSelection(NamedTuple):
    """Rows of a block with new weights, not yet copied out of it."""

    block: RowBlock
    row_indices: Ints
    sample_weights: Floats


def select_all_rows(block: RowBlock) -> RowSelection:
    return RowSelection(block, np.arange(len(block)), block.sample_weights)


def gather_rows(selections: Sequence[RowSelection]) -> RowBlock:
    """Copy the selected rows into one block."""
    ends = np.cumsum([len(selection.row_indices) for selection in selections])
    dense = np.empty((len(selections[0].block.dense), ends[-1]))
    for (block, rows, _), end in zip(selections, ends, strict=True):
        block.dense.write_rows(rows, dense, end - len(rows))
    labels = np.concatenate([block.labels[rows] for block, rows, _ in selections])
    sample_weights = np.concatenate([selection.sample_weights for selection in selections])
    ranks = np.concatenate([block.ranks[rows] for block, rows, _ in selections])
    sparse_parts = [block.sparse[rows] for block, rows, _ in selections if block.sparse is not None]
    sparse = vstack(sparse_parts, format="csr") if sparse_parts else None
    annotations = concatenate_annotations([block.select_annotations(rows) for block, rows, _ in selections])
    return RowBlock(Targets(labels, sample_weights), ranks, DenseColumns.from_matrix(dense), sparse, **annotations)


def concatenate_annotations(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def concatenate_blocks(blocks: Sequence[RowBlock]) -> RowBlock:
    return blocks[0] if len(blocks) == 1 else gather_rows([select_all_rows(block) for block in blocks])


def repartition_rows(selections: Sequence[RowSelection], block_count: int) -> InMemoryPartitions[RowBlock]:
    """Gather many small selections into at most `block_count` blocks of similar size."""
    ends = np.cumsum([len(selection.row_indices) for selection in selections])
    block_indices = np.maximum(ends - 1, 0) * block_count // max(ends[-1], 1)
    groups: dict[int, list[RowSelection]] = {}
    for block_index, selection in zip(block_indices.tolist(), selections, strict=True):
        groups.setdefault(block_index, []).append(selection)
    return InMemoryPartitions(map_in_threads(gather_rows, list(groups.values())))
