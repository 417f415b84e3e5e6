"""Conversion of Arrow extension types and of fixed UTC offsets to dtypes that polars can compute with."""

import json
import re

import polars as pl
from polars.datatypes import DataTypeClass

MONTH_ANCHORS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAY_ANCHORS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
FIRST_WEEK_START_DAY = -10  # pandas' week 0 of W-SUN starts on 1969-12-22
MONTHS_BY_FREQUENCY = {"Y": 12, "A": 12, "Q": 3, "M": 1}
MICROSECONDS_BY_FREQUENCY = {"h": 3600 * 10**6, "min": 60 * 10**6, "s": 10**6, "ms": 1000, "us": 1}
LEGACY_FREQUENCIES = {"H": "h", "T": "min", "S": "s", "L": "ms", "U": "us"}
FREQUENCY_REGEX = re.compile(r"\d*([A-Za-z]*)-?([A-Z]*)")  # 2W-SUN has the unit W and the anchor SUN
UUID_GROUPS_PATTERN = r"^(.{8})(.{4})(.{4})(.{4})"
INTERVAL_BRACKETS = {"left": ("[", ")"), "right": ("(", "]"), "both": ("[", "]"), "neither": ("(", ")")}


def convert_to_plain_dtype(series: pl.Series) -> pl.Series:
    """Return `series` without extension types, and with UTC in place of each time zone that polars does not know."""
    dtype = series.dtype
    match dtype:
        case pl.BaseExtension():
            return _convert_extension(convert_to_plain_dtype(series.ext.storage()), dtype)
        case pl.Datetime() | pl.List() | pl.Array() | pl.Struct() | pl.Map():
            plain_dtype = _get_plain_dtype(dtype)
            return series if plain_dtype == dtype else series.to_physical().cast(plain_dtype)
        case _:
            return series


def format_uuids(series: pl.Series) -> pl.Series:
    return series.bin.encode("hex").str.replace(UUID_GROUPS_PATTERN, "$1-$2-$3-$4-")


def _get_plain_dtype(dtype: pl.DataType | DataTypeClass) -> pl.DataType | DataTypeClass:
    match dtype:
        case pl.BaseExtension():
            return _get_plain_dtype(dtype.ext_storage())
        case pl.Datetime(time_zone=str(time_zone)) if not _is_known_time_zone(time_zone):
            return pl.Datetime(dtype.time_unit, "UTC")
        case pl.List():
            return pl.List(_get_plain_dtype(dtype.inner))
        case pl.Array():
            return pl.Array(_get_plain_dtype(dtype.inner), dtype.size)
        case pl.Struct():
            return pl.Struct({field.name: _get_plain_dtype(field.dtype) for field in dtype.fields})
        case pl.Map():
            return pl.List(_get_plain_dtype(pl.Struct({"key": dtype.key, "value": dtype.value})))
        case _:
            return dtype


def _is_known_time_zone(time_zone: str) -> bool:
    try:
        pl.Series([0], dtype=pl.Datetime("us", time_zone)).cast(pl.String)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return False
    return True


def _convert_extension(storage: pl.Series, dtype: pl.BaseExtension) -> pl.Series:
    match dtype.ext_name():
        case "arrow.bool8":
            return storage != 0
        case "arrow.uuid":
            return format_uuids(storage)
        case "pandas.period":
            return _convert_periods(storage, json.loads(dtype.ext_metadata() or "")["freq"])
        case "pandas.interval":
            return _format_intervals(storage, json.loads(dtype.ext_metadata() or "")["closed"])
        case _:
            return storage


def _convert_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Return the start of each pandas period. `ordinals` count the units of `frequency` since 1970."""
    [(unit, anchor), *_] = FREQUENCY_REGEX.findall(frequency)
    unit = LEGACY_FREQUENCIES.get(unit, unit)
    if unit in MONTHS_BY_FREQUENCY:
        # The anchor is the last month of the fiscal year.
        months = pl.lit(ordinals) * MONTHS_BY_FREQUENCY[unit] + MONTH_ANCHORS.index(anchor or "DEC") - 11
        return pl.select(pl.date(1970 + months // 12, months % 12 + 1, 1)).to_series()
    if unit in MICROSECONDS_BY_FREQUENCY:
        return (ordinals * MICROSECONDS_BY_FREQUENCY[unit]).cast(pl.Datetime("us"))
    match unit:
        case "W":
            return (ordinals * 7 + FIRST_WEEK_START_DAY + WEEKDAY_ANCHORS.index(anchor or "SUN")).cast(pl.Date)
        case "D":
            return ordinals.cast(pl.Date)
        case "ns":
            return ordinals.cast(pl.Datetime("ns"))
        case _:
            return ordinals


def _format_intervals(bounds: pl.Series, closed_side: str) -> pl.Series:
    """Return intervals as pandas writes them to CSV, such as `(0, 5]`."""
    opening, closing = INTERVAL_BRACKETS[closed_side]
    left, right = (bound.dt.to_string() if bound.dtype.is_temporal() else bound for bound in bounds.struct.unnest())
    return opening + left.cast(pl.String) + ", " + right.cast(pl.String) + closing
