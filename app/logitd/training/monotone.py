"""Minimizes an objective subject to monotone terms, by Newton steps that are projected onto the constraints."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.sparse import csr_array, diags_array, eye_array, kron, vstack

from logitd.arrays import Floats, Mask
from logitd.optimizer.cholesky import compute_cholesky, solve_cholesky
from logitd.optimizer.objective import Objective
from logitd.optimizer.sampling import draw_sample
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.solvers.line_search import search_line
from logitd.optimizer.solvers.options import Solution
from logitd.schema.inputs import ImputedInputs
from logitd.terms.bases import NO_CODES, SplineBasis
from logitd.terms.bins import NumberBinBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis, Term

SIGNS = {"increasing": 1, "decreasing": -1}
MAX_ITERATIONS = 50
TOLERANCE = 1e-9
MAX_VIOLATION = 1e-10


def enforce_monotone_terms(fit: FitResult, spec: ModelSpec) -> FitResult:
    """Return the constrained optimum, given the unconstrained one. The model has one score."""
    objective = fit.objective
    constraints = {index: _scale_constraints(matrix, objective) for index, matrix in _build_constraints(spec)}
    if all((matrix @ fit.solution.parameters >= 0).all() for matrix in constraints.values()):
        return fit
    solution = _minimize_constrained(objective, fit.solution.parameters, csr_array(vstack(list(constraints.values()))))
    for term_index, matrix in constraints.items():
        # Rounding leaves tiny violations, which the least sufficient straight line removes.
        line = objective.parameter_map.extract_parameters(_build_line(spec, term_index))
        solution.parameters += line * np.max(-(matrix @ solution.parameters) / (matrix @ line), initial=0)
    return FitResult(objective, solution)


def _minimize_constrained(objective: Objective, parameters: Floats, constraints: csr_array) -> Solution:
    hessian_source = draw_sample(objective, seed=0) or objective
    is_binding = np.zeros(constraints.shape[0], bool)
    evaluate = objective.compute_value_and_gradient
    parameters = _project(
        parameters, compute_cholesky(hessian_source.compute_hessian(parameters)), constraints, is_binding
    )
    value, gradient = evaluate(parameters)
    solution = Solution(parameters, value)
    while solution.iteration_count < MAX_ITERATIONS and not solution.is_converged:
        factor = compute_cholesky(hessian_source.compute_hessian(parameters))
        newton_parameters = parameters - solve_cholesky(factor, gradient)
        direction = _project(newton_parameters, factor, constraints, is_binding) - parameters
        descent_rate = -float(gradient @ direction)
        step_size, value, gradient, _ = search_line(evaluate, parameters, direction, value, descent_rate)
        parameters = parameters + step_size * direction
        solution.record_iteration(parameters, value)
        solution.is_converged = descent_rate <= TOLERANCE * max(abs(value), objective.mean_weight)
    return solution


def _project(parameters: Floats, factor: Floats, constraints: csr_array, is_binding: Mask) -> Floats:
    """Return the feasible point nearest to `parameters` in the metric of the Hessian whose Cholesky factor is given.

    The dual is a nonnegative least-squares problem. It has only the constraints that were ever violated, which
    `is_binding` accumulates.
    """
    projection = parameters
    while True:
        if is_binding.any():
            whitened = solve_triangular(factor, constraints[is_binding].toarray().T, lower=True)
            multipliers = nnls(whitened, -factor.T @ parameters, maxiter=30 * whitened.shape[1])[0]
            projection = parameters + solve_triangular(factor, whitened @ multipliers, lower=True, trans="T")
        is_new = (constraints @ projection < -MAX_VIOLATION) & ~is_binding
        if not is_new.any():
            return projection
        is_binding |= is_new


def _scale_constraints(matrix: csr_array, objective: Objective) -> csr_array:
    """Convert constraints on the unscaled coefficients to unit-length constraints on the parameters."""
    column_scales = np.ones(objective.design.column_count)
    column_scales[objective.design.dense_columns] = objective.design.scale
    scaled = (matrix @ diags_array(1 / column_scales))[:, objective.parameter_map.free_indices]
    return csr_array(diags_array(1 / abs(scaled).sum(axis=1)) @ scaled)


def _build_line(spec: ModelSpec, term_index: int) -> Floats:
    """Return coefficients that make one term a straight line in its direction, and all others 0."""
    term = spec.terms[term_index]
    basis = term.bases[0]
    knots = np.arange(term.width) if isinstance(basis, NumberBinBasis) else _list_knots(basis)
    coefficients = np.zeros((1, spec.column_count))
    coefficients[0, spec.term_slices[term_index]] = ((knots - knots[0]) / np.ptp(knots))[-term.width :]
    return SIGNS[str(term.constraint)] * coefficients


def _build_constraints(spec: ModelSpec) -> Iterator[tuple[int, csr_array]]:
    """Yield each monotone term's index, and a matrix whose product with the coefficients must not be negative.

    Each pair of the feature must be monotone together with an equal fraction of the main effect, at every knot or
    level of its other feature. Between those it is a convex combination, so the sum is monotone for every row.
    """
    identity = eye_array(spec.column_count, format="csr")
    for term_index, term in enumerate(spec.terms):
        if term.constraint not in SIGNS:
            continue
        (basis,) = term.bases
        pair_indices = [index for index, pair in enumerate(spec.terms) if _is_constrained_pair(pair, basis.feature)]
        main_columns = identity[spec.term_slices[term_index]]
        matrices = [_compute_increments(basis, _list_knots(basis)) @ main_columns]
        for pair_index in pair_indices:
            pair = spec.terms[pair_index]
            axis = pair.features.index(basis.feature)
            other_width = pair.shape[1 - axis]
            knots = _list_knots(pair.bases[axis])
            grid = np.union1d(knots, _list_knots(basis)) if isinstance(basis, SplineBasis) else knots
            main_increments = _compute_increments(basis, grid) / len(pair_indices)
            pair_slice = spec.term_slices[pair_index]
            pair_columns = np.arange(pair_slice.start, pair_slice.stop).reshape(pair.shape).swapaxes(0, axis).ravel()
            pair_part = kron(_compute_increments(pair.bases[axis], grid), eye_array(other_width))
            main_part = kron(main_increments, np.ones((other_width, 1)))
            matrices.append(pair_part @ identity[pair_columns] + main_part @ main_columns)
        yield term_index, SIGNS[term.constraint] * csr_array(vstack(matrices))


def _is_constrained_pair(term: Term, feature: str) -> bool:
    """A product with the feature's zero indicator is exempt."""
    has_curve = any(isinstance(basis, SplineBasis) and basis.feature == feature for basis in term.bases)
    return len(term.bases) == 2 and has_curve


def _list_knots(basis: Basis) -> Floats:
    return np.array(basis.knots if isinstance(basis, SplineBasis) else [0.0, 1.0])


def _compute_increments(basis: Basis, grid: Floats) -> csr_array:
    """Return the change of each column of `basis` over each interval of `grid`, or for bins at each edge."""
    if isinstance(basis, NumberBinBasis):
        return csr_array(np.diff(np.eye(basis.width)[basis.interval_columns], axis=0))
    inputs = ImputedInputs(np.tile(grid, (basis.input_index + 1, 1)), NO_CODES, {})
    values = basis.evaluate_columns(inputs).compute_scores(np.eye(basis.width))
    return csr_array(np.diff(values.T, axis=0))
