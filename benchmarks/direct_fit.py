"""Fits in process, without parsing or HTTP. This is the only benchmark module that imports logitd.optimizer."""

from typing import NamedTuple

import numpy as np

from logitd.optimizer.solvers.dispatch import FitResult, solve_objective
from logitd.optimizer.solvers.options import SolverOptions
from tests.objectives import build_objective


class TypedTable(NamedTuple):
    numeric_columns: list[np.ndarray]
    level_code_columns: list[np.ndarray]
    labels: np.ndarray


def fit_table(
    table: TypedTable,
    l2: float = 1.0,
    l1: float = 0.0,
    *,
    solver: str = "auto",
    tune_l2: bool = False,
    max_iter: int | None = None,
    tolerance: float | None = None,
) -> FitResult:
    objective = build_objective(table.numeric_columns, table.labels, table.level_code_columns, l2=l2, l1=l1)
    return solve_objective(objective, solver, SolverOptions(max_iter=max_iter, tolerance=tolerance), tune=tune_l2)


def get_scaled_coefficients(fit: FitResult) -> np.ndarray:
    """Return the coefficients of the standardized columns: a row for each score, with the intercept first."""
    return fit.objective.parameter_map.build_coefficients(fit.solution.parameters)


def predict_probabilities(fit: FitResult, features: np.ndarray) -> np.ndarray:
    """Return (row, class) probabilities for (row, column) numeric `features` in the table's original units."""
    coefficients = fit.coefficients
    scores = coefficients[:, 1:] @ features.T + coefficients[:, :1]
    return fit.objective.family.compute_probabilities(scores).T
