"""Builds a categorical feature from the counts of a column's distinct values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from itertools import pairwise
from typing import NamedTuple

from logitd import limits
from logitd.codes import ErrorCode, WarningCode
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.record import ModelWarning
from logitd.schema.features import MIN_MISSING_COUNT, CategoricalFeature
from logitd.schema.levels import (
    DECIMAL_LEVEL_PATTERN,
    MISSING_CODE,
    MISSING_LEVEL,
    PERIOD_TOKEN,
    POOLED_LEVEL,
    UNSEEN_CODE,
    LevelCodes,
    build_boolean_aliases,
    drop_pooled_aliases,
)
from logitd.tables.cells import format_level_value, is_missing, is_numeric_text, normalize_level, parse_number
from logitd.tables.column import Column

# A variant is assumed intentional, and stays a separate level, if it reaches both of these.
MIN_SEPARATE_VARIANT_COUNT = 3
MIN_SEPARATE_VARIANT_FRACTION = 0.2  # of the rows of all variants of the level
BOOLEAN_LEVELS = ("true", "false", "yes", "no")  # their variants are always merged

MAX_LEVELS_WITHOUT_POOLING = 100
MIN_UNPOOLED_LEVEL_COUNT = 5
MAX_REGULAR_LEVELS = limits.MAX_LEVELS - 2  # reserves POOLED_LEVEL and MISSING_LEVEL


class MergedLevels(NamedTuple):
    level_counts: Counter[str]
    aliases: dict[str, str]  # maps each merged variant to its level
    similar_levels: list[tuple[str, str]]  # the pairs of variants that stay separate

    def build_warnings(self, column_name: str, pooled_levels: Set[str] = frozenset()) -> list[ModelWarning]:
        """Return the warnings about variants. They quote no variant of `pooled_levels`, which must not be stored."""
        aliases = {alias: level for alias, level in self.aliases.items() if level not in pooled_levels}
        similar_levels = [level for pair in self.similar_levels if pooled_levels.isdisjoint(pair) for level in pair]
        warnings = []
        if aliases:
            variants = format_value_list(aliases)
            message = f"The variants {variants} were merged into {format_value_list(aliases.values())}."
            warnings.append(ModelWarning(code=WarningCode.MERGED_LEVELS, column=column_name, message=message))
        if similar_levels:
            message = (
                f"The similar levels {format_value_list(dict.fromkeys(similar_levels))} were not merged. "
                "If they are the same level, use one variant."
            )
            warnings.append(ModelWarning(code=WarningCode.SIMILAR_LEVELS, column=column_name, message=message))
        return warnings


class CategoricalFeatureResult(NamedTuple):
    feature: CategoricalFeature
    warnings: list[ModelWarning]


def count_levels(column: Column) -> Counter[str]:
    """Count the rows of each level in `column`. Blank cells are counted under the empty string."""
    blank_count = len(column.cells) - int(column.value_counts.sum())
    level_counts = Counter({"": blank_count})
    for level, row_count in zip(column.levels, column.value_counts.tolist(), strict=True):
        level_counts[level] += row_count
    return +level_counts  # unary plus removes zero counts


def sort_levels(levels: Iterable[str]) -> list[str]:
    """Return the numeric levels by value, followed by the others in case-insensitive order."""

    def build_sort_key(level: str) -> tuple[int, float, str, str]:
        value = parse_number(level) if re.match(r"[-+.0-9]", level) else None
        if value is None:
            return 1, 0, level.casefold(), level
        return 0, value, "", level

    return sorted(levels, key=build_sort_key)


def merge_level_variants(raw_counts: Counter[str]) -> MergedLevels:
    """Merge the infrequent variants of each level, such as "Red." for "red", into its most frequent variant."""
    variants_by_key = defaultdict(list)
    for level in sorted(raw_counts, key=lambda level: (-raw_counts[level], level.endswith("."), level)):
        variants_by_key[normalize_level(level)].append(level)

    level_counts = raw_counts.copy()
    aliases = {}
    similar_levels = []
    for normalized_level, variants in variants_by_key.items():
        canonical_level = variants[0]
        total_count = sum(raw_counts[variant] for variant in variants)
        min_separate_count = max(MIN_SEPARATE_VARIANT_COUNT, MIN_SEPARATE_VARIANT_FRACTION * total_count)
        for variant in variants[1:]:
            if raw_counts[variant] >= min_separate_count and normalized_level not in BOOLEAN_LEVELS:
                similar_levels.append((canonical_level, variant))
            else:
                aliases[variant] = canonical_level
                level_counts[canonical_level] += level_counts.pop(variant)
    return MergedLevels(level_counts, aliases, similar_levels + _pair_levels_of_equal_value(level_counts))


def _pair_levels_of_equal_value(levels: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs such as 3.1 and 3.10, which can be two versions or one number."""
    levels_by_value = defaultdict(list)
    for level in sorted(filter(DECIMAL_LEVEL_PATTERN.fullmatch, levels)):
        levels_by_value[format_level_value(level)].append(level)
    return [pair for equal_levels in levels_by_value.values() for pair in pairwise(equal_levels)]


