"""The columns that one or more terms contribute to the design matrix, for a batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from logitd.arrays import Floats, Ints

TRANSPOSED_CELLS = 100_000  # fit in the CPU cache
MIN_TRANSPOSED_ROWS = 1000


@dataclass(slots=True)
class DenseBlock:
    values: Floats  # (columns, rows); a view with any strides

    @property
    def column_count(self) -> int:
        return len(self.values)

    def compute_scores(self, coefficients: Floats) -> Floats:
        """Return the (scores, rows) product with `coefficients`, of shape (scores, columns)."""
        if len(self.values) == 1:  # BLAS is several times slower for one column
            return coefficients * self.values
        scores: Floats = np.dot(coefficients, self.values)
        return scores

    def to_sparse(self) -> SparseBlock:
        values = self.values.T
        column_indices = np.broadcast_to(np.arange(self.column_count), values.shape)
        return SparseBlock(column_indices, values, self.column_count)


@dataclass(slots=True)
class SparseBlock:
    """CSR arrays with the same number of entries in every row, so that row offsets are implicit.

    The arrays may have any strides. A basis stores them in column-major order, in which NumPy's inner loop is long.
    """

    column_indices: Ints  # (rows, entries), distinct within a row; a negative index counts from the last column
    values: Floats | None  # (rows, entries); None if every value is 1
    column_count: int

    @property
    def entry_count(self) -> int:
        """The number of entries in each row."""
        return int(self.column_indices.shape[1])

    def get_values(self) -> Floats:
        return np.ones(self.column_indices.shape) if self.values is None else self.values

    def compute_scores(self, coefficients: Floats) -> Floats:
        """Return the (scores, rows) product with `coefficients`, of shape (scores, columns)."""
        products = coefficients.take(self.column_indices.T, axis=1)
        if self.values is not None:
            products *= self.values.T
        return products[:, 0] if products.shape[1] == 1 else products.sum(axis=1)

    def to_sparse(self) -> Self:
        return self


type MatrixBlock = DenseBlock | SparseBlock


def multiply_row_wise(left: MatrixBlock, right: MatrixBlock) -> MatrixBlock:
    """Return the product of each column of `left` with each column of `right`. The right index varies fastest."""
    column_count = left.column_count * right.column_count
    if isinstance(left, DenseBlock) and isinstance(right, DenseBlock):
        products = left.values[:, None] * right.values
        return DenseBlock(products.reshape(column_count, -1))
    left = left.to_sparse()
    right = right.to_sparse()
    shape = (left.entry_count * right.entry_count, len(left.column_indices))
    index_type = np.int32 if column_count <= np.iinfo(np.int32).max else np.int64
    first_columns = np.multiply(_resolve_negative_indices(left).T, right.column_count, dtype=index_type)
    column_indices = np.add(first_columns[:, None], _resolve_negative_indices(right).T, order="C").reshape(shape)
    if left.values is None and right.values is None:
        return SparseBlock(column_indices.T, None, column_count)
    values = np.multiply(left.get_values().T[:, None], right.get_values().T, order="C").reshape(shape)
    return SparseBlock(column_indices.T, values.T, column_count)


def _resolve_negative_indices(block: SparseBlock) -> Ints:
    """The test is much faster than the division."""
    has_negative_index = block.column_indices.min(initial=0) < 0
    return block.column_indices % block.column_count if has_negative_index else block.column_indices


def join_sparse_blocks(blocks: Sequence[SparseBlock], row_count: int) -> SparseBlock:
    """Return the blocks side by side. Their column indices must not be negative."""
    column_counts = np.array([block.column_count for block in blocks], np.int32)
    column_indices = _join_entries([block.column_indices for block in blocks], row_count, np.int32)
    if len(blocks) > 1:
        column_indices += np.repeat(
            column_counts.cumsum(dtype=np.int32) - column_counts, [block.entry_count for block in blocks]
        )
    has_values = any(block.values is not None for block in blocks)
    values = _join_entries([block.get_values() for block in blocks], row_count, np.float64) if has_values else None
    return SparseBlock(column_indices, values, int(column_counts.sum()))


def _join_entries[T: np.generic](arrays: Sequence[Floats | Ints], row_count: int, dtype: type[T]) -> NDArray[T]:
    """Return column-major `arrays` side by side in row-major order. Transposing in chunks avoids cache misses."""
    entry_count = sum(array.shape[1] for array in arrays)
    joined = np.empty((row_count, entry_count), dtype)
    chunk_row_count = max(TRANSPOSED_CELLS // entry_count, MIN_TRANSPOSED_ROWS)
    for start in range(0, row_count, chunk_row_count):
        rows = slice(start, start + chunk_row_count)
        joined[rows] = np.concatenate([array[rows].T for array in arrays]).T
    return joined
