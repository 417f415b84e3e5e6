"""The tasks that the server sends to workers, and their results. The server imports this, so it must stay light.

A `reference` is a model id, a name or name@version. A result `body` is a file in the task's `temp_directory` if it
is too large for the server to keep in memory.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logitd.jobs.payload import RequestPayload
from logitd.options import ExportOptions, PlotKind, PlotOptions
from logitd.scoring.json_output import ScoringCounts
from logitd.store.job_records import Job


class Task[Result]:
    """A unit of work whose handler returns `Result`. `handlers.HANDLERS` lists the handler of each subclass."""


@dataclass(frozen=True, kw_only=True)
class WarmUpTask(Task[None]):
    pass


@dataclass(frozen=True, kw_only=True)
class TrainingTask(Task[None]):
    """Run a queued job, and commit its model to the store."""

    job: Job


@dataclass(frozen=True, kw_only=True)
class ExtractOptionsTask(Task[dict[str, Any]]):
    """Return the options of a JSON body that is too large for the server to parse."""

    payload: RequestPayload


@dataclass(frozen=True, kw_only=True)
class ValidateExportTask(Task[str | None]):
    """Validate a JSON export, and return the name of its model."""

    payload: RequestPayload


@dataclass(frozen=True, kw_only=True)
class PreviewTask(Task[bytes]):
    """Return the JSON of a `PreviewResponse`."""

    payload: RequestPayload


@dataclass(frozen=True, kw_only=True)
class PredictResult:
    body: bytes | Path
    model_display_name: str
    counts: ScoringCounts


@dataclass(frozen=True, kw_only=True)
class PredictTask(Task[PredictResult]):
    payload: RequestPayload
    output_format: str
    temp_directory: Path


@dataclass(frozen=True, kw_only=True)
class InferResult:
    body: bytes | Path
    header_size: int | None  # of the JSON part, if binary tensors follow it
    counts: ScoringCounts


@dataclass(frozen=True, kw_only=True)
class InferTask(Task[InferResult]):
    """Score an Open Inference Protocol request."""

    model_id: str
    payload: RequestPayload
    header_size: int | None
    temp_directory: Path


@dataclass(frozen=True, kw_only=True)
class EvaluateTask(Task[bytes]):
    """Return the JSON of an `EvaluationResponse`."""

    reference: str
    payload: RequestPayload
    temp_directory: Path


@dataclass(frozen=True, kw_only=True)
class EffectTask(Task[bytes]):
    """Return the JSON of an `EffectResponse`."""

    reference: str
    name: str


@dataclass(frozen=True, kw_only=True)
class PlotTask(Task[bytes]):
    """Return a plot as SVG."""

    reference: str
    kind: PlotKind
    options: PlotOptions


@dataclass(frozen=True, kw_only=True)
class PlotPointsTask(Task[bytes]):
    """Return the decision boundary as SVG, with the rows of `payload` as points."""

    reference: str
    payload: RequestPayload


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    body: bytes | Path
    model_display_name: str


@dataclass(frozen=True, kw_only=True)
class ExportTask(Task[ExportResult]):
    reference: str
    options: ExportOptions
    temp_directory: Path
