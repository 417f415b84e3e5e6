"""A term: the row-wise product of its bases."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import product
from operator import is_
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from logitd.arrays import Floats
from logitd.glm.blocks import DenseBlock, MatrixBlock, multiply_row_wise
from logitd.record import StoredRecord
from logitd.schema.features import TableSchema
from logitd.schema.inputs import BasisInputs, EncodedRow
from logitd.terms.bases import LevelBasis, LinearBasis, RowEntries, ScaledBasis, SplineBasis, ZeroBasis
from logitd.terms.bins import LevelBinBasis, NumberBinBasis

INTERCEPT_NAME = "(intercept)"

type Basis = Annotated[
    LinearBasis | ScaledBasis | ZeroBasis | SplineBasis | LevelBasis | NumberBinBasis | LevelBinBasis,
    Field(discriminator="kind"),
]
type Direction = Literal["increasing", "decreasing"]


class Term(StoredRecord):
    bases: tuple[Basis, ...] = Field(max_length=2)  # none: the intercept; one: a main effect; two: an interaction
    penalty_kind: Literal["none", "ridge"] = "ridge"
    constraint: Literal["offset"] | Direction | None = None  # an offset has the fixed coefficient 1

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(basis.feature for basis in self.bases)

    @property
    def name(self) -> str:
        return ":".join(self.features) or INTERCEPT_NAME

    @property
    def shape(self) -> tuple[int, ...]:
        """The width of each basis. Columns are in row-major order of this shape."""
        return tuple(basis.width for basis in self.bases)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return all(basis.is_dense for basis in self.bases)

    @property
    def is_linear(self) -> bool:
        """Whether the term's one column is a numeric input itself."""
        return len(self.bases) == 1 and isinstance(self.bases[0], LinearBasis)

    @property
    def is_zero_indicator(self) -> bool:
        return len(self.bases) == 1 and isinstance(self.bases[0], ZeroBasis)

    @property
    def has_curve(self) -> bool:
        return any(isinstance(basis, SplineBasis) for basis in self.bases)

    @property
    def is_binned(self) -> bool:
        return any(isinstance(basis, NumberBinBasis | LevelBinBasis) for basis in self.bases)

    def map_bases(self, transform: Callable[[Basis], Basis]) -> Term:
        bases = tuple(map(transform, self.bases))
        is_unchanged = all(map(is_, bases, self.bases, strict=True))
        return self if is_unchanged else self.replace_fields(bases=bases)

    def evaluate_columns(self, inputs: BasisInputs) -> MatrixBlock:
        if not self.bases:
            return DenseBlock(np.ones((1, len(inputs.codes))))
        return reduce(multiply_row_wise, [basis.evaluate_columns(inputs) for basis in self.bases])

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        entries = [(0, 1.0)]
        for basis in self.bases:
            width = basis.width
            pairs = product(entries, basis.evaluate_row(row))
            entries = [(outer * width + inner, left * right) for (outer, left), (inner, right) in pairs]
        return entries

    def list_column_names(self, schema: TableSchema) -> list[str]:
        names_by_basis = [basis.list_column_names(schema) for basis in self.bases]
        return [":".join(names) or INTERCEPT_NAME for names in product(*names_by_basis)]

    def bind_inputs(self, input_names: Sequence[str]) -> Term:
        """Return this term for inputs that hold only the named features, numeric ones first."""
        return self.map_bases(lambda basis: basis.replace_fields(input_index=input_names.index(basis.feature)))

    def extend_for_scoring(self, coefficients: Floats) -> tuple[Term, Floats]:
        """Return a term that also accepts inputs absent from training, and its (scores, columns) coefficients."""
        tensor = coefficients.reshape(len(coefficients), *self.shape)
        extended_bases = []
        for axis, basis in enumerate(self.bases, start=1):
            extended_basis, extended_tensor = basis.extend_for_scoring(tensor.swapaxes(axis, -1))
            extended_bases.append(extended_basis)
            tensor = extended_tensor.swapaxes(axis, -1)
        extended_coefficients = np.ascontiguousarray(tensor).reshape(len(coefficients), -1)
        return self.replace_fields(bases=extended_bases), extended_coefficients

    def compute_polynomials(self, coefficients: Floats) -> Floats:
        """Convert (scores, columns) `coefficients` to those of the contribution on each combination of pieces.

        After the axis of the scores, the result has an axis of pieces and an axis of powers for each basis.
        """
        tensor = coefficients.reshape(len(coefficients), *self.shape)
        for basis in self.bases:
            tensor = basis.pieces.combine_columns(np.moveaxis(tensor, 1, -1))
        return tensor


def evaluate_terms(terms: Iterable[Term], inputs: BasisInputs) -> Iterator[MatrixBlock]:
    """Yield the columns of each term. A basis that several pairs share is evaluated once."""
    factors: dict[str, MatrixBlock] = {}
    for term in terms:
        if len(term.bases) < 2 or not term.has_curve:
            yield term.evaluate_columns(inputs)
            continue
        for basis in term.bases:
            if basis.cache_key not in factors:
                factors[basis.cache_key] = basis.evaluate_columns(inputs)
        yield multiply_row_wise(*(factors[basis.cache_key] for basis in term.bases))
