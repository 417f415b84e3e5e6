"""Counts the rows of each bin, for a scorecard's rates and weights of evidence."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from logitd.arrays import Floats
from logitd.model.record import Scorecard
from logitd.optimizer.input_blocks import InputBlock
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.schema.imputation import Imputer
from logitd.schema.inputs import ImputedInputs
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term
from logitd.training.row_blocks import impute_block


def build_scorecard(
    spec: ModelSpec, blocks: Partitions[InputBlock], imputer: Imputer | None, options: TrainOptions
) -> Scorecard | None:
    if options.terms != "binned":
        return None
    zeros = [0] * spec.column_count
    empty_scorecard = Scorecard(
        pdo=options.pdo,
        base_score=options.base_score,
        base_odds=options.base_odds,
        row_counts=zeros,
        negative_weights=zeros,
        positive_weights=zeros,
    )
    return add_bin_counts(empty_scorecard, spec, blocks, imputer)


def add_bin_counts(
    scorecard: Scorecard | None, spec: ModelSpec, blocks: Partitions[InputBlock], imputer: Imputer | None
) -> Scorecard | None:
    if scorecard is None:
        return None
    row_counts, negative_weights, positive_weights = blocks.map_reduce(partial(_count_block, spec.terms, imputer))
    return scorecard.replace_fields(
        row_counts=(row_counts.astype(int) + scorecard.row_counts).tolist(),
        negative_weights=(negative_weights + scorecard.negative_weights).tolist(),
        positive_weights=(positive_weights + scorecard.positive_weights).tolist(),
    )


def _count_block(terms: Sequence[Term], imputer: Imputer | None, block: InputBlock) -> Floats:
    """Return the rows, the negative weight and the positive weight of each column."""
    block = impute_block(imputer, block) if imputer else block
    inputs = ImputedInputs(block.columns, block.codes, {})
    positive_weights = block.sample_weights * block.labels
    row_values = (block.input_row_mask.astype(float), block.sample_weights - positive_weights, positive_weights)
    counts = []
    for term in terms:
        bins = term.evaluate_columns(inputs).to_sparse().column_indices[:, 0]
        counts.append([np.bincount(bins, values, term.width) for values in row_values])
    return np.hstack(counts)
