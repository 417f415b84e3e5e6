"""The routes that list, describe, promote, delete, plot and export models."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Response

from logitd.api import openapi
from logitd.api.context import Context
from logitd.api.http_responses import BINARY_MEDIA_TYPE, JSON_MEDIA_TYPE, build_model_response, build_response
from logitd.api.openapi import Reference
from logitd.api.query import ExportQuery, ListQuery, OptionsRoute, PlotQuery, ThresholdsQuery
from logitd.api.uploads import receive_table
from logitd.jobs.tasks import EffectTask, ExportTask, PlotPointsTask, PlotTask
from logitd.model.effect_responses import EffectResponse
from logitd.model.responses import ModelListResponse, ModelResponse
from logitd.model.scoring_responses import ThresholdsResponse
from logitd.model.thresholds import describe_thresholds
from logitd.options import EXPORT_SUFFIXES, PlotKind, PlotOptions

router = APIRouter(prefix="/models", tags=["Models"], route_class=OptionsRoute)

SVG_MEDIA_TYPE = "image/svg+xml"
# A plot or a report contains column names from a table, so a browser must not run scripts in it.
NO_SCRIPT_HEADERS = {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}
EXPORT_MEDIA_TYPES = {
    "json": JSON_MEDIA_TYPE,
    "sql": "application/sql",
    "onnx": BINARY_MEDIA_TYPE,
    "csv": "text/csv",
    "markdown": "text/markdown",
    "html": "text/html",
    "scorecard": "application/json",
}

EffectName = Annotated[str, Path(description="A feature, or a pair as a:b.", examples=["hours"])]


@router.get("", operation_id="list_models_models_get", response_model_exclude_unset=True)
async def list_models(context: Context, options: ListQuery) -> ModelListResponse:
    """Lists models, newest first."""
    store = context.service.store
    return await asyncio.to_thread(store.list_models, name=options.name, limit=options.limit, cursor=options.cursor)


@router.get("/{model}", operation_id="show_models__model__get", response_model=ModelResponse)
async def get_model(context: Context, reference: Reference) -> Response:
    """Describes a model, or the job that creates it."""
    description = await asyncio.to_thread(context.service.store.describe_reference, reference)
    return await build_model_response(description)


@router.delete("/{model}", operation_id="delete_models__model__delete", status_code=204)
async def delete_model(context: Context, reference: Reference) -> Response:
    """Deletes a model, or cancels its job."""
    await asyncio.to_thread(context.service.store.delete_reference, reference)
    return Response(status_code=204)


@router.post("/{model}/promote", operation_id="promote_models__model__promote_post", response_model=ModelResponse)
async def promote_model(context: Context, reference: Reference) -> Response:
    """Makes a version live. To roll back, promote an earlier version."""
    store = context.service.store
    model = await asyncio.to_thread(store.load_model, reference)
    await asyncio.to_thread(store.models.promote_model, model)
    description = await asyncio.to_thread(store.describe_reference, model.id)
    return await build_model_response(description)


@router.get("/{model}/thresholds", operation_id="get_thresholds")
async def get_thresholds(context: Context, reference: Reference, options: ThresholdsQuery) -> ThresholdsResponse:
    """Lists thresholds with their validated precision, recall and cost, and the cheapest as `best`."""
    model = await asyncio.to_thread(context.service.store.load_model, reference)
    return describe_thresholds(model, options)


@router.get("/{model}/effects/{name:path}", operation_id="get_effect", response_model=EffectResponse)
async def get_effect(context: Context, reference: Reference, name: EffectName) -> Response:
    """Returns the curve of an effect, with its 95% band and the training distribution."""
    body = await context.run_task(EffectTask(reference=reference, name=name))
    return build_response(body, JSON_MEDIA_TYPE)


@router.get(
    "/{model}/plots/{plot}.svg",
    operation_id="draw_models__model__plots__plot__svg_get",
    response_class=Response,
    responses=openapi.describe_media_types([SVG_MEDIA_TYPE]),
    openapi_extra=openapi.describe_query(PlotOptions, names={"x", "y"}),
)
async def render_plot(context: Context, reference: Reference, plot: PlotKind, options: PlotQuery) -> Response:
    """Renders a plot."""
    svg = await context.run_task(PlotTask(reference=reference, kind=plot, options=options))
    return build_response(svg, SVG_MEDIA_TYPE, NO_SCRIPT_HEADERS)


@router.post(
    "/{model}/plots/boundary.svg",
    operation_id="draw_with_points_models__model__plots_boundary_svg_post",
    response_class=Response,
    responses=openapi.describe_media_types([SVG_MEDIA_TYPE]),
    openapi_extra=openapi.describe_table_request(PlotOptions, openapi.LABELED_EXAMPLE),
)
async def render_boundary_with_points(context: Context, reference: Reference) -> Response:
    """Renders the decision boundary with the points of a labeled table."""
    payload = await receive_table(context)
    svg = await context.run_task(PlotPointsTask(reference=reference, payload=payload))
    return build_response(svg, SVG_MEDIA_TYPE, NO_SCRIPT_HEADERS)


@router.get(
    "/{model}/export",
    operation_id="export_models__model__export_get",
    response_class=Response,
    responses=openapi.describe_media_types(EXPORT_MEDIA_TYPES.values()),
)
async def export_model(context: Context, reference: Reference, options: ExportQuery) -> Response:
    """Exports a model as JSON, as one SQL SELECT or as ONNX, its coefficients as CSV or Markdown, or its report."""
    task = ExportTask(reference=reference, options=options, temp_directory=context.ensure_temp_directory())
    result = await context.run_task(task)
    file_name = f"{result.model_display_name}.{EXPORT_SUFFIXES[options.format]}"
    headers = {"content-disposition": f'attachment; filename="{file_name}"'}
    if options.format == "html":
        headers |= NO_SCRIPT_HEADERS
    return build_response(result.body, EXPORT_MEDIA_TYPES[options.format], headers)
