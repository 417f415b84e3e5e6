"""Infers from a column's profile whether it is numeric, a date, categorical, or excluded from the features."""

from enum import StrEnum
from typing import NamedTuple

from logitd import limits
from logitd.codes import ErrorCode, WarningCode
from logitd.discovery.categories import MAX_LEVELS_WITHOUT_POOLING, MIN_UNPOOLED_LEVEL_COUNT
from logitd.discovery.column_profiles import (
    SKETCH_SIZE,
    ColumnProfile,
    has_id_word,
    has_identifier_name,
    has_index_name,
)
from logitd.discovery.roles import ColumnRoles
from logitd.discovery.word_units import MIN_PARSABLE_FRACTION, describe_mixed_units, find_word_unit
from logitd.errors import InvalidInputError, LimitExceededError, format_value_list, quote_value
from logitd.options import TrainOptions
from logitd.record import ModelWarning
from logitd.schema.features import NumericFeature
from logitd.tables.type_counts import MAX_LOW_CARDINALITY, CellTypeCounts

MIN_MIXED_FRACTION = 0.1  # of numbers or dates in a categorical column, for a mixed_column warning
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
MIN_TEXT_IDENTIFIER_ROWS = 6
MIN_FREE_TEXT_SPACES_PER_CELL = 3


class ExclusionReason(StrEnum):
    """Why a column is not a feature. Each value completes the sentence "The column ..."."""

    NESTED = "contains lists or objects"
    EMPTY = "is empty"
    CONSTANT = "is constant"
    IDENTIFIER = "is an identifier"
    INDEX = "is an unnamed index"
    FREE_TEXT = "is free text"
    ONLY_RARE_LEVELS = "has only rare values"


class InferredColumnType(NamedTuple):
    """A column that is neither numeric nor categorical is excluded, and `warning` gives the reason."""

    numeric_feature: NumericFeature | None = None  # for numbers and dates; its range is not yet set
    is_categorical: bool = False
    warning: ModelWarning | None = None


def infer_column_type(
    name: str, profile: ColumnProfile, roles: ColumnRoles, options: TrainOptions
) -> InferredColumnType:
    """Infer the type of column `name`. Raise if it can be neither used nor excluded."""
    is_forced = name in roles.forced_features
    if profile.type_counts.nested_count:
        if is_forced:
            detail = f"The column {quote_value(name)} contains lists or objects. Flatten it, or exclude it."
            raise InvalidInputError(ErrorCode.BAD_VALUE, detail)
        return InferredColumnType(warning=build_exclusion_warning(name, ExclusionReason.NESTED))

    numeric_feature = infer_numeric_feature(name, profile, roles)
    if not is_forced:
        exclusion_reason = _get_exclusion_reason(name, profile, numeric_feature, roles, options)
        mixed_units = None if numeric_feature else describe_mixed_units(profile.type_counts)
        if exclusion_reason and mixed_units:
            message = f"{mixed_units}, so it was excluded. Convert them to one unit."
            return InferredColumnType(
                warning=ModelWarning(code=WarningCode.UNUSED_COLUMN, column=name, message=message)
            )
        if exclusion_reason is ExclusionReason.CONSTANT and profile.type_counts.equal_value_texts:
            return InferredColumnType(warning=_build_equal_values_warning(name, profile, WarningCode.UNUSED_COLUMN))
        if exclusion_reason:
            return InferredColumnType(warning=build_exclusion_warning(name, exclusion_reason))
    if numeric_feature and profile.type_counts.equal_value_texts and name not in roles.numeric:
        warning = _build_equal_values_warning(name, profile, WarningCode.SIMILAR_LEVELS)
        return InferredColumnType(numeric_feature=numeric_feature, warning=warning)
    if numeric_feature:
        return InferredColumnType(numeric_feature=numeric_feature)

    check_distinct_count(name, profile)
    mixed_warning = None if name in roles.categorical else _build_mixed_column_warning(name, profile)
    return InferredColumnType(is_categorical=True, warning=mixed_warning)


