"""Builds the SQL expression of a term's contribution to a score. Its size is linear in the term's coefficients."""

from collections.abc import Callable, Sequence
from typing import assert_never

import numpy as np

from logitd.arrays import Floats
from logitd.export.sql_dialects import format_number
from logitd.schema.levels import MISSING_CODE, UNSEEN_CODE
from logitd.terms.bases import LevelBasis, LinearBasis, ScaledBasis, SplineBasis, ZeroBasis
from logitd.terms.bins import LevelBinBasis, NumberBinBasis
from logitd.terms.term import Basis

MAX_FLAT_SUM_TERMS = 50  # databases limit the depth of an expression


class TermSqlBuilder:
    def __init__(
        self,
        values: dict[int, str],
        add_weight: Callable[[str], str],
        format_coefficient: Callable[[float], str] = format_number,
    ) -> None:
        """`values` has the number or the level code of each feature, by input index. NULL makes a term NULL.

        `add_weight` stores an expression over `values` in a column, and returns a reference to it.
        """
        self._values = values
        self._add_weight = add_weight
        self._format_coefficient = format_coefficient
        self._even_weights: dict[str, str] = {}

    def build_product(self, bases: Sequence[Basis], coefficients: Floats) -> str:
        """Return the contribution of the product of `bases`. `coefficients` has one axis for each."""
        if not bases:
            return self._format_coefficient(float(coefficients))
        basis, *other_bases = bases
        if isinstance(basis, SplineBasis) and basis.degree > 1:
            return self._build_pieces(basis, other_bases, coefficients)
        factors = [self.build_product(other_bases, column_coefficients) for column_coefficients in coefficients]
        value = self._values[basis.input_index]
        match basis:
            case LinearBasis():
                return f"{factors[0]} * {value}"
            case ScaledBasis():
                return f"{factors[0]} * (({value} - {format_number(basis.center)}) / {format_number(basis.scale)})"
            case ZeroBasis():
                return f"CASE SIGN(ABS({value})) WHEN 0 THEN {factors[0]} WHEN 1 THEN 0 END"
            case SplineBasis():
                return self._build_interpolation(basis, factors)
            case LevelBasis():
                codes = [*range(basis.width - 2), MISSING_CODE, UNSEEN_CODE]
                return _format_branches(f"CASE {value}", [f"WHEN {code} THEN {factors[code]}" for code in codes])
            case NumberBinBasis():
                branches = [f"WHEN {value} = 0 THEN {factors[0]}"] if basis.has_zero_bin else []
                branches += _list_interval_branches(value, basis.edges, factors[basis.interval_columns])
                return _format_branches("CASE", [*branches, f"WHEN {value} IS NOT NULL THEN {factors[-1]}"])
            case LevelBinBasis():
                raise TypeError("build_product requires bases that are extended for scoring")
            case _:
                assert_never(basis)

    def _build_interpolation(self, basis: SplineBasis, factors: Sequence[str]) -> str:
        """Every value is between a knot with an even index and one with an odd index, so each factor occurs once."""
        value = self._values[basis.input_index]
        if basis.cache_key not in self._even_weights:
            even_knot_indicators = 1.0 - np.arange(basis.width) % 2
            weight = self._build_pieces(basis, [], even_knot_indicators)
            self._even_weights[basis.cache_key] = self._add_weight(weight)
        even_weight = self._even_weights[basis.cache_key]
        even_factor = _select_interval(value, basis.knots[1:-1:2], factors[::2])
        odd_factor = _select_interval(value, basis.knots[2:-1:2], factors[1::2])
        return f"({even_factor} * {even_weight} + {odd_factor} * (1 - {even_weight}))"

    def _build_pieces(self, basis: SplineBasis, other_bases: Sequence[Basis], coefficients: Floats) -> str:
        """Return a branch for each piece of `basis`, with its polynomial in Horner form."""
        pieces = basis.pieces
        value = self._values[basis.input_index]
        polynomials = np.moveaxis(pieces.combine_columns(np.moveaxis(coefficients, 0, -1)), (-2, -1), (0, 1))
        results = []
        for origin, scale, polynomial in zip(pieces.origins, pieces.scales, polynomials, strict=True):
            position = f"(({value} - {format_number(origin)}) * {format_number(scale)})"
            while len(polynomial) > 1 and not polynomial[0].any():
                polynomial = polynomial[1:]
            result, *lower_factors = (self.build_product(other_bases, factor) for factor in polynomial)
            for factor in lower_factors:
                result = f"({result} * {position} + {factor})"
            results.append(result)
        last_branch = f"WHEN {value} IS NOT NULL THEN {results[-1]}"
        return _format_branches("CASE", [*_list_interval_branches(value, basis.knots, results), last_branch])


def format_sum(expressions: Sequence[str]) -> str:
    if len(expressions) <= MAX_FLAT_SUM_TERMS:
        return "\n      + ".join(expressions)
    starts = range(0, len(expressions), MAX_FLAT_SUM_TERMS)
    return format_sum([f"({format_sum(expressions[start : start + MAX_FLAT_SUM_TERMS])})" for start in starts])


def _select_interval(value: str, upper_bounds: Sequence[float], results: Sequence[str]) -> str:
    """Return the result of the first of `upper_bounds` above `value`, or else the last result."""
    if not upper_bounds:
        return results[-1]
    return _format_branches("CASE", [*_list_interval_branches(value, upper_bounds, results), f"ELSE {results[-1]}"])


def _list_interval_branches(value: str, upper_bounds: Sequence[float], results: Sequence[str]) -> list[str]:
    pairs = zip(upper_bounds, results[:-1], strict=True)
    return [f"WHEN {value} < {format_number(bound)} THEN {result}" for bound, result in pairs]


def _format_branches(header: str, branches: Sequence[str]) -> str:
    return "\n        ".join([header, *branches, "END"])
