"""Assembles the ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp

from logitd import __version__, logs
from logitd.api import openapi
from logitd.api.auth import Authorizer
from logitd.api.context import Service
from logitd.api.error_responses import EXCEPTION_HANDLERS
from logitd.api.middleware import RequestMiddleware
from logitd.api.process_state import configure_process
from logitd.api.routes import inference_protocol, models, scoring, site, training
from logitd.jobs.fork_server import FORK_SERVER
from logitd.settings import Settings

# Threads start on demand. Requests that wait for the directory lock must leave some for predictions.
MAX_THREADS = 512


def create_app(settings: Settings | None = None) -> ASGIApp:
    """Return the service as an ASGI application. It writes no file and changes no global state before its lifespan."""
    settings = settings or Settings()
    service = Service(settings)
    authorizer = Authorizer(api_key=settings.api_key, predict_key=settings.predict_key)

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        FORK_SERVER.start_process()
        logs.configure_logging()  # not restored, because the ASGI server still logs after the lifespan
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(MAX_THREADS))
        if settings.predict_key and not settings.api_key:
            authorizer.set_api_key(service.store.directory.ensure_api_key())
        with configure_process():
            await service.supervisor.start_jobs()
            monitor_task = asyncio.create_task(service.upload_monitor.cancel_stalled_uploads())
            try:
                await service.supervisor.pool.wait_for_kernels()
                yield
            finally:
                monitor_task.cancel()
                await service.supervisor.stop_jobs()

    api = FastAPI(
        title="logitd",
        summary="Logistic regression as a REST service.",
        version=__version__,
        lifespan=run_lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for OpenAPI: the middleware checks the key
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=EXCEPTION_HANDLERS,
    )
    api.include_router(inference_protocol.router, responses=openapi.PROTOCOL_ERROR_RESPONSES)
    for router in (training.router, scoring.router, models.router, site.router):
        api.include_router(router, responses=openapi.PROBLEM_RESPONSES)
    api.openapi = partial(openapi.build_openapi_document, api)  # type: ignore[method-assign]
    site.mount_static_files(api)
    return RequestMiddleware(api, service, authorizer)
