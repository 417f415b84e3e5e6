"""Parsing and detection of JSON text. The serving process imports this module, so it must not import polars."""

import codecs
import re
from typing import Any

import orjson
import pydantic_core

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import BadRequestError, LimitExceededError

GZIP_MAGIC = b"\x1f\x8b"
MAX_NESTING_DEPTH = 200  # the recursion limit of pydantic_core's parser
TABLE_KEYS = {"rows", "columns", "labels"}
ENVELOPE_KEYS = {"rows", "source", "model"}  # an object with one of these is a request, not a row
DATA_FRAME_KEYS = {"data", "columns", "index", "schema", "index_names", "column_names"}  # as pandas writes them
_ENVELOPE_KEY_REGEX = re.compile(rb'"(?:rows|source)"\s*:')
_JSON_PREFIX_REGEX = re.compile(rb"\s*(?:\{\s*[\"}']|\[\s*[\[{\]]|[{\[]\s*$)")


def parse_json(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    try:  # Python's json module writes NaN, which the faster orjson rejects
        return pydantic_core.from_json(text.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        if "recursion" in str(error):
            raise build_json_too_deep_error() from None
        raise BadRequestError(
            ErrorCode.BAD_JSON, f"The JSON is invalid: {error}. Check its quotes and brackets."
        ) from None


def normalize_document(value: Any) -> dict[str, Any]:
    """Return the parsed JSON `value` as an object with its table, if any, under "rows". Other keys are options."""
    if type(value) is not dict:
        return {"rows": value}
    if type(value.get("rows")) is list:
        return value
    if has_data_field(value) and "rows" not in value:
        options = {key: item for key, item in value.items() if key not in DATA_FRAME_KEYS}
        return options | {"rows": {key: item for key, item in value.items() if key in DATA_FRAME_KEYS}}
    if is_keyed_table(value) and value.keys() != {"rows"}:
        return {"rows": value}
    return value


def has_data_field(value: dict[str, Any]) -> bool:
    """Return whether `value` has its rows under "data", as in pandas' orientations split and table."""
    data = value.get("data")
    if type(data) is not list:
        return False
    if "columns" in value or "schema" in value:
        return all(type(row) in (list, dict) for row in data[:1])
    return len(value) == 1 and any(type(row) in (list, dict) for row in data[:1])


def is_keyed_table(value: dict[str, Any]) -> bool:
    """Return whether `value` has only objects or only lists, which are then its columns or its rows."""
    return set(map(type, value.values())) in ({dict}, {list})


def build_json_too_deep_error() -> LimitExceededError:
    return LimitExceededError(
        ErrorCode.JSON_TOO_DEEP,
        f"The JSON exceeds the nesting limit of {MAX_NESTING_DEPTH} levels. Send rows of scalar values.",
    )


def build_json_too_large_error() -> LimitExceededError:
    return LimitExceededError(
        ErrorCode.JSON_TOO_LARGE,
        f"The JSON document exceeds the limit of {limits.MAX_JSON_BYTES // limits.MB} MB. "
        "Send CSV, JSON Lines or Parquet.",
    )


def is_json_document(head: bytes, has_json_content_type: bool, is_complete: bool) -> bool:
    """Return whether a request body that starts with `head` is one JSON document, and not a table file.

    `has_json_content_type` is whether Content-Type is JSON, and `is_complete` is whether `head` is the entire body.
    """
    if not has_json_content_type and not has_json_prefix(head):
        return False
    if not head or head.startswith(GZIP_MAGIC):
        return False
    newline_index = head.find(b"\n")
    if has_json_content_type and (newline_index < 0 or not head[newline_index:].strip()):
        return True
    is_single_line = newline_index < 0 or (is_complete and newline_index == len(head) - 1)
    # A single line is a document, unless it is one row that was sent as a JSON Lines file.
    if is_single_line and (not is_complete or _ENVELOPE_KEY_REGEX.search(head)):
        return True
    return not is_json_lines(head)


def has_json_prefix(head: bytes) -> bool:
    """Return whether `head` starts like a JSON object or an array of rows."""
    return bool(_JSON_PREFIX_REGEX.match(head.removeprefix(codecs.BOM_UTF8)))


def is_json_lines(head: bytes) -> bool:
    """Return whether `head`, which has a JSON prefix, has one row on each line and is not one document."""
    first_line, _, remainder = head.lstrip().replace(b"\r", b"\n").partition(b"\n")
    try:
        first_value = parse_json(first_line)
    except BadRequestError, LimitExceededError:
        return False
    if remainder.strip():
        return True
    return ENVELOPE_KEYS.isdisjoint(normalize_document(first_value))
