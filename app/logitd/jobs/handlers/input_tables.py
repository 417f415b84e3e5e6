"""Reads the table of a request, and handles the tasks that need no model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from logitd.discovery.preview import preview_table
from logitd.discovery.roles import build_training_hints
from logitd.jobs.payload import RequestPayload
from logitd.jobs.tasks import ExtractOptionsTask, PreviewTask, WarmUpTask
from logitd.options import PreviewOptions, ReadOptions, SourceOptions, TrainOptions
from logitd.settings import Settings
from logitd.sources.loading import OpenedTable, open_source, open_upload
from logitd.tables.header import HeaderHints
from logitd.tables.json_rows import read_json_document
from logitd.tables.read import read_batches
from logitd.tables.table import Table


def read_payload_batches(
    payload: RequestPayload, options: ReadOptions, hints: HeaderHints, *, verbatim: bool = False
) -> Iterator[Table]:
    if payload.is_json_document:
        yield read_json_document(payload.parse_document(), hints)
    else:
        with payload.open_body() as file:
            yield from read_batches(file, options, hints, verbatim=verbatim)


@contextmanager
def open_input_table(
    payload: RequestPayload,
    options: SourceOptions,
    hints: HeaderHints,
    *,
    settings: Settings,
    temp_directory: Path,
    on_pass: Callable[[], None] = lambda: None,
) -> Iterator[OpenedTable]:
    """Open `options.source` if it is set, and else the uploaded table. Each pass over a stream calls `on_pass`."""
    if options.source:
        with open_source(options.source, options, hints, settings, temp_directory, on_pass) as opened_table:
            yield opened_table
    else:
        read_upload = partial(read_payload_batches, payload, options, hints)
        yield open_upload(read_upload, settings, temp_directory, on_pass)


def handle_warm_up(task: WarmUpTask, settings: Settings) -> None:
    """Read a tiny table, so that polars starts its threads before a request waits for them."""
    list(read_payload_batches(RequestPayload(b"x,y\n1,2\n"), ReadOptions(), HeaderHints()))


def handle_extract_options(task: ExtractOptionsTask, settings: Settings) -> dict[str, Any]:
    return task.payload.extract_table_options()


def handle_preview(task: PreviewTask, settings: Settings) -> bytes:
    options = PreviewOptions.parse(task.payload.extract_table_options())
    hints = build_training_hints(TrainOptions(target=options.target))
    first_batch = next(read_payload_batches(task.payload, options, hints))
    return orjson.dumps(preview_table(first_batch, options))
