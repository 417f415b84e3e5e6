"""Reading of the data files of Stata, SPSS and SAS."""

import re
from collections import Counter
from datetime import date
from importlib.util import find_spec
from typing import Any, NamedTuple

import polars as pl

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, build_missing_extra_error, quote_value
from logitd.options import ReadOptions
from logitd.tables.cells import format_level, is_numeric_text, normalize_column_name
from logitd.tables.column_names import clean_column_names
from logitd.tables.dates import SECONDS_PER_DAY
from logitd.tables.decoded_size import check_text_size, count_text_bytes
from logitd.tables.decoder_process import DecoderError, DecoderLimitError, run_decoder
from logitd.tables.header import HeaderHints
from logitd.tables.series import Factorization, factorize_series
from logitd.tables.statistical_decoder import Variable, decode_variables
from logitd.tables.table import Table
from logitd.tables.whole_numbers import cast_whole_numbers

SIGNATURE_BYTES = 512
DTYPES_BY_STORAGE_TYPE = {"string": pl.String, "float": pl.Float32}


class Package(NamedTuple):
    """How a statistical package stores time. Each pattern matches the display formats of one kind of value."""

    name: str
    epoch: date
    date_pattern: str
    date_unit_seconds: float
    time_pattern: str
    datetime_pattern: str
    time_unit_seconds: float  # of times and datetimes


class StatisticalFormat(NamedTuple):
    package: Package
    reader_name: str  # a function of pyreadstat
    signature_pattern: bytes


STATA = Package(
    name="Stata",
    epoch=date(1960, 1, 1),
    date_pattern=r"%-?t?d.*",
    date_unit_seconds=SECONDS_PER_DAY,
    time_pattern=r"%-?t[cC][Hh]{2}[^DdNnYyJj]*",
    datetime_pattern=r"%-?t[cC].*",
    time_unit_seconds=0.001,
)
SPSS = Package(
    name="SPSS",
    epoch=date(1582, 10, 14),
    date_pattern=r"(?:[AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*",
    date_unit_seconds=1,
    time_pattern=r"[DM]?TIME[\d.]*",
    datetime_pattern=r"(?:DATETIME|YMDHMS)[\d.]*",
    time_unit_seconds=1,
)
SAS = Package(
    name="SAS",
    epoch=date(1960, 1, 1),
    date_pattern=(
        r"(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN|(?:WEEK|WORD)DAT[EX]|NLDATE"
        r"|(?:[BE]|IS)8601DA)[\d.]*"
    ),
    date_unit_seconds=SECONDS_PER_DAY,
    time_pattern=r"(?:TIME|TIMEAMPM|TOD|HHMM|MMSS|(?:[BE]|IS)8601TM)[\d.]*",
    datetime_pattern=r"(?:DATETIME|DATEAMPM|MDYAMPM|DTDATE|NLDATM|(?:[BE]|IS)8601D[NTZ])[\d.]*",
    time_unit_seconds=1,
)
FORMATS = [
    # Before Stata 13, a file starts with its version, its byte order and the file type 1.
    StatisticalFormat(STATA, "read_dta", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01"),
    StatisticalFormat(SPSS, "read_sav", rb"\$FL[23]@\(#\)"),
    StatisticalFormat(SPSS, "read_por", rb"(?s).{40}ASCII SPSS PORT FILE"),
    StatisticalFormat(SAS, "read_sas7bdat", rb"\0{12}\xc2\xea\x81\x60\xb3\x14\x11\xcf"),
    StatisticalFormat(SAS, "read_xport", rb"HEADER RECORD\*{7}LIB"),
]


def detect_statistical_format(head: bytes) -> StatisticalFormat | None:
    """Return the format of a file whose first `SIGNATURE_BYTES` are `head`, or None if it has none of `FORMATS`."""
    return next((file_format for file_format in FORMATS if re.match(file_format.signature_pattern, head)), None)


def read_statistical_file(
    content: bytes, file_size: int, file_format: StatisticalFormat, options: ReadOptions, hints: HeaderHints
) -> Table:
    """Read `content` under the limits for a file of `file_size` bytes."""
    package = file_format.package
    if find_spec("pyreadstat") is None:
        raise build_missing_extra_error(f"A file from {package.name}", "readstat")
    frames = []
    variables: list[Variable] = []
    text_bytes = 0
    try:
        for variables in run_decoder(file_size, decode_variables, content, file_format.reader_name, options.encoding):
            frames.append(pl.DataFrame(list(map(_build_series, variables))))
            text_bytes += sum(map(count_text_bytes, frames[-1]))
            check_text_size(text_bytes, file_size)
    except DecoderLimitError as error:
        raise LimitExceededError(
            ErrorCode.UNPACKS_TOO_LARGE,
            f"Decoding the {package.name} file takes more than {error}, the limit for its size. "
            "Save it as Parquet or CSV.",
        ) from None
    except DecoderError as error:
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE,
            f"The {package.name} file cannot be read: {quote_value(error)}. "
            "Save it again, or set the option encoding if its text is the cause.",
        ) from None

    names = clean_column_names([variable.name for variable in variables], f"the {package.name} file")
    columns = []
    positive_labels = {}
    for name, variable, series in zip(names, variables, pl.concat(frames, rechunk=True), strict=True):
        values = cast_whole_numbers(_convert_times(series, variable.display_format, package))
        labels = _select_labels(values, variable.value_labels, normalize_column_name(name), hints)
        if labels.keys() == {0, 1}:
            positive_labels[name] = labels[1]
        if labels:
            codes, texts = _format_cells(values, labels)
            text_bytes += int(texts.str.len_bytes().cast(pl.Int64).gather(codes).sum())
            check_text_size(text_bytes, file_size)  # before the labels are copied to their cells
            values = texts.gather(codes)
        columns.append(values.alias(name))
    detected_format = {"format": package.name.lower(), "positive_labels": positive_labels}
    return Table(pl.DataFrame(columns), has_column_names=True, detected_format=detected_format)


