"""L1 and the elastic net: proximal quasi-Newton steps on a working set of parameters, which gives exact zeros."""

import math
from dataclasses import replace

import numpy as np

from logitd import limits
from logitd.arrays import Floats, Mask
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError
from logitd.optimizer.kernels.solvers import run_coordinate_descent
from logitd.optimizer.objective import Objective
from logitd.optimizer.sampling import draw_sample
from logitd.optimizer.solvers.line_search import estimate_progress, search_line
from logitd.optimizer.solvers.options import Solution, SolverOptions

DEFAULT_MAX_ITER = 500
MIN_WORKING_SET_GROWTH = 300
MAX_SAMPLED_HESSIAN_ITERATIONS = 20
MAX_WORKING_SET_SIZE = 2 * limits.MAX_HESSIAN_COEFFICIENTS


def minimize_proximal(objective: Objective, parameters: Floats, options: SolverOptions) -> Solution:
    sample_objective = draw_sample(objective, options.seed)
    if sample_objective and not options.is_warm_start:
        sample_options = SolverOptions(max_iter=20, tolerance=1e-4)
        parameters = _run_proximal_steps(sample_objective, None, parameters, sample_options).parameters
    return _run_proximal_steps(objective, sample_objective, parameters, options)


def _run_proximal_steps(
    objective: Objective, sample_objective: Objective | None, parameters: Floats, options: SolverOptions
) -> Solution:
    default_tolerance = 1e-10 if sample_objective else 1e-13
    tolerance = default_tolerance if options.tolerance is None else options.tolerance
    free_mask = objective.parameter_map.free_mask
    l1_strengths = objective.l1 * np.broadcast_to(objective.penalty_factors, free_mask.shape)[free_mask]
    value, gradient = objective.compute_value_and_gradient(parameters)
    solution = Solution(parameters, value)
    working_set = np.zeros(len(parameters), bool)
    hessian: Floats = np.empty((0, 0))
    last_descent_rate = math.inf
    value_at_build = math.inf
    is_slow = False
    while solution.iteration_count < (options.max_iter or DEFAULT_MAX_ITER):
        required_set = _select_working_set(objective, parameters, gradient, l1_strengths)
        is_stale = value_at_build - value > 0.02 * value or solution.iteration_count % 5 == 0
        if (required_set & ~working_set).any() or (is_slow and is_stale):
            working_set = required_set
            value_at_build = value
            is_early = solution.iteration_count < MAX_SAMPLED_HESSIAN_ITERATIONS
            source = sample_objective if sample_objective and is_early else objective
            use_float32 = source is sample_objective or tolerance > 1e-6
            hessian = _compute_working_hessian(source, parameters, working_set, use_float32=use_float32)
        direction = _compute_direction(hessian, gradient, parameters, l1_strengths, working_set)
        l1_change = l1_strengths @ (abs(parameters + direction) - abs(parameters))
        descent_rate = -float(gradient @ direction + l1_change)
        value_scale = max(abs(value), objective.mean_weight)
        if descent_rate / 2 <= tolerance * value_scale:
            solution.record_iteration(parameters + direction + 0.0, value - descent_rate / 2)  # + 0.0 removes -0.0
            solution.is_converged = True
            break
        result = search_line(objective.compute_value_and_gradient, parameters, direction, value, descent_rate)
        if not result.step_size:
            break
        parameter_change = result.step_size * direction
        apply_bfgs_update(hessian, parameter_change[working_set], (result.gradient - gradient)[working_set])
        parameters = parameters + parameter_change
        value = result.value
        gradient = result.gradient
        is_slow = descent_rate > 0.05 * last_descent_rate
        last_descent_rate = descent_rate
        solution.record_iteration(parameters, value)
        options.on_progress(estimate_progress(descent_rate / value_scale, tolerance))
    return solution


def _select_working_set(objective: Objective, parameters: Floats, gradient: Floats, l1_strengths: Floats) -> Mask:
    """Return the nonzero parameters, and the zero ones that violate their optimality condition most."""
    if len(parameters) <= MIN_WORKING_SET_GROWTH:
        return np.ones(len(parameters), bool)
    working_set: Mask = (parameters != 0) | (l1_strengths == 0)
    kkt_violation = np.where(working_set, 0, abs(gradient) / np.where(working_set, 1, l1_strengths))
    candidates = np.argsort(-kkt_violation)[: max(MIN_WORKING_SET_GROWTH, int(working_set.sum()) // 2)]
    working_set[candidates[kkt_violation[candidates] > 1]] = True
    restricted = objective.parameter_map.restrict_parameters(parameters, working_set)
    if restricted.free_column_mask.sum() * restricted.free_score_mask.sum() > MAX_WORKING_SET_SIZE:
        raise LimitExceededError(
            ErrorCode.TOO_MANY_COEFFICIENTS,
            f"With l1={objective.l1:g}, the working set has over {MAX_WORKING_SET_SIZE:,} coefficients. "
            "Raise l1, or use l2 alone.",
        )
    return working_set


def _compute_working_hessian(
    objective: Objective, parameters: Floats, working_set: Mask, *, use_float32: bool
) -> Floats:
    dtype = np.float32 if use_float32 else np.float64
    restricted = replace(objective, parameter_map=objective.parameter_map.restrict_parameters(parameters, working_set))
    hessian = restricted.compute_hessian(parameters[working_set], dtype)
    hessian.flat[:: len(hessian) + 1] *= 1 + 10 * np.finfo(dtype).eps
    return hessian


def _compute_direction(
    hessian: Floats, gradient: Floats, parameters: Floats, l1_strengths: Floats, working_set: Mask
) -> Floats:
    """Return the step to the minimum of the quadratic model plus the L1 penalty."""
    minimum = parameters[working_set]
    max_sweeps = max(20, min(5000, 10**9 // max(hessian.size, 1)))
    run_coordinate_descent(
        np.ascontiguousarray(hessian), gradient[working_set], minimum, l1_strengths[working_set], max_sweeps
    )
    direction = np.zeros(len(parameters))
    direction[working_set] = minimum - parameters[working_set]
    return direction


def apply_bfgs_update(hessian: Floats, parameter_change: Floats, gradient_change: Floats) -> None:
    predicted_change = hessian @ parameter_change
    curvature = parameter_change @ gradient_change
    predicted_curvature = parameter_change @ predicted_change
    if curvature > 1e-8 * predicted_curvature > 0:
        added = np.outer(gradient_change, gradient_change / curvature)
        hessian += added - np.outer(predicted_change, predicted_change / predicted_curvature)
