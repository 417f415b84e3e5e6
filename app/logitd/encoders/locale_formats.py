"""Resolves each column's decimal separator, or its order of day and month, from the cells of a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from logitd.options import ReadOptions
from logitd.schema.features import NumericFeature
from logitd.tables.type_counts import CellTypeCounts

# Keys of CellTypeCounts.separator_counts and .date_order_counts. The first wins a tie.
DECIMAL_SEPARATORS = (".", ",")
DATE_ORDERS = ("day", "month")


def resolve_locale_formats(
    features: Sequence[NumericFeature],
    type_counts: Mapping[str, CellTypeCounts],
    options: ReadOptions,
    detected_format: Mapping[str, Any],
) -> list[NumericFeature]:
    """Return `features` with `decimal` and `day_first` resolved. One that is not in `type_counts` is unchanged.

    In order of precedence, the value comes from `options`, the column's cells, the other columns, and the feature.
    """
    column_counts = [type_counts[feature.name] for feature in features if feature.name in type_counts]
    table_separator = None
    table_date_order = None
    if detected_format["format"] == "csv":  # only in a text file did one program format every column
        table_separator = _find_unanimous_key([counts.separator_counts for counts in column_counts], DECIMAL_SEPARATORS)
        table_date_order = _find_unanimous_key([counts.date_order_counts for counts in column_counts], DATE_ORDERS)
    # A worksheet's numeric cells have "." in any locale, so only a comma in its text cells indicates the locale.
    if "sheet" in detected_format and any(counts.separator_counts[","] for counts in column_counts):
        table_separator = ","

    def resolve_feature(feature: NumericFeature) -> NumericFeature:
        counts = type_counts.get(feature.name)
        if counts is None:
            return feature
        if feature.type == "numeric":
            column_separator = _find_most_common_key(counts.separator_counts, DECIMAL_SEPARATORS)
            decimal = options.decimal or column_separator or table_separator or feature.decimal
            return feature if decimal == feature.decimal else feature.replace_fields(decimal=decimal)
        day_first = options.day_first
        if day_first is None:
            date_order = _find_most_common_key(counts.date_order_counts, DATE_ORDERS) or table_date_order
            day_first = feature.day_first if date_order is None else date_order == "day"
        return feature if day_first == feature.day_first else feature.replace_fields(day_first=day_first)

    return [resolve_feature(feature) for feature in features]


def has_ambiguous_cells(
    feature: NumericFeature, type_counts: CellTypeCounts, detected_format: Mapping[str, Any]
) -> bool:
    """Return whether a cell's value depends on a locale format that `feature` leaves unresolved."""
    if feature.type == "datetime":
        return feature.day_first is None and type_counts.date_order_counts["?"] > 0
    if feature.decimal is not None:
        return False
    # 1.234 has a decimal point, unless a semicolon delimiter suggests a locale with decimal commas.
    is_point_ambiguous = detected_format.get("delimiter") == ";"
    return type_counts.separator_counts["?,"] > 0 or (is_point_ambiguous and type_counts.separator_counts["?."] > 0)


def _find_most_common_key(counter: Counter[str], keys: Sequence[str]) -> str | None:
    """Return the most common of `keys` in `counter`, or None if none occurs."""
    if not counter:
        return None
    key = max(keys, key=counter.__getitem__)
    return key if counter[key] else None


def _find_unanimous_key(counters: Sequence[Counter[str]], keys: Sequence[str]) -> str | None:
    """Return the only one of `keys` that occurs in `counters`, or None if none or several occur."""
    occurring_keys = [key for key in keys if any(counter[key] for counter in counters)]
    return occurring_keys[0] if len(occurring_keys) == 1 else None
