"""The middle of a sandwich covariance: the sum of the outer product of each independent unit's gradient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from logitd.arrays import Floats, Ints
from logitd.optimizer.column_subset import ColumnSubset
from logitd.optimizer.objective import BlockLoss, Objective, OrdinalBlockLoss, compute_log_loss
from logitd.optimizer.ordinal_loss import OrdinalLoss
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.row_blocks import BLOCK_CELLS, RowBlock

MAX_PASS_CELLS = 1 << 23  # of the gradients of the clusters that one pass sums across blocks; 64 MB
MIN_COMPACTED_CELLS = 1 << 24  # fewer partial sums are merged only once, at the end
MAX_KEY = np.iinfo(np.int64).max


class ClusterProducts(NamedTuple):
    products: Floats
    cluster_count: int


class KeyIndex(NamedTuple):
    """The entries of an array of keys, grouped by key."""

    keys: Ints  # distinct, in increasing order
    offsets: Ints  # of each key in `entry_indices`, and its length
    entry_indices: Ints

    @classmethod
    def from_keys(cls, keys: Ints) -> KeyIndex:
        order = keys.argsort()
        sorted_keys = keys[order]
        is_boundary = np.ones(len(keys) + 1, bool)
        is_boundary[1:-1] = sorted_keys[1:] != sorted_keys[:-1]
        offsets = np.flatnonzero(is_boundary)
        return cls(sorted_keys[offsets[:-1]], offsets, order)

    def build_sum_matrix(self, weights: Floats) -> csr_array:
        """Return the (keys, entries) matrix whose product sums the entries of each key, times their `weights`."""
        arrays = (weights[self.entry_indices], self.entry_indices, self.offsets)
        return csr_array(arrays, shape=(len(self.keys), len(weights)))


@dataclass(frozen=True)
class KeyedSums:
    """Rows of values to be summed by key. Addition defers that until the number of rows has doubled."""

    keys: tuple[Ints, ...]  # each distinct and in increasing order
    values: tuple[Floats, ...]  # each (keys, columns)
    cell_count: int
    compacted_cell_count: int = 0

    @classmethod
    def from_rows(cls, keys: Ints, values: Floats) -> KeyedSums:
        return cls((keys,), (values,), values.size, values.size)

    def __add__(self, other: KeyedSums) -> KeyedSums:
        cell_count = self.cell_count + other.cell_count
        compacted_cell_count = max(self.compacted_cell_count, other.compacted_cell_count)
        merged = KeyedSums(self.keys + other.keys, self.values + other.values, cell_count, compacted_cell_count)
        if cell_count <= max(2 * compacted_cell_count, MIN_COMPACTED_CELLS):
            return merged
        return KeyedSums.from_rows(*merged.compute_totals())

    def compute_totals(self) -> tuple[Ints, Floats]:
        """Return the distinct keys in increasing order, and the sum for each."""
        if len(self.keys) == 1:
            return self.keys[0], self.values[0]
        index = KeyIndex.from_keys(np.concatenate(self.keys))
        return index.keys, index.build_sum_matrix(np.ones(len(index.entry_indices))) @ np.concatenate(self.values)


def sum_row_products(objective: Objective, parameters: Floats, *, has_frequency_weights: bool) -> Floats:
    """With frequency weights, a row of weight w is w units. Otherwise it is one unit, whose gradient is weighted."""
    loss = objective.bind_parameters(parameters)
    sum_block = partial(_sum_row_products, loss, objective.parameter_map, has_frequency_weights=has_frequency_weights)
    return _select_parameters(objective.parameter_map, objective.blocks.map_reduce(sum_block))


def sum_cluster_products(objective: Objective, parameters: Floats) -> ClusterProducts:
    """A cluster within one block is reduced there. The others are summed across blocks, a range of keys in a pass."""
    keys, block_counts = objective.blocks.map_reduce(_list_block_clusters).compute_totals()
    spanning_keys = keys[block_counts[:, 0] > 1]
    pass_count = max(math.ceil(len(spanning_keys) * objective.parameter_count / MAX_PASS_CELLS), 1)
    keys_by_pass = np.array_split(spanning_keys, pass_count)
    boundaries = [-MAX_KEY - 1, *(int(pass_keys[0]) for pass_keys in keys_by_pass[1:]), MAX_KEY + 1]
    sum_block = partial(_sum_cluster_products, objective.bind_parameters(parameters), objective.parameter_map)

    def sum_key_range(key_range: range, pass_keys: Ints) -> Floats:
        local_products, partial_gradients = objective.blocks.map_reduce(partial(sum_block, key_range, pass_keys))
        _, gradients = partial_gradients.compute_totals()
        return np.asarray(local_products + gradients.T @ gradients)

    key_ranges = [range(start, stop) for start, stop in pairwise(boundaries)]
    products = np.asarray(sum(map(sum_key_range, key_ranges, keys_by_pass, strict=True)))
    return ClusterProducts(_select_parameters(objective.parameter_map, products), len(keys))


def _select_parameters(parameter_map: ParameterMap, products: Floats) -> Floats:
    """`products` is over each pair of a free score and a free column."""
    free_mask = parameter_map.free_mask[parameter_map.free_score_mask][:, parameter_map.free_column_mask].ravel()
    return products[np.ix_(free_mask, free_mask)]


def _compute_gradient_factors(
    loss: BlockLoss, parameter_map: ParameterMap, block: RowBlock
) -> tuple[Floats, ColumnSubset]:
    """Return the weighted residuals and the columns. A row's gradient is their outer product."""
    columns = loss.design.select_columns(block, parameter_map.free_column_mask)
    if isinstance(loss, OrdinalBlockLoss):
        return np.ones((1, len(block))), _compute_ordinal_gradients(loss.bind_block(block), columns)
    _, residuals = compute_log_loss(loss.family, loss.compute_scores(block), block.targets)
    return residuals[parameter_map.free_score_mask], columns


