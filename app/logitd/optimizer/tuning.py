"""Chooses the L2 strength by out-of-sample log loss, along a path of warm starts."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.config import MIN_PENALIZED_DEVIATION, initialize_parameters
from logitd.optimizer.folds import FoldPlanner, build_tuning_time_folds
from logitd.optimizer.leave_one_out import compute_leave_one_out_loss
from logitd.optimizer.objective import Objective
from logitd.optimizer.preconditioners import estimate_costs, share_hessian
from logitd.optimizer.row_blocks import FoldUnit
from logitd.optimizer.solvers.options import SolverOptions
from logitd.optimizer.solvers.second_order import minimize_auto

MIN_UNTUNED_ROWS = 10_000
MIN_UNTUNED_UNITS_PER_PARAMETER = 250  # see FoldUnit
MIN_HOLDOUT_UNITS = 5000  # below this, one held-out fifth cannot tell strengths apart
FOLD_COUNT = 5
GRID_RATIO = math.sqrt(10)
MIN_EXPONENT = -6  # of GRID_RATIO, for columns of variance 1
MAX_EXPONENT = 16
MIN_RELATIVE_IMPROVEMENT = 1e-4


class TuningResult(NamedTuple):
    l2: float
    warm_start: Floats  # parameters near the optimum for that strength
    shared_hessian: Floats | None


class RegularizationPath:
    """Fits at several strengths, each scored on `held_out` or else by approximate leave-one-out."""

    def __init__(self, objective: Objective, held_out: Objective | None = None) -> None:
        self._objective = objective
        self._held_out = held_out
        self.parameters_by_exponent: dict[int, Floats] = {}

    def get_nearest_parameters(self, exponent: float) -> Floats:
        nearest = min(self.parameters_by_exponent, key=lambda other: abs(other - exponent))
        return self.parameters_by_exponent[nearest]

    def compute_loss(self, exponent: int, l2: float) -> float:
        objective = self._objective.replace_l2(l2)
        is_warm_start = bool(self.parameters_by_exponent)
        start = self.get_nearest_parameters(exponent) if is_warm_start else initialize_parameters(objective, None)
        options = SolverOptions(tolerance=1e-6, is_warm_start=is_warm_start)
        parameters = minimize_auto(objective, start, options).parameters
        self.parameters_by_exponent[exponent] = parameters
        if self._held_out:
            return self._held_out.compute_value(parameters)
        return compute_leave_one_out_loss(objective, parameters)


def _is_tuning_needed(objective: Objective, planner: FoldPlanner) -> bool:
    """Return False if the table is so large that the strength does not matter."""
    is_large = max(objective.summary.row_count, planner.unit_count) >= MIN_UNTUNED_ROWS
    return not (is_large and planner.unit_count >= MIN_UNTUNED_UNITS_PER_PARAMETER * objective.parameter_count)


def tune_l2(primal: Objective, objective: Objective, options: SolverOptions) -> TuningResult | None:
    """Search on `objective`, which is `primal` or its dual.

    Return None if the strength does not matter, or the table has too few groups to hold one out.
    """
    planner = FoldPlanner(objective)
    if not _is_tuning_needed(primal, planner):
        return None
    if objective is primal:
        objective = share_hessian(objective, initialize_parameters(objective, None))
    paths = _build_paths(objective, planner, options.seed)
    if not paths:
        return None
    unit_weight = objective.summary.total_weight / planner.unit_count

    @cache
    def compute_loss(exponent: int) -> float:
        options.on_progress(1 - 1 / (1 + len(paths[0].parameters_by_exponent) / 4))
        return sum(path.compute_loss(exponent, unit_weight * GRID_RATIO**exponent) for path in paths)

    variance_exponents = _list_variance_exponents(primal)
    min_exponent = MIN_EXPONENT + variance_exponents[0]
    max_l2 = max(compute_max_l2(objective) / unit_weight, GRID_RATIO ** variance_exponents[0])
    max_exponent = min(math.ceil(math.log(max_l2, GRID_RATIO)), MAX_EXPONENT + variance_exponents[-1])
    # Between the scales of unstandardized columns the loss is flat, so the search tries a start at each scale.
    typical_exponent = round(math.log(objective.design.column_count / 8, GRID_RATIO))
    starts = [min(typical_exponent + exponent, max_exponent - 1) for exponent in reversed(variance_exponents)]
    first_exponent = min(starts, key=compute_loss) if len(starts) > 1 else starts[0]
    exponent = _find_best_exponent(compute_loss, first_exponent, min_exponent, max_exponent)
    l2 = float(f"{unit_weight * GRID_RATIO**exponent:.3g}")
    return TuningResult(l2, paths[0].get_nearest_parameters(exponent), objective.shared_hessian)


def _list_variance_exponents(objective: Objective) -> list[int]:
    """Return the sorted orders of magnitude of the variances that the penalty sees, as exponents of `GRID_RATIO`.

    Standardized columns and levels have the exponent 0.
    """
    design = objective.design
    moments = design.zero_indicators.adjust_moments(objective.summary.moments)
    factors = objective.penalty_factors[design.dense_columns]
    column_mask = objective.parameter_map.free_column_mask[design.dense_columns] & (factors > 0) & moments.is_varying
    deviations = (moments.deviation / design.scale)[column_mask] / factors[column_mask]
    deviations = np.clip(deviations, MIN_PENALIZED_DEVIATION, 1 / MIN_PENALIZED_DEVIATION)
    variances = 10 ** np.unique(np.rint(np.log10(deviations**2)))
    exponents = {round(math.log(variance, GRID_RATIO)) for variance in variances}
    if design.sparse_column_count or not exponents:
        exponents.add(0)
    return sorted(exponents)


def compute_max_l2(objective: Objective) -> float:
    """Return a strength that outweighs all rows. A larger one gains nothing, and keeps updates from learning."""
    design = objective.design
    moments = design.zero_indicators.adjust_moments(objective.summary.moments)
    factors = objective.penalty_factors[design.dense_columns]
    is_penalized = objective.parameter_map.free_column_mask[design.dense_columns] & (factors > 0)
    root_mean_squares = np.hypot(moments.deviation, moments.mean - design.center) / design.scale
    magnitudes = np.minimum(root_mean_squares[is_penalized] / factors[is_penalized], 1e100)
    return moments.total_weight * (float(magnitudes @ magnitudes) + design.sparse_entry_count) / 2


def _build_paths(objective: Objective, planner: FoldPlanner, seed: int) -> list[RegularizationPath]:
    costs = estimate_costs(objective)
    has_few_units = planner.unit_count < MIN_HOLDOUT_UNITS
    leave_one_out_budget = 1e8 + (15 * costs.one_pass if has_few_units else 0)
    time_folds = build_tuning_time_folds(objective)
    # The leave-one-out step moves only a row's scores, so it would miss the overfitting of cutpoints.
    can_leave_one_out = objective.fold_unit is not FoldUnit.GROUP and not objective.family.gap_count
    if not time_folds and can_leave_one_out and costs.full_hessian < leave_one_out_budget:
        return [RegularizationPath(objective)]
    folds = time_folds or planner.build_folds(FOLD_COUNT, seed + 1)
    paths = []
    for fold in folds if has_few_units else folds[:1]:
        training = objective.replace_blocks(objective.blocks.map(fold.select_training_rows))
        held_out = replace(objective, blocks=objective.blocks.map(fold.select_held_out_rows), penalties=(), samples={})
        paths.append(RegularizationPath(training, held_out))
    return paths


def _find_best_exponent(
    compute_loss: Callable[[int], float], first_exponent: int, min_exponent: int, max_exponent: int
) -> float:
    """Step along the grid while the loss decreases, then fit a parabola through the last three points."""
    exponent = first_exponent
    step = 1 if compute_loss(exponent + 1) < compute_loss(exponent) else -1
    while min_exponent < exponent < max_exponent:
        if compute_loss(exponent + step) >= compute_loss(exponent) * (1 - MIN_RELATIVE_IMPROVEMENT):
            break
        exponent += step
    else:
        return exponent
    below, middle, above = map(compute_loss, (exponent - 1, exponent, exponent + 1))
    curvature = below + above - 2 * middle
    if curvature <= 0:
        return exponent
    return exponent + min(max((below - above) / (2 * curvature), -1), 1)
