"""Finds features that predict the target almost perfectly by themselves.

A column's rows are divided into groups, its levels or ranges, and each group predicts its heaviest class.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints, sum_by_group
from logitd.codes import WarningCode
from logitd.errors import quote_value
from logitd.optimizer.input_blocks import InputBlock
from logitd.partitions import Partitions
from logitd.record import ModelWarning
from logitd.schema.features import TableSchema
from logitd.training.row_blocks import sample_input_rows

MIN_CLASS_ROWS = 10
SAMPLE_ROWS = 2000
MIN_SAMPLE_ROWS_PER_CLASS = 50
MIN_SAMPLE_ROWS_PER_LEVEL = 10

MAX_ERROR_RATE = 0.039  # 3% and its sampling noise. The best predictor of the iris species has 4%.
MAX_RELATIVE_ERROR = 0.25  # of the error of always predicting the largest class

# A number forms a group of its own, as an imputed 0 or a status code does, if it reaches both of these.
MIN_FREQUENT_VALUE_ROWS = 5
MIN_FREQUENT_VALUE_FRACTION = 0.1  # of one class

SCREENED_ROWS_PER_CLASS = 64
MAX_RELATIVE_CHANGES = 0.6  # of the class changes between neighboring values that an unrelated column has


class LabeledSample(NamedTuple):
    labels: Ints  # consecutive from 0
    weights: Floats  # the weight of the table's rows that each row represents

    def select_rows(self, row_indices: Ints) -> LabeledSample:
        return LabeledSample(self.labels[row_indices], self.weights[row_indices])

    def balance_classes(self) -> LabeledSample:
        """Return the sample with a total weight of 1 in each class."""
        return LabeledSample(self.labels, self.weights / np.bincount(self.labels, self.weights)[self.labels])


def find_leakage_warnings(
    schema: TableSchema, blocks: Partitions[InputBlock], label_counts: Ints
) -> Iterator[ModelWarning]:
    """Warn of each feature that alone gives almost all labels. Classes under `MIN_CLASS_ROWS` are ignored."""
    is_checked = label_counts >= MIN_CLASS_ROWS
    if is_checked.sum() < 2:
        return
    max_level_count = max((len(feature.levels) for feature in schema.categorical_features), default=0)
    row_count = max(SAMPLE_ROWS, MIN_SAMPLE_ROWS_PER_LEVEL * max_level_count)
    rows_per_class = max(row_count / is_checked.sum(), MIN_SAMPLE_ROWS_PER_CLASS)
    probabilities = np.where(is_checked, np.minimum(rows_per_class / np.maximum(label_counts, 1), 1), 0)
    block = sample_input_rows(blocks, probabilities, seed=0)
    labels = is_checked.cumsum()[block.labels] - 1
    sample = LabeledSample(labels, block.sample_weights / probabilities[block.labels])

    leaking_names = [schema.numeric_features[index].name for index in _find_leaking_numbers(block.numbers, sample)]
    leaking_names += [schema.categorical_features[index].name for index in _find_leaking_levels(block.codes, sample)]
    message = (
        f"This column alone predicts {quote_value(schema.target)} almost perfectly, so it may leak the target. "
        "If it is known only after the outcome, list it in ignore."
    )
    for name in leaking_names:
        yield ModelWarning(code=WarningCode.LEAKAGE, column=name, message=message)


def _is_accurate(groups: Ints, sample: LabeledSample) -> bool:
    """Return whether the groups give almost all labels, and far more than the largest class does."""
    error_weight = sample.weights[_predict_labels(groups, sample) != sample.labels].sum()
    class_weights = np.bincount(sample.labels, sample.weights)
    baseline_error_weight = class_weights.sum() - class_weights.max()
    max_error_weight = min(MAX_ERROR_RATE * class_weights.sum(), MAX_RELATIVE_ERROR * baseline_error_weight)
    return bool(error_weight < max_error_weight)


def _is_accurate_in_each_class(groups: Ints, sample: LabeledSample) -> bool:
    """Return whether the mean of the classes' error rates is small, which finds the leak of a rare class too."""
    sample = sample.balance_classes()
    is_wrong = _predict_labels(groups, sample) != sample.labels
    # One row of a rare class outweighs many others, so it would predict itself.
    cells = groups * (sample.labels.max() + 1) + sample.labels
    is_wrong |= np.bincount(cells)[cells] == 1
    # One assumed error in each class makes a few rows insufficient evidence.
    error_rates = np.bincount(sample.labels, sample.weights * is_wrong) + 1 / np.bincount(sample.labels)
    return bool(error_rates.mean() < MAX_ERROR_RATE)


