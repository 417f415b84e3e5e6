"""The table and options of a request, in a form that can be sent to a worker."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.json_text import TABLE_KEYS, normalize_document, parse_json


@dataclass(slots=True)
class RequestPayload:
    body: bytes | Path  # a large body is a temporary file
    raw_options: Mapping[str, Any] = field(default_factory=dict)  # from the query string and the form
    is_json_document: bool = False  # one JSON value, which may contain options too
    _document: dict[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the parsed document, which is slower to pickle than to parse again."""
        return RequestPayload, (self.body, self.raw_options, self.is_json_document)

    def get_body_size(self) -> int:
        return len(self.body) if isinstance(self.body, bytes) else self.body.stat().st_size

    def open_body(self) -> IO[bytes]:
        return io.BytesIO(self.body) if isinstance(self.body, bytes) else self.body.open("rb")

    def read_body(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else self.body.read_bytes()

    def parse_document(self) -> dict[str, Any]:
        """Return the body as a JSON object, parsing it once. Its table, if any, is under `rows`."""
        if self._document is None:
            self._document = normalize_document(parse_json(self.read_body()))
        return self._document

    def merge_options(self) -> dict[str, Any]:
        """Return `raw_options` together with the options in the JSON document."""
        options = dict(self.raw_options)
        if not self.is_json_document:
            return options
        for name, value in self.parse_document().items():
            if name in TABLE_KEYS or value is None:
                continue
            if name in options and str(options[name]).lower() != str(value).lower():
                detail = f"The option {quote_value(name)} differs between the query string and the body. Give it once."
                raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
            options[name] = value
        return options

    def has_table(self) -> bool:
        return "rows" in self.parse_document() if self.is_json_document else self.get_body_size() > 0

    def extract_table_options(self, *, is_update: bool = False) -> dict[str, Any]:
        """Return the merged options, after checking that the request has either a table or the option `source`.

        An update may have the option `threshold` instead.
        """
        options = self.merge_options()
        has_table = self.has_table()
        has_source = bool(options.get("source"))
        if has_table and has_source:
            detail = "The option source replaces the table, but both were sent. Send only one."
            raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
        if not has_table and not has_source and not (is_update and "threshold" in options):
            detail = 'No table was sent. Send JSON with "rows", a form with -F file=@..., or the file as the body.'
            raise InvalidInputError(ErrorCode.NO_TABLE, detail)
        return options
