"""Renders a model's plot as SVG, by its name."""

from collections.abc import Iterable

from logitd.arrays import Floats
from logitd.export.plots.boundary import draw_boundary
from logitd.export.plots.coefficients import draw_coefficients
from logitd.export.plots.convergence import draw_convergence_curve
from logitd.export.plots.effect import draw_effect
from logitd.export.plots.importance import draw_importance
from logitd.export.plots.style import render_svg, use_plot_style
from logitd.export.plots.validation import (
    draw_calibration_curve,
    draw_lift,
    draw_precision_recall_curve,
    draw_roc_curve,
)
from logitd.export.plots.weights import draw_weights
from logitd.options import PlotOptions
from logitd.scoring.scorer import Scorer
from logitd.tables.table import Table

MODEL_PLOTS = {
    "roc": draw_roc_curve,
    "precision_recall": draw_precision_recall_curve,
    "lift": draw_lift,
    "calibration": draw_calibration_curve,
    "coefficients": draw_coefficients,
    "importance": draw_importance,
    "convergence": draw_convergence_curve,
    "weights": draw_weights,
}


def render_plot(
    plot_name: str,
    scorer: Scorer,
    options: PlotOptions,
    *,
    tables: Iterable[Table] | None = None,
    covariance_factor: Floats | None = None,
) -> bytes:
    """The boundary plot draws the rows of `tables` as points. The effect plot's band needs `covariance_factor`."""
    with use_plot_style():
        if plot_name == "boundary":
            return render_svg(draw_boundary(scorer, options, tables))
        if plot_name == "effect":
            return render_svg(draw_effect(scorer, options, covariance_factor))
        draw_plot = MODEL_PLOTS[plot_name]
        return render_svg(draw_plot(scorer.model))
