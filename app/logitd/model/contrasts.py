"""A model's coefficients as contrasts: each level against its reference level, and each class against the first.

A penalized fit has a coefficient for every level and class, and only their differences are log odds ratios.
"""

import math
from dataclasses import dataclass

import numpy as np

from logitd.arrays import Floats, Mask
from logitd.model.record import Model
from logitd.terms.bases import LevelBasis, LinearBasis, ScaledBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis


@dataclass(frozen=True)
class Contrasts:
    coefficients: Floats  # (scores, columns). They give the same probabilities as the model's own.
    reference_mask: Mask  # (scores, columns): the entries of a reference level or of the reference class
    aliased_mask: Mask  # the redundant columns, whose coefficients are fixed at 0 and not estimated
    reference_levels: dict[int, list[str]]  # what each term is compared with, by term index


def compute_contrasts(model: Model) -> Contrasts:
    spec = model.spec
    coefficients = np.array(model.coefficients)
    reference_mask = np.zeros(coefficients.shape, bool)
    reference_levels: dict[int, list[str]] = {}
    for term_index, term in enumerate(spec.terms):
        if any(isinstance(basis, ScaledBasis) for basis in term.bases):
            _unscale_interaction(spec, term_index, coefficients)
    # An interaction changes its main effects, so it precedes them.
    sparse_indices = [index for index, term in enumerate(spec.terms) if not term.is_dense]
    for term_index in sorted(sparse_indices, key=lambda index: -len(spec.terms[index].bases)):
        reference_levels[term_index] = _subtract_reference_levels(spec, term_index, coefficients, reference_mask)
    aliased_mask = np.zeros(spec.column_count, bool)
    aliased_mask[model.fixed_columns] = True
    aliased_mask &= ~reference_mask[0]
    if spec.family.score_count > 1:
        coefficients -= coefficients[0].copy()
        reference_mask[0] = True
    return Contrasts(coefficients, reference_mask, aliased_mask, reference_levels)


def _unscale_interaction(spec: ModelSpec, term_index: int, coefficients: Floats) -> None:
    """Convert a product of standardized values to one of the values themselves, in place."""
    term = spec.terms[term_index]
    products = coefficients[:, spec.term_slices[term_index]]
    scaled_bases = [basis for basis in term.bases if isinstance(basis, ScaledBasis)]
    products /= math.prod(basis.scale for basis in scaled_bases)
    for basis in scaled_bases:
        remaining_index = find_term_index(spec, tuple(other for other in term.bases if other is not basis))
        if remaining_index is not None:
            coefficients[:, spec.term_slices[remaining_index]] -= basis.center * products
    if len(scaled_bases) == 2:
        coefficients[:, :1] += math.prod(basis.center for basis in scaled_bases) * products


def _subtract_reference_levels(
    spec: ModelSpec, term_index: int, coefficients: Floats, reference_mask: Mask
) -> list[str]:
    """Contrast one term along each level axis, in place, and return the reference levels.

    The columns of a level basis sum to 1 in every row. So the scores stay the same if the reference level's
    coefficients are subtracted along that axis and added to the term of the remaining bases.
    """
    term = spec.terms[term_index]
    columns = np.arange(spec.term_slices[term_index].start, spec.term_slices[term_index].stop).reshape(term.shape)
    reference_levels = []
    for axis, basis in enumerate(term.bases):
        if not isinstance(basis, LevelBasis):
            continue
        feature = basis.get_feature(spec.table_schema)
        remaining_index = find_term_index(spec, term.bases[:axis] + term.bases[axis + 1 :])
        if feature.reference is None or remaining_index is None:
            continue
        reference_columns = columns.take([feature.levels.index(feature.reference)], axis=axis)
        difference = coefficients[:, reference_columns]
        coefficients[:, columns] -= difference
        coefficients[:, spec.term_slices[remaining_index]] += difference.reshape(len(coefficients), -1)
        reference_mask[:, reference_columns] = True
        reference_levels.append(feature.reference)
    return reference_levels


def find_term_index(spec: ModelSpec, bases: tuple[Basis, ...]) -> int | None:
    """Return the index of the term that has exactly `bases` and free coefficients, if there is one."""
    if not bases:
        return 0
    bases = tuple(map(_remove_scaling, bases))
    for term_index in spec.effects.get(tuple(basis.feature for basis in bases), []):
        term = spec.terms[term_index]
        if term.bases == bases and term.constraint != "offset":
            return term_index
    return None


def _remove_scaling(basis: Basis) -> Basis:
    return (
        LinearBasis(feature=basis.feature, input_index=basis.input_index) if isinstance(basis, ScaledBasis) else basis
    )
