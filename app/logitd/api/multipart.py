"""A streaming parser for multipart forms."""

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from logitd import limits
from logitd.api.request_body import SpooledBody
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError, quote_value

FILE_FIELD = "file"
DISPOSITION_HEADER = b"content-disposition"
CONTENT_TYPE_HEADER = b"content-type"
MAX_OPTION_BYTES = 4 * limits.MB  # in total
MAX_OPTION_FIELDS = 10_000
FIELD_OVERHEAD_BYTES = MAX_OPTION_BYTES // MAX_OPTION_FIELDS  # counted for each field, which limits their number


class MultipartForm:
    """Writes the field `file` to `file_body`, and collects the other fields as options."""

    def __init__(self, content_type: bytes, file_body: SpooledBody) -> None:
        self.is_complete = False
        self.file_content_type = b""
        self._file_body = file_body
        self._file_chunks: list[bytes] = []  # parsed, but not yet written
        self._has_file = False
        self._is_inside_file = False
        self._option_fields: list[tuple[str, bytearray]] = []
        self._option_bytes = 0
        self._current_header = bytearray()  # its name and value, without a separator
        self._current_field_name = ""
        self._current_content_type = b""
        _, parameters = parse_options_header(content_type)
        self._parser = MultipartParser(
            parameters.get(b"boundary", b""),
            {
                "on_header_field": self._append_header_data,
                "on_header_value": self._append_header_data,
                "on_header_end": self._parse_header,
                "on_headers_finished": self._start_field,
                "on_part_data": self._append_field_data,
                "on_end": self._mark_complete,
            },
        )

    def write_chunks(self, chunks: list[bytes]) -> None:
        for chunk in chunks:
            # A boundary starts with CR, and the search for that byte is many times faster than the parser's.
            if self._is_inside_file and b"\r" not in chunk:
                self._file_chunks.append(chunk)
            else:
                self._parse_chunk(chunk)
        self._file_body.write_chunks(self._file_chunks)
        self._file_chunks = []

    def decode_options(self) -> list[tuple[str, str]]:
        return [(name, value.decode()) for name, value in self._option_fields]

    def _parse_chunk(self, chunk: bytes) -> None:
        start_index = len(self._file_chunks)
        self._parser.write(chunk)
        # If the parser has passed on exactly this chunk, it holds back no part of a boundary.
        self._is_inside_file = b"\r" not in chunk and chunk != b"" and self._file_chunks[start_index:] == [chunk]

    def _append_header_data(self, data: bytes, start: int, end: int) -> None:
        self._current_header += data[start:end]

    def _parse_header(self) -> None:
        header = bytes(self._current_header)
        self._current_header.clear()
        if header.lower().startswith(CONTENT_TYPE_HEADER):
            self._current_content_type = header[len(CONTENT_TYPE_HEADER) :]
        if not header.lower().startswith(DISPOSITION_HEADER):
            return
        _, parameters = parse_options_header(header[len(DISPOSITION_HEADER) :])
        field_name = parameters.get(b"name", b"").decode(errors="replace")
        if parameters.get(b"filename") and field_name != FILE_FIELD:
            detail = f"The file was sent in the field {quote_value(field_name)}. Name that field file."
            raise InvalidInputError(ErrorCode.UNKNOWN_OPTION, detail)
        self._current_field_name = field_name

    def _start_field(self) -> None:
        if self._current_field_name != FILE_FIELD:
            self._option_fields.append((self._current_field_name, bytearray()))
            self._count_option_bytes(FIELD_OVERHEAD_BYTES)
        elif self._has_file:
            detail = "The form has more than one file. Send one table at a time."
            raise InvalidInputError(ErrorCode.SEVERAL_FILES, detail)
        else:
            self._has_file = True
            self.file_content_type = self._current_content_type
        self._current_content_type = b""

    def _append_field_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_field_name == FILE_FIELD:
            self._file_chunks.append(data[start:end])
        else:
            self._count_option_bytes(end - start)
            _, value = self._option_fields[-1]
            value.extend(data[start:end])

    def _mark_complete(self) -> None:
        self.is_complete = True

    def _count_option_bytes(self, byte_count: int) -> None:
        self._option_bytes += byte_count
        if self._option_bytes > MAX_OPTION_BYTES:
            detail = (
                f"The options in the form exceed {MAX_OPTION_BYTES // limits.MB} MB. "
                "Send the table in the field named file."
            )
            raise LimitExceededError(ErrorCode.FIELDS_TOO_LARGE, detail)