def _build_series(variable: Variable) -> pl.Series:
    dtype = DTYPES_BY_STORAGE_TYPE.get(variable.storage_type, pl.Float64)
    return pl.Series(variable.name, variable.values, dtype=dtype, strict=False)


def _convert_times(series: pl.Series, display_format: str, package: Package) -> pl.Series:
    """Convert numbers to the dates, datetimes, times of day or durations that `display_format` shows them as."""
    if series.dtype == pl.String:
        return series
    epoch_days = (package.epoch - date(1970, 1, 1)).days
    if re.fullmatch(package.date_pattern, display_format):
        days = series.cast(pl.Float64) * package.date_unit_seconds // SECONDS_PER_DAY
        return (days + epoch_days).cast(pl.Int32, strict=False).cast(pl.Date)
    is_time = re.fullmatch(package.time_pattern, display_format)
    if not is_time and not re.fullmatch(package.datetime_pattern, display_format):
        return series
    milliseconds = (series.cast(pl.Float64) * (1000 * package.time_unit_seconds)).round().cast(pl.Int64, strict=False)
    if is_time and milliseconds.is_between(0, 1000 * SECONDS_PER_DAY, closed="left").all():
        return (milliseconds * 10**6).cast(pl.Time)
    if is_time and package is not STATA:  # Stata has no durations, and shows a datetime's time of day
        return milliseconds.cast(pl.Duration("ms"))
    return (milliseconds + 1000 * SECONDS_PER_DAY * epoch_days).cast(pl.Datetime("ms"))


def _select_labels(
    values: pl.Series, value_labels: dict[Any, str], column_key: str, hints: HeaderHints
) -> dict[Any, str]:
    """Return the label of each of `values` that is to be replaced by it.

    A variable with unlabeled values is a quantity, such as an age with a label for its top code, and keeps its codes.
    `hints` override that, because the values of a few rows do not show how a model was trained.
    """
    value_labels = {code: label.strip() for code, label in value_labels.items() if label.strip()}
    if not value_labels:
        return {}
    label_counts = Counter(value_labels.values())
    codes = [code for code in values.drop_nulls().unique() if code != ""]
    labels = {}
    for code in filter(value_labels.__contains__, codes):
        label = value_labels[code]
        labels[code] = label if label_counts[label] == 1 else f"{label} ({format_level(code)})"
    is_categorical = values.dtype == pl.String or len(labels) == len(codes) or column_key in hints.label_column_names
    if is_categorical and column_key not in hints.number_column_names:
        return labels
    # A label that is a number, such as a year, is the value that its code stands for.
    return {code: label for code, label in labels.items() if is_numeric_text(label)}


def _format_cells(values: pl.Series, labels: dict[Any, str]) -> Factorization:
    """Return the text of each distinct value, and a null after them, which the code of a missing cell selects."""
    codes, distinct_values = factorize_series(values)
    texts = distinct_values.replace_strict(labels, default=distinct_values.cast(pl.String), return_dtype=pl.String)
    return Factorization(codes, texts.extend_constant(None, 1))
