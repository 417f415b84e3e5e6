"""The rules by which SQL and ONNX match a cell to a level. Every code in them is one that the service assigns."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

from logitd.errors import InvalidInputError
from logitd.schema.levels import BOOLEAN_VARIANTS, UNSEEN_CODE, LevelCodes
from logitd.tables import cells

INVALID_CODE = -3  # for a cell that the service rejects, or whose level an export cannot determine
NUMBER_REGEX = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
ISO_DATE_REGEX = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
BMP_CHARACTERS = "".join(map(chr, range(0x10000)))
WHITESPACE = "".join(filter(str.isspace, BMP_CHARACTERS))


class Alphabet(NamedTuple):
    """A cell of only these characters, with at least one that is not normalized, may be a variant of a level."""

    normalized: str
    unnormalized: str  # such as full-width letters, ligatures and combining marks


class LevelVariants:
    """An export trims a cell, and then tries `exact_codes`, `caseless_codes` and `number_codes`, in that order."""

    def __init__(self, level_codes: LevelCodes) -> None:
        self._level_codes = level_codes
        # These are matched in their own letter case before any other.
        self.tokens = [*map(str, level_codes), *sorted(level_codes.missing_tokens)]
        self._exact_texts = dict.fromkeys(form for token in self.tokens for form in _list_unicode_forms(token))

    def get_code(self, cell: object) -> int:
        try:
            return self._level_codes[cell]
        except InvalidInputError:
            return INVALID_CODE

    def is_ambiguous(self, number: str) -> bool:
        """Return whether the service rejects a typed number with this value."""
        try:
            self._level_codes.encode_number(number)
        except InvalidInputError:
            return True
        return False

    @cached_property
    def exact_codes(self) -> dict[str, int]:
        """The texts whose code depends on their letter case."""
        codes = {text: self.get_code(text) for text in self._exact_texts}
        return {text: code for text, code in codes.items() if code != self.caseless_codes.get(text)}

    @cached_property
    def caseless_codes(self) -> dict[str, int]:
        """The texts that have one code in any letter case but those of `exact_codes`."""
        texts = [variant for token in (*self.tokens, *BOOLEAN_VARIANTS) for variant in _list_variants(token)]
        texts += sorted(cells.MISSING_TOKENS)
        for number in self.number_codes:
            texts.append(number)
            if "." not in number:
                texts += [f"{number},0", f"{number},00"]
        codes = {text: self._get_caseless_code(text) for text in texts}
        return {text: code for text, code in codes.items() if code != UNSEEN_CODE}

    @cached_property
    def number_codes(self) -> dict[str, int]:
        """The numbers, without leading or trailing zeros, that have a code in any decimal notation."""
        texts = [token.lstrip("0") or "0" if token.isdecimal() else token for token in self.tokens]
        numbers = [_strip_trailing_zeros(text) for text in texts if NUMBER_REGEX.fullmatch(text)]
        # No level is expected to have this many zeros, so the service matches the text by its value.
        codes = {number: self.get_code(number + ("000" if "." in number else ".000")) for number in numbers}
        return {number: code for number, code in codes.items() if code != UNSEEN_CODE}

    @cached_property
    def alphabet(self) -> Alphabet:
        text = "\n".join(map(cells.normalize_level, self.tokens)) + "."
        decomposed_text = unicodedata.normalize("NFD", text)
        normalized = set(text) - {"\n"}
        unnormalized = set(decomposed_text) - set(text)
        unnormalized.update(
            character
            for character, decomposition in _map_compatibility_characters().items()
            if decomposition in decomposed_text
        )
        normalized.update(filter(str.isascii, unnormalized))
        return Alphabet(_join_sorted(normalized), _join_sorted(unnormalized - normalized))

    def _get_caseless_code(self, text: str) -> int:
        key = text.casefold()
        letter_cases = [key, key.upper(), key.capitalize(), key.capitalize().swapcase()]
        inexact_cases = (case for case in letter_cases if case not in self._exact_texts and case.casefold() == key)
        return self.get_code(next(inexact_cases, key))


def _list_unicode_forms(text: str) -> list[str]:
    return [text, unicodedata.normalize("NFD", text)]


def _list_variants(token: str) -> list[str]:
    """Return `token` and its normalized text, each composed and decomposed, and with and without a final period."""
    stems = [token.removesuffix("."), cells.normalize_level(token)]
    return [form + suffix for stem in stems for form in _list_unicode_forms(stem) for suffix in ("", ".")]


def _strip_trailing_zeros(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number


def _join_sorted(characters: Iterable[str]) -> str:
    return "".join(sorted(characters))


@cache
def _map_compatibility_characters() -> dict[str, str]:
    """Return the case-folded decomposition of each character that NFKC replaces."""
    return {
        character: unicodedata.normalize("NFKD", character).casefold()
        for character in BMP_CHARACTERS
        if not unicodedata.is_normalized("NFKC", character)
    }
