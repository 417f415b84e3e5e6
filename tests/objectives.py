"""Builds an objective straight from arrays, for the optimizer's tests and the benchmarks."""

from logitd.glm.blocks import SparseBlock
from logitd.glm.families import Binomial, Multinomial
from logitd.optimizer.config import ObjectiveConfig
from logitd.optimizer.input_blocks import split_into_blocks
from logitd.partitions import InMemoryPartitions


def build_objective(
    numeric_columns, labels, code_columns=(), sample_weights=None, sparse_values=None, groups=None, **config
):
    """`sparse_values` maps a block's numbers to the value of each level's entry, which is otherwise 1."""
    level_counts = [int(codes.max()) + 1 for codes in code_columns]
    class_count = int(labels.max()) + 1
    family = Binomial() if class_count == 2 else Multinomial(class_count=class_count)

    def build_row_block(block):
        values = sparse_values(block.numbers)[:, None] if sparse_values else None
        sparse_blocks = [SparseBlock(block.codes[:, i, None], values, count) for i, count in enumerate(level_counts)]
        return block.to_row_block(slice(None), sparse_blocks)

    blocks = InMemoryPartitions(
        split_into_blocks(list(numeric_columns), code_columns, labels, sample_weights, groups=groups)
    ).map(build_row_block)
    return ObjectiveConfig(family, **config).build_objective(blocks)
