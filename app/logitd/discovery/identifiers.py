"""Decides whether each repeated identifier is a categorical feature, the default group, or unused."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.codes import WarningCode
from logitd.discovery.column_profiles import SKETCH_SIZE, ColumnProfile
from logitd.discovery.column_types import InferredColumnType, check_distinct_count, is_repeated_identifier
from logitd.discovery.roles import ColumnRoles
from logitd.encoders.groups import NO_GROUP, read_groups
from logitd.encoders.table_encoder import read_weights
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.record import ModelWarning
from logitd.tables.cells import normalize_level
from logitd.tables.table import Table

MIN_ROWS_PER_LEVEL = 20  # on average
MIN_PREFERRED_GROUP_COUNT = 5  # one for each fold


class IdentifierRoles(NamedTuple):
    column_types: dict[str, InferredColumnType]  # of the repeated identifiers; no other rule applies to them
    group: str | None  # the option `group`, or else the default


def assign_identifier_roles(
    tables: Partitions[Table], profiles: Mapping[str, ColumnProfile], roles: ColumnRoles, options: TrainOptions
) -> IdentifierRoles:
    """An identifier that `ignore` or `features` excludes can still be the group, because its rows still repeat."""
    names = [
        name
        for name, profile in profiles.items()
        if name != roles.time and is_repeated_identifier(name, profile, roles, options)
    ]
    if not names:
        return IdentifierRoles({}, roles.group)
    has_counts = _has_counts(profiles, names, roles, options)
    mean_count = _compute_mean_count(tables, roles.weight, options) if roles.weight and has_counts else 1
    min_rows_per_value = MIN_ROWS_PER_LEVEL / mean_count
    frequent_names = [name for name in names if _count_rows_per_value(profiles[name]) >= min_rows_per_value]
    level_names = _select_columns_with_varying_label(tables, frequent_names, roles.target)
    group = roles.group
    if options.group is None:
        group = _choose_group({name: profiles[name] for name in names if name not in level_names})

    column_types = {}
    for name in names:
        is_candidate = name in roles.candidate_features
        is_categorical = is_candidate and name in level_names
        if is_categorical:
            check_distinct_count(name, profiles[name])
        if is_candidate or name == group:
            warning = _build_warning(name, group, is_candidate=is_candidate, is_categorical=is_categorical)
            column_types[name] = InferredColumnType(is_categorical=is_categorical, warning=warning)
    return IdentifierRoles(column_types, group)


def _count_rows_per_value(profile: ColumnProfile) -> float:
    return profile.type_counts.present_count / profile.sketch.estimate_distinct_count()


def _has_counts(
    profiles: Mapping[str, ColumnProfile], identifier_names: Sequence[str], roles: ColumnRoles, options: TrainOptions
) -> bool:
    """Return whether whole weights are numbers of rows. Beside a continuous column they may be sampling weights."""
    if options.weight_type != "auto":
        return options.weight_type == "frequency"
    other_names = set(roles.candidate_features) - set(identifier_names) - roles.categorical
    return all(len(profiles[name].type_counts.sample_values) <= 2 for name in other_names)


def _compute_mean_count(tables: Partitions[Table], weight_column: str, options: TrainOptions) -> float:
    """Return the mean weight, or 1 if fractions show that the weights are no counts."""

    def sum_weights(table: Table) -> tuple[int, float, int]:
        sample_weights = read_weights(table, weight_column, options)
        return len(table), float(sample_weights.sum()), int(np.count_nonzero(sample_weights % 1))

    row_count, total_weight, fractional_count = tables.map_reduce(sum_weights)
    return 1 if fractional_count and options.weight_type == "auto" else total_weight / row_count


def _select_columns_with_varying_label(tables: Partitions[Table], names: list[str], target: str) -> list[str]:
    """Return the columns in which at least half of the values occur with several labels."""
    if not names or not target:  # a preview may have no target
        return names
    pairs_by_name = tables.map_reduce(partial(_sample_value_label_pairs, names, target))
    selected_names = []
    for name, pairs in pairs_by_name.items():
        label_counts = Counter(value for value, _ in pairs)
        # Only the smallest hashes of the whole table were sampled in every partition that has them.
        sampled_values = sorted(label_counts)[:SKETCH_SIZE]
        varying_count = sum(label_counts[value] > 1 for value in sampled_values)
        if 2 * varying_count >= len(sampled_values):
            selected_names.append(name)
    return selected_names


def _sample_value_label_pairs(names: Sequence[str], target: str, table: Table) -> dict[str, set[tuple[int, str]]]:
    """Return the distinct (hash, label) pairs of the `SKETCH_SIZE` smallest hashes in each column."""
    target_column = table.get_column(target)
    labels = [normalize_level(level) for level in target_column.levels]
    label_indices = target_column.factorized.codes
    pairs_by_name = {}
    for name in names:
        hashes = read_groups(table, name)
        sampled_hashes = np.sort(np.unique_values(hashes[hashes != NO_GROUP]))[:SKETCH_SIZE]
        row_mask = np.isin(hashes, sampled_hashes) & (label_indices < len(labels))  # a null has the last index
        hash_indices = np.searchsorted(sampled_hashes, hashes[row_mask])
        pair_codes = np.unique_values(hash_indices * len(labels) + label_indices[row_mask])
        index_pairs = (divmod(code, len(labels)) for code in pair_codes.tolist())
        pairs_by_name[name] = {(int(sampled_hashes[value]), labels[label]) for value, label in index_pairs}
    return pairs_by_name


def _choose_group(profiles: Mapping[str, ColumnProfile]) -> str | None:
    """Choose the column with the fewest groups that still fill the folds. It keeps nested identifiers together too."""
    group_counts = {}
    for name, profile in profiles.items():
        missing_count = profile.type_counts.row_count - profile.type_counts.present_count
        group_counts[name] = profile.sketch.estimate_distinct_count() + missing_count
    preferred_names = [name for name, count in group_counts.items() if count >= MIN_PREFERRED_GROUP_COUNT]
    if preferred_names:
        return min(preferred_names, key=group_counts.__getitem__)
    return max(group_counts, key=group_counts.__getitem__, default=None)


def _build_warning(name: str, group: str | None, *, is_candidate: bool, is_categorical: bool) -> ModelWarning:
    if is_categorical:
        message = (
            "The column is an identifier with many rows for each value, so it is categorical. To validate on unseen "
            "values instead, name it in group. To use it as a number, list it in numeric."
        )
    elif name == group:
        message = (
            "The column is a repeated identifier, so it is no feature but the group: the rows of each value stay in "
            "one fold. To use it anyway, list it in features. To treat rows as independent, set group=none."
        )
    else:
        message = (
            "The column is a repeated identifier, so it was excluded. To use it anyway, list it in features. "
            "To keep the rows of each value in one fold, name it in group."
        )
    is_excluded = is_candidate and not is_categorical
    code = WarningCode.UNUSED_COLUMN if is_excluded else WarningCode.REPEATED_IDENTIFIER
    return ModelWarning(code=code, column=name, message=message)
