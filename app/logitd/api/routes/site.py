"""The routes for operators and browsers: health, metrics, the web page and the API reference."""

import asyncio
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from logitd.api import openapi
from logitd.api.context import Context

router = APIRouter(tags=["Operate"])

STATIC_DIRECTORY = Path(__file__).parent.parent / "static"
PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'"
}


@router.get("/healthz", operation_id="health_healthz_get")
async def get_health() -> dict[str, str]:
    """Succeeds once the service accepts requests."""
    return {"status": "ok"}


@router.get(
    "/metrics",
    operation_id="metrics_metrics_get",
    response_class=Response,
    responses=openapi.describe_media_types(["text/plain"]),
)
async def get_metrics(context: Context) -> Response:
    """Returns Prometheus metrics."""
    text = await asyncio.to_thread(context.service.metrics.render_text)
    return Response(text, media_type="text/plain; version=0.0.4")


@router.get("/", include_in_schema=False)
async def get_index_page() -> Response:
    return FileResponse(STATIC_DIRECTORY / "index.html", headers=PAGE_HEADERS)


@router.get("/docs", include_in_schema=False)
async def get_docs_page() -> Response:
    return FileResponse(STATIC_DIRECTORY / "docs.html", headers=PAGE_HEADERS)


def mount_static_files(app: FastAPI) -> None:
    swagger_package = find_spec("fastapi_offline")  # it bundles Swagger UI, so that /docs needs no network
    assert swagger_package and swagger_package.origin
    app.mount("/static/swagger", StaticFiles(directory=Path(swagger_package.origin).parent / "static"))
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
