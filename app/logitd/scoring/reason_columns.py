"""Finds the reasons of a table's rows, and formats them as columns with cells such as `tenure = 1`."""

from typing import Any

import numpy as np
import polars as pl

from logitd.arrays import Ints
from logitd.partitions import map_in_threads
from logitd.schema.levels import MISSING_LEVEL
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.reasons import EffectReasons, FeatureValues, ReasonBatch
from logitd.scoring.scorer import Scorer
from logitd.tables.table import Table

REASON_COLUMN_PREFIX = "reason_"


def find_table_reasons(scorer: Scorer, table: Table, batch: ScoredBatch, max_count: int) -> ReasonBatch:
    def read_cells(column_name: str, row_indices: Ints) -> list[Any]:
        return table.get_column(column_name).cells.gather(row_indices).to_list()

    inputs = batch.inputs
    if pl.Float32 in table.frame.dtypes:  # the Float32 0.1 is scored as 0.10000000149
        inputs = inputs._replace(numbers=inputs.numbers.copy())
        for feature, numbers in zip(scorer.schema.numeric_features, inputs.numbers, strict=True):
            cells = table.get_column(feature.name).cells
            if feature.type == "numeric" and cells.dtype == pl.Float32:
                numbers[:] = cells.cast(pl.String).cast(pl.Float64).to_numpy()
    return scorer.reason_finder.find_reasons(batch, max_count, inputs, read_cells)


def build_reason_columns(reasons: ReasonBatch) -> list[pl.Series]:
    """Return `reason_1`, `reason_2` and so on. A row with fewer reasons has nulls in the last columns."""
    texts = pl.concat([pl.Series([None], dtype=pl.String), *map_in_threads(_format_effect, reasons.effects)])
    text_indices = np.zeros(reasons.contributions.size, np.uint32)
    if reasons.effects:
        text_indices[np.concatenate([effect.cell_indices for effect in reasons.effects])] = np.arange(1, len(texts))
    return [
        texts.gather(indices).alias(f"{REASON_COLUMN_PREFIX}{number}")
        for number, indices in enumerate(text_indices.reshape(reasons.contributions.shape).T, start=1)
    ]


def _format_effect(effect: EffectReasons) -> pl.Series:
    first_values, *other_values = effect.values
    texts = _format_values(first_values, prefix=f"{effect.name} = ")
    for values in other_values:
        texts += _format_values(values, prefix=", ")
    return texts


def _format_values(values: FeatureValues, prefix: str) -> pl.Series:
    if values.numbers is None:
        texts = prefix + pl.Series(values.texts, dtype=pl.String).fill_null(MISSING_LEVEL)
        return texts.gather(values.text_indices)
    numbers = pl.Series(values.numbers, nan_to_null=True)
    return prefix + numbers.cast(pl.String).str.strip_suffix(".0").fill_null(MISSING_LEVEL)
