"""Decoding of a workbook's sheets to Python values. It runs in the subprocess of `run_decoder`."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum, SheetVisibleEnum


class MergedRange(NamedTuple):
    row_indices: range
    column_indices: range


class Sheet(NamedTuple):
    name: str
    workbook_sheet_names: list[str]
    rows: list[list[Any]]  # from row 1 and the first column with a value; None if empty, and "" for an error
    merged_ranges: list[MergedRange]  # within `rows`, in row-major order


def decode_sheet_names(content: bytes) -> Iterator[str]:
    yield from CalamineWorkbook.from_filelike(io.BytesIO(content)).sheet_names


def decode_sheets(content: bytes, sheet_name: str | None) -> Iterator[Sheet]:
    """Yield the sheet `sheet_name`, or if that is None, the visible worksheets."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    if sheet_name is not None:
        yield _decode_sheet(workbook, sheet_name)
        return
    for metadata in workbook.sheets_metadata:
        is_visible = metadata.visible == SheetVisibleEnum.Visible or len(workbook.sheet_names) == 1
        if is_visible and metadata.typ == SheetTypeEnum.WorkSheet:
            yield _decode_sheet(workbook, metadata.name)


def _decode_sheet(workbook: CalamineWorkbook, name: str) -> Sheet:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_corners = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # ods
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        merged_corners = []
    if sheet.start is None:
        return Sheet(name, workbook.sheet_names, [], [])

    row_offset, column_offset = sheet.start
    rows: list[list[Any]] = [[None] * sheet.width for _ in range(row_offset)]
    rows += sheet.to_python(empty_as_none=True)
    corners_by_start = dict(merged_corners)  # a damaged file can repeat a range
    merged_ranges = []
    for (top, left), (bottom, right) in sorted(corners_by_start.items()):
        row_indices = range(top, min(bottom + 1, len(rows)))
        column_indices = range(left - column_offset, min(right + 1 - column_offset, sheet.width))
        if row_indices and column_indices and left >= column_offset:
            merged_ranges.append(MergedRange(row_indices, column_indices))
    return Sheet(name, workbook.sheet_names, rows, merged_ranges)
