"""Online learning: a new model from an existing one and new rows alone. The earlier rows act as a quadratic prior."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from logitd.arrays import Floats
from logitd.codes import ErrorCode, WarningCode
from logitd.discovery.categories import add_new_levels
from logitd.discovery.column_statistics import (
    ColumnStatistics,
    compute_column_statistics,
    drop_incomplete_rows,
    set_feature_range,
)
from logitd.encoders.labels import check_row_count
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.model.record import Model, UpdateState
from logitd.model.thresholds import refresh_threshold_warning
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import Objective
from logitd.optimizer.row_blocks import RowBlock
from logitd.optimizer.solvers.dispatch import FitResult, solve_objective
from logitd.optimizer.solvers.options import ProgressCallback, SolverOptions, ignore_progress
from logitd.optimizer.solvers.sgd import minimize_sgd
from logitd.optimizer.summary import Summary, summarize_blocks
from logitd.options import UpdateOptions
from logitd.partitions import Partitions
from logitd.record import ModelWarning
from logitd.schema.features import CategoricalFeature, NumericFeature
from logitd.scoring.evaluation import LabeledRows, evaluate_partition
from logitd.scoring.json_output import ScoringCounts
from logitd.scoring.scorer import Scorer
from logitd.tables.cells import normalize_column_name
from logitd.tables.detected_format import find_encoding_warnings
from logitd.tables.numeric_range import NumericRange
from logitd.tables.table import Table
from logitd.terms.bases import LevelBasis
from logitd.terms.spec import ModelSpec
from logitd.training import diagnostics
from logitd.training.binning.counts import add_bin_counts
from logitd.training.coefficient_paths import add_coefficient_paths
from logitd.training.distributions import compute_feature_quantiles, merge_feature_quantiles
from logitd.training.effects import add_importances, measure_numeric_moments
from logitd.training.leakage import find_leakage_warnings
from logitd.training.level_frequencies import copy_level_frequencies
from logitd.training.marginal.averages import compute_marginal_effects
from logitd.training.monotone import enforce_monotone_terms
from logitd.training.row_blocks import InputReader, TermEvaluator
from logitd.training.sentinels import find_sentinel_warnings
from logitd.training.term_selection import check_coefficient_count, configure_objective
from logitd.training.timing import StageTimer
from logitd.training.update_state import (
    FittedRows,
    TrainingResult,
    build_prior,
    compute_stored_gradient,
    compute_stored_hessian,
)
from logitd.training.validation import summarize_validation

SGD_GAIN = 12  # about the inverse of a row's curvature along a standardized column
MIN_ROWS_FOR_ABSENT_COLUMN = 10  # fewer rows may all lack a value by chance
RECOMPUTED_WARNINGS = (
    WarningCode.NOT_PROMOTED,
    WarningCode.NOT_CONVERGED,
    WarningCode.ZERO_OUT_OF_RANGE,
    WarningCode.RARE_CLASS,
    WarningCode.UNADJUSTED_ERRORS,
    WarningCode.FEW_CLUSTERS,
)


def update_model(
    base: TrainingResult,
    tables: Partitions[Table],
    detected_format: dict[str, Any],
    options: UpdateOptions,
    on_progress: ProgressCallback = ignore_progress,
    start_time: float | None = None,
    checked_columns: Collection[str] = (),
) -> TrainingResult:
    """Return a model without an id or a name. `start_time` is when the caller began to open `tables`.

    `checked_columns` may be empty, because the caller withholds such an update.
    """
    parent = base.model
    is_sgd = parent.training.solver == "sgd"
    if is_sgd and tables.pass_count is not None:
        detail = "A model trained with solver=sgd requires its new rows in memory. Send them in smaller batches."
        raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
    scorer = Scorer(parent)
    timer = StageTimer(tables, start_time)
    with timer.measure_stage("read"):
        new_rows = LabeledRows(scorer, tables, detected_format, options)
        tables, statistics = _select_usable_rows(parent, new_rows)
    with timer.measure_stage("validate"):
        evaluate = partial(evaluate_partition, scorer, new_rows.numeric_features, options, parent.threshold)
        accumulator, counts, _ = tables.map_reduce(evaluate)
        _check_absent_columns(parent, counts, checked_columns)
        validation = summarize_validation([accumulator], "progressive", parent.spec, parent.threshold)
    with timer.measure_stage("fit"):
        spec = _extend_spec(parent.spec, statistics)
        fill_values = [None] * len(new_rows.numeric_features)
        reader = InputReader(spec, new_rows.numeric_features, fill_values, options)
        evaluator = TermEvaluator.from_spec(spec, spec.table_schema.imputer)
        input_blocks = reader.read_blocks(tables, statistics.label_counts)
        fit = _fit_new_rows(base, spec, input_blocks.map(evaluator.build_row_block), on_progress)
        summary = fit.objective.summary
        new_quantiles = compute_feature_quantiles(spec, input_blocks, summary.row_count, fill_values)
        marginal_effects = compute_marginal_effects(spec, fit, input_blocks, evaluator.imputer)

    column_means = _merge_column_means(parent, spec, summary)
    training = parent.training.replace_fields(
        rows=parent.training.rows + statistics.input_row_count,
        dropped_rows=parent.training.dropped_rows + new_rows.rows_read - statistics.input_row_count,
        converged=parent.training.converged if is_sgd else fit.solution.is_converged,
        iterations=fit.solution.iteration_count,
        log_likelihood=None,
        null_log_likelihood=None,
        aic=None,
        bic=None,
        pseudo_r2=None,
        covariance=None,
        cluster_count=None,
        intervals=None,
        passes=timer.pass_counts or None,
        seconds=timer.seconds,
    )
    update_state = parent.update_state.replace_fields(
        total_weight=parent.update_state.total_weight + summary.total_weight,
        gradient=compute_stored_gradient(fit, spec),
        pass_count=parent.update_state.pass_count + is_sgd,
        earlier_auc=parent.validated_auc,
    )
    model = Model(
        parent=parent.id,
        created_at=datetime.now(UTC),
        table_schema=spec.table_schema,
        terms=copy_level_frequencies(spec, column_means).terms,
        family=spec.family,
        penalty_strengths=parent.penalty_strengths,
        threshold=parent.threshold,
        coefficients=fit.coefficients.tolist(),
        fixed_columns=spec.map_columns(parent.spec)[parent.fixed_columns].tolist(),
        column_means=column_means.tolist(),
        measured_moments=measure_numeric_moments(spec, summary, input_blocks, evaluator.imputer, parent),
        effective_dfs=parent.effective_dfs,
        quantiles=merge_feature_quantiles(parent, new_quantiles, summary.total_weight),
        marginal_effects=marginal_effects,
        scorecard=add_bin_counts(parent.scorecard, spec, input_blocks, evaluator.imputer),
        training=training,
        validation=validation.metrics,
        curves=validation.curves.replace_fields(convergence=fit.solution.list_history()),
        detected_format=new_rows.detected_format,
        inherited_encoding=parent.training_encoding,
        warnings=_update_warnings(parent, spec, fit, input_blocks) + find_encoding_warnings(new_rows.detected_format),
        update_state=update_state,
    )
    model = add_importances(model, summary, input_blocks, evaluator.imputer, parent)
    model = add_coefficient_paths(model, fit)
    model = refresh_threshold_warning(model)
    rows = FittedRows(tables, new_rows.numeric_features, summary.row_count)
    return TrainingResult(model, np.zeros(0) if is_sgd else compute_stored_hessian(fit, spec), rows)


def _select_usable_rows(parent: Model, new_rows: LabeledRows) -> tuple[Partitions[Table], ColumnStatistics]:
    schema = parent.table_schema
    numeric_features = new_rows.numeric_features
    categorical_names = [feature.name for feature in schema.categorical_features]
    tables = new_rows.tables
    if schema.weight_column:
        tables = tables.map(partial(_require_weight_column, schema.weight_column))
    if schema.imputer.strategy == "drop":
        tables = tables.map(lambda table: drop_incomplete_rows(table, numeric_features, categorical_names))
    target = schema.target
    statistics = tables.map_reduce(
        lambda table: compute_column_statistics(table, target, numeric_features, categorical_names)
    )
    check_row_count(new_rows.rows_read, sum(map(Counter.total, statistics.label_counts.values())), target)
    return tables, statistics


def _require_weight_column(weight_column: str, table: Table) -> Table:
    if len(table) and not table.has_column(weight_column):
        raise InvalidInputError(
            ErrorCode.ABSENT_COLUMN,
            f"The model was trained with the weight column {quote_value(weight_column)}, which the new rows lack. "
            "Send it, on the same scale as in training.",
        )
    return table


def _check_absent_columns(parent: Model, counts: ScoringCounts, checked_columns: Collection[str]) -> None:
    """A renamed or lost column would teach the model that its fill value is the usual value."""
    checked_keys = set(map(normalize_column_name, checked_columns))
    absent_names = [
        feature.name
        for feature in parent.table_schema.features
        if 2 * feature.missing_count < parent.training.rows
        and counts.imputed_counts.get(feature.name) == counts.row_count
        and normalize_column_name(feature.name) not in checked_keys
    ]
    if absent_names and counts.row_count >= MIN_ROWS_FOR_ABSENT_COLUMN:
        raise InvalidInputError(
            ErrorCode.ABSENT_COLUMN,
            f"None of the new rows has a value for {format_value_list(absent_names)}, which most earlier rows had. "
            "Send that column under this name, or train a new model without it.",
        )


def _extend_spec(spec: ModelSpec, statistics: ColumnStatistics) -> ModelSpec:
    """Return the specification with the new rows' levels, ranges and missing-value counts."""
    level_codes = {codes.column: codes for codes in spec.table_schema.level_codes}
    features: list[NumericFeature | CategoricalFeature] = []
    for feature in spec.table_schema.features:
        if isinstance(feature, CategoricalFeature):
            features.append(add_new_levels(feature, level_codes[feature.name], statistics.level_counts[feature.name]))
        else:
            previous_range = NumericRange(feature.missing_count, feature.low, feature.high)
            features.append(set_feature_range(feature, previous_range + statistics.numeric_ranges[feature.name]))
    extended_spec = spec.replace_schema(spec.table_schema.replace_fields(features=features))
    check_coefficient_count(extended_spec)
    return extended_spec


