"""Checks an imported model for values that no training produces, and on which a later request would fail."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logitd import limits
from logitd.errors import quote_value
from logitd.model.hessian import unpack_symmetric_matrix
from logitd.model.record import Model, Scorecard
from logitd.model.responses import describe_model, serialize_model_response
from logitd.options import ReadOptions
from logitd.terms.bases import LevelBasis, LinearBasis, SplineBasis
from logitd.terms.bins import NumberBinBasis
from logitd.terms.term import Term

MAX_MAGNITUDE = 1e305  # far enough below the largest float that a range or an axis margin is finite
MAX_COVARIANCE = 1e100
MAX_WEIGHT = 1e15
MAX_POINTS = 1e12  # sums of points are then exact in double precision
LABEL_KEYS = ("classes", "positive")  # a label may be any 64-bit integer


def check_imported_model(model: Model) -> None:
    """Raise ValueError for the first value of `model` that is out of range or inconsistent."""
    _check_magnitudes(model.model_dump(mode="json"), "logitd_model")
    for message in _find_inconsistencies(model):
        raise ValueError(message)
    try:
        serialize_model_response(describe_model(model, is_live=False))
    except TypeError as error:
        raise ValueError(f"it cannot be serialized: {error}") from None


def _check_magnitudes(value: Any, path: str) -> None:
    match value:
        case dict():
            for key, item in value.items():
                if key not in LABEL_KEYS:
                    _check_magnitudes(item, f"{path}.{key}")
        case list():
            for item in value:
                _check_magnitudes(item, path)
        case float() if abs(value) > MAX_MAGNITUDE:
            raise ValueError(f"{path} exceeds {MAX_MAGNITUDE:g}")
        case int() if abs(value) > limits.MAX_COUNT:
            raise ValueError(f"{path} exceeds {limits.MAX_COUNT:,}")


def _find_inconsistencies(model: Model) -> Iterator[str]:
    schema = model.table_schema
    if any(feature.missing_count < 0 for feature in schema.features):
        yield "a feature's missing count is negative"
    if any(feature.low > feature.high for feature in schema.numeric_features):
        yield "a feature's low exceeds its high"
    if any(quantiles != sorted(quantiles) for quantiles in model.quantiles):
        yield "a feature's quantiles are not in increasing order"
    if not all(model.spec.effects.values()) or any(len({*term.features}) < len(term.bases) for term in model.terms):
        yield "every feature needs a term of its own, and no term may repeat a feature"
    for term, term_slice in zip(model.terms, model.spec.term_slices, strict=True):
        if not _has_valid_constraint(term):
            yield f"the term {quote_value(term.name)} cannot have the constraint {term.constraint}"
        if not _has_finite_polynomials(term, [coefficients[term_slice] for coefficients in model.coefficients]):
            yield f"the knots, scales and coefficients of the term {quote_value(term.name)} overflow"
    if model.update_state.total_weight > MAX_WEIGHT * model.training.rows:
        yield f"continuation.weight exceeds {MAX_WEIGHT:g} for each row"
    if not _has_finite_products(model):
        yield "the coefficients, means and scales are too large for each other"
    if not _has_valid_sandwich_covariance(model):
        yield f"sandwich_covariance must be positive semidefinite, with values up to {MAX_COVARIANCE:g}"
    if model.scorecard and not _has_bounded_points(model, model.scorecard):
        yield f"the points of the scorecard exceed {MAX_POINTS:g}"
    if not _has_valid_validation(model):
        yield "validation needs positive rows, and its rates and curves must be from 0 to 1"
    try:
        ReadOptions(encoding=model.training_encoding)
    except ValueError:
        yield "inherited_encoding is not a text encoding"


def _has_valid_constraint(term: Term) -> bool:
    match term.constraint, term.bases:
        case (None, _) | (_, [LinearBasis()]):
            return True
        case "increasing" | "decreasing", [SplineBasis()]:
            return True
        case "increasing" | "decreasing", [NumberBinBasis(edges=edges)]:
            return bool(edges)
        case _:
            return False


def _has_finite_polynomials(term: Term, coefficients: list[list[float]]) -> bool:
    """Scoring and the exports evaluate a curve or a pair from these."""
    if all(isinstance(basis, LinearBasis | LevelBasis) for basis in term.bases):
        return True
    with np.errstate(all="ignore"):
        polynomials = term.compute_polynomials(np.array(coefficients))
        scales = np.concatenate([basis.pieces.scales for basis in term.bases])
    return bool((abs(polynomials) < MAX_MAGNITUDE).all() and np.isfinite(scales).all())


def _has_finite_products(model: Model) -> bool:
    """Plots, explanations and updates multiply each dense coefficient by these statistics of its column."""
    state = model.update_state
    dense_columns = slice(1, 1 + model.spec.dense_column_count)
    statistics = np.array([state.center, state.scale, state.deviation, model.column_means[dense_columns]])
    with np.errstate(over="ignore"):
        products = abs(np.array(model.coefficients)[:, dense_columns]) * abs(statistics).max(axis=0)
        weighted_means = np.array(model.column_means) * state.total_weight
    return bool((products < MAX_MAGNITUDE).all() and np.isfinite(weighted_means).all())


def _has_bounded_points(model: Model, scorecard: Scorecard) -> bool:
    log_odds = sum(map(abs, model.coefficients[0])) * max(1, *map(abs, model.column_means))
    return abs(scorecard.base_score) + scorecard.pdo * (1 + log_odds) < MAX_POINTS


def _has_valid_sandwich_covariance(model: Model) -> bool:
    if not model.sandwich_covariance:
        return True
    covariance = abs(unpack_symmetric_matrix(model.sandwich_covariance, model.coefficient_count))
    deviations = np.sqrt(covariance.diagonal() + 1e-12 * covariance.max())
    return bool(covariance.max() <= MAX_COVARIANCE and (covariance <= 2 * np.outer(deviations, deviations)).all())


def _has_valid_validation(model: Model) -> bool:
    curves = [*model.curves.roc.values(), *model.curves.calibration.values(), *model.curves.precision_recall.values()]
    rates = [rate for curve in curves for point in curve for rate in point]
    if validation := model.validation:
        if validation.rows < 1:
            return False
        rates += [validation.accuracy or 0, validation.error_rate or 0, validation.auc or 0, validation.brier / 2]
    return all(0 <= round(rate, 9) <= 1 for rate in rates)
