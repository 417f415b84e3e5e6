"""A basis maps one feature's values to columns of the design matrix."""

import math
from abc import abstractmethod
from bisect import bisect_right
from functools import cached_property
from itertools import pairwise
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from logitd.arrays import Floats
from logitd.glm.blocks import DenseBlock, MatrixBlock, SparseBlock
from logitd.record import StoredRecord
from logitd.schema.features import CategoricalFeature, TableSchema
from logitd.schema.inputs import BasisInputs, EncodedRow
from logitd.schema.levels import MISSING_CODE, MISSING_LEVEL, POOLED_LEVEL
from logitd.terms.splines import (
    PolynomialPieces,
    build_hat_pieces,
    build_line_pieces,
    build_natural_cubic_pieces,
    build_step_pieces,
    count_breakpoints,
)

MAX_KNOTS = 101
MIN_KNOT_DISTANCE = 1e-300  # its inverse must be finite
NO_CODES = np.zeros((1, 0), int)

type Probability = Annotated[float, Field(ge=0, le=1)]
type RowEntries = list[tuple[int, float]]  # the nonzero (column index, value) pairs of one row


class BaseBasis(StoredRecord):
    is_dense: ClassVar[bool]

    feature: str
    input_index: NonNegativeInt  # in TableSchema.input_features, and so in an encoded row

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns."""

    @cached_property
    def pieces(self) -> PolynomialPieces:
        return self.build_pieces()

    @cached_property
    def cache_key(self) -> str:
        """A hashable value that equal bases share."""
        return self.model_dump_json()

    @abstractmethod
    def build_pieces(self) -> PolynomialPieces:
        """Return the columns as functions of the feature's value in an encoded row."""

    @abstractmethod
    def evaluate_columns(self, inputs: BasisInputs) -> MatrixBlock: ...

    @abstractmethod
    def evaluate_row(self, row: EncodedRow) -> RowEntries: ...

    @abstractmethod
    def list_column_names(self, schema: TableSchema) -> list[str]: ...

    def is_valid_for(self, schema: TableSchema) -> bool:
        """Return whether this basis can evaluate the feature at `input_index`. Most take a numeric feature."""
        return self.input_index < len(schema.numeric_features)

    def adapt_to_schema(self, schema: TableSchema) -> Self:
        """Return this basis for a schema that an update has extended."""
        return self

    def extend_for_scoring(self, coefficients: Floats) -> tuple[BaseBasis, Floats]:
        """Return a basis that also accepts inputs absent from training, and its coefficients (the last axis)."""
        return self, coefficients


class LinearBasis(BaseBasis):
    """One column: the value of a numeric feature."""

    is_dense = True

    kind: Literal["linear"] = "linear"

    @property
    def width(self) -> int:
        return 1

    def build_pieces(self) -> PolynomialPieces:
        return build_line_pieces(0.0, 1.0)

    def evaluate_columns(self, inputs: BasisInputs) -> DenseBlock:
        return DenseBlock(inputs.numbers[self.input_index][None])

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        return [(0, row[self.input_index])]

    def list_column_names(self, schema: TableSchema) -> list[str]:
        return [self.feature]


class ScaledBasis(BaseBasis):
    """One column: the standardized value of a numeric feature, as a factor of a penalized interaction."""

    is_dense = True

    kind: Literal["scaled"] = "scaled"
    center: float
    scale: PositiveFloat

    @property
    def width(self) -> int:
        return 1

    def build_pieces(self) -> PolynomialPieces:
        return build_line_pieces(self.center, 1 / self.scale)

    def evaluate_columns(self, inputs: BasisInputs) -> DenseBlock:
        return DenseBlock((inputs.numbers[self.input_index][None] - self.center) / self.scale)

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        return [(0, (row[self.input_index] - self.center) / self.scale)]

    def list_column_names(self, schema: TableSchema) -> list[str]:
        return [self.feature]


