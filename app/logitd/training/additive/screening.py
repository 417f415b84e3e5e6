"""Score tests for curves and pairs, for all features at once, from a fit's residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.glm.families import Family, Targets
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import compute_log_loss
from logitd.terms.bases import LevelBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis

SIGNAL_TO_NOISE_GRID = (1, 4, 16, 64, 256, 1024, 4096, 16384)


class Residuals(NamedTuple):
    """The first and second derivatives of each row's loss by each score."""

    gradients: Floats  # (scores, rows)
    hessian_weights: Floats

    @classmethod
    def from_scores(cls, family: Family, scores: Floats, targets: Targets) -> Residuals:
        hessian_weights = family.compute_row_hessians(scores, targets).diagonal
        gradients = compute_log_loss(family, scores, targets)[1]
        return cls(gradients.astype(np.float32), hessian_weights.astype(np.float32))


def list_main_bases(spec: ModelSpec) -> list[Basis]:
    """Return the basis of each feature's main effect, without the offset."""
    main_terms = (term for term in spec.terms if len(term.bases) == 1 and not term.is_zero_indicator)
    return [term.bases[0] for term in main_terms if term.constraint != "offset"]


def build_columns(sample: InputBlock, bases: Sequence[Basis], count: int, residuals: Residuals) -> Floats:
    """Return (features, count, rows) orthonormal columns, which span the coarse shapes of each feature."""
    columns = np.empty((len(bases), count, len(sample)), np.float32)
    for index, basis in enumerate(bases):
        if isinstance(basis, LevelBasis):
            columns[index] = compute_level_columns(sample.codes[:, basis.input_index - len(sample.numbers)], count)
        else:
            columns[index] = compute_rank_columns(sample.numbers[basis.input_index], count)
    return orthonormalize_columns(columns, residuals.hessian_weights.sum(axis=0))


def compute_rank_columns(values: Floats, count: int) -> Floats:
    """Return (count, rows) cosines of the values' ranks, of increasing frequency."""
    _, positions, value_counts = np.unique(values, return_inverse=True, return_counts=True)
    capped_counts = np.minimum(value_counts, len(values) / 8)
    ranks = (capped_counts.cumsum() - capped_counts / 2) / capped_counts.sum()
    cosines = np.cos(np.pi * np.arange(1, count + 1, dtype=np.float32)[:, None] * ranks.astype(np.float32))
    return np.asarray(cosines.take(positions, axis=1))


def compute_level_columns(codes: Ints, count: int) -> Floats:
    """Return (count, rows) indicators of the most frequent levels."""
    frequent_codes = np.argsort(-np.bincount(np.maximum(codes, 0), minlength=count), kind="stable")[:count]
    return np.equal(codes, frequent_codes[:, None]).astype(np.float32)


def orthonormalize_columns(columns: Floats, row_weights: Floats) -> Floats:
    """Center and orthonormalize each feature's (columns, rows) in order, in place. A dependent column becomes 0."""
    fractions = (row_weights / row_weights.sum()).astype(columns.dtype)
    columns -= (columns @ fractions)[:, :, None]
    for index in range(columns.shape[1]):
        column = columns[:, index]
        initial_norms = column**2 @ fractions
        earlier = columns[:, :index]
        column -= ((earlier @ (column * fractions)[:, :, None]).transpose(0, 2, 1) @ earlier)[:, 0]
        norms = column**2 @ fractions
        is_independent = norms > 1e-3 * initial_norms + 1e-9
        column *= (is_independent / np.sqrt(np.maximum(norms, 1e-30)))[:, None]
    return columns


def compute_pair_statistics(columns: Floats, residuals: Residuals) -> Floats:
    """Return the (scores, features, features, cells) squared z-score of each product of two features' columns."""
    feature_count, column_count, row_count = columns.shape
    flat = columns.reshape(-1, row_count)
    squares = flat**2
    statistics = []
    for gradients, hessian_weights in zip(*residuals, strict=True):
        score_sums = (flat * gradients) @ flat.T
        weighted_squares = squares * np.sqrt(hessian_weights)
        variances = weighted_squares @ weighted_squares.T
        # A product that rests on a few rows has a heavy-tailed statistic, which one row's variance damps.
        statistics.append(score_sums**2 / (variances + hessian_weights.mean() * 4))
    by_feature = np.reshape(statistics, (-1, feature_count, column_count, feature_count, column_count))
    return by_feature.transpose(0, 1, 3, 2, 4).reshape(len(statistics), feature_count, feature_count, -1)


def compute_log_bayes_factors(statistics: Floats, relative_variances: Floats) -> Floats:
    """Return the evidence for an effect against none, at its best prior scale, summing over the first and last axes.

    `relative_variances` is the prior variance of each cell on the last axis, and 0 for a cell that does not exist.
    """
    score_count = len(statistics)
    dimension_count = max(score_count - 1, 1)
    totals = statistics.sum(axis=0) * (dimension_count / score_count)
    best = np.zeros(totals.shape[:-1])
    for signal_to_noise in SIGNAL_TO_NOISE_GRID:
        ratios = signal_to_noise * relative_variances
        log_factors = (totals * ratios / (1 + ratios) - dimension_count * np.log1p(ratios)).sum(axis=-1) / 2
        best = np.maximum(best, log_factors)
    return best


def score_pairs(columns: Floats, is_numeric: Sequence[bool], residuals: Residuals) -> Floats:
    """Return the (features, features) log Bayes factor of each pair, above the diagonal."""
    decay = 1 / np.arange(1, columns.shape[1] + 1, dtype=np.float32) ** 2
    axis_variances = np.where(np.array(is_numeric)[:, None], decay, 1) * columns.any(axis=2)
    relative_variances = axis_variances[:, None, :, None] * axis_variances[None, :, None, :]
    relative_variances = relative_variances.reshape(len(columns), len(columns), -1)
    return np.triu(compute_log_bayes_factors(compute_pair_statistics(columns, residuals), relative_variances), 1)


def score_curves(columns: Floats, residuals: Residuals) -> Floats:
    """Return the log Bayes factor of each feature's columns as a main effect."""
    score_sums = columns @ residuals.gradients.T
    variances = columns**2 @ residuals.hessian_weights.T + residuals.hessian_weights.mean() * 4
    statistics = (score_sums**2 / variances).transpose(2, 0, 1)
    return compute_log_bayes_factors(statistics, columns.any(axis=2).astype(float))
