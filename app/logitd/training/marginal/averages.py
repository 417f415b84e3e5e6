"""Averages the marginal effects in one pass over the rows, and gives them standard errors by the delta method."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from logitd.arrays import Floats
from logitd.model.record import MarginalEffects
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import BlockLoss
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.summary import Summary
from logitd.partitions import InMemoryPartitions, Partitions, merge_results
from logitd.schema.imputation import Imputer
from logitd.schema.inputs import ImputedInputs
from logitd.schema.levels import MISSING_CODE
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term
from logitd.training.marginal.level_changes import LevelSummer
from logitd.training.marginal.slopes import SlopeSummer
from logitd.training.marginal.sums import EffectSums, GradientDesign, ScoredRows
from logitd.training.row_blocks import TermEvaluator, impute_block, sample_input_rows

MAX_CHUNK_CELLS = 1_000_000  # rows times the sums of one feature
MAX_UNSAMPLED_CELLS = 5_000_000  # rows times all terms and sums, like the next
MAX_SAMPLE_CELLS = 1_000_000
MAX_UNSAMPLED_ROWS = 200_000
MIN_SAMPLE_ROWS = 5000
MAX_SAMPLE_ROWS = 20_000

type BlockSums = tuple[float, tuple[EffectSums, ...]]  # the total weight, and the result of each summer


@dataclass(frozen=True)
class BlockSummer:
    """It holds no rows, so Dask can send it to them."""

    loss: BlockLoss
    imputer: Imputer | None
    evaluator: TermEvaluator
    summers: list[SlopeSummer | LevelSummer]

    def sum_block(self, block: InputBlock) -> BlockSums:
        cell_count = len(block) * max(summer.sum_count for summer in self.summers)
        if cell_count <= MAX_CHUNK_CELLS:
            return self._sum_chunk(block)
        chunk_rows = np.array_split(np.arange(len(block)), min(math.ceil(cell_count / MAX_CHUNK_CELLS), len(block)))
        sums: BlockSums = reduce(merge_results, (self._sum_chunk(block.select_rows(rows)) for rows in chunk_rows))
        return sums

    def _sum_chunk(self, block: InputBlock) -> BlockSums:
        block = impute_block(self.imputer, block) if self.imputer else block
        row_block = self.evaluator.build_row_block(block)
        masks = {
            name: block.codes[:, index] == MISSING_CODE for name, index in self.evaluator.averaged_features.items()
        }
        inputs = ImputedInputs(block.columns, block.codes, {name: mask for name, mask in masks.items() if mask.any()})
        with np.errstate(all="ignore"):
            rows = ScoredRows(inputs, row_block, self.loss.compute_scores(row_block)[0])
            return float(block.sample_weights.sum()), tuple(summer.sum_rows(rows) for summer in self.summers)


def compute_marginal_effects(
    spec: ModelSpec,
    fit: FitResult,
    blocks: Partitions[InputBlock],
    imputer: Imputer | None,
    covariance: Floats | None = None,
) -> MarginalEffects | None:
    """Return None for more than two classes, for bins, which have no slope, or if an effect overflows.

    `covariance` is that of the parameters of `fit`. Without it, a large table is sampled.
    """
    if spec.family.kind != "binomial" or spec.has_bins:
        return None
    objective = fit.objective
    summers = _build_summers(spec, fit.coefficients[0], None if covariance is None else objective.design)
    if covariance is None:
        cells_per_row = len(spec.terms) + sum(summer.sum_count for summer in summers)
        blocks = _gather_rows(blocks, objective.summary, cells_per_row)
    loss = objective.bind_parameters(fit.solution.parameters)
    block_summer = BlockSummer(loss, imputer, TermEvaluator.from_spec(spec, None), summers)
    total_weight, sums = blocks.map_reduce(block_summer.sum_block)
    with np.errstate(all="ignore"):
        parts = [summer.build_effects(part) for summer, part in zip(summers, sums, strict=True)]
        effects = np.concatenate([part.values for part in parts]) / total_weight
    if not np.isfinite(effects).all():
        return None
    if covariance is None:
        return MarginalEffects(effects=effects.tolist())
    gradients = np.vstack([part.gradients for part in parts])[:, objective.parameter_map.free_indices] / total_weight
    return MarginalEffects(effects=effects.tolist(), std_errors=_compute_standard_errors(gradients, covariance))


def _build_summers(spec: ModelSpec, coefficients: Floats, design: GradientDesign) -> list[SlopeSummer | LevelSummer]:
    features = spec.table_schema.categorical_features
    terms_by_feature: dict[str, list[tuple[Term, slice]]] = {feature.name: [] for feature in features}
    for term, columns in zip(spec.terms, spec.term_slices, strict=True):
        for name in terms_by_feature.keys() & term.features:
            terms_by_feature[name].append((term, columns))
    level_summers = [LevelSummer(feature, terms_by_feature[feature.name], coefficients, design) for feature in features]
    return [SlopeSummer(spec, coefficients, design), *level_summers]


def _gather_rows(blocks: Partitions[InputBlock], summary: Summary, cells_per_row: int) -> Partitions[InputBlock]:
    """Return all rows or a weighted sample, as one block: each further block costs several calls for each feature."""
    sample_rows = summary.row_count
    if summary.row_count > np.clip(MAX_UNSAMPLED_CELLS / cells_per_row, MIN_SAMPLE_ROWS, MAX_UNSAMPLED_ROWS):
        sample_rows = np.clip(MAX_SAMPLE_CELLS // cells_per_row, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    # The rows of a rare class have most of the slope, so each class gets at least a quarter of the sample.
    balanced_probabilities = sample_rows / 4 / np.maximum(summary.label_counts, 1)
    probabilities = np.clip(balanced_probabilities, sample_rows / summary.row_count, 1)
    sample = sample_input_rows(blocks, probabilities, seed=0)
    return InMemoryPartitions([sample.replace_weights(sample.sample_weights / probabilities[sample.labels])])


def _compute_standard_errors(gradients: Floats, covariance: Floats) -> list[float | None]:
    """An effect that depends on no parameter, like that of a redundant column, has none."""
    with np.errstate(all="ignore"):
        magnitudes = abs(gradients).max(axis=1)  # the squares of a feature in extreme units would overflow
        directions = gradients / magnitudes[:, None]
        errors = magnitudes * np.sqrt(((directions @ covariance) * directions).sum(axis=1).clip(min=0))
    return [error if 0 < error < math.inf else None for error in errors.tolist()]
