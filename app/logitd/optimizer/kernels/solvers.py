"""The inner loops of the solvers that update one row or one coordinate at a time."""

import math

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.optimizer.kernels.compiler import (
    CSR,
    INDEX,
    LABELS,
    MATRIX,
    OUTPUT_MATRIX,
    OUTPUT_VECTOR,
    VECTOR,
    compile_kernel,
)


@compile_kernel((OUTPUT_MATRIX, MATRIX, VECTOR, MATRIX, *CSR, LABELS, VECTOR, VECTOR))
def run_sgd_steps(
    coefficients: Floats,
    free_mask: Floats,
    weight_decay: Floats,
    dense: Floats,
    row_offsets: Ints,
    sparse_columns: Ints,
    sparse_values: Floats,
    labels: Ints,
    sample_weights: Floats,
    step_sizes: Floats,
) -> None:
    """Take one stochastic step for each row, in order. `dense` is (rows, columns), with the intercept first.

    `row_offsets`, `sparse_columns` and `sparse_values` are the CSR arrays of the other columns.
    """
    score_count = coefficients.shape[0]
    dense_count = dense.shape[1]
    errors = np.empty(score_count)  # holds the scores until they are converted
    for i in range(len(labels)):
        row = dense[i]
        entries = range(row_offsets[i], row_offsets[i + 1]) if len(sparse_values) else range(np.int32(0))
        for k in range(score_count):
            class_coefficients = coefficients[k]
            score = 0.0
            for j in range(dense_count):
                score += class_coefficients[j] * row[j]
            for j in entries:
                score += class_coefficients[sparse_columns[j]] * sparse_values[j]
            errors[k] = score
        if score_count == 1:
            errors[0] = labels[i] - 1 / (1 + math.exp(min(-errors[0], 700.0)))
        else:
            max_score = -math.inf
            total = 0.0
            for k in range(score_count):
                max_score = max(max_score, errors[k])
            for k in range(score_count):
                errors[k] = math.exp(errors[k] - max_score)
                total += errors[k]
            for k in range(score_count):
                errors[k] = (labels[i] == k) - errors[k] / total
        step_size = step_sizes[i] * sample_weights[i]
        for k in range(score_count):
            class_coefficients = coefficients[k]
            is_free = free_mask[k]
            error = errors[k]
            for j in range(dense_count):
                descent = error * row[j] - weight_decay[j] * class_coefficients[j]
                class_coefficients[j] += step_size * is_free[j] * descent
            for j in entries:
                column = sparse_columns[j]
                descent = error * sparse_values[j] - weight_decay[column] * class_coefficients[column]
                class_coefficients[column] += step_size * is_free[column] * descent


@compile_kernel((MATRIX, OUTPUT_VECTOR, OUTPUT_VECTOR, VECTOR, INDEX))
def run_coordinate_descent(
    hessian: Floats, gradient: Floats, parameters: Floats, l1_strengths: Floats, max_sweeps: int
) -> None:
    """Move `parameters` to the minimum of a quadratic plus an L1 penalty. Updates `gradient` too."""
    total_decrease = 0.0
    for _ in range(max_sweeps):
        decrease = 0.0
        for j in range(len(parameters)):
            row = hessian[j]
            if row[j] > 0:
                numerator = row[j] * parameters[j] - gradient[j]
                thresholded = math.copysign(max(abs(numerator) - l1_strengths[j], 0.0), numerator)
                change = thresholded / row[j] - parameters[j]
                if change != 0:
                    parameters[j] += change
                    decrease += row[j] * change * change
                    for other in range(len(parameters)):
                        gradient[other] += change * row[other]
        total_decrease += decrease
        if decrease <= 1e-8 * total_decrease:
            return
