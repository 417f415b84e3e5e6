"""Handles the scoring requests that are too large or too irregular for the serving process."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import orjson

from logitd import limits
from logitd.encoders.table_encoder import encode_single_batch
from logitd.jobs.handlers.common import RESPONSE_FILE_NAME, build_model_hints, load_scorer, spool_body
from logitd.jobs.handlers.input_tables import open_input_table, read_payload_batches
from logitd.jobs.handlers.intervals import load_interval_estimator
from logitd.jobs.tasks import EvaluateTask, InferResult, InferTask, PredictResult, PredictTask
from logitd.options import EvaluateOptions, PredictOptions, ReadOptions
from logitd.scoring.batches import score_table
from logitd.scoring.evaluation import evaluate_model
from logitd.scoring.intervals import IntervalEstimator
from logitd.scoring.json_output import ScoringCounts, score_json_rows
from logitd.scoring.line_output import LinesNotReusable, LineWriter, scan_plain_csv
from logitd.scoring.response_size import check_response_size, compute_max_response_bytes
from logitd.scoring.scorer import Scorer
from logitd.scoring.tensors import TensorRequest
from logitd.settings import Settings
from logitd.tables.json_rows import read_json_document

MAX_ROW_ENCODER_CELLS = 10_000_000  # larger JSON documents are read as a table
MAX_RESPONSE_BYTES_PER_CELL = 200  # for an imputed value with a warning


def handle_predict(task: PredictTask, settings: Settings) -> PredictResult:
    payload = task.payload
    options = PredictOptions.parse(payload.extract_table_options())
    scorer = load_scorer(options.model, settings)
    display_name = scorer.model.display_name
    is_json_output = task.output_format == "json"
    max_bytes = compute_max_response_bytes(settings, payload.get_body_size())

    if payload.is_json_document and is_json_output:
        max_cells = min(MAX_ROW_ENCODER_CELLS, max_bytes // MAX_RESPONSE_BYTES_PER_CELL)
        scored_rows = score_json_rows(scorer, payload.parse_document(), options, max_cells)
        if scored_rows:
            json_body, counts = scored_rows
            body = spool_body(json_body, task.temp_directory)
            return PredictResult(body=body, model_display_name=display_name, counts=counts)

    output_path = task.temp_directory / RESPONSE_FILE_NAME
    intervals = load_interval_estimator(scorer, options.interval, settings) if options.interval else None
    counts = _score_payload(scorer, task, options, output_path, max_bytes, intervals)
    is_small = output_path.stat().st_size <= limits.MAX_INLINE_BYTES
    body = output_path.read_bytes() if is_small else output_path
    return PredictResult(body=body, model_display_name=display_name, counts=counts)


def _score_payload(
    scorer: Scorer,
    task: PredictTask,
    options: PredictOptions,
    output_path: Path,
    max_bytes: int,
    intervals: IntervalEstimator | None,
) -> ScoringCounts:
    payload = task.payload
    read_table = partial(read_payload_batches, payload, options, build_model_hints(scorer))
    has_all_lines = options.top is None and options.keep is None
    if (
        task.output_format == "csv"
        and has_all_lines
        and isinstance(payload.body, Path)
        and not payload.is_json_document
    ):
        with suppress(LinesNotReusable):
            create_writer = partial(LineWriter, scan_plain_csv(payload.body))
            return score_table(
                scorer, read_table, options, "csv", output_path, max_bytes, create_writer, intervals=intervals
            )
    read_table = partial(read_table, verbatim=task.output_format != "json" or bool(options.keep))
    return score_table(scorer, read_table, options, task.output_format, output_path, max_bytes, intervals=intervals)


def handle_infer(task: InferTask, settings: Settings) -> InferResult:
    scorer = load_scorer(task.model_id, settings)
    request = TensorRequest(task.payload.read_body(), task.header_size)
    max_bytes = compute_max_response_bytes(settings, task.payload.get_body_size())
    check_response_size(request.estimate_response_bytes(scorer), max_bytes)
    inputs = request.encode_inputs(scorer, limits.MAX_TENSOR_CELLS)
    if not inputs:
        table = read_json_document(request.to_json_rows(scorer))
        inputs = encode_single_batch(table, scorer.matcher, ReadOptions())
    response = request.build_response(scorer, inputs)
    check_response_size(len(response.body), max_bytes)
    body = spool_body(response.body, task.temp_directory)
    return InferResult(body=body, header_size=response.header_size, counts=response.counts)


def handle_evaluate(task: EvaluateTask, settings: Settings) -> bytes:
    options = EvaluateOptions.parse(task.payload.extract_table_options())
    scorer = load_scorer(task.reference, settings)
    hints = build_model_hints(scorer)
    input_table = open_input_table(task.payload, options, hints, settings=settings, temp_directory=task.temp_directory)
    with input_table as (tables, metadata, _):
        return orjson.dumps(evaluate_model(scorer, tables, metadata.detected_format, options))
