"""With more columns than rows, a ridge optimum lies in the span of the rows, so one parameter a row is enough."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from logitd.arrays import Floats, Mask
from logitd.optimizer.cholesky import compute_cholesky
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.objective import Objective
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.row_blocks import RowBlock, concatenate_blocks
from logitd.optimizer.summary import summarize_blocks
from logitd.partitions import InMemoryPartitions

MAX_DUAL_ROWS = 4000


@dataclass(frozen=True)
class DualProblem:
    objective: Objective  # it has the primal's minimum, with the columns: intercept, one for each row, offset
    primal: Objective
    primal_block: RowBlock
    kernel_factor: Floats

    def recover_primal_parameters(self, parameters: Floats) -> Floats:
        dual_coefficients = self.objective.parameter_map.build_coefficients(parameters)
        row_multipliers = solve_triangular(self.kernel_factor, dual_coefficients[:, 1:-1].T, lower=True, trans="T").T
        coefficients = self.primal.design.compute_gradient(self.primal_block, row_multipliers)
        is_penalized = _find_penalized_columns(self.primal)
        coefficients[:, is_penalized] /= self.primal.penalty_factors[is_penalized] ** 2
        coefficients[:, 0] = dual_coefficients[:, 0]
        return self.primal.parameter_map.extract_parameters(coefficients)


def is_dual_smaller(objective: Objective) -> bool:
    """Return whether the dual applies, which needs a ridge as the only penalty, and has fewer parameters."""
    row_count = objective.summary.row_count
    is_wide = row_count <= MAX_DUAL_ROWS and objective.design.column_count > max(1.2 * row_count, 50)
    return is_wide and objective.l2 > 0 and len(objective.penalties) == 1 and not objective.family.gap_count


def build_dual_problem(primal: Objective) -> DualProblem:
    block = concatenate_blocks(primal.blocks.map_reduce(lambda block: [block.drop_zero_weights()]))
    row_count = len(block)
    kernel_factor = compute_cholesky(_compute_kernel(primal, block), 1e-12)
    primal_free_mask = primal.parameter_map.free_mask
    offsets = primal.design.compute_scores(block, primal.parameter_map.fixed_values[:1] * ~primal_free_mask[0])
    dual_block = replace(block, dense=DenseColumns.from_matrix(np.vstack([kernel_factor.T, offsets])), sparse=None)
    blocks = InMemoryPartitions([dual_block])

    free_mask = np.ones((primal.family.score_count, row_count + 2), bool)
    free_mask[:, 0] = primal_free_mask[:, 0]
    free_mask[:, -1] = False
    fixed_values = np.zeros(free_mask.shape)
    fixed_values[:, -1] = 1
    objective = Objective(
        blocks=blocks,
        summary=summarize_blocks(blocks, primal.family.class_count),
        design=DesignMatrix(np.zeros(row_count + 1), np.ones(row_count + 1)),
        family=primal.family,
        parameter_map=ParameterMap(free_mask, fixed_values),
        penalty_factors=np.r_[0, np.ones(row_count), 0],
        fold_unit=primal.fold_unit,
    )
    return DualProblem(objective.replace_l2(primal.l2), primal, block, kernel_factor)


def _find_penalized_columns(objective: Objective) -> Mask:
    return objective.parameter_map.free_column_mask & (objective.penalty_factors > 0)


def _compute_kernel(objective: Objective, block: RowBlock) -> Floats:
    """Return the dot products of the rows, after dividing each penalized column by its penalty factor."""
    is_penalized = _find_penalized_columns(objective)
    columns = objective.design.select_columns(block, is_penalized)
    factors = objective.penalty_factors[is_penalized]
    dense = columns.dense / factors[: len(columns.dense), None]
    kernel: Floats = np.dot(dense.T, dense)
    if columns.sparse is not None:
        sparse = columns.sparse.multiply(1 / factors[len(columns.dense) :]).tocsr()
        kernel += (sparse @ sparse.T).toarray()
    return kernel