def is_repeated_identifier(name: str, profile: ColumnProfile, roles: ColumnRoles, options: TrainOptions) -> bool:
    """Return whether an identifier repeats whole numbers or text, and no option or other rule decides its use."""
    if not has_id_word(name) or name in roles.forced_features:
        return False
    if name in roles.candidate_features and (name in roles.categorical or name in roles.numeric):
        return False
    type_counts = profile.type_counts
    if not 2 <= profile.sketch.estimate_distinct_count() < type_counts.present_count:
        return False
    numeric_feature = None
    if _is_numeric_or_date(profile):
        is_whole = all(value.is_integer() for value in type_counts.sample_values)
        if not is_whole or type_counts.date_order_counts.total() or _find_most_common_unit(type_counts):
            return False
        numeric_feature = NumericFeature(name=name, type="numeric")
    return _get_exclusion_reason(name, profile, numeric_feature, roles, options) is None


def build_exclusion_warning(name: str, reason: ExclusionReason) -> ModelWarning:
    message = f"The column {reason}, so it was excluded."
    if reason is not ExclusionReason.NESTED:
        message += " To use it anyway, list it in features."
    return ModelWarning(code=WarningCode.UNUSED_COLUMN, column=name, message=message)


def infer_numeric_feature(name: str, profile: ColumnProfile, roles: ColumnRoles) -> NumericFeature | None:
    """Return a numeric or date feature, or None if the column is categorical."""
    if name in roles.categorical:
        return None
    type_counts = profile.type_counts
    word_unit = find_word_unit(type_counts, is_forced_numeric=name in roles.numeric)
    unit = word_unit or _find_most_common_unit(type_counts)
    if name not in roles.numeric and not word_unit:
        if not _is_numeric_or_date(profile):
            return None
        if type_counts.date_order_counts.total() > type_counts.unit_counts.total():
            return NumericFeature(name=name, type="datetime")
        if unit == "%" and type_counts.unit_counts[""]:
            unit_names = [unit_name or "no unit" for unit_name in type_counts.unit_counts]
            raise InvalidInputError(
                ErrorCode.MIXED_UNITS,
                f"The column {quote_value(name)} has numbers in {format_value_list(unit_names)}. "
                "Use one unit, or list the column in numeric to ignore the unit symbols.",
            )
    return NumericFeature(name=name, type="numeric", unit=unit, is_offset=name == roles.offset)


def _is_numeric_or_date(profile: ColumnProfile) -> bool:
    """Also true for a high-cardinality column with a few invalid values, so that parsing reports the first one."""
    type_counts = profile.type_counts
    if type_counts.zero_padded_count and not type_counts.separator_counts:
        return False
    if _count_consistent_cells(type_counts) >= type_counts.present_count:
        return True
    distinct_count = max(len(type_counts.sample_values), profile.sketch.estimate_distinct_count() - 1)
    parsable_count = max(type_counts.unit_counts.total(), type_counts.date_order_counts.total())
    return distinct_count > MAX_LOW_CARDINALITY and parsable_count >= MIN_PARSABLE_FRACTION * type_counts.present_count


def _find_most_common_unit(type_counts: CellTypeCounts) -> str:
    """Return the most common explicit unit, or the empty string if no number has one."""
    explicit_units = filter(None, type_counts.unit_counts)
    return max(explicit_units, key=type_counts.unit_counts.__getitem__, default="")


def _count_consistent_cells(type_counts: CellTypeCounts) -> int:
    """Count the numbers that are compatible with the most common unit, or the dates if there are more of those."""
    unit = _find_most_common_unit(type_counts)
    number_count = type_counts.unit_counts[unit]
    if unit not in ("", "%"):  # a number without a unit is compatible with a currency, but not with percentages
        number_count += type_counts.unit_counts[""]
    return max(number_count, type_counts.date_order_counts.total())


def _get_exclusion_reason(
    name: str, profile: ColumnProfile, numeric_feature: NumericFeature | None, roles: ColumnRoles, options: TrainOptions
) -> ExclusionReason | None:
    present_count = profile.type_counts.present_count
    if not present_count:
        return ExclusionReason.EMPTY
    if numeric_feature:
        if _is_constant(numeric_feature, profile.type_counts, options):
            return ExclusionReason.CONSTANT
        if name not in roles.numeric and _is_numeric_identifier(numeric_feature, profile):
            return ExclusionReason.IDENTIFIER
        if name not in roles.numeric and _is_index(numeric_feature, profile):
            return ExclusionReason.INDEX
        return None
    if name in roles.categorical:
        return None

    distinct_count = profile.sketch.estimate_distinct_count()
    is_high_cardinality = distinct_count > MAX_LOW_CARDINALITY and distinct_count >= present_count / 2
    if is_high_cardinality and profile.space_count >= MIN_FREE_TEXT_SPACES_PER_CELL * present_count:
        return ExclusionReason.FREE_TEXT
    if present_count >= MIN_TEXT_IDENTIFIER_ROWS and distinct_count >= MIN_IDENTIFIER_DISTINCT_FRACTION * present_count:
        return ExclusionReason.IDENTIFIER
    return None


