"""Upgrades models of earlier formats as they are read, from the models directory or from an export."""

from collections.abc import Iterable
from typing import Any

from logitd.errors import quote_value
from logitd.record import ModelWarning, StoredRecord
from logitd.schema.features import CategoricalFeature, TableSchema
from logitd.schema.levels import POOLED_LEVEL, drop_pooled_aliases
from logitd.terms.bases import LevelBasis
from logitd.terms.spec import build_linear_terms, list_penalty_strengths, select_family
from logitd.terms.term import Basis


class _Format1Training(StoredRecord, extra="ignore"):
    l2: float
    l1: float
    solver: str


class _Format1Model(StoredRecord, extra="ignore"):
    """The fields of a format-1 model that its migration reads."""

    table: TableSchema
    training: _Format1Training
    warnings: list[ModelWarning]


def migrate_model(document: Any) -> Any:
    """Return a parsed model in the current format. Anything else is returned unchanged, for validation to reject."""
    if isinstance(document, dict) and "table" in document and document.get("format", 1) == 1:
        return _migrate_format_1(document)
    return document


def _migrate_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 implies one term for each feature, numeric features first, and one penalty strength."""
    model = _drop_pooled_values(_Format1Model.model_validate(document))
    terms = [term.map_bases(_score_missing_as_unseen) for term in build_linear_terms(model.table)]
    is_penalized = model.training.l2 or model.training.l1
    if model.training.solver == "sgd":  # it stops short of the optimum, where standard errors are invalid
        document = document | {"significance": None, "training": document["training"] | {"intervals": None}}
    return document | {
        "format": 2,
        "table": _add_reference_levels(model.table) if is_penalized else model.table,
        "warnings": model.warnings,
        "terms": terms,
        "family": select_family(model.table),
        "penalty_strengths": list_penalty_strengths(terms, model.training.l2),
    }


def _drop_pooled_values(model: _Format1Model) -> _Format1Model:
    """Format 1 stores each pooled value as an alias, and quotes some of them in warnings."""
    schema = model.table
    imputation_levels = schema.imputer.space.levels if schema.imputer.space else []
    features = {feature.name: feature for feature in schema.features}
    pooled_values = {}
    for index, feature in enumerate(schema.categorical_features):
        # An imputer that reads the pooled level distinguishes its values from unseen ones, so it needs them.
        if POOLED_LEVEL in feature.levels and (index, feature.levels.index(POOLED_LEVEL)) not in imputation_levels:
            aliases = drop_pooled_aliases(feature.levels, feature.aliases)
            pooled_values[feature.name] = feature.aliases.keys() - aliases.keys()
            features[feature.name] = feature.replace_fields(aliases=aliases)
    if not pooled_values:
        return model
    warnings = [_redact_values(warning, pooled_values.get(warning.column or "", ())) for warning in model.warnings]
    return model.replace_fields(table=schema.replace_fields(features=list(features.values())), warnings=warnings)


def _redact_values(warning: ModelWarning, values: Iterable[str]) -> ModelWarning:
    message = warning.message
    for value in values:
        message = message.replace(quote_value(value), quote_value(POOLED_LEVEL))
    return warning.replace_fields(message=message)


def _add_reference_levels(schema: TableSchema) -> TableSchema:
    """In format 1, a penalized model has no reference levels."""
    features = [
        feature.replace_fields(reference=feature.levels[0]) if isinstance(feature, CategoricalFeature) else feature
        for feature in schema.features
    ]
    return schema.replace_fields(features=features)


def _score_missing_as_unseen(basis: Basis) -> Basis:
    """In format 1, a missing value without a level of its own scores as (other), if that exists."""
    if isinstance(basis, LevelBasis) and basis.missing_column is None:
        return basis.replace_fields(missing_column=basis.unseen_column)
    return basis
