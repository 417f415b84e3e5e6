"""Refines an unpenalized fit in coordinates that a huge outlier does not distort.

An outlier dominates its column's mean and deviation, which makes the other rows' values almost equal, and the column
almost collinear with the intercept. The fit gives such a row no curvature, so moments that are weighted by curvature
ignore it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.objective import BlockLoss, Objective
from logitd.optimizer.row_blocks import RowBlock
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.solvers.options import SolverOptions
from logitd.optimizer.solvers.second_order import minimize_newton
from logitd.optimizer.summary import Moments, compute_moments

MAX_ROUNDS = 300
MIN_UNDISTORTED_SCALE = 1e-3  # the weighted deviation, as a fraction of the design matrix's scale
MIN_SETTLED_SCALE = 0.9


def recenter_fit(fit: FitResult) -> FitResult:
    """Return `fit` itself if no outlier distorts its coordinates. The classes must not be separated."""
    min_scale_ratio = MIN_UNDISTORTED_SCALE
    # While an outlier dominates the Hessian, Newton's method stops early, and each round reduces the outlier's weight.
    for _ in range(MAX_ROUNDS):
        design = _build_weighted_design(fit)
        if (design.scale >= min_scale_ratio * fit.objective.design.scale).all():
            return fit
        fit = _solve_with_design(fit, design)
        min_scale_ratio = MIN_SETTLED_SCALE
    return replace(fit, solution=replace(fit.solution, is_converged=False))


def _build_weighted_design(fit: FitResult) -> DesignMatrix:
    objective = fit.objective
    design = objective.design
    loss = objective.bind_parameters(fit.solution.parameters)
    moments = design.zero_indicators.adjust_moments(objective.blocks.map_reduce(partial(_compute_moments, loss)))
    free_mask = objective.parameter_map.free_column_mask
    center = moments.mean if free_mask[0] else design.center
    scale = np.hypot(moments.deviation, moments.mean - center)
    is_changed = free_mask[design.dense_columns] & (scale > 0)
    return replace(
        design, center=np.where(is_changed, center, design.center), scale=np.where(is_changed, scale, design.scale)
    )


def _compute_moments(loss: BlockLoss, block: RowBlock) -> Moments:
    return compute_moments(block.dense, loss.compute_row_hessians(block, np.float64).diagonal.sum(axis=0))


def _solve_with_design(fit: FitResult, design: DesignMatrix) -> FitResult:
    objective: Objective = replace(fit.objective, design=design)
    start = objective.parameter_map.extract_parameters(design.scale_coefficients(fit.coefficients))
    return FitResult(objective, minimize_newton(objective, start, SolverOptions(max_iter=60)))
