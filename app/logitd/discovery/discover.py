"""Infers the schema of a training table in two counting passes: one for column types, one for ranges and levels."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from logitd.codes import ErrorCode, WarningCode
from logitd.discovery.categories import build_categorical_feature, resolve_level_index
from logitd.discovery.column_profiles import ColumnProfile, profile_columns
from logitd.discovery.column_statistics import (
    ColumnStatistics,
    PartitionKey,
    compute_column_statistics,
    drop_incomplete_rows,
    set_feature_range,
)
from logitd.discovery.column_types import (
    ExclusionReason,
    build_exclusion_warning,
    infer_column_type,
)
from logitd.discovery.identifiers import IdentifierRoles, assign_identifier_roles
from logitd.discovery.roles import ColumnRoles, assign_column_roles
from logitd.discovery.target_classes import infer_target_classes
from logitd.discovery.time_column import check_times, convert_periods, infer_time_type
from logitd.encoders.labels import check_row_count, drop_unlabeled_rows
from logitd.encoders.locale_formats import resolve_locale_formats
from logitd.encoders.table_encoder import describe_detected_format
from logitd.encoders.trials import TrialsEncoder
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.record import ModelWarning
from logitd.schema.features import CategoricalFeature, Feature, NumericFeature, TableSchema
from logitd.schema.imputation import Imputer
from logitd.tables.cells import normalize_column_name
from logitd.tables.detected_format import find_encoding_warnings, merge_detected_formats
from logitd.tables.table import Table


class TableMetadata(NamedTuple):
    """The properties of a table that are known before schema discovery, usually from its first partition."""

    column_names: list[str]
    has_column_names: bool
    has_labels: bool  # true if a JSON request sends the target separately, in `labels`
    detected_format: dict[str, Any]


class DiscoveryResult(NamedTuple):
    schema: TableSchema  # its imputer is not yet fitted
    tables: Partitions[Table]  # the rows to train on
    label_counts: dict[PartitionKey, Counter[str]]
    rows_read: int
    input_row_count: int  # of `tables`, which have a row for each outcome of an input row with trials
    time_column: NumericFeature | None
    detected_format: dict[str, Any]
    warnings: list[ModelWarning]


class _TypedColumns(NamedTuple):
    numeric_features: list[NumericFeature]
    categorical_names: list[str]
    warnings: list[ModelWarning]


class _FeatureSet(NamedTuple):
    features_by_name: dict[str, Feature]
    warnings: list[ModelWarning]


def discover_schema(tables: Partitions[Table], metadata: TableMetadata, options: TrainOptions) -> DiscoveryResult:
    """Infer the target's classes and the features of `tables`, and select the rows to train on."""
    roles = _resolve_column_roles(metadata, options)
    tables = tables.map(lambda table: table.attach_labels(roles.target).set_missing_values(options.missing_values))
    if roles.time:
        tables = tables.map(partial(convert_periods, roles.time))
    is_target_proportion = False
    if roles.trials:
        encoder = TrialsEncoder(roles.target, roles.trials, options)
        is_target_proportion = encoder.detect_proportions(tables)
        tables = tables.map(replace(encoder, is_proportion=is_target_proportion).expand_rows)
    tables = tables.map(partial(drop_unlabeled_rows, target=roles.target, weight_column=roles.weight, options=options))
    rows_read, labeled_row_count, profiles, detected_formats = tables.map_reduce(
        lambda table: (table.rows_read, len(table), profile_columns(table, roles), [table.detected_format])
    )
    detected_format = merge_detected_formats(detected_formats)
    check_row_count(rows_read, labeled_row_count, roles.target)
    identifiers = assign_identifier_roles(tables, profiles, roles, options)
    numeric_features, categorical_names, warnings = _infer_column_types(profiles, roles, identifiers, options, metadata)
    time_column = _infer_time_column(profiles, roles, options, metadata)

    if options.missing == "drop":
        required_numbers = [*numeric_features, *filter(None, [time_column])]
        tables = tables.map(partial(drop_incomplete_rows, numbers=required_numbers, names=categorical_names))
    statistics = tables.map_reduce(
        partial(compute_column_statistics, target=roles.target, numbers=numeric_features, names=categorical_names)
    )
    label_counts = sum(statistics.label_counts.values(), Counter())
    if not label_counts:
        raise InvalidInputError(
            ErrorCode.EMPTY_TABLE,
            "Every row has a missing value, so missing=drop removes all rows. Use another imputation strategy.",
        )
    if time_column:
        check_times(tables, time_column)
    positive = options.positive
    if positive is None and len(label_counts) == 2:  # with value labels for 0 and 1, the label of 1
        positive = metadata.detected_format.get("positive_labels", {}).get(roles.target)
    target_classes = infer_target_classes(
        roles.target, label_counts, positive, options.ordinal, is_categorical=roles.target in roles.categorical
    )
    warnings += _build_dropped_class_warnings(roles.target, label_counts, rows_read - labeled_row_count)

    features_by_name, feature_warnings = _build_features(numeric_features, statistics, roles)
    warnings += feature_warnings
    _check_features(features_by_name, roles, warnings)
    schema = TableSchema(
        columns=roles.column_names,
        target=roles.target,
        classes=target_classes.classes,
        class_aliases=target_classes.aliases,
        positive=target_classes.positive_class,
        is_ordinal=options.ordinal is not None,
        features=[features_by_name[name] for name in roles.candidate_features if name in features_by_name],
        weight_column=roles.weight,
        group_column=identifiers.group,
        trials_column=roles.trials,
        is_target_proportion=is_target_proportion,
        missing_values=options.missing_values,
        imputer=Imputer(strategy=options.missing, fill_values=[0] * len(numeric_features)),
    )
    return DiscoveryResult(
        schema=schema,
        tables=tables,
        label_counts=statistics.label_counts,
        rows_read=rows_read,
        input_row_count=statistics.input_row_count,
        time_column=time_column,
        detected_format=describe_detected_format(numeric_features, detected_format),
        warnings=find_encoding_warnings(detected_format) + target_classes.warnings + warnings,
    )


