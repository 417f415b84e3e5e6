"""Converts cells to numbers and level codes in SQL. A cell that SQL cannot read as the service does gives NULL."""

import string
import sys
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from logitd.export.level_variants import BMP_CHARACTERS, INVALID_CODE, ISO_DATE_REGEX, WHITESPACE, LevelVariants
from logitd.export.sql_dates import DateSqlBuilder, build_hours
from logitd.export.sql_dialects import Dialect, format_number
from logitd.schema.features import NumericFeature, TableSchema
from logitd.schema.levels import MISSING_CODE, UNSEEN_CODE
from logitd.tables import cells
from logitd.tables.dates import SECONDS_PER_DAY, parse_date

type Branch = tuple[str, str]  # the expressions after WHEN and THEN

NEGATIVE_NAN = "-nan"  # DuckDB casts some NaNs to this text
MAX_EXACT_INTEGER = 2**53 - 1
LOCALE_DEPENDENT_LETTERS = "Iİ"  # LOWER of these differs from their case folding in some databases and locales


class CellSqlBuilder:
    """Builds the two steps for each feature: from its column to a key, which is trimmed lowercase text, to a value."""

    def __init__(self, schema: TableSchema, dialect: Dialect) -> None:
        self._schema = schema
        self._dialect = dialect

    def build_number_key(self, feature: NumericFeature, column: str) -> str:
        """Also remove the feature's unit where it follows a digit."""
        text = self._build_text(column)
        if feature.unit in ("", cells.TIME_UNIT):
            return f"LOWER({text})"
        unit_start = f"LENGTH({text}) - {len(feature.unit) - 1}"
        number = f"RTRIM(SUBSTR({text}, 1, ABS({unit_start} - 1)))"
        has_unit = f"SUBSTR({text}, {unit_start}) = {self._dialect.quote_text(feature.unit)}"
        has_digit = f"{self._dialect.trim_characters('RTRIM', number, string.digits)} <> {number}"
        return f"LOWER({_format_case([(f'{has_unit} AND {has_digit}', number)], default=text)})"

    def build_level_key(self, variants: LevelVariants, column: str) -> str:
        """Fold the letters that occur in the levels one by one, because SQLite's LOWER converts only ASCII."""
        folded_tokens = "\n".join(variants.tokens).casefold()
        text = self._build_text(column)
        for letter, folded_letter in _map_folded_letters().items():
            if folded_letter in folded_tokens or letter in LOCALE_DEPENDENT_LETTERS:
                text = f"REPLACE({text}, {self._dialect.quote_text(letter)}, {self._dialect.quote_text(folded_letter)})"
        return f"LOWER({text})"

    def build_number(self, numeric_index: int, column: str, key: str) -> str:
        """Return the value of a numeric or date feature after imputation."""
        schema = self._schema
        feature = schema.numeric_features[numeric_index]
        fill_value = format_number(schema.imputer.fill_values[numeric_index])
        if schema.imputer.strategy == "drop":
            fill_value = "NULL"
        branches = [(self._build_missing_condition(column, key), fill_value)]
        if feature.type == "datetime":
            seconds = DateSqlBuilder(self._dialect, key).build_epoch_seconds()
            for milliseconds in _map_epoch_milliseconds(schema.missing_values).values():
                branches.append((f"ROUND({seconds} * 1000) = {milliseconds}", fill_value))
            return _format_case(branches, default=f"{seconds} / {SECONDS_PER_DAY}")
        branches.append(
            (self._dialect.build_number_condition(key), self._parse_number(feature, column, key, fill_value))
        )
        branches += [(f"{key} = '{word}'", digit) for word, digit in cells.BOOLEAN_DIGITS.items()]
        if feature.unit == cells.TIME_UNIT:
            return _format_case(branches, default=build_hours(self._dialect, key))
        return _format_case(branches)

    def build_level_code(self, variants: LevelVariants, column: str, key: str) -> str:
        """Return the level's code, MISSING_CODE or UNSEEN_CODE."""
        branches = [
            *self._list_number_branches(variants, key),
            *self._list_timestamp_branches(variants, key),
            (self._build_unnormalized_condition(variants, key), "NULL"),
        ]
        code = _format_case(branches, default=str(UNSEEN_CODE))
        codes_by_key = {text.casefold(): code for text, code in variants.caseless_codes.items()}
        codes_by_key.setdefault(NEGATIVE_NAN, MISSING_CODE)
        for digit, digit_code in _map_boolean_digits(variants).items():
            codes_by_key.setdefault(digit, digit_code)
        code = self._build_text_lookup(key, codes_by_key, default=code)
        code = self._build_text_lookup(self._build_text(column), variants.exact_codes, default=code)
        return _format_case(self._list_ambiguous_number_branches(variants, column, key), default=code)

    def _build_text(self, column: str) -> str:
        text = self._dialect.trim_characters("TRIM", self._dialect.cast_to_text(column), WHITESPACE)
        return f"COALESCE({text}, '')"

    def _build_missing_condition(self, column: str, key: str) -> str:
        quote_text = self._dialect.quote_text
        # DuckDB would plan a join for each long IN list.
        tokens = quote_text("|".join(["", *sorted({"", NEGATIVE_NAN, *cells.MISSING_TOKENS}), ""]))
        delimited_key = self._dialect.concatenate_texts("'|'", key, "'|'")
        conditions = [f"REPLACE({tokens}, {delimited_key}, '') <> {tokens} AND {key} NOT LIKE '%|%'"]
        conditions += [
            f"{self._build_text(column)} = {quote_text(text.strip())}" for text in self._schema.missing_values
        ]
        return " OR ".join(conditions)

    def _parse_number(self, feature: NumericFeature, column: str, key: str, fill_value: str) -> str:
        """Return the value of a `key` that has the syntax of a number."""
        value = self._dialect.cast_to_double(key)
        branches = []
        if feature.decimal == ",":  # the text 1.234 may be 1234
            is_text = self._dialect.build_text_type_condition(column)
            branches.append((f"{key} LIKE '%_.___' AND ABS({value}) BETWEEN 1 AND 1000 AND {is_text}", "NULL"))
        for missing_number in sorted(cells.parse_missing_numbers(self._schema.missing_values)):
            branches.append((f"{value} = {format_number(missing_number)}", fill_value))
        branches.append((f"ABS({value}) < {format_number(sys.float_info.max)}", value))
        return _format_case(branches)

    def _list_number_branches(self, variants: LevelVariants, key: str) -> list[Branch]:
        """Match by value the text of a DECIMAL or floating-point column, such as 20.000 and 1e-05."""
        codes: dict[float, int] = {}
        for number, code in variants.number_codes.items():
            value = float(number)
            is_distinct = value not in codes and abs(value) <= MAX_EXACT_INTEGER
            codes[value] = code if is_distinct else INVALID_CODE
        if not codes:
            return []
        for value, code in list(codes.items()):
            if not value.is_integer():  # it may have been stored in single precision, and then widened
                codes.setdefault(float(np.float32(value)), code)
        unsigned_key = self._dialect.trim_characters("LTRIM", key, "-")
        conditions = [
            self._dialect.build_number_condition(key),
            # Other notations, such as 1e5, +2.0 and 02.0, are codes that match only as text.
            f"({key} LIKE '%._%' OR {key} LIKE '%e__%')",
            f"(SUBSTR({unsigned_key}, 1, 1) NOT IN ('0', '+', '.') OR SUBSTR({unsigned_key}, 1, 2) IN ('0.', '0e'))",
        ]
        branches = [(format_number(value), self._format_code(code)) for value, code in codes.items()]
        lookup = _format_case(branches, operand=self._dialect.cast_to_double(key), default=str(UNSEEN_CODE))
        return [(" AND ".join(conditions), lookup), (f"{key} LIKE '%,0000%'", "NULL")]

    def _list_ambiguous_number_branches(self, variants: LevelVariants, column: str, key: str) -> list[Branch]:
        """Reject a number that is not stored as text, and equals several levels such as 3.1 and 3.10."""
        numbers = [format_number(float(number)) for number in variants.number_codes if variants.is_ambiguous(number)]
        if not numbers:
            return []
        value = _format_case([(self._dialect.build_number_condition(key), self._dialect.cast_to_double(key))])
        is_text = self._dialect.build_text_type_condition(column)
        return [(f"{value} IN ({', '.join(numbers)}) AND NOT ({is_text})", "NULL")]

    def _list_timestamp_branches(self, variants: LevelVariants, key: str) -> list[Branch]:
        """Match by value the text of a TIMESTAMP column, whose fraction and time zone depend on the database."""
        codes: dict[int, int] = {}
        for token, milliseconds in _map_epoch_milliseconds(filter(ISO_DATE_REGEX.match, variants.tokens)).items():
            code = variants.get_code(token)
            codes[milliseconds] = code if codes.get(milliseconds, code) == code else INVALID_CODE
        if not codes:
            return []
        operand = f"ROUND({DateSqlBuilder(self._dialect, key).build_epoch_seconds()} * 1000)"
        branches = [(str(milliseconds), self._format_code(code)) for milliseconds, code in codes.items()]
        return [(f"{key} LIKE '____-__-__%'", _format_case(branches, operand=operand, default=str(UNSEEN_CODE)))]

    def _build_unnormalized_condition(self, variants: LevelVariants, key: str) -> str:
        """Return whether only Unicode normalization, which SQL lacks, could decide if `key` is a level."""
        normalized, unnormalized = variants.alphabet
        remainder = self._dialect.trim_characters("LTRIM", key, normalized)
        return f"{remainder} <> '' AND {self._dialect.trim_characters('LTRIM', key, normalized + unnormalized)} = ''"

    def _build_text_lookup(self, operand: str, codes: Mapping[str, int], *, default: str) -> str:
        branches = [(self._dialect.quote_text(text), self._format_code(code)) for text, code in codes.items()]
        return _format_case(branches, operand=operand, default=default)

    def _format_code(self, code: int) -> str:
        is_rejected = code == MISSING_CODE and self._schema.imputer.strategy == "drop"
        return "NULL" if is_rejected or code == INVALID_CODE else str(code)


