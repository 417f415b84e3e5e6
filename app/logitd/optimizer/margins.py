"""A margin is a row's score for its own class minus its score for another class.

A direction separates the classes if no margin is negative and some margin is positive.

An ordinal class has the sum of score - cutpoint over the cutpoints below it as its score. So a row's margins are
nonnegative exactly if it lies between its own cutpoints.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.objective import Objective
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.row_blocks import RowBlock


class Constraint(NamedTuple):
    margin: float  # along the direction that violates it
    row: Floats  # its product with the parameters is the margin


@dataclass(frozen=True)
class Margins:
    """The margins of a block along a (scores, columns) direction, in units that no outlier distorts.

    Columns are centered and scaled by quantiles, and each row is then scaled to entries of at most 1, which changes no
    margin's sign. A row of weight 0 has margins of 0.
    """

    design: DesignMatrix
    parameter_map: ParameterMap
    class_count: int
    gap_count: int

    @classmethod
    def from_objective(cls, objective: Objective) -> Self:
        center = np.zeros(len(objective.design.center))
        if objective.parameter_map.free_column_mask[0]:
            center = np.median(objective.blocks.map_reduce(_compute_medians), axis=0)
        block_deviations = objective.blocks.map_reduce(partial(_compute_typical_deviations, center))
        scale = np.ma.median(np.ma.masked_equal(block_deviations, 0), axis=0).filled(1)
        design = replace(objective.design, center=center, scale=scale)
        return cls(design, objective.parameter_map, objective.family.class_count, objective.family.gap_count)

    def compute_range(self, direction: Floats, block: RowBlock) -> list[tuple[float, float]]:
        margins = self._compute_margins(direction, block)
        return [(float(margins.min(initial=0)), float(margins.max(initial=0)))]

    def sum_constraints(self, block: RowBlock) -> Floats:
        """Return the vector whose product with the parameters is the sum of all margins."""
        row_factors = self._compute_row_factors(block)
        factors = self.class_count * self._class_indicators[block.labels] - self._class_indicators.sum(axis=0)
        gradient = self.design.compute_gradient(block, factors.T * row_factors)
        gap_factors = self.class_count * self._gap_loadings - self._gap_loadings.sum(axis=0)
        gradient[:, self._gap_columns] = np.bincount(block.labels, row_factors, self.class_count) @ gap_factors
        return self.parameter_map.extract_parameters(gradient)

    def list_violations(self, direction: Floats, tolerance: float, max_count: int, block: RowBlock) -> list[Constraint]:
        """Return the constraints of at most `max_count` rows that have a margin below `-tolerance`, the worst first."""
        margins = self._compute_margins(direction, block)
        worst_margins = margins.min(axis=0)
        violation_count = min(int(np.count_nonzero(worst_margins < -tolerance)), max_count)
        row_indices = worst_margins.argsort()[:violation_count]
        rows = block.select_rows(row_indices)
        other_classes = margins[:, row_indices].argmin(axis=0)
        signs = self._class_indicators[rows.labels] - self._class_indicators[other_classes]
        gradients = np.einsum("is,ci->isc", signs, self.design.compute_scores(rows, np.eye(self.design.column_count)))
        gradients[:, 0, self._gap_columns] = self._gap_loadings[rows.labels] - self._gap_loadings[other_classes]
        constraint_rows = gradients[:, self.parameter_map.free_mask] * self._compute_row_factors(rows)[:, None]
        return list(map(Constraint, worst_margins[row_indices], constraint_rows, strict=True))

    @property
    def _class_indicators(self) -> Floats:
        """(classes, scores): 1 at each class's own score. The first of two classes has none."""
        if self.gap_count:
            return np.arange(self.class_count, dtype=float)[:, None]
        return np.eye(self.class_count)[:, -len(self.parameter_map.free_mask) :]

    @property
    def _gap_columns(self) -> slice:
        return slice(self.design.column_count - self.gap_count, None)

    @property
    def _gap_loadings(self) -> Floats:
        """(classes, gaps): the derivative of each class's score by each gap."""
        return -np.tri(self.class_count, self.gap_count, -2).cumsum(axis=0)

    def _compute_margins(self, direction: Floats, block: RowBlock) -> Floats:
        scores = self._class_indicators @ self.design.compute_scores(block, direction)
        scores += (self._gap_loadings @ direction[0, self._gap_columns])[:, None]
        label_scores = scores[block.labels, np.arange(len(block))]
        return np.asarray((label_scores - scores) * self._compute_row_factors(block))

    def _compute_row_factors(self, block: RowBlock) -> Floats:
        dense_mask = self.parameter_map.free_column_mask.copy()
        dense_mask[self.design.sparse_start :] = False
        magnitudes = abs(self.design.select_columns(block, dense_mask).dense).max(axis=0, initial=1)
        return np.asarray((block.sample_weights > 0) / magnitudes)


def _compute_medians(block: RowBlock) -> list[Floats]:
    return [np.median(block.dense.to_matrix(), axis=1)] if len(block) else []


def _compute_typical_deviations(center: Floats, block: RowBlock) -> list[Floats]:
    """Return each column's lower quartile of the nonzero distances from `center`, or 0 if it has none."""
    distances = (row[row > 0] for row in abs(block.dense.to_matrix() - center[:, None]))
    return [np.array([np.quantile(row, 0.25, method="lower") if row.size else 0 for row in distances])]
