"""The handler of each task. Only workers import this package, because it loads polars and SciPy."""

from collections.abc import Callable
from typing import Any

from logitd.jobs import tasks
from logitd.jobs.handlers import exports, input_tables, scoring, training
from logitd.settings import Settings

HANDLERS: dict[type[tasks.Task[Any]], Callable[[Any, Settings], Any]] = {
    tasks.WarmUpTask: input_tables.handle_warm_up,
    tasks.ExtractOptionsTask: input_tables.handle_extract_options,
    tasks.PreviewTask: input_tables.handle_preview,
    tasks.TrainingTask: training.handle_training,
    tasks.PredictTask: scoring.handle_predict,
    tasks.InferTask: scoring.handle_infer,
    tasks.EvaluateTask: scoring.handle_evaluate,
    tasks.EffectTask: exports.handle_effect,
    tasks.PlotTask: exports.handle_plot,
    tasks.PlotPointsTask: exports.handle_plot_points,
    tasks.ExportTask: exports.handle_export,
    tasks.ValidateExportTask: exports.handle_validate_export,
}