def _is_constant(feature: NumericFeature, type_counts: CellTypeCounts, options: TrainOptions) -> bool:
    """Return whether the column has no invalid values, and at most one distinct value after imputation."""
    if len(type_counts.sample_values) > 1 or _count_consistent_cells(type_counts) != type_counts.present_count:
        return False
    if feature.type == "datetime" or type_counts.present_count == type_counts.row_count:
        return True
    fill_value = {"zero": 0, "constant": options.fill_value}.get(options.missing)
    return fill_value is None or fill_value in type_counts.sample_values


def _is_numeric_identifier(feature: NumericFeature, profile: ColumnProfile) -> bool:
    """Return whether the column has an identifier's name and contains distinct integers."""
    if feature.type != "numeric" or not has_identifier_name(feature.name):
        return False
    present_count = profile.type_counts.present_count
    # From SKETCH_SIZE values, the distinct count is an estimate and needs a tolerance.
    min_distinct_fraction = 1 if present_count < SKETCH_SIZE else MIN_IDENTIFIER_DISTINCT_FRACTION
    is_unique = profile.sketch.estimate_distinct_count() >= min_distinct_fraction * present_count
    return is_unique and all(value.is_integer() for value in profile.type_counts.sample_values)


def _is_index(feature: NumericFeature, profile: ColumnProfile) -> bool:
    """Return whether the column is a DataFrame's index of dates or row numbers, which repeat after concatenation."""
    type_counts = profile.type_counts
    if not has_index_name(feature.name) or feature.unit or profile.sketch.estimate_distinct_count() <= 2:
        return False
    return feature.type == "datetime" or all(value.is_integer() for value in type_counts.sample_values)


def check_distinct_count(name: str, profile: ColumnProfile) -> None:
    distinct_count = profile.sketch.estimate_distinct_count()
    if distinct_count > limits.MAX_DISTINCT_VALUES:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_LEVELS,
            f"The column {quote_value(name)} has about {distinct_count:,.0f} distinct values; the limit for a "
            f"categorical column is {limits.MAX_DISTINCT_VALUES:,}. Group them, or list the column in ignore.",
        )


def _build_equal_values_warning(name: str, profile: ColumnProfile, code: WarningCode) -> ModelWarning:
    message = (
        f"The values {format_value_list(sorted(profile.type_counts.equal_value_texts))} were read as numbers, which "
        "ignores their trailing zeros. If they are versions or codes, list the column in categorical."
    )
    return ModelWarning(code=code, column=name, message=message)


def _build_mixed_column_warning(name: str, profile: ColumnProfile) -> ModelWarning | None:
    """Return a warning if a categorical column mixes units, or numbers or dates with other text."""
    type_counts = profile.type_counts
    if mixed_units := describe_mixed_units(type_counts):
        message = f"{mixed_units}, so each value is a level. To use it as a number, convert them to one unit."
        return ModelWarning(code=WarningCode.MIXED_COLUMN, column=name, message=message)
    if not 0 < _count_consistent_cells(type_counts) < type_counts.present_count:
        return None
    min_cell_count = MIN_MIXED_FRACTION * type_counts.present_count
    if type_counts.unit_counts.total() >= min_cell_count:
        cell_type = "numbers"
    elif type_counts.date_order_counts.total() >= min_cell_count:
        cell_type = "dates"
    else:
        return None
    # A warning is stored with the model, so it must not quote a value that is pooled.
    is_pooling = profile.sketch.estimate_distinct_count() > MAX_LEVELS_WITHOUT_POOLING
    min_word_count = MIN_UNPOOLED_LEVEL_COUNT if is_pooling else 1
    words = [word for word, count in type_counts.word_counts.most_common(3) if count >= min_word_count]
    examples = format_value_list(words) or ("rare values" if type_counts.word_counts else "another unit")
    message = (
        f"The column mixes {cell_type} with other text ({examples}), so each value is a level. "
        "If that text denotes a missing value, list it in missing_values."
    )
    return ModelWarning(code=WarningCode.MIXED_COLUMN, column=name, message=message)
