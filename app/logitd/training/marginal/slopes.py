"""The derivative of the probability by each numeric feature: p (1 - p) times the derivative of the score."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from logitd.arrays import Floats
from logitd.glm.blocks import DenseBlock, MatrixBlock, SparseBlock, multiply_row_wise
from logitd.schema.inputs import BasisInputs
from logitd.terms.bases import LevelBasis, SplineBasis, ZeroBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis, Term
from logitd.training.marginal.sums import (
    EffectSums,
    GradientDesign,
    ScoredRows,
    omit_gradients,
    sum_columns,
)


class VaryingTerm(NamedTuple):
    """A term whose derivative by the feature of the basis at `axis` differs between rows."""

    term: Term
    axis: int
    columns: slice


class SlopeSummer:
    """Linear terms share one sum, that of p (1 - p). Each feature in a curve or a pair has one more."""

    def __init__(self, spec: ModelSpec, coefficients: Floats, design: GradientDesign) -> None:
        self._coefficients = coefficients
        self._design = design
        self._feature_count = len(spec.table_schema.numeric_features)
        self._linear_columns: dict[int, int] = {}  # by input index, like the next
        self._varying_terms: dict[int, list[VaryingTerm]] = {}
        for term, columns in zip(spec.terms, spec.term_slices, strict=True):
            if term.is_linear:
                self._linear_columns[term.bases[0].input_index] = columns.start
                continue
            for axis, basis in enumerate(term.bases):
                if not isinstance(basis, LevelBasis | ZeroBasis):
                    self._varying_terms.setdefault(basis.input_index, []).append(VaryingTerm(term, axis, columns))

    @property
    def sum_count(self) -> int:
        return 1 + len(self._varying_terms)

    def sum_rows(self, rows: ScoredRows) -> EffectSums:
        probabilities = expit(rows.scores)
        variances = rows.block.sample_weights * probabilities * (1 - probabilities)
        slopes = np.zeros((self.sum_count, len(variances)))
        slopes[0] = 1
        column_sums = np.zeros((self.sum_count, len(self._coefficients) if self._design else 0))
        for sum_index, varying_terms in enumerate(self._varying_terms.values(), start=1):
            for term, axis, columns in varying_terms:
                for derivatives in _differentiate_term(term, axis, rows.inputs):
                    slopes[sum_index] += derivatives.compute_scores(self._coefficients[None, columns])[0]
                    if self._design:
                        column_sums[sum_index, columns] += sum_columns(variances[None], derivatives)[0]
        values = slopes @ variances
        if not self._design:
            return omit_gradients(values)
        slopes *= variances * (1 - 2 * probabilities)
        gradients = self._design.compute_gradient(rows.block, slopes) + self._design.scale_gradient(column_sums)
        return EffectSums(values, gradients)

    def build_effects(self, sums: EffectSums) -> EffectSums:
        """Return the sums of each numeric feature's effect, given the merged results of `sum_rows`."""
        linear_inputs = list(self._linear_columns)
        linear_columns = list(self._linear_columns.values())
        linear_slopes = np.zeros(self._feature_count)
        linear_slopes[linear_inputs] = self._coefficients[linear_columns]
        varying_inputs = list(self._varying_terms)
        values = linear_slopes * sums.values[0]
        values[varying_inputs] += sums.values[1:]
        if not self._design:
            return omit_gradients(values)
        column_sums = np.zeros((self._feature_count, len(self._coefficients)))
        column_sums[linear_inputs, linear_columns] = sums.values[0]
        gradients = np.outer(linear_slopes, sums.gradients[0]) + self._design.scale_gradient(column_sums)
        gradients[varying_inputs] += sums.gradients[1:]
        return EffectSums(values, gradients)


def _differentiate_term(term: Term, axis: int, inputs: BasisInputs) -> Iterator[MatrixBlock]:
    """Yield blocks whose sum is the derivative of the term's columns by the feature of the basis at `axis`."""
    other_factors = [basis.evaluate_columns(inputs) for index, basis in enumerate(term.bases) if index != axis]
    for derivatives in _differentiate_basis(term.bases[axis], inputs):
        yield reduce(multiply_row_wise, [*other_factors[:axis], derivatives, *other_factors[axis:]])


def _differentiate_basis(basis: Basis, inputs: BasisInputs) -> Iterator[MatrixBlock]:
    """Yield blocks whose sum is the derivative. At a knot it is the mean of both sides, like a central difference."""
    numbers = inputs.numbers[basis.input_index]
    pieces = basis.pieces
    if not isinstance(basis, SplineBasis):
        yield DenseBlock(np.full((1, len(numbers)), pieces.scales[0]))
        return
    side_indices = [pieces.breakpoints.searchsorted(numbers, side="right")]
    if basis.degree == 1:
        side_indices.append(pieces.breakpoints.searchsorted(numbers, side="left"))
    powers = np.arange(pieces.degree, 0, -1)
    polynomials = pieces.polynomials[..., :-1] * powers * pieces.scales[:, None, None] / len(side_indices)
    for piece_indices in side_indices:
        positions = pieces.compute_positions(numbers, piece_indices)
        values = np.zeros((polynomials.shape[1], len(numbers)))
        for power_coefficients in polynomials.T:
            values *= positions
            values += power_coefficients.take(piece_indices, axis=1)
        yield SparseBlock(pieces.column_indices[piece_indices], values.T, basis.width)