def _fit_new_rows(
    base: TrainingResult, spec: ModelSpec, blocks: Partitions[RowBlock], on_progress: ProgressCallback
) -> FitResult:
    parent = base.model
    training = parent.training
    state = parent.update_state
    previous_columns = spec.map_columns(parent.spec)
    config = configure_objective(spec, l2=training.l2, l1=training.l1, fit_intercept=training.fit_intercept)
    config = replace(config, fixed_columns=previous_columns[parent.fixed_columns].tolist())
    summary = summarize_blocks(blocks, spec.family.class_count)
    scaling = map(np.array, (state.center, state.scale, state.penalty_factors))
    objective = config.build_scaled_objective(blocks, summary, *scaling)
    start = _extend_coefficients(parent, spec)
    anchor = objective.design.scale_coefficients(start)
    if training.solver == "sgd":
        return _run_sgd_pass(objective, anchor, state, on_progress)
    new_column_strengths = spec.repeat_by_column(parent.penalty_strengths)
    if not (training.l2 or training.l1):
        # An unpenalized new level could be separated. Its product with a number is in that number's unit.
        typical_values = summary.sparse_sums / np.maximum(summary.sparse_weights, 1e-300)
        new_column_strengths = np.r_[np.ones(objective.design.sparse_start), np.maximum(typical_values**2, 1)]
    prior = build_prior(base, anchor, previous_columns, new_column_strengths)
    objective = objective.replace_l2(0).add_penalty(prior)  # the prior includes the ridge
    fit = solve_objective(objective, options=SolverOptions(on_progress=on_progress), warm_start=start)
    return enforce_monotone_terms(fit, spec) if spec.has_monotone_terms else fit


