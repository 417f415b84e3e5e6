"""Serializers for archives, workbooks and the files of statistical packages, and a reader without a server."""

import io
import re
import tempfile
from datetime import date
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import xlwt

from logitd.options import ReadOptions
from logitd.tables.header import HeaderHints
from logitd.tables.read import read_batches

SHEET_PATH = "xl/worksheets/sheet1.xml"


def read_frame(content, known_names=(), **options):
    batches = read_batches(io.BytesIO(content), ReadOptions(**options), HeaderHints(frozenset(known_names)))
    return pl.concat(batch.frame for batch in batches)


def serialize_zip(contents_by_name):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edit_sheet_xml(workbook, pattern, replacement):
    """Return the xlsx file `workbook` with a regular expression replaced in the XML of its first sheet."""
    with ZipFile(io.BytesIO(workbook)) as archive:
        contents_by_name = {name: archive.read(name).decode() for name in archive.namelist()}
    contents_by_name[SHEET_PATH], match_count = re.subn(pattern, replacement, contents_by_name[SHEET_PATH])
    assert match_count > 0
    return serialize_zip(contents_by_name)


def serialize_xls(rows):
    """Return the bytes of an xls file. `rows` is a list, or a dict of rows by row index."""
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Sheet1")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for row_index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
        for column_index, cell in enumerate(row):
            sheet.write(
                row_index, column_index, cell, date_style if isinstance(cell, date) else xlwt.Style.default_style
            )
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def serialize_ods(rows_xml):
    """Return the bytes of an ods file with one sheet, whose `table:table-row` elements are `rows_xml`."""
    urn = "urn:oasis:names:tc:opendocument:xmlns"
    namespaces = " ".join(f'xmlns:{prefix}="{urn}:{prefix}:1.0"' for prefix in ("office", "table", "text"))
    sheet_xml = f'<office:spreadsheet><table:table table:name="Sheet1">{rows_xml}</table:table></office:spreadsheet>'
    content = f"<office:document-content {namespaces}><office:body>{sheet_xml}</office:body></office:document-content>"
    mime_type = "application/vnd.oasis.opendocument.spreadsheet"
    return serialize_zip({"mimetype": mime_type, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def serialize_arrow_columns(columns, **writer_options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **writer_options)
    return buffer.getvalue()


def serialize_statistical_file(writer_suffix, frame, **writer_options):
    """Return the bytes that pyreadstat's function `write_<writer_suffix>` writes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table")
        getattr(pyreadstat, f"write_{writer_suffix}")(frame, path, **writer_options)
        return path.read_bytes()
