"""The bases of a scorecard: an indicator column for each bin of a feature."""

import sys
from bisect import bisect_right
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, field_validator

from logitd.arrays import Floats, Ints
from logitd.glm.blocks import SparseBlock
from logitd.schema.features import TableSchema
from logitd.schema.inputs import BasisInputs, EncodedRow
from logitd.schema.levels import MISSING_LEVEL
from logitd.terms.bases import MAX_KNOTS, BaseBasis, LevelBasis, RowEntries
from logitd.terms.splines import PolynomialPieces, build_step_pieces, count_breakpoints

MAX_NAMED_LEVELS = 5  # in the name of a column


class NumberBinBasis(BaseBasis):
    """The intervals of a numeric feature, each including its lower edge. A bin for 0 comes first, if there is one."""

    is_dense = False

    kind: Literal["bins"] = "bins"
    edges: list[float] = Field(max_length=MAX_KNOTS)
    has_zero_bin: bool = False

    @field_validator("edges")
    @classmethod
    def _check_edges(cls, edges: list[float]) -> list[float]:
        if not all(left < right for left, right in pairwise(edges)):
            raise ValueError("edges must be increasing")
        return edges

    @property
    def width(self) -> int:
        return self.has_zero_bin + len(self.edges) + 1

    @property
    def interval_columns(self) -> slice:
        return slice(int(self.has_zero_bin), self.width)

    def find_bins(self, numbers: Floats) -> Ints:
        intervals = count_breakpoints(np.array(self.edges), numbers)
        return (intervals + 1) * (numbers != 0) if self.has_zero_bin else intervals

    def build_pieces(self) -> PolynomialPieces:
        """The piece of 0 ends at the smallest normal number, because a runtime may flush a subnormal one to 0."""
        breakpoints = np.union1d(self.edges, [0, sys.float_info.min] if self.has_zero_bin else [])
        columns = self.find_bins(np.r_[-np.inf, breakpoints])
        return build_step_pieces(breakpoints, columns, np.ones(len(columns)))

    def evaluate_columns(self, inputs: BasisInputs) -> SparseBlock:
        return SparseBlock(self.find_bins(inputs.numbers[self.input_index])[:, None], None, self.width)

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        number = row[self.input_index]
        if self.has_zero_bin and not number:
            return [(0, 1.0)]
        return [(self.has_zero_bin + bisect_right(self.edges, number), 1.0)]

    def format_edges(self, schema: TableSchema) -> list[float] | list[str]:
        return schema.numeric_features[self.input_index].format_values(np.array(self.edges))

    def list_column_names(self, schema: TableSchema) -> list[str]:
        bounds = ["-inf", *(str(edge).removesuffix(".0") for edge in self.format_edges(schema)), "inf"]
        labels = ["0"] * self.has_zero_bin + [f"[{low}, {high})" for low, high in pairwise(bounds)]
        return [f"{self.feature}={label}" for label in labels]


class LevelBinBasis(BaseBasis):
    """The bins of a categorical feature. For scoring it becomes `levels`, each with the coefficient of its bin."""

    is_dense = False

    kind: Literal["level_bins"] = "level_bins"
    levels: LevelBasis
    level_bins: list[NonNegativeInt] = Field(min_length=1)  # the bin of each level
    # A level of the bin nearest to the average. That bin takes the training values that have no level of their own.
    default_level: NonNegativeInt

    @cached_property
    def width(self) -> int:
        return max(self.level_bins) + 1

    def build_pieces(self) -> PolynomialPieces:
        pieces = self.levels.pieces
        columns = np.take(self.level_bins, pieces.column_indices[:, 0])
        return build_step_pieces(pieces.breakpoints, columns, np.ones(len(columns)))

    def evaluate_columns(self, inputs: BasisInputs) -> SparseBlock:
        codes = inputs.codes[:, self.input_index - len(inputs.numbers), None]
        return SparseBlock(np.take(self.level_bins, np.where(codes < 0, self.default_level, codes)), None, self.width)

    def evaluate_row(self, row: EncodedRow) -> RowEntries:
        code = row[self.input_index]
        return [(self.level_bins[self.default_level if code < 0 else code], 1.0)]

    def list_bin_levels(self, schema: TableSchema) -> list[list[str]]:
        feature = self.levels.get_feature(schema)
        bin_levels: list[list[str]] = [[] for _ in range(self.width)]
        for level, bin_index in zip(feature.levels, self.level_bins, strict=True):
            bin_levels[bin_index].append(level)
        if feature.has_averaged_rows:
            bin_levels[self.level_bins[self.default_level]].append(MISSING_LEVEL)
        return bin_levels

    def list_column_names(self, schema: TableSchema) -> list[str]:
        names = []
        for levels in self.list_bin_levels(schema):
            suffix = f"|+{len(levels) - MAX_NAMED_LEVELS}" if len(levels) > MAX_NAMED_LEVELS else ""
            names.append(f"{self.feature}={'|'.join(levels[:MAX_NAMED_LEVELS])}{suffix}")
        return names

    def is_valid_for(self, schema: TableSchema) -> bool:
        has_same_input = (self.levels.feature, self.levels.input_index) == (self.feature, self.input_index)
        has_bin_for_each_level = self.default_level < len(self.level_bins) == self.levels.level_count
        has_no_empty_bin = len(set(self.level_bins)) == self.width
        return has_same_input and has_bin_for_each_level and has_no_empty_bin and self.levels.is_valid_for(schema)

    def adapt_to_schema(self, schema: TableSchema) -> Self:
        """A new level joins the bin of the pooled levels, or else that of `default_level`."""
        levels = self.levels.adapt_to_schema(schema)
        if levels.get_feature(schema).has_averaged_rows:
            levels = levels.replace_fields(missing_column=self.default_level)
        unseen_level = self.default_level if self.levels.unseen_column is None else self.levels.unseen_column
        level_bins = self.level_bins + [self.level_bins[unseen_level]] * (levels.level_count - len(self.level_bins))
        if levels.missing_column is not None and self.levels.missing_column is not None:
            level_bins[levels.missing_column] = self.level_bins[self.levels.missing_column]
        return self.replace_fields(levels=levels, level_bins=level_bins)

    def replace_bin_weights(self, bin_weights: Floats) -> Self:
        """Scale the frequencies of each bin's levels so that they sum to its fraction of `bin_weights`."""
        frequencies = self.levels.get_frequencies() + sys.float_info.min  # a sample may have missed a whole bin
        fractions = frequencies / np.bincount(self.level_bins, frequencies)[self.level_bins]
        frequencies = fractions * (bin_weights / bin_weights.sum())[self.level_bins]
        return self.replace_fields(levels=self.levels.replace_fields(frequencies=frequencies.tolist()))

    def extend_for_scoring(self, coefficients: Floats) -> tuple[BaseBasis, Floats]:
        return self.levels.extend_for_scoring(coefficients[..., self.level_bins])
