"""Selects the plots of a report, and converts them to SVG elements that can share one HTML document."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

from markupsafe import Markup
from matplotlib.axes import Axes

from logitd.arrays import Floats
from logitd.export.plots.coefficients import draw_coefficients
from logitd.export.plots.effect import draw_effect
from logitd.export.plots.render import MODEL_PLOTS
from logitd.export.plots.style import render_svg, use_plot_style
from logitd.model.effects import list_effects
from logitd.options import PlotOptions
from logitd.scoring.scorer import Scorer

MAX_EFFECT_PLOTS = 8
MAX_PLOTTED_COEFFICIENTS = 30  # these fit on one page
NAMESPACE_REGEX = re.compile(r"^\{.*\}")
REFERENCE_REGEX = re.compile(r"^(url\()?#")
REFERENCE_ATTRIBUTES = ("href", "clip-path")


class ReportFigures(NamedTuple):
    plots: dict[str, Markup]  # by name, only those for which the model has data
    effects: list[Markup]  # the most important first


def render_figures(scorer: Scorer, covariance_factor: Floats | None) -> ReportFigures:
    model = scorer.model
    curves = model.curves
    validation = model.validation
    is_available = {
        "roc": validation and curves.roc,
        "precision_recall": validation and curves.precision_recall,
        "calibration": validation and curves.calibration,
        "lift": validation and validation.lift and validation.lift[0].lift is not None,
        "importance": len(model.spec.effects) > 1,
        "convergence": model.training.solver in ("gradient", "sgd") or not model.training.converged,
        "weights": curves.coefficient_paths,
    }
    with use_plot_style():
        plots = {name: _inline_svg(MODEL_PLOTS[name](model), name) for name in filter(is_available.get, is_available)}
        if not model.scorecard and not all(term.has_curve for term in model.terms[1:]):
            plots["coefficients"] = _inline_svg(draw_coefficients(model, MAX_PLOTTED_COEFFICIENTS), "coefficients")
        effects = []
        for index, effect in enumerate(list_effects(model)[:MAX_EFFECT_PLOTS]):
            axes = draw_effect(scorer, PlotOptions(x=effect["name"]), covariance_factor)
            effects.append(_inline_svg(axes, f"effect{index}"))
    return ReportFigures(plots, effects)


def _inline_svg(axes: Axes, id_prefix: str) -> Markup:
    """Return the figure without namespaces or global styles, and with `id_prefix` in each id and reference.

    Only attributes are changed, because the text of a label can resemble any markup.
    """
    root = ElementTree.fromstring(render_svg(axes))
    for parent in root.findall(".//{*}style/.."):
        parent[:] = [child for child in parent if not child.tag.endswith("}style")]
    for element in root.iter():
        element.tag = NAMESPACE_REGEX.sub("", element.tag)
        attributes = {NAMESPACE_REGEX.sub("", name): value for name, value in element.items()}
        if "id" in attributes:
            attributes["id"] = f"{id_prefix}-{attributes['id']}"
        for name in attributes.keys() & REFERENCE_ATTRIBUTES:
            attributes[name] = REFERENCE_REGEX.sub(rf"\g<0>{id_prefix}-", attributes[name])
        element.attrib = attributes
    return Markup(ElementTree.tostring(root, encoding="unicode"))
