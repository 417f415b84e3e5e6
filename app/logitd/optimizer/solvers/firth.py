"""Firth's bias-reduced fit, which adds half the log determinant of the information to the log-likelihood."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints, Mask, sum_by_group
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky, solve_cholesky
from logitd.optimizer.objective import BlockLoss, Objective
from logitd.optimizer.preconditioners import (
    Preconditioner,
    PreconditionerOption,
    PreconditionerSchedule,
    build_exact_preconditioner,
)
from logitd.optimizer.row_blocks import RowBlock
from logitd.optimizer.solvers.options import Solution, SolverOptions
from logitd.optimizer.solvers.quasi_newton import minimize_quasi_newton
from logitd.optimizer.solvers.second_order import STRICT_TOLERANCE, minimize_auto

DEFAULT_MAX_ITER = 200


class FirthEvaluation(NamedTuple):
    value: float
    gradient: Floats
    covariance: Floats  # the inverse of the information


def evaluate_firth_objective(objective: Objective, parameters: Floats) -> FirthEvaluation:
    """Firth's term depends on the rows, so it wraps the objective instead of being one of its penalties."""
    lower = compute_cholesky(objective.compute_hessian(parameters), 1e-15)
    covariance = invert_cholesky(lower)
    value, gradient = objective.compute_value_and_gradient(parameters)
    loss = objective.bind_parameters(parameters)
    column_mask = objective.parameter_map.free_column_mask
    firth_gradient = objective.blocks.map_reduce(partial(_compute_firth_gradient, loss, column_mask, covariance))
    return FirthEvaluation(
        value=value - float(np.log(lower.diagonal()).sum()),
        gradient=gradient - objective.parameter_map.extract_parameters(firth_gradient),
        covariance=covariance,
    )


def _compute_firth_gradient(loss: BlockLoss, column_mask: Mask, covariance: Floats, block: RowBlock) -> Floats:
    scores = loss.compute_scores(block)
    hessian_weights = loss.family.compute_row_hessians(scores, block.targets).diagonal
    leverages = hessian_weights * loss.design.select_columns(block, column_mask).compute_quadratic_forms(covariance)
    return loss.design.compute_gradient(block, leverages * np.tanh(-scores / 2) / 2)  # the last factor is 1/2 - p


def minimize_reduced_firth_objective(objective: Objective, optimum: Floats, fixed_indices: Ints) -> float:
    """Return the minimum with the parameters at `fixed_indices` at 0, or NaN. Firth's term stays the full model's."""
    kept_indices = np.setdiff1d(np.arange(len(optimum)), fixed_indices)

    def expand_parameters(kept_parameters: Floats) -> Floats:
        return sum_by_group(kept_indices, kept_parameters, len(optimum))

    def evaluate(kept_parameters: Floats) -> tuple[float, Floats]:
        value, gradient, _ = evaluate_firth_objective(objective, expand_parameters(kept_parameters))
        return value, gradient[kept_indices]

    def build_preconditioner(kept_parameters: Floats) -> Preconditioner:
        hessian = objective.compute_hessian(expand_parameters(kept_parameters))
        return partial(solve_cholesky, compute_cholesky(hessian[np.ix_(kept_indices, kept_indices)]))

    if not kept_indices.size:
        return evaluate(np.zeros(0))[0]
    start = min(optimum[kept_indices], np.zeros(len(kept_indices)), key=lambda point: evaluate(point)[0])
    schedule = PreconditionerSchedule([PreconditionerOption(4, build_preconditioner, is_exact=True)])
    options = SolverOptions(max_iter=DEFAULT_MAX_ITER)
    solution = minimize_quasi_newton(evaluate, start, options, schedule, STRICT_TOLERANCE, objective.mean_weight)
    return solution.value if solution.is_converged else np.nan


def minimize_firth(objective: Objective, parameters: Floats, options: SolverOptions) -> Solution:
    # A ridge fit is a cheap warm start, and it absorbs an offset that would make the information singular.
    ridge_objective = objective.replace_l2(objective.mean_weight)
    parameters = minimize_auto(ridge_objective, parameters, SolverOptions(seed=options.seed)).parameters
    option = PreconditionerOption(4, partial(build_exact_preconditioner, objective), is_exact=True)
    return minimize_quasi_newton(
        lambda point: evaluate_firth_objective(objective, point)[:2],
        parameters,
        replace(options, max_iter=options.max_iter or DEFAULT_MAX_ITER),
        PreconditionerSchedule([option]),
        STRICT_TOLERANCE,
        objective.mean_weight,
    )
