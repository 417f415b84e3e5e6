"""Restricts every `source` to the directories and S3 prefixes in LOGITD_DATA_ROOTS."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from logitd.codes import ErrorCode
from logitd.errors import ForbiddenError, quote_value

S3_PREFIX = "s3://"


def resolve_source_path(source: str, data_roots: Sequence[str]) -> str:
    """Return `source` as an absolute path or URL under `data_roots`. A relative path starts at the first root."""
    is_relative = not _is_url(source) and not source.startswith("/")
    if data_roots and is_relative:
        first_root = data_roots[0] if _is_url(data_roots[0]) else os.path.abspath(data_roots[0])
        source = os.path.join(first_root, source)
    check_inside_roots(source, source, data_roots)
    return source


def check_inside_roots(path: str, source: str, data_roots: Sequence[str]) -> None:
    """Raise `source_forbidden` unless `path` is under `data_roots`. The error names `source`, and not `path`."""
    if is_inside_roots(path, data_roots):
        return
    cause = "resolves outside LOGITD_DATA_ROOTS" if data_roots else "cannot be read while LOGITD_DATA_ROOTS is not set"
    raise ForbiddenError(
        ErrorCode.SOURCE_FORBIDDEN,
        f"The source {quote_value(source)} {cause}. Put it under a data root, or upload the table.",
    )


def is_inside_roots(path: str, data_roots: Sequence[str]) -> bool:
    if ".." in re.split(r"[/\\]", path) or "\0" in path:
        return False
    if _is_url(path):
        if "::" in path:  # fsspec chains URLs with "::"
            return False
        prefixes = (root.rstrip("/") + "/" for root in data_roots if root.startswith(S3_PREFIX))
        return any((path + "/").startswith(prefix) for prefix in prefixes)
    real_path = Path(os.path.realpath(path))
    return any(real_path.is_relative_to(os.path.realpath(root)) for root in data_roots if not _is_url(root))


def _is_url(path: str) -> bool:
    return "://" in path
