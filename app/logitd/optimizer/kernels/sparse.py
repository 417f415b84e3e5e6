"""Sums over the rows of CSR arrays."""

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.optimizer.kernels.compiler import CSR, OUTPUT_MATRIX, OUTPUT_VECTOR, VECTOR, compile_kernel


@compile_kernel((*CSR, VECTOR, OUTPUT_VECTOR, OUTPUT_VECTOR))
def add_sparse_sums(
    row_offsets: Ints, columns: Ints, values: Floats, row_weights: Floats, sums: Floats, nonzero_weights: Floats
) -> None:
    """Add each column's weighted sum, and the weight of the rows in which it is nonzero."""
    for i in range(len(row_weights)):
        weight = row_weights[i]
        for entry in range(np.uint32(row_offsets[i]), np.uint32(row_offsets[i + 1])):
            column = np.uint32(columns[entry])
            sums[column] += weight * values[entry]
            nonzero_weights[column] += weight if values[entry] else 0.0


@compile_kernel((*CSR, VECTOR, OUTPUT_MATRIX))
def add_sparse_gram(row_offsets: Ints, columns: Ints, values: Floats, row_weights: Floats, upper: Floats) -> None:
    """Add the upper triangle of Xᵀ diag(row_weights) X, for CSR arrays with increasing columns in each row."""
    for i in range(len(row_weights)):
        row_end = np.uint64(row_offsets[i + 1])
        for left in range(np.uint64(row_offsets[i]), row_end):
            weighted_value = row_weights[i] * values[left]
            if weighted_value != 0:
                output = upper[np.uint32(columns[left])]
                for right in range(left, row_end):
                    output[np.uint32(columns[right])] += weighted_value * values[right]
