"""Many fits that each fix some parameters of an unpenalized optimum at 0. They share each pass over the rows.

Each starts at the minimum of the full fit's quadratic approximation, and continues by L-BFGS with the matching
submatrix of the full Hessian as its preconditioner. On a large table it first converges on a sample, after which
most fits need one pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints, Mask
from logitd.glm.families import Family, Ordinal
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky, solve_cholesky
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.kernels.loss import apply_loss
from logitd.optimizer.objective import Objective
from logitd.optimizer.ordinal_loss import OrdinalLoss
from logitd.optimizer.row_blocks import BLOCK_CELLS, RowBlock
from logitd.optimizer.sampling import draw_sample
from logitd.optimizer.solvers.dispatch import FitResult, solve_objective

MAX_SHARED_PASSES = 25  # a fit that needs more is solved alone, with Hessians of its own
MAX_BATCH_CELLS = 1 << 19  # fits times parameters
ROUNDING_ERROR = 1e-14  # relative to the loss
ERROR_SAFETY_FACTOR = 4
BACKTRACKING_FACTOR = 0.25
MAX_SAMPLE_FRACTION = 0.15
MAX_SURROGATE_PASSES = 8
SURROGATE_TOLERANCE = 1e-4

type BatchEvaluator = Callable[[Floats], tuple[Floats, Floats]]  # the loss and its gradient at each row of points


class Reduction(NamedTuple):
    fixed_indices: Ints  # the parameters that are 0
    tolerance: float  # for the relative error of the deviance


class BatchResult(NamedTuple):
    points: Floats  # (fits, parameters)
    increases: Floats  # of the loss; NaN for a fit that has not converged


class CorrectionPairs(NamedTuple):
    """One step of L-BFGS, with a row for each fit."""

    parameter_changes: Floats
    gradient_changes: Floats
    inverse_curvatures: Floats  # 0 where the step has no positive curvature

    def select_fits(self, fit_mask: Mask) -> CorrectionPairs:
        return CorrectionPairs(*(array[fit_mask] for array in self))


@dataclass(frozen=True)
class Constraint:
    """Some parameters are 0. `shifts` says how far all parameters move with each, in the quadratic approximation."""

    fixed_indices: Ints
    shifts: Floats  # (fixed parameters, parameters)

    @classmethod
    def from_covariance(cls, covariance: Floats, fixed_indices: Ints) -> Constraint:
        rows = covariance[fixed_indices]
        return cls(fixed_indices, solve_cholesky(compute_cholesky(rows[:, fixed_indices], 1e-15), rows))

    def project_vector(self, vector: Floats) -> Floats:
        """Return the nearest vector that satisfies the constraint, in the metric of the Hessian."""
        projected = vector - vector[self.fixed_indices] @ self.shifts
        projected[self.fixed_indices] = 0
        return projected


def compute_deviances(optimum: FitResult, inverse_hessian: Floats, reductions: Sequence[Reduction]) -> Floats:
    """Return twice the increase of the minimum loss under each of `reductions`, or NaN if its fit does not converge."""
    objective = optimum.objective
    parameters = optimum.solution.parameters
    evaluate = partial(_evaluate_points, objective)
    surrogate = _build_surrogate(optimum, inverse_hessian)
    increases = np.zeros(len(reductions))
    batch_size = max(MAX_BATCH_CELLS // len(parameters), 1)
    for start in range(0, len(reductions), batch_size):
        batch = reductions[start : start + batch_size]
        constraints = [Constraint.from_covariance(inverse_hessian, reduction.fixed_indices) for reduction in batch]
        tolerances = np.array([reduction.tolerance for reduction in batch])
        minimize = partial(_minimize_batch, parameters, inverse_hessian, constraints)
        starts = np.array([constraint.project_vector(parameters) for constraint in constraints])
        if surrogate:
            starts = minimize(surrogate, starts, np.full(len(batch), SURROGATE_TOLERANCE), MAX_SURROGATE_PASSES).points
        increases[start : start + batch_size] = minimize(evaluate, starts, tolerances, MAX_SHARED_PASSES).increases
    for index in np.flatnonzero(np.isnan(increases)).tolist():
        increases[index] = minimize_reduced_loss(objective, reductions[index].fixed_indices) - optimum.solution.value
    return np.asarray(2 * increases.clip(min=0))


def _build_surrogate(optimum: FitResult, inverse_hessian: Floats) -> BatchEvaluator | None:
    """Return a sample's loss, corrected to the table's gradient and Hessian at `optimum`, if it saves time."""
    objective = optimum.objective
    sample = draw_sample(objective, seed=0, is_for_preconditioner=True)
    if sample is None or sample.summary.row_count > MAX_SAMPLE_FRACTION * objective.summary.row_count:
        return None
    sample = replace(sample, design=objective.design, parameter_map=objective.parameter_map)
    parameters = optimum.solution.parameters
    _, sample_gradient = sample.compute_value_and_gradient(parameters)
    hessian_correction = invert_cholesky(compute_cholesky(inverse_hessian)) - sample.compute_hessian(parameters)

    def evaluate(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = _evaluate_points(sample, points)
        steps = points - parameters
        gradient_corrections = steps @ hessian_correction
        values += np.vecdot(steps, gradient_corrections / 2 - sample_gradient)
        return values, gradients + gradient_corrections - sample_gradient

    return evaluate


def _minimize_batch(
    optimum: Floats,
    inverse_hessian: Floats,
    constraints: Sequence[Constraint],
    evaluate: BatchEvaluator,
    starts: Floats,
    tolerances: Floats,
    max_pass_count: int,
) -> BatchResult:
    """The arrays in the loop have a row for each fit that has not converged."""
    # The optimum is evaluated too, so that both sides of each difference have the same rounding errors.
    all_values, all_gradients = evaluate(np.vstack([optimum, starts]))
    min_value = all_values[0]
    points = starts
    values = all_values[1:]
    gradients = all_gradients[1:]
    # Along a quadratic, the increase is half the step times the final gradient. The rest is a change of curvature.
    quadratic_increases = np.vecdot(points - optimum, gradients) / 2
    curvature_changes = abs(quadratic_increases - (values - min_value)) / np.maximum(values - min_value, 1e-100)

    result = BatchResult(starts.copy(), np.full(len(starts), np.nan))
    fit_indices = np.arange(len(starts))
    step_sizes = np.ones(len(starts))
    history: list[CorrectionPairs] = []
    for _ in range(max_pass_count):
        active_constraints = [constraints[index] for index in fit_indices.tolist()]
        directions, decrements = _compute_directions(inverse_hessian, active_constraints, gradients, history)
        estimates = values - min_value + np.vecdot(gradients, directions) / 2
        errors = _estimate_errors(decrements, values - min_value, curvature_changes[fit_indices])
        is_converged = errors <= np.maximum(tolerances[fit_indices] * estimates, ROUNDING_ERROR * min_value)
        result.points[fit_indices] = points + is_converged[:, None] * directions
        result.increases[fit_indices[is_converged]] = estimates[is_converged]
        if is_converged.all():
            break
        is_active = ~is_converged
        fit_indices = fit_indices[is_active]
        points = points[is_active]
        values = values[is_active]
        gradients = gradients[is_active]
        step_sizes = step_sizes[is_active]
        history = [pairs.select_fits(is_active) for pairs in history]

        steps = step_sizes[:, None] * directions[is_active]
        new_values, new_gradients = evaluate(points + steps)
        history.append(_build_correction_pairs(steps, new_gradients - gradients))
        is_accepted = new_values < values
        points[is_accepted] += steps[is_accepted]
        values[is_accepted] = new_values[is_accepted]
        gradients[is_accepted] = new_gradients[is_accepted]
        step_sizes = np.where(is_accepted, 1, BACKTRACKING_FACTOR * step_sizes)
    return result


def _estimate_errors(decrements: Floats, increases: Floats, curvature_changes: Floats) -> Floats:
    """Subtracting the predicted decrement leaves the fraction of it by which the preconditioner is inexact."""
    relative_steps = np.sqrt(decrements / np.maximum(increases, decrements + 1e-300))
    return np.asarray(ERROR_SAFETY_FACTOR * decrements * np.minimum(curvature_changes + relative_steps, 1))


def _build_correction_pairs(steps: Floats, gradient_changes: Floats) -> CorrectionPairs:
    curvatures = np.vecdot(steps, gradient_changes)
    return CorrectionPairs(steps, gradient_changes, 1 / np.where(curvatures > 1e-300, curvatures, np.inf))


def _compute_directions(
    inverse_hessian: Floats, constraints: Sequence[Constraint], gradients: Floats, history: Sequence[CorrectionPairs]
) -> tuple[Floats, Floats]:
    """Return each fit's direction, and the larger of the decrements that L-BFGS and the preconditioner predict."""

    def precondition(vectors: Floats) -> Floats:
        free_vectors = vectors.copy()
        for constraint, vector in zip(constraints, free_vectors, strict=True):
            vector[constraint.fixed_indices] = 0
        return np.array(list(map(Constraint.project_vector, constraints, free_vectors @ inverse_hessian, strict=True)))

    steps = precondition(gradients)
    decrements = abs(np.vecdot(gradients, steps)) / 2
    if not history:
        return -steps, decrements
    vectors = gradients.copy()
    alphas = []
    for parameter_changes, gradient_changes, inverse_curvatures in reversed(history):
        alphas.append(np.vecdot(parameter_changes, vectors) * inverse_curvatures)
        vectors -= alphas[-1][:, None] * gradient_changes
    # Removing a strong term raises the curvature in all directions, by about the factor that the last step shows.
    _, last_changes, last_inverse_curvatures = history[-1]
    curvature_factors = np.vecdot(last_changes, precondition(last_changes)) * last_inverse_curvatures
    steps = precondition(vectors) / np.where(curvature_factors > 0, curvature_factors, 1)[:, None]
    for (parameter_changes, gradient_changes, inverse_curvatures), alpha in zip(history, reversed(alphas), strict=True):
        steps += (alpha - np.vecdot(gradient_changes, steps) * inverse_curvatures)[:, None] * parameter_changes
    return -steps, np.maximum(decrements, abs(np.vecdot(gradients, steps)) / 2)


