"""The one objective that every solver minimizes:

    sum(sample_weight * log_loss(coefficients Xᵀ)) + sum(penalties(coefficients))

The coefficients have the shape (scores, columns). Solvers see their free entries as a flat vector of parameters.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike

from logitd.arrays import Floats, Mask
from logitd.glm.families import MIN_FLOAT64_VARIANCE, MIN_VARIANCE, Family, Ordinal, RowHessians, Targets
from logitd.glm.penalties import L1Penalty, Penalty, QuadraticPenalty, RidgePenalty, SmoothPenalty
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.kernels.loss import apply_loss
from logitd.optimizer.ordinal_loss import OrdinalLoss
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.row_blocks import FoldUnit, RowBlock
from logitd.optimizer.summary import Summary, summarize_blocks
from logitd.partitions import Partitions

type SampleKey = tuple[int, int]  # the seed and the row count


def compute_log_loss(family: Family, scores: Floats, targets: Targets) -> tuple[float, Floats]:
    """Return the weighted sum of the log loss, and its derivative by each of the (scores, rows) `scores`."""
    if isinstance(family, Ordinal):
        loss = OrdinalLoss(family, scores, targets)
        return loss.value, loss.residuals
    residuals = np.array(scores, np.float64, order="C")
    labels = np.ascontiguousarray(targets.labels, np.int16)
    return apply_loss(residuals, labels, np.ascontiguousarray(targets.sample_weights)), residuals


@dataclass(frozen=True)
class BlockLoss:
    """The loss at fixed coefficients, as functions of one block. It holds no rows, so Dask can send it to them."""

    design: DesignMatrix
    family: Family
    coefficients: Floats

    @cached_property
    def _folded_coefficients(self) -> Floats:
        return self.design.fold_scaling(self.coefficients)

    def compute_scores(self, block: RowBlock) -> Floats:
        return self.design.compute_folded_scores(block, self._folded_coefficients)

    def compute_total_loss(self, blocks: Partitions[RowBlock]) -> tuple[float, Floats]:
        """Return the loss of all `blocks`, and its (scores, columns) gradient."""
        compute_block_loss = partial(self.design.compute_folded_loss, folded_coefficients=self._folded_coefficients)
        value, folded_gradient = blocks.map_reduce(compute_block_loss)
        return value, self.design.unfold_gradient(folded_gradient)

    def compute_row_hessians(self, block: RowBlock, dtype: DTypeLike = np.float32) -> RowHessians:
        """`dtype` is the lowest precision in which the result will be multiplied."""
        min_variance = MIN_FLOAT64_VARIANCE if dtype == np.float64 else MIN_VARIANCE
        return self.family.compute_row_hessians(self.compute_scores(block), block.targets, min_variance)

    def compute_hessian_diagonal(self, block: RowBlock) -> Floats:
        columns = self.design.select_columns(block, np.ones(self.design.column_count, bool))
        return columns.compute_gram_diagonals(self.compute_row_hessians(block).diagonal)

    def compute_class_hessians(
        self, block: RowBlock, column_mask: Mask, score_mask: Mask, dtype: DTypeLike
    ) -> tuple[Floats, ...]:
        """Return the Hessian's diagonal block for each selected score."""
        columns = self.design.select_columns(block, column_mask, dtype)
        return tuple(map(columns.compute_gram, self.compute_row_hessians(block).diagonal[score_mask]))

    def compute_hessian(self, block: RowBlock, column_mask: Mask, score_mask: Mask, dtype: DTypeLike) -> Floats:
        columns = self.design.select_columns(block, column_mask, dtype)
        diagonal, factors = self.compute_row_hessians(block, dtype)
        diagonal = diagonal[score_mask]
        if factors is None or len(diagonal) == 1:
            return columns.compute_gram(diagonal[0])
        hessian = columns.compute_pairwise_grams(factors[score_mask])
        np.negative(hessian, out=hessian)
        width = len(hessian) // len(diagonal)
        for score_index, hessian_weights in enumerate(diagonal):
            span = slice(score_index * width, (score_index + 1) * width)
            hessian[span, span] = columns.compute_gram(hessian_weights)
        return hessian