def _resolve_column_roles(metadata: TableMetadata, options: TrainOptions) -> ColumnRoles:
    column_names = metadata.column_names
    if not column_names:
        raise InvalidInputError(ErrorCode.EMPTY_TABLE, "The table has no rows, or no columns. Send rows of data.")
    if metadata.has_labels:
        target = _choose_label_column_name(column_names, options.target)
        return assign_column_roles([*column_names, target], target, options)
    if options.target is not None:
        return assign_column_roles(column_names, options.target, options)
    if metadata.has_column_names:
        raise InvalidInputError(
            ErrorCode.MISSING_OPTION,
            f"Name the column to predict with the option target: one of {format_value_list(column_names)}.",
        )
    return assign_column_roles(column_names, column_names[-1], options)


def _choose_label_column_name(column_names: list[str], requested_name: str | None) -> str:
    """Return a name, distinct from `column_names`, for labels that were sent separately from the rows."""
    used_names = set(map(normalize_column_name, column_names))
    if requested_name:
        if normalize_column_name(requested_name) in used_names:
            raise InvalidInputError(
                ErrorCode.CONFLICTING_OPTIONS,
                f"The target is given twice: as labels and as column {quote_value(requested_name)}.",
            )
        return requested_name
    name = "label"
    while name in used_names:
        name += "_"
    return name


def _infer_time_column(
    profiles: dict[str, ColumnProfile], roles: ColumnRoles, options: TrainOptions, metadata: TableMetadata
) -> NumericFeature | None:
    if roles.time is None:
        return None
    time_column = infer_time_type(roles.time, profiles[roles.time], roles)
    type_counts = {roles.time: profiles[roles.time].type_counts}
    return resolve_locale_formats([time_column], type_counts, options, metadata.detected_format)[0]


