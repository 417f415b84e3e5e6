"""Turns a request into a job, according to its Prefer and Idempotency-Key headers."""

import asyncio
import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import orjson
from fastapi import Response

from logitd.api.context import RequestContext
from logitd.api.headers import parse_wait_timeout
from logitd.api.http_responses import build_model_response
from logitd.jobs.payload import RequestPayload
from logitd.store.job_records import Job, JobKind
from logitd.store.models import generate_model_id

IDEMPOTENCY_KEY_HEADER = b"idempotency-key"


async def submit_job_request(
    context: RequestContext,
    payload: RequestPayload,
    *,
    kind: JobKind,
    raw_options: dict[str, Any],
    promote: Literal["auto"] | bool,
    name: str | None,
    base_model_id: str | None = None,
    is_threshold_only: bool = False,
) -> Response:
    """Queue a job. Respond with 201 and its model, or with 202 and the job if the client's timeout expires first."""
    store = context.service.store
    supervisor = context.service.supervisor
    timeout_seconds = parse_wait_timeout(context.get_list_header(b"prefer"))
    is_async = timeout_seconds == 0
    job = Job(
        id=generate_model_id(),
        kind=kind,
        created_at=datetime.now(UTC),
        name=name,
        base_model_id=base_model_id,
        options=raw_options,
        promote=promote,
        is_json_document=payload.is_json_document,
        owner_token=supervisor.lease.token,
        is_durable=is_async,
        idempotency_key=context.get_header(IDEMPOTENCY_KEY_HEADER) or None,
        is_threshold_only=is_threshold_only,
    )
    table_path = await asyncio.to_thread(_ensure_table_file, context, payload)
    fingerprint = await asyncio.to_thread(_compute_fingerprint, job, table_path) if job.idempotency_key else ""
    queued = await supervisor.submit_job(job, table_path, fingerprint=fingerprint)

    if is_async and isinstance(queued, Job):
        description = store.describe_job(queued)
    else:
        await supervisor.wait_for_job(queued.id, timeout_seconds)
        description = await asyncio.to_thread(store.describe_reference, queued.id)
    status_code = 201 if description.status == "ready" else 202
    root_path = context.scope.get("root_path", "")
    headers = {"location": f"{root_path}/models/{queued.id}"}
    return await build_model_response(description, status_code=status_code, headers=headers)


def _ensure_table_file(context: RequestContext, payload: RequestPayload) -> Path:
    if isinstance(payload.body, Path):
        return payload.body
    table_path = context.ensure_temp_directory() / "upload"
    table_path.write_bytes(payload.body)
    return table_path


def _compute_fingerprint(job: Job, table_path: Path) -> str:
    """Return a digest of the request. Idempotency records store it, so its inputs must not change."""
    parameters = orjson.dumps([job.kind, job.name, job.base_model_id, job.options], option=orjson.OPT_SORT_KEYS)
    with table_path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(parameters)).hexdigest()
