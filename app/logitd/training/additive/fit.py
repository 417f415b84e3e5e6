"""Extends a linear fit with penalized curves and pairs, or replaces its terms by bins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from logitd.glm.penalties import QuadraticPenalty, RidgePenalty
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import FoldUnit
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.solvers.options import ProgressCallback, scale_progress
from logitd.options import TrainOptions
from logitd.partitions import InMemoryPartitions
from logitd.schema.imputation import Imputer
from logitd.terms.spec import ModelSpec, list_penalty_strengths
from logitd.training.additive import guard
from logitd.training.additive.evidence import EvidenceFit
from logitd.training.additive.sample import SelectionSample, draw_selection_sample, estimate_dispersion
from logitd.training.additive.selection import PAIR_ROUNDS, SelectionSettings, TermSelector
from logitd.training.additive.stage import Stage
from logitd.training.binning.selection import select_binned_stage
from logitd.training.fitting import TrainingData
from logitd.training.monotone import enforce_monotone_terms
from logitd.training.row_blocks import TermEvaluator
from logitd.training.term_request import resolve_term_request
from logitd.training.term_selection import configure_objective

MAX_SAMPLE_ROWS = 40_000
MAX_SAMPLE_CELLS = 8_000_000
MIN_SAMPLE_ROWS = 2000
MIN_UNGUARDED_EVENTS = 1000  # rows outside the largest class
FULL_TABLE_ITERATIONS = 2
FULL_TABLE_TOLERANCE = 1e-6


class FinalFit(NamedTuple):
    spec: ModelSpec
    fit: FitResult
    penalty_strengths: list[float]  # of each term
    term_dfs: list[float | None] | None = None  # effective degrees of freedom, where they were estimated


def fit_final_terms(
    data: TrainingData,
    imputer: Imputer | None,
    linear_fit: FitResult,
    options: TrainOptions,
    on_progress: ProgressCallback,
) -> FinalFit:
    """Return `linear_fit` with the penalized curves, pairs, bins and monotone constraints that `options` ask for."""
    final = FinalFit(data.spec, linear_fit, list_penalty_strengths(data.spec.terms, linear_fit.objective.l2))
    if options.has_penalized_curves or (options.monotone and options.interactions):
        final = _fit_additive_model(data, imputer, linear_fit, options, on_progress) or final
    return final._replace(fit=enforce_monotone_terms(final.fit, final.spec)) if options.monotone else final


def _fit_additive_model(
    data: TrainingData,
    imputer: Imputer | None,
    linear_fit: FitResult,
    options: TrainOptions,
    on_progress: ProgressCallback,
) -> FinalFit | None:
    """Return None if the linear model is as good."""
    schema = data.spec.table_schema
    summary = linear_fit.objective.summary
    max_rows = min(max(MAX_SAMPLE_CELLS // len(schema.features), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    sample = draw_selection_sample(data.blocks, data.spec.family, summary.label_counts, imputer, max_rows, options.seed)
    intercept_shifts = sample.intercept_shifts
    linear = Stage.from_coefficients(data.spec, linear_fit.coefficients).shift_intercepts(intercept_shifts)
    linear = replace(linear, dispersion=estimate_dispersion(sample.rows, linear, data.fold_unit, is_for_features=True))
    settings = SelectionSettings(
        request=resolve_term_request(schema, options),
        searches_pairs=options.terms == "auto",
        ridge_strength=linear_fit.objective.l2,
        learns_all_penalties=options.terms != "linear" and options.l2 == "auto",
        row_count=summary.total_weight / linear.dispersion,
    )
    stage: Stage | None
    if options.terms == "binned":
        stage = select_binned_stage(sample, linear, settings.ridge_strength, options)
    else:
        on_selection_progress = scale_progress(on_progress, 0, 0.7)
        stage = _select_stage(sample, linear, settings, data.fold_unit, options.seed, on_selection_progress)
    if stage is None:
        return None
    stage = stage.shift_intercepts(-intercept_shifts)
    loss = stage.build_loss(data.blocks, data.row_count, imputer)
    if not sample.is_complete:
        sample_block = TermEvaluator.from_spec(stage.spec, None).build_row_block(sample.reweight_rows())
        hessian_source = replace(loss, blocks=InMemoryPartitions([sample_block]), samples={})
        stage = EvidenceFit(stage, loss, hessian_source).run(FULL_TABLE_ITERATIONS, [0], FULL_TABLE_TOLERANCE)
    on_progress(1)
    return _build_final_fit(stage, loss, settings.ridge_strength)


def _select_stage(
    sample: SelectionSample,
    linear: Stage,
    settings: SelectionSettings,
    fold_unit: FoldUnit,
    seed: int,
    on_progress: ProgressCallback,
) -> Stage | None:
    rows = sample.rows
    label_weights = np.bincount(rows.labels, rows.sample_weights)
    event_count = (label_weights.sum() - label_weights.max()) / linear.dispersion
    has_named_terms = bool(settings.request.splines or settings.request.surfaces)
    blend = None
    has_dependent_rows = fold_unit is FoldUnit.GROUP or rows.times is not None
    if not has_named_terms and (event_count < MIN_UNGUARDED_EVENTS or has_dependent_rows):
        blend = guard.choose_blend(rows, linear, settings, fold_unit, seed, scale_progress(on_progress, 0, 0.8))
        if blend is None:
            return None
        on_progress = scale_progress(on_progress, 0.8, 1)
    stages = []
    for stage in TermSelector(rows, linear, settings).select_stages():
        stages.append(stage)
        on_progress(len(stages) / (2 + PAIR_ROUNDS))
    if blend is not None:
        return guard.blend_stages(stages, blend)
    return stages[-1] if has_named_terms or guard.has_training_gain(rows, linear, stages[-1]) else None


def _build_final_fit(stage: Stage, loss: Objective, ridge_strength: float) -> FinalFit:
    """Express the stage as the optimum of an objective over all coefficients, which constraints and updates need."""
    assert stage.solution
    spec = stage.spec
    priors = {index: item.prior for index, item in enumerate(stage.terms) if item.prior}
    precisions = {index: prior.compute_precision() for index, prior in priors.items()}
    ridge_factors = loss.penalty_factors * spec.repeat_by_column([not item.prior for item in stage.terms])
    penalties = (RidgePenalty(ridge_strength, ridge_factors), stage.build_penalty(precisions))
    config = configure_objective(spec, l2=ridge_strength, l1=0, fit_intercept=True)
    objective = replace(loss, parameter_map=config.build_parameter_map(spec.column_count), penalties=penalties)
    anchor = loss.design.scale_coefficients(stage.coefficients)
    parameters = objective.parameter_map.extract_parameters(anchor)
    value, gradient = objective.compute_value_and_gradient(parameters)
    # A blend, and a term that was not refitted, are not at the optimum until a linear term cancels their gradient.
    slopes = -objective.parameter_map.expand_parameters(gradient).ravel()
    objective = objective.add_penalty(QuadraticPenalty(anchor.ravel(), slopes, csr_array((anchor.size, anchor.size))))
    penalty_strengths = list_penalty_strengths(spec.terms, ridge_strength)
    for term_index, prior in priors.items():
        penalty_strengths[term_index] = stage.dispersion / float(prior.variances.sum())
    term_dfs = [None if item.component_dfs is None else float(item.component_dfs.sum()) for item in stage.terms]
    solution = replace(stage.solution, parameters=parameters, value=value)
    return FinalFit(spec, FitResult(objective, solution), penalty_strengths, term_dfs)
