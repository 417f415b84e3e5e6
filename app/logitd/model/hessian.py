"""The forms of a model's stored Hessian, which is over its flattened coefficients.

A small model stores the matrix. A large one stores a vector: the diagonal and then, if it has penalized curves or bins,
the flattened diagonal block of each sparse term for each score, because their priors couple adjacent coefficients.
"""

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.terms.spec import ModelSpec

MAX_DENSE_COEFFICIENTS = 2000
MAX_BLOCK_COLUMNS = 2000  # for two classes; it exceeds the number that a fit of curves optimizes


def list_block_slices(spec: ModelSpec) -> list[slice[int, int, None]]:
    """Return the columns of each stored block, in order."""
    if not (spec.has_penalized_curves or spec.has_bins):
        return []
    sparse_indices = [index for index, term in enumerate(spec.terms) if not term.is_dense]
    sparse_indices.sort(key=lambda index: (not spec.terms[index].has_curve, spec.terms[index].width))
    column_counts = np.cumsum([spec.terms[index].width for index in sparse_indices])
    block_count = np.count_nonzero(column_counts <= MAX_BLOCK_COLUMNS / spec.family.score_count ** (1 / 3))
    return [spec.term_slices[index] for index in sorted(sparse_indices[:block_count])]


def count_vector_entries(spec: ModelSpec) -> int:
    block_entry_count = sum((block_slice.stop - block_slice.start) ** 2 for block_slice in list_block_slices(spec))
    return spec.coefficient_count + spec.family.score_count * block_entry_count


def list_vector_coordinates(spec: ModelSpec) -> tuple[Ints, Ints]:
    """Return the row and the column of each entry of the vector form."""
    rows = [np.arange(spec.coefficient_count)]
    columns = rows.copy()
    block_slices = list_block_slices(spec)
    for score_index in range(spec.family.score_count):
        for block_slice in block_slices:
            indices = score_index * spec.column_count + np.arange(block_slice.start, block_slice.stop)
            rows.append(np.repeat(indices, len(indices)))
            columns.append(np.tile(indices, len(indices)))
    return np.concatenate(rows), np.concatenate(columns)


def unpack_symmetric_matrix(upper_values: Floats | list[float], size: int) -> Floats:
    """`upper_values` is the upper triangle in row-major order."""
    upper_triangle = np.zeros((size, size))
    upper_triangle[np.triu_indices(size)] = upper_values
    return upper_triangle + np.triu(upper_triangle, 1).T


def get_diagonal(hessian: Floats, spec: ModelSpec) -> Floats:
    return hessian[: spec.coefficient_count] if hessian.ndim == 1 else hessian.diagonal()
