"""Stratified, seeded folds. They need no shuffle, so they work wherever the blocks are stored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from logitd.arrays import Floats, Ints, Mask
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import BaseRowBlock, FoldUnit, hash_to_uniforms
from logitd.optimizer.time_periods import find_time_cutoff

FOLD_SEED_OFFSET = 2**32  # keeps folds independent of samples that use the same seed
BUCKET_COUNT = 1 << 16  # groups are hashed to buckets, which bounds the size of a fold for any number of groups
NEVER_HELD_OUT = -1
MIN_TUNING_ROWS = 10  # fewer held-out rows cannot rank alternatives


class Fold(ABC):
    """One division of a table into training rows and held-out rows."""

    @abstractmethod
    def compute_held_out_weights(self, block: BaseRowBlock) -> Floats:
        """Return the part of each row's weight that is held out."""

    def select_training_rows[B: BaseRowBlock](self, block: B) -> B:
        """Held-out rows get the weight 0, which avoids a copy of the others."""
        return block.replace_weights(block.sample_weights - self.compute_held_out_weights(block))

    def select_held_out_rows[B: BaseRowBlock](self, block: B) -> B:
        held_out_weights = self.compute_held_out_weights(block)
        return block.replace_weights(held_out_weights).filter_rows(held_out_weights > 0)


@dataclass(frozen=True)
class RowFold(Fold):
    """Each run of `fold_count` rows of a class is assigned to the folds in turn, from a random first fold."""

    index: int
    fold_count: int
    seed: int
    label_counts: Ints

    def compute_held_out_weights(self, block: BaseRowBlock) -> Floats:
        return block.sample_weights * self._compute_held_out_mask(block)

    def _compute_held_out_mask(self, block: BaseRowBlock) -> Mask:
        uniforms = block.generate_row_uniforms(self.seed + FOLD_SEED_OFFSET, self.fold_count)
        first_folds = (uniforms * self.fold_count).astype(np.int64)
        turns = block.ranks + first_folds - self.index
        is_in_fold = turns // self.fold_count * self.fold_count == turns  # several times as fast as %
        # A class's only row stays in training, which could not otherwise learn the class.
        return np.asarray(is_in_fold & ((self.label_counts > 1).take(block.labels)))


class CountFold(RowFold):
    """A row's first observation is assigned as in `RowFold`, and each of its repeats to a random fold.

    Equal shares would give every fold the training rows' exact distribution, and so hide overfitting.
    """

    def compute_held_out_weights(self, block: BaseRowBlock) -> Floats:
        repeat_counts = np.maximum(np.floor(block.sample_weights) - 1, 0)
        first_weights = (block.sample_weights - repeat_counts) * self._compute_held_out_mask(block)
        return np.asarray(first_weights + self._draw_held_out_repeats(block, repeat_counts))

    def _draw_held_out_repeats(self, block: BaseRowBlock, counts: Floats) -> Floats:
        """Bisect the range of folds, dividing `counts` between the halves by an approximately binomial draw."""
        start = 0
        stop = self.fold_count
        while stop - start > 1:
            middle = (start + stop) // 2
            probability = (middle - start) / (stop - start)
            uniforms = block.generate_row_uniforms(self.seed + (1 + middle) * FOLD_SEED_OFFSET)
            errors = ndtri(np.maximum(uniforms, 1e-16)) * np.sqrt(counts * probability * (1 - probability))
            lower_counts = np.clip(np.rint(counts * probability + errors), 0, counts)
            if self.index < middle:
                counts = lower_counts
                stop = middle
            else:
                counts = counts - lower_counts
                start = middle
        return counts


@dataclass(frozen=True)
class GroupFold(Fold):
    held_out_buckets: Mask

    def compute_held_out_weights(self, block: BaseRowBlock) -> Floats:
        return block.sample_weights * self.held_out_buckets[_compute_buckets(block)]


@dataclass(frozen=True)
class TimeFold(Fold):
    cutoff: float  # the first time that is held out

    def compute_held_out_weights(self, block: BaseRowBlock) -> Floats:
        assert block.times is not None
        return block.sample_weights * (block.times >= self.cutoff)

    def count_training_labels(self, objective: Objective) -> Ints:
        """Return the number of rows of each label that precede the cutoff and have a positive weight."""
        class_count = objective.family.class_count

        def count_labels(block: BaseRowBlock) -> Ints:
            row_mask = self.select_training_rows(block).sample_weights > 0
            return np.bincount(block.labels[row_mask], minlength=class_count)

        return objective.blocks.map_reduce(count_labels)


def build_time_fold(objective: Objective) -> TimeFold | None:
    """Return the fold that holds out the latest fifth of the rows, or None unless they have distinct times."""
    if not objective.summary.timed_block_count:
        return None
    cutoff = find_time_cutoff(objective.blocks, objective.summary.row_count)
    return None if cutoff is None else TimeFold(cutoff)