class ZeroBasis(BaseBasis):
    """One column: the indicator that a numeric feature is 0, which an imputed value is."""

    is_dense = True

    kind: Literal["zero"] = "zero"

    @property
    def width(self) -> int:
        return 1

    def build_pieces(self) -> PolynomialPieces:
        return build_step_pieces(np.array([0, math.ulp(0)]), np.zeros(3, int), np.array([0.0, 1.0, 0.0]))

    def evaluate_columns(self, inputs: BasisInputs) -> DenseBlock:
        return DenseBlock((inputs.numbers[self.input_index][None] == 0).astype(float))

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        return [] if row[self.input_index] else [(0, 1.0)]

    def list_column_names(self, schema: TableSchema) -> list[str]:
        return [f"{self.feature}=0"]


class SplineBasis(BaseBasis):
    """A curve of a numeric feature. Each coefficient is the curve's value at one knot.

    Degree 1 is piecewise linear. Degree 3 is a natural cubic spline, whose value at the first knot is 0.
    """

    is_dense = False

    kind: Literal["spline"] = "spline"
    knots: list[float] = Field(min_length=2, max_length=MAX_KNOTS)
    degree: Literal[1, 3] = 1
    is_flat_outside: bool = True  # of the knots; otherwise the curve continues as a straight line

    @field_validator("knots")
    @classmethod
    def _check_knots(cls, knots: list[float]) -> list[float]:
        if not all(MIN_KNOT_DISTANCE < right - left < math.inf for left, right in pairwise(knots)):
            raise ValueError("knots must be increasing")
        return knots

    @property
    def width(self) -> int:
        return len(self.knots) if self.degree == 1 else len(self.knots) - 1

    def build_pieces(self) -> PolynomialPieces:
        build_pieces = build_hat_pieces if self.degree == 1 else build_natural_cubic_pieces
        pieces = build_pieces(np.array(self.knots))
        return pieces.flatten_outer_pieces() if self.is_flat_outside else pieces

    def evaluate_columns(self, inputs: BasisInputs) -> SparseBlock:
        numbers = inputs.numbers[self.input_index]
        if self.degree == 1:
            return self._evaluate_hats(numbers)
        pieces = self.pieces
        piece_indices = count_breakpoints(pieces.breakpoints, numbers)
        positions = pieces.compute_positions(numbers, piece_indices)
        values = np.zeros((self.width, len(numbers)))
        for power_coefficients in pieces.polynomials.T:
            values *= positions
            values += power_coefficients.take(piece_indices, axis=1)
        return DenseBlock(values).to_sparse()

    def _evaluate_hats(self, numbers: Floats) -> SparseBlock:
        """All inner pieces have the same two polynomials, so this looks none up and uses no outer piece."""
        if self.is_flat_outside:
            numbers = numbers.clip(self.knots[0], self.knots[-1])
        left_columns = count_breakpoints(self.pieces.breakpoints[1:-1], numbers)
        right_columns = left_columns + 1  # also the index of the piece
        values = np.empty((2, len(numbers)))
        positions = self.pieces.compute_positions(numbers, right_columns, out=values[1])
        np.subtract(1, positions, out=values[0])
        return SparseBlock(np.array([left_columns, right_columns], np.int32).T, values.T, self.width)

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        number = row[self.input_index]
        pieces = self.pieces
        piece_index = bisect_right(self.knots, number)
        position = (number - pieces.origins.item(piece_index)) * pieces.scales.item(piece_index)
        entries = []
        for column, polynomial in zip(
            pieces.column_indices[piece_index].tolist(), pieces.polynomials[piece_index].tolist(), strict=True
        ):
            value = 0.0
            for coefficient in polynomial:
                value = value * position + coefficient
            entries.append((column, value))
        return entries

    def list_column_names(self, schema: TableSchema) -> list[str]:
        return [f"{self.feature}@{knot:.12g}" for knot in self.knots[-self.width :]]


