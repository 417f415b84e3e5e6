"""Scores piecewise-linear terms with a fixed number of NumPy calls, however many terms and scores.

A feature of a piecewise-linear term has an axis: the breakpoints of all such bases of it, which divide it into cells.
One binary search for each feature thus locates a row in every curve and pair.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints, Mask
from logitd.schema.inputs import ImputedInputs
from logitd.scoring.coefficients import FittedTerm
from logitd.terms.term import Basis, Term

MAX_TABULATED_COLUMNS = 2000  # of a term; a list takes about 250 bytes for each column and score
MAX_SCALE = 1e100  # a table holds products of two scales, which must neither overflow nor underflow
CHUNK_CELLS = 8000  # rows times terms times scores; the temporary arrays of a chunk fit in the CPU cache


class Axes:
    def __init__(self, fitted_terms: Sequence[FittedTerm]) -> None:
        breakpoints: defaultdict[int, set[float]] = defaultdict(set)
        for term, _ in fitted_terms:
            for basis in term.bases:
                breakpoints[basis.input_index].update(basis.pieces.breakpoints.tolist())
        self.input_indices = list(breakpoints)
        self.breakpoints = [sorted(values) for values in breakpoints.values()]

    def map_cells_to_pieces(self, basis: Basis) -> tuple[int, Ints]:
        """Return the axis of the feature of `basis`, and the index of the piece that contains each of its cells."""
        axis = self.input_indices.index(basis.input_index)
        piece_indices = basis.pieces.breakpoints.searchsorted(self.breakpoints[axis], side="right")
        return axis, np.r_[0, piece_indices]


class PatchFactor(NamedTuple):
    """One of the two factors of a term. The arrays have a value for each cell of its axis."""

    axis: int
    origins: Floats
    is_varying: Mask  # elsewhere the distance counts as 0, so that a product of two cannot overflow
    patch_offsets: Ints  # the offsets of both factors sum to the index of the row's patch


class PatchTable:
    def __init__(self, fitted_terms: Sequence[FittedTerm]) -> None:
        axes = Axes(fitted_terms)
        factors, patches = _build_patches(axes, fitted_terms)
        self._input_indices = np.array(axes.input_indices)
        # Each axis is padded to a power of two with NaN, which no value reaches.
        self._search_step_count = max(map(len, axes.breakpoints)).bit_length()
        self._breakpoints = np.full((len(axes.breakpoints), 1 << self._search_step_count), np.nan)
        for padded_breakpoints, breakpoints in zip(self._breakpoints, axes.breakpoints, strict=True):
            padded_breakpoints[: len(breakpoints)] = breakpoints
        self._axes = np.array([factor.axis for factor in factors])
        self._first_entries = np.cumsum([0, *(len(factor.origins) for factor in factors[:-1])])
        self._origins = np.concatenate([factor.origins for factor in factors])
        self._is_varying = np.concatenate([factor.is_varying for factor in factors], dtype=float)
        self._patch_offsets = np.concatenate([factor.patch_offsets for factor in factors])
        self._patches = patches
        self._score_count = patches.shape[-1]
        self._ones = np.ones(2 * len(factors))

    def compute_row_scores(self, values: list[float], cells: list[int]) -> list[float]:
        """Return the sum of the terms for each score, given the row's value and cell on each axis."""
        entries = np.array(cells)[self._axes] + self._first_entries
        distances, patches = self._look_up_patches(np.array(values)[self._axes], entries)
        x = distances[::2]
        y = distances[1::2]
        monomials = self._ones.copy()
        monomials[::4] = x * y
        monomials[1::4] = x
        monomials[2::4] = y
        scores: list[float] = monomials.dot(patches.reshape(-1, self._score_count)).tolist()
        return scores

    def compute_scores(self, inputs: ImputedInputs) -> Floats:
        """Return the (scores, rows) sum of the terms."""
        values = np.concatenate([inputs.numbers, inputs.codes.T]).take(self._input_indices, axis=0)
        scores = np.empty((values.shape[1], self._score_count))
        chunk_row_count = 2 * CHUNK_CELLS // (len(self._axes) * self._score_count) + 1
        for start in range(0, len(scores), chunk_row_count):
            rows = slice(start, start + chunk_row_count)
            scores[rows] = self._compute_chunk_scores(np.ascontiguousarray(values[:, rows]))
        return scores.T

    def _find_cells(self, values: Floats) -> Ints:
        """Run the binary searches of all (axes, rows) `values` in lockstep, four times as fast as `searchsorted`."""
        breakpoints = self._breakpoints.ravel()
        axis_starts = np.arange(0, len(breakpoints), self._breakpoints.shape[1])[:, None]
        indices = axis_starts.repeat(values.shape[1], axis=1)
        for exponent in reversed(range(self._search_step_count)):
            step = 1 << exponent
            indices += (breakpoints[step - 1 :].take(indices) <= values) * step
        return indices - axis_starts

    def _compute_chunk_scores(self, values: Floats) -> Floats:
        """Return the (rows, scores) sum of the terms for the (axes, rows) `values`."""
        entries = self._find_cells(values)[self._axes]
        entries += self._first_entries[:, None]
        distances, patches = self._look_up_patches(values[self._axes], entries)
        x = distances[::2, :, None]
        y = distances[1::2, :, None]
        terms = patches[:, :, 0] * y
        terms += patches[:, :, 1]
        terms *= x
        terms += patches[:, :, 2] * y
        terms += patches[:, :, 3]
        return np.asarray(terms.sum(axis=0))

    def _look_up_patches(self, values: Floats, entries: Ints) -> tuple[Floats, Floats]:
        """Return each factor's distance from its origin, and each term's patch. This overwrites `values`."""
        values -= self._origins.take(entries)
        values *= self._is_varying.take(entries)
        offsets = self._patch_offsets.take(entries)
        return values, self._patches.take(offsets[::2] + offsets[1::2], axis=0)


