"""Reading of one sheet of an xlsx, xls or ods workbook."""

from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Ints
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, format_value_list, quote_value
from logitd.options import ReadOptions
from logitd.tables.archive import ZIP_MAGIC
from logitd.tables.cells import normalize_column_name
from logitd.tables.column_names import generate_placeholder_name
from logitd.tables.decoded_size import check_text_size, count_text_bytes
from logitd.tables.decoder_process import DecoderError, DecoderLimitError, run_decoder
from logitd.tables.header import MAX_SEARCHED_ROWS, HeaderHints, count_known_names, detect_layout
from logitd.tables.merged_headers import detect_merged_header
from logitd.tables.non_data_rows import drop_empty_rows
from logitd.tables.sheet_cells import build_series, format_cell
from logitd.tables.table import Table
from logitd.tables.workbook_decoder import MergedRange, Sheet, decode_sheet_names, decode_sheets

OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # xls


class SelectedSheet(NamedTuple):
    sheet: Sheet
    head_rows: list[list[str]]  # the first rows, as text


def read_workbook(content: bytes, file_size: int, options: ReadOptions, hints: HeaderHints) -> Table:
    """Read one sheet of `content`, under the limits for a file of `file_size` bytes."""
    try:
        sheet, head_rows = _select_sheet(content, file_size, options, hints)
    except DecoderLimitError as error:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_CELLS,
            f"Decoding the workbook takes more than {error}, the limit for its size. Delete any isolated cell far "
            "below or beside the table and any long text that many cells repeat, or save the sheet as CSV.",
        ) from None
    except DecoderError:
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE,
            "The file is a document, but not a readable workbook. Remove its password, or save it again as xlsx.",
        ) from None

    layout = detect_merged_header(head_rows, sheet.merged_ranges, options, hints)
    layout = layout or detect_layout(head_rows, range(len(head_rows)), options, hints)
    data_rows = sheet.rows[layout.data_start_index :]
    cells_by_column = zip(*data_rows, strict=True) if data_rows else [()] * len(head_rows[0])
    # A column that is blank in the head is included if it has a value in a later row.
    columns = {
        index: build_series(cells)
        for index, cells in enumerate(cells_by_column)
        if index in layout.names_by_index or cells.count(None) + cells.count("") < len(cells)
    }
    _fill_merged_cells(columns, sheet.merged_ranges, layout.data_start_index)
    check_text_size(sum(map(count_text_bytes, columns.values())), file_size)

    names = [layout.names_by_index.get(index, generate_placeholder_name(index)) for index in columns]
    frame = pl.DataFrame([series.alias(name) for name, series in zip(names, columns.values(), strict=True)])
    skipped_lines = [" ".join(filter(None, row)) for row in head_rows[: layout.first_row_index]]
    detected_format = {
        "format": "xlsx" if content.startswith(ZIP_MAGIC) else "xls",
        "sheet": sheet.name,
        "sheets": sheet.workbook_sheet_names,
        **layout.describe_format(skipped_lines),
    }
    return Table(drop_empty_rows(frame), has_column_names=layout.has_header, detected_format=detected_format)


def _select_sheet(content: bytes, file_size: int, options: ReadOptions, hints: HeaderHints) -> SelectedSheet:
    """Select `options.sheet`, else the first visible sheet with a known column name, else the first with rows."""
    sheet_name = None
    if options.sheet is not None:
        sheet_name = _resolve_sheet_name(options.sheet, list(run_decoder(file_size, decode_sheet_names, content)))
    head_row_count = 2 * MAX_SEARCHED_ROWS + (options.skip_rows or 0)
    first_usable_sheet = None
    empty_sheet_names = []
    with closing(run_decoder(file_size, decode_sheets, content, sheet_name)) as sheets:
        for sheet in sheets:
            is_only_candidate = sheet_name is not None or len(sheet.workbook_sheet_names) == 1
            min_row_count = 1 if is_only_candidate else 2
            if len(sheet.rows) < min_row_count:
                empty_sheet_names.append(sheet.name)
                continue
            head_rows = [list(map(format_cell, row)) for row in sheet.rows[:head_row_count]]
            if not hints.column_names or any(_is_known_header(row, hints) for row in head_rows):
                return SelectedSheet(sheet, head_rows)
            first_usable_sheet = first_usable_sheet or SelectedSheet(sheet, head_rows)
    if first_usable_sheet is None:
        location = format_value_list(empty_sheet_names) or "any visible sheet"
        raise InvalidInputError(
            ErrorCode.EMPTY_TABLE, f"There are no rows of data in {location}. Send a sheet with rows."
        )
    return first_usable_sheet


def _resolve_sheet_name(requested_sheet: str, sheet_names: list[str]) -> str:
    """Return the sheet whose name, or else whose one-based number, is `requested_sheet`."""
    names_by_key = {str(number): name for number, name in enumerate(sheet_names, 1)}
    names_by_key |= {normalize_column_name(name): name for name in sheet_names}
    sheet_name = names_by_key.get(normalize_column_name(requested_sheet))
    if sheet_name is None:
        raise InvalidInputError(
            ErrorCode.UNKNOWN_SHEET,
            f"There is no sheet {quote_value(requested_sheet)}. Set sheet to one of {format_value_list(sheet_names)}.",
        )
    return sheet_name


def _is_known_header(row: list[str], hints: HeaderHints) -> bool:
    return count_known_names(row, hints) > 0 and sum(map(bool, row)) > 1


def _fill_merged_cells(columns: dict[int, pl.Series], merged_ranges: Iterable[MergedRange], row_offset: int) -> None:
    """Copy the value of each merged range, which only its first cell stores, to all its rows.

    `row_offset` is the index in the sheet of row 0 of `columns`.
    """
    source_rows_by_column: dict[int, Ints] = {}
    for row_indices, column_indices in merged_ranges:
        column_index = column_indices.start
        start_index = row_indices.start - row_offset
        if column_index not in columns or start_index < 0:
            continue
        if column_index not in source_rows_by_column:
            source_rows_by_column[column_index] = np.arange(len(columns[column_index]))
        source_rows = source_rows_by_column[column_index]
        if source_rows[start_index] == start_index:  # overlapping ranges would take quadratic time
            source_rows[start_index + 1 : row_indices.stop - row_offset] = start_index
    for column_index, source_rows in source_rows_by_column.items():
        columns[column_index] = columns[column_index].gather(source_rows)
