"""Builds an objective: chooses the coordinates that solvers work in, and which coefficients are free."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitd.arrays import Floats
from logitd.glm.families import Family, Ordinal
from logitd.glm.penalties import L1Penalty
from logitd.optimizer.design_matrix import NO_ZERO_INDICATORS, DesignMatrix, ZeroIndicators
from logitd.optimizer.objective import Objective
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.row_blocks import FoldUnit, RowBlock
from logitd.optimizer.summary import Summary, summarize_blocks
from logitd.partitions import Partitions

MIN_PENALIZED_DEVIATION = 1e-30  # keeps the penalty strength and its products in range


@dataclass(frozen=True)
class ObjectiveConfig:
    family: Family
    l2: float = 0
    l1: float = 0
    standardize: bool = True
    fit_intercept: bool = True
    unpenalized_columns: Sequence[int] = (0,)
    offset_columns: Sequence[int] = ()  # dense columns whose coefficient is 1
    fixed_columns: Sequence[int] = ()  # columns whose coefficients are 0
    zero_indicators: ZeroIndicators = NO_ZERO_INDICATORS
    has_curves: bool = False
    use_raw_coordinates: bool = False  # a caller's learning rate applies to the caller's own columns
    is_l2_relative: bool = False  # without `standardize`, `l2` is in units of the smallest variance below 1
    fold_unit: FoldUnit = FoldUnit.ROW

    def build_objective(self, blocks: Partitions[RowBlock]) -> Objective:
        summary = summarize_blocks(blocks, self.family.class_count)
        config = self
        if self.is_l2_relative and not self.standardize:
            config = replace(self, l2=float(f"{self.l2 * self._find_smallest_variance(summary):.3g}"))
        return config.build_scaled_objective(blocks, summary, *config._choose_scaling(summary))

    def build_scaled_objective(
        self, blocks: Partitions[RowBlock], summary: Summary, center: Floats, scale: Floats, dense_factors: Floats
    ) -> Objective:
        """Return the objective for a given center, scale and penalty factor of each dense column."""
        design = DesignMatrix(
            center, scale, len(summary.sparse_sums), summary.sparse_entry_count, self.zero_indicators, self.has_curves
        )
        penalty_factors = np.concatenate([[0], dense_factors, np.ones(design.sparse_column_count)])
        penalty_factors[list(self.unpenalized_columns)] = 0
        parameter_map = self.build_parameter_map(design.column_count)
        penalties = (L1Penalty(self.l1, penalty_factors),) if self.l1 else ()
        objective = Objective(
            blocks, summary, design, self.family, parameter_map, penalty_factors, penalties, self.fold_unit
        )
        return objective.replace_l2(self.l2)

    def build_parameter_map(self, column_count: int) -> ParameterMap:
        free_mask = np.ones((self.family.score_count, column_count), bool)
        free_mask[:, 0] = self.fit_intercept
        free_mask[:, [*self.fixed_columns, *self.offset_columns]] = False
        if self.family.score_count > 1 and not (self.l2 or self.l1):
            free_mask[0] = False  # the first class is the reference
        fixed_values = np.zeros(free_mask.shape)
        fixed_values[:, list(self.offset_columns)] = 1
        return ParameterMap(free_mask, fixed_values)

    def _find_smallest_variance(self, summary: Summary) -> float:
        """Return the smallest variance of a penalized dense column that is not constant, or 1 if that is less."""
        moments = self.zero_indicators.adjust_moments(summary.moments)
        excluded_columns = [*self.unpenalized_columns, *self.offset_columns, *self.fixed_columns]
        is_penalized = ~np.isin(1 + np.arange(len(moments.mean)), excluded_columns)
        deviation = moments.deviation[is_penalized & moments.is_varying].min(initial=1)
        return max(float(deviation), MIN_PENALIZED_DEVIATION) ** 2

    def _choose_scaling(self, summary: Summary) -> tuple[Floats, Floats, Floats]:
        """Return each dense column's center, scale and penalty factor.

        Solvers work on scaled columns unless `use_raw_coordinates`. Only the penalty depends on `standardize`.
        """
        moments = self.zero_indicators.adjust_moments(summary.moments)
        mean = moments.mean
        deviation = moments.deviation
        is_varying = moments.is_varying
        penalty_scale = np.where(is_varying, deviation, 1.0) if self.standardize else np.ones(len(mean))
        is_centered = self.fit_intercept and (self.standardize or not self.use_raw_coordinates)
        center = mean.copy() if is_centered else np.zeros(len(mean))
        scale = penalty_scale.copy()
        if not self.use_raw_coordinates and not (self.standardize and self.fit_intercept):
            min_scale = penalty_scale * np.sqrt(4 * self.l2 / summary.total_weight)  # bounds the penalty's curvature
            scale = np.hypot(np.hypot(deviation * is_varying, mean - center), min_scale)
            scale[scale == 0] = 1
        offsets = [column - 1 for column in self.offset_columns]
        center[offsets] = 0
        scale[offsets] = 1
        return center, scale, penalty_scale / scale


def initialize_parameters(objective: Objective, init: str | None) -> Floats:
    """Return all zeros, all ones, or by default the intercepts that predict the class frequencies."""
    coefficients = np.full(objective.parameter_map.free_mask.shape, float(init == "ones"))
    if init is None:
        smoothed_weights = objective.summary.label_weights + objective.mean_weight / 2
        coefficients[:, 0] = objective.family.compute_null_scores(smoothed_weights)
        if isinstance(objective.family, Ordinal):
            coefficients[0, objective.gap_start :] = objective.family.compute_null_log_gaps(smoothed_weights)
    return objective.parameter_map.extract_parameters(coefficients)
