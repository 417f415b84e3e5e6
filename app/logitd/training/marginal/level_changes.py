"""The change in probability when every row moves from a categorical feature's reference level to another level."""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import expit

from logitd.arrays import Floats, Ints
from logitd.glm.blocks import MatrixBlock
from logitd.glm.families import MAX_EXPONENT
from logitd.schema.features import CategoricalFeature
from logitd.scoring.coefficients import FittedTerm
from logitd.scoring.column_scorer import compute_contributions
from logitd.terms.term import Term
from logitd.training.marginal.sums import (
    EffectSums,
    GradientDesign,
    ScoredRows,
    omit_gradients,
    sum_columns,
)

INTERPOLATION_DECAY = 25  # the interpolation error is about exp(-25)
MIN_HALF_WIDTH = 1e-3


class LevelTerm(NamedTuple):
    """A term of the feature, as the product of the level indicators and `other_factor`."""

    other_factor: Term  # the intercept, for the main effect
    columns: Ints  # (levels, columns of other_factor)


class Interpolation(NamedTuple):
    nodes: Floats
    weights: Floats  # (levels, nodes): converts a function's values at the nodes to those at the levels


class LevelSummer:
    """Sums the probability of all rows under each level of one feature.

    Without a pair, that sum is a smooth function of the level's coefficient alone. So it is interpolated from a few
    values of the coefficient, and a thousand levels cost about as much as thirty.
    """

    def __init__(
        self, feature: CategoricalFeature, terms: list[tuple[Term, slice]], coefficients: Floats, design: GradientDesign
    ) -> None:
        """`terms` are those that contain `feature`, with their columns."""
        self._design = design
        self._reference_index = feature.reference_index
        self._fitted_terms = [FittedTerm(*term.extend_for_scoring(coefficients[None, span])) for term, span in terms]
        self._level_terms = [_split_term(term, span, feature.name) for term, span in terms]
        self._coefficients = [coefficients[level_term.columns] for level_term in self._level_terms]
        self._has_pair = any(len(term.bases) == 2 for term, _ in terms)
        self._interpolation = None if self._has_pair else _build_interpolation(self._coefficients[0][:, 0])
        if self._interpolation:
            self._coefficients = [self._interpolation.nodes[:, None]]

    @property
    def sum_count(self) -> int:
        return len(self._coefficients[0])

    def sum_rows(self, rows: ScoredRows) -> EffectSums:
        """Each gradient is followed by the sums of each term's other factor, which `build_effects` moves into it."""
        factors = [level_term.other_factor.evaluate_columns(rows.inputs) for level_term in self._level_terms]
        other_scores = rows.scores - compute_contributions(rows.inputs, self._fitted_terms)
        probabilities = self._compute_level_probabilities(other_scores, factors)
        values = probabilities @ rows.block.sample_weights
        if not self._design:
            return omit_gradients(values)
        variances = 1 - probabilities
        variances *= probabilities
        variances *= rows.block.sample_weights
        factor_sums = [sum_columns(variances, factor) for factor in factors]
        return EffectSums(values, np.hstack([self._design.compute_gradient(rows.block, variances), *factor_sums]))

    def build_effects(self, sums: EffectSums) -> EffectSums:
        """Return the sums of the effect of each level but the reference, given the merged results of `sum_rows`."""
        values, gradients = sums
        if self._interpolation:
            # Unlike a BLAS product, this gives levels with equal coefficients an effect of exactly 0.
            values = (self._interpolation.weights * values).sum(axis=1)
            gradients = self._interpolation.weights @ gradients
        if self._design:
            gradients = self._move_factor_sums(gradients, self._design.column_count)
        return EffectSums(self._subtract_reference(values), self._subtract_reference(gradients))

    def _compute_level_probabilities(self, other_scores: Floats, factors: list[MatrixBlock]) -> Floats:
        """Return the (levels or nodes, rows) probabilities. `other_scores` are the scores without this feature."""
        if self._has_pair:
            pairs = zip(factors, self._coefficients, strict=True)
            return expit(sum((factor.compute_scores(coefficients) for factor, coefficients in pairs), other_scores))
        # A product of odds needs one exponential for each row, not one for each level and row.
        denominators = _compute_inverse_odds(self._coefficients[0]) * _compute_inverse_odds(other_scores)
        denominators += 1
        return np.reciprocal(denominators, out=denominators)

    def _move_factor_sums(self, sums: Floats, column_count: int) -> Floats:
        """Under one level, only that level's columns are nonzero. They are sparse, and so are never scaled."""
        gradients = sums[:, :column_count].copy()
        start = column_count
        for _, columns in self._level_terms:
            stop = start + columns.shape[1]
            gradients[:, columns] = 0
            np.put_along_axis(gradients, columns, sums[:, start:stop], axis=1)
            start = stop
        return gradients

    def _subtract_reference(self, level_values: Floats) -> Floats:
        differences: Floats = level_values - level_values[self._reference_index]
        return np.delete(differences, self._reference_index, axis=0)


def _compute_inverse_odds(scores: Floats) -> Floats:
    """The product of two results is finite."""
    return np.asarray(np.exp(-scores.clip(-MAX_EXPONENT / 2, MAX_EXPONENT / 2)))


def _split_term(term: Term, columns: slice, feature_name: str) -> LevelTerm:
    axis = term.features.index(feature_name)
    column_grid = np.arange(columns.start, columns.stop).reshape(term.shape).swapaxes(0, axis)
    other_factor = Term(bases=term.bases[:axis] + term.bases[axis + 1 :])
    return LevelTerm(other_factor, column_grid.reshape(len(column_grid), -1))


def _build_interpolation(level_coefficients: Floats) -> Interpolation | None:
    """Return Chebyshev interpolation over the range of `level_coefficients`, unless it needs as many nodes."""
    center = float(level_coefficients.max() + level_coefficients.min()) / 2
    half_width = max(float(level_coefficients.max()) - center, MIN_HALF_WIDTH)
    # The poles of the logistic function, at a distance of pi from the real axis, determine the rate of convergence.
    node_count = 2 + math.ceil(INTERPOLATION_DECAY / math.asinh(math.pi / half_width))
    if node_count >= len(level_coefficients):
        return None
    unit_nodes = chebyshev.chebpts1(node_count)
    level_polynomials = chebyshev.chebvander((level_coefficients - center) / half_width, node_count - 1)
    weights = level_polynomials @ np.linalg.inv(chebyshev.chebvander(unit_nodes, node_count - 1))
    return Interpolation(center + half_width * unit_nodes, weights)
