"""The design matrix X: an intercept, centered and scaled dense columns, and sparse columns. It is never built whole."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from logitd.arrays import Floats, Ints, Mask
from logitd.optimizer.column_subset import ColumnSubset
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.kernels.columns import write_standardized_columns
from logitd.optimizer.kernels.loss import add_gradient, add_loss_gradient, write_scores
from logitd.optimizer.row_blocks import RowBlock
from logitd.optimizer.summary import Moments

MAX_DENSIFIED_COLUMNS_PER_ENTRY = 16  # up to this, dense products are faster than sparse ones


class ZeroIndicators(NamedTuple):
    """Pairs of dense columns: a value, and the indicator that it is 0.

    Such a value enters X as `(value - center) * (value != 0)`. Otherwise a column far from 0, such as a year, would
    need a huge indicator coefficient, and penalizing that would bias the value's coefficient again.
    """

    value_indices: Ints
    indicator_indices: Ints

    def adjust_moments(self, moments: Moments) -> Moments:
        """Return the moments after replacing each indicated zero by the mean of its column's other values."""
        if not self.value_indices.size:
            return moments
        mean = moments.mean.copy()
        deviation = moments.deviation.copy()
        zero_fractions = mean[self.indicator_indices]
        nonzero_fractions = np.maximum(1 - zero_fractions, 1e-12)
        raw_deviation = np.maximum(deviation[self.value_indices], 1e-300)
        explained = (mean[self.value_indices] / raw_deviation) ** 2 * zero_fractions / nonzero_fractions
        mean[self.value_indices] /= nonzero_fractions
        deviation[self.value_indices] *= np.sqrt(np.maximum(1 - explained, 1e-14))
        return Moments(moments.total_weight, mean, deviation)


NO_ZERO_INDICATORS = ZeroIndicators(np.zeros(0, int), np.zeros(0, int))


