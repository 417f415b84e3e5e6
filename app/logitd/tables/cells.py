"""Parsing of one cell's text as a missing value, a number or a level. Columns and JSON rows share these rules."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np

from logitd.tables.dates import parse_hours

MISSING_TOKENS = frozenset(
    {"?", ".", "na", "n/a", "nan", "null", "<na>", "nat", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
)
INFINITY_TOKENS = frozenset(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞"))
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
GROUP_SEPARATORS = {".": ", '", ",": ". '"}  # by decimal separator
MAX_DECIMAL_LEVEL_LENGTH = 39
MAX_VERSION_COUNT = 40  # distinct texts in a column that may hold versions, not measurements
MAX_FLOAT32 = float(np.finfo(np.float32).max)
TIME_UNIT = "h:mm"  # of a column of times of day or durations, whose values are hours


def _build_number_pattern(decimal_separator: str) -> str:
    group = f"[{GROUP_SEPARATORS[decimal_separator]}]"
    decimal = re.escape(decimal_separator)
    western_grouping = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"  # 1,234,567
    indian_grouping = rf"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"  # 12,34,567
    integer_part = rf"(?:[0-9]+|{western_grouping}|{indian_grouping})"
    return rf"^[-+]?(?:{integer_part}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


# Each *_PATTERN is valid, and equivalent, in both `re` and polars.
UNIT_PATTERN = r"%|(?:R|US|A|C|HK|NZ)?\$|[€£¥₹₩₽₺₪₫฿₴₦₱]"
NUMBER_PATTERNS = {separator: _build_number_pattern(separator) for separator in GROUP_SEPARATORS}
AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 is 1234 or 1.234
ZERO_PADDED_PATTERN = r"^0[0-9]+$"
_UNIT_LETTER_PATTERN = r"(?:[^\W\d_]|[°℃℉])"
# A digit may only be an exponent or follow a slash, as in mg/100ml; otherwise 12 A4 would be a measurement.
_UNIT_WORD_PATTERN = (
    rf"{_UNIT_LETTER_PATTERN}(?:{_UNIT_LETTER_PATTERN}|[²³]|/[0-9.]{{0,5}}|m[23]){{0,11}}|m[23]|/[A-Za-z]{{1,10}}"
)
# A number followed by a unit that is not a currency or percent sign: 71 kg, 5mg/dL, 20 °C, 80 m2, 900 sq ft, 27".
MEASUREMENT_PATTERN = (
    r"^(?P<digits>[-+]?[0-9.,](?:[0-9.,' ]*[0-9])?)\s?"
    rf"(?P<unit>(?:{_UNIT_WORD_PATTERN})(?:\.? [a-z]{{1,8}}){{0,2}}|[\"'\u2032\u2033])\.?$"
)
# A currency code before a number. Other capitals there are codes, as in SKU 120.
CURRENCY_PREFIX_PATTERN = (
    r"^(AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP"
    r"|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR|Rs|Rp|RM|kr|Fr)\.?\s([-+]?[0-9][0-9.,' ]*)$"
)

_NUMBER_REGEXES = {separator: re.compile(pattern) for separator, pattern in NUMBER_PATTERNS.items()}
_FORMATTED_NUMBER_REGEX = re.compile(
    rf"(?P<opening>\()?(?P<sign>[-+])? ?(?P<prefix_unit>{UNIT_PATTERN})? ?(?P<inner_sign>[-(])?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?(?:[eE][-+]?[0-9]+)?)"
    rf" ?(?P<suffix_unit>{UNIT_PATTERN})?(?P<closing>[-)])?"
)
_SYMBOL_UNIT_REGEX = re.compile(UNIT_PATTERN)
_CURRENCY_PREFIX_REGEX = re.compile(CURRENCY_PREFIX_PATTERN)
_MEASUREMENT_REGEX = re.compile(MEASUREMENT_PATTERN)
# The lookahead excludes 1.2340, which is how the readers write the typed number 1.234 in a column of text.
_TRAILING_ZEROS_REGEX = re.compile(r"-?(?:0|[1-9][0-9]*)\.(?![0-9]{2}[1-9]0$)[0-9]*[1-9]0+")
_VERSION_REGEX = re.compile(r"(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_DECIMAL_LEVEL_REGEX = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})")
_INTEGER_WITH_DECIMAL_COMMA_REGEX = re.compile(r"(0|-?[1-9][0-9]*),(?:0{1,2}|0{4,})")
# Every date in a workbook has a time of day.
_MIDNIGHT_REGEX = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00(?:\.0+)?")

_FLOAT_SYNTAX_TRANSLATIONS = {
    decimal_separator: str.maketrans(decimal_separator, ".", group_separators)
    for decimal_separator, group_separators in GROUP_SEPARATORS.items()
}
_TYPOGRAPHY_TRANSLATION = str.maketrans(
    "０１２３４５６７８９．，％＄￥－＋\u2212\u2013\u2019\u00a0\u202f\u2009", "0123456789.,%$¥-+--'   "
)


def is_missing(text: str) -> bool:
    """Return whether `text` is a missing value in a column of numbers, dates or labels."""
    text = text.strip()
    return not text or text.lower() in MISSING_TOKENS


def split_number_and_unit(text: str) -> tuple[str, str] | None:
    """Split `text` into its signed digits and its unit, or return None if it cannot be a number.

    `($1,200)` gives `-1,200` and `$`. The separators between the digits are not validated.
    """
    text = text.translate(_TYPOGRAPHY_TRANSLATION).strip()
    if boolean_digit := BOOLEAN_DIGITS.get(text.lower()):
        return boolean_digit, ""
    match = _FORMATTED_NUMBER_REGEX.fullmatch(text)
    if not match:
        return None
    opening, sign, prefix_unit, inner_sign, digits, suffix_unit, closing = match.groups("")
    sign_characters = opening + sign + inner_sign + closing
    if (prefix_unit and suffix_unit) or sign_characters not in ("", "+", "-", "()"):
        return None
    if sign_characters in ("-", "()"):
        digits = "-" + digits
    return digits, prefix_unit or suffix_unit


def split_measurement(text: str) -> tuple[str, str] | None:
    """Like `split_number_and_unit`, for a unit that is a word: `71 kg` gives `71` and `kg`."""
    text = _CURRENCY_PREFIX_REGEX.sub(r"\2 \1", text.strip().replace("\u2212", "-"))
    match = _MEASUREMENT_REGEX.match(text)
    return (match["digits"], match["unit"]) if match else None


def is_word_unit(unit: str) -> bool:
    """Return whether `unit` is one of a measurement or a time, and not "", a percent sign or a currency symbol."""
    return bool(unit) and not _SYMBOL_UNIT_REGEX.fullmatch(unit)


def normalize_unit(unit: str) -> str:
    """Return the key that the singular and plural of `unit` share. Case is significant: mW is not MW."""
    return unit.removesuffix("s") if len(unit) > len("ms") else unit


def is_compatible_unit(cell_unit: str, column_unit: str) -> bool:
    """Return whether a cell with `cell_unit` is valid in a column with `column_unit`; "" means no unit.

    A currency symbol does not change the value, but 50% could be 50 or 0.5, and two currencies are not comparable.
    """
    if cell_unit in ("", column_unit):
        return True
    return normalize_unit(cell_unit) == normalize_unit(column_unit) if column_unit else cell_unit != "%"


def parse_number(text: str, decimal: str = ".", unit: str = "") -> float | None:
    """Return the value of `text`, or None if it is not a number with the separator `decimal` and a valid unit."""
    number_and_unit = split_number_and_unit(text)
    if number_and_unit is None and unit == TIME_UNIT:
        return parse_hours(text)
    if number_and_unit is None and is_word_unit(unit):
        number_and_unit = split_measurement(text)
    if number_and_unit is None:
        return None
    digits, cell_unit = number_and_unit
    if is_compatible_unit(cell_unit, unit) and _NUMBER_REGEXES[decimal].match(digits):
        return float(digits.translate(_FLOAT_SYNTAX_TRANSLATIONS[decimal]))
    return None


def parse_missing_numbers(missing_values: Iterable[str]) -> set[float]:
    """Return the numbers in `missing_values`. They match a cell by value, in any notation.

    Each also matches its single-precision value, unless that is another integer that a cell could contain.
    """
    numbers = {number for number in map(parse_number, missing_values) if number is not None}
    inexact_numbers = (number for number in numbers if not number.is_integer() or abs(number) > 2**53)
    float32_values = {float(np.float32(number)) for number in inexact_numbers if abs(number) <= MAX_FLOAT32}
    return numbers | {value for value in float32_values if not value.is_integer() or abs(value) > 2**53}


def format_float32(number: float) -> str | None:
    """Return the shortest text of `number` in single precision, or None if it is not a single-precision value."""
    if abs(number) <= MAX_FLOAT32 and float(np.float32(number)) == number:
        return str(np.float32(number))
    return None


def is_numeric_text(text: str) -> bool:
    """Return whether `text` is a number with either decimal separator and any unit."""
    number_and_unit = split_number_and_unit(text)
    if number_and_unit is None:
        return False
    digits, _ = number_and_unit
    return any(regex.match(digits) for regex in _NUMBER_REGEXES.values())


def format_level(value: object) -> str:
    """Return the canonical text of a level: `20`, `20.0` and `" 20 "` all give `20`. `007` and `3.10` are unchanged."""
    if isinstance(value, str) and value.rstrip().endswith("0") and _TRAILING_ZEROS_REGEX.fullmatch(value.strip()):
        return value.strip()
    return format_level_value(value)


def format_level_value(value: object) -> str:
    """Like `format_level`, but without the trailing zeros of a fraction: `3.10` gives `3.1`."""
    if isinstance(value, bool):
        return str(value).lower()
    text = unicodedata.normalize("NFC", str(value)).strip()
    trailing_zeros_match = _INTEGER_WITH_DECIMAL_COMMA_REGEX.fullmatch(text) or _MIDNIGHT_REGEX.fullmatch(text)
    if trailing_zeros_match:
        return trailing_zeros_match[1]
    if len(text) <= MAX_DECIMAL_LEVEL_LENGTH and _DECIMAL_LEVEL_REGEX.fullmatch(text):
        text = f"{Decimal(text).normalize():f}"
        return "0" if text == "-0" else text
    return text


def find_equal_value_texts(distinct_texts: Collection[str]) -> set[str]:
    """Return the texts that differ from another only in trailing zeros, if all of them may be versions such as 3.10."""
    if len(distinct_texts) > MAX_VERSION_COUNT:
        return set()
    texts = {text.strip() for text in distinct_texts if not is_missing(text)}
    if not all(map(_VERSION_REGEX.fullmatch, texts)):
        return set()
    levels = set(map(format_level, texts))
    value_counts = Counter(map(float, levels))
    return {level for level in levels if value_counts[float(level)] > 1}


def normalize_level(level: str) -> str:
    """Return the key that the variants of `level` share. It ignores case, character width and a final period."""
    return unicodedata.normalize("NFKC", level).casefold().removesuffix(".")


def normalize_column_name(name: str) -> str:
    """Return the key that the variants of `name` share. It ignores case, outer whitespace and Unicode composition."""
    return unicodedata.normalize("NFC", name).strip().casefold()