@dataclass(frozen=True)
class OrdinalBlockLoss(BlockLoss):
    """Adds the derivatives by the log gaps, which the products with their empty columns leave at 0."""

    family: Ordinal

    def bind_block(self, block: RowBlock) -> OrdinalLoss:
        return OrdinalLoss(self.family, self.compute_scores(block), block.targets)

    def compute_total_loss(self, blocks: Partitions[RowBlock]) -> tuple[float, Floats]:
        return blocks.map_reduce(self._compute_block_loss)

    def compute_hessian_diagonal(self, block: RowBlock) -> Floats:
        diagonal = super().compute_hessian_diagonal(block)
        diagonal[0, -self.family.gap_count :] = self.bind_block(block).compute_gap_hessian().diagonal()
        return diagonal

    def compute_class_hessians(
        self, block: RowBlock, column_mask: Mask, score_mask: Mask, dtype: DTypeLike
    ) -> tuple[Floats, ...]:
        return (self.compute_hessian(block, column_mask, score_mask, dtype),)

    def compute_hessian(self, block: RowBlock, column_mask: Mask, score_mask: Mask, dtype: DTypeLike) -> Floats:
        columns = self.design.select_columns(block, column_mask, dtype)
        hessian = columns.compute_gram(self.compute_row_hessians(block, dtype).diagonal[0])
        self.bind_block(block).fill_gap_hessian(hessian, columns, column_mask[-self.family.gap_count :])
        return hessian

    def _compute_block_loss(self, block: RowBlock) -> tuple[float, Floats]:
        loss = self.bind_block(block)
        gradient = self.design.compute_gradient(block, loss.residuals)
        gradient[0, -self.family.gap_count :] = loss.compute_gap_gradient()
        return loss.value, gradient