def _predict_labels(groups: Ints, sample: LabeledSample) -> Ints:
    class_count = int(sample.labels.max()) + 1
    cell_weights = sum_by_group(groups * class_count + sample.labels, sample.weights, (groups.max() + 1) * class_count)
    return np.asarray(cell_weights.reshape(-1, class_count).argmax(axis=1)[groups])


def _find_leaking_levels(codes: Ints, sample: LabeledSample) -> Iterator[int]:
    for index, column in enumerate(codes.T):
        groups = column.astype(int) - column.min() + 1
        # A level's only row would predict itself, so such rows are first pooled, and then left out.
        is_repeated = np.bincount(groups)[groups] > 1
        groups *= is_repeated
        if _is_accurate(groups, sample) or _is_accurate_in_each_class(groups, sample):
            yield index
        elif not is_repeated.all() and _is_representative(sample.labels[is_repeated], sample.labels):
            row_indices = np.flatnonzero(is_repeated)
            if _is_accurate(groups[row_indices], sample.select_rows(row_indices)):
                yield index


def _is_representative(kept_labels: Ints, labels: Ints) -> bool:
    """Return whether each class keeps half of its rows, and enough of them."""
    class_counts = np.bincount(labels)
    min_counts = np.maximum(class_counts / 2, MIN_CLASS_ROWS)
    return bool((np.bincount(kept_labels, minlength=len(class_counts)) >= min_counts).all())


def _find_leaking_numbers(numbers: Floats, sample: LabeledSample) -> Iterator[int]:
    balanced_sample = sample.balance_classes()
    for index in _screen_numbers(numbers, sample.labels).tolist():
        value_ranks = np.unique(numbers[index], return_inverse=True)[1]  # NaN is one value, the last
        is_frequent = np.bincount(value_ranks) >= MIN_FREQUENT_VALUE_ROWS
        is_frequent &= np.bincount(value_ranks, balanced_sample.weights) >= MIN_FREQUENT_VALUE_FRACTION
        own_groups = (is_frequent.cumsum() * is_frequent)[value_ranks]
        groups = _group_numbers(value_ranks, own_groups, sample)
        balanced_groups = _group_numbers(value_ranks, own_groups, balanced_sample)
        if _is_accurate(groups, sample) or _is_accurate_in_each_class(balanced_groups, sample):
            yield index


def _screen_numbers(numbers: Floats, labels: Ints) -> Ints:
    """Return the columns whose sorted values rarely change class. It takes few rows, so a wide table costs little."""
    generator = np.random.default_rng(0)
    rows_by_class = [generator.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    rows = np.concatenate([class_rows[:SCREENED_ROWS_PER_CLASS] for class_rows in rows_by_class])
    generator.shuffle(rows)  # so that ties are in no class order
    sorted_labels = labels[rows][numbers[:, rows].argsort(axis=1)]
    change_counts = np.count_nonzero(np.diff(sorted_labels), axis=1)
    expected_count = len(rows) - (np.bincount(labels[rows]) ** 2).sum() / len(rows)
    return np.flatnonzero(change_counts <= MAX_RELATIVE_CHANGES * expected_count)


def _group_numbers(value_ranks: Ints, own_groups: Ints, sample: LabeledSample) -> Ints:
    """Divide the rows whose `own_groups` is 0 into one range for each class, by the thresholds with the least error."""
    ranks_by_class = []
    weights_by_class = []
    for label in np.unique(sample.labels[own_groups == 0]):
        row_mask = (own_groups == 0) & (sample.labels == label)
        ranks_by_class.append(value_ranks[row_mask])
        weights_by_class.append(np.bincount(value_ranks[row_mask], sample.weights[row_mask], value_ranks.max() + 1))
    class_order = np.argsort([np.median(ranks) for ranks in ranks_by_class])
    thresholds = [
        np.cumsum(weights_by_class[lower] - weights_by_class[upper]).argmax() for lower, upper in pairwise(class_order)
    ]
    range_groups = own_groups.max() + 1 + np.searchsorted(np.sort(thresholds), value_ranks)
    return np.where(own_groups, own_groups, range_groups)
