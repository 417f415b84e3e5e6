"""Draws an effect: its curve, its 95% band and the training distribution of its feature."""

import numpy as np
from matplotlib.axes import Axes

from logitd.arrays import Floats, Ints
from logitd.export.effects.curve import EffectCurve, compute_effect_curve
from logitd.export.effects.grids import LevelGrid, NumberGrid, build_grid
from logitd.export.effects.lookup import build_unknown_effect_error, find_effect
from logitd.export.plots import effect_parts as parts
from logitd.export.plots.boundary import select_features
from logitd.export.plots.effect_pair import draw_pair
from logitd.export.plots.style import REFERENCE_LINE_COLOR, format_label, get_color
from logitd.model.effects import list_effects
from logitd.options import PlotOptions
from logitd.schema.features import TableSchema
from logitd.scoring.scorer import Scorer

CURVE_POINTS = 101
MAX_CLASSES = 8
MAX_LEVELS = 30
ROW_HEIGHT = 0.24  # in inches, for one class


def draw_effect(scorer: Scorer, options: PlotOptions, covariance_factor: Floats | None) -> Axes:
    features = _select_effect(scorer, options)
    if len(features) == 2:
        return draw_pair(scorer, covariance_factor, features)
    grid = build_grid(scorer.model, features[0], CURVE_POINTS, trim_tails=True)
    if isinstance(grid, LevelGrid):
        return _draw_levels(scorer, covariance_factor, parts.select_frequent_levels(grid, MAX_LEVELS))
    return _draw_number(scorer, covariance_factor, grid)


def _select_effect(scorer: Scorer, options: PlotOptions) -> tuple[str, ...]:
    """Return the features that x and y name, in that order, or by default those of the most important effect."""
    spec = scorer.model.spec
    name = options.x or options.y
    if name is None:
        return tuple(list_effects(scorer.model)[0]["features"])
    if not (options.x and options.y):
        return find_effect(spec, name)
    features = tuple(feature.name for feature in select_features(scorer, options))
    if features not in spec.effects and features[::-1] not in spec.effects:
        raise build_unknown_effect_error(spec, ":".join(features))
    return features


def _draw_number(scorer: Scorer, covariance_factor: Floats | None, grid: NumberGrid) -> Axes:
    name = grid.feature.name
    curve = compute_effect_curve(scorer, covariance_factor, {name: grid.values})
    score_indices = parts.select_scores(curve.log_odds, MAX_CLASSES)
    has_band = curve.margins is not None and len(score_indices) <= parts.MAX_BANDS
    notes = _list_notes(curve, score_indices, "with a 95% band" if has_band else None)
    figure = parts.create_figure(_format_title(scorer.schema, name), notes, 8, 4.8)
    height_ratios = [5, 1] if grid.edges.size else [1]
    width_ratios = [1] if grid.zero_fraction is None else [1, 9]
    panels = figure.subplots(
        len(height_ratios),
        len(width_ratios),
        sharex="col",
        sharey="row",
        squeeze=False,
        height_ratios=height_ratios,
        width_ratios=width_ratios,
    )
    axes: Axes = panels[0, -1]
    parts.draw_curves(axes, grid, *curve.select_scores(score_indices))
    if grid.zero_fraction is not None:
        zero_curve = compute_effect_curve(scorer, covariance_factor, {name: np.zeros(1)})
        _draw_zero(list(panels[:, 0]), zero_curve.select_scores(score_indices), grid.zero_fraction)
    if grid.edges.size:
        parts.draw_histogram(panels[1, -1], grid)
        parts.label_fraction_axis(panels[1, 0].yaxis)
    parts.scale_number_axis(panels[-1, -1], grid)
    panels[0, 0].set_ylabel("Change in log-odds")
    for panel in panels.flat:
        panel.label_outer(remove_inner_ticks=True)
    for panel in panels[:, 1:].flat:
        panel.spines.left.set_visible(False)
    figure.align_ylabels()
    _draw_class_legend(axes, scorer.schema, score_indices)
    return axes


