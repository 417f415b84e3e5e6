"""Whether the clients of the live version could use a new version."""

from logitd.model.record import Model
from logitd.schema.features import TableSchema

MAX_LISTED_FEATURES = 10


def find_incompatibilities(live_model: Model, new_model: Model) -> list[str]:
    """Return the reasons why clients of `live_model` could not use `new_model` without changes."""
    live_schema = live_model.table_schema
    new_schema = new_model.table_schema
    reasons = []
    if not new_model.training.converged:
        reasons.append("it did not converge")
    if live_schema.target.casefold() != new_schema.target.casefold():
        reasons.append("its target differs")
    if repr(live_schema.classes) != repr(new_schema.classes):  # repr distinguishes True from 1
        reasons.append("its classes differ")
    if live_schema.classes == new_schema.classes and live_schema.positive != new_schema.positive:
        reasons.append("its positive class differs")
    if _casefold_columns(live_schema) != _casefold_columns(new_schema):
        reasons.append("its columns or their order differ")
    reasons += _find_feature_changes(live_schema, new_schema)
    if new_schema.imputer.strategy == "drop" and live_schema.imputer.strategy != "drop":
        reasons.append("it rejects rows with missing values")
    return reasons


def _casefold_columns(schema: TableSchema) -> list[str]:
    return [column.casefold() for column in schema.columns]


def _find_feature_changes(live_schema: TableSchema, new_schema: TableSchema) -> list[str]:
    live_types = {feature.name.casefold(): feature.type for feature in live_schema.features}
    added_names = []
    retyped_names = []
    for feature in new_schema.features:
        live_type = live_types.get(feature.name.casefold())
        if live_type is None:
            added_names.append(feature.name)
        elif live_type != feature.type:
            retyped_names.append(feature.name)
    reasons = []
    if added_names:
        reasons.append(f"it has the new features {added_names[:MAX_LISTED_FEATURES]}")
    if retyped_names:
        reasons.append(f"the types of {retyped_names[:MAX_LISTED_FEATURES]} differ")
    return reasons
