"""Draws the objective by iteration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from logitd.export.plots.style import create_axes, get_color
from logitd.model.record import Model

MAX_MARKED_ITERATIONS = 39


def draw_convergence_curve(model: Model) -> Axes:
    status = "converged" if model.training.converged else "did not converge"
    axes = create_axes(f"Convergence of {model.training.solver}: {status}")
    iterations, objective_values = np.reshape(model.curves.convergence, (-1, 2)).T
    marker = "o" if len(iterations) <= MAX_MARKED_ITERATIONS else ""
    axes.plot(iterations, objective_values, color=get_color(0), marker=marker)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Pass" if model.training.solver == "sgd" else "Iteration", ylabel="Objective")
    return axes
