"""Renders the report from its templates, which escape every value."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from logitd import __version__
from logitd.arrays import Floats
from logitd.export.report import formatting
from logitd.export.report.figures import render_figures
from logitd.export.scorecard import describe_scorecard
from logitd.model.responses import FeatureEntry, ModelResponse
from logitd.scoring.scorer import Scorer

MAX_TABLE_ROWS = 100
MAX_COEFFICIENT_ROWS = 2000


def export_html(scorer: Scorer, document: ModelResponse, covariance_factor: Floats | None) -> bytes:
    """`document` describes the model of `scorer`, with its current state in the store."""
    model = scorer.model
    context: dict[str, Any] = {
        "model": model,
        "schema": model.table_schema,
        "document": document,
        "features": _rank_features(document),
        "coefficients": [entry for entry in document.coefficients or [] if not entry.get("reference")],
        "scorecard": describe_scorecard(scorer) if model.scorecard else None,
        "figures": render_figures(scorer, covariance_factor),
    }
    return _create_environment().get_template("report.html").render(context).encode()


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=formatting.format_number,
        fixed=formatting.format_fixed,
        percent=formatting.format_percent,
        p_value=formatting.format_p_value,
        ratio=formatting.format_ratio,
        date=formatting.format_date,
        edge=formatting.format_edge,
        value=formatting.format_value,
    )
    environment.globals.update(
        format_interval=formatting.format_interval,
        logitd_version=__version__,
        max_rows=MAX_TABLE_ROWS,
        max_coefficient_rows=MAX_COEFFICIENT_ROWS,
    )
    return environment


def _rank_features(document: ModelResponse) -> list[FeatureEntry]:
    """Return the features in the order of their most important effect, so that a truncated table keeps those."""
    features_by_name = {feature.name: feature for feature in document.features or []}
    ranked_names = [name for effect in document.effects or [] for name in effect["features"]]
    return [features_by_name[name] for name in dict.fromkeys([*ranked_names, *features_by_name])]