def _compute_ordinal_gradients(loss: OrdinalLoss, columns: ColumnSubset) -> ColumnSubset:
    """Return each row's gradient. The last of `columns` are the empty ones of the gaps."""
    gap_gradients = loss.compute_row_gap_gradients()
    dense = columns.dense * loss.residuals
    if columns.sparse is None:
        dense[-len(gap_gradients) :] = gap_gradients
        return ColumnSubset(dense, None)
    term_gradients = columns.sparse[:, : -len(gap_gradients)] * loss.residuals.T
    return ColumnSubset(dense, hstack([term_gradients, csr_array(gap_gradients.T)], format="csr"))


def _sum_row_products(
    loss: BlockLoss, parameter_map: ParameterMap, block: RowBlock, *, has_frequency_weights: bool
) -> Floats:
    residuals, columns = _compute_gradient_factors(loss, parameter_map, block)
    if block.trial_counts is not None:
        # The unit is the input row, whose residual is its expected minus its observed successes.
        outcome_counts, trials = block.trial_counts.T
        successes = block.sample_weights * block.labels
        residuals = block.input_row_mask * ((residuals + successes) * trials / outcome_counts - successes)
    if has_frequency_weights:
        weights = block.input_row_weights
        residuals /= np.sqrt(np.where(weights, weights, 1))
    return columns.compute_pairwise_grams(residuals)


def _list_block_clusters(block: RowBlock) -> KeyedSums:
    assert block.groups is not None
    keys = KeyIndex.from_keys(block.groups[block.sample_weights > 0]).keys
    return KeyedSums.from_rows(keys, np.ones((len(keys), 1)))


def _sum_cluster_products(
    loss: BlockLoss, parameter_map: ParameterMap, key_range: range, spanning_keys: Ints, block: RowBlock
) -> tuple[Floats, KeyedSums]:
    """For the clusters in `key_range`, return the products of the local ones and the gradients of `spanning_keys`."""
    assert block.groups is not None
    is_in_range = (block.groups >= key_range.start) & (block.groups <= key_range.stop - 1)
    if not is_in_range.all():
        block = block.filter_rows(is_in_range)
    assert block.groups is not None
    index = KeyIndex.from_keys(block.groups)
    is_spanning = spanning_keys.searchsorted(index.keys, "right") > spanning_keys.searchsorted(index.keys)
    residuals, columns = _compute_gradient_factors(loss, parameter_map, block)
    size = len(residuals) * int(parameter_map.free_column_mask.sum())
    products = np.zeros((size, size))
    spanning_gradients = np.empty((np.count_nonzero(is_spanning), size))
    for clusters, gradients in _generate_cluster_gradients(index, residuals, columns, max(BLOCK_CELLS // size, size)):
        local_gradients = gradients[~is_spanning[clusters]]
        products += local_gradients.T @ local_gradients
        spanning_rows = np.flatnonzero(is_spanning[clusters])
        output = spanning_gradients[np.count_nonzero(is_spanning[: clusters.start]) :][: len(spanning_rows)]
        gradients.take(spanning_rows, axis=0, out=output, mode="clip")  # the default mode buffers the output
    return products, KeyedSums.from_rows(index.keys[is_spanning], spanning_gradients)


def _generate_cluster_gradients(
    index: KeyIndex, residuals: Floats, columns: ColumnSubset, chunk_size: int
) -> Iterator[tuple[slice, Floats]]:
    """Yield each chunk of the clusters with its (clusters, scores times columns) gradients."""
    dense_rows = np.ascontiguousarray(columns.dense.T)
    sum_matrices = [index.build_sum_matrix(score_residuals) for score_residuals in residuals]
    for start in range(0, len(index.keys), chunk_size):
        clusters = slice(start, start + chunk_size)
        parts = []
        for sum_matrix in sum_matrices:
            chunk_matrix = sum_matrix[clusters]
            parts.append(chunk_matrix @ dense_rows)
            if columns.sparse is not None:
                parts.append((chunk_matrix @ columns.sparse).toarray())
        yield clusters, parts[0] if len(parts) == 1 else np.hstack(parts)
