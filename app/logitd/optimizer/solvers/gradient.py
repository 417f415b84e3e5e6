"""Batch gradient descent, with the caller's fixed step or with the Barzilai-Borwein step."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.objective import Objective
from logitd.optimizer.solvers.line_search import search_line
from logitd.optimizer.solvers.options import Solution, SolverOptions, build_divergence_error

DEFAULT_MAX_ITER = 10_000
VALUE_WINDOW = 10
STEP_WINDOW = 100


class Iterate(NamedTuple):
    parameters: Floats
    value: float
    is_converged: bool  # by the method's own criterion


def minimize_gradient_descent(objective: Objective, parameters: Floats, options: SolverOptions) -> Solution:
    value, gradient = objective.compute_value_and_gradient(parameters)
    solution = Solution(parameters, value, snapshots={0: parameters})
    max_iter = options.max_iter or DEFAULT_MAX_ITER
    if options.learning_rate:
        iterates = _take_fixed_steps(objective, parameters, value, gradient, options.learning_rate)
    else:
        iterates = _take_adaptive_steps(objective, parameters, value, gradient)
    for iterate in islice(iterates, max_iter):
        value_change = abs(iterate.value - solution.value)
        solution.is_converged = iterate.is_converged if options.tolerance is None else value_change < options.tolerance
        solution.record_iteration(iterate.parameters, iterate.value)
        options.on_progress(solution.iteration_count / max_iter)
        if solution.is_converged:
            break
    return solution


def _take_fixed_steps(
    objective: Objective, parameters: Floats, value: float, gradient: Floats, learning_rate: float
) -> Iterator[Iterate]:
    while True:
        previous_value = value
        parameters = parameters - learning_rate * gradient
        value, gradient = objective.compute_value_and_gradient(parameters)
        if not (math.isfinite(value) and np.isfinite(gradient).all()):
            raise build_divergence_error()
        yield Iterate(parameters, value, abs(value - previous_value) < 1e-10 * previous_value)


def _take_adaptive_steps(objective: Objective, parameters: Floats, value: float, gradient: Floats) -> Iterator[Iterate]:
    step_size = 4 / (objective.summary.total_weight * objective.design.column_count)
    recent_values = deque([value], VALUE_WINDOW)
    recent_step_sizes = deque([step_size], STEP_WINDOW)
    while True:
        stop_threshold = 1e-13 * max(recent_values[-1], objective.mean_weight)
        direction = -step_size * gradient
        descent_rate = step_size * float(gradient @ gradient)
        # These steps must sometimes increase the value, so they are compared with the worst recent one.
        reference_value = max(recent_values)
        result = search_line(objective.compute_value_and_gradient, parameters, direction, reference_value, descent_rate)
        parameter_change = result.step_size * direction
        curvature = float(parameter_change @ (result.gradient - gradient))
        if curvature > 0:
            step_size = float(parameter_change @ parameter_change) / curvature
        parameters = parameters + parameter_change
        gradient = result.gradient
        recent_values.append(result.value)
        recent_step_sizes.append(step_size)
        suboptimality = max(recent_step_sizes) * float(gradient @ gradient)
        yield Iterate(parameters, result.value, suboptimality < stop_threshold)