@dataclass(frozen=True)
class DesignMatrix:
    """Products of X with (scores, columns) coefficients, one block of rows at a time."""

    center: Floats  # of each dense column
    scale: Floats
    sparse_column_count: int = 0
    sparse_entry_count: int = 0  # in the average row
    zero_indicators: ZeroIndicators = NO_ZERO_INDICATORS
    has_curves: bool = False  # or bins

    @cached_property
    def sparse_start(self) -> int:
        return 1 + len(self.center)

    @cached_property
    def dense_columns(self) -> slice:
        return slice(1, self.sparse_start)

    @cached_property
    def column_count(self) -> int:
        return self.sparse_start + self.sparse_column_count

    @property
    def entry_count(self) -> int:
        """The number of values that one row has, the intercept included."""
        return self.sparse_start + self.sparse_entry_count

    @property
    def is_densified(self) -> bool:
        """Whether `select_columns` writes the sparse columns out as dense ones."""
        if not self.sparse_entry_count:  # an ordinal model's gap columns are empty
            return self.sparse_column_count <= MAX_DENSIFIED_COLUMNS_PER_ENTRY
        has_few_columns = self.sparse_column_count <= MAX_DENSIFIED_COLUMNS_PER_ENTRY * self.sparse_entry_count
        return has_few_columns and not self.has_curves

    @cached_property
    def kernel_scaling(self) -> tuple[Floats, Floats, Mask]:
        """Each dense column's center, its scale, and whether it has a zero indicator."""
        indicator_mask = np.zeros(len(self.center), bool)
        indicator_mask[self.zero_indicators.value_indices] = True
        return np.ascontiguousarray(self.center), np.ascontiguousarray(self.scale), indicator_mask

    @cached_property
    def _is_scaling_foldable(self) -> bool:
        """Whether the scaling can move into the coefficients, which avoids a copy, without losing precision."""
        is_near_origin = abs(self.center) < 1e4 * self.scale
        return bool((is_near_origin & (self.scale < 1e100) & (self.scale > 1e-100)).all())

    def unscale_coefficients(self, coefficients: Floats) -> Floats:
        """Convert coefficients of X to coefficients of the unscaled columns."""
        unscaled = coefficients.copy()
        unscaled[:, self.dense_columns] /= self.scale
        unscaled[:, 0] -= unscaled[:, self.dense_columns] @ self.center
        if self.zero_indicators.value_indices.size:
            self._shift_indicator_coefficients(unscaled, sign=1)
        return unscaled

    def scale_coefficients(self, unscaled: Floats) -> Floats:
        """Invert `unscale_coefficients`."""
        coefficients = unscaled.copy()
        self._shift_indicator_coefficients(coefficients, sign=-1)
        coefficients[:, 0] += coefficients[:, self.dense_columns] @ self.center
        coefficients[:, self.dense_columns] *= self.scale
        return coefficients

    def fold_scaling(self, coefficients: Floats) -> Floats:
        """Convert coefficients of X to those that the products below take."""
        return self.unscale_coefficients(coefficients) if self._is_scaling_foldable else coefficients.copy()

    def unfold_gradient(self, folded_gradient: Floats) -> Floats:
        """Convert a gradient with respect to the result of `fold_scaling` to one with respect to its argument."""
        return self.scale_gradient(folded_gradient) if self._is_scaling_foldable else folded_gradient

    def scale_gradient(self, unscaled_gradient: Floats) -> Floats:
        """Convert a gradient with respect to the coefficients of the unscaled columns to one for those of X."""
        gradient = unscaled_gradient.copy()
        sums = gradient[:, self.dense_columns]
        value_indices, indicator_indices = self.zero_indicators
        if value_indices.size:
            sums[:, value_indices] += sums[:, indicator_indices] * self.center[value_indices]
        sums -= gradient[:, :1] * self.center
        sums /= self.scale
        return gradient

    def compute_folded_loss(self, block: RowBlock, folded_coefficients: Floats) -> tuple[float, Floats]:
        """Return the block's loss and its gradient with respect to `folded_coefficients`, in one read of the block."""
        block = self._prepare_block(block)
        gradient = np.zeros(folded_coefficients.shape)
        loss = add_loss_gradient(*block.kernel_arrays, folded_coefficients, *block.targets, gradient)
        return loss, gradient

    def compute_folded_scores(self, block: RowBlock, folded_coefficients: Floats) -> Floats:
        block = self._prepare_block(block)
        scores = np.empty((len(folded_coefficients), len(block)))
        write_scores(*block.kernel_arrays, folded_coefficients, scores)
        return scores

    def compute_scores(self, block: RowBlock, coefficients: Floats) -> Floats:
        """Return coefficients Xᵀ."""
        return self.compute_folded_scores(block, self.fold_scaling(coefficients))

    def compute_gradient(self, block: RowBlock, residuals: Floats) -> Floats:
        """Return residuals X."""
        block = self._prepare_block(block)
        gradient = np.zeros((len(residuals), self.column_count))
        add_gradient(*block.kernel_arrays, np.array(residuals, np.float64, order="C"), gradient)
        return self.unfold_gradient(gradient)

    def select_columns(self, block: RowBlock, column_mask: Mask, dtype: DTypeLike = np.float64) -> ColumnSubset:
        dense_mask = column_mask[self.dense_columns]
        sparse_mask = column_mask[self.sparse_start :]
        dense_start = int(column_mask[0])
        dense_end = dense_start + int(dense_mask.sum())
        is_densified = sparse_mask.any() and self.is_densified
        # Densifying needs one extra column, which receives the entries that are not selected.
        values = np.empty((int(column_mask.sum()) + 1 if is_densified else dense_end, len(block)), dtype)
        values[:dense_start] = 1
        self._write_dense_columns(block, dense_mask, values[dense_start:dense_end])
        if block.sparse is None or not sparse_mask.any():
            return ColumnSubset(values, None)
        if is_densified:
            _write_sparse_columns(block.sparse, sparse_mask, values[dense_end:])
            return ColumnSubset(values[:-1], None)
        sparse = block.sparse if sparse_mask.all() else block.sparse[:, np.flatnonzero(sparse_mask)]
        return ColumnSubset(values, sparse)

    def build_contrast(self, column: int) -> Floats:
        """Return the vector whose product with a row of coefficients is `column`'s unscaled one, times its scale."""
        contrast = np.zeros(self.column_count)
        contrast[column] = 1
        if column == 0:
            contrast[self.dense_columns] = -self.center / self.scale
        for index in self.zero_indicators.value_indices[self.zero_indicators.indicator_indices == column - 1]:
            contrast[1 + index] = self.center[index] / self.scale[index] * self.scale[column - 1]
        return contrast

    def _shift_indicator_coefficients(self, coefficients: Floats, sign: int) -> None:
        value_indices, indicator_indices = self.zero_indicators
        coefficients[:, 1 + indicator_indices] += sign * coefficients[:, 1 + value_indices] * self.center[value_indices]

    def _prepare_block(self, block: RowBlock) -> RowBlock:
        """Return the block whose columns the folded coefficients apply to."""
        if self._is_scaling_foldable:
            return block
        standardized = np.empty((len(self.center), len(block)))
        self._write_dense_columns(block, np.ones(len(self.center), bool), standardized)
        return replace(block, dense=DenseColumns.from_matrix(standardized))

    def _write_dense_columns(self, block: RowBlock, dense_mask: Mask, output: Floats) -> None:
        centers, scales, indicator_mask = self.kernel_scaling
        addresses = block.dense.addresses[dense_mask]
        write_standardized_columns(
            addresses, centers[dense_mask], scales[dense_mask], indicator_mask[dense_mask], output
        )


def _write_sparse_columns(sparse: csr_array, sparse_mask: Mask, output: Floats) -> None:
    """Write the selected columns to the rows of `output`, and all other entries to its last row."""
    row_count = output.shape[1]
    output_rows = np.where(sparse_mask, sparse_mask.cumsum() - 1, len(output) - 1)
    positions = (output_rows * row_count).take(sparse.indices)
    positions += np.repeat(np.arange(row_count), np.diff(sparse.indptr))
    output[:] = 0
    output.reshape(-1)[positions] = sparse.data
