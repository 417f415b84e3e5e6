"""Draws the interaction of two features: as one curve for each level of one of them, or as a heat map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from logitd.arrays import Floats
from logitd.export.effects.curve import compute_effect_curve
from logitd.export.effects.grids import Grid, LevelGrid, NumberGrid, build_grid
from logitd.export.plots import effect_parts as parts
from logitd.export.plots.style import format_label
from logitd.scoring.scorer import Scorer

PAIR_POINTS = 31
MAX_CLASSES = 3  # each gets a panel
MAX_CURVES = 8
MAX_NUMBER_CURVES = 3  # a numeric feature with up to this many values is drawn like levels
MAX_HEAT_MAP_LEVELS = 20
MAX_ANNOTATED_CELLS = 64
MAX_UNROTATED_CHARACTERS = 60  # of all tick labels in a row of panels
CONTOUR_BOUNDARIES = 26
COLOR_MAP = "RdBu_r"


def draw_pair(scorer: Scorer, covariance_factor: Floats | None, features: tuple[str, ...]) -> Axes:
    schema = scorer.schema
    grids = [build_grid(scorer.model, name, PAIR_POINTS, trim_tails=True) for name in features]
    # The horizontal axis goes to a continuous feature, if there is one.
    x_grid, y_grid = sorted(grids, key=lambda grid: (isinstance(grid, LevelGrid), _has_few_values(grid)))
    has_curves = isinstance(x_grid, NumberGrid) and _has_few_values(y_grid)
    notes = ["In addition to the effect of each feature alone."]
    x_grid = _limit_levels(x_grid, MAX_HEAT_MAP_LEVELS, notes)
    y_grid = _limit_levels(y_grid, MAX_CURVES if has_curves else MAX_HEAT_MAP_LEVELS, notes)
    has_band = has_curves and covariance_factor is not None and len(y_grid.values) <= parts.MAX_BANDS
    values_by_feature = {grid.feature.name: grid.values for grid in (y_grid, x_grid)}
    curve = compute_effect_curve(scorer, covariance_factor if has_band else None, values_by_feature)
    score_indices = parts.select_scores(curve.log_odds, MAX_CLASSES)
    log_odds, margins = curve.select_scores(score_indices)
    notes += ["With 95% bands."] if has_band else []
    notes += parts.describe_selection(len(score_indices), len(curve.log_odds), "most affected classes")

    title = f"Interaction of {' and '.join(map(format_label, features))} on {parts.describe_outcome(schema)}"
    figure = parts.create_figure(title, notes, 5.5 + 2.5 * len(log_odds), 4.8 if has_curves else 5.8)
    has_x_histogram = _has_histogram(x_grid)
    has_y_histogram = _has_histogram(y_grid) and not has_curves
    panels = figure.subplots(
        1 + has_x_histogram,
        len(log_odds) + has_y_histogram,
        sharex="col",
        sharey="row",
        squeeze=False,
        height_ratios=[6, 1][: 1 + has_x_histogram],
        width_ratios=[8 / len(log_odds)] * len(log_odds) + [1] * has_y_histogram,
    )
    limit = float(np.abs(log_odds).max()) or 1
    for column, score_index in enumerate(score_indices):
        axes: Axes = panels[0, column]
        if isinstance(x_grid, NumberGrid) and has_curves:
            parts.draw_curves(axes, x_grid, log_odds[column], None if margins is None else margins[column])
            axes.set_ylabel("Change in log-odds")
        elif isinstance(x_grid, NumberGrid) and isinstance(y_grid, NumberGrid):
            boundaries = np.linspace(-limit, limit, CONTOUR_BOUNDARIES)
            axes.contourf(x_grid.values, y_grid.values, log_odds[column], boundaries, cmap=COLOR_MAP)
            parts.scale_number_axis(axes, y_grid, is_horizontal=False)
        else:
            _draw_cells(axes, x_grid, y_grid, log_odds[column], limit, len(log_odds))
        if isinstance(x_grid, NumberGrid):
            if has_x_histogram:
                parts.draw_histogram(panels[1, column], x_grid)
            parts.scale_number_axis(panels[-1, column], x_grid)
        if len(schema.score_classes) > 1:
            axes.set_title(format_label(schema.class_names[score_index]), fontsize=10)
    for panel in panels.flat:
        panel.label_outer(remove_inner_ticks=True)
    if isinstance(y_grid, NumberGrid) and has_y_histogram:
        parts.draw_histogram(panels[0, -1], y_grid, is_horizontal=False)
        panels[0, -1].xaxis.set_visible(False)
        panels[0, -1].spines.bottom.set_visible(False)
        for corner in panels[1:, -1]:
            corner.set_axis_off()
    if has_curves:
        parts.draw_legend(axes, parts.format_axis_label(y_grid), parts.format_value_labels(y_grid))
    else:
        colors = ScalarMappable(Normalize(-limit, limit), COLOR_MAP)
        figure.colorbar(colors, ax=panels[0], label="Change in log-odds", pad=0.02)
    return axes


def _has_few_values(grid: Grid) -> bool:
    return isinstance(grid, LevelGrid) or len(grid.values) <= MAX_NUMBER_CURVES


def _has_histogram(grid: Grid) -> bool:
    return isinstance(grid, NumberGrid) and bool(grid.edges.size)


def _limit_levels(grid: Grid, max_count: int, notes: list[str]) -> Grid:
    """Keep the most frequent levels, and append a note to `notes` if that omits any."""
    if not isinstance(grid, LevelGrid):
        return grid
    notes += parts.describe_selection(max_count, len(grid.values), "most frequent levels")
    return parts.select_frequent_levels(grid, max_count)


def _draw_cells(axes: Axes, x_grid: Grid, y_grid: Grid, log_odds: Floats, limit: float, panel_count: int) -> None:
    """Draw a heat map of (y levels, x levels), with colors up to ±`limit`. Labels give fractions of the rows."""
    axes.pcolormesh(log_odds, cmap=COLOR_MAP, vmin=-limit, vmax=limit, edgecolors="white", linewidth=1)
    if log_odds.size * panel_count <= MAX_ANNOTATED_CELLS:
        for (row, column), value in np.ndenumerate(log_odds):
            color = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column + 0.5, row + 0.5, f"{value:+z.2f}", color=color, ha="center", va="center", fontsize=9)
    for axis, grid in ((axes.xaxis, x_grid), (axes.yaxis, y_grid)):
        pairs = zip(parts.format_value_labels(grid), grid.fractions, strict=True)
        labels = [f"{label} ({fraction:.0%})" for label, fraction in pairs]
        axis.set_ticks(np.arange(len(labels)) + 0.5, labels)
        axis.set_label_text(parts.format_axis_label(grid))
        if grid is x_grid and panel_count * len(labels) * max(map(len, labels)) > MAX_UNROTATED_CHARACTERS:
            axis.set_tick_params(labelrotation=45, labelrotation_mode="xtick")
    axes.set_ylim(len(log_odds), 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