def build_categorical_feature(column_name: str, raw_counts: Counter[str]) -> CategoricalFeatureResult:
    """Build a feature from the result of `count_levels`, merging variants and pooling rare levels."""
    # A token such as NA is a missing value among numbers, but can be a level among text (NA is also a country code).
    missing_tokens = [level for level in raw_counts if level and is_missing(level)]
    missing_levels = {""}
    has_tokens_as_levels = False
    if missing_tokens:
        has_tokens_as_levels = not all(is_missing(level) or is_numeric_text(level) for level in raw_counts)
        if not has_tokens_as_levels:
            missing_levels.update(missing_tokens)
    missing_count = sum(raw_counts[level] for level in missing_levels)
    present_counts = Counter({level: count for level, count in raw_counts.items() if level not in missing_levels})

    merged = merge_level_variants(present_counts)
    level_counts = merged.level_counts
    rare_levels = set()
    if len(level_counts) > MAX_LEVELS_WITHOUT_POOLING:
        frequent_levels = _select_frequent_levels(level_counts, MAX_REGULAR_LEVELS, MIN_UNPOOLED_LEVEL_COUNT)
        rare_levels = level_counts.keys() - frequent_levels - {POOLED_LEVEL}

    warnings = merged.build_warnings(column_name, rare_levels)
    if has_tokens_as_levels:
        message = (
            f"In a text column, {format_value_list(missing_tokens)} is treated as a level. "
            "If it denotes a missing value, list it in missing_values."
        )
        warnings.append(ModelWarning(code=WarningCode.MARKER_AS_LEVEL, column=column_name, message=message))
    if rare_levels:
        message = (
            f"{len(rare_levels):,} of the column's {len(level_counts):,} levels are too rare to estimate, "
            f"and were pooled into the level {POOLED_LEVEL}."
        )
        warnings.append(ModelWarning(code=WarningCode.POOLED_LEVELS, column=column_name, message=message))

    regular_levels = sort_levels(level_counts.keys() - rare_levels)
    levels = _append_reserved_levels(regular_levels, missing_count, has_pooled=bool(rare_levels))
    aliases = drop_pooled_aliases(levels, _add_pooling_aliases(merged.aliases, rare_levels))
    feature = CategoricalFeature(
        name=column_name,
        missing_count=missing_count,
        levels=levels,
        aliases=build_boolean_aliases(levels) | aliases,
        missing_tokens=[PERIOD_TOKEN] if PERIOD_TOKEN in missing_levels else [],
    )
    return CategoricalFeatureResult(feature, warnings)


def add_new_levels(
    feature: CategoricalFeature, level_codes: LevelCodes, raw_counts: Counter[str]
) -> CategoricalFeature:
    """Append the unseen levels in `raw_counts` to `feature`. Existing levels keep their codes."""
    missing_count = sum(count for level, count in raw_counts.items() if level_codes[level] == MISSING_CODE)
    # 3.10 matches the level 3.1, unless these rows have both.
    distinct_levels = {level for pair in _pair_levels_of_equal_value(raw_counts) for level in pair}
    unseen_levels = {level for level in raw_counts if level_codes[level] == UNSEEN_CODE}
    unseen_levels |= distinct_levels - level_codes.keys()
    unseen_counts = Counter({level: count for level, count in raw_counts.items() if level in unseen_levels})
    if not missing_count and not unseen_counts:
        return feature

    merged = merge_level_variants(unseen_counts)
    remaining_capacity = max(MAX_REGULAR_LEVELS - len(feature.levels), 0)
    level_count = len(feature.levels) + len(merged.level_counts)
    is_pooling = POOLED_LEVEL in feature.levels or level_count > MAX_LEVELS_WITHOUT_POOLING
    min_row_count = MIN_UNPOOLED_LEVEL_COUNT if is_pooling else 1
    new_levels = _select_frequent_levels(merged.level_counts, remaining_capacity, min_row_count)
    rare_levels = merged.level_counts.keys() - new_levels
    levels = [*feature.levels, *sort_levels(new_levels)]
    return feature.replace_fields(
        levels=_append_reserved_levels(levels, feature.missing_count + missing_count, has_pooled=bool(rare_levels)),
        aliases=drop_pooled_aliases(levels, feature.aliases | _add_pooling_aliases(merged.aliases, rare_levels)),
        missing_count=feature.missing_count + missing_count,
    )


def resolve_level_index(
    option_name: str, requested_level: object, column_name: str, levels: list[str], aliases: dict[str, str]
) -> int:
    """Return the index in `levels` of the level that an option names, or raise `bad_option`."""
    level_index = LevelCodes(column_name, levels, aliases, ())[requested_level]
    if level_index < 0:
        raise InvalidInputError(
            ErrorCode.BAD_OPTION,
            f"The option {option_name} names {quote_value(requested_level)}, which does not occur in column "
            f"{quote_value(column_name)}. Choose one of {format_value_list(levels)}.",
        )
    return level_index


def _select_frequent_levels(level_counts: Counter[str], max_level_count: int, min_row_count: int) -> set[str]:
    return {level for level, row_count in level_counts.most_common(max_level_count) if row_count >= min_row_count}


def _add_pooling_aliases(aliases: dict[str, str], rare_levels: set[str]) -> dict[str, str]:
    """Return `aliases` with each of `rare_levels`, and each of their variants, mapped to `POOLED_LEVEL`."""
    redirected_aliases = {alias: POOLED_LEVEL if level in rare_levels else level for alias, level in aliases.items()}
    return redirected_aliases | dict.fromkeys(sorted(rare_levels), POOLED_LEVEL)


def _append_reserved_levels(levels: list[str], missing_count: int, *, has_pooled: bool) -> list[str]:
    all_levels = levels.copy()
    if has_pooled and POOLED_LEVEL not in levels:
        all_levels.append(POOLED_LEVEL)
    if missing_count >= MIN_MISSING_COUNT and MISSING_LEVEL not in levels:
        all_levels.append(MISSING_LEVEL)
    return all_levels
