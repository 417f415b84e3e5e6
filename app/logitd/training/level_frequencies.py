"""Stores the frequency of each level in its basis, which scores a missing or unseen value as the average row."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from logitd.arrays import Floats, sum_by_group
from logitd.optimizer.input_blocks import InputBlock
from logitd.partitions import Partitions
from logitd.terms.bases import LevelBasis
from logitd.terms.bins import LevelBinBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis


def learn_level_frequencies(spec: ModelSpec, blocks: Partitions[InputBlock]) -> ModelSpec:
    """Count levels before a fit. Only features with missing training values but no level for them need that."""
    schema = spec.table_schema
    features = enumerate(schema.categorical_features)
    level_counts = {index: len(feature.levels) for index, feature in features if feature.has_averaged_rows}
    if not level_counts:
        return spec
    level_weights = blocks.map_reduce(partial(_sum_level_weights, level_counts))
    names = [feature.name for feature in schema.categorical_features]
    return _set_frequencies(spec, {names[index]: weights for index, weights in level_weights.items()})


def copy_level_frequencies(spec: ModelSpec, column_means: Floats) -> ModelSpec:
    """Take the frequencies from the average row of the design matrix, after a fit."""
    level_weights = {}
    for term, term_slice in zip(spec.terms, spec.term_slices, strict=True):
        match term.bases:
            case [LevelBasis() | LevelBinBasis() as basis]:
                level_weights[basis.feature] = column_means[term_slice]
    return _set_frequencies(spec, level_weights) if level_weights else spec


def _sum_level_weights(level_counts: Mapping[int, int], block: InputBlock) -> dict[int, Floats]:
    level_weights = {}
    for index, level_count in level_counts.items():
        codes = block.codes[:, index]
        level_weights[index] = sum_by_group(np.maximum(codes, 0), block.sample_weights * (codes >= 0), level_count)
    return level_weights


def _set_frequencies(spec: ModelSpec, level_weights: Mapping[str, Floats]) -> ModelSpec:
    def update_basis(basis: Basis) -> Basis:
        if isinstance(basis, LevelBinBasis):
            return basis.replace_bin_weights(level_weights[basis.feature])
        if not isinstance(basis, LevelBasis) or basis.feature not in level_weights:
            return basis
        weights = level_weights[basis.feature]
        return basis.replace_fields(frequencies=(weights / weights.sum()).tolist())

    return spec.replace_fields(terms=[term.map_bases(update_basis) for term in spec.terms])
