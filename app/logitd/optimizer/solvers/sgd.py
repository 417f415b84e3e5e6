"""Stochastic gradient descent, one row at a time: with the caller's learning rate, or adaptive with averaging."""

import math

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.kernels.solvers import run_sgd_steps
from logitd.optimizer.objective import Objective
from logitd.optimizer.solvers.options import Solution, SolverOptions, build_divergence_error
from logitd.optimizer.solvers.sgd_chunks import ChunkReader

DEFAULT_MAX_PASSES = 1000
MAX_PLATEAUS = 6  # each halves the step size
MAX_CHUNK_ROWS = 8192
STEP_SIZE_SAMPLE_ROWS = 2000


def minimize_sgd(
    objective: Objective,
    parameters: Floats,
    options: SolverOptions,
    previous_pass_count: int = 0,
    step_size: float | None = None,
) -> Solution:
    """`previous_pass_count` and `step_size` continue an earlier fit."""
    reader = ChunkReader(objective)
    row_count = reader.row_count
    is_adaptive = options.learning_rate is None
    coefficients = objective.parameter_map.build_coefficients(parameters)
    free_mask = objective.parameter_map.free_mask.astype(float)
    weight_decay = _compute_weight_decay(objective)
    step_size = options.learning_rate or step_size or _choose_step_size(reader, objective.mean_weight, weight_decay)
    random = np.random.default_rng([options.seed, previous_pass_count])
    max_passes = options.max_iter or DEFAULT_MAX_PASSES
    chunk_rows = min(max(row_count // 32, 16), MAX_CHUNK_ROWS) if is_adaptive else MAX_CHUNK_ROWS
    solution = Solution(parameters, objective.compute_value(parameters), snapshots={0: parameters})
    plateau_count = 0
    while solution.iteration_count < max_passes and not solution.is_converged:
        weighted_sum = np.zeros(coefficients.shape)
        total_weight = 0
        start = 0
        for chunk in reader.iterate_chunks(chunk_rows, random if options.shuffle else None):
            step_sizes = np.full(len(chunk.labels), step_size)
            if options.schedule == "decay" and not is_adaptive:
                pass_index = previous_pass_count + solution.iteration_count
                step_sizes += 4 / (1 + pass_index + start + np.arange(len(step_sizes)))
            run_sgd_steps(coefficients, free_mask, weight_decay, *chunk.get_kernel_arrays(), step_sizes)
            # The earliest iterates of the first pass are the worst, so they get the least weight.
            chunk_weight = len(step_sizes) * (1 if solution.iteration_count else start + 1)
            weighted_sum += chunk_weight * coefficients
            total_weight += chunk_weight
            start += len(step_sizes)
        estimate = weighted_sum / total_weight if is_adaptive else coefficients
        parameters = objective.parameter_map.extract_parameters(estimate)
        value = objective.compute_value(parameters) if np.isfinite(parameters).all() else math.inf
        if not math.isfinite(value):
            raise build_divergence_error()
        decrease = solution.value - value
        default_threshold = (1e-5 if is_adaptive else 1e-7) * value
        stop_threshold = default_threshold if options.tolerance is None else options.tolerance
        if is_adaptive and decrease < stop_threshold:
            plateau_count += 1
            step_size /= 1 if options.schedule == "constant" else 2
        solution.record_iteration(parameters, value)
        has_stalled = plateau_count >= MAX_PLATEAUS if is_adaptive else abs(decrease) < stop_threshold
        solution.is_converged = stop_threshold > 0 and has_stalled
        plateau_progress = min(plateau_count / MAX_PLATEAUS, 1) if stop_threshold else 0
        options.on_progress(max(solution.iteration_count / max_passes, plateau_progress))
    solution.step_size = step_size
    return solution


def _compute_weight_decay(objective: Objective) -> Floats:
    """Return the ridge penalty of each column, divided among the rows in which it is nonzero."""
    summary = objective.summary
    dense_weights = np.full(objective.design.sparse_start, summary.total_weight)
    column_weights = np.concatenate([dense_weights, summary.sparse_weights])
    ridge = (math.sqrt(objective.l2) * objective.penalty_factors) ** 2
    return np.asarray(ridge / np.where(column_weights > 0, column_weights, 1))


def _choose_step_size(reader: ChunkReader, mean_weight: float, weight_decay: Floats) -> float:
    stride = max(reader.row_count // STEP_SIZE_SAMPLE_ROWS, 1)
    sample = reader.read_chunk(np.arange(0, reader.row_count, stride))
    sparse_values = np.zeros(0) if sample.sparse is None else sample.sparse.data
    mean_squared_norm = float(np.vdot(sample.dense, sample.dense) + sparse_values @ sparse_values) / len(sample.labels)
    damping = min(1.0, (2000 / reader.row_count) ** 0.25)  # with many rows, smaller steps converge with less noise
    loss_limit = damping / (2 * mean_squared_norm * mean_weight)
    decay_limit = 1 / (reader.max_weight * float(1 + weight_decay.max()))
    return min(loss_limit, decay_limit)
