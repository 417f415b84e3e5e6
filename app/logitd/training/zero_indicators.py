"""Adds the term `column=0`, so that imputed zeros cannot bias a numeric feature's coefficient."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from logitd.arrays import Ints
from logitd.optimizer.input_blocks import InputBlock
from logitd.options import TrainOptions
from logitd.partitions import Partitions
from logitd.schema.features import MIN_MISSING_COUNT, NumericFeature
from logitd.terms.bases import ZeroBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term


def add_zero_indicators(spec: ModelSpec, blocks: Partitions[InputBlock], options: TrainOptions) -> ModelSpec:
    if options.missing != "zero" or not options.zero_indicator or options.learning_rate:
        return spec
    candidates = [
        (input_index, feature)
        for input_index, feature in enumerate(spec.table_schema.numeric_features)
        if feature.type == "numeric" and not feature.is_offset and feature.missing_count >= MIN_MISSING_COUNT
    ]
    if not candidates:
        return spec
    interior_counts = blocks.map_reduce(partial(_count_interior_values, candidates))
    indicators = []
    for (input_index, feature), interior_count in zip(candidates, interior_counts.tolist(), strict=True):
        imputed_interior_count = feature.missing_count if feature.low < 0 < feature.high else 0
        # A value between the minimum and the maximum proves that there are over two distinct values.
        if interior_count > imputed_interior_count:
            indicators.append(Term(bases=(ZeroBasis(feature=feature.name, input_index=input_index),)))
    return spec.replace_terms([*spec.terms, *indicators])


def remove_zero_indicators(spec: ModelSpec, separating_terms: Collection[Term]) -> ModelSpec:
    """Remove the indicators among `separating_terms` or, if those are only its strongest terms, all indicators."""
    indicators = [term for term in spec.terms if any(isinstance(basis, ZeroBasis) for basis in term.bases)]
    removed_terms = [term for term in indicators if term in separating_terms] or indicators
    removed_bases = [basis for term in removed_terms for basis in term.bases if isinstance(basis, ZeroBasis)]
    return spec.replace_terms(term for term in spec.terms if not any(basis in removed_bases for basis in term.bases))


def _count_interior_values(features: Sequence[tuple[int, NumericFeature]], block: InputBlock) -> Ints:
    counts = []
    for input_index, feature in features:
        values = block.columns[input_index]
        counts.append(np.count_nonzero((values > feature.low) & (values < feature.high)))
    return np.array(counts)
