"""The parts that the plots of main effects and of pairs share."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from logitd.arrays import Floats, Ints
from logitd.export.effects.grids import Grid, LevelGrid, NumberGrid, format_values
from logitd.export.plots.style import (
    REFERENCE_LINE_COLOR,
    compute_display_width,
    format_date_axis,
    format_label,
    get_color,
)
from logitd.schema.features import TableSchema

DISTRIBUTION_COLOR = "#b8c2cc"
GRID_COLOR = "#eee"
NOTE_COLOR = "#666"
MAX_BANDS = 4  # more would hide each other
MAX_LOG_TICKS = 9
MIN_SEPARATED_MAGNITUDE = 10_000
HEADER_HEIGHT = 0.65  # in inches
CHARACTER_WIDTH = 0.0088  # in inches, for each point of the font size


def create_figure(title: str, notes: Sequence[str], width: float, height: float) -> Figure:
    """Return a figure with `title` and, below it, a line of `notes`. `width` and `height` are in inches."""
    figure = Figure(figsize=(width, height))
    figure.set_layout_engine("constrained", rect=(0.005, 0.005, 0.99, 0.995 - HEADER_HEIGHT / height))
    note = " ".join(notes)
    figure.text(0.1 / width, 1 - 0.3 / height, title, fontsize=_fit_font_size(title, 13, width), fontweight="bold")
    figure.text(0.1 / width, 1 - 0.53 / height, note, fontsize=_fit_font_size(note, 9, width), color=NOTE_COLOR)
    return figure


def _fit_font_size(text: str, max_size: float, width: float) -> float:
    """Return a size in points at which `text` fits into `width` inches."""
    return min(max_size, width / (CHARACTER_WIDTH * compute_display_width(text)))


def describe_outcome(schema: TableSchema) -> str:
    target = format_label(schema.target)
    if schema.positive is None:
        return f"higher {target}" if schema.is_ordinal else target
    return f"{target} = {format_label(schema.class_names[schema.classes.index(schema.positive)])}"


def describe_selection(shown_count: int, total_count: int, description: str) -> list[str]:
    """Return a note if only some of the classes or levels are shown."""
    return [f"The {shown_count} {description} of {total_count:,}."] if shown_count < total_count else []


def select_scores(log_odds: Floats, max_count: int) -> Ints:
    """Return the indices of the classes whose effect varies most, in class order."""
    ranges = np.ptp(log_odds.reshape(len(log_odds), -1), axis=1)
    return np.sort(np.argsort(-ranges, kind="stable")[:max_count])


def select_frequent_levels(grid: LevelGrid, max_count: int) -> LevelGrid:
    indices = np.sort(np.argsort(-grid.fractions, kind="stable")[:max_count])
    return replace(grid, values=grid.values[indices], fractions=grid.fractions[indices])


def format_value_labels(grid: Grid) -> list[str]:
    values = format_values(grid, grid.values)
    return [format_label(value) if isinstance(value, str) else _format_number(value, abs(value)) for value in values]


def format_axis_label(grid: Grid) -> str:
    details = []
    if isinstance(grid, NumberGrid) and grid.feature.unit:
        details.append(format_label(grid.feature.unit))
    if isinstance(grid, NumberGrid) and grid.linear_width:
        details.append("log scale")
    name = format_label(grid.feature.name)
    return f"{name} ({', '.join(details)})" if details else name


def draw_curves(axes: Axes, grid: NumberGrid, log_odds: Floats, margins: Floats | None) -> None:
    """Draw one curve for each row of `log_odds`."""
    marker = "o" if grid.is_discrete or len(grid.values) == 1 else ""
    draw_style = "steps-post" if grid.has_steps else "default"
    for index, curve in enumerate(log_odds):
        color = get_color(index)
        axes.plot(grid.values, curve, color=color, linewidth=2.2, marker=marker, markersize=5, drawstyle=draw_style)
        if margins is not None and len(log_odds) <= MAX_BANDS:
            bounds = (curve - margins[index], curve + margins[index])
            axes.fill_between(
                grid.values, *bounds, color=color, alpha=0.16, linewidth=0, step="post" if grid.has_steps else None
            )
    draw_zero_line(axes)


def draw_zero_line(axes: Axes) -> None:
    axes.axhline(0, color=REFERENCE_LINE_COLOR, linewidth=0.8, zorder=1)
    axes.grid(axis="y", color=GRID_COLOR)
    axes.set_axisbelow(True)


def draw_legend(axes: Axes, title: str, labels: Sequence[str]) -> None:
    handles = [Line2D([], [], color=get_color(index), linewidth=2.2) for index in range(len(labels))]
    axes.legend(handles, labels, title=title, alignment="left", loc="upper left", bbox_to_anchor=(1, 1))


def draw_histogram(axes: Axes, grid: NumberGrid, *, is_horizontal: bool = True) -> None:
    """Draw the training distribution along the horizontal or the vertical axis."""
    widths = np.diff(grid.edges)
    gaps = widths * (0.4 if grid.is_discrete else 0.08)
    draw_bars = axes.bar if is_horizontal else axes.barh
    draw_bars(grid.edges[:-1] + gaps / 2, grid.fractions, widths - gaps, align="edge", color=DISTRIBUTION_COLOR)
    label_fraction_axis(axes.yaxis if is_horizontal else axes.xaxis)


def label_fraction_axis(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1, decimals=None if axis.get_view_interval()[1] < 0.02 else 0))
    axis.set_tick_params(labelsize=8, labelcolor=NOTE_COLOR)
    axis.set_label_text("Rows", fontsize=9, color=NOTE_COLOR)


def scale_number_axis(axes: Axes, grid: NumberGrid, *, is_horizontal: bool = True) -> None:
    """Set the scale, limits, ticks and label of the axis of a numeric or date feature."""
    axis = axes.xaxis if is_horizontal else axes.yaxis
    low, high = grid.edges[[0, -1]] if grid.is_discrete and grid.edges.size else grid.values[[0, -1]]
    if grid.linear_width:
        set_scale = axes.set_xscale if is_horizontal else axes.set_yscale
        set_scale("asinh", linear_width=grid.linear_width)
        axis.set_major_locator(FixedLocator(_list_log_ticks(low, high, grid.linear_width)))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=grid.is_discrete))
    if grid.feature.type == "datetime":
        format_date_axis(axis)
    else:
        axis.set_major_formatter(FuncFormatter(lambda value, _: _format_number(value, max(-low, high))))
    if low < high:
        set_limits = axes.set_xlim if is_horizontal else axes.set_ylim
        set_limits(low, high)
    axis.set_label_text(format_axis_label(grid))


def _list_log_ticks(low: float, high: float, linear_width: float) -> list[float]:
    """Return 0 and round values above about `linear_width`, as densely as `MAX_LOG_TICKS` allows."""
    exponents = range(math.floor(math.log10(linear_width)), math.floor(math.log10(max(-low, high))) + 1)
    for mantissas in ((1, 2, 5), (1, 3), (1,)):
        magnitudes = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        magnitudes = [magnitude for magnitude in magnitudes if magnitude >= linear_width / 2]
        ticks = sorted(tick for tick in (0, *magnitudes, *np.negative(magnitudes)) if low <= tick <= high)
        if len(ticks) <= MAX_LOG_TICKS:
            break
    return ticks[:: math.ceil(len(ticks) / MAX_LOG_TICKS) or 1]


def _format_number(value: float, max_magnitude: float) -> str:
    """`max_magnitude` is that of the axis. Numbers of up to four digits get no separator, because they may be years."""
    separator = "," if max_magnitude >= MIN_SEPARATED_MAGNITUDE else ""
    return f"{value:z{separator}.12g}".replace("-", "\N{MINUS SIGN}")
