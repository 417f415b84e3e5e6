"""Builds successful HTTP responses."""

import asyncio
from pathlib import Path

from fastapi import Response
from fastapi.responses import FileResponse

from logitd import limits
from logitd.model.responses import ModelResponse, serialize_model_response

JSON_MEDIA_TYPE = "application/json"
BINARY_MEDIA_TYPE = "application/octet-stream"


class RawJsonResponse(Response):
    """Serialized JSON with status 200. It skips Starlette's header logic, which takes 5% of a prediction's time."""

    status_code = 200
    background = None

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]


class LargeFileResponse(FileResponse):
    chunk_size = limits.MB


def build_response(
    body: bytes | Path, media_type: str = JSON_MEDIA_TYPE, headers: dict[str, str] | None = None
) -> Response:
    """Return a response with status 200. If `body` is a path, the file is streamed."""
    if isinstance(body, bytes):
        return Response(body, headers=headers, media_type=media_type)
    return LargeFileResponse(body, headers=headers, media_type=media_type)


async def build_model_response(
    description: ModelResponse, *, status_code: int = 200, headers: dict[str, str] | None = None
) -> Response:
    """Serialize `description` in a thread. FastAPI would serialize millions of coefficients on the event loop."""
    body = await asyncio.to_thread(serialize_model_response, description)
    return Response(body, status_code, headers, JSON_MEDIA_TYPE)
