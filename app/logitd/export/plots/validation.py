"""Draws the results of validation: ROC, precision and recall, calibration and lift."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter
from matplotlib.typing import LegendLocType

from logitd.codes import ErrorCode
from logitd.errors import ConflictError
from logitd.export.plots import effect_parts as parts
from logitd.export.plots.style import REFERENCE_LINE_COLOR, format_label, get_color
from logitd.model.metrics import CalibrationBin
from logitd.model.record import Model, Points, Validation

WIDTH = 5.8  # in inches
HEIGHT = 5
MIN_ABBREVIATED_COUNT = 10_000
MAX_INSIDE_LEGEND_ENTRIES = 4


def draw_roc_curve(model: Model) -> Axes:
    validation = _require_validation(model, has_data=bool(model.curves.roc))
    title = "ROC curve" if validation.auc is None else f"ROC curve, AUC {validation.auc:.3f}"
    axes = _create_figure(model, title, class_count=len(model.curves.roc)).add_subplot()
    _draw_reference_line(axes, [0, 1], [0, 1])
    _draw_class_curves(axes, model.curves.roc, "lower right")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    return axes


def draw_precision_recall_curve(model: Model) -> Axes:
    curves = model.curves.precision_recall
    validation = _require_validation(model, has_data=bool(curves))
    title = "Precision-recall curve"
    if validation.average_precision is not None:
        title += f", average precision {validation.average_precision:.3f}"
    notes = ["The dotted line is the positive rate."] if len(curves) == 1 else []
    axes = _create_figure(model, title, notes, class_count=len(curves)).add_subplot()
    if len(curves) == 1 and (table := model.curves.thresholds):
        positive_rate = table.positive_weight / (table.positive_weight + table.negative_weight)
        _draw_reference_line(axes, [0, 1], [positive_rate] * 2)
    _draw_class_curves(axes, curves, "best")
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(-0.02, 1.02))
    axes.set_ylim(0, 1.05 * axes.dataLim.y1 or 1)
    return axes


def draw_calibration_curve(model: Model) -> Axes:
    curves = model.curves.calibration
    bins_by_class = model.curves.calibration_bins
    _require_validation(model, has_data=bool(curves))
    if not bins_by_class:
        notes = ["Bins may be small. Retrain for their counts."]
        axes = _create_figure(model, "Calibration", notes, class_count=len(curves)).add_subplot()
        _draw_class_curves(axes, curves, "upper left", marker="o", linestyle="")
    elif len(bins_by_class) == 1:
        (bins,) = bins_by_class.values()
        figure = _create_figure(model, "Calibration", ["With 95% intervals."])
        axes, count_axes = figure.subplots(2, height_ratios=[6, 1])
        _draw_class_curves(axes, curves, "upper left", marker="o")
        predicted, lows, highs = np.reshape([(item.predicted, item.low, item.high) for item in bins], (-1, 3)).T
        axes.vlines(predicted, lows, highs, color=get_color(0), alpha=0.45, linewidth=2)
        _draw_bin_counts(count_axes, bins)
    else:
        axes = _create_figure(model, "Calibration", class_count=len(curves)).add_subplot()
        count_notes = [_describe_bin_counts(bins) for bins in bins_by_class.values()]
        _draw_class_curves(axes, curves, "upper left", label_notes=count_notes, marker="o")
    # A rare class has only small probabilities, which the unit square would show as one point.
    limit = min(1.1 * max(*axes.dataLim.max, 1e-9), 1)
    _draw_reference_line(axes, [0, limit], [0, limit])
    axes.set(xlabel="Predicted probability", ylabel="Observed fraction")
    return axes


def draw_lift(model: Model) -> Axes:
    if model.table_schema.positive is None:
        detail = f"The plot lift needs two classes, and this model has {len(model.table_schema.classes)}. Use roc."
        raise ConflictError(ErrorCode.NO_VALIDATION, detail)
    deciles = (model.validation.lift if model.validation else None) or []
    _require_validation(model, has_data=any(decile.lift for decile in deciles))
    title = f"Lift for {parts.describe_outcome(model.table_schema)}"
    figure = _create_figure(model, title, ["The dotted lines are a random ranking."])
    lift_axes, gain_axes = figure.subplots(2, sharex=True)
    positions = np.arange(1, len(deciles) + 1)
    bars = lift_axes.bar(positions, [decile.lift or 0 for decile in deciles], 0.7, color=get_color(0))
    lift_axes.bar_label(bars, fmt="{:.2f}", padding=2, fontsize=9, color=parts.NOTE_COLOR)
    _draw_reference_line(lift_axes, [0.5, len(deciles) + 0.5], [1, 1])
    lift_axes.set(ylabel="Lift", ymargin=0.12)
    gain_axes.plot(positions, [decile.gain or 0 for decile in deciles], color=get_color(0), marker="o")
    _draw_reference_line(gain_axes, [1, len(deciles)], [1 / len(deciles), 1])
    gain_axes.set(xlabel="Decile, most probable first", ylabel="Cumulative gain", xticks=positions, ylim=(0, 1.06))
    gain_axes.yaxis.set_major_formatter(PercentFormatter(1))
    gain_axes.grid(axis="y", color=parts.GRID_COLOR)
    figure.align_ylabels()
    return lift_axes  # type: ignore[no-any-return]


def _require_validation(model: Model, *, has_data: bool) -> Validation:
    if model.validation and has_data:
        return model.validation
    detail = "This plot needs validation results that the model lacks. Retrain it with validation, on enough rows."
    raise ConflictError(ErrorCode.NO_VALIDATION, detail)


def _create_figure(model: Model, title: str, notes: Sequence[str] = (), class_count: int = 1) -> Figure:
    """`class_count` is the number of plotted classes."""
    assert model.validation
    method_note = f"From {format_label(model.validation.method)} validation."
    selection_notes = parts.describe_selection(class_count, len(model.table_schema.score_classes), "first classes")
    return parts.create_figure(title, [method_note, *notes, *selection_notes], WIDTH, HEIGHT)


def _draw_reference_line(axes: Axes, x_values: Sequence[float], y_values: Sequence[float]) -> None:
    axes.plot(x_values, y_values, color=REFERENCE_LINE_COLOR, linestyle=":", zorder=1)


def _draw_class_curves(
    axes: Axes,
    curves_by_class: dict[str, Points],
    legend_location: LegendLocType,
    *,
    label_notes: Sequence[str] = (),
    marker: str = "",
    linestyle: str = "-",
) -> None:
    lines: list[Line2D] = []
    for class_index, points in enumerate(curves_by_class.values()):
        x_values, y_values = np.reshape(points, (-1, 2)).T
        color = get_color(class_index)
        lines += axes.plot(x_values, y_values, color=color, marker=marker, markersize=4, linestyle=linestyle)
    labels = [format_label(class_name) for class_name in curves_by_class]
    if label_notes:
        labels = [f"{label}\n{note}" for label, note in zip(labels, label_notes, strict=False)]
    if len(lines) > MAX_INSIDE_LEGEND_ENTRIES or label_notes:
        axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    else:
        axes.legend(lines, labels, loc=legend_location)


def _draw_bin_counts(axes: Axes, bins: Sequence[CalibrationBin]) -> None:
    """The bars are evenly spaced, because bins of similar probabilities would overlap."""
    counts = [item.rows for item in bins]
    bars = axes.bar(range(len(bins)), counts, 0.8, color=parts.DISTRIBUTION_COLOR)
    axes.bar_label(bars, [_format_count(count) for count in counts], label_type="center", fontsize=8)
    axes.set_xticks(range(len(bins)), [f"{item.predicted:.2g}" for item in bins], fontsize=8)
    axes.set(yticks=[], ylabel="Rows", xlabel="Bin, by its mean predicted probability")
    axes.spines.left.set_visible(False)


def _describe_bin_counts(bins: Sequence[CalibrationBin]) -> str:
    counts = [item.rows for item in bins]
    extremes = dict.fromkeys(_format_count(count) for count in (min(counts, default=0), max(counts, default=0)))
    return f"{' to '.join(extremes)} rows in a bin"


def _format_count(count: float) -> str:
    """Return at most about five characters, which fit on a bar."""
    if count >= MIN_ABBREVIATED_COUNT:
        return EngFormatter(sep="")(float(f"{count:.3g}"))
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
