"""Finds the feature names of which a field name is a likely misspelling."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from logitd.tables.cells import normalize_column_name

# Single edits are detected only in names of these lengths. Short names are often one edit apart by design.
MIN_NAME_LENGTH = 5
MAX_NAME_LENGTH = 100


class MisspellingIndex:
    """A symmetric-deletion index: names that are one edit apart share a key, so no lookup scans every name."""

    def __init__(self, feature_names: Sequence[str]) -> None:
        self._features_by_key: dict[str, list[str]] = defaultdict(list)
        for feature_name in feature_names:
            for key in _list_index_keys(normalize_column_name(feature_name)):
                self._features_by_key[key].append(feature_name)

    def find_similar_features(self, field_name: str) -> Iterator[str]:
        """Yield the feature names that differ from `field_name` only in punctuation, or by one edit."""
        normalized_field = normalize_column_name(field_name)
        for key in _list_index_keys(normalized_field):
            for feature_name in self._features_by_key.get(key, ()):
                if _is_misspelling(normalized_field, normalize_column_name(feature_name)):
                    yield feature_name


def _list_index_keys(name: str) -> list[str]:
    keys = [name, _strip_punctuation(name)]
    if len(name) <= MAX_NAME_LENGTH:
        keys += [name[:index] + name[index + 1 :] for index, character in enumerate(name) if not character.isdigit()]
    return keys


def _strip_punctuation(name: str) -> str:
    """Return the letters and digits of `name`, or all of `name` if it has none."""
    return "".join(filter(str.isalnum, name)) or name


def _is_misspelling(field_name: str, feature_name: str) -> bool:
    if _strip_punctuation(field_name) == _strip_punctuation(feature_name):
        return True
    return len(feature_name) >= MIN_NAME_LENGTH and _is_one_edit_apart(field_name, feature_name)


def _is_one_edit_apart(first: str, second: str) -> bool:
    """Return whether the strings differ by one insertion, deletion, substitution or transposition of non-digits."""
    prefix_length = _count_common_prefix(first, second)
    suffix_length = _count_common_prefix(first[prefix_length:][::-1], second[prefix_length:][::-1])
    first_difference = first[prefix_length : len(first) - suffix_length]
    second_difference = second[prefix_length : len(second) - suffix_length]
    if any(map(str.isdigit, first_difference + second_difference)):
        return False
    is_single_character_edit = max(len(first_difference), len(second_difference)) == 1
    is_transposition = len(first_difference) == 2 and first_difference == second_difference[::-1]
    return is_single_character_edit or is_transposition


def _count_common_prefix(first: str, second: str) -> int:
    for index, (first_character, second_character) in enumerate(zip(first, second, strict=False)):
        if first_character != second_character:
            return index
    return min(len(first), len(second))
