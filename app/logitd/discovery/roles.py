"""Resolves the column names in the training options to the columns of a table, and assigns their roles."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.options import TrainOptions
from logitd.tables.cells import normalize_column_name
from logitd.tables.header import HeaderHints

# The pairs of options that may name the same column.
COMPATIBLE_OPTION_PAIRS = [
    {"features", "categorical"},
    {"features", "numeric"},
    {"offset", "numeric"},
    {"weight", "numeric"},
    {"group", "features"},
    {"group", "categorical"},
    {"group", "numeric"},
    {"group", "time"},
    {"time", "numeric"},
    {"trials", "features"},
    {"trials", "numeric"},
    {"target", "categorical"},
    # In these, the second option has no effect.
    {"ignore", "categorical"},
    {"ignore", "numeric"},
    {"weight", "ignore"},
    {"group", "ignore"},
    {"time", "ignore"},
    {"trials", "ignore"},
]
NO_GROUP_KEYWORD = "none"

# These bound the cost of suggesting a similar column name.
MAX_COMPARED_COLUMNS = 2000
MAX_COMPARED_NAME_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The role of each column, by its name in the table."""

    column_names: list[str]
    target: str
    candidate_features: list[str]  # in table order; includes the offset
    weight: str | None = None
    offset: str | None = None
    group: str | None = None  # as the option names it
    time: str | None = None
    trials: str | None = None
    excluded_columns: list[str] = field(default_factory=list)  # by `ignore` or `features`
    forced_features: set[str] = field(default_factory=set)  # never excluded by type inference
    categorical: set[str] = field(default_factory=set)
    numeric: set[str] = field(default_factory=set)
    reference_levels: dict[str, str] = field(default_factory=dict)


class ColumnResolver:
    """Maps the names in options to the table's column names, comparing by `normalize_column_name`."""

    def __init__(self, column_names: list[str]) -> None:
        self._column_names = column_names
        self._columns_by_key = {normalize_column_name(name): name for name in column_names}

    def resolve_name(self, option_name: str, requested_name: str) -> str:
        column_name = self.find_column(requested_name)
        if column_name is None:
            raise self._build_unknown_column_error(option_name, requested_name)
        return column_name

    def resolve_group(self, requested_name: str | None) -> str | None:
        """A column whose name is `NO_GROUP_KEYWORD` takes precedence over the keyword."""
        if requested_name == NO_GROUP_KEYWORD:
            return self.find_column(requested_name)
        return None if requested_name is None else self.resolve_name("group", requested_name)

    def resolve_name_list(self, option_name: str, option_values: Sequence[str]) -> list[str]:
        """Resolve a list option. A value that is not itself a column name is split at commas."""
        requested_names = (name for value in filter(None, option_values) for name in self.split_names(value))
        return [self.resolve_name(option_name, name) for name in requested_names]

    def split_names(self, value: str) -> list[str]:
        return value.split(",") if self.find_column(value) is None else [value]

    def parse_reference(self, reference: str) -> tuple[str, str]:
        """Split `column=level` into the column name and the level. Either can contain an equals sign."""
        for index, character in enumerate(reference):
            column_name = self.find_column(reference[:index]) if character == "=" else None
            if column_name is not None:
                return column_name, reference[index + 1 :]
        raise InvalidInputError(
            ErrorCode.BAD_OPTION,
            f"The reference {quote_value(reference)} does not have the form column=level for any of the columns "
            f"{format_value_list(self._column_names)}.",
        )

    def find_column(self, requested_name: str) -> str | None:
        return self._columns_by_key.get(normalize_column_name(requested_name))

    def _build_unknown_column_error(self, option_name: str, requested_name: str) -> InvalidInputError:
        candidates = [name[:MAX_COMPARED_NAME_LENGTH] for name in self._column_names[:MAX_COMPARED_COLUMNS]]
        close_matches = difflib.get_close_matches(requested_name[:MAX_COMPARED_NAME_LENGTH], candidates, n=1)
        if close_matches:
            remedy = f"Did you mean {quote_value(close_matches[0])}?"
        else:
            remedy = f"The columns are {format_value_list(self._column_names)}."
        return InvalidInputError(
            ErrorCode.UNKNOWN_COLUMN,
            f"The option {option_name} names {quote_value(requested_name)}, which is not a column. {remedy}",
        )


