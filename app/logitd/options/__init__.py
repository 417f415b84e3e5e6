"""The options of each request."""

from logitd.options.base import MODEL_ID_PATTERN, NAME_PATTERN, Options, StringList
from logitd.options.models import (
    EXPORT_SUFFIXES,
    ExportFormat,
    ExportOptions,
    ListOptions,
    PlotKind,
    PlotOptions,
    SqlDialectName,
)
from logitd.options.reading import DELIMITER_BY_NAME, PreviewOptions, ReadOptions, SourceOptions
from logitd.options.scoring import (
    DEFAULT_THRESHOLD,
    PREDICTION_MEDIA_TYPES,
    ErrorCost,
    EvaluateOptions,
    PredictOptions,
    ScoreOptions,
    Threshold,
    ThresholdsOptions,
)
from logitd.options.training import (
    DEFAULT_SPLINE_DF,
    CovarianceKind,
    NameOptions,
    PenaltyStrength,
    PromoteOptions,
    TrainOptions,
    UpdateOptions,
)

__all__ = [
    "DEFAULT_SPLINE_DF",
    "DEFAULT_THRESHOLD",
    "DELIMITER_BY_NAME",
    "EXPORT_SUFFIXES",
    "MODEL_ID_PATTERN",
    "NAME_PATTERN",
    "PREDICTION_MEDIA_TYPES",
    "CovarianceKind",
    "ErrorCost",
    "EvaluateOptions",
    "ExportFormat",
    "ExportOptions",
    "ListOptions",
    "NameOptions",
    "Options",
    "PenaltyStrength",
    "PlotKind",
    "PlotOptions",
    "PredictOptions",
    "PreviewOptions",
    "PromoteOptions",
    "ReadOptions",
    "ScoreOptions",
    "SourceOptions",
    "SqlDialectName",
    "StringList",
    "Threshold",
    "ThresholdsOptions",
    "TrainOptions",
    "UpdateOptions",
]