class LevelBasis(BaseBasis):
    """An indicator column for each level of a categorical feature."""

    is_dense = False

    kind: Literal["levels"] = "levels"
    level_count: PositiveInt
    unseen_column: NonNegativeInt | None = None  # the level that an unseen value scores as; None for the average
    missing_column: NonNegativeInt | None = None  # the level that a missing value scores as; None for the average
    frequencies: list[Probability] | None = None  # of the levels, in that average; None for equal weights

    @classmethod
    def from_feature(cls, feature: CategoricalFeature, input_index: int) -> Self:
        levels = feature.levels
        return cls(
            feature=feature.name,
            input_index=input_index,
            level_count=len(levels),
            unseen_column=levels.index(POOLED_LEVEL) if POOLED_LEVEL in levels else None,
            missing_column=levels.index(MISSING_LEVEL) if MISSING_LEVEL in levels else None,
        )

    @property
    def width(self) -> int:
        return self.level_count

    def build_pieces(self) -> PolynomialPieces:
        """The pieces are the codes from MISSING_CODE upward, which are those of a basis extended for scoring."""
        codes = np.arange(self.level_count) + MISSING_CODE
        return build_step_pieces(codes[1:].astype(float), codes % self.level_count, np.ones(self.level_count))

    def evaluate_columns(self, inputs: BasisInputs) -> SparseBlock:
        codes = inputs.codes[:, self.input_index - len(inputs.numbers), None]
        if self.missing_column is not None or self.feature not in inputs.missing_masks:
            return SparseBlock(codes, None, self.level_count)
        # Only a few training rows get here: scoring uses the extended basis, which has a column for this case.
        values = np.where(codes == MISSING_CODE, self.get_frequencies(), codes == np.arange(self.level_count))
        return DenseBlock(values.T).to_sparse()

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        return [(row[self.input_index] % self.level_count, 1.0)]

    def list_column_names(self, schema: TableSchema) -> list[str]:
        return [f"{self.feature}={level}" for level in self.get_feature(schema).levels]

    def is_valid_for(self, schema: TableSchema) -> bool:
        if self.input_index < len(schema.numeric_features):
            return False
        last_column = max(self.unseen_column or 0, self.missing_column or 0)
        return last_column < self.level_count == len(self.get_frequencies()) == len(self.get_feature(schema).levels)

    def adapt_to_schema(self, schema: TableSchema) -> Self:
        basis = self.from_feature(self.get_feature(schema), self.input_index)
        frequencies = np.pad(self.get_frequencies(), (0, basis.level_count - self.level_count))
        return basis.replace_fields(frequencies=frequencies.tolist())

    def get_frequencies(self) -> Floats:
        if self.frequencies is None:
            return np.full(self.level_count, 1 / self.level_count)
        return np.array(self.frequencies)

    def get_feature(self, schema: TableSchema) -> CategoricalFeature:
        return schema.categorical_features[self.input_index - len(schema.numeric_features)]

    def get_unseen_level_effect(self, coefficients: Floats) -> Floats:
        """Return the coefficients of an unseen level, given those of the levels on the last axis."""
        return self._select_level_or_average(coefficients, self.unseen_column)

    def extend_for_scoring(self, coefficients: Floats) -> tuple[Self, Floats]:
        """Append two columns, which MISSING_CODE (-2) and UNSEEN_CODE (-1) index from the end."""
        missing = self._select_level_or_average(coefficients, self.missing_column)
        unseen = self.get_unseen_level_effect(coefficients)
        extended_coefficients = np.concatenate([coefficients, missing[..., None], unseen[..., None]], axis=-1)
        width = self.level_count + 2
        basis = self.replace_fields(level_count=width, missing_column=width - 2, unseen_column=width - 1)
        return basis, extended_coefficients

    def _select_level_or_average(self, coefficients: Floats, column: int | None) -> Floats:
        return coefficients @ self.get_frequencies() if column is None else coefficients[..., column]
