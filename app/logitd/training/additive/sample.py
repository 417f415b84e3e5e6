"""The rows that terms are selected on: all of a small table, or a sample that is stratified by class."""

import math
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.glm.families import Family, Ordinal
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.row_blocks import FoldUnit
from logitd.partitions import Partitions
from logitd.schema.imputation import Imputer
from logitd.training.additive.screening import Residuals, build_columns, list_main_bases
from logitd.training.additive.stage import Stage
from logitd.training.row_blocks import impute_block, sample_input_rows

MAX_DISPERSION_FEATURES = 50
MIN_ORDINAL_CLASS_ROWS = 10


class SelectionSample(NamedTuple):
    rows: InputBlock  # imputed, with their own weights
    label_probabilities: Floats  # of being sampled
    intercept_shifts: Floats  # from a model of the table to one of the sample

    @property
    def is_complete(self) -> bool:
        return bool((self.label_probabilities == 1).all())

    def reweight_rows(self) -> InputBlock:
        """Return the rows with weights that make their sums estimate those of the table."""
        return self.rows.replace_weights(self.rows.sample_weights / self.label_probabilities[self.rows.labels])


def draw_selection_sample(
    blocks: Partitions[InputBlock],
    family: Family,
    label_counts: Ints,
    imputer: Imputer | None,
    max_rows: int,
    seed: int,
) -> SelectionSample:
    """Keep the small classes whole. Sampling by class changes only the intercepts of a logistic model.

    It would distort an ordinal model, whose classes are therefore sampled alike, unless one would almost vanish.
    """
    sorted_counts = np.sort(label_counts)
    smaller_counts = sorted_counts.cumsum() - sorted_counts
    max_class_rows: float | Floats = ((max_rows - smaller_counts) / np.arange(len(label_counts), 0, -1)).max()
    if isinstance(family, Ordinal):
        max_class_rows = np.maximum(label_counts * (max_rows / label_counts.sum()), MIN_ORDINAL_CLASS_ROWS)
    probabilities = np.minimum(max_class_rows / np.maximum(label_counts, 1), 1)
    rows = sample_input_rows(blocks, probabilities, seed)
    shifts = np.zeros(1) if isinstance(family, Ordinal) else family.compute_null_scores(probabilities)
    return SelectionSample(impute_block(imputer, rows) if imputer else rows, probabilities, shifts)


def estimate_dispersion(
    rows: InputBlock, linear: Stage, fold_unit: FoldUnit, *, is_for_features: bool = False
) -> float:
    """Return the design effect of sampling weights and groups: how much they inflate the variance of a gradient.

    That is the intercept's gradient or, if `is_for_features`, a typical feature's. A feature that varies within the
    groups has a far smaller design effect than the intercept.
    """
    if fold_unit is FoldUnit.COUNT or (rows.groups is None and (rows.sample_weights == 1).all()):
        return 1
    residuals = Residuals.from_scores(linear.family, linear.compute_scores(rows), rows.targets)
    columns: Floats = np.ones((1, len(rows)))
    if is_for_features and rows.groups is not None:
        columns = build_columns(rows, list_main_bases(linear.spec)[:MAX_DISPERSION_FEATURES], 1, residuals)[:, 0]
    group_indices = np.arange(len(rows)) if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
    log_design_effects = []
    for column in filter(np.any, columns):
        gradients = residuals.gradients * column
        group_sums = np.array([np.bincount(group_indices, score_gradients) for score_gradients in gradients])
        independent_variance = float((gradients**2 / rows.sample_weights).sum()) + 1e-300
        log_design_effects.append(math.log(max(float((group_sums**2).sum()) / independent_variance, 1)))
    return math.exp(sum(log_design_effects) / max(len(log_design_effects), 1))
