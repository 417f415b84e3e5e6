"""Backtracking line search, and the progress measure that the deterministic solvers share."""

import math
from collections.abc import Callable
from typing import NamedTuple

from logitd.arrays import Floats

type ValueAndGradient = Callable[[Floats], tuple[float, Floats]]

MAX_EVALUATIONS = 59
ARMIJO_FRACTION = 1e-4
RELATIVE_ROUNDING_ERROR = 1e-14


class LineSearchResult(NamedTuple):
    step_size: float  # 0 if no step decreases the value
    value: float
    gradient: Floats
    evaluation_count: int


def search_line(
    evaluate: ValueAndGradient, parameters: Floats, direction: Floats, value: float, descent_rate: float
) -> LineSearchResult:
    """Shorten a unit step until it decreases `value` enough. `descent_rate` is minus the directional derivative."""
    step_size = 1.0
    for evaluation_count in range(1, MAX_EVALUATIONS + 1):
        new_value, gradient = evaluate(parameters + step_size * direction)
        if new_value <= value - ARMIJO_FRACTION * step_size * descent_rate + RELATIVE_ROUNDING_ERROR * abs(value):
            return LineSearchResult(step_size, new_value, gradient, evaluation_count)
        parabola_minimum = descent_rate * step_size / (2 * (new_value - value + descent_rate * step_size))
        step_size *= min(max(parabola_minimum, 0.1), 0.5) if math.isfinite(new_value) else 0.1
    return LineSearchResult(0, value, gradient, MAX_EVALUATIONS)


def estimate_progress(relative_suboptimality: float, tolerance: float) -> float:
    """Return the fraction of the required digits that are already correct."""
    correct_digits = -math.log10(max(relative_suboptimality, 1e-300))
    required_digits = -math.log10(min(max(tolerance, 1e-16), 0.5))
    return min(max(correct_digits / required_digits, 0), 1)
