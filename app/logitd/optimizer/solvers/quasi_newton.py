"""Preconditioned L-BFGS. With an exact preconditioner that is rebuilt at every step, it is Newton's method."""

import math
from collections import deque
from typing import NamedTuple

from logitd.arrays import Floats
from logitd.optimizer.preconditioners import Preconditioner, PreconditionerSchedule
from logitd.optimizer.solvers.line_search import ValueAndGradient, estimate_progress, search_line
from logitd.optimizer.solvers.options import Solution, SolverOptions

DEFAULT_MAX_ITER = 2000
MAX_CORRECTION_PAIRS = 20
FAST_CONVERGENCE_RATE = 0.02  # the fraction of the suboptimality that one step leaves
SLOW_CONVERGENCE_RATE = 0.05
RATE_SAFETY_FACTOR = 2


class CorrectionPair(NamedTuple):
    parameter_change: Floats
    gradient_change: Floats
    curvature: float  # their dot product


def minimize_quasi_newton(
    evaluate: ValueAndGradient,
    parameters: Floats,
    options: SolverOptions,
    schedule: PreconditionerSchedule,
    default_tolerance: float,
    min_value_scale: float,
) -> Solution:
    """Stop when a last, unevaluated step would leave under the tolerance times max(|value|, `min_value_scale`)."""
    tolerance = default_tolerance if options.tolerance is None else options.tolerance
    value, gradient = evaluate(parameters)
    solution = Solution(parameters, value)
    pass_count = 1
    previous_suboptimalities = deque([math.inf, math.inf], maxlen=2)
    pairs: deque[CorrectionPair] = deque(maxlen=MAX_CORRECTION_PAIRS)
    precondition = schedule.build_preconditioner(parameters, value, pass_count)
    while solution.iteration_count < (options.max_iter or DEFAULT_MAX_ITER):
        direction = -_apply_inverse_hessian(gradient, pairs, precondition)
        suboptimality = -float(gradient @ direction) / 2
        value_scale = max(abs(value), min_value_scale)
        remaining = suboptimality
        if solution.iteration_count:
            remaining = _predict_suboptimality(previous_suboptimalities, suboptimality)
        is_last_step = remaining <= tolerance * value_scale
        is_slow = suboptimality > SLOW_CONVERGENCE_RATE * previous_suboptimalities[-1] and not is_last_step
        if (is_slow or schedule.is_rebuilt_every_step) and schedule.is_rebuild_due(value, pass_count):
            pairs.clear()
            precondition = schedule.build_preconditioner(parameters, value, pass_count)
            continue
        if is_last_step:
            # A nearly singular Hessian can give a huge step, which must not be taken unevaluated.
            if suboptimality >= 0 and abs(direction).max() < 1:
                parameters = parameters + direction
                value -= suboptimality
            solution.record_iteration(parameters, value)
            solution.is_converged = True
            break
        result = search_line(evaluate, parameters, direction, value, 2 * suboptimality)
        pass_count += result.evaluation_count
        if not result.step_size:
            solution.is_converged = tolerance > 0 and suboptimality <= 1e-9 * value_scale
            break
        parameter_change = result.step_size * direction
        gradient_change = result.gradient - gradient
        curvature = float(parameter_change @ gradient_change)
        if curvature > 0:
            pairs.append(CorrectionPair(parameter_change, gradient_change, curvature))
        parameters = parameters + parameter_change
        value = result.value
        gradient = result.gradient
        previous_suboptimalities.append(suboptimality)
        solution.record_iteration(parameters, value)
        options.on_progress(estimate_progress(suboptimality / max(abs(value), min_value_scale), tolerance))
    return solution


def _predict_suboptimality(previous: deque[float], current: float) -> float:
    """After two fast steps, the next should leave about the same fraction of the suboptimality as the last did."""
    before_last, last = previous
    if current < FAST_CONVERGENCE_RATE * last and last < FAST_CONVERGENCE_RATE * before_last:
        return current * max(RATE_SAFETY_FACTOR * current / last, 0.01)
    return current


def _apply_inverse_hessian(gradient: Floats, pairs: deque[CorrectionPair], precondition: Preconditioner) -> Floats:
    """The two-loop recursion of L-BFGS."""
    if not pairs:
        return precondition(gradient)
    vector = gradient.copy()
    alphas = []
    for parameter_change, gradient_change, curvature in reversed(pairs):
        alphas.append(parameter_change @ vector / curvature)
        vector -= alphas[-1] * gradient_change
    newest = pairs[-1]
    predicted_curvature = float(newest.gradient_change @ precondition(newest.gradient_change))
    vector = precondition(vector) * (newest.curvature / max(predicted_curvature, 1e-300))
    for (parameter_change, gradient_change, curvature), alpha in zip(pairs, reversed(alphas), strict=True):
        vector += (alpha - gradient_change @ vector / curvature) * parameter_change
    return vector