def _format_case(branches: list[Branch], *, operand: str = "", default: str = "NULL") -> str:
    if not branches:
        return default
    lines = [f"CASE {operand}".rstrip(), *(f"WHEN {condition} THEN {result}" for condition, result in branches)]
    return "\n        ".join([*lines, f"ELSE {default} END"])


def _map_boolean_digits(variants: LevelVariants) -> dict[str, int]:
    """Return the codes of true and false by digit, which is how SQLite and MySQL store a boolean."""
    codes = {digit: variants.get_code(word) for word, digit in cells.BOOLEAN_DIGITS.items()}
    return {digit: code for digit, code in codes.items() if code != UNSEEN_CODE}


def _map_epoch_milliseconds(texts: Iterable[str]) -> dict[str, int]:
    """Return the milliseconds since 1970 of each of `texts` that is a date."""
    epoch_days = {text: parse_date(text, day_first=True) for text in texts}
    return {text: round(days * SECONDS_PER_DAY * 1000) for text, days in epoch_days.items() if days is not None}


@cache
def _map_folded_letters() -> dict[str, str]:
    """Return the case folding of each letter for which LOWER cannot be relied on."""
    letters = (letter for letter in BMP_CHARACTERS if not letter.isascii() or letter in LOCALE_DEPENDENT_LETTERS)
    return {letter: letter.casefold() for letter in letters if letter.casefold() != letter}
