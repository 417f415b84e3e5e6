"""What a fit stores so that an update can continue from it, and the prior that the update builds from that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

from logitd.arrays import Floats, Ints
from logitd.glm.penalties import QuadraticPenalty
from logitd.model.hessian import MAX_DENSE_COEFFICIENTS, list_block_slices, list_vector_coordinates
from logitd.model.record import Model, UpdateState
from logitd.optimizer.objective import Objective
from logitd.optimizer.sampling import draw_sample
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.schema.features import NumericFeature
from logitd.tables.table import Table
from logitd.terms.spec import ModelSpec

PRIOR_JITTER = 1e-9  # a shift of all classes is flat, and rounding could make it concave


class FittedRows(NamedTuple):
    """The labeled rows of a fit or an update. They can be read only while their table is open."""

    tables: Partitions[Table]
    numeric_features: Sequence[NumericFeature]  # with the locale formats of these tables
    row_count: int


class TrainingResult(NamedTuple):
    model: Model
    hessian: Floats  # over the flattened coefficients: see logitd.model.hessian; empty for sgd
    rows: FittedRows | None = None


def build_update_state(fit: FitResult, spec: ModelSpec, options: TrainOptions) -> UpdateState:
    objective = fit.objective
    return UpdateState(
        center=objective.design.center.tolist(),
        scale=objective.design.scale.tolist(),
        deviation=objective.design.zero_indicators.adjust_moments(objective.summary.moments).deviation.tolist(),
        penalty_factors=objective.penalty_factors[objective.design.dense_columns].tolist(),
        total_weight=objective.summary.total_weight,
        gradient=compute_stored_gradient(fit, spec),
        pass_count=fit.solution.iteration_count,
        step=fit.solution.step_size,
        learning_rate=options.learning_rate,
        schedule=options.schedule,
        shuffle=options.shuffle,
        seed=options.seed,
        requested_covariance=options.covariance,
    )


def compute_stored_hessian(fit: FitResult, spec: ModelSpec, parameter_hessian: Floats | None = None) -> Floats:
    """Return the Hessian over all coefficients, from `parameter_hessian` if the caller already has that."""
    objective = fit.objective
    if parameter_hessian is None:
        objective = draw_sample(objective, seed=0) or objective
    parameter_map = objective.parameter_map
    size = parameter_map.free_mask.size
    if size > MAX_DENSE_COEFFICIENTS or not parameter_map.parameter_count:
        diagonal = parameter_map.expand_parameters(objective.compute_hessian_diagonal(fit.solution.parameters))
        return np.concatenate([diagonal.ravel(), *_compute_term_blocks(objective, fit.solution.parameters, spec)])
    if parameter_hessian is None:
        parameter_hessian = objective.compute_hessian(fit.solution.parameters)
    hessian = np.zeros((size, size))
    hessian[np.ix_(parameter_map.free_indices, parameter_map.free_indices)] = parameter_hessian
    return hessian


def _compute_term_blocks(objective: Objective, parameters: Floats, spec: ModelSpec) -> Iterator[Floats]:
    """Yield each stored block, flattened, with 0 on its diagonal, which is stored apart."""
    block_slices = list_block_slices(spec)
    if not block_slices:
        return
    is_in_block = np.zeros(objective.parameter_map.free_mask.shape, bool)
    is_in_block[:, np.r_[*block_slices]] = True
    kept_mask = is_in_block[objective.parameter_map.free_mask]
    restricted = replace(objective, parameter_map=objective.parameter_map.restrict_parameters(parameters, kept_mask))
    boundaries = list(accumulate((columns.stop - columns.start for columns in block_slices), initial=0))
    for hessian in restricted.compute_class_hessians(parameters[kept_mask]):
        np.fill_diagonal(hessian, 0)
        yield from (hessian[start:stop, start:stop].flatten() for start, stop in pairwise(boundaries))


def compute_stored_gradient(fit: FitResult, spec: ModelSpec) -> list[float]:
    """Return the gradient without the L1 term, which is nonzero at an L1 or constrained optimum. Otherwise []."""
    if not (fit.objective.l1 or spec.has_monotone_terms):
        return []
    gradient = fit.objective.compute_value_and_gradient(fit.solution.parameters)[1]
    return list(fit.objective.parameter_map.expand_parameters(gradient).ravel().tolist())


def build_prior(
    base: TrainingResult, anchor: Floats, previous_columns: Ints, new_column_strengths: Floats
) -> QuadraticPenalty:
    """Return the quadratic that replaces the earlier rows and the ridge, around the (scores, columns) `anchor`.

    `previous_columns` locates the columns of `base`. Every other column gets a ridge of `new_column_strengths`.
    """
    score_count, column_count = anchor.shape
    indices = (previous_columns + column_count * np.arange(score_count)[:, None]).ravel()
    gradient = np.zeros(anchor.size)
    gradient[indices] = base.model.update_state.gradient or 0
    diagonal = np.tile(new_column_strengths, score_count)
    if base.hessian.ndim == 1 or anchor.size > MAX_DENSE_COEFFICIENTS:
        diagonal[indices] = 0
        previous = _convert_to_sparse(base.hessian, base.model.spec)
        extended = coo_array((previous.data, (indices[previous.row], indices[previous.col])), (anchor.size,) * 2)
        return QuadraticPenalty(anchor.ravel(), gradient, csr_array(extended + diags_array(diagonal)))
    hessian = np.diag(diagonal)
    hessian[np.ix_(indices, indices)] = base.hessian
    hessian[indices, indices] *= 1 + PRIOR_JITTER
    return QuadraticPenalty(anchor.ravel(), gradient, hessian)


def _convert_to_sparse(hessian: Floats, spec: ModelSpec) -> coo_array:
    return coo_array((hessian, list_vector_coordinates(spec))) if hessian.ndim == 1 else coo_array(hessian)
