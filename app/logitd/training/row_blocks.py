"""Converts the partitions of a table to the optimizer's blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import vstack

from logitd.arrays import Floats, Ints, Mask
from logitd.discovery.column_statistics import PartitionKey
from logitd.encoders.groups import NO_GROUP, read_groups
from logitd.encoders.numbers import read_numbers
from logitd.encoders.table_encoder import read_codes, read_labels, read_sample_weights
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.input_blocks import InputBlock, concatenate_input_blocks, split_into_blocks
from logitd.optimizer.row_blocks import RowBlock
from logitd.options import ReadOptions
from logitd.partitions import Partitions
from logitd.schema.features import NumericFeature
from logitd.schema.imputation import Imputer
from logitd.schema.inputs import ImputedInputs
from logitd.schema.levels import MISSING_CODE, MISSING_LEVEL, POOLED_LEVEL, UNSEEN_CODE
from logitd.tables.table import Table
from logitd.terms.spec import ModelSpec, TermLayout
from logitd.terms.term import evaluate_terms


@dataclass(frozen=True)
class InputReader:
    """Reads a table's cells as a model's numeric inputs."""

    spec: ModelSpec
    numeric_features: Sequence[NumericFeature]  # the schema's, with this table's locale formats
    fill_values: Sequence[float | None]  # a missing value stays NaN where this is None
    options: ReadOptions
    time_column: NumericFeature | None = None

    def read_blocks(
        self, tables: Partitions[Table], label_counts: Mapping[PartitionKey, Counter[str]]
    ) -> Partitions[InputBlock]:
        first_ranks = self._compute_first_ranks(label_counts)
        return tables.flat_map(partial(self._read_partition, first_ranks)).persist_partitions()

    def _compute_first_ranks(self, label_counts: Mapping[PartitionKey, Counter[str]]) -> dict[PartitionKey, Ints]:
        """Count the rows of each label that precede each partition."""
        schema = self.spec.table_schema
        class_order = self.spec.family.decode_labels(np.arange(len(schema.classes)))
        class_counts = np.zeros(len(schema.classes), np.int64)
        first_ranks: dict[PartitionKey, Ints] = {}
        for partition_key, counts in label_counts.items():
            first_ranks[partition_key] = class_counts[class_order]
            for variant, count in counts.items():
                class_counts[schema.class_codes[variant]] += count
        return first_ranks

    def _read_partition(self, first_ranks: Mapping[PartitionKey, Ints], table: Table) -> list[InputBlock]:
        numeric_columns = self._read_numeric_columns(table)
        code_columns = self._read_code_columns(table)
        labels = self.spec.family.encode_labels(read_labels(table, self.spec.table_schema))
        return split_into_blocks(
            numeric_columns,
            code_columns,
            labels,
            self._read_weights(table),
            first_ranks[table.partition_key],
            self._read_groups(table),
            times=read_numbers(table, self.time_column) if self.time_column else None,
            trial_counts=table.trial_counts,
            input_row_mask=None if table.trial_counts is None else table.input_row_mask,
        )

    def _read_groups(self, table: Table) -> Ints | None:
        """Without a group column, the successes and the failures of an input row form a group."""
        schema = self.spec.table_schema
        if schema.group_column:
            return read_groups(table, schema.group_column)
        return np.full(len(table), NO_GROUP) if schema.trials_column else None

    def _read_numeric_columns(self, table: Table) -> list[Floats]:
        columns = []
        for feature, fill_value in zip(self.numeric_features, self.fill_values, strict=True):
            values = read_numbers(table, feature)
            if feature.missing_count and fill_value is not None:
                values = np.where(np.isnan(values), fill_value, values)
            columns.append(values)
        return columns

    def _read_code_columns(self, table: Table) -> list[Ints]:
        columns = []
        for level_codes in self.spec.table_schema.level_codes:
            codes = read_codes(table, level_codes)
            for code, level in ((MISSING_CODE, MISSING_LEVEL), (UNSEEN_CODE, POOLED_LEVEL)):
                if level in level_codes:
                    codes[codes == code] = level_codes[level]
            columns.append(codes)
        return columns

    def _read_weights(self, table: Table) -> Floats | None:
        schema = self.spec.table_schema
        if schema.weight_column or schema.trials_column:
            return read_sample_weights(table, schema.weight_column, self.options) / schema.weight_unit
        return None


@dataclass(frozen=True)
class TermEvaluator:
    """Converts inputs to rows of the design matrix."""

    term_layout: TermLayout
    imputer: Imputer | None  # None if the inputs have no missing number
    averaged_features: Mapping[str, int]  # the column in `codes` of each feature that `has_averaged_rows`

    @classmethod
    def from_spec(cls, spec: ModelSpec, imputer: Imputer | None) -> Self:
        features = enumerate(spec.table_schema.categorical_features)
        averaged_features = {feature.name: index for index, feature in features if feature.has_averaged_rows}
        return cls(spec.term_layout, imputer, averaged_features)

    def build_row_block(self, block: InputBlock) -> RowBlock:
        if self.imputer:
            block = impute_block(self.imputer, block)
        if self.averaged_features and (block.codes == MISSING_CODE).any():
            return self._evaluate_with_averaged_rows(block)
        return self._evaluate_terms(block, {})

    def _evaluate_terms(self, block: InputBlock, missing_masks: dict[str, Mask]) -> RowBlock:
        inputs = ImputedInputs(block.columns, block.codes, missing_masks)
        matrix_blocks = list(evaluate_terms(self.term_layout.other_terms, inputs))
        row_block = block.to_row_block(self.term_layout.linear_inputs, matrix_blocks)
        gap_count = self.term_layout.gap_count
        return row_block.append_empty_columns(gap_count) if gap_count else row_block

    def _evaluate_with_averaged_rows(self, block: InputBlock) -> RowBlock:
        """An averaged row has an entry for every level, so those few rows are evaluated apart and put back."""
        averaged_rows = np.flatnonzero((block.codes == MISSING_CODE).any(axis=1))
        subset = block.select_rows(averaged_rows)
        missing_masks = {name: subset.codes[:, index] == MISSING_CODE for name, index in self.averaged_features.items()}
        averaged = self._evaluate_terms(subset, missing_masks).sparse
        row_block = self._evaluate_terms(replace(block, codes=np.maximum(block.codes, 0)), {})
        assert averaged is not None and row_block.sparse is not None
        averaged = averaged.copy()  # the values of indicators are shared and read-only
        averaged.eliminate_zeros()
        source_rows = np.arange(len(block))
        source_rows[averaged_rows] = len(block) + np.arange(len(averaged_rows))
        return replace(row_block, sparse=vstack([row_block.sparse, averaged], format="csr")[source_rows])


def impute_block(imputer: Imputer, block: InputBlock) -> InputBlock:
    numbers = block.numbers
    missing_mask = np.isnan(numbers)
    if not missing_mask.any():
        return block
    return replace(block, columns=DenseColumns.from_matrix(imputer.impute_numbers(numbers, block.codes, missing_mask)))


def sample_input_rows(blocks: Partitions[InputBlock], label_probabilities: Floats, seed: int) -> InputBlock:
    """Return one block in which each row is included with the probability of its label."""

    def sample_block(block: InputBlock) -> list[InputBlock]:
        is_selected = block.generate_row_uniforms(seed) < label_probabilities.take(block.labels)
        return [block.filter_rows(is_selected & (block.sample_weights > 0))]

    return concatenate_input_blocks(blocks.map_reduce(sample_block))
