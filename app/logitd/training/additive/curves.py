"""Replaces a linear model's numeric terms by curves that start as the same straight lines."""

from collections.abc import Callable

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.input_blocks import InputBlock
from logitd.schema.inputs import ImputedInputs
from logitd.terms.bases import SplineBasis
from logitd.terms.term import Basis, Term
from logitd.training.additive.knots import choose_knots
from logitd.training.additive.priors import build_ridge_prior, build_term_prior
from logitd.training.additive.stage import Stage, StageTerm

MAX_PRIOR_WIDTH = 1000


def build_spline_basis(sample: InputBlock, basis: Basis, knot_count: int, *, skip_zeros: bool) -> SplineBasis | None:
    """Return a piecewise-linear basis for the feature of `basis`, or None if that is constant in `sample`."""
    values = sample.numbers[basis.input_index]
    knots = choose_knots(values[values != 0] if skip_zeros else values, knot_count)
    if len(knots) < 2:
        return None
    return SplineBasis(feature=basis.feature, input_index=basis.input_index, knots=knots.tolist())


def compute_basis_means(sample: InputBlock, basis: Basis) -> Floats:
    block = basis.evaluate_columns(ImputedInputs(sample.numbers, np.maximum(sample.codes, 0), {})).to_sparse()
    weighted_values = block.get_values() * sample.sample_weights[:, None]
    sums = np.bincount(block.column_indices.ravel("F"), weighted_values.ravel("F"), block.column_count)
    return sums / sample.sample_weights.sum()


def attach_prior(sample: InputBlock, item: StageTerm) -> StageTerm:
    basis_means = [] if item.term.is_dense else [compute_basis_means(sample, basis) for basis in item.term.bases]
    return item._replace(prior=build_term_prior(item.term, basis_means))


def convert_to_curves(linear: Stage, spline_bases: dict[str, SplineBasis]) -> Stage:
    """Return a stage that scores as `linear` does within the knots, with a curve for each of `spline_bases`."""
    slopes = {item.term.name: item.coefficients for item in linear.terms if item.term.is_linear}
    terms = []
    for term, coefficients, _, _ in linear.terms:
        basis = spline_bases.get(term.name) if term.bases else None
        if basis and term.is_linear:
            terms.append(StageTerm(term.replace_fields(bases=(basis,)), coefficients * basis.knots))
        elif basis and term.is_zero_indicator:
            # The curve is flat outside its knots, so the indicator takes over the line's part from there to 0.
            nearest_to_zero = min(max(0, basis.knots[0]), basis.knots[-1])
            terms.append(StageTerm(term, coefficients - slopes[term.name] * nearest_to_zero))
        else:
            terms.append(StageTerm(term, coefficients))
    return linear.replace_terms(terms)


def free_terms(
    stage: Stage, sample: InputBlock, features: set[str], choose_variance: Callable[[Term], float | None]
) -> Stage:
    """Give the terms of `features` a prior: of the variance that `choose_variance` returns, or else a learned one."""
    intercept_shifts = np.zeros(stage.spec.family.score_count)
    terms = []
    for item in stage.terms:
        if not (item.term.bases and features.issuperset(item.term.features)) or item.term.width > MAX_PRIOR_WIDTH:
            terms.append(item)
        elif variance := choose_variance(item.term):
            terms.append(item._replace(prior=build_ridge_prior(item.term.width, variance)))
        elif item.term.is_dense:
            terms.append(attach_prior(sample, item))
        else:  # its prior is centered, so its mean moves to the intercept
            means = item.coefficients @ compute_basis_means(sample, item.term.bases[0])
            intercept_shifts += means
            terms.append(attach_prior(sample, item._replace(coefficients=item.coefficients - means[:, None])))
    return stage.replace_terms(terms).shift_intercepts(intercept_shifts)