def _run_sgd_pass(objective: Objective, anchor: Floats, state: UpdateState, on_progress: ProgressCallback) -> FitResult:
    new_weight = objective.summary.total_weight
    objective = objective.replace_l2(objective.l2 * new_weight / (state.total_weight + new_weight))
    options = SolverOptions(
        max_iter=1,
        tolerance=0,
        learning_rate=state.learning_rate,
        schedule=state.schedule,
        shuffle=state.shuffle,
        seed=state.seed,
        on_progress=on_progress,
    )
    parameters = objective.parameter_map.extract_parameters(anchor)
    step_size = _choose_sgd_step_size(state, objective)
    return FitResult(objective, minimize_sgd(objective, parameters, options, state.pass_count, step_size))


def _choose_sgd_step_size(state: UpdateState, objective: Objective) -> float | None:
    """Many passes over the same rows end with a step too small to learn from one pass over new rows."""
    if state.step is None or state.learning_rate or state.schedule == "constant":
        return state.step
    # This step gives a new row about the influence of an earlier one.
    balanced_step = SGD_GAIN / (state.total_weight + objective.summary.total_weight / 2)
    max_stable_step = 1 / (objective.mean_weight * (2 * objective.design.entry_count + objective.l2))
    return max(state.step, min(balanced_step, max_stable_step))


