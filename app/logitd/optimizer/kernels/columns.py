"""Kernels that summarize and copy the dense columns at `addresses`."""

import numpy as np

from logitd.arrays import Floats, Ints, Mask
from logitd.optimizer.kernels.compiler import (
    ADDRESS_MATRIX,
    ADDRESSES,
    INDEX,
    INDICES,
    MASK,
    OUTPUT_FLOAT32_MATRIX,
    OUTPUT_MATRIX,
    VECTOR,
    compile_kernel,
    compile_scalar_helper,
    view_column,
)

MAX_RUN_ROWS = 256
SCALING = (VECTOR, VECTOR, MASK)  # each column's center, its scale, and whether it has a zero indicator


@compile_kernel((ADDRESSES, VECTOR, INDEX, OUTPUT_MATRIX))
def write_shifted_sums(addresses: Ints, sample_weights: Floats, origin_row: int, output: Floats) -> None:
    """Write each column's value in `origin_row`, and the weighted sums of the differences from it and their squares."""
    row_count = len(sample_weights)
    last = len(addresses) - 1
    for left in range(0, last + 1, 2):  # two streams keep more reads in flight than one
        right = min(left + 1, last)
        left_column = view_column(addresses[left], 0, row_count)
        right_column = view_column(addresses[right], 0, row_count)
        left_origin = left_column[origin_row]
        right_origin = right_column[origin_row]
        left_sum = left_squares = right_sum = right_squares = 0.0
        for i in range(row_count):
            left_difference = left_column[i] - left_origin
            right_difference = right_column[i] - right_origin
            left_sum += sample_weights[i] * left_difference
            right_sum += sample_weights[i] * right_difference
            left_squares += sample_weights[i] * left_difference * left_difference
            right_squares += sample_weights[i] * right_difference * right_difference
        for index, value in enumerate((left_origin, left_sum, left_squares)):
            output[index, left] = value
        for index, value in enumerate((right_origin, right_sum, right_squares)):
            output[index, right] = value


@compile_kernel((ADDRESSES, INDEX, INDICES, OUTPUT_MATRIX, INDEX))
def copy_rows(addresses: Ints, row_count: int, row_indices: Ints, output: Floats, output_start: int) -> None:
    """Copy the rows at `row_indices` to the (columns, rows) `output`, from its row `output_start`."""
    for j in range(len(addresses)):
        column = view_column(addresses[j], 0, row_count)
        output_column = output[j, output_start:]
        for i in range(len(row_indices)):
            output_column[i] = column[row_indices[i]]


@compile_scalar_helper
def _standardize_value(value: float, center: float, scale: float, has_indicator: bool) -> float:
    return 0.0 if has_indicator & (value == 0) else (value - center) / scale


@compile_kernel((ADDRESSES, *SCALING, OUTPUT_MATRIX), (ADDRESSES, *SCALING, OUTPUT_FLOAT32_MATRIX))
def write_standardized_columns(
    addresses: Ints, centers: Floats, scales: Floats, indicator_mask: Mask, output: Floats
) -> None:
    """`output` is (columns, rows)."""
    row_count = output.shape[1]
    for j in range(len(addresses)):
        column = view_column(addresses[j], 0, row_count)
        center = centers[j]
        scale = scales[j]
        has_indicator = indicator_mask[j]
        for i in range(row_count):
            output[j, i] = _standardize_value(column[i], center, scale, has_indicator)


@compile_kernel((ADDRESS_MATRIX, INDICES, INDICES, INDICES, *SCALING, OUTPUT_MATRIX))
def write_standardized_rows(
    addresses_by_block: Ints,
    block_starts: Ints,
    rows: Ints,
    positions: Ints,
    centers: Floats,
    scales: Floats,
    indicator_mask: Mask,
    output: Floats,
) -> None:
    """Write the table's row `rows[i]` to `output[positions[i]]`, after a 1 for the intercept.

    `block_starts` has the first row of each block, and the row count. Consecutive rows are read together.
    """
    run = np.empty((len(centers), MAX_RUN_ROWS + 1))  # the odd stride spreads a row over the cache's sets
    start = 0
    while start < len(rows):
        block_index = np.searchsorted(block_starts, rows[start], side="right") - 1
        max_length = min(MAX_RUN_ROWS, len(rows) - start, block_starts[block_index + 1] - rows[start])
        length = 1
        while length < max_length and rows[start + length] == rows[start] + length:
            length += 1
        for j in range(len(centers)):
            column = view_column(addresses_by_block[block_index, j], rows[start] - block_starts[block_index], length)
            for i in range(length):
                run[j, i] = column[i]
        for i in range(length):
            position = np.uint64(positions[start + i])
            output[position, 0] = 1
            for j in range(len(centers)):
                output[position, j + 1] = run[j, i]
            for j in range(len(centers)):
                value = output[position, j + 1]
                output[position, j + 1] = _standardize_value(value, centers[j], scales[j], indicator_mask[j])
        start += length
