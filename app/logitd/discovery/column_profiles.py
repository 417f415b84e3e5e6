"""Collects the counts from which a column's type is inferred. `merge_results` adds them over partitions."""

import re
from typing import NamedTuple

from logitd.discovery.roles import ColumnRoles
from logitd.tables.column import Column
from logitd.tables.table import Table
from logitd.tables.type_counts import CellTypeCounts

SKETCH_SIZE = 1024
IDENTIFIER_NAME_PATTERN = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:id|uuid|guid|key|no\.?|nr\.?|number|编号)$|^(?i:id)[\W_]"
    r"|^(?i:index|idx|row|rownames|obs|unnamed:? ?[\d.]*|__index_level_\d__|\.\.\.\d+|#|序号)$"
)
# A blank first header cell, and the names that pandas and R give it.
INDEX_NAME_PATTERN = re.compile(r"unnamed1|Unnamed: 0(?:\.\d+)*|__index_level_\d__|\.\.\.1")
# A word ends at a character that is no Latin letter, or at a change of case as in customerID and idNumber.
ID_WORD_PATTERN = re.compile(
    r"(?:(?<![A-Za-zÀ-ɏ])|(?<=[a-z])(?=[A-Z]))(?i:id|uuid|guid)(?:(?![A-Za-zÀ-ɏ])|(?=[A-Z][a-z]))"
    r"|^(?i:(?:user|cust|customer|passenger|pat|patient|emp|order|row|record)id)$"
)


class CardinalitySketch(NamedTuple):
    """A k-minimum-values sketch of a column's distinct values."""

    smallest_hashes: set[int]  # up to SKETCH_SIZE from each partition

    def estimate_distinct_count(self) -> float:
        """Return the number of distinct values, which is exact below `SKETCH_SIZE`."""
        if len(self.smallest_hashes) < SKETCH_SIZE:
            return len(self.smallest_hashes)
        kth_smallest_hash = sorted(self.smallest_hashes)[SKETCH_SIZE - 1]
        return (SKETCH_SIZE - 1) * 2**64 / kth_smallest_hash


class ColumnProfile(NamedTuple):
    type_counts: CellTypeCounts
    # The sketch is empty, and the space count is 0, unless the column can be categorical or an identifier.
    sketch: CardinalitySketch
    space_count: int  # of space characters in all cells


def has_identifier_name(column_name: str) -> bool:
    """Return whether distinct integers under `column_name` are identifiers."""
    return IDENTIFIER_NAME_PATTERN.search(column_name) is not None or has_id_word(column_name)


def has_index_name(column_name: str) -> bool:
    return INDEX_NAME_PATTERN.fullmatch(column_name) is not None


def has_id_word(column_name: str) -> bool:
    """Return whether even repeated values under `column_name` are identifiers, unlike those of `copy_number`."""
    return ID_WORD_PATTERN.search(column_name) is not None


def profile_columns(table: Table, roles: ColumnRoles) -> dict[str, ColumnProfile]:
    """Return the profile of each candidate feature, each other possible group and the time, in one partition."""
    table = table.drop_repeated_rows()
    names = [*roles.candidate_features, *filter(has_id_word, roles.excluded_columns), *filter(None, [roles.time])]
    return {name: _profile_column(table.get_column(name), name, roles) for name in names}


def _profile_column(column: Column, name: str, roles: ColumnRoles) -> ColumnProfile:
    type_counts = column.type_counts
    has_non_numeric_cells = type_counts.unit_counts.total() < type_counts.present_count
    is_possibly_categorical = has_non_numeric_cells or type_counts.zero_padded_count or name in roles.categorical
    if column.is_nested or not (is_possibly_categorical or has_identifier_name(name)):
        return ColumnProfile(type_counts, CardinalitySketch(set()), space_count=0)

    _, distinct_values = column.factorized
    sketch = CardinalitySketch(set(distinct_values.hash().bottom_k(SKETCH_SIZE)))
    space_count = 0
    if column.is_text:
        spaces_per_value = distinct_values.str.count_matches(" ", literal=True).to_numpy()
        space_count = int(spaces_per_value @ column.value_counts)
    return ColumnProfile(type_counts, sketch, space_count)
