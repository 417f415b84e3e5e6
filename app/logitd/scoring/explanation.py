"""Splits a score into a baseline and one contribution for each effect, relative to the average training row.

A pair is centered over each of its features: its mean over one feature, as a function of the other, is moved to the
main effect of the other.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.model.contrasts import find_term_index
from logitd.model.effects import list_effect_names
from logitd.model.record import Model
from logitd.schema.inputs import EncodedRow, ImputedInputs
from logitd.scoring.coefficients import FittedTerm, ScoringCoefficients
from logitd.scoring.column_scorer import ScoredBatch, compute_contributions
from logitd.terms.bases import LevelBasis, LinearBasis, RowEntries, ScaledBasis, SplineBasis
from logitd.terms.term import Basis, Term


class ExplainedBatch(NamedTuple):
    baselines: Floats  # for each row
    contributions: Floats  # (effects, rows)


class RowTerm(NamedTuple):
    effect_index: int
    evaluate_row: Callable[[EncodedRow], RowEntries]
    coefficients: list[float]


class Explainer:
    def __init__(self, model: Model, coefficients: ScoringCoefficients) -> None:
        self._spec = model.spec
        self._fitted_terms = coefficients.fitted_terms
        term_starts = [term_slice.start for term_slice in model.spec.term_slices]
        mean_products = np.array(model.coefficients) * model.column_means
        mean_products[:, :1] = coefficients.intercepts  # those of an ordinal model differ from the stored ones
        self._term_means = np.add.reduceat(mean_products, term_starts, axis=1)
        self.baseline_scores: Floats = mean_products.sum(axis=1)
        self.effect_names = list_effect_names(model.spec)
        self.effect_features = list(model.spec.effects)
        self._moved_terms: dict[tuple[str, ...], list[FittedTerm]] = {}  # what centering adds to each effect
        self._moved_means: dict[tuple[str, ...], Floats] = {}  # the training mean of their sum
        for term_index, term in enumerate(model.terms):
            if len(term.bases) == 2:
                self._center_pair(model, term_index)

    def _center_pair(self, model: Model, term_index: int) -> None:
        term, coefficients = self._fitted_terms[term_index]
        tensor = coefficients.reshape(len(coefficients), *term.shape)
        left_means, right_means = (
            # No training row has a value in the columns that scoring appends for missing and unseen levels.
            np.pad(means, (0, width - len(means)))
            for means, width in zip(_compute_basis_means(model, term_index), term.shape, strict=True)
        )
        marginal_coefficients = (tensor @ right_means, left_means @ tensor)
        marginal_mean = marginal_coefficients[0] @ left_means
        for basis, marginal in zip(term.bases, marginal_coefficients, strict=True):
            marginal_term = Term(bases=(basis,))
            for features, sign in ((marginal_term.features, 1), (term.features, -1)):
                self._moved_terms.setdefault(features, []).append(FittedTerm(marginal_term, sign * marginal))
                self._moved_means[features] = self._moved_means.get(features, 0) + sign * marginal_mean

    def compute_effect(self, inputs: ImputedInputs, features: tuple[str, ...]) -> Floats:
        """Return the (scores, rows) contribution of the effect of `features`, minus its training mean."""
        term_indices = self._spec.effects[features]
        contributions = compute_contributions(inputs, [self._fitted_terms[index] for index in term_indices])
        contributions -= self._term_means[:, term_indices].sum(axis=1, keepdims=True)
        if features in self._moved_terms:
            contributions += compute_contributions(inputs, self._moved_terms[features])
            contributions -= self._moved_means[features][:, None]
        return contributions

    def compute_partial_scores(self, values_by_feature: Mapping[str, Floats]) -> Floats:
        """Return the scores at the given values, with every term that needs another feature at its training mean.

        The values of a categorical feature are rounded to level codes.
        """
        schema = self._spec.table_schema
        names = sorted(values_by_feature, key=schema.input_indices.__getitem__)
        numeric_count = sum(schema.input_indices[name] < len(schema.numeric_features) for name in names)
        values = np.array([values_by_feature[name] for name in names])
        inputs = ImputedInputs(values[:numeric_count], np.rint(values[numeric_count:].T).astype(int), {})
        term_indices = [index for index, term in enumerate(self._spec.terms) if set(term.features) <= set(names)]
        fitted_terms = [self._fitted_terms[index] for index in term_indices]
        rebound_terms = [FittedTerm(term.bind_inputs(names), coefficients) for term, coefficients in fitted_terms]
        other_means = self.baseline_scores - self._term_means[:, term_indices].sum(axis=1)
        return np.asarray(compute_contributions(inputs, rebound_terms) + other_means[:, None])

    def explain_batch(self, batch: ScoredBatch) -> ExplainedBatch:
        """Explain the only score or, for three or more unordered classes, the predicted class's score."""
        row_indices = np.arange(len(batch.labels))
        has_one_score = self._spec.family.score_count == 1
        explained_cells = 0 if has_one_score else (batch.labels, row_indices)
        contributions = np.empty((len(self._spec.effects), len(row_indices)))
        for effect_index, features in enumerate(self._spec.effects):
            contributions[effect_index] = self.compute_effect(batch.inputs, features)[explained_cells]
        score_indices = np.zeros_like(row_indices) if has_one_score else batch.labels
        return ExplainedBatch(self.baseline_scores[score_indices], contributions)

    def explain_row(self, row: EncodedRow) -> list[float]:
        """Return the contributions to the only score in plain Python, which is faster than NumPy for a few rows."""
        contributions = self._effect_offsets.copy()
        for effect_index, evaluate_row, coefficients in self._row_terms:
            for column, value in evaluate_row(row):
                contributions[effect_index] += coefficients[column] * value
        return contributions

    @cached_property
    def _effect_offsets(self) -> list[float]:
        return [
            -float(self._term_means[0, term_indices].sum() + np.sum(self._moved_means.get(features, 0)))
            for features, term_indices in self._spec.effects.items()
        ]

    @cached_property
    def _row_terms(self) -> list[RowTerm]:
        row_terms = []
        for effect_index, (features, term_indices) in enumerate(self._spec.effects.items()):
            fitted_terms = [self._fitted_terms[index] for index in term_indices] + self._moved_terms.get(features, [])
            for term, coefficients in fitted_terms:
                evaluate_row = term.bases[0].evaluate_row if len(term.bases) == 1 else term.evaluate_row
                row_terms.append(RowTerm(effect_index, evaluate_row, coefficients[0].tolist()))
        return row_terms


def _compute_basis_means(model: Model, term_index: int) -> list[Floats]:
    """Return the training means of the columns of each basis of a pair."""
    term = model.terms[term_index]
    left, right = term.bases
    product_means = np.reshape(model.column_means[model.spec.term_slices[term_index]], term.shape)
    return [
        product_means.sum(axis=1) if _has_unit_row_sums(right) else _get_main_effect_means(model, left),
        product_means.sum(axis=0) if _has_unit_row_sums(left) else _get_main_effect_means(model, right),
    ]


def _has_unit_row_sums(basis: Basis) -> bool:
    return isinstance(basis, LevelBasis) or (isinstance(basis, SplineBasis) and basis.degree == 1)


def _get_main_effect_means(model: Model, basis: Basis) -> Floats:
    """Return zeros if no main effect has `basis`, as in an edited export. Contributions still sum to the score."""
    match basis:
        case LinearBasis():
            return np.array([model.numeric_moments.means[basis.input_index]])
        case ScaledBasis():
            return np.array([(model.numeric_moments.means[basis.input_index] - basis.center) / basis.scale])
    term_index = find_term_index(model.spec, (basis,))
    if term_index is None:
        return np.zeros(basis.width)
    return np.array(model.column_means[model.spec.term_slices[term_index]])
