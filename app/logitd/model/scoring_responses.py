"""The responses of predictions, evaluations and thresholds."""

from typing import Any

from pydantic import ConfigDict, Field

from logitd.model.metrics import Baseline, LiftDecile
from logitd.model.responses import BaseResponse
from logitd.record import ModelWarning
from logitd.schema.features import Label


class ExplanationEntry(BaseResponse):
    baseline: float
    contributions: dict[str, float]


class ReasonEntry(BaseResponse):
    name: str
    value: float | str | list[float | str | None] | None
    contribution: float


class PredictionEntry(BaseResponse):
    """The input columns that `keep` selects are additional fields."""

    model_config = ConfigDict(extra="allow")

    label: Label
    probability: float | None = None
    points: int | None = None  # of a scorecard
    probability_low: float | None = None
    probability_high: float | None = None
    probabilities_low: dict[str, float] | None = None
    probabilities_high: dict[str, float] | None = None
    probabilities: dict[str, float]
    imputed_columns: list[str] = Field(alias="imputed")
    warnings: list[ModelWarning] | None = None
    explanation: ExplanationEntry | None = None
    rank: int | None = None
    row_number: int | None = Field(default=None, alias="row")
    reasons: list[ReasonEntry] | None = None


class PredictResponse(BaseResponse):
    model_id: str = Field(alias="model")
    positive_class: Label | None = Field(default=None, alias="positive")
    predictions: list[PredictionEntry]
    ignored_columns: list[str] | None = Field(default=None, alias="ignored")
    skipped_lines: list[str] | None = Field(default=None, alias="skipped")
    warnings: list[ModelWarning] | None = None


class EvaluationMetrics(BaseResponse):
    row_count: int = Field(alias="rows")
    error_count: float = Field(alias="errors")
    accuracy: float
    error_rate: float
    log_loss: float
    brier: float
    auc: float | None
    baseline: Baseline
    confusion_matrix: list[list[float]]
    auc_low: float | None
    auc_high: float | None
    ks: float | None
    average_precision: float | None
    calibration_slope: float | None
    lift: list[LiftDecile] | None
    precision: dict[str, float | None]
    recall: dict[str, float | None]


class SegmentEntry(EvaluationMetrics):
    value: str | None  # null for missing values


class EvaluationResponse(EvaluationMetrics):
    model_id: str = Field(alias="model")
    dropped_row_count: int = Field(alias="dropped_rows")
    classes: list[Label]
    positive_class: Label | None = Field(alias="positive")
    threshold: float | None
    segments: list[SegmentEntry] | None = None
    imputed_counts: dict[str, int] = Field(alias="imputed")
    unseen_counts: dict[str, int] = Field(alias="unseen")
    detected_format: dict[str, Any] = Field(alias="input")
    warnings: list[ModelWarning]


class ThresholdEntry(BaseResponse):
    threshold: float
    precision: float | None
    recall: float | None
    flagged: float = Field(description="The fraction of rows whose probability exceeds the threshold.")
    cost: float = Field(description="The expected cost per row, from smoothed rates.")
    observed_cost: float = Field(description="The cost per row of the errors counted in validation.")


class ThresholdsResponse(BaseResponse):
    model_id: str = Field(alias="model")
    positive_class: Label | None = Field(alias="positive")
    threshold: float
    method: str
    row_count: int = Field(alias="rows")
    false_negative_cost: float
    false_positive_cost: float
    best: ThresholdEntry
    thresholds: list[ThresholdEntry]
