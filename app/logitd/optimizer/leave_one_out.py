"""Approximate leave-one-out loss: each row is scored after one Newton step toward the fit without it."""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from logitd.arrays import Floats, Mask
from logitd.glm.families import Targets
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky
from logitd.optimizer.column_subset import ColumnSubset
from logitd.optimizer.objective import BlockLoss, Objective, compute_log_loss
from logitd.optimizer.row_blocks import FoldUnit, RowBlock


def compute_leave_one_out_loss(objective: Objective, parameters: Floats) -> float:
    covariance = invert_cholesky(compute_cholesky(objective.compute_hessian(parameters), 1e-10))
    loss = objective.bind_parameters(parameters)
    column_mask = objective.parameter_map.free_column_mask
    max_removed_weight = 1 if objective.fold_unit is FoldUnit.COUNT else np.inf
    return objective.blocks.map_reduce(partial(_compute_block_loss, loss, column_mask, covariance, max_removed_weight))


def _compute_block_loss(
    loss: BlockLoss, column_mask: Mask, covariance: Floats, max_removed_weight: float, block: RowBlock
) -> float:
    scores = loss.compute_scores(block)
    columns = loss.design.select_columns(block, column_mask)
    removed = Targets(block.labels, np.minimum(block.sample_weights, max_removed_weight))
    residuals = compute_log_loss(loss.family, scores, removed)[1]
    diagonal, factors = loss.family.compute_row_hessians(scores, removed)
    if factors is None:
        quadratic_forms = columns.compute_quadratic_forms(covariance)
        scores += residuals * quadratic_forms / np.maximum(1 - diagonal * quadratic_forms, 1e-9)
    else:
        class_indices = np.arange(len(scores))
        row_hessians = -factors.T[:, :, None] * factors.T[:, None, :]
        row_hessians[:, class_indices, class_indices] = diagonal.T
        score_covariances = _compute_score_covariances(columns, covariance, len(scores))
        systems = (1 + 1e-9) * np.eye(len(scores)) - score_covariances @ row_hessians
        scores += np.linalg.solve(systems, score_covariances @ residuals.T[:, :, None])[:, :, 0].T
    return compute_log_loss(loss.family, scores, block.targets)[0]


def _compute_score_covariances(columns: ColumnSubset, covariance: Floats, class_count: int) -> Floats:
    """Return the (rows, classes, classes) covariance of each row's scores."""
    by_class = covariance.reshape(class_count, -1, class_count, len(covariance) // class_count)
    covariances = np.empty((columns.dense.shape[1], class_count, class_count))
    for i, j in combinations_with_replacement(range(class_count), 2):
        covariances[:, i, j] = covariances[:, j, i] = columns.compute_quadratic_forms(by_class[i, :, j])
    # Centering removes the variance of a shift of all classes, which is huge and changes no probability.
    covariances -= covariances.mean(axis=2, keepdims=True)
    covariances -= covariances.mean(axis=1, keepdims=True)
    return covariances