def build_training_hints(options: TrainOptions) -> HeaderHints:
    """Return the column names in `options`, which help the reader to find the header row."""
    names = [
        options.target,
        options.weight,
        options.offset,
        options.time,
        options.trials,
        None if options.group == NO_GROUP_KEYWORD else options.group,
        *(options.features or []),
        *options.ignore,
        *options.categorical,
        *options.numeric,
    ]
    level_names = [options.target or "", *options.categorical, *",".join(options.categorical).split(",")]
    return HeaderHints(
        frozenset(normalize_column_name(name) for name in names if name),
        target=options.target,
        level_columns=frozenset(map(normalize_column_name, level_names)),
        number_column_names=frozenset(map(normalize_column_name, options.numeric)),
    )


def assign_column_roles(column_names: list[str], target: str, options: TrainOptions) -> ColumnRoles:
    """Raise if an option names an unknown column, or if two options assign conflicting roles to a column."""
    resolver = ColumnResolver(column_names)
    target = resolver.resolve_name("target", target)
    weight = None if options.weight is None else resolver.resolve_name("weight", options.weight)
    offset = None if options.offset is None else resolver.resolve_name("offset", options.offset)
    group = resolver.resolve_group(options.group)
    time = None if options.time is None else resolver.resolve_name("time", options.time)
    trials = None if options.trials is None else resolver.resolve_name("trials", options.trials)
    time_columns = set() if time is None else {time}
    trials_columns = set() if trials is None else {trials}
    group_columns = set() if group is None else {group}
    weight_columns = set() if weight is None else {weight}
    offset_columns = set() if offset is None else {offset}
    features = set(resolver.resolve_name_list("features", options.features or []))
    ignored = set(resolver.resolve_name_list("ignore", options.ignore))
    categorical = set(resolver.resolve_name_list("categorical", options.categorical))
    numeric = set(resolver.resolve_name_list("numeric", options.numeric))
    _check_role_conflicts(
        {
            "target": {target},
            "weight": weight_columns,
            "offset": offset_columns,
            "group": group_columns,
            "time": time_columns,
            "trials": trials_columns,
            "features": features,
            "ignore": ignored,
            "categorical": categorical,
            "numeric": numeric,
        }
    )

    forced_features = features | offset_columns
    design_columns = group_columns | time_columns | trials_columns
    included = set(column_names) - design_columns if options.features is None else forced_features
    candidates = included - {target} - weight_columns - ignored
    assigned_columns = candidates | {target} | weight_columns | design_columns
    return ColumnRoles(
        column_names=column_names,
        target=target,
        candidate_features=[name for name in column_names if name in candidates],
        weight=weight,
        offset=offset,
        group=group,
        time=time,
        trials=trials,
        excluded_columns=[name for name in column_names if name not in assigned_columns],
        forced_features=forced_features,
        categorical=categorical,
        numeric=numeric | offset_columns,
        reference_levels=dict(map(resolver.parse_reference, options.reference)),
    )


def _check_role_conflicts(columns_by_option: dict[str, set[str]]) -> None:
    for first_option, second_option in combinations(columns_by_option, 2):
        shared_columns = columns_by_option[first_option] & columns_by_option[second_option]
        if shared_columns and {first_option, second_option} not in COMPATIBLE_OPTION_PAIRS:
            raise InvalidInputError(
                ErrorCode.CONFLICTING_OPTIONS,
                f"The options {first_option} and {second_option} both name "
                f"{format_value_list(sorted(shared_columns))}. Remove it from one of them.",
            )