def _draw_zero(panels: list[Axes], curve: EffectCurve, zero_fraction: float) -> None:
    """Draw the zero indicator's point in the first of `panels`, and its fraction of the rows in any second one."""
    for index, offset in enumerate(_list_offsets(len(curve.log_odds))):
        margin = None if curve.margins is None else curve.margins[index]
        panels[0].errorbar(offset, curve.log_odds[index], yerr=margin, fmt="o", color=get_color(index))
    parts.draw_zero_line(panels[0])
    for panel in panels[1:]:
        panel.bar(0, zero_fraction, 0.4, color=parts.DISTRIBUTION_COLOR)
    panels[-1].set_xlim(-0.5, 0.5)
    panels[-1].set_xticks([0], ["0 or\nmissing"])


def _draw_levels(scorer: Scorer, covariance_factor: Floats | None, grid: LevelGrid) -> Axes:
    curve = compute_effect_curve(scorer, covariance_factor, {grid.feature.name: grid.values})
    score_indices = parts.select_scores(curve.log_odds, MAX_CLASSES)
    level_count = len(grid.values)
    notes = _list_notes(curve, score_indices, None if curve.margins is None else "with 95% intervals")
    notes += parts.describe_selection(level_count, len(grid.feature.levels), "most frequent levels")
    height = max(1.3 + ROW_HEIGHT * level_count * max(len(score_indices) / 3, 1), 3.6)
    figure = parts.create_figure(_format_title(scorer.schema, grid.feature.name), notes, 8, height)
    axes, fraction_axes = figure.subplots(1, 2, sharey=True, width_ratios=[5, 1])

    labels = parts.format_value_labels(grid)
    log_odds, margins = curve.select_scores(score_indices)
    positions = _order_levels(labels, log_odds, grid.fractions).argsort()
    for index, offset in enumerate(_list_offsets(len(log_odds))):
        margin = None if margins is None else margins[index]
        axes.errorbar(log_odds[index], positions + offset, xerr=margin, fmt="o", color=get_color(index), markersize=5)
    axes.axvline(0, color=REFERENCE_LINE_COLOR, linewidth=0.8, zorder=1)
    axes.set_yticks(positions, labels)
    axes.set(ylim=(level_count - 0.4, -0.6), xlabel="Change in log-odds", axisbelow=True)
    axes.grid(axis="y", color=parts.GRID_COLOR)
    fraction_axes.barh(positions, grid.fractions, 0.6, color=parts.DISTRIBUTION_COLOR)
    parts.label_fraction_axis(fraction_axes.xaxis)
    for panel in (axes, fraction_axes):
        panel.tick_params(axis="y", length=0)
    _draw_class_legend(fraction_axes, scorer.schema, score_indices)
    return axes  # type: ignore[no-any-return]


def _order_levels(labels: list[str], log_odds: Floats, fractions: Floats) -> Ints:
    """Numbered levels keep their order. Others are sorted by effect or, for several classes, by frequency."""
    if all(label[:1].isdigit() or label.startswith("(") for label in labels):
        return np.arange(len(labels))
    return np.argsort(-log_odds[0] if len(log_odds) == 1 else -fractions, kind="stable")


def _list_offsets(class_count: int) -> Floats:
    """Return the offsets that separate the points of the classes at one level."""
    return np.linspace(-0.4, 0.4, class_count + 2)[1:-1]


def _format_title(schema: TableSchema, feature_name: str) -> str:
    return f"Effect of {format_label(feature_name)} on {parts.describe_outcome(schema)}"


def _list_notes(curve: EffectCurve, score_indices: Ints, band_description: str | None) -> list[str]:
    note = f"Against the average row, {band_description}." if band_description else "Against the average row."
    return [note, *parts.describe_selection(len(score_indices), len(curve.log_odds), "most affected classes")]


def _draw_class_legend(axes: Axes, schema: TableSchema, score_indices: Ints) -> None:
    if len(schema.score_classes) > 1:
        labels = [format_label(schema.class_names[index]) for index in score_indices]
        parts.draw_legend(axes, format_label(schema.target), labels)
