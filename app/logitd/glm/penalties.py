"""Penalties on the (scores, columns) coefficient matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from logitd.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class RidgePenalty:
    """strength / 2 * |factors * coefficients|²."""

    strength: float
    factors: Floats  # for each column; 0 where a term is not penalized

    @cached_property
    def _diagonal(self) -> Floats:
        return self.strength * self.factors**2

    def compute_value(self, coefficients: Floats) -> float:
        return float(np.vdot(coefficients, self.compute_gradient(coefficients))) / 2

    def compute_gradient(self, coefficients: Floats) -> Floats:
        return self._diagonal * coefficients

    def compute_hessian_diagonal(self, indices: Ints) -> Floats:
        """Return the diagonal at `indices` of the flattened coefficients."""
        return self._diagonal[indices % len(self.factors)]

    def add_hessian(self, hessian: Floats, indices: Ints) -> None:
        """Add to `hessian`, whose rows and columns are `indices` of the flattened coefficients."""
        hessian.flat[:: len(hessian) + 1] += self.compute_hessian_diagonal(indices)


@dataclass(frozen=True)
class QuadraticPenalty:
    """A second-order expansion around `anchor`, over the flattened coefficients. An update uses it as its prior."""

    anchor: Floats
    gradient: Floats  # at the anchor
    hessian: Floats | csr_array

    def compute_value(self, coefficients: Floats) -> float:
        change = coefficients.ravel() - self.anchor
        return float(change @ (self.gradient + self.hessian @ change / 2))

    def compute_gradient(self, coefficients: Floats) -> Floats:
        change = coefficients.ravel() - self.anchor
        return np.reshape(self.gradient + self.hessian @ change, coefficients.shape)

    def compute_hessian_diagonal(self, indices: Ints) -> Floats:
        return self.hessian.diagonal()[indices]

    def add_hessian(self, hessian: Floats, indices: Ints) -> None:
        if isinstance(self.hessian, np.ndarray):
            hessian += self.hessian[np.ix_(indices, indices)]
        else:
            entries = self.hessian[indices][:, indices].tocoo()
            hessian[entries.row, entries.col] += entries.data


@dataclass(frozen=True)
class BlockPenalty:
    """The sum over terms and scores of coefficientsᵀ precision coefficients / 2, with a precision for each term."""

    blocks: Sequence[tuple[slice, Floats]]  # each term's columns and precision matrix
    column_count: int

    def compute_value(self, coefficients: Floats) -> float:
        return float(np.vdot(coefficients, self.compute_gradient(coefficients))) / 2

    def compute_gradient(self, coefficients: Floats) -> Floats:
        gradient = np.zeros(coefficients.shape)
        for columns, precision in self.blocks:
            np.matmul(coefficients[:, columns], precision, out=gradient[:, columns])
        return gradient

    def compute_hessian_diagonal(self, indices: Ints) -> Floats:
        diagonal = np.zeros(self.column_count)
        for columns, precision in self.blocks:
            diagonal[columns] = precision.diagonal()
        return diagonal[indices % self.column_count]

    def add_hessian(self, hessian: Floats, indices: Ints) -> None:
        for score_index in np.unique(indices // self.column_count).tolist():
            score_start = score_index * self.column_count
            for columns, precision in self.blocks:
                start, stop = indices.searchsorted([score_start + columns.start, score_start + columns.stop])
                term_indices = indices[start:stop] - score_start - columns.start
                hessian[start:stop, start:stop] += precision[np.ix_(term_indices, term_indices)]


@dataclass(frozen=True)
class L1Penalty:
    """strength * |factors * coefficients|₁. It has no derivative at 0, so only the proximal solver supports it."""

    strength: float
    factors: Floats

    def compute_value(self, coefficients: Floats) -> float:
        return self.strength * float((abs(coefficients) @ self.factors).sum())


type SmoothPenalty = RidgePenalty | QuadraticPenalty | BlockPenalty
type Penalty = SmoothPenalty | L1Penalty
