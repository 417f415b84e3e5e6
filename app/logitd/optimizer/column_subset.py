"""Selected columns of the design matrix for one block, materialized for the products that Hessians need."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import csr_array

from logitd.arrays import Floats
from logitd.optimizer.kernels.sparse import add_sparse_gram
from logitd.optimizer.row_blocks import get_csr_arrays

STACKED_CELLS = 1 << 18  # fits the CPU cache


@dataclass(frozen=True)
class ColumnSubset:
    """The matrix X = [denseᵀ, sparse]."""

    dense: Floats  # (columns, rows)
    sparse: csr_array | None  # (rows, further columns)

    def compute_scores(self, coefficients: Floats) -> Floats:
        """Return coefficients Xᵀ."""
        scores: Floats = np.dot(coefficients[:, : len(self.dense)], self.dense)
        if self.sparse is not None:
            scores += (self.sparse @ coefficients[:, len(self.dense) :].T).T
        return scores

    def compute_gradients(self, residuals: Floats) -> Floats:
        """Return residuals X."""
        dense_gradients: Floats = np.dot(residuals, self.dense.T)
        return dense_gradients if self.sparse is None else np.hstack([dense_gradients, residuals @ self.sparse])

    def compute_gram(self, row_weights: Floats) -> Floats:
        """Return Xᵀ diag(row_weights) X."""
        weighted_dense = self.dense * np.sqrt(row_weights).astype(self.dense.dtype)
        dense_gram: Floats = np.dot(weighted_dense, weighted_dense.T)
        if self.sparse is None:
            return dense_gram
        cross_gram = self.sparse.T @ (self.dense * row_weights).T
        sparse_gram = _compute_sparse_gram(self.sparse, row_weights)
        return np.block([[dense_gram, cross_gram.T], [cross_gram, sparse_gram]])

    def compute_pairwise_grams(self, factors: Floats) -> Floats:
        """Return the matrix whose block (i, j) is Xᵀ diag(factors[i] * factors[j]) X."""
        if self.sparse is not None:
            indices = range(len(factors))
            grams = {}
            for i, j in combinations_with_replacement(indices, 2):
                grams[i, j] = grams[j, i] = self.compute_gram(factors[i] * factors[j])
            return np.block([[grams[i, j] for j in indices] for i in indices])
        size = len(factors) * len(self.dense)
        factors = factors.astype(self.dense.dtype)
        total = np.zeros((size, size), self.dense.dtype)
        chunk_rows = max(2 * size, STACKED_CELLS // size)
        for start in range(0, factors.shape[1], chunk_rows):
            rows = slice(start, start + chunk_rows)
            stacked = (factors[:, None, rows] * self.dense[:, rows]).reshape(size, -1)
            total += np.dot(stacked, stacked.T)
        return total

    def compute_gram_diagonals(self, row_weights: Floats) -> Floats:
        """Return the diagonal of `compute_gram` for each row of the two-dimensional `row_weights`."""
        dense_diagonals: Floats = np.dot(row_weights.astype(self.dense.dtype), (self.dense**2).T)
        if self.sparse is None:
            return dense_diagonals
        return np.hstack([dense_diagonals, row_weights @ self.sparse.power(2)])

    def compute_quadratic_forms(self, matrix: Floats) -> Floats:
        """Return xᵀ matrix x for each row x."""
        split = len(self.dense)
        products = np.dot(matrix[:split, :split], self.dense)
        if self.sparse is not None:
            products += (self.sparse @ (matrix[split:, :split] + matrix[:split, split:].T)).T
        forms: Floats = np.einsum("ij,ij->j", products, self.dense)
        if self.sparse is not None:
            forms += _compute_sparse_quadratic_forms(self.sparse, matrix[split:, split:])
        return forms


def _compute_sparse_gram(sparse: csr_array, row_weights: Floats) -> Floats:
    upper = np.zeros((sparse.shape[1], sparse.shape[1]))
    add_sparse_gram(*get_csr_arrays(sparse), np.ascontiguousarray(row_weights), upper)
    gram = upper + upper.T
    gram.flat[:: len(gram) + 1] /= 2
    return gram


def _compute_sparse_quadratic_forms(sparse: csr_array, matrix: Floats) -> Floats:
    """Each row has few entries, so look up their pairs. Shorter rows are padded with the value 0."""
    entry_counts = np.diff(sparse.indptr)
    is_stored = np.arange(entry_counts.max(initial=0)) < entry_counts[:, None]
    columns = np.zeros(is_stored.shape, np.intp)
    values = np.zeros(is_stored.shape)
    columns[is_stored] = sparse.indices
    values[is_stored] = sparse.data
    forms = np.zeros(len(entry_counts))
    for entry_columns, entry_values in zip(columns.T, values.T, strict=True):
        forms += entry_values * np.vecdot(matrix[entry_columns[:, None], columns], values)
    return forms