def _extend_coefficients(parent: Model, spec: ModelSpec) -> Floats:
    """Return the parent's coefficients in the columns of `spec`. A new level starts as an unseen level scored."""
    previous = np.array(parent.coefficients)
    is_penalized = parent.training.l2 or parent.training.l1
    parts = []
    for term, previous_slice, extended_term in zip(parent.terms, parent.spec.term_slices, spec.terms, strict=True):
        tensor = previous[:, previous_slice].reshape(len(previous), *term.shape)
        for axis, (basis, width) in enumerate(zip(term.bases, extended_term.shape, strict=True), start=1):
            if isinstance(basis, LevelBasis) and width > basis.width:
                unseen = np.expand_dims(basis.get_unseen_level_effect(np.moveaxis(tensor, axis, -1)), axis)
                if is_penalized and basis.unseen_column is None:  # the average of penalized levels counts as 0
                    unseen = np.zeros(unseen.shape)
                tensor = np.concatenate([tensor, unseen.repeat(width - basis.width, axis)], axis)
        parts.append(tensor.reshape(len(previous), -1))
    return np.hstack([*parts, previous[:, parent.spec.gap_columns]])


def _merge_column_means(parent: Model, spec: ModelSpec, summary: Summary) -> Floats:
    previous_weight = parent.update_state.total_weight
    total_weight = previous_weight + summary.total_weight
    means = summary.column_means * summary.total_weight / total_weight
    means[spec.map_columns(parent.spec)] += np.array(parent.column_means) * previous_weight / total_weight
    return means


def _find_new_sentinel_warnings(
    parent: Model, spec: ModelSpec, blocks: Partitions[InputBlock], summary: Summary
) -> list[ModelWarning]:
    """A narrow batch has gaps by chance, so only a column whose range it extends counts."""
    features = spec.table_schema.numeric_features
    extended_names = {
        feature.name
        for feature, previous in zip(features, parent.table_schema.numeric_features, strict=True)
        if (feature.low, feature.high) != (previous.low, previous.high)
    }
    extended_names -= {warning.column for warning in parent.warnings if warning.code == WarningCode.POSSIBLE_SENTINEL}
    if not extended_names:
        return []
    warnings = find_sentinel_warnings(spec.table_schema, blocks, summary.label_counts, [None] * len(features))
    return [warning for warning in warnings if warning.column in extended_names]


def _update_warnings(
    parent: Model, spec: ModelSpec, fit: FitResult, blocks: Partitions[InputBlock]
) -> list[ModelWarning]:
    warnings = [warning for warning in parent.warnings if warning.code not in RECOMPUTED_WARNINGS]
    leaking_columns = {warning.column for warning in warnings if warning.code == WarningCode.LEAKAGE}
    leakage_warnings = find_leakage_warnings(spec.table_schema, blocks, fit.objective.summary.label_counts)
    warnings += [warning for warning in leakage_warnings if warning.column not in leaking_columns]
    warnings += _find_new_sentinel_warnings(parent, spec, blocks, fit.objective.summary)
    warnings += diagnostics.find_imputed_zero_warnings(spec.table_schema)
    if parent.training.solver == "sgd":  # one pass has no convergence of its own
        warnings += [warning for warning in parent.warnings if warning.code == WarningCode.NOT_CONVERGED]
    else:
        warnings += diagnostics.find_convergence_warnings(fit.solution)
    return warnings
