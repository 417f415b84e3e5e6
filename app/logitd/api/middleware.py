"""What surrounds every request: authorization, the request id, error responses, metrics, logs and cleanup.

This is plain ASGI. It calls the two scoring routes directly, because FastAPI's routing takes longer than a prediction.
"""

import asyncio
import itertools
import re
import secrets
import time
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from logitd import logs
from logitd.api.auth import Authorizer
from logitd.api.context import CONTEXT_SCOPE_KEY, RequestContext, Service
from logitd.api.error_responses import build_error_response, convert_exception
from logitd.api.routes.inference_protocol import format_reference, handle_infer
from logitd.api.routes.scoring import handle_predict
from logitd.store.disk import remove_path

REQUEST_ID_PATTERN = re.compile(rb"[\w.:-]{1,100}")
INFER_PATH_PATTERN = re.compile(r"/v2/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?/infer")
UNLOGGED_ROUTE_PREFIXES = ("/predict", "/healthz", "/metrics", "/v2")  # failures are still logged


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service, authorizer: Authorizer) -> None:
        self.app = app
        self.service = service
        self.authorizer = authorizer
        self._request_id_prefix = secrets.token_hex(6).encode()
        self._request_counter = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start_time = time.perf_counter()
        context = RequestContext(self.service, scope, receive)
        request_id = context.headers.get(b"x-request-id")
        if request_id is None or not REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = b"%s-%x" % (self._request_id_prefix, next(self._request_counter))
        status = 0  # until the response starts
        route = None
        error_code = None

        def send_with_request_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        try:
            self.authorizer.authorize_request(scope, context.route_path, context.headers)
            post_path = context.route_path if scope["method"] == "POST" else ""
            responder: ASGIApp
            if post_path == "/predict":
                route = "/predict"
                responder = await handle_predict(context)
            elif infer_match := INFER_PATH_PATTERN.fullmatch(post_path):
                route = "/v2/models/{model}/infer"
                responder = await handle_infer(context, format_reference(infer_match["model"], infer_match["version"]))
            else:
                scope[CONTEXT_SCOPE_KEY] = context
                responder = self.app
            await responder(scope, receive, send_with_request_id)
        except (Exception, asyncio.CancelledError) as exception:
            error = convert_exception(exception)
            error_code = error.code
            if not status:
                await build_error_response(error, context.route_path)(scope, receive, send_with_request_id)
            del error  # its traceback refers to this frame
        finally:
            scope.pop(CONTEXT_SCOPE_KEY, None)  # this cycle would retain the request until the next collection
            route = route or _get_route_template(scope)
            seconds = time.perf_counter() - start_time
            self.service.metrics.record_request(route, status, seconds)
            if status >= 400 or not route.startswith(UNLOGGED_ROUTE_PREFIXES):
                logs.log_event(
                    "request",
                    request_id=request_id.decode(),
                    method=scope["method"],
                    route=route,
                    status=status,
                    code=error_code,
                    seconds=round(seconds, 4),
                )
            if context.temp_directory:
                await asyncio.to_thread(remove_path, context.temp_directory)


def _get_route_template(scope: Scope) -> str:
    """Return the path of the route that FastAPI matched, such as /models/{model}."""
    return str(getattr(scope.get("route"), "path", "(other)"))
