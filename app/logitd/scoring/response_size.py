"""Limits the size of a scoring response: by an estimate before the rows are scored, and exactly as it is written."""

import io
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError
from logitd.scoring.scorer import Scorer
from logitd.settings import Settings

JSON_ROW_OVERHEAD_BYTES = len('{"label":,"probabilities":{},"imputed":[]},')
JSON_KEY_OVERHEAD_BYTES = len('"":')


def compute_max_response_bytes(settings: Settings, body_size: int) -> int:
    if settings.max_response_mb:
        return int(settings.max_response_mb * limits.MB)
    proportional_limit = max(body_size * limits.MAX_RESPONSE_RATIO, limits.MIN_RESPONSE_LIMIT_BYTES)
    return min(proportional_limit, limits.MAX_RESPONSE_BYTES)


def check_response_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise LimitExceededError(
            ErrorCode.RESPONSE_TOO_LARGE,
            f"The response would exceed {max_bytes // limits.MB:,} MB, the limit for this request. "
            "Send fewer rows at a time, request a binary format, omit explain, or set LOGITD_MAX_RESPONSE_MB.",
        )


def estimate_row_bytes(scorer: Scorer, output_format: str, *, explain: bool) -> int:
    """Return the size of one row's label, probabilities and contributions. Input columns and warnings add to it."""
    class_names = scorer.schema.class_names
    number_names = [*class_names, *scorer.explainer.effect_names] if explain else class_names
    number_bytes = limits.BINARY_NUMBER_BYTES if output_format == "parquet" else limits.TEXT_NUMBER_BYTES
    row_bytes = max(map(len, class_names)) + len(number_names) * number_bytes
    if output_format == "json":
        row_bytes += JSON_ROW_OVERHEAD_BYTES + sum(len(name) + JSON_KEY_OVERHEAD_BYTES for name in number_names)
    return row_bytes


@contextmanager
def open_output_file(path: Path, max_bytes: int | None = None) -> Iterator[IO[bytes]]:
    """Open `path` for at most `max_bytes`. A failed write raises its own error, not the one that polars wraps it in."""
    with path.open("wb") as file:
        checked_file = _CheckedFile(file, max_bytes)
        try:
            yield cast(IO[bytes], checked_file)
        finally:
            if checked_file.write_error:
                raise checked_file.write_error from None


class _CheckedFile(io.RawIOBase):
    """It has no file descriptor, so polars calls `write`."""

    def __init__(self, file: IO[bytes], max_bytes: int | None) -> None:
        self._file = file
        self._max_bytes = max_bytes
        self.write_error: OSError | LimitExceededError | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer, /) -> int:
        try:
            if self._max_bytes:
                check_response_size(self._file.tell() + memoryview(data).nbytes, self._max_bytes)
            return self._file.write(data)
        except (OSError, LimitExceededError) as error:
            self.write_error = error
            raise
