"""Draws the coefficients of a `gradient` or `sgd` fit by iteration."""

import math

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from logitd.codes import ErrorCode
from logitd.errors import ConflictError
from logitd.export.plots import effect_parts as parts
from logitd.export.plots.style import format_label, get_color
from logitd.model.record import Model

MAX_STACKED_PANELS = 4
PANEL_HEIGHT = 1.35  # in inches


def draw_weights(model: Model) -> Axes:
    """Each coefficient has its own panel, because their units differ."""
    paths = model.curves.coefficient_paths
    if paths is None:
        raise ConflictError(ErrorCode.NO_ITERATIONS, _explain_missing_paths(model))
    path_count = len(paths.labels)
    column_count = 1 if path_count <= MAX_STACKED_PANELS else 2
    row_count = math.ceil(path_count / column_count)
    step_name = "Pass" if model.training.solver == "sgd" else "Iteration"
    title = f"Coefficients by {step_name.lower()} of {model.training.solver}"
    notes = ["The largest coefficients, in the table's units."]
    figure = parts.create_figure(title, notes, 8, 1.2 + PANEL_HEIGHT * row_count)
    for index, (label, values) in enumerate(zip(paths.labels, paths.values, strict=True)):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.plot(paths.iterations, values, color=get_color(0), marker="o", markevery=[-1], markersize=4)
        axes.set_title(format_label(label), fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.grid(axis="y", color=parts.GRID_COLOR)
        is_last_in_column = index + column_count >= path_count
        axes.tick_params(labelsize=8, labelbottom=is_last_in_column)
        axes.set_xlabel(step_name if is_last_in_column else "")
    return axes


def _explain_missing_paths(model: Model) -> str:
    solver = model.training.solver
    if solver not in ("gradient", "sgd"):
        cause = f"this model was trained with solver={solver}"
    elif model.is_incremental_fit and solver == "gradient":
        cause = "this model is an update, which does not use gradient descent"
    else:
        cause = "this model was stored without them"
    return f"The plot weights needs the coefficients by iteration, but {cause}. Train with solver=gradient or sgd."
