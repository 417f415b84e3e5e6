"""The solvers `newton`, `lbfgs` and `auto`. They differ only in their preconditioners."""

import math
from functools import partial

from logitd.arrays import Floats
from logitd.optimizer.objective import Objective
from logitd.optimizer.preconditioners import (
    INITIAL_BUDGET_PASSES,
    PreconditionerOption,
    PreconditionerSchedule,
    build_diagonal_preconditioner,
    build_exact_preconditioner,
    build_shared_preconditioner,
    list_preconditioners,
)
from logitd.optimizer.sampling import draw_sample
from logitd.optimizer.solvers.options import Solution, SolverOptions
from logitd.optimizer.solvers.quasi_newton import minimize_quasi_newton

STRICT_TOLERANCE = 1e-13
SAMPLED_TOLERANCE = 2e-9  # where each further digit costs a pass over many rows
WARM_START_TOLERANCE = 1e-4
MIN_WARM_START_ROWS_PER_PARAMETER = 15  # the optimum of a smaller sample is too noisy to repay its Hessians


def minimize_newton(objective: Objective, parameters: Floats, options: SolverOptions) -> Solution:
    option = PreconditionerOption(0, partial(build_exact_preconditioner, objective), is_exact=True)
    return _minimize_with_schedule(objective, parameters, options, PreconditionerSchedule([option]))


def minimize_lbfgs(objective: Objective, parameters: Floats, options: SolverOptions) -> Solution:
    schedule = PreconditionerSchedule([PreconditionerOption(5, partial(build_diagonal_preconditioner, objective))])
    return _minimize_with_schedule(objective, objective.center_across_classes(parameters), options, schedule)


def minimize_auto(objective: Objective, parameters: Floats, options: SolverOptions) -> Solution:
    """Solve a sample, then use its Hessian to reach the optimum in a few passes over all rows."""
    parameters = objective.center_across_classes(parameters)
    if objective.shared_hessian is not None:
        return _minimize_with_schedule(objective, parameters, options, _schedule_shared_hessian(objective))
    sample_objective = draw_sample(objective, options.seed, is_for_preconditioner=True)
    preconditioners = list_preconditioners(objective, sample_objective)
    if sample_objective is None:
        return _minimize_with_schedule(objective, parameters, options, PreconditionerSchedule(preconditioners))
    sample_rows = sample_objective.summary.row_count
    min_rows = MIN_WARM_START_ROWS_PER_PARAMETER * objective.parameter_count
    if not options.is_warm_start and min_rows < sample_rows < objective.summary.row_count / 4:
        parameters = _compute_warm_start(sample_objective, parameters)
    first_index = max(
        index
        for index, option in enumerate(preconditioners)
        if not option.is_exact and option.cost_passes <= INITIAL_BUDGET_PASSES
    )
    schedule = PreconditionerSchedule(preconditioners, first_index)
    is_diagonal = first_index == 0
    tolerance = STRICT_TOLERANCE if is_diagonal else SAMPLED_TOLERANCE
    return _minimize_with_schedule(objective, parameters, options, schedule, tolerance)


def _schedule_shared_hessian(objective: Objective) -> PreconditionerSchedule:
    shared_option = PreconditionerOption(math.inf, partial(build_shared_preconditioner, objective))  # never rebuilt
    exact_options = [option for option in list_preconditioners(objective, None) if option.is_exact]
    return PreconditionerSchedule([shared_option, *exact_options], first_index=0)


def _compute_warm_start(sample_objective: Objective, parameters: Floats) -> Floats:
    if not sample_objective.has_prior:
        # A sample overfits where the table does not, so it is penalized like a table of its own size.
        sample_objective = sample_objective.replace_l2(max(sample_objective.l2, 10 * sample_objective.mean_weight))
    schedule = PreconditionerSchedule(list_preconditioners(sample_objective, None, float32_only=True))
    options = SolverOptions(max_iter=30)
    return _minimize_with_schedule(sample_objective, parameters, options, schedule, WARM_START_TOLERANCE).parameters


def _minimize_with_schedule(
    objective: Objective,
    parameters: Floats,
    options: SolverOptions,
    schedule: PreconditionerSchedule,
    tolerance: float = STRICT_TOLERANCE,
) -> Solution:
    evaluate = objective.compute_value_and_gradient
    return minimize_quasi_newton(evaluate, parameters, options, schedule, tolerance, objective.mean_weight)
