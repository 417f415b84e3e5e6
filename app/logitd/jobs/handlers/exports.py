"""Handles effects, plots and exports. A local command does not preload matplotlib, and onnx is optional."""

from typing import assert_never

from logitd.encoders.table_encoder import build_scoring_hints
from logitd.export.coefficient_table import export_csv, export_markdown
from logitd.export.effects.response import describe_effect
from logitd.export.json import export_json, parse_export
from logitd.export.scorecard import export_scorecard
from logitd.export.sql import export_sql
from logitd.jobs.handlers.common import load_covariance_factor, load_scorer, spool_body
from logitd.jobs.handlers.input_tables import read_payload_batches
from logitd.jobs.tasks import EffectTask, ExportResult, ExportTask, PlotPointsTask, PlotTask, ValidateExportTask
from logitd.options import PlotOptions
from logitd.settings import Settings
from logitd.store.store import Store


def handle_effect(task: EffectTask, settings: Settings) -> bytes:
    scorer = load_scorer(task.reference, settings)
    response = describe_effect(scorer, load_covariance_factor(scorer.model, settings), task.name)
    return response.model_dump_json().encode()


def handle_plot(task: PlotTask, settings: Settings) -> bytes:
    from logitd.export.plots.render import render_plot

    scorer = load_scorer(task.reference, settings)
    covariance_factor = load_covariance_factor(scorer.model, settings) if task.kind == "effect" else None
    return render_plot(task.kind, scorer, task.options, covariance_factor=covariance_factor)


def handle_plot_points(task: PlotPointsTask, settings: Settings) -> bytes:
    from logitd.export.plots.render import render_plot

    options = PlotOptions.parse(task.payload.merge_options())
    scorer = load_scorer(task.reference, settings)
    point_tables = read_payload_batches(task.payload, options, build_scoring_hints(scorer.matcher))
    return render_plot("boundary", scorer, options, tables=point_tables)


def handle_export(task: ExportTask, settings: Settings) -> ExportResult:
    scorer = load_scorer(task.reference, settings)
    match task.options.format:
        case "json":
            hessian = Store(settings.models_dir).models.load_hessian(scorer.model)
            content = export_json(scorer.model, hessian)
        case "sql":
            content = export_sql(scorer, task.options.dialect).encode()
        case "onnx":
            from logitd.export.onnx import export_onnx

            content = export_onnx(scorer)
        case "csv":
            content = export_csv(scorer.model)
        case "scorecard":
            content = export_scorecard(scorer)
        case "markdown":
            content = export_markdown(scorer.model)
        case "html":
            from logitd.export.report.html import export_html

            document = Store(settings.models_dir).describe_reference(scorer.model.id)
            content = export_html(scorer, document, load_covariance_factor(scorer.model, settings))
        case _:
            assert_never(task.options.format)
    return ExportResult(body=spool_body(content, task.temp_directory), model_display_name=scorer.model.display_name)


def handle_validate_export(task: ValidateExportTask, settings: Settings) -> str | None:
    model, _ = parse_export(task.payload.read_body())
    return model.name
