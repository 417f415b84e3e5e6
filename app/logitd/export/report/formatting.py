"""The template filters that format values as plain text. None becomes a dash."""

import math
from datetime import UTC, datetime, timedelta

import orjson

ABSENT = "\N{EN DASH}"
MIN_P_VALUE = 0.0001
MAX_RATIO_DECIMALS = 8
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def format_number(value: float | None, digits: int = 4) -> str:
    """Round to `digits` significant digits, but keep all integer digits of a value below 10^12."""
    if value is None:
        return ABSENT
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"
    return _use_minus_sign(text)


def format_fixed(value: float | None, decimals: int = 3) -> str:
    return ABSENT if value is None else _use_minus_sign(f"{value:z,.{decimals}f}")


def format_percent(value: float | None) -> str:
    if value is None:
        return ABSENT
    return f"{value * 100:.2g}%" if 0 < value < 0.01 else f"{value:.1%}"


def format_p_value(value: float | None) -> str:
    return f"< {MIN_P_VALUE}" if value is not None and value < MIN_P_VALUE else format_fixed(value, 4)


def format_ratio(value: float | None) -> str:
    """Near 1, keep two significant digits of the difference from 1."""
    if value is None or not 0 < abs(value - 1) < 0.01:
        return format_number(value)
    return format_fixed(value, min(1 - math.floor(math.log10(abs(value - 1))), MAX_RATIO_DECIMALS))


def format_interval(low: str, high: str) -> str:
    return ABSENT if low == high == ABSENT else f"{low} to {high}"


def format_date(days_since_epoch: float) -> str:
    try:
        return (EPOCH + timedelta(days_since_epoch)).date().isoformat()
    except OverflowError:
        return ABSENT


def format_edge(edge: float | str) -> str:
    """A bin's edge is a date, or a number that must not be rounded."""
    return edge if isinstance(edge, str) else _use_minus_sign(f"{edge:z.15g}")


def format_value(value: object) -> str:
    """Return a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _use_minus_sign(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
