"""Selects the rows with the highest scores from any number of batches, in memory proportional to their count."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from logitd.arrays import Floats, Ints
from logitd.schema.inputs import EncodedInputs
from logitd.tables.cells import normalize_column_name
from logitd.tables.table import Table


class CandidateRows(NamedTuple):
    frame: pl.DataFrame
    inputs: EncodedInputs
    scores: Floats
    row_numbers: Ints  # in the input, from 1

    def take_rows(self, indices: Ints) -> CandidateRows:
        inputs = EncodedInputs(self.inputs.numbers[:, indices], self.inputs.codes[indices])
        frame = self.frame[indices] if self.frame.width else pl.DataFrame(height=len(indices))
        return CandidateRows(frame, inputs, self.scores[indices], self.row_numbers[indices])


class RankedBatch(NamedTuple):
    table: Table
    inputs: EncodedInputs
    ranking: Ints  # see ScoredBatch.ranking


class TopRows:
    def __init__(self, max_row_count: int) -> None:
        self._max_row_count = max_row_count
        self._candidates: list[CandidateRows] = []  # rows with equal scores are in input order
        self._cutoff_score = -np.inf  # a later row needs a higher score
        self._input_row_count = 0
        self._names_by_key: dict[str, str] = {}  # the first variant of each normalized column name
        self._empty_table: Table | None = None

    def add_batch(self, table: Table, inputs: EncodedInputs, scores: Floats) -> None:
        names = [self._names_by_key.setdefault(normalize_column_name(name), name) for name in table.column_names]
        row_numbers = np.arange(len(table)) + self._input_row_count + 1
        rows = CandidateRows(table.rename_columns(names).frame, inputs, scores, row_numbers)
        self._input_row_count += len(table)
        self._empty_table = replace(table, frame=pl.DataFrame())

        indices = np.flatnonzero(scores > self._cutoff_score)
        indices = indices[_find_highest(scores[indices], self._max_row_count)]
        self._candidates.append(rows.take_rows(indices))
        # Merging only at twice the count keeps the total cost linear in the number of batches.
        if sum(len(candidate.scores) for candidate in self._candidates) >= 2 * self._max_row_count:
            self._candidates = [self._merge_candidates()]
            self._cutoff_score = self._candidates[0].scores[-1]

    def iter_batches(self, batch_row_count: int) -> Iterator[RankedBatch]:
        """Yield the selected rows by decreasing score, in at least one batch."""
        assert self._empty_table is not None
        rows = self._merge_candidates()
        self._candidates.clear()
        ranking = np.array([np.arange(len(rows.scores)) + 1, rows.row_numbers])
        start = 0
        for table in replace(self._empty_table, frame=rows.frame).iter_slices(batch_row_count):
            row_slice = slice(start, start + len(table))
            inputs = EncodedInputs(rows.inputs.numbers[:, row_slice], rows.inputs.codes[row_slice])
            yield RankedBatch(table, inputs, ranking[:, row_slice])
            start += len(table)

    def _merge_candidates(self) -> CandidateRows:
        frames, inputs, scores, row_numbers = zip(*self._candidates, strict=True)
        rows = CandidateRows(
            pl.concat(frames, how="diagonal_relaxed"),
            EncodedInputs(np.hstack([item.numbers for item in inputs]), np.vstack([item.codes for item in inputs])),
            np.concatenate(scores),
            np.concatenate(row_numbers),
        )
        return rows.take_rows(_find_highest(rows.scores, self._max_row_count))


def _find_highest(scores: Floats, count: int) -> Ints:
    """Return the indices of the `count` highest `scores`, in decreasing order of score and then by index."""
    min_score = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    indices = np.flatnonzero(scores >= min_score)
    return indices[np.argsort(-scores[indices], kind="stable")[:count]]
