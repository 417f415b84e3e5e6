"""The log loss of proportional odds, and its derivatives.

With a = upper cutpoint - score and b = lower cutpoint - score, a row's loss -log(sigmoid(a) - sigmoid(b)) equals

    -log sigmoid(a) - log sigmoid(-b) - log(1 - exp(b - a))

That is a binary loss at each of its two cutpoints, plus a loss of the gap between them, which ignores the score.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from logitd.arrays import Floats, Mask
from logitd.glm.families import MAX_LOG_GAP, Ordinal, Targets
from logitd.optimizer.column_subset import ColumnSubset
from logitd.optimizer.kernels.loss import write_cutpoint_residuals

MIN_CLASS_FRACTION = 1e-15  # of the total weight; it keeps the Hessian positive where a fold lacks a class


class BinaryLosses(NamedTuple):
    value: float
    residuals: Floats  # (2, rows): the derivatives by the score at the lower cutpoint, then at the upper one
    cutpoint_gradient: Floats
    class_weights: Floats


@dataclass(frozen=True)
class OrdinalLoss:
    """The loss of some rows, as a function of their scores and of the log gaps of `family`."""

    family: Ordinal
    scores: Floats  # (1, rows)
    targets: Targets

    @property
    def value(self) -> float:
        gaps = self.family.gaps
        # This form stays exact for a log gap that is below the range of `gaps`.
        gap_losses = -np.minimum(self.family.log_gaps, MAX_LOG_GAP) - np.log(-np.expm1(-gaps) / gaps)
        return self._binary_losses.value + float(self._gap_weights @ gap_losses)

    @property
    def residuals(self) -> Floats:
        """The (1, rows) derivatives by the scores."""
        residuals = self._binary_losses.residuals
        return residuals[:1] + residuals[1:]

    def compute_gap_gradient(self) -> Floats:
        """Return the derivative by each log gap."""
        cutpoint_gradient = self._binary_losses.cutpoint_gradient
        return np.asarray(cutpoint_gradient @ self._jacobian + self._gap_weights * self._gap_loss_slopes)

    def compute_row_gap_gradients(self) -> Floats:
        """Return the (gaps, rows) derivatives of each row's loss by each log gap."""
        gradients = -(self._spread_by_cutpoint(self._binary_losses.residuals) @ self._jacobian).T
        is_own_gap = self.targets.labels == np.arange(1, self.family.gap_count + 1)[:, None]
        return np.asarray(gradients + is_own_gap * self.targets.sample_weights * self._gap_loss_slopes[:, None])

    def compute_gap_hessian(self) -> Floats:
        """Return the (gaps, gaps) second derivatives, without the term that is 0 at the optimum and can be negative."""
        cutpoint_curvatures = self._hessian_weights.sum(axis=0)
        gap_curvatures = self._gap_weights * self._gap_loss_slopes * self.family.gaps / np.expm1(-self.family.gaps)
        return np.asarray((self._jacobian.T * cutpoint_curvatures) @ self._jacobian + np.diag(gap_curvatures))

    def fill_gap_hessian(self, hessian: Floats, columns: ColumnSubset, gap_mask: Mask) -> None:
        """Fill the last rows and columns of `hessian`, which is over `columns` and ends with the gaps of `gap_mask`."""
        weights = self._hessian_weights.T
        products = weights @ columns.dense.T
        if columns.sparse is not None:
            products = np.hstack([products, (weights @ columns.sparse).toarray()])
        gap_rows = -self._jacobian[:, gap_mask].T @ products
        gap_start = len(hessian) - len(gap_rows)
        gap_rows[:, gap_start:] = self.compute_gap_hessian()[np.ix_(gap_mask, gap_mask)]
        hessian[gap_start:] = gap_rows
        hessian[:, gap_start:] = gap_rows.T

    @cached_property
    def _binary_losses(self) -> BinaryLosses:
        scores = np.ascontiguousarray(self.scores, np.float64)
        labels = np.ascontiguousarray(self.targets.labels, np.int16)
        weights = np.ascontiguousarray(self.targets.sample_weights)
        residuals = np.empty((2, len(labels)))
        class_sums = np.zeros((self.family.class_count, 3))
        value = write_cutpoint_residuals(scores, labels, weights, self.family.cutpoints, residuals, class_sums)
        lower_sums, upper_sums, class_weights = class_sums.T
        return BinaryLosses(value, residuals, -(lower_sums[1:] + upper_sums[:-1]), class_weights)

    @cached_property
    def _hessian_weights(self) -> csr_array:
        return self._spread_by_cutpoint(self.family.compute_cutpoint_hessians(self.scores, self.targets))

    @cached_property
    def _gap_weights(self) -> Floats:
        class_weights = self._binary_losses.class_weights
        return np.maximum(class_weights[1:-1], MIN_CLASS_FRACTION * class_weights.sum())

    @cached_property
    def _gap_loss_slopes(self) -> Floats:
        """The derivative of -log(1 - exp(-gap)) by the log gap."""
        gaps = self.family.gaps
        return np.asarray(gaps * np.exp(-gaps) / np.expm1(-gaps))

    @cached_property
    def _jacobian(self) -> Floats:
        return self.family.compute_cutpoint_jacobian()

    def _spread_by_cutpoint(self, values: Floats) -> csr_array:
        """Convert (2, rows) `values` to a (rows, cutpoints) matrix. The value of an absent cutpoint must be 0."""
        cutpoint_count = self.family.class_count - 1
        indices = np.clip(self.targets.labels[:, None] + np.array([-1, 0]), 0, cutpoint_count - 1)
        row_offsets = np.arange(0, values.size + 1, 2)
        return csr_array((values.T.ravel(), indices.ravel(), row_offsets), (len(indices), cutpoint_count))
