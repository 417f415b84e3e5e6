"""Imputes missing numbers. An imputed value depends on its row alone, so it is the same in any batch."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from logitd.arrays import Floats, Ints, Mask
from logitd.record import StoredRecord

Strategy = Literal["zero", "mean", "constant", "drop", "similar", "regression"]

MAX_BATCHED_SOLVE_CELLS = 100_000  # a batch and its indices stay in the CPU cache


class ImputationSpace(StoredRecord):
    """The coordinates in which rows are compared: the numbers, then indicators of common levels, all standardized."""

    levels: list[tuple[NonNegativeInt, NonNegativeInt]]  # the categorical feature's index, and the level's code
    center: list[float] = Field(alias="centre")
    scale: list[PositiveFloat]

    def standardize_rows(self, numbers: Floats, codes: Ints) -> Floats:
        """Return (rows, dimensions) points, with NaN for a missing value."""
        indicators = [codes[:, feature_index] == code for feature_index, code in self.levels]
        points = np.column_stack([numbers.T, *indicators])
        return np.asarray((points - self.center) / self.scale)


class Imputer(StoredRecord):
    strategy: Strategy = "zero"
    fill_values: list[float] = Field(alias="fills")  # for each numeric feature, wherever nothing is predicted
    predicted_columns: list[NonNegativeInt] = Field(default=[], alias="predicted")  # imputed from the rest of the row
    space: ImputationSpace | None = None
    matrix: list[list[float]] = []  # similar: the cluster centers; regression: the precision matrix

    def check_shapes(self, numeric_count: int, categorical_count: int) -> None:
        """Raise ValueError unless the imputer fits a schema with these numbers of features."""
        if len(self.fill_values) != numeric_count or any(column >= numeric_count for column in self.predicted_columns):
            raise ValueError("the imputer's fills and predicted must match the numeric features")
        if self.space is None:
            if self.predicted_columns:
                raise ValueError("the imputer's predicted requires a space")
            return
        dimension_counts = {len(self.space.center), len(self.space.scale), *map(len, self.matrix)}
        if not self.matrix or dimension_counts != {numeric_count + len(self.space.levels)}:
            raise ValueError("the imputer's matrix must match its space")
        if any(feature_index >= categorical_count for feature_index, _ in self.space.levels):
            raise ValueError("the imputer's levels must match the categorical features")
        if self.strategy == "regression":
            np.linalg.cholesky(self._matrix_array)  # LinAlgError is a ValueError

    @cached_property
    def _matrix_array(self) -> Floats:
        return np.array(self.matrix)

    @cached_property
    def _fill_column(self) -> Floats:
        return np.array(self.fill_values)[:, None]

    def impute_numbers(self, numbers: Floats, codes: Ints, missing_mask: Mask) -> Floats:
        """Return `numbers`, of shape (columns, rows), without missing values. `codes` is (rows, features)."""
        imputed = np.where(missing_mask, self._fill_column, numbers)
        if self.space is None:
            return imputed
        rows = np.flatnonzero(missing_mask[self.predicted_columns].any(axis=0))
        if rows.size:
            points = self.space.standardize_rows(numbers[:, rows], codes[rows])
            predict_points = _predict_from_centers if self.strategy == "similar" else compute_conditional_means
            predictions = predict_points(points, self._matrix_array) * self.space.scale + self.space.center
            cells = np.ix_(np.array(self.predicted_columns), rows)
            imputed[cells] = np.where(missing_mask[cells], predictions.T[self.predicted_columns], imputed[cells])
        return imputed


def stack_values_and_presence(points: Floats) -> Floats:
    """Return (rows, 2 * dimensions): the values with 0 for NaN, then 1 for a present value and 0 for NaN."""
    present_mask = ~np.isnan(points)
    return np.ascontiguousarray(np.hstack([np.where(present_mask, points, 0), present_mask]))


def find_nearest_centers(masked_points: Floats, centers: Floats) -> Ints:
    """Return the index of each point's nearest center, over the dimensions that the point has.

    `masked_points` is the result of `stack_values_and_presence`.
    """
    relative_distances = masked_points @ np.hstack([-2 * centers, centers**2]).T
    return np.asarray(relative_distances.argmin(axis=1))


def _predict_from_centers(points: Floats, centers: Floats) -> Floats:
    is_empty = np.isnan(points).all(axis=1, keepdims=True)
    return np.where(is_empty, 0, centers[find_nearest_centers(stack_values_and_presence(points), centers)])


def group_by_missing_count(missing_mask: Mask) -> Iterator[tuple[Ints, Ints]]:
    """Yield the (n, 1) rows that lack equally many values and their (n, count) columns, for one batched solve each."""
    missing_counts = missing_mask.sum(axis=1)
    for missing_count in np.unique(missing_counts[missing_counts > 0]):
        rows = np.flatnonzero(missing_counts == missing_count)
        batch_size = max(MAX_BATCHED_SOLVE_CELLS // missing_count**2, 1)
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            columns = np.flatnonzero(missing_mask[batch_rows]) % missing_mask.shape[1]
            yield batch_rows[:, None], columns.reshape(len(batch_rows), missing_count)


def compute_submatrix_indices(columns: Ints, size: int) -> Ints:
    """Return the flat indices, in a (size, size) matrix, of the principal submatrix of each row of `columns`."""
    return columns[:, :, None] * size + columns[:, None, :]


def compute_conditional_means(points: Floats, precision: Floats) -> Floats:
    """Replace each NaN by its mean given the rest of the point, under a centered Gaussian with `precision`."""
    missing_mask = np.isnan(points)
    points = np.where(missing_mask, 0, points)
    right_hand_sides = points @ precision
    for rows, columns in group_by_missing_count(missing_mask):
        missing_precision = precision.take(compute_submatrix_indices(columns, len(precision)))
        solutions = np.linalg.solve(missing_precision, right_hand_sides[rows, columns][:, :, None])
        points[rows, columns] = -solutions[:, :, 0]
    return points
