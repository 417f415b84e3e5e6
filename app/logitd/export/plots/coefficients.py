"""Draws a model's largest coefficients, with their confidence intervals."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from logitd.arrays import Floats
from logitd.export.plots.style import REFERENCE_LINE_COLOR, compute_display_width, format_label, get_color
from logitd.model.contrasts import compute_contrasts
from logitd.model.record import Model
from logitd.terms.bases import LinearBasis, ScaledBasis

MAX_PLOTTED_COEFFICIENTS = 200
MAX_ROWS_WITHOUT_TOP_AXIS = 30

# Lengths in inches.
ROW_HEIGHT = 0.21
CHARACTER_WIDTH = 0.082
AXES_WIDTH = 4.9
HORIZONTAL_MARGIN = 0.3
VERTICAL_MARGIN = 0.75
TITLE_MARGIN = 0.1


class ScaledCoefficient(NamedTuple):
    label: str
    reference_levels: list[str]
    estimate: float
    ci_low: float  # NaN if there is no confidence interval
    ci_high: float


def draw_coefficients(model: Model, max_count: int = MAX_PLOTTED_COEFFICIENTS) -> Axes:
    all_coefficients = _list_scaled_coefficients(model)
    coefficients = _select_largest_coefficients(all_coefficients, max_count)
    row_count = len(coefficients)
    labels = list(map(_format_coefficient_label, coefficients))

    title = "Coefficients with 95% intervals" if model.significance else "Coefficients"
    if row_count < len(all_coefficients):
        title += f": the largest {row_count} of {len(all_coefficients):,}"
    if model.spec.has_curves:
        title += " (curves omitted)"
    axes = _create_axes_for_labels(title, labels)

    row_indices = np.arange(row_count)
    estimates = [coefficient.estimate for coefficient in coefficients]
    if model.significance:
        line_starts = [coefficient.ci_low for coefficient in coefficients]
        line_ends = [coefficient.ci_high for coefficient in coefficients]
    else:
        line_starts = [0.0] * row_count
        line_ends = estimates
    axes.axvline(0, color=REFERENCE_LINE_COLOR, linewidth=0.8)
    axes.hlines(row_indices, line_starts, line_ends, color=get_color(0), alpha=0.45, linewidth=2)
    axes.plot(estimates, row_indices, "o", color=get_color(0), markersize=4)

    _label_rows(axes, labels)
    axes.set_ylim(row_count - 0.3, -0.7)
    has_top_axis = row_count > MAX_ROWS_WITHOUT_TOP_AXIS
    axes.tick_params(axis="x", top=has_top_axis, labeltop=has_top_axis)
    schema = model.table_schema
    comparison = f" against {format_label(schema.class_names[0])}" if len(schema.score_classes) > 1 else ""
    axes.set_xlabel(f"Change in log-odds{comparison},\nfor a level or one standard deviation")
    return axes


def _label_rows(axes: Axes, labels: list[str]) -> None:
    """Draw each row's label and grid line directly, because ticks take several times as long."""
    transform = axes.get_yaxis_transform()
    axes.set_yticks([])
    axes.hlines(range(len(labels)), 0, 1, transform=transform, color="#eee", linewidth=0.8, zorder=0)
    for row_index, label in enumerate(labels):
        axes.text(-0.01, row_index, label, transform=transform, fontsize=9, ha="right", va="center_baseline")


def _list_scaled_coefficients(model: Model) -> list[ScaledCoefficient]:
    """Return the contrasts other than intercepts, references, offsets, aliased columns and the knots of curves."""
    spec = model.spec
    contrasts = compute_contrasts(model)
    scales = _compute_column_scales(model)
    plotted_mask = ~(contrasts.reference_mask | contrasts.aliased_mask)
    plotted_mask[:, spec.offset_columns] = False
    term_indices = [term_index for indices in spec.effects.values() for term_index in indices]
    term_indices = [term_index for term_index in term_indices if not spec.terms[term_index].has_curve]
    coefficients = []
    for score_index, term_index in product(range(spec.family.score_count), term_indices):
        class_prefix = f"{model.table_schema.class_names[score_index]}: " if spec.family.score_count > 1 else ""
        reference_levels = contrasts.reference_levels.get(term_index, [])
        term_slice = spec.term_slices[term_index]
        for column in np.flatnonzero(plotted_mask[score_index, term_slice]) + term_slice.start:
            significance = model.significance[score_index][column] if model.significance else None
            bounds = (significance.ci_low, significance.ci_high) if significance else (None, None)
            values = np.array([contrasts.coefficients[score_index, column], *bounds], float) * scales[column]
            label = class_prefix + spec.column_names[column]
            coefficients.append(ScaledCoefficient(label, reference_levels, *values.tolist()))
    return coefficients


def _compute_column_scales(model: Model) -> Floats:
    """Return the product of the standard deviations of each column's numeric factors, so that it has no units."""
    deviations = model.numeric_moments.deviations
    scales = []
    for term, term_slice in zip(model.terms, model.spec.term_slices, strict=True):
        if term.is_linear:  # this deviation excludes the zeros that an indicator fits
            scales.append(model.update_state.deviation[term_slice.start - 1])
        else:
            numeric_bases = [basis for basis in term.bases if isinstance(basis, LinearBasis | ScaledBasis)]
            scales.append(math.prod(deviations[basis.input_index] for basis in numeric_bases))
    return model.spec.repeat_by_column(scales)


def _format_coefficient_label(coefficient: ScaledCoefficient) -> str:
    label = format_label(coefficient.label)
    if coefficient.reference_levels:
        return f"{label} vs {format_label(':'.join(coefficient.reference_levels))}"
    return label


def _select_largest_coefficients(coefficients: list[ScaledCoefficient], max_count: int) -> list[ScaledCoefficient]:
    """Return the `max_count` with the largest magnitudes, in their original order."""
    magnitudes = np.abs([coefficient.estimate for coefficient in coefficients])
    largest_indices = np.argsort(-magnitudes, kind="stable")[:max_count]
    return [coefficients[index] for index in np.sort(largest_indices)]


def _create_axes_for_labels(title: str, labels: list[str]) -> Axes:
    """Compute the layout explicitly, because matplotlib cannot measure text in scripts that its font lacks."""
    left_margin = HORIZONTAL_MARGIN + CHARACTER_WIDTH * max(map(compute_display_width, labels), default=0)
    # A plot with few labels gets up to four rows for each, so that it is not flat.
    min_row_count = min(4 * max(len(labels), 1), 16)
    axes_height = ROW_HEIGHT * max(len(labels), min_row_count)
    width = left_margin + AXES_WIDTH + HORIZONTAL_MARGIN
    height = axes_height + 2 * VERTICAL_MARGIN
    figure = Figure(figsize=(width, height))
    figure.suptitle(title, x=0.02, y=1 - TITLE_MARGIN / height, horizontalalignment="left")
    return figure.add_axes((left_margin / width, VERTICAL_MARGIN / height, AXES_WIDTH / width, axes_height / height))
