"""Decompression and decoding of a text file, to UTF-8 chunks of whole lines."""

import codecs
import gzip
import io
import re
import zlib
from collections import Counter
from typing import IO, Any

import chardet
import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError
from logitd.tables.detected_format import is_unicode_encoding
from logitd.tables.json_text import GZIP_MAGIC

MIN_READ_BYTES = 1 << 16
MAX_LINE_COMPLETION_BYTES = 1 << 16
EXAMPLE_SEARCH_LENGTH = 1 << 14
MAX_EXAMPLE_LENGTH = 60
UTF8_ENCODINGS = ("utf-8", "utf-8-sig")
NON_ASCII_REGEX = re.compile(r"[^\x00-\x7f]")
CELL_REGEX = re.compile(r'[^,;|"\t\r\n]+')


class TextReader:
    """Reads a seekable `file`, plain or gzipped, as UTF-8.

    If `encoding` is None, it is detected. `training_encoding` replaces a detected encoding that is not Unicode.
    """

    def __init__(self, file: IO[bytes], encoding: str | None, training_encoding: str | None = None) -> None:
        file_size = file.seek(0, io.SEEK_END)
        file.seek(0)
        self.is_gzipped = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        file.seek(0)
        self.encoding = encoding  # stays None while every byte is ASCII
        self._training_encoding = training_encoding
        self._encoding_example: str | None = None  # set only if the encoding is a guess
        self._file = gzip.GzipFile(fileobj=file) if self.is_gzipped else file
        self._max_decompressed_bytes = limits.compute_max_decompressed_bytes(file_size)
        self._decoder: codecs.IncrementalDecoder | None = None
        self._buffer = b""
        self._raw_offset = 0

    def read_chunk(self, size: int) -> bytes:
        """Return about `size` bytes of whole lines, or b"" at the end of the file."""
        chunk = self._buffer
        self._buffer = b""
        if self._decoder is None and not self.is_gzipped and len(chunk) < size // 4:
            self._raw_offset -= len(chunk)  # reading these bytes again is faster than copying the rest after them
            chunk = b""
        while True:
            if len(chunk) < size:
                read_size = size - len(chunk)
            elif line_end := _find_last_line_end(chunk):
                self._buffer = chunk[line_end:]
                return chunk[:line_end]
            elif len(chunk) > size + limits.MAX_ROW_BYTES:
                raise LimitExceededError(
                    ErrorCode.ROW_TOO_LONG,
                    f"A line exceeds the limit of {limits.MAX_ROW_BYTES // limits.MB} MB. Shorten it.",
                )
            else:
                read_size = len(chunk)
            decoded_bytes = self._read_decoded_bytes(read_size)
            if not decoded_bytes:
                return chunk
            chunk += decoded_bytes

    def unread_chunk(self, chunk: bytes) -> None:
        """Make `chunk`, the last bytes that were read, the start of the next `read_chunk`."""
        self._buffer = chunk + self._buffer

    def is_at_end(self) -> bool:
        """Return whether the next `read_chunk` would be empty."""
        self._buffer = self._buffer or self._read_decoded_bytes(MIN_READ_BYTES)
        return not self._buffer

    def describe_format(self) -> dict[str, Any]:
        """Return the entries for `Table.detected_format` that describe the text read so far."""
        entries = {"encoding": self.encoding or "utf-8", "compression": "gzip" if self.is_gzipped else None}
        if self._encoding_example is not None:
            entries["encoding_example"] = self._encoding_example
        return entries

    def _read_decoded_bytes(self, size: int) -> bytes:
        raw_bytes = self._read_raw_bytes(max(size, MIN_READ_BYTES))
        if self._decoder is None:
            # ASCII does not identify an encoding, so detection waits for other bytes. NULs suggest UTF-16.
            if self.encoding is None and raw_bytes.isascii() and raw_bytes.count(0, 0, 64) < 2:
                return raw_bytes
            self.encoding = self.encoding or self._select_encoding(raw_bytes)
            self._decoder = codecs.getincrementaldecoder(self.encoding)()
        pending_bytes, _ = self._decoder.getstate()
        if self.encoding in UTF8_ENCODINGS and not pending_bytes and _is_plain_utf8(raw_bytes):
            return raw_bytes
        try:
            return self._decoder.decode(raw_bytes, final=not raw_bytes).removeprefix("\ufeff").encode()
        except UnicodeError:
            raise InvalidInputError(
                ErrorCode.BAD_ENCODING,
                f"The file contains bytes that are not valid {self.encoding}. "
                "Set the option encoding, or save the file as UTF-8.",
            ) from None

    def _select_encoding(self, raw_bytes: bytes) -> str:
        encoding = _detect_encoding(raw_bytes)
        if is_unicode_encoding(encoding):
            return encoding
        if self._training_encoding:
            return self._training_encoding
        self._encoding_example = _find_non_ascii_value(raw_bytes.decode(encoding, errors="replace"))
        return encoding

    def _read_raw_bytes(self, size: int) -> bytes:
        """Read `size` bytes and the rest of their last line.

        Completing the line avoids splitting a character, and usually saves `read_chunk` a copy.
        """
        try:
            if self.is_gzipped:
                raw_bytes = self._file.read(size) + self._file.readline(MAX_LINE_COMPLETION_BYTES)
            else:
                self._file.seek(self._raw_offset + size)
                size += len(self._file.readline(MAX_LINE_COMPLETION_BYTES))
                self._file.seek(self._raw_offset)
                raw_bytes = self._file.read(size)
        except gzip.BadGzipFile, EOFError, zlib.error:
            raise InvalidInputError(
                ErrorCode.NOT_A_TABLE, "The gzip file is damaged or truncated. Compress it again."
            ) from None
        self._raw_offset += len(raw_bytes)
        if self.is_gzipped and self._raw_offset > self._max_decompressed_bytes:
            raise LimitExceededError(
                ErrorCode.UNPACKS_TOO_LARGE,
                f"The gzip file decompresses to more than {self._max_decompressed_bytes // limits.MB:,} MB, "
                "the limit for its size. Send it uncompressed or as Parquet.",
            )
        return raw_bytes


