"""Bases as piecewise polynomials, the one form from which scoring and the exports evaluate them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from logitd.arrays import Floats, Ints

MIN_COUNTED_NUMBERS = 8192  # NumPy buffers a broadcast over fewer numbers, which is slower than a binary search


@dataclass(frozen=True, eq=False)
class PolynomialPieces:
    """A basis on consecutive intervals. On each, a few columns are polynomials of `t = (x - origin) * scale`."""

    breakpoints: Floats  # (pieces - 1,): a value belongs to the piece numbered by the breakpoints at or below it
    origins: Floats  # (pieces,)
    scales: Floats  # 0 for a constant piece, so that no value overflows there
    column_indices: Ints  # (pieces, entries)
    polynomials: Floats  # (pieces, entries, degree + 1), highest power first

    @property
    def degree(self) -> int:
        return int(self.polynomials.shape[-1]) - 1

    def compute_positions(self, numbers: Floats, piece_indices: Ints, out: Floats | None = None) -> Floats:
        """Return `t` for each number in its piece."""
        distances = numbers - self.origins.take(piece_indices)
        return np.multiply(distances, self.scales.take(piece_indices), out=out)

    def combine_columns(self, coefficients: Floats) -> Floats:
        """Return the (..., pieces, degree + 1) polynomials of the curves with the (..., columns) `coefficients`."""
        polynomials: Floats = np.einsum("...pe,ped->...pd", coefficients[..., self.column_indices], self.polynomials)
        return polynomials

    def flatten_outer_pieces(self) -> Self:
        """Return these pieces with the first and the last one constant, at their value for `t = 0`."""
        origins = self.origins.copy()
        scales = self.scales.copy()
        polynomials = self.polynomials.copy()
        origins[[0, -1]] = 0
        scales[[0, -1]] = 0
        polynomials[[0, -1], :, :-1] = 0
        return replace(self, origins=origins, scales=scales, polynomials=polynomials)


def count_breakpoints(breakpoints: Floats, numbers: Floats) -> Ints:
    """Return how many of the sorted `breakpoints`, at most 255, are at or below each number."""
    if len(numbers) < MIN_COUNTED_NUMBERS:
        return breakpoints.searchsorted(numbers, side="right")
    # Vectorized comparisons take a fifth of the time of a binary search, whose branches are unpredictable.
    is_reached = numbers >= breakpoints[:, None]
    return np.asarray(is_reached.view(np.uint8).sum(axis=0, dtype=np.uint8), np.intp)


def build_line_pieces(origin: float, scale: float) -> PolynomialPieces:
    """Return the one column `(x - origin) * scale`."""
    polynomials = np.array([[[1.0, 0.0]]])
    return PolynomialPieces(np.empty(0), np.array([origin]), np.array([scale]), np.zeros((1, 1), int), polynomials)


def build_step_pieces(breakpoints: Floats, column_indices: Ints, values: Floats) -> PolynomialPieces:
    """Return the basis that has one constant entry on each piece."""
    zeros = np.zeros(len(values))
    return PolynomialPieces(breakpoints, zeros, zeros, column_indices[:, None], values[:, None, None])


def build_hat_pieces(knots: Floats) -> PolynomialPieces:
    """Return the piecewise-linear basis whose column k is 1 at knot k and 0 at the others.

    It continues as straight lines outside the knots.
    """
    left_columns = np.pad(np.arange(len(knots) - 1), 1, mode="edge")
    polynomials = np.tile([[-1.0, 1.0], [1.0, 0.0]], (len(left_columns), 1, 1))
    polynomials[-1, :, -1] = [0, 1]  # the origin of the last piece is its right knot
    return _build_spline_pieces(knots, left_columns[:, None] + np.arange(2), polynomials)


def build_natural_cubic_pieces(knots: Floats) -> PolynomialPieces:
    """Return the natural cubic splines that are 1 at one knot and 0 at the others, for every knot but the first.

    They continue as straight lines outside the knots.
    """
    lengths = np.diff(knots)
    values = np.eye(len(knots))[:, 1:]
    second_derivatives = _solve_second_derivatives(lengths / lengths.sum(), values)
    squared_lengths = (lengths[:, None] / lengths.sum()) ** 2
    left = second_derivatives[:-1] * squared_lengths
    right = second_derivatives[1:] * squared_lengths
    left_slopes = np.diff(values, axis=0) - (2 * left + right) / 6
    interior = np.stack([(right - left) / 6, left / 2, left_slopes, values[:-1]], axis=-1)
    last_slopes = interior[-1] @ [3, 2, 1, 0]
    zeros = np.zeros(len(lengths))
    below = np.stack([zeros, zeros, left_slopes[0], values[0]], axis=-1)
    above = np.stack([zeros, zeros, last_slopes, values[-1]], axis=-1)
    polynomials = np.concatenate([below[None], interior, above[None]])
    column_indices = np.tile(np.arange(len(lengths)), (len(polynomials), 1))
    return _build_spline_pieces(knots, column_indices, polynomials)


def _build_spline_pieces(knots: Floats, column_indices: Ints, polynomials: Floats) -> PolynomialPieces:
    """`t` is from 0 to 1 between two knots, and is 0 at the boundary knot of an outer piece."""
    scales = 1 / np.pad(np.diff(knots), 1, mode="edge")
    return PolynomialPieces(knots, np.r_[knots[0], knots], scales, column_indices, polynomials)


def _solve_second_derivatives(lengths: Floats, values: Floats) -> Floats:
    """Return the second derivative at each knot that makes the first continuous. It is 0 at both ends."""
    inner_lengths = lengths[1:-1]
    system = np.diag(2 * (lengths[:-1] + lengths[1:])) + np.diag(inner_lengths, 1) + np.diag(inner_lengths, -1)
    slope_changes = np.diff(np.diff(values, axis=0) / lengths[:, None], axis=0)
    second_derivatives = np.zeros(values.shape)
    if len(slope_changes):
        second_derivatives[1:-1] = np.linalg.solve(system, 6 * slope_changes)
    return second_derivatives
