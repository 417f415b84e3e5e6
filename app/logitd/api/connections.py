"""Limits on a connection that no ASGI application can enforce: the size of headers, and timeouts outside a request."""

import asyncio
import time
from functools import cache

from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from logitd import limits
from logitd.api.error_responses import build_error_response
from logitd.codes import ErrorCode
from logitd.errors import HeadersTooLargeError
from logitd.settings import Settings

CHECKS_PER_TIMEOUT = 10
MAX_PIPELINED_REQUESTS = 1000


class ResponseTransport:
    """Sends the headers of each response with the start of its body, which saves a system call."""

    __slots__ = ("_pending_headers", "_transport", "cycle")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pending_headers = b""
        self.cycle: RequestResponseCycle | None = None  # until its headers are written

    def write(self, data: bytes) -> None:
        if self._pending_headers:
            self._transport.writelines((self._pending_headers, data))
            self._pending_headers = b""
        elif self.cycle and self.cycle.response_started:  # not for 100 Continue
            self._pending_headers = data
            self.cycle = None
        else:
            self._transport.write(data)

    def flush_headers(self) -> None:
        if self._pending_headers:
            self.write(b"")

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self.flush_headers()
        self._transport.close()


class LimitedHttpProtocol(HttpToolsProtocol):
    """Rejects oversized headers, and aborts a connection whose client blocks it for LOGITD_UPLOAD_TIMEOUT_S.

    uvicorn has only the keep-alive timeout, from the end of a response to the next byte. One periodic timer for each
    connection enforces that and the others, so that a request costs no timer.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._remaining_header_bytes = limits.MAX_HEADER_BYTES
        self._body_bytes = 0  # received for the latest request
        self._response_transport = ResponseTransport(transport)
        self._is_discarding_input = False
        self._is_idle = False  # no byte has arrived since the last response
        self._running_cycle = self.cycle
        self._stall_state: object = None
        self._stall_start_time = 0.0
        self._check_for_stall()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stall_timer.cancel()
        self.cycle = self._running_cycle  # uvicorn would notify the last pipelined request, which has not started
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`, but never more than MAX_HEADER_BYTES without a body byte. That also limits trailers."""
        if self._is_discarding_input:
            return
        if len(self.pipeline) > MAX_PIPELINED_REQUESTS:  # uvicorn resumes reading after each response
            self.transport.abort()
            return
        self._is_idle = False
        while len(data) > self._remaining_header_bytes:
            allowed_data = memoryview(data)[: max(self._remaining_header_bytes, self._count_pending_body_bytes())]
            data = memoryview(data)[len(allowed_data) :]
            self._remaining_header_bytes = 0
            super().data_received(allowed_data)
            if self.transport.is_closing():
                return
            if not self._remaining_header_bytes:
                self._reject_headers()
                return
        self._remaining_header_bytes -= len(data)
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._remaining_header_bytes = limits.MAX_HEADER_BYTES
        self._body_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._remaining_header_bytes = limits.MAX_HEADER_BYTES
        self._body_bytes += len(body)
        # uvicorn appends to a bytearray and converts that to bytes. Appending to empty bytes saves both copies.
        if not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]
        elif type(self.cycle.body) is not bytearray:
            self.cycle.body = bytearray(self.cycle.body)
        super().on_body(body)

    def _count_pending_body_bytes(self) -> int:
        """Return how many of the next bytes belong to a body, according to its Content-Length."""
        if not self._body_bytes or not self.cycle.more_body:
            return 0
        headers = dict(self.cycle.scope["headers"])
        return 0 if b"transfer-encoding" in headers else int(headers[b"content-length"]) - self._body_bytes

    def on_response_complete(self) -> None:
        self._response_transport.flush_headers()  # a response to HEAD has no body
        if self.pipeline:
            super().on_response_complete()
            return
        self.server_state.total_requests += 1
        self._is_idle = True
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._stall_state = None
        super().resume_writing()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._running_cycle = cycle
        self._response_transport.cycle = cycle
        cycle.transport = self._response_transport  # type: ignore[assignment]
        super()._start_asgi_task(cycle, app)

    def _reject_headers(self) -> None:
        """Respond with 431, and discard further input. Closing with unread input would reset the connection."""
        if self._has_open_request():  # a 431 would be taken for the response to that request
            self.transport.abort()
            return
        detail = (
            f"The request line and headers exceed {limits.MAX_HEADER_BYTES // 1024} KB. "
            "Send long options in a form or in JSON."
        )
        response = build_error_response(HeadersTooLargeError(ErrorCode.HEADERS_TOO_LARGE, detail), path="")
        header_lines = [b"%s: %s\r\n" % header for header in response.raw_headers]
        self.transport.writelines([STATUS_LINE[response.status_code], *header_lines, b"\r\n", response.body])
        self.transport.write_eof()
        self._is_discarding_input = True

    def _has_open_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _get_stall_state(self) -> object:
        """Return None unless the client blocks the connection, and else a value that changes when it makes progress.

        A partial header, or the rest of a body that was already answered, does not count as progress.
        """
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes or not self._has_open_request():
            return self.cycle, self._is_idle, unsent_bytes
        return None

    def _check_for_stall(self) -> None:
        timeout_seconds = _get_timeout_seconds()
        interval_seconds = min(timeout_seconds, max(self.timeout_keep_alive, 1)) / CHECKS_PER_TIMEOUT
        self._stall_timer = self.loop.call_later(interval_seconds, self._check_for_stall)
        if self._is_idle and not self.transport.get_write_buffer_size():
            timeout_seconds = self.timeout_keep_alive
        stall_state = self._get_stall_state()
        if stall_state is None or stall_state != self._stall_state:
            self._stall_state = stall_state
            self._stall_start_time = time.monotonic()
        elif time.monotonic() - self._stall_start_time >= timeout_seconds:
            self.transport.abort()  # close() would wait until the client has read everything


@cache
def _get_timeout_seconds() -> float:
    return Settings().upload_timeout_s
