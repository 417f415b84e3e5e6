"""The routes that score rows. They write JSON bytes directly, so their response classes only document it."""

from functools import lru_cache

from fastapi import APIRouter, Response

from logitd import limits
from logitd.api import openapi
from logitd.api.context import Context, RequestContext
from logitd.api.headers import negotiate_media_type
from logitd.api.http_responses import JSON_MEDIA_TYPE, RawJsonResponse, build_response
from logitd.api.scorer_cache import ScorerCache
from logitd.api.uploads import receive_table
from logitd.encoders.request_decoder import guess_model_reference
from logitd.jobs.payload import RequestPayload
from logitd.jobs.tasks import EvaluateTask, PredictTask
from logitd.model.scoring_responses import EvaluationResponse, PredictResponse
from logitd.options import PREDICTION_MEDIA_TYPES, EvaluateOptions, PredictOptions
from logitd.scoring.json_output import score_json_rows

router = APIRouter(tags=["Predict"])

TABLE_MEDIA_TYPES = [media_type for media_type in PREDICTION_MEDIA_TYPES.values() if media_type != JSON_MEDIA_TYPE]
FORMAT_BY_MEDIA_TYPE = {media_type: output_format for output_format, media_type in PREDICTION_MEDIA_TYPES.items()}
COMMON_JSON_ACCEPT_HEADERS = (None, b"*/*", b"application/json")
MAX_CACHED_REFERENCE_LENGTH = 100
MIN_DECODED_BYTES = 2048  # a smaller body does not repay the search for its model


@router.post(
    "/predict",
    operation_id="predict_predict_post",
    response_model=PredictResponse,
    responses=openapi.describe_media_types(TABLE_MEDIA_TYPES),
    openapi_extra=openapi.describe_table_request(PredictOptions, openapi.PREDICT_EXAMPLE),
)
async def predict_rows(context: Context) -> Response:
    """Scores rows. `Accept` with the media type of CSV, Parquet or xlsx returns a table."""
    return await handle_predict(context)


async def handle_predict(context: RequestContext) -> Response:
    """Score a small JSON request in this process, and any other in a worker. The first case is the hot path."""
    payload = await receive_table(context)
    service = context.service
    has_repeated_header = len(context.headers) < len(context.scope["headers"])
    if context.headers.get(b"accept") in COMMON_JSON_ACCEPT_HEADERS and not has_repeated_header:
        output_format = "json"
    else:
        media_type = negotiate_media_type(context.get_list_header(b"accept"), tuple(FORMAT_BY_MEDIA_TYPE))
        output_format = FORMAT_BY_MEDIA_TYPE[media_type]

    if output_format == "json" and payload.is_json_document and type(payload.body) is bytes:
        scorer_cache = service.scorer_cache
        if len(payload.body) > MIN_DECODED_BYTES:
            payload = _decode_payload(payload, scorer_cache)
        raw_options = payload.merge_options()
        reference = raw_options.get("model")
        if len(raw_options) == 1 and type(reference) is str and len(reference) < MAX_CACHED_REFERENCE_LENGTH:
            options = _get_default_options(reference)
        else:
            options = PredictOptions.parse(raw_options)
        scorer = scorer_cache.get_cached_scorer(options.model) or await scorer_cache.load_scorer(options.model)
        if scored_rows := score_json_rows(scorer, payload.parse_document(), options, limits.MAX_INLINE_CELLS):
            body, counts = scored_rows
            service.metrics.record_scoring(scorer.display_name, counts)
            return RawJsonResponse(body)

    task = PredictTask(payload=payload, output_format=output_format, temp_directory=context.ensure_temp_directory())
    result = await context.run_task(task)
    service.metrics.record_scoring(result.model_display_name, result.counts)
    return build_response(result.body, PREDICTION_MEDIA_TYPES[output_format])


@router.post(
    "/models/{model}/evaluate",
    operation_id="evaluate_models__model__evaluate_post",
    response_model=EvaluationResponse,
    openapi_extra=openapi.describe_table_request(EvaluateOptions, openapi.LABELED_EXAMPLE),
)
async def evaluate_model(context: Context, reference: openapi.Reference) -> Response:
    """Compares a model's predictions with a labeled table."""
    payload = await receive_table(context)
    task = EvaluateTask(reference=reference, payload=payload, temp_directory=context.ensure_temp_directory())
    return build_response(await context.run_task(task))


def _decode_payload(payload: RequestPayload, scorer_cache: ScorerCache) -> RequestPayload:
    """Return `payload` parsed by the faster decoder of its model, if that is cached and accepts it."""
    body = payload.read_body()
    reference = payload.raw_options.get("model") or guess_model_reference(body)
    scorer = scorer_cache.get_cached_scorer(reference) if type(reference) is str else None
    document = scorer.request_decoder.decode_document(body) if scorer else None
    if document is None or document["model"] not in (reference, None):
        return payload
    return RequestPayload(body, payload.raw_options, is_json_document=True, _document=document)


@lru_cache(maxsize=1024)
def _get_default_options(reference: str) -> PredictOptions:
    return PredictOptions(model=reference)