def build_tuning_time_folds(objective: Objective) -> list[Fold]:
    """Return the result of `build_time_fold`, or no fold if it holds out too few rows or a whole class."""
    fold = build_time_fold(objective)
    if fold is None:
        return []
    training_counts = fold.count_training_labels(objective)
    has_all_classes = np.count_nonzero(training_counts) == np.count_nonzero(objective.summary.label_counts)
    held_out_count = objective.summary.row_count - training_counts.sum()
    return [fold] if has_all_classes and held_out_count >= MIN_TUNING_ROWS else []


class FoldPlanner:
    """Counts the independent units (see `FoldUnit`) of an objective's rows, and divides them into folds."""

    def __init__(self, objective: Objective) -> None:
        summary = objective.summary
        self._fold_unit = objective.fold_unit
        self._label_counts = summary.label_counts
        self.label_unit_counts = summary.label_counts  # the number of units that contain each label
        self.unit_count = summary.row_count
        if self._fold_unit is FoldUnit.COUNT:
            observation_counts = np.minimum(summary.label_weights, 1e15).astype(np.int64)
            self.label_unit_counts = np.maximum(summary.label_counts, observation_counts)
            self.unit_count = int(self.label_unit_counts.sum())
        elif self._fold_unit is FoldUnit.GROUP:
            row_counts = objective.blocks.map_reduce(partial(_count_bucket_rows, len(summary.label_counts)))
            self._buckets = np.flatnonzero(np.diff(row_counts.indptr))
            self._bucket_row_counts = row_counts[self._buckets]
            self.label_unit_counts = np.bincount(row_counts.indices, minlength=len(summary.label_counts))
            self.unit_count = min(_estimate_group_count(len(self._buckets)), summary.row_count)

    def build_folds(self, fold_count: int, seed: int) -> list[Fold]:
        """Return `fold_count` folds. With too few groups there are fewer, or none."""
        if self._fold_unit is not FoldUnit.GROUP:
            fold_class = CountFold if self._fold_unit is FoldUnit.COUNT else RowFold
            return [fold_class(index, fold_count, seed, self._label_counts) for index in range(fold_count)]
        fold_indices = np.full(BUCKET_COUNT, NEVER_HELD_OUT, np.int16)
        fold_indices[self._buckets] = self._assign_buckets(fold_count, seed)
        masks = (fold_indices == index for index in range(fold_count))
        return [GroupFold(mask) for mask in masks if mask.any()]

    def _assign_buckets(self, fold_count: int, seed: int) -> Ints:
        """Return each nonempty bucket's fold. Sorted by their rarest label and their size, they take turns."""
        labels_by_rarity = np.argsort(self.label_unit_counts, kind="stable")
        row_counts = self._bucket_row_counts[:, labels_by_rarity].sorted_indices()
        first_entries = row_counts.indptr[:-1]
        sizes = row_counts.sum(axis=1)
        tie_breakers = hash_to_uniforms(self._buckets, seed + FOLD_SEED_OFFSET)
        # Sizes within a factor of 2 count as equal, so that the seed has an effect.
        size_ranks = [-np.floor(np.log2(counts)) for counts in (sizes, row_counts.data[first_entries])]
        order = np.lexsort([tie_breakers, *size_ranks, row_counts.indices[first_entries]])
        fold_indices = np.empty(len(order), np.int16)
        fold_indices[order] = np.arange(len(order)) % fold_count

        # If one fold has all of a class, its smallest bucket stays in training, which could not otherwise learn it.
        by_label = row_counts.tocsc()
        for buckets in np.split(by_label.indices, by_label.indptr[1:-1]):
            if len(np.unique(fold_indices[buckets])) == 1:
                fold_indices[buckets[sizes[buckets].argmin()]] = NEVER_HELD_OUT
        return fold_indices


def _compute_buckets(block: BaseRowBlock) -> Ints:
    assert block.groups is not None
    return (hash_to_uniforms(block.groups, seed=0) * BUCKET_COUNT).astype(np.int32)


def _count_bucket_rows(class_count: int, block: BaseRowBlock) -> csr_array:
    """Return the number of rows with a positive weight, of shape (buckets, labels)."""
    row_mask = block.sample_weights > 0
    coordinates = (_compute_buckets(block)[row_mask], block.labels[row_mask])
    return csr_array((np.ones(row_mask.sum()), coordinates), shape=(BUCKET_COUNT, class_count))


def _estimate_group_count(nonempty_bucket_count: int) -> int:
    """Correct for hash collisions by linear counting. The estimate saturates at about 700,000."""
    empty_fraction = max(BUCKET_COUNT - nonempty_bucket_count, 1) / BUCKET_COUNT
    return round(-BUCKET_COUNT * float(np.log(empty_fraction)))
