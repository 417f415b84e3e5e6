"""Receives a request body within its size and time limits. A large body is written to disk, off the event loop."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from starlette.requests import ClientDisconnect

from logitd import limits
from logitd.api.context import RequestContext
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError, RequestTimeoutError
from logitd.tables.json_text import build_json_too_large_error

MIN_BYTES_PER_SECOND = 8192
WRITE_BUFFER_BYTES = 2 * limits.MB
SPOOLED_PREFIX_BYTES = limits.MAX_INLINE_BYTES // 4


class SpooledBody:
    """A body that stays in memory up to MAX_INLINE_BYTES, and then moves to the request's temporary directory."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self.size = 0
        self.prefix = b""  # the whole body if `path` is None, and else enough of it to detect its format
        self.path: Path | None = None

    def write_chunks(self, chunks: list[bytes]) -> None:
        self.size += sum(map(len, chunks))
        if self.size <= limits.MAX_INLINE_BYTES:
            self.prefix += b"".join(chunks)
            return
        if self.path is None:
            self.path = self._context.ensure_temp_directory() / "upload"
            chunks = [self.prefix, *chunks]
            self.prefix = b"".join(chunks)[:SPOOLED_PREFIX_BYTES]
        with self.path.open("ab") as file:
            file.writelines(chunks)

    @property
    def content(self) -> bytes | Path:
        return self.path or self.prefix


async def stream_request_body(
    context: RequestContext, write_chunks: Callable[[list[bytes]], None], *, is_json: bool
) -> None:
    """Pass the body to `write_chunks`, which runs in a thread if the body is large. `is_json` lowers the size limit."""
    service = context.service
    timeout_seconds = service.settings.upload_timeout_s
    max_bytes = service.settings.max_upload_mb * limits.MB
    if is_json and max_bytes > limits.MAX_JSON_BYTES:
        max_bytes = limits.MAX_JSON_BYTES
    if int(context.headers.get(b"content-length", 0)) > max_bytes:
        raise _build_too_large_error(max_bytes, is_json=is_json)

    start_time = time.monotonic()
    deadline = start_time + timeout_seconds
    chunks: list[bytes] = []
    received_bytes = 0
    written_bytes = 0
    pending_write: asyncio.Future[None] | None = None  # runs while the next buffer is received
    try:
        while True:
            message = await service.upload_monitor.receive_message(context.receive, deadline)
            if message is None:
                raise _build_timeout_error(timeout_seconds)
            if message["type"] != "http.request":
                raise ClientDisconnect
            chunk = message.get("body", b"")
            chunks.append(chunk)
            received_bytes += len(chunk)
            if received_bytes > max_bytes:
                raise _build_too_large_error(max_bytes, is_json=is_json)
            if not message.get("more_body"):
                break
            if received_bytes - written_bytes > WRITE_BUFFER_BYTES:
                if pending_write:
                    await pending_write
                pending_write = asyncio.get_running_loop().run_in_executor(None, write_chunks, chunks)
                chunks = []
                written_bytes = received_bytes
            # An upload times out if it stalls, or if it falls behind the minimum rate.
            time_at_min_rate = start_time + received_bytes / MIN_BYTES_PER_SECOND
            deadline = min(time.monotonic(), time_at_min_rate) + timeout_seconds
    finally:
        if pending_write:  # it must not outlive the request's temporary directory
            await pending_write

    if received_bytes > limits.MAX_INLINE_BYTES:
        await asyncio.to_thread(write_chunks, chunks)
    else:
        write_chunks(chunks)


def _build_too_large_error(max_bytes: float, *, is_json: bool) -> LimitExceededError:
    if is_json and max_bytes == limits.MAX_JSON_BYTES:
        return build_json_too_large_error()
    detail = f"The body exceeds {max_bytes / limits.MB:g} MB (LOGITD_MAX_UPLOAD_MB). Compress it, or use a source."
    return LimitExceededError(ErrorCode.BODY_TOO_LARGE, detail)


def _build_timeout_error(timeout_seconds: float) -> RequestTimeoutError:
    detail = (
        f"The upload timed out: no data for {timeout_seconds:g} s (LOGITD_UPLOAD_TIMEOUT_S), "
        f"or was slower than {MIN_BYTES_PER_SECOND // 1024} KB/s. Send the request again."
    )
    return RequestTimeoutError(ErrorCode.UPLOAD_TOO_SLOW, detail)
