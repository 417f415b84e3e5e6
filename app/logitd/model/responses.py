"""The JSON responses of the API.

A field that was never set is absent from the JSON, and a field that was set to None is null. So serialize these
classes with `exclude_unset=True`.
"""

import math
from typing import Any, Literal, NotRequired, TypedDict

import orjson
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from logitd.model.contrasts import Contrasts, compute_contrasts
from logitd.model.cutpoints import CutpointEntry, list_cutpoints
from logitd.model.effects import EffectEntry, list_effects
from logitd.model.marginal_effects import MarginalEffectEntry, list_marginal_effects
from logitd.model.record import Model, Promotion, Significance, Training, Validation
from logitd.model.significance import NO_SIGNIFICANCE, add_significance
from logitd.model.training_request import DataDigest
from logitd.record import ModelWarning
from logitd.schema.features import CategoricalFeature, Label, NumericFeature, TableSchema

MAX_EXPONENT = 709  # math.exp overflows above this


class BaseResponse(BaseModel):
    """Where a field has an alias, the alias is its JSON key."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class ProblemDetails(BaseResponse):
    """An error, in the format of RFC 9457."""

    status: int
    title: str
    code: str
    detail: str


class ProtocolErrorResponse(BaseResponse):
    """An error, in the format of the Open Inference Protocol."""

    error: str


# A dict, because a model can have millions of coefficients and a BaseModel for each is several times slower.
CoefficientEntry = TypedDict(
    "CoefficientEntry",
    {
        "term": str,
        "class": Label,
        "coefficient": float,
        "odds_ratio": float | None,
        "reference": NotRequired[bool],
        "knot": NotRequired[bool],
        "std_error": NotRequired[float | None],
        "p_value": NotRequired[float | None],
        "ci_low": NotRequired[float | None],
        "ci_high": NotRequired[float | None],
        "odds_ratio_low": NotRequired[float | None],
        "odds_ratio_high": NotRequired[float | None],
    },
)


class FeatureEntry(BaseResponse):
    name: str
    type: Literal["numeric", "datetime", "categorical"]
    missing_count: int = Field(alias="missing")
    levels: list[str] | None = None
    reference_level: str | None = Field(default=None, alias="reference")
    minimum: float | None = Field(default=None, alias="low")
    maximum: float | None = Field(default=None, alias="high")
    unit: str | None = None
    decimal_separator: str | None = Field(default=None, alias="decimal")
    is_day_first: bool | None = Field(default=None, alias="day_first")
    is_offset: bool | None = Field(default=None, alias="offset")
    fill_value: float | None = Field(default=None, alias="fill")


class ModelSummary(BaseResponse):
    """A model, or the job that creates it, as listed."""

    id: str
    name: str | None
    version: int | None = None
    parent_id: str | None = Field(default=None, alias="parent")
    created_at: AwareDatetime | None = None
    is_live: bool = Field(alias="live")
    status: Literal["queued", "training", "ready", "failed", "damaged"]
    progress: float | None = None
    error: ProblemDetails | None = None
    target: str | None = None
    classes: list[Label] | None = None
    positive_class: Label | None = Field(default=None, alias="positive")
    threshold: float | None = None
    training: Training | None = None
    validation: Validation | None = None


class ModelResponse(ModelSummary):
    """A model with its features and coefficients, or the job that creates it."""

    columns: list[str] | None = None
    trials_column: str | None = Field(default=None, alias="trials")
    features: list[FeatureEntry] | None = None
    effects: list[EffectEntry] | None = None
    coefficients: list[CoefficientEntry] | None = None
    cutpoints: list[CutpointEntry] | None = None
    marginal_effects: list[MarginalEffectEntry] | None = None
    detected_format: dict[str, Any] | None = Field(default=None, alias="input")
    options: dict[str, Any] | None = None
    data: DataDigest | None = None
    warnings: list[ModelWarning] | None = None
    promotion: Promotion | None = None


class ModelListResponse(BaseResponse):
    models: list[ModelSummary]
    next_cursor: str | None = Field(alias="next")


class PreviewResponse(BaseResponse):
    detected_format: dict[str, Any] = Field(alias="input")
    rows_read: int
    columns: list[dict[str, Any]]
    rows: list[list[str | None]]


def summarize_model(model: Model, *, is_live: bool) -> ModelResponse:
    """Return a response in which only the fields of `ModelSummary` are set."""
    schema = model.table_schema
    # replace_fields() marks every field of a nested record as set, so that its defaults are serialized too.
    return ModelResponse(
        id=model.id,
        name=model.name,
        version=model.version,
        parent_id=model.parent,
        created_at=model.created_at,
        is_live=is_live,
        status="ready",
        target=schema.target,
        classes=schema.classes,
        positive_class=schema.positive,
        threshold=model.threshold if len(schema.classes) == 2 else None,
        training=model.training.replace_fields(),
        validation=model.validation.replace_fields() if model.validation else None,
    )


def describe_model(model: Model, *, is_live: bool) -> ModelResponse:
    response = summarize_model(model, is_live=is_live)
    # Assignment skips validation, which would copy every coefficient.
    response.columns = model.table_schema.columns
    if model.table_schema.trials_column:
        response.trials_column = model.table_schema.trials_column
    response.features = _list_features(model.table_schema)
    response.effects = list_effects(model)
    response.coefficients = list_coefficients(model)
    if model.table_schema.is_ordinal:
        response.cutpoints = list_cutpoints(model)
    response.marginal_effects = list_marginal_effects(model)
    response.detected_format = model.detected_format
    if model.request:
        response.options = model.request.options
        response.data = model.request.data
    response.warnings = [warning.replace_fields() for warning in model.warnings]
    if model.name:
        response.promotion = model.promotion or Promotion(compared_with=None, checks=[])
    return response


def serialize_model_response(response: ModelResponse) -> bytes:
    """Return the JSON of `response`. orjson writes the coefficients four times faster than pydantic does."""
    if not response.coefficients:
        return response.model_dump_json(exclude_unset=True).encode()
    without_coefficients = response.model_copy()
    without_coefficients.coefficients = []
    document = without_coefficients.model_dump(mode="json", exclude_unset=True)
    document["coefficients"] = response.coefficients
    return orjson.dumps(document)


def list_coefficients(model: Model) -> list[CoefficientEntry]:
    """Return the contrasts by class and in feature order."""
    schema = model.table_schema
    column_names = model.spec.column_names
    contrasts = compute_contrasts(model)
    aliased_flags = contrasts.aliased_mask.tolist()
    knot_flags = model.spec.repeat_by_column([term.has_curve for term in model.terms]).tolist()
    column_indices = list_reported_columns(model, contrasts)
    entries = []
    for class_index, label in enumerate(schema.score_classes):
        coefficients = contrasts.coefficients[class_index].tolist()
        reference_flags = contrasts.reference_mask[class_index].tolist()
        for column_index in column_indices:
            coefficient = coefficients[column_index]
            entry: CoefficientEntry = {
                "term": column_names[column_index],
                "class": label,
                "coefficient": coefficient,
                "odds_ratio": None if aliased_flags[column_index] else _compute_odds_ratio(coefficient),
            }
            if reference_flags[column_index]:
                entry["reference"] = True
            if model.significance:
                _add_inference_fields(entry, model.significance[class_index][column_index])
            if knot_flags[column_index]:
                _mark_as_knot(entry)
            entries.append(entry)
    return entries


def list_reported_columns(model: Model, contrasts: Contrasts) -> list[int]:
    """Omit the offset, an ordinal intercept, and the reference levels that an unpenalized fit fixes at 0."""
    spec = model.spec
    omitted_columns = {column for column in model.fixed_columns if not contrasts.aliased_mask[column]}
    omitted_columns.update(spec.offset_columns)
    # Even with fit_intercept=false, the intercept holds the log-odds of a penalized fit's reference levels.
    has_intercept = model.training.fit_intercept or contrasts.coefficients[:, 0].any()
    column_indices = [0] if has_intercept and not model.table_schema.is_ordinal else []
    for term_indices in spec.effects.values():
        for term_index in term_indices:
            term_slice = spec.term_slices[term_index]
            column_indices += range(term_slice.start, term_slice.stop)
    return [index for index in column_indices if index not in omitted_columns]


def _compute_odds_ratio(log_odds: float | None) -> float | None:
    return math.exp(log_odds) if log_odds is not None and log_odds < MAX_EXPONENT else None


def _add_inference_fields(entry: CoefficientEntry, significance: Significance | None) -> None:
    add_significance(entry, significance or NO_SIGNIFICANCE)
    entry["odds_ratio_low"] = _compute_odds_ratio(entry["ci_low"])
    entry["odds_ratio_high"] = _compute_odds_ratio(entry["ci_high"])


def _mark_as_knot(entry: CoefficientEntry) -> None:
    """A curve's value at one knot is not the contrast of two inputs, so it has no odds ratio."""
    entry["knot"] = True
    entry["odds_ratio"] = None
    if "odds_ratio_low" in entry:
        entry["odds_ratio_low"] = None
        entry["odds_ratio_high"] = None