@dataclass(frozen=True)
class Objective:
    blocks: Partitions[RowBlock]
    summary: Summary
    design: DesignMatrix
    family: Family
    parameter_map: ParameterMap
    penalty_factors: Floats  # for each column, in the ridge and L1 penalties
    penalties: tuple[Penalty, ...] = ()
    fold_unit: FoldUnit = FoldUnit.ROW
    shared_hessian: Floats | None = None  # of the loss for one unit of weight: see `share_hessian`
    samples: dict[SampleKey, Objective] = field(default_factory=dict)  # a cache for `draw_sample`

    @property
    def parameter_count(self) -> int:
        return self.parameter_map.parameter_count

    @property
    def gap_start(self) -> int:
        """The first column after those of the terms: see `BaseFamily.gap_count`."""
        return self.design.column_count - self.family.gap_count

    @cached_property
    def mean_weight(self) -> float:
        return self.summary.total_weight / self.summary.row_count

    @cached_property
    def l2(self) -> float:
        return sum(penalty.strength for penalty in self.penalties if isinstance(penalty, RidgePenalty))

    @cached_property
    def l1(self) -> float:
        return sum(penalty.strength for penalty in self.penalties if isinstance(penalty, L1Penalty))

    @cached_property
    def has_prior(self) -> bool:
        return any(isinstance(penalty, QuadraticPenalty) for penalty in self.penalties)

    @cached_property
    def _smooth_penalties(self) -> list[SmoothPenalty]:
        return [penalty for penalty in self.penalties if not isinstance(penalty, L1Penalty)]

    def add_penalty(self, penalty: Penalty) -> Objective:
        return replace(self, penalties=(*self.penalties, penalty))

    def replace_l2(self, l2: float) -> Objective:
        other_penalties = tuple(penalty for penalty in self.penalties if not isinstance(penalty, RidgePenalty))
        ridge = (RidgePenalty(l2, self.penalty_factors),) if l2 else ()
        return replace(self, penalties=other_penalties + ridge)

    def replace_blocks(self, blocks: Partitions[RowBlock]) -> Objective:
        return replace(self, blocks=blocks, summary=summarize_blocks(blocks, self.family.class_count), samples={})

    def center_across_classes(self, parameters: Floats) -> Floats:
        """Subtract the mean over classes, where that changes no probability. A ridge optimum is centered."""
        score_count = self.family.score_count
        if score_count == 1 or self.has_prior or self.l1 or not self.parameter_map.free_score_mask[0]:
            return parameters
        by_class = parameters.reshape(score_count, -1)
        return np.ravel(by_class - by_class.mean(axis=0))

    def bind_parameters(self, parameters: Floats) -> BlockLoss:
        coefficients = self.parameter_map.build_coefficients(parameters)
        if isinstance(self.family, Ordinal):
            return OrdinalBlockLoss(self.design, self.family.bind_coefficients(coefficients), coefficients)
        return BlockLoss(self.design, self.family, coefficients)

    def compute_penalty(self, parameters: Floats) -> float:
        coefficients = self.parameter_map.build_coefficients(parameters)
        return sum(penalty.compute_value(coefficients) for penalty in self.penalties)

    def compute_value(self, parameters: Floats) -> float:
        return self.compute_value_and_gradient(parameters)[0]

    def compute_value_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the value, and the gradient of everything but the L1 penalty."""
        loss = self.bind_parameters(parameters)
        value, gradient = loss.compute_total_loss(self.blocks)
        for penalty in self.penalties:
            value += penalty.compute_value(loss.coefficients)
        for smooth_penalty in self._smooth_penalties:
            gradient = gradient + smooth_penalty.compute_gradient(loss.coefficients)
        return value, self.parameter_map.extract_parameters(gradient)

    def compute_hessian(self, parameters: Floats, dtype: DTypeLike = np.float64) -> Floats:
        """Return the Hessian in double precision. `dtype` is the precision of the products over the rows."""
        column_mask = self.parameter_map.free_column_mask
        score_mask = self.parameter_map.free_score_mask
        compute = self.bind_parameters(parameters).compute_hessian
        hessian = self.blocks.map_reduce(partial(compute, column_mask=column_mask, score_mask=score_mask, dtype=dtype))
        free_mask = self.parameter_map.free_mask[score_mask][:, column_mask]
        return self._add_penalty_hessians(hessian, free_mask.ravel(), start=0)

    def scale_shared_hessian(self) -> Floats:
        """Return `shared_hessian` for this objective's total weight, with its penalties."""
        assert self.shared_hessian is not None
        is_free = np.ones(self.parameter_count, bool)
        return self._add_penalty_hessians(self.summary.total_weight * self.shared_hessian, is_free, start=0)

    def compute_class_hessians(self, parameters: Floats, dtype: DTypeLike = np.float64) -> list[Floats]:
        """Return the Hessian's diagonal block for each score that has parameters."""
        column_mask = self.parameter_map.free_column_mask
        score_mask = self.parameter_map.free_score_mask
        compute = self.bind_parameters(parameters).compute_class_hessians
        grams = self.blocks.map_reduce(partial(compute, column_mask=column_mask, score_mask=score_mask, dtype=dtype))
        hessians = []
        start = 0
        for gram, free_mask in zip(grams, self.parameter_map.free_mask[score_mask][:, column_mask], strict=True):
            hessians.append(self._add_penalty_hessians(gram, free_mask, start))
            start += len(hessians[-1])
        return hessians

    def compute_hessian_diagonal(self, parameters: Floats) -> Floats:
        loss_diagonal = self.blocks.map_reduce(self.bind_parameters(parameters).compute_hessian_diagonal)
        diagonal = self.parameter_map.extract_parameters(loss_diagonal)
        for penalty in self._smooth_penalties:
            diagonal += penalty.compute_hessian_diagonal(self.parameter_map.free_indices)
        return diagonal

    def compute_gram(self, column_mask: Mask) -> Floats:
        """Return Xᵀ diag(sample_weights) X for the selected columns."""
        return self.blocks.map_reduce(partial(_compute_block_gram, self.design, column_mask))

    def _add_penalty_hessians(self, loss_hessian: Floats, free_mask: Mask, start: int) -> Floats:
        """Keep the `free_mask` rows and columns, which are the parameters from `start`, and add the penalties."""
        hessian = loss_hessian if free_mask.all() else loss_hessian[np.ix_(free_mask, free_mask)]
        hessian = hessian.astype(float, copy=False)
        for penalty in self._smooth_penalties:
            penalty.add_hessian(hessian, self.parameter_map.free_indices[start : start + len(hessian)])
        return hessian


def _compute_block_gram(design: DesignMatrix, column_mask: Mask, block: RowBlock) -> Floats:
    return design.select_columns(block, column_mask).compute_gram(block.sample_weights)
