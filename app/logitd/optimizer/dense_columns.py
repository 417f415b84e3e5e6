"""Float64 columns that stay in their own buffers. Kernels reach them by address, so a fit copies no table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.optimizer.kernels.columns import copy_rows

VALUE_BYTES = 8


@dataclass(frozen=True, slots=True)
class DenseColumns:
    """`row_count` rows of each buffer, from `first_row`. Build one with a class method, which checks the layout."""

    buffers: list[Floats] | Floats  # they own the memory at `addresses`
    addresses: Ints  # of `first_row` in each buffer
    first_row: int
    row_count: int

    @classmethod
    def from_columns(cls, columns: Sequence[Floats], row_count: int) -> Self:
        """Copies only a column that is not contiguous float64."""
        buffers: list[Floats] = [np.ascontiguousarray(column, np.float64) for column in columns]
        if any(buffer.shape != (row_count,) for buffer in buffers):
            raise ValueError(f"every column must have row_count={row_count} values")
        addresses = np.array([buffer.ctypes.data for buffer in buffers], np.intp)
        return cls(buffers, addresses, 0, row_count)

    @classmethod
    def from_matrix(cls, matrix: Floats) -> Self:
        """`matrix` is (columns, rows)."""
        matrix = np.ascontiguousarray(matrix, np.float64)
        column_count, row_count = matrix.shape
        addresses = matrix.ctypes.data + np.arange(column_count) * (row_count * VALUE_BYTES)
        return cls(matrix, addresses, 0, row_count)

    def __reduce__(self) -> tuple[Any, ...]:
        """An address is valid in one process only."""
        return type(self).from_matrix, (self.to_matrix(),)

    def __len__(self) -> int:
        return len(self.addresses)

    def __getitem__(self, index: int) -> Floats:
        column: Floats = self.buffers[index][self.first_row : self.first_row + self.row_count]
        return column

    @property
    def nbytes(self) -> int:
        return len(self) * self.row_count * VALUE_BYTES

    def to_matrix(self) -> Floats:
        """Return a (columns, rows) array, which is a copy unless the columns are those of one matrix."""
        if isinstance(self.buffers, np.ndarray):
            return self.buffers[:, self.first_row : self.first_row + self.row_count]
        return self.take_rows(np.arange(self.row_count))

    def take_rows(self, row_indices: Ints) -> Floats:
        matrix = np.empty((len(self), len(row_indices)))
        self.write_rows(row_indices, matrix, 0)
        return matrix

    def write_rows(self, row_indices: Ints, output: Floats, output_start: int) -> None:
        """Copy the rows at `row_indices` to the (columns, rows) `output`, from its row `output_start`."""
        if row_indices.min(initial=0) < 0 or row_indices.max(initial=-1) >= self.row_count:
            raise IndexError(f"row_indices must be from 0 to row_count - 1 = {self.row_count - 1}")
        copy_rows(self.addresses, self.row_count, np.ascontiguousarray(row_indices, np.int64), output, output_start)

    def slice_rows(self, rows: slice) -> DenseColumns:
        start, stop, _ = rows.indices(self.row_count)
        return DenseColumns(self.buffers, self.addresses + start * VALUE_BYTES, self.first_row + start, stop - start)

    def select_columns(self, column_indices: Ints | slice) -> DenseColumns:
        addresses = self.addresses[column_indices]
        if isinstance(column_indices, slice):
            buffers = self.buffers[column_indices]
        else:
            buffers = [self.buffers[index] for index in column_indices.tolist()]
        return DenseColumns(buffers, np.ascontiguousarray(addresses), self.first_row, self.row_count)

    def append_columns(self, matrices: Sequence[Floats]) -> DenseColumns:
        """Return these columns, followed by those of the (columns, rows) `matrices`."""
        if not matrices:
            return self
        appended = DenseColumns.from_matrix(np.concatenate(matrices))
        buffers = [part[index] for part in (self, appended) for index in range(len(part))]
        return DenseColumns(buffers, np.concatenate([self.addresses, appended.addresses]), 0, self.row_count)