def _list_features(schema: TableSchema) -> list[FeatureEntry]:
    fill_values = _get_constant_fill_values(schema)
    return [
        _describe_categorical_feature(feature)
        if isinstance(feature, CategoricalFeature)
        else _describe_numeric_feature(feature, fill_values.get(feature.name))
        for feature in schema.features
    ]


def _get_constant_fill_values(schema: TableSchema) -> dict[str, float]:
    """Return the fill value of each numeric feature whose missing values are all replaced by one constant."""
    imputer = schema.imputer
    if imputer.strategy == "drop":
        return {}
    return {
        feature.name: imputer.fill_values[index]
        for index, feature in enumerate(schema.numeric_features)
        if index not in imputer.predicted_columns
    }


def _describe_categorical_feature(feature: CategoricalFeature) -> FeatureEntry:
    entry = FeatureEntry(
        name=feature.name, type=feature.type, missing_count=feature.missing_count, levels=feature.levels
    )
    if feature.reference is not None:
        entry.reference_level = feature.reference
    return entry


def _describe_numeric_feature(feature: NumericFeature, fill_value: float | None) -> FeatureEntry:
    entry = FeatureEntry(
        name=feature.name,
        type=feature.type,
        missing_count=feature.missing_count,
        minimum=feature.low,
        maximum=feature.high,
        fill_value=fill_value,
    )
    if feature.unit:
        entry.unit = feature.unit
    if feature.decimal is not None:
        entry.decimal_separator = feature.decimal
    if feature.day_first is not None:
        entry.is_day_first = feature.day_first
    if feature.is_offset:
        entry.is_offset = True
    return entry
