"""Trains a model from a table, in the stages read, fit, check and validate."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from logitd.codes import ErrorCode, WarningCode
from logitd.discovery.discover import DiscoveryResult, TableMetadata, discover_schema
from logitd.errors import InvalidInputError
from logitd.model.record import Model, Training
from logitd.model.thresholds import inherit_threshold, refresh_threshold_warning
from logitd.optimizer.degeneracy import Redundancy
from logitd.optimizer.row_blocks import FoldUnit
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.solvers.options import ProgressCallback, ignore_progress, scale_progress
from logitd.options import DEFAULT_THRESHOLD, TrainOptions
from logitd.partitions import Partitions
from logitd.record import ModelWarning
from logitd.tables.table import Table
from logitd.terms.spec import ModelSpec
from logitd.training import diagnostics
from logitd.training.additive.fit import fit_final_terms
from logitd.training.binning.counts import build_scorecard
from logitd.training.binomial_counts import find_overdispersion_warnings
from logitd.training.coefficient_paths import add_coefficient_paths
from logitd.training.covariance import check_covariance_option, find_covariance_warnings
from logitd.training.distributions import compute_feature_quantiles
from logitd.training.effects import add_importances, measure_numeric_moments
from logitd.training.fit_statistics import FitStatistics, compute_fit_statistics
from logitd.training.fitting import TrainingData, TrainingProblem, build_objective_config, build_problem, fit_objective
from logitd.training.imputation import check_imputed_column_count, list_constant_fill_values
from logitd.training.inference import InferenceResult, report_separation, run_inference
from logitd.training.leakage import find_leakage_warnings
from logitd.training.level_frequencies import copy_level_frequencies, learn_level_frequencies
from logitd.training.marginal.averages import compute_marginal_effects
from logitd.training.nonlinearity import find_nonlinearity_warnings
from logitd.training.ordinal import compute_cutpoint_significance
from logitd.training.proportional_odds import find_proportional_odds_warnings
from logitd.training.requested_terms import add_requested_terms
from logitd.training.row_blocks import InputReader
from logitd.training.sentinels import find_sentinel_warnings
from logitd.training.stored_covariance import pack_sandwich_covariance
from logitd.training.term_request import resolve_term_request
from logitd.training.term_selection import check_model_size, select_terms
from logitd.training.time_drift import find_time_drift_warnings
from logitd.training.timing import StageTimer
from logitd.training.update_state import FittedRows, TrainingResult, build_update_state, compute_stored_hessian
from logitd.training.validation import validate_fit
from logitd.training.weights import resolve_weights
from logitd.training.zero_indicators import add_zero_indicators, remove_zero_indicators


@dataclass(frozen=True)
class RankCheck:
    """The redundant columns of a problem, and how they are treated."""

    redundancies: list[Redundancy]
    can_fix_columns: bool  # a penalty makes it unnecessary, and a learning rate asks for the textbook algorithm

    @property
    def exact_columns(self) -> list[int]:
        return [redundancy.column for redundancy in self.redundancies if redundancy.is_exact]

    @property
    def is_identified(self) -> bool:
        return self.can_fix_columns or not self.exact_columns


class CheckedFit(NamedTuple):
    data: TrainingData  # with the final terms
    problem: TrainingProblem
    rank_check: RankCheck
    inference: InferenceResult


def train_model(
    tables: Partitions[Table],
    metadata: TableMetadata,
    options: TrainOptions,
    on_progress: ProgressCallback = ignore_progress,
    start_time: float | None = None,
    live_model: Model | None = None,
) -> TrainingResult:
    """Return a model without an id or a name. `start_time` is when the caller began to open `tables`."""
    if options.solver == "sgd" and tables.pass_count is not None:
        detail = "solver=sgd requires the table in memory, and this one is too large. Omit solver."
        raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
    timer = StageTimer(tables, start_time)
    with timer.measure_stage("read"):
        discovery = discover_schema(tables, metadata, options)
        spec = select_terms(discovery.schema, options)
        check_imputed_column_count(spec.table_schema, options)
        check_covariance_option(spec.table_schema, options)
    if live_model and options.threshold is None and len(spec.table_schema.classes) == 2:
        options = options.model_copy(update={"threshold": inherit_threshold(live_model, spec.table_schema)})
    if discovery.time_column:
        options = options.model_copy(update={"time": discovery.time_column.name})
    on_progress(0.15)
    with timer.measure_stage("fit"):
        data, weight_warnings = resolve_weights(_read_training_data(discovery, spec, options), options)
    fit_end = 0.95 if options.validation == "none" else 0.5
    linear_end = 0.22 if options.has_penalized_curves else fit_end
    data, problem, rank_check, inference = _fit_and_infer(
        data, options, timer, scale_progress(on_progress, 0.2, linear_end)
    )
    with timer.measure_stage("fit"):
        on_final_progress = scale_progress(on_progress, linear_end, fit_end)
        final = fit_final_terms(data, problem.evaluator.imputer, inference.fit, options, on_final_progress)
    spec = final.spec
    fit = final.fit
    with timer.measure_stage("check"):
        hessian = np.zeros(0) if options.solver == "sgd" else compute_stored_hessian(fit, spec, inference.hessian)
        loss = _compute_loss(fit, options)
        fit_statistics = compute_fit_statistics(fit.objective, spec, loss, has_errors=bool(inference.estimate))
        warnings = [*discovery.warnings, *weight_warnings, *_run_diagnostics(data, rank_check, inference, options)]
        # A curve of a separating or leaking column would only fit that column's fault better.
        if {WarningCode.SEPARATION, WarningCode.LEAKAGE}.isdisjoint(warning.code for warning in warnings):
            warnings += find_nonlinearity_warnings(data.blocks, problem.evaluator.imputer, spec, fit, options)
            warnings += find_proportional_odds_warnings(data.blocks, problem.evaluator.imputer, spec, fit, options.seed)
        warnings += find_time_drift_warnings(data, problem, inference.fit, options)
        update_state = build_update_state(fit, spec, options)
        moments = measure_numeric_moments(spec, fit.objective.summary, data.blocks, problem.evaluator.imputer)
        fill_values = list_constant_fill_values(spec.table_schema, options)
        quantiles = compute_feature_quantiles(spec, data.blocks, data.row_count, fill_values)
        marginal_effects = compute_marginal_effects(
            spec, fit, data.blocks, problem.evaluator.imputer, inference.covariance
        )
        scorecard = build_scorecard(spec, data.blocks, problem.evaluator.imputer, options)
    with timer.measure_stage("validate"):
        validation = validate_fit(data, problem.config, options, inference.fit, scale_progress(on_progress, 0.5, 0.99))

    model = Model(
        created_at=datetime.now(UTC),
        table_schema=spec.table_schema.replace_fields(imputer=problem.imputer),
        terms=copy_level_frequencies(spec, fit.objective.summary.column_means).terms,
        family=spec.family,
        penalty_strengths=final.penalty_strengths,
        threshold=DEFAULT_THRESHOLD if options.threshold is None else options.threshold,
        coefficients=fit.coefficients.tolist(),
        fixed_columns=list(problem.config.fixed_columns),
        column_means=fit.objective.summary.column_means.tolist(),
        measured_moments=moments,
        effective_dfs={index: df for index, df in enumerate(final.term_dfs or []) if df is not None},
        quantiles=quantiles,
        significance=inference.significance,
        marginal_effects=marginal_effects,
        scorecard=scorecard,
        cutpoint_significance=compute_cutpoint_significance(spec.table_schema, inference),
        term_tests=dict(inference.term_tests),
        variance_inflations=dict(inference.variance_inflations),
        sandwich_covariance=pack_sandwich_covariance(inference),
        training=_describe_training(inference._replace(fit=fit), spec, options, discovery, fit_statistics, timer),
        validation=validation.metrics,
        curves=validation.curves.replace_fields(convergence=fit.solution.list_history()),
        detected_format=discovery.detected_format,
        warnings=warnings,
        update_state=update_state,
    )
    model = add_importances(model, fit.objective.summary, data.blocks, problem.evaluator.imputer)
    model = add_coefficient_paths(model, fit)
    model = refresh_threshold_warning(model)
    rows = FittedRows(discovery.tables, spec.table_schema.numeric_features, data.row_count)
    return TrainingResult(model, hessian, rows)


def _read_training_data(discovery: DiscoveryResult, spec: ModelSpec, options: TrainOptions) -> TrainingData:
    schema = spec.table_schema
    request = resolve_term_request(schema, options)
    fill_values = list_constant_fill_values(schema, options)
    reader = InputReader(spec, schema.numeric_features, fill_values, options, discovery.time_column)
    row_count = sum(counts.total() for counts in discovery.label_counts.values())
    blocks = reader.read_blocks(discovery.tables, discovery.label_counts)
    spec = learn_level_frequencies(add_zero_indicators(spec, blocks, options), blocks)
    fold_unit = FoldUnit.GROUP if schema.group_column or schema.trials_column else FoldUnit.ROW
    data = TrainingData(blocks, spec, row_count, fold_unit)
    spec = add_requested_terms(data, request, options)
    check_model_size(spec, options)
    return replace(data, spec=spec)


def _fit_and_infer(
    data: TrainingData, options: TrainOptions, timer: StageTimer, on_progress: ProgressCallback
) -> CheckedFit:
    """Fit all rows, and again without any zero indicators that cause separation."""
    with timer.measure_stage("fit"):
        problem = build_problem(data, build_objective_config(data.spec, options), options)
    with timer.measure_stage("check"):
        problem, rank_check = _fix_redundant_columns(problem, options)
    with timer.measure_stage("fit"):
        fit = fit_objective(problem.objective, options, on_progress)
    with timer.measure_stage("check"):
        inference = run_inference(fit, data.spec, options, is_identified=rank_check.is_identified)
    if inference.separating_terms and any(term.is_zero_indicator for term in data.spec.terms):
        spec = remove_zero_indicators(data.spec, inference.separating_terms)
        return _fit_and_infer(replace(data, spec=spec), options, timer, on_progress)
    return CheckedFit(data, problem, rank_check, inference)


def _fix_redundant_columns(problem: TrainingProblem, options: TrainOptions) -> tuple[TrainingProblem, RankCheck]:
    """Find redundant columns, and fix them at 0 where the fit needs that."""
    redundancies = diagnostics.find_redundant_columns(problem.objective, options)
    rank_check = RankCheck(redundancies, can_fix_columns=not (options.is_penalized or options.learning_rate))
    if rank_check.can_fix_columns:
        problem = problem.fix_columns(rank_check.exact_columns)
    return problem, rank_check


def _compute_loss(fit: FitResult, options: TrainOptions) -> float:
    parameters = fit.solution.parameters
    # The value of a Firth solution includes Firth's term.
    value = fit.objective.compute_value(parameters) if options.firth else fit.solution.value
    return value - fit.objective.compute_penalty(parameters)


def _run_diagnostics(
    data: TrainingData, rank_check: RankCheck, inference: InferenceResult, options: TrainOptions
) -> list[ModelWarning]:
    spec = data.spec
    summary = inference.fit.objective.summary
    fill_values = list_constant_fill_values(spec.table_schema, options)
    has_model_errors = inference.estimate and inference.estimate.kind == "model"
    return [
        *diagnostics.find_imputed_zero_warnings(spec.table_schema),
        *find_sentinel_warnings(spec.table_schema, data.blocks, summary.label_counts, fill_values),
        *diagnostics.find_collinearity_warnings(spec, rank_check.redundancies, is_fixed=rank_check.can_fix_columns),
        *diagnostics.find_rare_class_warnings(spec, summary),
        *find_leakage_warnings(spec.table_schema, data.blocks, summary.label_counts),
        *([report_separation(inference.separating_terms, spec, options)] if inference.separating_terms else []),
        *diagnostics.find_convergence_warnings(inference.fit.solution),
        *(find_covariance_warnings(inference.estimate, spec.table_schema, options) if inference.estimate else []),
        *(find_overdispersion_warnings(inference.fit, spec.table_schema) if has_model_errors else []),
    ]


def _describe_training(
    inference: InferenceResult,
    spec: ModelSpec,
    options: TrainOptions,
    discovery: DiscoveryResult,
    fit_statistics: FitStatistics,
    timer: StageTimer,
) -> Training:
    objective = inference.fit.objective
    solution = inference.fit.solution
    return Training(
        rows=discovery.input_row_count,
        dropped_rows=discovery.rows_read - discovery.input_row_count,
        solver=options.solver,
        l2=objective.l2,
        l1=options.l1,
        firth=options.firth,
        fit_intercept=options.fit_intercept,
        missing=options.missing,
        weight_type=spec.table_schema.weight_type if spec.table_schema.weight_column else None,
        converged=solution.is_converged and not inference.separating_terms,
        iterations=solution.iteration_count,
        **fit_statistics._asdict(),
        covariance=inference.estimate.kind if inference.estimate else None,
        cluster_count=inference.estimate.cluster_count if inference.estimate else None,
        intervals=inference.interval_method,
        passes=timer.pass_counts or None,
        seconds=timer.seconds,
    )
