"""Keeps curves and pairs from scoring new rows worse than the linear model does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.folds import FoldPlanner, build_tuning_time_folds
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import Objective, compute_log_loss
from logitd.optimizer.row_blocks import FoldUnit
from logitd.optimizer.solvers.dispatch import solve_objective
from logitd.optimizer.solvers.options import ProgressCallback
from logitd.partitions import InMemoryPartitions
from logitd.training.additive.priors import NONLINEAR_KINDS
from logitd.training.additive.selection import SelectionSettings, TermSelector
from logitd.training.additive.stage import Stage
from logitd.training.row_blocks import TermEvaluator
from logitd.training.term_selection import configure_objective

FOLD_COUNT = 5
MIN_GAIN = 2  # in log-likelihood, over the linear model
# The weights of the linear model, the curves and the pairs, in steps of 0.1. The first is the linear model alone.
BLENDS = np.array([(10 - curves - pairs, curves, pairs) for curves in range(11) for pairs in range(11 - curves)]) / 10


def has_training_gain(sample: InputBlock, linear: Stage, final: Stage) -> bool:
    """Return whether `final` fits better than its curves and pairs would by chance, as in Akaike's criterion."""
    linear_loss, final_loss = (
        compute_log_loss(stage.family, stage.compute_scores(sample), sample.targets)[0] for stage in (linear, final)
    )
    nonlinear_df = sum(
        float(item.component_dfs[np.isin(item.prior.kinds, NONLINEAR_KINDS)].sum())
        for item in final.terms
        if item.prior and item.component_dfs is not None
    )
    return (linear_loss - final_loss) / linear.dispersion > nonlinear_df


def choose_blend(
    sample: InputBlock,
    linear: Stage,
    settings: SelectionSettings,
    fold_unit: FoldUnit,
    seed: int,
    on_progress: ProgressCallback,
) -> Floats | None:
    """Return the weights of the linear model, the curves and the pairs, or None for the linear model alone.

    The selection is repeated in each fold, because on a small table it overfits more than the coefficients do.
    """
    objective = _build_ridge_objective(sample, linear, settings)
    planner = FoldPlanner(replace(objective, fold_unit=fold_unit))
    if np.sort(planner.label_unit_counts)[-2] < FOLD_COUNT and fold_unit is FoldUnit.GROUP:
        planner = FoldPlanner(objective)  # too few groups to hold out, so their rows are divided
    if np.sort(planner.label_unit_counts)[-2] < FOLD_COUNT:
        return None
    losses = np.zeros(len(BLENDS))
    folds = build_tuning_time_folds(objective) or planner.build_folds(FOLD_COUNT, seed)
    for index, fold in enumerate(folds):
        training_rows = fold.select_training_rows(sample).drop_zero_weights()
        held_out_rows = fold.select_held_out_rows(sample)
        objective = _build_ridge_objective(training_rows, linear, settings)
        fold_linear = linear.replace_coefficients(
            solve_objective(objective, warm_start=linear.coefficients).coefficients
        )
        stages = list(TermSelector(training_rows, fold_linear, settings).select_stages())
        losses += _compute_blend_losses(_list_blended_stages(stages), held_out_rows)
        on_progress((index + 1) / len(folds))
    gains = (losses[0] - losses) / linear.dispersion
    if gains.max() <= MIN_GAIN:
        return None
    # The mean under the blends' likelihood varies less between samples than the best blend does.
    mean_blend = np.average(BLENDS, axis=0, weights=np.exp(gains - gains.max()))
    return np.asarray(BLENDS[abs(BLENDS - mean_blend).sum(axis=1).argmin()])


def blend_stages(stages: Sequence[Stage], weights: Floats) -> Stage:
    """Return the weighted mean of stages. Each has the terms of the one before it, and perhaps more pairs."""
    blended_stages = _list_blended_stages(stages)
    widest = blended_stages[2 if weights[2] else 1]
    coefficients = np.zeros(widest.coefficients.shape)
    for stage, weight in zip(blended_stages, weights.tolist(), strict=True):
        if weight:
            gap_start = stage.spec.gap_columns.start
            coefficients[:, :gap_start] += weight * stage.coefficients[:, :gap_start]
            coefficients[:, widest.spec.gap_columns] += weight * stage.log_gaps
    return widest.replace_coefficients(coefficients)


def _compute_blend_losses(stages: Sequence[Stage], rows: InputBlock) -> list[float]:
    scores = np.array([stage.compute_scores(rows) for stage in stages])
    log_gaps = np.array([stage.log_gaps for stage in stages])
    losses = []
    for weights in BLENDS:
        family = stages[0].family.bind_coefficients(np.tensordot(weights, log_gaps, 1))
        losses.append(compute_log_loss(family, np.tensordot(weights, scores, 1), rows.targets)[0])
    return losses


def _list_blended_stages(stages: Sequence[Stage]) -> list[Stage]:
    return [stages[0], stages[1], stages[-1]]


def _build_ridge_objective(rows: InputBlock, linear: Stage, settings: SelectionSettings) -> Objective:
    config = configure_objective(linear.spec, l2=settings.ridge_strength, l1=0, fit_intercept=True)
    row_block = TermEvaluator.from_spec(linear.spec, None).build_row_block(rows)
    return config.build_objective(InMemoryPartitions([row_block]))
