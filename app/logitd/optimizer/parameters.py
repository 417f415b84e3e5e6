"""Maps the flat parameter vector that solvers work on to the coefficient matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitd.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class ParameterMap:
    free_mask: Mask  # (scores, columns): the coefficients that are parameters
    fixed_values: Floats  # (scores, columns): the values of the others

    @cached_property
    def free_indices(self) -> Ints:
        """Each parameter's index in the flattened coefficients."""
        return np.flatnonzero(self.free_mask)

    @property
    def parameter_count(self) -> int:
        return len(self.free_indices)

    @cached_property
    def free_column_mask(self) -> Mask:
        """The columns that have a parameter."""
        return np.asarray(self.free_mask.any(axis=0))

    @cached_property
    def free_score_mask(self) -> Mask:
        """The scores that have a parameter."""
        return np.asarray(self.free_mask.any(axis=1))

    def build_coefficients(self, parameters: Floats) -> Floats:
        coefficients = self.fixed_values.copy()
        coefficients[self.free_mask] = parameters
        return coefficients

    def extract_parameters(self, matrix: Floats) -> Floats:
        """Return the entries of a (scores, columns) matrix that belong to parameters."""
        return matrix[self.free_mask]

    def expand_parameters(self, vector: Floats) -> Floats:
        """Return a (scores, columns) matrix with `vector` at the parameters and 0 elsewhere."""
        matrix = np.zeros(self.free_mask.shape)
        matrix[self.free_mask] = vector
        return matrix

    def restrict_parameters(self, parameters: Floats, kept_mask: Mask) -> ParameterMap:
        """Return a map in which only `kept_mask` stays free, and the rest are fixed at `parameters`."""
        free_mask = self.free_mask.copy()
        free_mask[self.free_mask] = kept_mask
        return ParameterMap(free_mask, self.build_coefficients(parameters))
