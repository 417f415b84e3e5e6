"""Evaluates Firth's objective at many points at once. On a small table, each call otherwise costs mostly overhead."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from logitd.arrays import Floats
from logitd.glm.families import Targets
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import concatenate_blocks
from logitd.optimizer.solvers.firth import evaluate_firth_objective


class BatchEvaluation(NamedTuple):
    values: Floats  # (points,)
    gradients: Floats  # (points, parameters)
    covariances: Floats  # (points, parameters, parameters)


def evaluate_sequentially(objective: Objective, points: Floats) -> BatchEvaluation:
    evaluations = map(partial(evaluate_firth_objective, objective), points)
    return BatchEvaluation(*map(np.array, zip(*evaluations, strict=True)))


@dataclass(frozen=True)
class DenseFirthObjective:
    """`evaluate_firth_objective` for a design matrix that is written out in memory."""

    columns: Floats  # (parameters, rows)
    offsets: Floats
    targets: Targets

    @classmethod
    def from_objective(cls, objective: Objective) -> Self:
        rows = concatenate_blocks(objective.blocks.map_reduce(lambda block: [block.drop_zero_weights()]))
        unit_coefficients = np.eye(objective.design.column_count)[objective.parameter_map.free_column_mask]
        columns = objective.design.compute_scores(rows, unit_coefficients)
        offsets = objective.design.compute_scores(rows, objective.parameter_map.fixed_values)
        return cls(np.ascontiguousarray(columns), offsets, rows.targets)

    @cached_property
    def _column_products(self) -> Floats:
        """(pairs of parameters, rows). With these, one matrix product serves all the points of a batch."""
        return (self.columns[:, None] * self.columns).reshape(len(self.columns) ** 2, -1)

    def evaluate_points(self, points: Floats) -> BatchEvaluation:
        labels, sample_weights = self.targets
        scores = points @ self.columns + self.offsets
        odds = np.exp(-np.minimum(abs(scores), 500))  # of the less probable class
        larger_probabilities = 1 / (1 + odds)
        half_differences = np.copysign(larger_probabilities - 0.5, scores)  # p - 1/2
        hessian_weights = sample_weights * odds * larger_probabilities**2
        hessians = self._compute_grams(hessian_weights)
        hessians *= 1 + 1e-14 * np.eye(len(self.columns))
        covariances = np.linalg.inv(hessians)
        leverages = hessian_weights * self._compute_quadratic_forms(covariances)
        losses = (np.log1p(odds) + np.maximum(scores, 0) - labels * scores) @ sample_weights
        residuals = (sample_weights + leverages) * half_differences + sample_weights * (0.5 - labels)
        values = losses - np.linalg.slogdet(hessians).logabsdet / 2
        return BatchEvaluation(values, residuals @ self.columns.T, covariances)

    def _compute_grams(self, row_weights: Floats) -> Floats:
        """Return Xᵀ diag(weights) X for each of the (points, rows) `row_weights`."""
        if len(row_weights) == 1:
            weighted_columns = self.columns * np.sqrt(row_weights)
            return (weighted_columns @ weighted_columns.T)[None]
        return (row_weights @ self._column_products.T).reshape(len(row_weights), len(self.columns), -1)

    def _compute_quadratic_forms(self, matrices: Floats) -> Floats:
        """Return the (points, rows) values of xᵀ M x, for each matrix M and row x."""
        if len(matrices) == 1:
            return np.asarray(np.einsum("ij,ij->j", matrices[0] @ self.columns, self.columns)[None])
        return matrices.reshape(len(matrices), -1) @ self._column_products
