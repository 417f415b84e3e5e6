"""Reports the detected format and column types of a table's first batch, without training on it."""

from typing import Any

from logitd.discovery.column_profiles import profile_columns
from logitd.discovery.column_types import infer_column_type
from logitd.discovery.identifiers import assign_identifier_roles
from logitd.discovery.roles import ColumnRoles
from logitd.encoders.locale_formats import resolve_locale_formats
from logitd.encoders.numbers import read_numbers
from logitd.encoders.table_encoder import describe_detected_format
from logitd.errors import LogitdError
from logitd.options import PreviewOptions, TrainOptions
from logitd.partitions import InMemoryPartitions
from logitd.tables.table import Table

MAX_PROFILED_ROWS = 100_000
MAX_SAMPLE_ROWS = 8
MAX_SAMPLE_CELL_LENGTH = 200


def preview_table(table: Table, options: PreviewOptions) -> dict[str, Any]:
    """Return the preview response. An error or warning about a column becomes that column's `note`."""
    table = next(table.iter_slices(MAX_PROFILED_ROWS))
    table = table.set_missing_values(options.missing_values)
    target = options.target or ""
    if not table.has_column(target) or table.get_column(target).is_nested:
        target = ""
    roles = ColumnRoles(column_names=table.column_names, target=target, candidate_features=table.column_names)
    profiles = profile_columns(table, roles)

    default_options = TrainOptions()
    identifiers = assign_identifier_roles(InMemoryPartitions([table]), profiles, roles, default_options)
    column_entries: dict[str, dict[str, Any]] = {}
    numeric_features = []
    for name, profile in profiles.items():
        missing_count = profile.type_counts.row_count - profile.type_counts.present_count
        entry = {"name": name, "type": "unused", "missing": missing_count}
        column_entries[name] = entry
        try:
            column_type = identifiers.column_types.get(name) or infer_column_type(name, profile, roles, default_options)
        except LogitdError as error:
            entry["note"] = error.detail
            continue
        if column_type.numeric_feature:
            entry["type"] = column_type.numeric_feature.type
            numeric_features.append(column_type.numeric_feature)
        if column_type.is_categorical:
            entry["type"] = "categorical"
        if column_type.warning:
            entry["note"] = column_type.warning.message

    type_counts = {name: profile.type_counts for name, profile in profiles.items()}
    numeric_features = resolve_locale_formats(numeric_features, type_counts, options, table.detected_format)
    for feature in numeric_features:
        try:
            read_numbers(table, feature, is_training=True)
        except LogitdError as error:
            column_entries[feature.name]["note"] = error.detail

    return {
        "input": describe_detected_format(numeric_features, table.detected_format),
        "rows_read": len(table),
        "columns": list(column_entries.values()),
        "rows": _format_sample_rows(table),
    }


def _format_sample_rows(table: Table) -> list[list[str | None]]:
    rows = table.frame.head(MAX_SAMPLE_ROWS).iter_rows()
    return [[None if cell is None else str(cell)[:MAX_SAMPLE_CELL_LENGTH] for cell in row] for row in rows]
