"""The objective's hot loop: scores, log loss and gradient, one tile of rows at a time.

A tile stays in the CPU cache between its scores and its gradient, so a pass reads the table once. The design matrix is
the intercept, the dense columns at `addresses`, and the sparse columns in CSR arrays, which may be empty.
Coefficients and gradients are (scores, columns), and scores and residuals are (scores, rows).
"""

import math
from typing import Any

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.optimizer.kernels.compiler import (
    ADDRESSES,
    CSR,
    LABELS,
    MATRIX,
    OUTPUT_MATRIX,
    VECTOR,
    compile_helper,
    compile_kernel,
    view_column,
)
from logitd.optimizer.kernels.elementary import compute_exp, compute_log1p

TILE_ROWS = 1024
MULTINOMIAL_TILE_ROWS = 512  # one sweep stays in the L1 cache for all classes
FIRST_ROW: Any = np.intp(0)  # a literal 0 has a type of its own, for which a helper would be compiled again
SWEEP_COLUMNS = 4  # columns that share one load and store of the scores


@compile_helper
def _write_tile_scores(
    addresses: Ints, row_offsets: Ints, columns: Ints, values: Floats, coefficients: Floats, start: int, scores: Floats
) -> None:
    score_count, row_count = scores.shape
    last = len(addresses) - 1
    for k in range(score_count):
        for i in range(row_count):
            scores[k, i] = coefficients[k, 0]
    for j in range(0, last + 1, SWEEP_COLUMNS):
        # The last sweep is filled by repeating the last column with the coefficient 0.
        x0 = view_column(addresses[j], start, row_count)
        x1 = view_column(addresses[min(j + 1, last)], start, row_count)
        x2 = view_column(addresses[min(j + 2, last)], start, row_count)
        x3 = view_column(addresses[min(j + 3, last)], start, row_count)
        for k in range(score_count):
            c0 = coefficients[k, j + 1]
            c1 = coefficients[k, j + 2] if j + 1 <= last else 0.0
            c2 = coefficients[k, j + 3] if j + 2 <= last else 0.0
            c3 = coefficients[k, j + 4] if j + 3 <= last else 0.0
            for i in range(row_count):
                scores[k, i] += c0 * x0[i] + c1 * x1[i] + c2 * x2[i] + c3 * x3[i]
    if not len(values):
        return
    for k in range(score_count):
        sparse_coefficients = coefficients[k, last + 2 :]
        for i in range(row_count):
            score = 0.0
            for entry in range(np.uint32(row_offsets[start + i]), np.uint32(row_offsets[start + i + 1])):
                score += sparse_coefficients[np.uint32(columns[entry])] * values[entry]
            scores[k, i] += score


@compile_helper
def _add_tile_gradient(
    addresses: Ints, row_offsets: Ints, columns: Ints, values: Floats, residuals: Floats, start: int, gradient: Floats
) -> None:
    score_count, row_count = residuals.shape
    last = len(addresses) - 1
    for k in range(score_count):
        total = 0.0
        for i in range(row_count):
            total += residuals[k, i]
        gradient[k, 0] += total
    for j in range(last - last % SWEEP_COLUMNS, -1, -SWEEP_COLUMNS):  # backward, from the columns that were read last
        x0 = view_column(addresses[j], start, row_count)
        x1 = view_column(addresses[min(j + 1, last)], start, row_count)
        x2 = view_column(addresses[min(j + 2, last)], start, row_count)
        x3 = view_column(addresses[min(j + 3, last)], start, row_count)
        for k in range(score_count):
            sum0 = sum1 = sum2 = sum3 = 0.0
            for i in range(row_count):
                residual = residuals[k, i]
                sum0 += residual * x0[i]
                sum1 += residual * x1[i]
                sum2 += residual * x2[i]
                sum3 += residual * x3[i]
            sums = (sum0, sum1, sum2, sum3)
            for offset in range(min(SWEEP_COLUMNS, last + 1 - j)):
                gradient[k, 1 + j + offset] += sums[offset]
    if not len(values):
        return
    for k in range(score_count):
        sparse_gradient = gradient[k, last + 2 :]
        for i in range(row_count):
            residual = residuals[k, i]
            for entry in range(np.uint32(row_offsets[start + i]), np.uint32(row_offsets[start + i + 1])):
                sparse_gradient[np.uint32(columns[entry])] += residual * values[entry]


@compile_helper
def _apply_binomial_loss(scores: Floats, labels: Ints, sample_weights: Floats) -> float:
    loss = 0.0
    for i in range(len(labels)):
        sign = 1.0 - 2 * np.int32(labels[i])
        log_odds_against = sign * scores[0, i]
        smaller_odds = compute_exp(-abs(log_odds_against))
        is_misclassified = log_odds_against > 0
        loss += sample_weights[i] * (compute_log1p(smaller_odds) + (log_odds_against if is_misclassified else 0.0))
        scores[0, i] = sign * sample_weights[i] * (1.0 if is_misclassified else smaller_odds) / (1 + smaller_odds)
    return loss


