"""The rows of a table in the order that sgd visits them, as row-major chunks."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from logitd.arrays import Floats, Ints
from logitd.optimizer.kernels.columns import write_standardized_rows
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import get_csr_arrays

MAX_CHUNK_CELLS = 1 << 22
MAX_PERMUTED_CELLS = 1 << 22  # in a larger table, each cell of a random row is a cache miss
STRATUM_COUNT = 32
READER_THREAD_COUNT = 2  # reading a chunk takes about twice as long as its steps

type ChunkPlan = tuple[Ints, Ints | None]  # the arguments of `ChunkReader.read_chunk`


class RowChunk(NamedTuple):
    dense: Floats  # (rows, columns), standardized, with the intercept first
    sparse: csr_array | None  # as wide as the design matrix
    labels: Ints
    sample_weights: Floats

    def get_kernel_arrays(self) -> tuple[Floats, Ints, Ints, Floats, Ints, Floats]:
        return self.dense, *get_csr_arrays(self.sparse), self.labels, self.sample_weights


class ChunkReader:
    """Reads an objective's rows that have a positive weight, by their index among those."""

    def __init__(self, objective: Objective) -> None:
        self._design = objective.design
        self._blocks = objective.blocks.map_reduce(lambda block: [block])
        self._addresses = np.array([block.dense.addresses for block in self._blocks])
        self._block_starts = np.cumsum([0, *map(len, self._blocks)])
        self._labels = np.concatenate([block.labels for block in self._blocks])
        self._sample_weights = np.concatenate([block.sample_weights for block in self._blocks])
        self.row_count = objective.summary.row_count
        self.max_weight = float(self._sample_weights.max())
        has_zero_weights = self.row_count < len(self._labels)
        self._table_rows = np.flatnonzero(self._sample_weights) if has_zero_weights else None
        self._sparse = None
        if self._design.sparse_column_count:
            sparse = vstack([block.sparse for block in self._blocks if block.sparse is not None])
            self._sparse = hstack([csr_array((sparse.shape[0], self._design.sparse_start)), sparse], format="csr")

    def read_chunk(self, rows: Ints, order: Ints | None = None) -> RowChunk:
        """Return `rows[order]`. The table is read in the order of `rows`, which is faster if they are consecutive."""
        rows = rows if self._table_rows is None else self._table_rows[rows]
        positions = np.arange(len(rows))
        if order is not None:
            positions[order] = positions.copy()
        dense = np.empty((len(rows), self._design.sparse_start))
        write_standardized_rows(
            self._addresses, self._block_starts, rows, positions, *self._design.kernel_scaling, dense
        )
        rows = rows if order is None else rows[order]
        sparse = None if self._sparse is None else self._sparse[rows]
        return RowChunk(dense, sparse, self._labels[rows], self._sample_weights[rows])

    def iterate_chunks(self, chunk_rows: int, random: np.random.Generator | None) -> Iterator[RowChunk]:
        """Yield every row once, shuffled by `random` if that is given."""
        chunk_rows = min(chunk_rows, max(MAX_CHUNK_CELLS // self._design.sparse_start, STRATUM_COUNT))
        if self.row_count * self._design.sparse_start <= MAX_PERMUTED_CELLS:
            yield from starmap(self.read_chunk, self._plan_rows(chunk_rows, random))
            return
        plans = self._plan_runs(chunk_rows, random) if random else self._plan_rows(chunk_rows, None)
        with ThreadPoolExecutor(READER_THREAD_COUNT) as executor:
            yield from executor.map(lambda plan: self.read_chunk(*plan), plans, buffersize=READER_THREAD_COUNT + 1)

    def _plan_rows(self, chunk_rows: int, random: np.random.Generator | None) -> Iterator[ChunkPlan]:
        rows = random.permutation(self.row_count) if random else np.arange(self.row_count)
        for start in range(0, self.row_count, chunk_rows):
            yield rows[start : start + chunk_rows], None

    def _plan_runs(self, chunk_rows: int, random: np.random.Generator) -> Iterator[ChunkPlan]:
        """Each chunk shuffles one random run of rows from each stratum, so it represents a sorted table too."""
        run_rows = math.ceil(chunk_rows / STRATUM_COUNT)
        chunk_count = math.ceil(self.row_count / (STRATUM_COUNT * run_rows))
        runs = np.arange(STRATUM_COUNT * chunk_count).reshape(STRATUM_COUNT, chunk_count)
        order = random.permutation(STRATUM_COUNT * run_rows)
        for run_indices in random.permuted(runs, axis=1).T:
            rows = np.add.outer(run_indices * run_rows, np.arange(run_rows)).ravel()
            rows = rows[rows < self.row_count]
            yield rows, order[order < len(rows)]