def _is_plain_utf8(raw_bytes: bytes) -> bool:
    """Return whether decoding would leave `raw_bytes` unchanged. polars validates several times faster than `str`."""
    if raw_bytes.startswith(codecs.BOM_UTF8):
        return False
    if not raw_bytes.isascii():
        try:
            pl.Series([raw_bytes]).cast(pl.String)
        except pl.exceptions.ComputeError:
            return False
    return True


def _find_last_line_end(chunk: bytes) -> int:
    """Return the offset after the last line ending, or 0. A final CR does not count, because an LF may follow."""
    return chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1


def _detect_encoding(raw_bytes: bytes) -> str:
    detection = chardet.detect(raw_bytes, max_bytes=len(raw_bytes), prefer_superset=True, compat_names=False)
    if detection["encoding"] is None:
        raise InvalidInputError(
            ErrorCode.NOT_A_TABLE,
            f"The file is not a table: its content from line 1 is detected as {detection['mime_type']}. "
            "Send delimited text, JSON Lines, Parquet, xlsx or xls.",
        )
    return detection["encoding"]


def _find_non_ascii_value(text: str) -> str:
    """Return a frequent cell of `text` that is not ASCII. A model stores it, and a rare one could be personal data."""
    first_match = NON_ASCII_REGEX.search(text)
    start_index = max(0, first_match.start() - MAX_EXAMPLE_LENGTH) if first_match else 0
    cells = CELL_REGEX.findall(text, start_index, start_index + EXAMPLE_SEARCH_LENGTH)
    cell_counts = Counter(cell.strip() for cell in cells if not cell.isascii())
    cell = max(cell_counts, key=cell_counts.__getitem__, default="")
    ascii_prefix = NON_ASCII_REGEX.split(cell, maxsplit=1)[0]
    return cell[max(0, len(ascii_prefix) - MAX_EXAMPLE_LENGTH // 2) :][:MAX_EXAMPLE_LENGTH]