@compile_helper
def _apply_multinomial_loss(scores: Floats, labels: Ints, sample_weights: Floats, scratch: Floats) -> float:
    score_count, row_count = scores.shape
    max_scores = scratch[0]
    label_scores = scratch[1]
    # The label's residual is minus the total of the other classes, because p - 1 cancels where p is near 1.
    other_totals = scratch[2]
    factors = scratch[3]
    for i in range(row_count):
        label_scores[i] = scores[labels[i], i]
        max_scores[i] = label_scores[i]
        scores[labels[i], i] = -math.inf
        other_totals[i] = 0
    for k in range(score_count):
        for i in range(row_count):
            max_scores[i] = scores[k, i] if scores[k, i] > max_scores[i] else max_scores[i]
    for k in range(score_count):
        for i in range(row_count):
            scores[k, i] = compute_exp(scores[k, i] - max_scores[i])
            other_totals[i] += scores[k, i]
    for i in range(row_count):
        label_scores[i] -= max_scores[i]
        factors[i] = other_totals[i] + compute_exp(label_scores[i])
    loss = 0.0
    for i in range(row_count):
        loss += sample_weights[i] * (math.log(factors[i]) - label_scores[i])
        factors[i] = sample_weights[i] / factors[i]
        scores[labels[i], i] = -other_totals[i]
    for k in range(score_count):
        for i in range(row_count):
            scores[k, i] *= factors[i]
    return loss


@compile_kernel((OUTPUT_MATRIX, LABELS, VECTOR))
def apply_loss(scores: Floats, labels: Ints, sample_weights: Floats) -> float:
    """Return the weighted sum of the log loss, and replace each score by the derivative with respect to it."""
    if len(scores) == 1:
        return _apply_binomial_loss(scores, labels, sample_weights)
    return _apply_multinomial_loss(scores, labels, sample_weights, np.empty((4, len(labels))))


@compile_kernel((MATRIX, LABELS, VECTOR, VECTOR, OUTPUT_MATRIX, OUTPUT_MATRIX))
def write_cutpoint_residuals(
    scores: Floats, labels: Ints, sample_weights: Floats, cutpoints: Floats, residuals: Floats, class_sums: Floats
) -> float:
    """Return the sum of the binary losses at each row's lower and upper cutpoint, and write their (2, rows) residuals.

    Add the lower residuals, the upper residuals and the weights to the (classes, 3) `class_sums`.
    """
    side_weights = np.empty(len(labels))
    side_labels = np.empty(len(labels), np.int16)
    loss = 0.0
    for side in range(2):
        # The first class has no lower cutpoint, and the last has no upper one, so their weight is 0.
        class_cutpoints = np.zeros(len(class_sums))
        class_factors = np.zeros(len(class_sums))
        for j in range(len(cutpoints)):
            class_cutpoints[j + 1 - side] = cutpoints[j]
            class_factors[j + 1 - side] = 1
        for i in range(len(labels)):
            label = np.uint16(labels[i])
            residuals[side, i] = scores[0, i] - class_cutpoints[label]
            side_weights[i] = sample_weights[i] * class_factors[label]
            side_labels[i] = 1 - side
        loss += _apply_binomial_loss(residuals[side : side + 1], side_labels, side_weights)
    for i in range(len(labels)):
        label = np.uint16(labels[i])
        class_sums[label, 0] += residuals[0, i]
        class_sums[label, 1] += residuals[1, i]
        class_sums[label, 2] += sample_weights[i]
    return loss


@compile_kernel((ADDRESSES, *CSR, MATRIX, OUTPUT_MATRIX))
def write_scores(
    addresses: Ints, row_offsets: Ints, columns: Ints, values: Floats, coefficients: Floats, scores: Floats
) -> None:
    _write_tile_scores(addresses, row_offsets, columns, values, coefficients, FIRST_ROW, scores)


@compile_kernel((ADDRESSES, *CSR, OUTPUT_MATRIX, OUTPUT_MATRIX))
def add_gradient(
    addresses: Ints, row_offsets: Ints, columns: Ints, values: Floats, residuals: Floats, gradient: Floats
) -> None:
    _add_tile_gradient(addresses, row_offsets, columns, values, residuals, FIRST_ROW, gradient)


@compile_kernel((ADDRESSES, *CSR, MATRIX, LABELS, VECTOR, OUTPUT_MATRIX))
def add_loss_gradient(
    addresses: Ints,
    row_offsets: Ints,
    columns: Ints,
    values: Floats,
    coefficients: Floats,
    labels: Ints,
    sample_weights: Floats,
    gradient: Floats,
) -> float:
    """Return the loss at `coefficients`, and add its gradient to `gradient`."""
    loss = 0.0
    tile_rows = TILE_ROWS if len(coefficients) == 1 else MULTINOMIAL_TILE_ROWS
    for start in range(0, len(labels), tile_rows):
        stop = min(start + tile_rows, len(labels))
        scores = np.empty((len(coefficients), stop - start))
        _write_tile_scores(addresses, row_offsets, columns, values, coefficients, start, scores)
        loss += apply_loss(scores, labels[start:stop], sample_weights[start:stop])
        _add_tile_gradient(addresses, row_offsets, columns, values, scores, start, gradient)
    return loss
