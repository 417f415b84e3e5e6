"""Decides whether a text column contains measurements such as 71 kg or times such as 13:30, and in which unit."""

from collections import Counter

from logitd.errors import format_value_list
from logitd.tables.cells import normalize_unit
from logitd.tables.dates import is_month_name
from logitd.tables.type_counts import MAX_LOW_CARDINALITY, CellTypeCounts

ORDINAL_SUFFIXES = ("st", "nd", "rd", "th")
MIN_PARSABLE_FRACTION = 0.95  # of the cells of a numeric or date column
MIN_MIXED_UNITS_FRACTION = 0.9  # of the cells, for a column to be reported as numbers in several units


def find_word_unit(type_counts: CellTypeCounts, *, is_forced_numeric: bool) -> str | None:
    """Return the unit that all cells have, or None if the column is not one of measurements or times.

    With many distinct values a few cells may be invalid, so that parsing reports the first one.
    """
    if is_forced_numeric:
        return max(type_counts.word_unit_counts, key=type_counts.word_unit_counts.__getitem__, default=None)
    unit_counts = _count_units(type_counts)
    # Beside 1.2k, 500 is not in the same unit.
    if not unit_counts or type_counts.unit_counts or len(type_counts.sample_values) < 2:
        return None
    [(unit, cell_count)] = unit_counts.most_common(1)
    min_fraction = MIN_PARSABLE_FRACTION if len(type_counts.sample_values) > MAX_LOW_CARDINALITY else 1
    return unit if cell_count >= min_fraction * type_counts.present_count else None


def describe_mixed_units(type_counts: CellTypeCounts) -> str | None:
    """Return the start of a message if the column consists of numbers in several units, else None."""
    unit_counts = _count_units(type_counts)
    if not unit_counts or any(" " in unit for unit in unit_counts):  # phrases label the steps of a rating scale
        return None
    unit_counts.update(type_counts.unit_counts)
    if len(unit_counts) < 2 or unit_counts.total() < MIN_MIXED_UNITS_FRACTION * type_counts.present_count:
        return None
    return f"The column has numbers in {format_value_list(unit or 'no unit' for unit in unit_counts)}"


def _count_units(type_counts: CellTypeCounts) -> Counter[str]:
    """Count the cells of each unit, under its most common spelling. Ordinals, days of a month and codes have none."""
    spellings: dict[str, str] = {}
    unit_counts: Counter[str] = Counter()
    for unit, cell_count in type_counts.word_unit_counts.most_common():
        first_word = unit.split()[0]
        if first_word.lower() not in ORDINAL_SUFFIXES and not is_month_name(first_word):
            unit_counts[spellings.setdefault(normalize_unit(unit), unit)] += cell_count
    return Counter() if _is_code_column(type_counts, unit_counts) else unit_counts


def _is_code_column(type_counts: CellTypeCounts, unit_counts: Counter[str]) -> bool:
    """Return whether the cells are codes such as 4G or 12B: integers followed by one letter."""
    if type_counts.separator_counts or not all(len(unit) == 1 and unit.isascii() for unit in unit_counts):
        return False
    is_low_cardinality = len(type_counts.sample_values) <= MAX_LOW_CARDINALITY
    if len(unit_counts) > 1:
        return is_low_cardinality or all(map(str.isupper, unit_counts))
    return is_low_cardinality and all(map(str.isupper, unit_counts))
