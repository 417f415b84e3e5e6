"""Parsing of dates and times in common formats, to days since 1970-01-01 UTC."""

import re
from datetime import date

EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
SECONDS_PER_DAY = 86_400
TWO_DIGIT_YEAR_PIVOT = 50  # 49 is 2049, and 50 is 1950

# Dates and times each repeat in a long column, so polars splits them with this pattern and each is parsed once.
DATETIME_PATTERN = (
    r"^(?P<date>.{6,32}?)"
    r"(?:(?:T|,? +)(?P<time>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)"
    r"(?P<fraction>\.[0-9]+)? ?(?P<suffix>[A-Za-z0-9:+ -]{0,12}))?$"
)
DATE_CANDIDATE_PATTERN = r"[0-9][-/.年 ].*[0-9]|^[A-Za-z]{3,9}\.?[ -][0-9].*[0-9]{2}|^[0-9]{2}[A-Za-z]{3}[0-9]{4}"
# A time without a date, or a duration: 13:30, 1:30:15 PM, 1pm, 36:00, 13:30Z. Fractions of a second are ignored.
HOURS_PATTERN = (
    r"^(?:(?P<hour>[0-9]{1,3}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9])(?:\.[0-9]+)?)?Z?"
    r"|(?P<whole_hour>[0-9]{1,2}))(?:\s?(?P<meridiem>[AaPp])\.?[Mm]\.?)?$"
)

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:prefix_length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for prefix_length in (3, 4, 9)
}

_YEAR_PATTERN = r"(?P<year>\d{4}|\d\d)"
_MONTH_NAME_PATTERN = r"(?P<month>[a-z]{3,9})\.?"
_DAY_PATTERN = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"

_DATETIME_REGEX = re.compile(DATETIME_PATTERN)
_HOURS_REGEX = re.compile(HOURS_PATTERN)
_WEEKDAY_REGEX = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +")
_UNAMBIGUOUS_DATE_REGEXES = [
    re.compile(r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?"),
    re.compile(rf"{_DAY_PATTERN}\.?[-/ ]{_MONTH_NAME_PATTERN},?[-/ ]{_YEAR_PATTERN}"),
    re.compile(r"(?P<day>\d\d)(?P<month>[a-z]{3})(?P<year>\d{4})"),  # Stata and SAS
    re.compile(rf"{_MONTH_NAME_PATTERN}[- ]{_DAY_PATTERN},?[- ]{_YEAR_PATTERN}"),
]
# A two-digit year requires slashes or zero padding; otherwise the version number 1.2.10 would be a date.
_AMBIGUOUS_DATE_REGEX = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})|(\d\d?)/(\d\d?)/(\d\d)|(\d\d)[-.](\d\d)[-.](\d\d)")
_TIME_SUFFIX_REGEX = re.compile(r"(am|pm)? ?(?:z|utc|gmt)? ?(?:([-+])(\d\d):?(\d\d)?)?")


def parse_date(text: str, day_first: bool) -> float | None:
    """Return the fractional days since the epoch of a date with an optional time, or None if `text` is invalid."""
    match = _DATETIME_REGEX.match(text.strip())
    if not match:
        return None
    days = parse_calendar_date(match["date"], day_first=day_first)
    seconds = parse_time_of_day(f"{match['time']} {match['suffix']}") if match["time"] else 0
    if days is None or seconds is None:
        return None
    return days + (seconds + float(match["fraction"] or 0)) / SECONDS_PER_DAY


def is_date_text(text: str) -> bool:
    """Return whether `text` is a date in either day-first or month-first order."""
    return any(parse_date(text, day_first=day_first) is not None for day_first in (True, False))


def parse_calendar_date(text: str, *, day_first: bool) -> int | None:
    """Return the days since the epoch of a date without a time, or None if `text` is invalid."""
    text = _WEEKDAY_REGEX.sub("", text.lower())
    for regex in _UNAMBIGUOUS_DATE_REGEXES:
        if match := regex.fullmatch(text):
            return _compute_epoch_days(match["year"], match["month"], match["day"])
    match = _AMBIGUOUS_DATE_REGEX.fullmatch(text)
    if not match:
        return None
    first_field, second_field, year = filter(None, match.groups())
    if day_first:
        return _compute_epoch_days(year, month=second_field, day=first_field)
    return _compute_epoch_days(year, month=first_field, day=second_field)


def parse_time_of_day(text: str) -> int | None:
    """Return the seconds since midnight UTC, or None if `text` is out of range or has an unknown suffix.

    `text` is the `time` and `suffix` groups of DATETIME_PATTERN, joined by a space: `3:04 PM`, `15:04:05 +01:00`.
    """
    time_text, _, suffix = text.partition(" ")
    time_fields = [*time_text.split(":"), "0"]  # the seconds are optional
    hour, minute, second = map(int, time_fields[:3])
    suffix_match = _TIME_SUFFIX_REGEX.fullmatch(suffix.lower())
    if not suffix_match or hour > 24 or minute > 59 or second > 60:
        return None
    meridiem, offset_sign, offset_hours, offset_minutes = suffix_match.groups()
    if meridiem:
        hour = hour % 12 + (12 if meridiem == "pm" else 0)
    utc_offset_seconds = int(offset_hours or 0) * 3600 + int(offset_minutes or 0) * 60
    if offset_sign == "-":
        utc_offset_seconds = -utc_offset_seconds
    return hour * 3600 + minute * 60 + second - utc_offset_seconds


def parse_hours(text: str) -> float | None:
    """Return the fractional hours of a time without a date, or None if `text` is not one."""
    match = _HOURS_REGEX.match(text.strip())
    if not match:
        return None
    hour = int(match["hour"] or match["whole_hour"])
    if match["meridiem"]:
        if hour > 12:
            return None
        hour = hour % 12 + (12 if match["meridiem"] in "Pp" else 0)
    elif match["whole_hour"]:
        return None
    return (hour * 3600 + int(match["minute"] or 0) * 60 + int(match["second"] or 0)) / 3600


def is_month_name(text: str) -> bool:
    return text.lower() in _MONTH_NUMBERS


def _compute_epoch_days(year: str, month: str, day: str) -> int | None:
    year_number = int(year)
    if len(year) == 2:
        year_number += 2000 if year_number < TWO_DIGIT_YEAR_PIVOT else 1900
    try:
        month_number = _MONTH_NUMBERS.get(month) or int(month)
        return date(year_number, month_number, int(day)).toordinal() - EPOCH_ORDINAL
    except ValueError:
        return None
