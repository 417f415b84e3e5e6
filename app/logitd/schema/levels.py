"""Maps a cell to the code of its level."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.tables.cells import (
    MISSING_TOKENS,
    format_float32,
    format_level,
    format_level_value,
    is_missing,
    normalize_level,
)

MISSING_CODE = -2
UNSEEN_CODE = -1
MISSING_LEVEL = "(missing)"
POOLED_LEVEL = "(other)"
BOOLEAN_VARIANTS = {"true": ("yes", "1"), "false": ("no", "0")}  # programs read such columns as booleans
INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,30}")
DECIMAL_LEVEL_PATTERN = re.compile(r"-?[0-9]+\.[0-9]+")
BOOLEAN_LETTER_PAIRS = (("f", "t"), ("n", "y"))  # false, true
PERIOD_TOKEN = "."  # missing in a categorical feature only if it was in training


class LevelCodes(dict[object, int]):
    """The code of any cell. It is a dict, so that a cell written as in training costs one lookup."""

    def __init__(
        self, column: str, levels: Sequence[str], aliases: Mapping[str, str], missing_values: Sequence[str]
    ) -> None:
        super().__init__((level, code) for code, level in enumerate(levels))
        self.update({alias: self[level] for alias, level in aliases.items()})
        self.column = column
        self.missing_tokens = {"", *map(format_level_value, missing_values)}

    def __missing__(self, cell: object) -> int:
        is_null = cell is None or cell != cell
        level = "" if is_null else format_level(cell)
        value = format_level_value(level)
        if value in self.missing_tokens:
            return MISSING_CODE
        if level in self:
            return self[level]
        normalized_level = normalize_level(level)
        for variant in (normalized_level, *BOOLEAN_VARIANTS.get(normalized_level, ())):
            codes = self._codes_by_normalized_level.get(variant, ())
            if len(codes) == 1:
                return next(iter(codes))
        if value in self._levels_by_value:
            return self._get_unique_code(cell, self._levels_by_value[value])
        if type(cell) is float and not cell.is_integer() and (float32_text := format_float32(cell)):
            return self[float32_text]
        return MISSING_CODE if is_missing(level) and level != PERIOD_TOKEN else UNSEEN_CODE

    def encode_number(self, number: object) -> int:
        """Return the code of a typed number, which cannot show whether it had leading or trailing zeros."""
        equal_levels = self._levels_by_value.get(format_level(number))
        return self._get_unique_code(number, equal_levels) if equal_levels else self[number]

    @cached_property
    def has_levels_of_equal_value(self) -> bool:
        """Whether two levels differ only in leading or trailing zeros."""
        return any(len(levels) > 1 for levels in self._levels_by_value.values())

    def _get_unique_code(self, cell: object, equal_levels: list[str]) -> int:
        if len({self[level] for level in equal_levels}) > 1:
            raise InvalidInputError(
                ErrorCode.AMBIGUOUS_LEVEL,
                f"The number {quote_value(cell)} in column {quote_value(self.column)} could be any of the levels "
                f"{format_value_list(equal_levels)}. Send it as text, with its leading or trailing zeros.",
            )
        return self[equal_levels[0]]

    @cached_property
    def _codes_by_normalized_level(self) -> dict[str, set[int]]:
        codes = defaultdict(set)
        for level, code in self.items():
            codes[normalize_level(str(level))].add(code)
        return codes

    @cached_property
    def _levels_by_value(self) -> dict[str, list[str]]:
        levels = defaultdict(list)
        for level in map(str, self):
            if level.isascii() and level.isdigit():
                levels[level.lstrip("0") or "0"].append(level)
            elif DECIMAL_LEVEL_PATTERN.fullmatch(level):
                levels[format_level_value(level)].append(level)
        return levels


def drop_pooled_aliases(levels: Sequence[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Return `aliases` without the pooled values, which can be personal data and score as `POOLED_LEVEL` anyway.

    A value is kept only if it resembles a stored level, a boolean or a missing-value token, and so could match that.
    """
    stored_levels = [*levels, *(alias for alias, level in aliases.items() if level != POOLED_LEVEL)]
    public_words = [*MISSING_TOKENS, *BOOLEAN_VARIANTS, *chain.from_iterable(BOOLEAN_VARIANTS.values())]
    public_keys = {_build_match_key(text) for text in (*stored_levels, *public_words)}
    return {
        alias: level
        for alias, level in aliases.items()
        if level != POOLED_LEVEL or _build_match_key(alias) in public_keys
    }


def _build_match_key(level: str) -> str:
    return format_level_value(normalize_level(level)).lstrip("0")


def build_boolean_aliases(levels: Sequence[str]) -> dict[str, str]:
    """Map false and true to the levels f and t, or n and y. The F of F and M is no boolean."""
    level_codes = LevelCodes("", levels, {}, ())
    regular_count = len(set(levels) - {MISSING_LEVEL, POOLED_LEVEL})
    for letters in BOOLEAN_LETTER_PAIRS:
        aliases = {
            word: levels[level_codes[letter]]
            for word, letter in zip(("false", "true"), letters, strict=True)
            if level_codes[letter] >= 0 and level_codes[word] == UNSEEN_CODE
        }
        if len(aliases) == min(regular_count, 2):
            return aliases
    return {}
