"""Extraction of the one table in a zip archive."""

import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, format_value_list, quote_value
from logitd.tables.json_text import GZIP_MAGIC

ZIP_MAGIC = b"PK\x03\x04"  # also xlsx and ods
WORKBOOK_MEMBER_NAMES = frozenset({"[Content_Types].xml", "xl/workbook.xml", "mimetype"})
TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", ".arff", ".json", ".jsonl", ".ndjson", ".gz"}
    | {".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
    | {".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"}
)
SYSTEM_PATH_REGEX = re.compile(r"(?:^|/)(?:__MACOSX/|\.[^./]|~\$|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)
DOCUMENTATION_STEM_REGEX = re.compile(r"read[ _-]?me|licen[cs]e|citation|codebook", re.IGNORECASE)
ZIP_ERRORS = (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError, ValueError)
ENCRYPTED_FLAG = 0x1


class ExtractedTable(NamedTuple):
    name: str
    file: IO[bytes]


def is_archive(file: IO[bytes]) -> bool:
    """Return whether `file` is a zip file other than a workbook."""
    magic = file.read(len(ZIP_MAGIC))
    file.seek(0)
    if magic != ZIP_MAGIC:
        return False
    with _translate_zip_errors(), ZipFile(file) as archive:
        member_names = archive.namelist()
    file.seek(0)
    return WORKBOOK_MEMBER_NAMES.isdisjoint(member_names)


@contextmanager
def extract_table(file: IO[bytes], file_size: int) -> Iterator[ExtractedTable]:
    """Yield a temporary copy of the only table in the archive `file`, because the readers need random access."""
    with tempfile.TemporaryFile() as table_file:
        with _translate_zip_errors(), ZipFile(file) as archive:
            member = _select_member(archive.infolist())
            _check_extractable(member)
            with archive.open(member) as member_file:
                # Decompressing both layers here puts them under one limit.
                is_gzipped = member_file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
                member_file.seek(0)
                source = gzip.GzipFile(fileobj=member_file) if is_gzipped else member_file
                _copy_within_limit(source, table_file, file_size)
        table_file.seek(0)
        if is_archive(table_file):
            raise InvalidInputError(
                ErrorCode.NOT_A_TABLE,
                f"{quote_value(member.filename)} in the zip file is another archive. Extract it, and send its table.",
            )
        yield ExtractedTable(member.filename, table_file)


def _select_member(members: list[ZipInfo]) -> ZipInfo:
    files = [member for member in members if member.file_size and not SYSTEM_PATH_REGEX.search(member.filename)]
    tables = files if len(files) == 1 else [member for member in files if _is_table_name(member.filename)]
    if len(tables) == 1:
        return tables[0]
    if tables:
        table_names = format_value_list(member.filename for member in tables)
        detail = f"The zip file contains several tables: {table_names}. Extract it, and send one of them."
    else:
        file_names = format_value_list(member.filename for member in files) or "empty files"
        detail = f"The zip file contains no table, only {file_names}. Send a table in a supported format."
    raise InvalidInputError(ErrorCode.NOT_A_TABLE, detail)


def _is_table_name(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in TABLE_SUFFIXES and not DOCUMENTATION_STEM_REGEX.search(path.stem)


def _check_extractable(member: ZipInfo) -> None:
    if member.header_offset < 0:  # seeking there would raise an OSError, which is reported as a storage failure
        raise BadZipFile("negative header offset")
    # For the other methods, `zipfile` does not bound the output of one read.
    if member.flag_bits & ENCRYPTED_FLAG or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE,
            f"{quote_value(member.filename)} in the zip file has a password or a compression method other than "
            "Deflate. Extract it, and send it plain or gzipped.",
        )


def _copy_within_limit(source: io.Reader[bytes], destination: IO[bytes], file_size: int) -> None:
    max_bytes = limits.compute_max_decompressed_bytes(file_size)
    while chunk := source.read(limits.MB):
        destination.write(chunk)
        if destination.tell() > max_bytes:
            raise LimitExceededError(
                ErrorCode.UNPACKS_TOO_LARGE,
                f"The zip file decompresses to more than {max_bytes // limits.MB:,} MB, the limit for its size. "
                "Send the table uncompressed or as Parquet.",
            )


@contextmanager
def _translate_zip_errors() -> Iterator[None]:
    try:
        yield
    except ZIP_ERRORS:
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE,
            "The file is damaged or truncated, and is not a readable workbook or zip archive. Save it again.",
        ) from None
