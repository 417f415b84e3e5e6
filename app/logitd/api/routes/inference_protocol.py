"""The Open Inference Protocol, under /v2."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from logitd import __version__, limits
from logitd.api import openapi
from logitd.api.context import Context, RequestContext
from logitd.api.http_responses import BINARY_MEDIA_TYPE, RawJsonResponse, build_response
from logitd.api.uploads import check_content_encoding, receive_body
from logitd.codes import ErrorCode
from logitd.errors import BadRequestError, LimitExceededError
from logitd.jobs.payload import RequestPayload
from logitd.jobs.tasks import InferResult, InferTask
from logitd.schema.features import TableSchema
from logitd.scoring.scorer import Scorer
from logitd.scoring.tensors import TensorRequest, TensorResponse, get_label_datatype

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

JSON_SIZE_HEADER = "inference-header-content-length"
MAX_JSON_SIZE_DIGITS = 8
MAX_INLINE_TENSOR_CELLS = 4 * limits.MAX_INLINE_CELLS  # tensor cells are much faster to encode than JSON rows
# Each model route exists under both paths. The value is the path as it appears in operation ids.
MODEL_PATHS = {
    "/models/{model}": "v2_models__model_",
    "/models/{model}/versions/{version}": "v2_models__model__versions__version_",
}


@router.get("/", include_in_schema=False)  # the protocol's OpenAPI document has this path
@router.get("", operation_id="server_metadata_v2_get")
async def get_server_metadata() -> dict[str, Any]:
    return {"name": "logitd", "version": __version__, "extensions": ["binary_tensor_data"]}


@router.get("/health/live", operation_id="live_v2_health_live_get")
async def get_server_liveness() -> dict[str, bool]:
    return {"live": True}


@router.get("/health/ready", operation_id="ready_v2_health_ready_get")
async def get_server_readiness() -> dict[str, bool]:
    return {"ready": True}


async def get_model_readiness(context: Context) -> Response:
    scorer = await context.service.scorer_cache.load_scorer(_get_reference(context))
    return JSONResponse({"name": scorer.display_name, "ready": True})


async def get_model_metadata(context: Context) -> Response:
    service = context.service
    scorer = await service.scorer_cache.load_scorer(_get_reference(context))
    versions = []
    if scorer.model.name:
        name_record = await asyncio.to_thread(service.store.names.load_record, scorer.model.name)
        versions = [str(version) for version in name_record.ids_by_version]
    metadata = {
        "name": scorer.display_name,
        "versions": versions,
        "platform": "logitd",
        "inputs": _describe_input_tensors(scorer.schema),
        "outputs": _describe_output_tensors(scorer.schema),
    }
    return JSONResponse(metadata)


async def run_inference(context: Context) -> Response:
    return await handle_infer(context, _get_reference(context))


async def handle_infer(context: RequestContext, reference: str) -> Response:
    """Score a request in this process if it is small and regular, and else in a worker."""
    service = context.service
    size_header = context.get_header(JSON_SIZE_HEADER.encode())
    check_content_encoding(context, allow_gzip=False)
    spooled_body = await receive_body(context, is_json=not size_header)
    body = spooled_body.content
    scorer = await service.scorer_cache.load_scorer(reference)
    header_size = _parse_header_size(size_header) if size_header else None

    result: TensorResponse | InferResult | None = None
    if isinstance(body, bytes):
        result = _score_inline(scorer, TensorRequest(body, header_size))
    if result is None:
        task = InferTask(
            model_id=scorer.model.id,
            payload=RequestPayload(body),
            header_size=header_size,
            temp_directory=context.ensure_temp_directory(),
        )
        result = await context.run_task(task)

    service.metrics.record_scoring(scorer.display_name, result.counts)
    if result.header_size is None:
        return RawJsonResponse(result.body) if isinstance(result.body, bytes) else build_response(result.body)
    return build_response(result.body, BINARY_MEDIA_TYPE, {JSON_SIZE_HEADER: str(result.header_size)})


def format_reference(model: str, version: str | None = None) -> str:
    return f"{model}@{version}" if version else model


def _get_reference(context: RequestContext) -> str:
    return format_reference(**context.scope["path_params"])


def _parse_header_size(size_header: str) -> int:
    if not (size_header.isascii() and size_header.isdigit() and len(size_header) <= MAX_JSON_SIZE_DIGITS):
        detail = "Inference-Header-Content-Length must be the size of the JSON part, in bytes."
        raise BadRequestError(ErrorCode.BAD_HEADER, detail)
    return int(size_header)


def _score_inline(scorer: Scorer, request: TensorRequest) -> TensorResponse | None:
    """Return None if the tensors are too large for this process, or must be read as a table."""
    try:
        inputs = request.encode_inputs(scorer, MAX_INLINE_TENSOR_CELLS)
        return request.build_response(scorer, inputs) if inputs else None
    except LimitExceededError:
        return None


def _describe_input_tensors(schema: TableSchema) -> list[dict[str, Any]]:
    """Describe one matrix if there are several features and all are numeric, and else one tensor for each feature."""
    features = schema.features
    if len(features) > 1 and all(feature.type == "numeric" for feature in features):
        return [{"name": "input", "datatype": "FP64", "shape": [-1, len(features)]}]
    return [
        {"name": feature.name, "datatype": "FP64" if feature.type == "numeric" else "BYTES", "shape": [-1, 1]}
        for feature in features
    ]


def _describe_output_tensors(schema: TableSchema) -> list[dict[str, Any]]:
    return [
        {"name": "label", "datatype": get_label_datatype(schema), "shape": [-1]},
        {"name": "probabilities", "datatype": "FP64", "shape": [-1, len(schema.classes)]},
    ]


def _add_model_routes(path: str, path_id: str) -> None:
    parameters = openapi.describe_path_parameters(path)
    router.add_api_route(
        f"{path}/infer",
        run_inference,
        methods=["POST"],
        operation_id=f"infer_{path_id}_infer_post",
        openapi_extra=parameters | openapi.describe_infer_body(),
    )
    router.add_api_route(
        f"{path}/ready", get_model_readiness, operation_id=f"model_ready_{path_id}_ready_get", openapi_extra=parameters
    )
    router.add_api_route(
        path, get_model_metadata, operation_id=f"model_metadata_{path_id}_get", openapi_extra=parameters
    )


for model_path, model_path_id in MODEL_PATHS.items():
    _add_model_routes(model_path, model_path_id)
