"""Converts exceptions to HTTP responses."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from logitd import logs
from logitd.api.context import CONTEXT_SCOPE_KEY
from logitd.api.http_responses import JSON_MEDIA_TYPE
from logitd.codes import ErrorCode
from logitd.errors import (
    BadRequestError,
    InvalidInputError,
    LogitdError,
    NotFoundError,
    ServiceUnavailableError,
    build_storage_error,
    parse_problem_details,
    quote_value,
)

HEADERS_BY_STATUS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    415: {"accept-encoding": "gzip"},
    429: {"retry-after": "5"},
    431: {"connection": "close"},
}


def build_error_response(error: LogitdError, path: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return `error` as problem details, or in the format of the Open Inference Protocol if `path` is under /v2."""
    headers = headers or HEADERS_BY_STATUS.get(error.status)
    if path == "/v2" or path.startswith("/v2/"):
        return Response(orjson.dumps({"error": error.detail}), error.status, headers, JSON_MEDIA_TYPE)
    return Response(orjson.dumps(error.to_problem_details()), error.status, headers, "application/problem+json")


def convert_exception(exception: BaseException) -> LogitdError:
    """Return the error to report for `exception`. An unexpected exception is logged."""
    match exception:
        case LogitdError():
            return exception
        case asyncio.CancelledError():
            return ServiceUnavailableError(ErrorCode.SHUTTING_DOWN, "The server is stopping. Send the request again.")
        case ClientDisconnect():
            detail = "The client disconnected before the response started. Send the request again."
            return BadRequestError(ErrorCode.ABANDONED, detail)
        case OSError():
            return build_storage_error(exception)
        case _:
            return logs.log_unexpected_error(exception)


async def _handle_routing_error(request: Request, exception: HTTPException) -> Response:
    path = request.scope[CONTEXT_SCOPE_KEY].route_path
    if exception.status_code == HTTPStatus.NOT_FOUND:
        raise _build_unknown_route_error(path)
    problem = {
        "status": exception.status_code,
        "code": HTTPStatus(exception.status_code).name.lower(),
        "detail": f"{request.method} {quote_value(path)} is not supported. /docs lists the routes.",
    }
    headers = exception.headers
    if allowed_methods := _list_allowed_methods(request.app, path):  # the router lists those of one route only
        headers = {"allow": ", ".join(allowed_methods)}
    return build_error_response(parse_problem_details(problem), path, headers)


def _list_allowed_methods(app: FastAPI, path: str) -> list[str]:
    methods: set[str] = set()
    for route in iter_route_contexts(app.routes):
        if route.methods and route.path_regex.match(path):
            methods |= route.methods
    if "GET" in methods:
        methods.add("HEAD")
    return sorted(methods)


async def _handle_validation_error(request: Request, exception: RequestValidationError) -> Response:
    """An invalid path parameter, such as an unknown plot, gives 404. An invalid query gives 422."""
    failures = exception.errors()
    if any(failure["loc"][0] == "path" for failure in failures):
        raise _build_unknown_route_error(request.scope[CONTEXT_SCOPE_KEY].route_path)
    # query.validate_options reports the error code as the type of the failure.
    raise InvalidInputError(ErrorCode(failures[0]["type"]), failures[0]["msg"])


async def _reraise_exception(request: Request, exception: Exception) -> Response:
    """Leave the response to RequestMiddleware. Starlette would send a plain-text 500."""
    raise exception


def _build_unknown_route_error(path: str) -> NotFoundError:
    return NotFoundError(ErrorCode.UNKNOWN_ROUTE, f"There is no route {quote_value(path)}. /docs lists the routes.")


EXCEPTION_HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Coroutine[Any, Any, Response]]] = {
    HTTPException: _handle_routing_error,
    RequestValidationError: _handle_validation_error,
    Exception: _reraise_exception,
}
