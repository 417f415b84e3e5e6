"""Selects and runs a solver, after tuning the L2 strength if that is requested."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.glm.families import BaseFamily, Binomial, Multinomial, Ordinal
from logitd.glm.penalties import L1Penalty, QuadraticPenalty, RidgePenalty
from logitd.optimizer.config import initialize_parameters
from logitd.optimizer.objective import Objective
from logitd.optimizer.solvers.dual import build_dual_problem, is_dual_smaller
from logitd.optimizer.solvers.firth import minimize_firth
from logitd.optimizer.solvers.gradient import minimize_gradient_descent
from logitd.optimizer.solvers.options import Solution, SolverOptions, build_divergence_error, scale_progress
from logitd.optimizer.solvers.proximal import minimize_proximal
from logitd.optimizer.solvers.second_order import minimize_auto, minimize_lbfgs, minimize_newton
from logitd.optimizer.solvers.sgd import minimize_sgd
from logitd.optimizer.tuning import tune_l2


class Solver(NamedTuple):
    minimize: Callable[[Objective, Floats, SolverOptions], Solution]
    penalty_types: tuple[type, ...] = (RidgePenalty, QuadraticPenalty)
    family_types: tuple[type[BaseFamily], ...] = (Binomial, Multinomial, Ordinal)

    def is_applicable(self, objective: Objective) -> bool:
        has_supported_penalties = all(isinstance(penalty, self.penalty_types) for penalty in objective.penalties)
        return has_supported_penalties and isinstance(objective.family, self.family_types)


# A name stands for the first of its solvers that supports the objective.
SOLVERS = {
    "auto": [Solver(minimize_auto), Solver(minimize_proximal, (RidgePenalty, QuadraticPenalty, L1Penalty))],
    "newton": [Solver(minimize_newton)],
    "lbfgs": [Solver(minimize_lbfgs)],
    "gradient": [Solver(minimize_gradient_descent)],
    "sgd": [Solver(minimize_sgd, (RidgePenalty,), (Binomial, Multinomial))],
    "firth": [Solver(minimize_firth, (), (Binomial,))],
}
DEFAULT_OPTIONS = SolverOptions()


@dataclass(frozen=True)
class FitResult:
    objective: Objective
    solution: Solution

    @property
    def coefficients(self) -> Floats:
        """The (scores, columns) coefficients of the unscaled columns."""
        scaled = self.objective.parameter_map.build_coefficients(self.solution.parameters)
        return self.objective.design.unscale_coefficients(scaled)


def select_solver(name: str, objective: Objective) -> Solver:
    for solver in SOLVERS[name]:
        if solver.is_applicable(objective):
            return solver
    penalty_names = [type(penalty).__name__ for penalty in objective.penalties]
    raise ValueError(f"solver={name} does not support the {objective.family.kind} family with {penalty_names}")


def solve_objective(
    objective: Objective,
    solver_name: str = "auto",
    options: SolverOptions = DEFAULT_OPTIONS,
    *,
    init: str | None = None,
    tune: bool = False,
    warm_start: Floats | None = None,
) -> FitResult:
    """`warm_start` holds unscaled coefficients near the optimum. It saves time and changes no result."""
    if not objective.parameter_count:
        return FitResult(objective, Solution(np.zeros(0), objective.compute_value(np.zeros(0)), is_converged=True))
    solver = select_solver(solver_name, objective)
    is_auto = solver_name == "auto"
    dual = build_dual_problem(objective) if (tune or is_auto) and is_dual_smaller(objective) else None
    smallest_objective = dual.objective if dual else objective
    start = None
    tuning_options = replace(options, on_progress=scale_progress(options.on_progress, 0, 0.8))
    tuning_result = tune_l2(objective, smallest_objective, tuning_options) if tune else None
    if tuning_result:
        l2, start, shared_hessian = tuning_result
        objective = replace(objective.replace_l2(l2), shared_hessian=shared_hessian)
        smallest_objective = dual.objective.replace_l2(l2) if dual else objective
    elif warm_start is not None and not dual:
        start = objective.parameter_map.extract_parameters(objective.design.scale_coefficients(warm_start))

    solved_objective = smallest_objective if is_auto else objective
    if start is not None and is_auto and init is None and options.max_iter is None:
        options = replace(options, is_warm_start=True)
    else:
        start = initialize_parameters(solved_objective, init or ("zeros" if options.learning_rate else None))
    solution = solver.minimize(solved_objective, start, options)
    if dual and is_auto:
        solution.parameters = dual.recover_primal_parameters(solution.parameters)
    if not np.isfinite(solution.value):
        raise build_divergence_error("Raise l2, or omit it.")
    if not options.learning_rate:
        solution.parameters = objective.center_across_classes(solution.parameters)
    return FitResult(objective, solution)
