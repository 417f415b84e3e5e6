"""Detects separation, which leaves an unpenalized fit without a finite optimum."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag, eigh

from logitd.arrays import Floats, Ints
from logitd.glm.families import MAX_LOG_GAP
from logitd.optimizer.cholesky import is_positive_definite
from logitd.optimizer.margins import Margins
from logitd.optimizer.objective import Objective

MAX_FLAT_VARIANCE = 1e-6  # the mean of p (1 - p) along a flat direction
MAX_RELATIVE_VIOLATION = 1e-6  # of the largest margin

MAX_PROGRAM_PARAMETERS = 1000
MAX_PROGRAM_ROUNDS = 100
MIN_ADDED_CONSTRAINTS = 100  # in each round
PROGRAM_TOLERANCE = 1e-9


def compute_metric(objective: Objective) -> Floats:
    """Return the matrix whose quadratic form in the parameters is the weighted sum of the squared scores."""
    gram = objective.compute_gram(objective.parameter_map.free_column_mask)
    gap_indices = np.arange(len(gram) - objective.family.gap_count, len(gram))
    gram[gap_indices, gap_indices] = objective.summary.label_weights[1 : 1 + len(gap_indices)]
    return np.asarray(block_diag(*[gram] * int(objective.parameter_map.free_score_mask.sum())))


def has_flat_direction(hessian: Floats, metric: Floats) -> bool:
    """Return whether the loss has almost no curvature in some direction. Separation causes that, and so do outliers."""
    return not is_positive_definite(hessian - MAX_FLAT_VARIANCE * metric)


def find_separating_columns(objective: Objective, parameters: Floats, hessian: Floats, metric: Floats) -> Ints:
    """Return the columns along which the loss decreases without bound, strongest first.

    `parameters` is where Newton's method stopped, and `hessian` the Hessian there.
    """
    margins = Margins.from_objective(objective)
    for direction in _generate_directions(objective, margins, parameters, hessian, metric):
        margin_ranges = np.array(objective.blocks.map_reduce(partial(margins.compute_range, direction)))
        min_margin = max(-margin_ranges.min() / MAX_RELATIVE_VIOLATION, PROGRAM_TOLERANCE * abs(direction).max())
        if margin_ranges.max() > min_margin:
            strengths = abs(direction[:, : objective.gap_start]).max(axis=0)
            strengths[0] = 0
            return np.argsort(-strengths)[: np.count_nonzero(strengths > 0.1 * strengths.max())]
    return np.zeros(0, int)


def _generate_directions(
    objective: Objective, margins: Margins, parameters: Floats, hessian: Floats, metric: Floats
) -> Iterator[Floats]:
    """Yield candidates in the coordinates of `margins`. The fit's own are cheap, but they can miss separation."""
    for vector in [*_project_onto_flat_subspaces(parameters, hessian, metric), parameters]:
        unscaled = objective.design.unscale_coefficients(objective.parameter_map.expand_parameters(vector))
        # The margins take the gaps themselves, not their logarithms.
        log_gaps = parameters[len(parameters) - objective.family.gap_count :]
        unscaled[:, objective.gap_start :] = np.exp(np.minimum(log_gaps, MAX_LOG_GAP))
        yield margins.design.scale_coefficients(unscaled)
    if objective.parameter_count <= MAX_PROGRAM_PARAMETERS:
        yield _maximize_margins(objective, margins)


def _project_onto_flat_subspaces(parameters: Floats, hessian: Floats, metric: Floats) -> list[Floats]:
    """Outliers also flatten directions that have an optimum, so the subspaces are ever flatter."""
    metric = metric + np.diag(1e-13 * metric.diagonal())
    curvatures, flat_vectors = eigh(hessian, metric, subset_by_value=(-np.inf, MAX_FLAT_VARIANCE))
    coordinates = flat_vectors.T @ (metric @ parameters)
    subspace_sizes = np.unique(np.searchsorted(curvatures, MAX_FLAT_VARIANCE * 0.1 ** np.arange(10)))
    return [flat_vectors[:, :size] @ coordinates[:size] for size in subspace_sizes[::-1]]


def _maximize_margins(objective: Objective, margins: Margins) -> Floats:
    """Maximize the sum of the margins with none negative, by linear programming. Without separation the result is 0.

    The program has the constraints of only those rows that an earlier round violated, so it stays small.
    """
    from scipy.optimize import linprog  # slow to import, and rarely needed

    costs = -objective.blocks.map_reduce(margins.sum_constraints) / objective.summary.row_count
    added_count = max(MIN_ADDED_CONSTRAINTS, 2 * objective.parameter_count)
    constraint_rows = np.zeros((0, objective.parameter_count))
    options: Any = dict.fromkeys(["primal_feasibility_tolerance", "dual_feasibility_tolerance"], PROGRAM_TOLERANCE / 10)
    for _ in range(MAX_PROGRAM_ROUNDS):
        solution = linprog(costs, -constraint_rows, np.zeros(len(constraint_rows)), bounds=(-1, 1), options=options)
        if solution.x is None:
            break
        direction = objective.parameter_map.expand_parameters(solution.x)
        list_violations = partial(margins.list_violations, direction, PROGRAM_TOLERANCE, added_count)
        violations = sorted(objective.blocks.map_reduce(list_violations), key=lambda constraint: constraint.margin)
        if not violations:
            return direction
        constraint_rows = np.vstack([constraint_rows, [constraint.row for constraint in violations[:added_count]]])
    return np.zeros(objective.parameter_map.free_mask.shape)
