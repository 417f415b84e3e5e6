"""The state that routes use: the components of the service, and the context of one request."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request
from starlette._utils import get_route_path
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from logitd.api.metrics import Metrics
from logitd.api.scorer_cache import ScorerCache
from logitd.api.upload_timeouts import UploadTimeoutMonitor
from logitd.jobs.pool import WorkerPool
from logitd.jobs.supervisor import Supervisor
from logitd.jobs.tasks import Task
from logitd.settings import Settings
from logitd.store.store import Store

CONTEXT_SCOPE_KEY = "logitd.context"


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings.model_copy()
        self.settings.models_dir = settings.models_dir.absolute()  # workers may have another current directory
        self.store = Store(self.settings.models_dir)
        self.pool = WorkerPool(self.settings)
        self.supervisor = Supervisor(self.settings, self.store, self.pool)
        self.scorer_cache = ScorerCache(self.store)
        self.upload_monitor = UploadTimeoutMonitor()
        self.metrics = Metrics(self.store)


class RequestContext:
    """One request. RequestMiddleware removes its `temp_directory` after the response is sent."""

    __slots__ = ("headers", "receive", "route_path", "scope", "service", "temp_directory")

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service = service
        self.scope = scope
        self.receive = receive
        self.route_path = get_route_path(scope)  # without the root path, exactly as the router matches it
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.temp_directory: Path | None = None

    def ensure_temp_directory(self) -> Path:
        """Return the temporary directory of this request, creating it on first use."""
        if self.temp_directory is None:
            self.temp_directory = self.service.supervisor.lease.create_temp_directory()
        return self.temp_directory

    def get_header(self, lowercase_name: bytes) -> str:
        """Return the value of a header, or an empty string if it is absent."""
        return self.headers.get(lowercase_name, b"").decode("latin-1")

    def get_list_header(self, lowercase_name: bytes) -> str:
        """Return the values of all lines of a list-valued header, joined with commas."""
        values = [value for name, value in self.scope["headers"] if name == lowercase_name]
        return b",".join(values).decode("latin-1")

    async def run_task[Result](self, task: Task[Result]) -> Result:
        """Run `task` in a worker. If the client disconnects first, kill the worker and raise ClientDisconnect.

        This discards whatever remains of the request body.
        """
        execution = asyncio.create_task(self.service.pool.run_task(task))
        disconnection = asyncio.create_task(self._wait_for_disconnect())
        try:
            await asyncio.wait([execution, disconnection], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnection.cancel()
            execution.cancel()
            await asyncio.gather(execution, disconnection, return_exceptions=True)
        if execution.cancelled():
            raise ClientDisconnect
        return execution.result()

    async def _wait_for_disconnect(self) -> None:
        while True:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                return


async def get_request_context(request: Request) -> RequestContext:
    context: RequestContext = request.scope[CONTEXT_SCOPE_KEY]
    return context


Context = Annotated[RequestContext, Depends(get_request_context)]
