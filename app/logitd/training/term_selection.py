"""Derives the model specification and the objective's configuration from a schema and the options."""

import numpy as np

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError
from logitd.optimizer.config import ObjectiveConfig
from logitd.optimizer.design_matrix import ZeroIndicators
from logitd.options import TrainOptions
from logitd.schema.features import TableSchema
from logitd.terms.spec import ModelSpec, build_linear_terms, select_family


def select_terms(schema: TableSchema, options: TrainOptions) -> ModelSpec:
    _check_binary_options(schema, options)
    if not (options.fit_intercept or options.reference or options.is_penalized):
        schema = _remove_first_reference(schema)
    spec = ModelSpec(table_schema=schema, terms=build_linear_terms(schema), family=select_family(schema))
    check_model_size(spec, options)
    return spec


def check_model_size(spec: ModelSpec, options: TrainOptions) -> None:
    check_coefficient_count(spec)
    if options.solver == "newton" or not (options.is_penalized or options.is_first_order):
        check_coefficient_count(spec, limits.MAX_HESSIAN_COEFFICIENTS, " without a penalty or with solver=newton")
    if options.monotone:
        check_coefficient_count(spec, limits.MAX_HESSIAN_COEFFICIENTS, " with monotone")
    max_binned_features = limits.MAX_HESSIAN_COEFFICIENTS // limits.MAX_BINS
    if options.terms == "binned" and len(spec.table_schema.features) > max_binned_features:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_COEFFICIENTS,
            f"The table has {len(spec.table_schema.features):,} features; the limit is {max_binned_features:,} with "
            "terms=binned. List the columns to use in features.",
        )


def configure_objective(spec: ModelSpec, *, l2: float, l1: float, fit_intercept: bool) -> ObjectiveConfig:
    """Return the configuration that follows from the terms. Without a penalty, reference levels are fixed at 0."""
    return ObjectiveConfig(
        family=spec.family,
        l2=l2,
        l1=l1,
        fit_intercept=fit_intercept,
        unpenalized_columns=spec.unpenalized_columns,
        offset_columns=spec.offset_columns,
        fixed_columns=() if l2 or l1 else spec.reference_columns,
        has_curves=spec.has_curves or spec.has_bins,
        zero_indicators=_locate_zero_indicators(spec),
    )


def check_coefficient_count(spec: ModelSpec, max_count: int = limits.MAX_COEFFICIENTS, condition: str = "") -> None:
    if spec.coefficient_count > max_count:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_COEFFICIENTS,
            f"The model would have {spec.coefficient_count:,} coefficients; the limit is {max_count:,}{condition}. "
            "List the columns with the most levels in ignore.",
        )


def _locate_zero_indicators(spec: ModelSpec) -> ZeroIndicators:
    dense_indices = [
        (term, term_slice.start - 1) for term, term_slice in zip(spec.terms, spec.term_slices, strict=True)
    ]
    value_indices = {term.features: index for term, index in dense_indices if term.is_linear}
    pairs = [
        (value_indices[term.features], index)
        for term, index in dense_indices
        if term.is_zero_indicator and term.features in value_indices
    ]
    return ZeroIndicators(*np.array(pairs, int).reshape(-1, 2).T)


def _check_binary_options(schema: TableSchema, options: TrainOptions) -> None:
    class_count = len(schema.classes)
    is_set = {
        "firth": options.firth,
        "terms=binned": options.terms == "binned",
        "monotone": bool(options.monotone) and not schema.is_ordinal,
        "offset": options.offset is not None and not schema.is_ordinal,
        "threshold": options.threshold is not None,
    }
    for option in is_set:
        if class_count > 2 and is_set[option]:
            cause = "ordinal lists" if schema.is_ordinal else "the target has"
            detail = f"{option} requires two classes, but {cause} {class_count}. Omit {option}."
            raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)


def _remove_first_reference(schema: TableSchema) -> TableSchema:
    """As in R, all levels of the first categorical feature replace an absent intercept."""
    if not schema.categorical_features:
        return schema
    first = schema.categorical_features[0]
    features = [first.replace_fields(reference=None) if feature is first else feature for feature in schema.features]
    return schema.replace_fields(features=features)