def _build_patches(axes: Axes, fitted_terms: Sequence[FittedTerm]) -> tuple[list[PatchFactor], Floats]:
    """Return the factors x and y of each term, and the (patches, 4, scores) coefficients of xy, x, y and 1."""
    factors = []
    term_patches = []
    patch_count = 0
    for fitted_term in fitted_terms:
        patches = compute_patches(fitted_term)
        score_count, x_piece_count, y_piece_count, _ = patches.shape
        x_basis, *y_bases = fitted_term.term.bases
        factors.append(_build_factor(axes, x_basis, first_offset=patch_count, stride=y_piece_count))
        if y_bases:
            factors.append(_build_factor(axes, y_bases[0], first_offset=0, stride=1))
        else:
            factors.append(_build_factor(axes, x_basis, first_offset=0, stride=0))
        term_patches.append(patches.reshape(score_count, -1, 4).transpose(1, 2, 0))
        patch_count += x_piece_count * y_piece_count
    return factors, np.ascontiguousarray(np.concatenate(term_patches))


def _build_factor(axes: Axes, basis: Basis, *, first_offset: int, stride: int) -> PatchFactor:
    """A `stride` of 0 gives the constant second factor of a curve."""
    axis, piece_indices = axes.map_cells_to_pieces(basis)
    is_varying = (basis.pieces.scales[piece_indices] != 0) & (stride != 0)
    return PatchFactor(axis, basis.pieces.origins[piece_indices], is_varying, first_offset + stride * piece_indices)


def is_tabulated(term: Term) -> bool:
    if not (term.has_curve or len(term.bases) == 2) or term.width > MAX_TABULATED_COLUMNS:
        return False
    scales = np.concatenate([basis.pieces.scales for basis in term.bases])
    has_moderate_scales = all(1 / MAX_SCALE < scale < MAX_SCALE for scale in scales.tolist() if scale)
    return has_moderate_scales and all(basis.pieces.degree <= 1 for basis in term.bases)


def compute_patches(fitted_term: FittedTerm) -> Floats:
    """Return the (scores, x pieces, y pieces, 4) coefficients of xy, x, y and 1, for distances from the origins.

    A curve has one y piece, on which it is constant.
    """
    term, coefficients = fitted_term
    polynomials = term.compute_polynomials(coefficients)
    if len(term.bases) == 2:
        y_lines = _convert_to_lines(term.bases[1], polynomials)
    else:
        y_lines = polynomials[..., None, None] * [0, 1]
    patches = _convert_to_lines(term.bases[0], y_lines.transpose(0, 3, 4, 1, 2)).transpose(0, 3, 1, 4, 2)
    return patches.reshape(*patches.shape[:3], 4)


def _convert_to_lines(basis: Basis, polynomials: Floats) -> Floats:
    """Convert (..., pieces, powers) polynomials of `t` to the slope and the constant of `x - origin`."""
    slopes = polynomials[..., :-1].sum(axis=-1) * basis.pieces.scales  # the sum is empty for degree 0
    return np.stack([slopes, polynomials[..., -1]], axis=-1)
