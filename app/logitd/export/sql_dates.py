"""Parses ISO 8601 text in SQL. Every database casts its dates, times and timestamps to such text."""

import calendar
import string
from datetime import date

from logitd.export.sql_dialects import Dialect
from logitd.tables.dates import EPOCH_ORDINAL, SECONDS_PER_DAY

# A shape is a text with 0 for each digit.
LOCAL_SHAPES = ("0000-00-00", "0000-00-00 00:00", "0000-00-00 00:00:00", "0000-00-00 00:00:00.")
ZONE_SHAPES = ("", "z", "utc", "+00", "+0000", "+00:00")
MINUTE_SHAPES = (":00", ":00:00", ":00:00.")
COMMON_YEAR = 2001


class DateSqlBuilder:
    """Builds expressions over `text`, an expression that is trimmed and lowercase."""

    def __init__(self, dialect: Dialect, text: str) -> None:
        self._dialect = dialect
        self._text = text
        padded_zone = dialect.trim_characters("LTRIM", f"SUBSTR({text}, 17)", string.digits + ":.")
        self._zone = f"LTRIM({padded_zone})"
        self._local_text = f"SUBSTR({text}, 1, LENGTH({text}) - LENGTH({padded_zone}))"

    def build_epoch_seconds(self) -> str:
        """Return the seconds since 1970 in UTC, or NULL for any text but a valid ISO date with an optional time."""
        seconds = f"({self._build_epoch_days()}) * {SECONDS_PER_DAY} + {self._build_utc_seconds()}"
        # The conditions are nested, because a database may evaluate the operands of AND in any order.
        valid_seconds = f"CASE WHEN {self._build_range_condition()}\n        THEN {seconds} END"
        return f"CASE WHEN {self._build_shape_condition()}\n        THEN {valid_seconds} END"

    def _build_shape_condition(self) -> str:
        local_shape = _build_shape(f"REPLACE(SUBSTR({self._local_text}, 1, 20), 't', ' ')")
        zone_shape = _build_shape(f"REPLACE({self._zone}, '-', '+')")
        fraction_remainder = self._dialect.trim_characters("LTRIM", f"SUBSTR({self._local_text}, 21)", string.digits)
        return f"{local_shape} IN {LOCAL_SHAPES} AND {zone_shape} IN {ZONE_SHAPES} AND {fraction_remainder} = ''"

    def _build_range_condition(self) -> str:
        year = self._build_field(1, 4)
        lengths = [str(calendar.monthrange(COMMON_YEAR, month)[1]) for month in calendar.Month]
        lengths[calendar.FEBRUARY - 1] += f" + {_build_leap_day_count(year)} - {_build_leap_day_count(f'{year} - 1')}"
        conditions = [
            f"{year} > 0",
            f"{self._build_field(9, 2)} BETWEEN 1 AND {self._build_month_case(lengths)}",
            f"{self._build_field(12, 2)} <= 24",
            f"{self._build_field(15, 2)} <= 59",
            f"{self._build_second()} < 61",
        ]
        return " AND ".join(conditions)

    def _build_epoch_days(self) -> str:
        year = self._build_field(1, 4)
        last_february_year = f"{year} - CASE WHEN {self._build_field(6, 2)} < 3 THEN 1 ELSE 0 END"
        offsets = [str((date(COMMON_YEAR, month, 1) - date(COMMON_YEAR, 1, 1)).days) for month in calendar.Month]
        day_of_year = f"{self._build_month_case(offsets)} + {self._build_field(9, 2)}"
        return f"365 * ({year} - 1) + {_build_leap_day_count(last_february_year)} + {day_of_year} - {EPOCH_ORDINAL}"

    def _build_utc_seconds(self) -> str:
        local_minutes = f"60 * {self._build_field(12, 2)} + {self._build_field(15, 2)}"
        offset_hours = _parse_digits(self._dialect, f"SUBSTR({self._zone}, 2, 2)")
        offset_minutes = _parse_digits(self._dialect, f"REPLACE(SUBSTR({self._zone}, 4), ':', '')")
        offset = f"(60 * {offset_hours} + {offset_minutes})"
        signed_offset = f"CASE SUBSTR({self._zone}, 1, 1) WHEN '+' THEN {offset} WHEN '-' THEN -{offset} ELSE 0 END"
        return f"60 * ({local_minutes} - {signed_offset}) + {self._build_second()}"

    def _build_month_case(self, values: list[str]) -> str:
        branches = (f"WHEN '{month:02}' THEN {value}" for month, value in enumerate(values, 1))
        return f"CASE SUBSTR({self._text}, 6, 2) {' '.join(branches)} END"

    def _build_second(self) -> str:
        return _parse_digits(self._dialect, f"SUBSTR({self._local_text}, 18)")

    def _build_field(self, start: int, length: int) -> str:
        return _parse_digits(self._dialect, f"SUBSTR({self._text}, {start}, {length})")


def build_hours(dialect: Dialect, text: str) -> str:
    """Return the hours of a time such as 13:30:15 without its fraction of a second, or NULL for any other text."""
    suffix = dialect.trim_characters("LTRIM", text, string.digits)
    hour_length = f"LENGTH({text}) - LENGTH({suffix})"
    conditions = [
        f"{hour_length} BETWEEN 1 AND 3",
        f"{_build_shape(f'SUBSTR({suffix}, 1, 7)')} IN {MINUTE_SHAPES}",
        f"{dialect.trim_characters('LTRIM', f'SUBSTR({suffix}, 8)', string.digits)} = ''",
        f"SUBSTR({suffix}, 2, 1) < '6' AND SUBSTR({suffix}, 5, 1) < '6'",
    ]
    hour = _parse_digits(dialect, f"SUBSTR({text}, 1, {hour_length})")
    minute = _parse_digits(dialect, f"SUBSTR({suffix}, 2, 2)")
    second = _parse_digits(dialect, f"SUBSTR({suffix}, 5, 2)")
    return f"CASE WHEN {' AND '.join(conditions)}\n        THEN (3600 * {hour} + 60 * {minute} + {second}) / 3600 END"


def _parse_digits(dialect: Dialect, digits: str) -> str:
    """The prefix makes an absent field 0."""
    return dialect.cast_to_double(dialect.concatenate_texts("'0'", digits))


def _build_shape(text: str) -> str:
    for digit in string.digits[1:]:
        text = f"REPLACE({text}, '{digit}', '0')"
    return text


def _build_leap_day_count(year: str) -> str:
    """Return the number of leap years from 1 to `year`."""
    return f"(FLOOR(({year}) / 4) - FLOOR(({year}) / 100) + FLOOR(({year}) / 400))"
