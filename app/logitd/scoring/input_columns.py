"""The input columns of a scoring response: which of them it has, and the types of those that were read as text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from logitd.discovery.roles import ColumnResolver
from logitd.partitions import map_in_threads
from logitd.tables.table import Table

type TypePatterns = Mapping[type[pl.DataType], str]

# No pattern matches a leading zero, so a code such as 007 stays a string.
FLOAT64_PATTERN = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"
PARQUET_PATTERNS: TypePatterns = {pl.Int64: r"^(?:0|-?[1-9][0-9]{0,17})$", pl.Float64: FLOAT64_PATTERN}
# For formats whose readers store every number as a double.
DOUBLE_PATTERNS: TypePatterns = {
    pl.Int64: r"^(?:0|-?[1-9][0-9]{0,14})$",
    # Programs write 1.2E4, 12E+03 or 1e20. A cell such as 12E3 is a code.
    pl.Float64: r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|(?:e[-+]?|E[-+])[0-9]{1,2})?$",
}


class ColumnSelector:
    """Applies the option `keep`. None selects every column."""

    def __init__(self, requested_names: Sequence[str] | None) -> None:
        self._requested_names = requested_names
        self._seen_names: dict[str, None] = {}  # an ordered set

    def select_columns(self, table: Table) -> Table:
        if self._requested_names is None:
            return table
        self._seen_names |= dict.fromkeys(table.column_names)
        if table.detected_format["format"] != "jsonl":  # in JSON Lines, a key can first occur in a later batch
            self.check_names()
        resolver = ColumnResolver(table.column_names)
        requested_names = (name for value in self._requested_names for name in resolver.split_names(value))
        names = dict.fromkeys(filter(None, map(resolver.find_column, requested_names)))
        columns = list(map(table.frame.get_column, names))
        return replace(table, frame=pl.DataFrame(columns) if columns else pl.DataFrame(height=len(table)))

    def check_names(self) -> None:
        """Raise `unknown_column` for a requested name that no batch had, unless the input had no columns."""
        if self._requested_names and self._seen_names:
            ColumnResolver(list(self._seen_names)).resolve_name_list("keep", self._requested_names)


class TypeInference:
    """Finds, for each text column, the first type whose pattern matches its cells in every batch so far."""

    def __init__(self, patterns: TypePatterns) -> None:
        self._patterns = patterns
        self._types: dict[str, type[pl.DataType]] = {}

    def add_columns(self, columns: Mapping[str, pl.Series]) -> None:
        def infer_type(name: str) -> type[pl.DataType]:
            types: list[type[pl.DataType]] = [*self._patterns, pl.String]
            for dtype in types[types.index(self._types.get(name, types[0])) : -1]:
                if columns[name].str.contains(self._patterns[dtype]).all():
                    return dtype
            return pl.String

        names = list(columns)
        self._types.update(zip(names, map_in_threads(infer_type, names), strict=True))

    def get_type(self, name: str) -> type[pl.DataType] | None:
        return self._types.get(name)


def extract_columns(table: Table, names: Sequence[str]) -> dict[str, pl.Series]:
    """Return the columns of `table` under `names`, with the arrays and objects of JSON input as JSON text."""
    # polars would interpret a series name such as ^a$ as a regular expression.
    columns = {name: column.alias("") for name, column in zip(names, table.frame, strict=True)}
    if table.detected_format["format"] in ("json", "jsonl"):  # Their readers store that text in binary columns.
        columns |= {name: column.cast(pl.String) for name, column in columns.items() if column.dtype == pl.Binary}
    return columns
