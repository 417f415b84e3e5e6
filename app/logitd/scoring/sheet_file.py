"""Writes a frame to an xlsx file row by row. A value that Excel cannot store exactly is written as text."""

from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from logitd.encoders.numbers import SERIAL_EPOCH
from logitd.tables.dates import SECONDS_PER_DAY

MAX_CHUNK_CELLS = 200_000
MAX_EXACT_DIGITS = 15
MIN_SERIAL_DATE = 61  # 1900-03-01; Excel's calendar has a 1900-02-29
MAX_SERIAL_DATE = 2_958_466  # the end of 9999
ISO_DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,6})?)?$"
MIN_COLUMN_WIDTH = 12
MAX_COLUMN_WIDTH = 50
COLUMN_PADDING = 3  # the filter button covers the end of the header


class SheetColumn(NamedTuple):
    values: pl.Expr  # null where `fallback_texts` applies
    fallback_texts: pl.Expr | None
    number_format: str
    width: int


def write_sheet_file(frame: pl.LazyFrame, path: Path) -> None:
    """Write `frame`, which must be within Excel's limits, to `path`. Temporary files go to the same directory."""
    header = frame.collect_schema().names()
    frame = frame.select(pl.nth(index).alias(str(index)) for index in range(len(header)))
    frame = _parse_iso_dates(frame)
    columns = _plan_columns(frame)

    workbook = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True})
    sheet = workbook.add_worksheet("predictions")
    sheet.freeze_panes(1, 0)
    header_format = workbook.add_format({"bold": True, "num_format": "@"})
    for index, (name, column) in enumerate(zip(header, columns, strict=True)):
        width = min(max(column.width, len(name), MIN_COLUMN_WIDTH) + COLUMN_PADDING, MAX_COLUMN_WIDTH)
        sheet.set_column(index, index, width, workbook.add_format({"num_format": column.number_format}))
        sheet.write_string(0, index, name, header_format)

    # The generic `write` would turn text into formulas and links.
    write_by_type = {str: sheet.write_string, float: sheet.write_number, bool: sheet.write_boolean}
    row_count = frame.select(pl.len()).collect().item()
    chunk_row_count = MAX_CHUNK_CELLS // len(header) + 1
    for start in range(0, row_count, chunk_row_count):
        chunk = frame.slice(start, chunk_row_count).collect()
        rows = zip(*(_list_cells(chunk, column) for column in columns), strict=True)
        for row_index, row in enumerate(rows, start=start + 1):
            for column_index, value in enumerate(row):
                if value is not None:
                    write_by_type[type(value)](row_index, column_index, value)
    sheet.autofilter(0, 0, row_count, len(header) - 1)
    try:
        workbook.close()
    except FileCreateError as error:  # it wraps an OSError, such as that of a full disk
        raise error.args[0] from None


def _parse_iso_dates(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Convert each text column that has only valid ISO 8601 dates, with optional times, to timestamps."""

    def parse_timestamps(texts: pl.Expr) -> pl.Expr:
        padded_texts = pl.when(texts.str.len_bytes() == len("2000-01-01")).then(texts + " 00:00:00").otherwise(texts)
        return padded_texts.str.replace("T", " ").str.to_datetime("%F %T%.f", time_unit="us", strict=False)

    texts = pl.col(pl.String)
    names = _find_true_columns(frame, texts.str.contains(ISO_DATE_PATTERN).all() & texts.is_not_null().any())
    if names:
        texts = pl.col(names)
        names = _find_true_columns(frame, (parse_timestamps(texts).is_null() == texts.is_null()).all())
    return frame.with_columns(parse_timestamps(pl.col(name)) for name in names)


def _find_true_columns(frame: pl.LazyFrame, aggregate: pl.Expr) -> list[str]:
    return [column.name for column in frame.select(aggregate).collect(engine="streaming") if column.item()]


def _plan_columns(frame: pl.LazyFrame) -> list[SheetColumn]:
    timestamps = pl.col(pl.Datetime).dt.replace_time_zone(None)
    names_with_times = _find_true_columns(frame, (timestamps != timestamps.dt.truncate("1d")).any())
    text_lengths = frame.select(pl.col(pl.String).str.len_chars().max()).collect(engine="streaming")
    columns = []
    for name, dtype in frame.collect_schema().items():
        cells = pl.col(name)
        if dtype == pl.String:
            columns.append(SheetColumn(cells, None, "@", text_lengths[name].item() or 0))
        elif dtype in (pl.Date, pl.Datetime):
            columns.append(_plan_date_column(cells, dtype, has_time=name in names_with_times))
        elif dtype == pl.Time:
            columns.append(SheetColumn(cells.to_physical() / (SECONDS_PER_DAY * 1e9), None, "hh:mm:ss", 0))
        elif dtype.is_numeric():
            columns.append(_plan_number_column(cells, dtype))
        else:
            columns.append(SheetColumn(cells, None, "General", 0))
    return columns


def _plan_date_column(cells: pl.Expr, dtype: pl.DataType, *, has_time: bool) -> SheetColumn:
    local_cells = cells.dt.replace_time_zone(None) if dtype == pl.Datetime else cells
    serials = local_cells.dt.epoch("ms") / (SECONDS_PER_DAY * 1000) + SERIAL_EPOCH
    values = pl.when(serials.is_between(MIN_SERIAL_DATE, MAX_SERIAL_DATE, closed="left")).then(serials)
    texts = (local_cells if has_time else local_cells.dt.date()).cast(pl.String)
    number_format = "yyyy-mm-dd hh:mm:ss" if has_time else "yyyy-mm-dd"
    return SheetColumn(values, texts, number_format, len(number_format))


def _plan_number_column(cells: pl.Expr, dtype: pl.DataType) -> SheetColumn:
    texts = cells.cast(pl.String)
    if dtype.is_float():
        # A direct cast would turn the Float32 0.1 into 0.10000000149.
        numbers = cells if dtype == pl.Float64 else texts.cast(pl.Float64)
        return SheetColumn(
            pl.when(numbers.is_finite()).then(numbers), pl.when(~cells.is_nan()).then(texts), "General", 0
        )
    digits = texts.str.replace(r"(\.[0-9]*?)0*$", "$1").str.strip_chars_start("-0.").str.count_matches("[0-9]")
    values = pl.when(digits <= MAX_EXACT_DIGITS).then(cells.cast(pl.Float64))
    # The format General shows an integer of 12 digits in scientific notation.
    return SheetColumn(values, texts, "0" if dtype.is_integer() else "General", MAX_EXACT_DIGITS)


def _list_cells(chunk: pl.DataFrame, column: SheetColumn) -> list[Any]:
    values = chunk.select(column.values).to_series()
    if column.fallback_texts is None or not values.has_nulls():
        return values.to_list()
    texts = chunk.select(column.fallback_texts).to_series()
    return [text if value is None else value for value, text in zip(values.to_list(), texts.to_list(), strict=True)]