def _infer_column_types(
    profiles: dict[str, ColumnProfile],
    roles: ColumnRoles,
    identifiers: IdentifierRoles,
    options: TrainOptions,
    metadata: TableMetadata,
) -> _TypedColumns:
    numeric_features = []
    categorical_names = []
    warnings = []
    for name in dict.fromkeys([*roles.candidate_features, *identifiers.column_types]):
        column_type = identifiers.column_types.get(name) or infer_column_type(name, profiles[name], roles, options)
        if column_type.numeric_feature:
            numeric_features.append(column_type.numeric_feature)
        if column_type.is_categorical:
            categorical_names.append(name)
        if column_type.warning:
            warnings.append(column_type.warning)
    type_counts = {name: profile.type_counts for name, profile in profiles.items()}
    numeric_features = resolve_locale_formats(numeric_features, type_counts, options, metadata.detected_format)
    return _TypedColumns(numeric_features, categorical_names, warnings)


def _build_dropped_class_warnings(
    target: str, label_counts: Counter[str], dropped_row_count: int
) -> list[ModelWarning]:
    """Warn if rows were dropped and the labels are two-letter codes, among which NA can be a class."""
    if not dropped_row_count or not all(re.fullmatch("[A-Z]{2}", label) for label in label_counts):
        return []
    message = f"{dropped_row_count:,} rows were dropped because their label is missing. If NA is a class, rename it."
    return [ModelWarning(code=WarningCode.MARKER_AS_MISSING, column=target, message=message)]


def _build_features(
    numeric_features: list[NumericFeature], statistics: ColumnStatistics, roles: ColumnRoles
) -> _FeatureSet:
    """Set each numeric feature's range and build the categorical features, excluding those with one level."""
    ranges = statistics.numeric_ranges
    features_by_name: dict[str, Feature] = {
        feature.name: set_feature_range(feature, ranges[feature.name]) for feature in numeric_features
    }
    warnings = []
    for name, level_counts in statistics.level_counts.items():
        feature, level_warnings = build_categorical_feature(name, level_counts)
        if len(feature.levels) < 2 and name not in roles.forced_features:
            has_combined_levels = any(warning.code != WarningCode.MARKER_AS_LEVEL for warning in level_warnings)
            reason = ExclusionReason.ONLY_RARE_LEVELS if has_combined_levels else ExclusionReason.CONSTANT
            warnings.append(build_exclusion_warning(name, reason))
        else:
            features_by_name[name] = _set_reference_level(feature, roles)
            warnings += level_warnings
    return _FeatureSet(features_by_name, warnings)


def _set_reference_level(feature: CategoricalFeature, roles: ColumnRoles) -> CategoricalFeature:
    requested_level = roles.reference_levels.get(feature.name, feature.levels[0])
    level_index = resolve_level_index("reference", requested_level, feature.name, feature.levels, feature.aliases)
    return feature.replace_fields(reference=feature.levels[level_index])


def _check_features(features_by_name: dict[str, Feature], roles: ColumnRoles, warnings: list[ModelWarning]) -> None:
    """Require at least one feature, and a categorical feature for each reference level."""
    if not features_by_name:
        reasons = " ".join(f"{quote_value(warning.column)}: {warning.message}" for warning in warnings[:3])
        detail = f"No column besides the target {quote_value(roles.target)} can be a feature. {reasons or 'Add one.'}"
        raise InvalidInputError(ErrorCode.NO_FEATURES, detail)
    non_categorical_names = [
        name for name in roles.reference_levels if not isinstance(features_by_name.get(name), CategoricalFeature)
    ]
    if non_categorical_names:
        raise InvalidInputError(
            ErrorCode.CONFLICTING_OPTIONS,
            f"The option reference names {format_value_list(non_categorical_names)}, which is not a categorical "
            "feature. List it in categorical too.",
        )
