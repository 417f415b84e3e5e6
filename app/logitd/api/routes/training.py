"""The routes that create a model, and the preview of a training table."""

import asyncio
import re
from pathlib import Path
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from logitd import limits
from logitd.api import openapi
from logitd.api.context import Context, RequestContext
from logitd.api.http_responses import build_response
from logitd.api.job_requests import IDEMPOTENCY_KEY_HEADER, submit_job_request
from logitd.api.uploads import receive_export, receive_table
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, LimitExceededError
from logitd.jobs.payload import RequestPayload
from logitd.jobs.tasks import ExtractOptionsTask, PreviewTask, ValidateExportTask
from logitd.model.responses import ModelResponse, PreviewResponse
from logitd.options import NameOptions, PreviewOptions, TrainOptions, UpdateOptions
from logitd.sources.roots import resolve_source_path
from logitd.store.jobs import build_queue_full_error
from logitd.store.models import parse_model_name
from logitd.store.store import Store

router = APIRouter(tags=["Train"])

MAX_EXPORT_BYTES = 256 * limits.MB
THRESHOLD_DOCUMENT_PATTERN = re.compile(rb'\s*\{(?:\s*"(?:threshold|promote)"\s*:[^,:{}]{1,100},?){1,2}\}\s*')


class TrainingInput(NamedTuple):
    payload: RequestPayload
    raw_options: dict[str, Any]


class UpdateBase(NamedTuple):
    name: str | None
    model_id: str | None  # None means the update base of `name` at the time when the job starts


@router.post(
    "/train",
    operation_id="train_train_post",
    status_code=201,
    response_model=ModelResponse,
    responses=openapi.JOB_RESPONSES,
    openapi_extra=openapi.describe_job_request(TrainOptions, openapi.TRAIN_EXAMPLE),
)
async def train_model(context: Context) -> Response:
    """Fits a model to a table."""
    payload, raw_options = await _receive_training_input(context)
    options = TrainOptions.parse(raw_options)
    return await submit_job_request(
        context, payload, kind="train", raw_options=raw_options, promote=options.promote, name=options.name
    )


@router.post(
    "/models/{model}/update",
    operation_id="update_models__model__update_post",
    status_code=201,
    response_model=ModelResponse,
    responses=openapi.JOB_RESPONSES,
    openapi_extra=openapi.describe_job_request(UpdateOptions, openapi.LABELED_EXAMPLE),
)
async def update_model(context: Context, reference: openapi.Reference) -> Response:
    """Creates a new version from this model and more labeled rows, a new `threshold`, or both."""
    payload, raw_options = await _receive_training_input(context, is_update=True)
    options = UpdateOptions.parse(raw_options)
    base = await asyncio.to_thread(_resolve_update_base, context.service.store, reference)
    if options.promote is True and base.name is None:
        detail = "promote requires a model that has a name. Omit promote."
        raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
    has_table = isinstance(payload.body, Path) or payload.has_table()  # a large body is parsed only in a worker
    return await submit_job_request(
        context,
        payload,
        kind="update",
        raw_options=raw_options,
        promote=options.promote,
        name=base.name,
        base_model_id=base.model_id,
        is_threshold_only=not (has_table or options.source),
    )


@router.post(
    "/models",
    operation_id="import_model_models_post",
    status_code=201,
    response_model=ModelResponse,
    responses=openapi.JOB_RESPONSES,
    openapi_extra=openapi.describe_import_request(),
)
async def import_model(context: Context) -> Response:
    """Imports a `json` export, as the next version of its own name or of `name`."""
    payload = await receive_export(context)
    raw_options = dict(payload.raw_options)
    options = NameOptions.parse(raw_options)
    if payload.get_body_size() > MAX_EXPORT_BYTES:
        detail = f"The body exceeds {MAX_EXPORT_BYTES // limits.MB} MB, which no export does. Send an unchanged export."
        raise LimitExceededError(ErrorCode.BODY_TOO_LARGE, detail)
    exported_name = await context.run_task(ValidateExportTask(payload=payload))
    name = options.name or exported_name
    return await submit_job_request(
        context, payload, kind="import", raw_options=raw_options, promote=options.promote, name=name
    )


@router.post(
    "/preview",
    operation_id="preview_preview_post",
    response_model=PreviewResponse,
    openapi_extra=openapi.describe_table_request(PreviewOptions, openapi.LABELED_EXAMPLE),
)
async def preview_table(context: Context) -> Response:
    """Shows how the start of a table would be read, without training."""
    payload = await receive_table(context)
    return build_response(await context.run_task(PreviewTask(payload=payload)))


async def _receive_training_input(context: RequestContext, *, is_update: bool = False) -> TrainingInput:
    service = context.service
    # A full queue is reported before the upload. A retry with an idempotency key may not need a new job.
    is_queue_full = len(service.store.jobs.list_pending_ids()) >= service.settings.max_queue
    if is_queue_full and not context.get_header(IDEMPOTENCY_KEY_HEADER):
        raise build_queue_full_error()
    payload = await receive_table(context)
    if is_update and isinstance(payload.body, bytes) and THRESHOLD_DOCUMENT_PATTERN.fullmatch(payload.body):
        payload.is_json_document = True  # without a JSON Content-Type, as from curl -d, it resembles one JSON Lines row
    if payload.is_json_document and isinstance(payload.body, Path):
        raw_options = await context.run_task(ExtractOptionsTask(payload=payload))
    else:
        raw_options = payload.extract_table_options(is_update=is_update)
    source = raw_options.get("source")
    if isinstance(source, str):  # a source outside the data roots is rejected before a job is queued
        await asyncio.to_thread(resolve_source_path, source, service.settings.data_root_list)
    return TrainingInput(payload, raw_options)


def _resolve_update_base(store: Store, reference: str) -> UpdateBase:
    is_plain_name = parse_model_name(reference) == reference
    if is_plain_name and store.names.load_record(reference).update_base_id:
        return UpdateBase(name=reference, model_id=None)
    base_model = store.load_model(reference)
    return UpdateBase(name=base_model.name, model_id=base_model.id)
