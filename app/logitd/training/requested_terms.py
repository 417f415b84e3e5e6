"""Adds the requested terms that an ordinary fit handles: products, natural cubic splines and constraints."""

from itertools import product

import numpy as np

from logitd.arrays import Floats
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.summary import compute_moments
from logitd.options import TrainOptions
from logitd.terms.bases import LinearBasis, ScaledBasis, SplineBasis, ZeroBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis, Term
from logitd.training.fitting import TrainingData
from logitd.training.row_blocks import sample_input_rows
from logitd.training.term_request import FeaturePair, TermRequest

MAX_SAMPLE_CELLS = 5_000_000
MIN_SAMPLE_ROWS = 5000


def add_requested_terms(data: TrainingData, request: TermRequest, options: TrainOptions) -> ModelSpec:
    """Penalized curves and surfaces are left to `logitd.training.additive`."""
    spec = data.spec
    if not (request.curves or request.interactions or request.directions):
        return spec
    terms = [_constrain_term(term, request) for term in spec.terms]
    linear_pairs = [pair for pair in request.interactions if pair not in request.surfaces]
    if options.is_penalized and not (request.splines or linear_pairs):
        return spec.replace_terms(terms)
    sample = _draw_sample(data)
    _check_distinct_values(sample, spec, request)
    if not options.is_penalized:
        indicated_features = {term.name for term in terms if term.is_zero_indicator}
        terms = [_convert_to_spline(term, sample, indicated_features, request, options.spline_df) for term in terms]
        terms += [term for pair in request.interactions for term in _list_products(terms, pair)]
    else:
        products = [term for pair in linear_pairs for term in _list_products(terms, pair)]
        terms += [term.map_bases(lambda basis: _standardize_basis(basis, sample)) for term in products]
    return spec.replace_terms(terms)


def _draw_sample(data: TrainingData) -> InputBlock:
    schema = data.spec.table_schema
    sample_rows = max(MAX_SAMPLE_CELLS / len(schema.features), MIN_SAMPLE_ROWS)
    return sample_input_rows(data.blocks, np.full(len(schema.classes), sample_rows / data.row_count), seed=0)


def _check_distinct_values(sample: InputBlock, spec: ModelSpec, request: TermRequest) -> None:
    for name in sorted(request.splines):
        values = sample.numbers[spec.table_schema.input_indices[name]]
        if len(np.unique(values[~np.isnan(values)])) < 3:
            detail = f"The option splines names {quote_value(name)}, which has fewer than 3 distinct values."
            raise InvalidInputError(ErrorCode.BAD_OPTION, detail)


def _constrain_term(term: Term, request: TermRequest) -> Term:
    direction = request.directions.get(term.name) if term.is_linear else None
    return term.replace_fields(constraint=direction) if direction else term


def _convert_to_spline(
    term: Term, sample: InputBlock, indicated_features: set[str], request: TermRequest, spline_df: int
) -> Term:
    if not (term.is_linear and term.name in request.curves):
        return term
    input_index = term.bases[0].input_index
    values = sample.numbers[input_index]
    is_observed = (values != 0) if term.name in indicated_features else ~np.isnan(values)
    distinct_values = np.unique(values[is_observed])
    if len(distinct_values) < 3:
        return term
    fractions = np.linspace(0, 1, min(spline_df + 1, len(distinct_values)))
    knots = _compute_quantiles(values[is_observed], sample.sample_weights[is_observed], fractions)
    if len(np.unique(knots)) < len(knots):  # a point mass holds several quantiles
        knots = np.quantile(distinct_values, fractions)
    basis = SplineBasis(
        feature=term.name, input_index=input_index, knots=knots.tolist(), degree=3, is_flat_outside=False
    )
    return term.replace_fields(bases=(basis,))


def _compute_quantiles(values: Floats, counts: Floats, fractions: Floats) -> Floats:
    """Return what `np.quantile` would for each value repeated `counts` times. `fractions` runs from 0 to 1."""
    order = values.argsort()
    sorted_values = values[order]
    ends = counts[order].cumsum()
    ranks, remainders = np.divmod(fractions * max(ends[-1] - 1, 0), 1)
    lower, upper = sorted_values.take(ends.searchsorted([ranks, ranks + 1], side="right"), mode="clip")
    quantiles: Floats = lower + remainders * (upper - lower)
    quantiles[[0, -1]] = sorted_values[[0, -1]]
    return quantiles


def _list_products(terms: list[Term], pair: FeaturePair) -> list[Term]:
    """A zero indicator gets its own product, so that imputed zeros cannot bias the interaction either."""
    bases_by_feature = ([term.bases[0] for term in terms if term.features == (name,)] for name in pair)
    products = product(*bases_by_feature)
    return [Term(bases=bases) for bases in products if not all(isinstance(basis, ZeroBasis) for basis in bases)]


def _standardize_basis(basis: Basis, sample: InputBlock) -> Basis:
    """Otherwise the penalty on a product would depend on the origin and the unit of each factor."""
    if not isinstance(basis, LinearBasis):
        return basis
    values = sample.numbers[basis.input_index, None]
    moments = compute_moments(
        DenseColumns.from_matrix(np.nan_to_num(values)), sample.sample_weights * ~np.isnan(values[0])
    )
    scale = moments.deviation[0] if moments.is_varying[0] else 1
    return ScaledBasis(feature=basis.feature, input_index=basis.input_index, center=moments.mean[0], scale=scale)