def minimize_reduced_loss(objective: Objective, fixed_indices: Ints) -> float:
    """Return the minimum loss with the parameters at `fixed_indices` at 0, or NaN if the fit does not converge."""
    zeros = np.zeros(objective.parameter_count)
    kept_mask = ~np.isin(np.arange(len(zeros)), fixed_indices)
    parameter_map = objective.parameter_map.restrict_parameters(zeros, kept_mask)
    reduced = replace(objective, parameter_map=parameter_map, shared_hessian=None, samples={})
    solution = solve_objective(reduced, "newton").solution
    return solution.value if solution.is_converged else np.nan


def _evaluate_points(objective: Objective, points: Floats) -> tuple[Floats, Floats]:
    """Return the loss and its gradient at each row of `points`, from one pass."""
    parameter_map = objective.parameter_map
    coefficients = np.array([parameter_map.build_coefficients(point) for point in points])
    evaluate_block = partial(_evaluate_block, objective.design, objective.family, coefficients)
    values, gradients = objective.blocks.map_reduce(evaluate_block)
    return values, np.array([parameter_map.extract_parameters(gradient) for gradient in gradients])


def _evaluate_block(
    design: DesignMatrix, family: Family, coefficients: Floats, block: RowBlock
) -> tuple[Floats, Floats]:
    """`coefficients` is (fits, scores, columns). For several fits, matrix products are faster than the fused kernel."""
    fit_count, score_count, column_count = coefficients.shape
    columns = design.select_columns(block, np.ones(column_count, bool))
    values = np.empty(fit_count)
    gradients = np.zeros(coefficients.shape)
    chunk_size = max(BLOCK_CELLS // (score_count * max(len(block), 1)), 1)
    for start in range(0, fit_count, chunk_size):
        fits = slice(start, start + chunk_size)
        scores = columns.compute_scores(coefficients[fits].reshape(-1, column_count))
        # The loop replaces the scores by the residuals.
        for index, fit_scores in enumerate(np.split(scores, len(scores) // score_count), start):
            if isinstance(family, Ordinal):
                loss = OrdinalLoss(family.bind_coefficients(coefficients[index]), fit_scores, block.targets)
                values[index] = loss.value
                gradients[index, 0, -family.gap_count :] = loss.compute_gap_gradient()
                fit_scores[:] = loss.residuals
            else:
                values[index] = apply_loss(fit_scores, *block.targets)
        gradients[fits] += columns.compute_gradients(scores).reshape(-1, score_count, column_count)
    return values, gradients
