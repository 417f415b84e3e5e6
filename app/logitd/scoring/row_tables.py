"""Precomputes a model's terms as Python lists, so that scoring one row takes one lookup for each term."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.schema.inputs import EncodedRow
from logitd.scoring.coefficients import FittedTerm, ScoringCoefficients
from logitd.scoring.patch_table import Axes, PatchTable, compute_patches, is_tabulated
from logitd.terms.bases import LevelBasis, RowEntries
from logitd.terms.term import Term

MAX_LIST_LOOKUPS = 70  # terms times scores; above this, the fixed cost of PatchTable is lower

# The origin on each axis, then the coefficients of the distances from it, highest power first.
type Polynomial = tuple[float, ...]


class ScoreTables(NamedTuple):
    """The terms of one score."""

    intercept: float
    slopes: list[float]  # of the numeric inputs; empty if no term is linear
    levels: list[tuple[int, list[float]]]  # an input index, and the coefficients by level code
    curves: list[tuple[int, list[Polynomial]]]  # an axis, and the polynomials by cell
    surfaces: list[tuple[int, int, list[list[Polynomial]]]]  # two axes, and the polynomials by the cell of each
    other_terms: list[tuple[Callable[[EncodedRow], RowEntries], list[float]]]


class RowTables:
    def __init__(self, coefficients: ScoringCoefficients) -> None:
        tabulated_terms = [item for item in coefficients.other_terms if is_tabulated(item.term)]
        self.axes = Axes(tabulated_terms)
        has_slopes = any(term.is_linear for term, _ in coefficients.fitted_terms)
        self.scores = [
            ScoreTables(intercept, slopes.tolist() if has_slopes else [], [], [], [], [])
            for intercept, slopes in zip(coefficients.intercepts[:, 0].tolist(), coefficients.slopes, strict=True)
        ]
        for fitted_term in coefficients.other_terms:
            if not is_tabulated(fitted_term.term):
                self._add_other_term(fitted_term)
        self.patch_table: PatchTable | None = None
        if len(tabulated_terms) * len(self.scores) > MAX_LIST_LOOKUPS:
            self.patch_table = PatchTable(tabulated_terms)
            return
        for fitted_term in tabulated_terms:
            add_term = self._add_curve if len(fitted_term.term.bases) == 1 else self._add_surface
            for tables, patches in zip(self.scores, compute_patches(fitted_term), strict=True):
                add_term(fitted_term.term, patches, tables)

    def _add_other_term(self, fitted_term: FittedTerm) -> None:
        term, coefficients = fitted_term
        for tables, score_coefficients in zip(self.scores, coefficients.tolist(), strict=True):
            match term.bases:
                case [LevelBasis(input_index=input_index)]:
                    tables.levels.append((input_index, score_coefficients))
                case [basis]:  # calling the basis directly halves the cost
                    tables.other_terms.append((basis.evaluate_row, score_coefficients))
                case _:
                    tables.other_terms.append((term.evaluate_row, score_coefficients))

    def _add_curve(self, term: Term, patches: Floats, tables: ScoreTables) -> None:
        (basis,) = term.bases
        axis, piece_indices = self.axes.map_cells_to_pieces(basis)
        records = np.column_stack([basis.pieces.origins, patches[:, 0, 1::2]])
        tables.curves.append((axis, _list_by_cell(records, piece_indices)))

    def _add_surface(self, term: Term, patches: Floats, tables: ScoreTables) -> None:
        x_basis, y_basis = term.bases
        x_axis, x_piece_indices = self.axes.map_cells_to_pieces(x_basis)
        y_axis, y_piece_indices = self.axes.map_cells_to_pieces(y_basis)
        origins = np.meshgrid(x_basis.pieces.origins, y_basis.pieces.origins, indexing="ij")
        records = np.dstack([*origins, patches])
        patches_by_x_piece = [_list_by_cell(x_records, y_piece_indices) for x_records in records]
        tables.surfaces.append((x_axis, y_axis, [patches_by_x_piece[index] for index in x_piece_indices.tolist()]))


def _list_by_cell(records: Floats, piece_indices: Ints) -> list[Polynomial]:
    """The cells of one piece share its tuple."""
    polynomials = list(map(tuple, records.tolist()))
    return [polynomials[index] for index in piece_indices.tolist()]
