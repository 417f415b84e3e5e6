"""What the readers report about a file, in `input` and in warnings. This module must not import polars."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from logitd.codes import WarningCode
from logitd.errors import quote_value
from logitd.record import ModelWarning

MAX_REPORTED_LINES = 50
MAX_REPORTED_LINE_LENGTH = 200


def is_unicode_encoding(encoding: str) -> bool:
    """Return whether `encoding` is a form of UTF. The bytes identify those; any other can only be guessed."""
    return codecs.lookup(encoding).name.startswith("utf")


def excerpt_lines(lines: Sequence[str]) -> list[str]:
    return [line.strip()[:MAX_REPORTED_LINE_LENGTH] for line in lines[:MAX_REPORTED_LINES]]


def join_cells(cells: Iterable[str]) -> str:
    """Return the non-blank `cells` of a skipped row as one line."""
    return " ".join(filter(None, map(str.strip, cells)))


def merge_detected_formats(detected_formats: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the format of the first partition, with what the reader found only in later batches or files."""
    merged = dict(detected_formats[0])
    footer_lines: dict[str, None] = {}  # an ordered set
    for detected_format in detected_formats:
        footer_lines |= dict.fromkeys(detected_format.get("skipped_footer", ()))
        for key in detected_format.keys() & {"skipped_total", "skipped_headers"}:
            merged[key] = detected_format[key]
        if "encoding_example" in detected_format and "encoding_example" not in merged:
            merged |= {key: detected_format[key] for key in ("encoding", "encoding_example")}
    if footer_lines:
        merged["skipped_footer"] = excerpt_lines(list(footer_lines))
    return merged


def list_skipped_rows(detected_format: Mapping[str, Any]) -> list[str]:
    """Return the rows below the header that were skipped because they are not data."""
    return [*detected_format.get("skipped_below_header", ()), *detected_format.get("skipped_footer", ())]


def find_encoding_warnings(detected_format: Mapping[str, Any]) -> list[ModelWarning]:
    if "encoding_example" not in detected_format:
        return []
    message = (
        f"The file is not UTF-8. Its encoding was guessed to be {detected_format['encoding']}, which gives "
        f"{quote_value(detected_format['encoding_example'])}. If that is wrong, set encoding or save the file as UTF-8."
    )
    return [ModelWarning(code=WarningCode.ENCODING_GUESSED, message=message)]
