"""Kernels over the labels and keys of rows."""

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.optimizer.kernels.compiler import (
    INDEX,
    INDICES,
    LABELS,
    OUTPUT_INDICES,
    OUTPUT_VECTOR,
    VECTOR,
    compile_kernel,
)

HASH_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9)
FIRST_MULTIPLIER, SECOND_MULTIPLIER = map(np.uint64, HASH_MULTIPLIERS)


@compile_kernel((INDICES, INDEX, OUTPUT_VECTOR))
def write_uniforms(keys: Ints, salt: int, uniforms: Floats) -> None:
    """Hash each of the 64-bit `keys` to [0, 1)."""
    for i in range(len(keys)):
        bits = np.uint64(keys[i] + salt) * FIRST_MULTIPLIER
        bits = (bits ^ (bits >> np.uint64(31))) * SECOND_MULTIPLIER
        bits ^= bits >> np.uint64(31)
        uniforms[i] = np.int64(bits >> np.uint64(11)) * 2.0**-53


@compile_kernel((LABELS, VECTOR, OUTPUT_INDICES, OUTPUT_VECTOR))
def add_label_totals(labels: Ints, sample_weights: Floats, label_counts: Ints, label_weights: Floats) -> None:
    """Count the rows of each label that have a positive weight, and sum their weights."""
    for i in range(len(labels)):
        label_counts[labels[i]] += sample_weights[i] > 0
        label_weights[labels[i]] += sample_weights[i]


@compile_kernel((LABELS, OUTPUT_INDICES, OUTPUT_INDICES))
def write_ranks(labels: Ints, next_ranks: Ints, ranks: Ints) -> None:
    """Number the rows of each label from its entry in `next_ranks`, which is advanced."""
    for i in range(len(labels)):
        ranks[i] = next_ranks[labels[i]]
        next_ranks[labels[i]] += 1
