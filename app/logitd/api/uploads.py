"""Receives a table as a JSON document, as a multipart form, or as the raw body."""

import re
from collections.abc import Mapping
from typing import Any

from python_multipart.exceptions import FormParserError

from logitd import limits
from logitd.api.context import RequestContext
from logitd.api.headers import parse_charset, split_list_header
from logitd.api.multipart import MultipartForm
from logitd.api.query import group_options, parse_query_options, parse_query_pairs
from logitd.api.request_body import SpooledBody, stream_request_body
from logitd.codes import ErrorCode
from logitd.errors import BadRequestError, InvalidInputError, UnsupportedMediaTypeError, quote_value
from logitd.jobs.payload import RequestPayload
from logitd.tables.json_text import GZIP_MAGIC, build_json_too_large_error, is_json_document

FORM_MEDIA_TYPE = b"multipart/form-data"
FILE_NAME_PATTERN = re.compile(rb"[^\n,]{1,200}\.(?:csv|tsv|txt|gz|xlsx?|parquet|jsonl?|zip|dta|sav)", re.IGNORECASE)


async def receive_table(context: RequestContext) -> RequestPayload:
    content_type = context.headers.get(b"content-type", b"")
    media_type = _parse_media_type(content_type)
    if media_type == FORM_MEDIA_TYPE:
        return await _receive_form(context, content_type)
    is_json = media_type == b"application/json"
    body = await receive_body(context, is_json=is_json)
    is_document = is_json_document(body.prefix, is_json, is_complete=body.path is None)
    if is_document and body.size > limits.MAX_JSON_BYTES:
        raise build_json_too_large_error()
    raw_options = parse_query_options(context.scope["query_string"])
    if body.size and not is_document:  # a JSON document is always UTF-8
        raw_options = _add_charset_option(raw_options, content_type)
    return RequestPayload(body.content, raw_options, is_document)


async def receive_export(context: RequestContext) -> RequestPayload:
    """Receive a JSON export as the body or in a form. It may exceed the limit for JSON tables."""
    content_type = context.headers.get(b"content-type", b"")
    if _parse_media_type(content_type) != FORM_MEDIA_TYPE:
        body = await receive_body(context, is_json=False)
        return RequestPayload(body.content, parse_query_options(context.scope["query_string"]))
    form = await _receive_form(context, content_type)
    # The file's charset becomes `encoding`, but JSON is always UTF-8.
    return RequestPayload(form.body, {name: value for name, value in form.raw_options.items() if name != "encoding"})


async def receive_body(context: RequestContext, *, is_json: bool) -> SpooledBody:
    """Receive the body without parsing it. Content-Encoding is allowed only for a gzip file that is not `is_json`."""
    has_content_encoding = b"content-encoding" in context.headers
    if has_content_encoding:
        check_content_encoding(context, allow_gzip=not is_json)
    body = SpooledBody(context)
    await stream_request_body(context, body.write_chunks, is_json=is_json)
    if has_content_encoding:
        check_content_encoding(context, allow_gzip=body.prefix.startswith(GZIP_MAGIC))
    return body


def check_content_encoding(context: RequestContext, *, allow_gzip: bool) -> None:
    """Raise 415 for a Content-Encoding other than gzip, and 422 for gzip unless `allow_gzip` is true."""
    if b"content-encoding" not in context.headers:
        return
    header = context.get_list_header(b"content-encoding")
    match [coding for coding in split_list_header(header) if coding != "identity"]:
        case []:
            pass
        case ["gzip" | "x-gzip"]:
            if not allow_gzip:
                detail = (
                    "Only a file may be compressed, and only with gzip. Send this request without Content-Encoding."
                )
                raise InvalidInputError(ErrorCode.CONTENT_ENCODING, detail)
        case _:
            detail = f"Content-Encoding {quote_value(header)} is not supported. Send a gzipped file, or no compression."
            raise UnsupportedMediaTypeError(ErrorCode.CONTENT_ENCODING, detail)


def _parse_media_type(content_type: bytes) -> bytes:
    return content_type.partition(b";")[0].strip().lower()


def _add_charset_option(raw_options: Mapping[str, Any], content_type: bytes) -> Mapping[str, Any]:
    """Return `raw_options` with the charset of `content_type` as the default of the option `encoding`."""
    if charset := parse_charset(content_type):
        return {"encoding": charset, **raw_options}
    return raw_options


async def _receive_form(context: RequestContext, content_type: bytes) -> RequestPayload:
    check_content_encoding(context, allow_gzip=False)
    file_body = SpooledBody(context)
    try:
        form = MultipartForm(content_type, file_body)
        await stream_request_body(context, form.write_chunks, is_json=False)
        form_pairs = form.decode_options()
    except FormParserError, UnicodeDecodeError:
        raise _build_bad_form_error() from None
    if not form.is_complete:
        raise _build_bad_form_error()
    if FILE_NAME_PATTERN.fullmatch(file_body.prefix):
        detail = "The field file contains a file's name, not its content. With curl: -F file=@name"
        raise InvalidInputError(ErrorCode.NO_TABLE, detail)
    query_pairs = parse_query_pairs(context.scope["query_string"])
    raw_options = group_options(query_pairs + form_pairs)
    return RequestPayload(file_body.content, _add_charset_option(raw_options, form.file_content_type))


def _build_bad_form_error() -> BadRequestError:
    detail = "The multipart form is truncated, malformed or not UTF-8. Let your HTTP client encode it."
    return BadRequestError(ErrorCode.BAD_FORM, detail)
