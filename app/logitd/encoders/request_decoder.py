"""Parses the usual /predict request, whose rows have exactly a model's features, without a dict for each row."""

import re
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, astuple

from logitd.schema.features import TableSchema

MAX_FEATURES = 64  # msgspec searches the fields linearly for a key that is out of order
MODEL_FIELD_REGEX = re.compile(rb'"model":\s*"([\w.@-]+)"')
MODEL_SEARCH_BYTES = 200
UNSUPPORTED_NAME_REGEX = re.compile(r'["\\\x00-\x1f]')  # msgspec rejects a field name that needs escaping

NUMERIC_CELL = float | str | None
# A level or a date depends on whether a number is an integer. orjson parses a larger one as a float.
OTHER_CELL = NUMERIC_CELL | bool | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class RequestDecoder:
    def __init__(self, schema: TableSchema) -> None:
        features = schema.input_features
        self._decoder = None
        if len(features) > MAX_FEATURES or any(UNSUPPORTED_NAME_REGEX.search(feature.name) for feature in features):
            return
        row_fields: list[tuple[str, Any, Any]] = [
            (
                f"cell_{index}",
                NUMERIC_CELL if feature.type == "numeric" else OTHER_CELL,
                msgspec.field(name=feature.name),
            )
            for index, feature in enumerate(features)
        ]
        row_type: Any = msgspec.defstruct("Row", row_fields, forbid_unknown_fields=True, gc=False)
        request_fields: list[Any] = [
            ("rows", list[row_type]),
            ("model", str | None, None),
            ("threshold", int | float | None, None),
            ("explain", bool | None, None),
            ("reasons", int | None, None),
        ]
        self._decoder = msgspec.json.Decoder(msgspec.defstruct("Request", request_fields, forbid_unknown_fields=True))

    def decode_document(self, body: bytes) -> dict[str, Any] | None:
        """Return the document with each row as a tuple of cells in input order, or None for any other `body`."""
        if self._decoder is None:
            return None
        try:
            request: Any = self._decoder.decode(body)
        except msgspec.DecodeError, UnicodeDecodeError:
            return None
        return asdict(request) | {"rows": list(map(astuple, request.rows))}


def guess_model_reference(body: bytes) -> str | None:
    """Return the value of a field "model" near either end of the JSON `body`. It can be a cell, not the option."""
    head_match = MODEL_FIELD_REGEX.search(body, endpos=MODEL_SEARCH_BYTES)
    field_match = head_match or MODEL_FIELD_REGEX.search(body[-MODEL_SEARCH_BYTES:])
    return field_match[1].decode() if field_match else None
