"""Metrics from rows that the fit, its imputer and its choice of penalty did not see."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.model.metrics import CalibrationBin, ThresholdTable
from logitd.model.record import Curves, Validation
from logitd.optimizer.config import ObjectiveConfig
from logitd.optimizer.folds import Fold, FoldPlanner, build_time_fold
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import BlockLoss, Objective
from logitd.optimizer.row_blocks import FoldUnit
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.optimizer.solvers.options import ProgressCallback, ignore_progress, scale_progress
from logitd.options import DEFAULT_THRESHOLD, TrainOptions
from logitd.partitions import merge_results
from logitd.scoring.column_scorer import predict_labels
from logitd.scoring.decision_metrics import compute_decision_metrics
from logitd.stats.calibration import compute_calibration_bins
from logitd.stats.metrics import MAX_EXACT_POINTS, MetricAccumulator, Sampling, accumulate_metrics, align_folds
from logitd.stats.thresholds import count_flagged_weights
from logitd.terms.spec import ModelSpec
from logitd.training.additive.fit import fit_final_terms
from logitd.training.diagnostics import find_redundant_columns
from logitd.training.fitting import TrainingData, build_problem, fit_objective
from logitd.training.row_blocks import TermEvaluator
from logitd.training.weights import MIN_AMBIGUOUS_MEAN_WEIGHT, MIN_UNSPLIT_COUNT_ROWS

DEFAULT_FOLD_COUNT = 5
MIN_ROWS = 10
# Above either size, one held-out fifth is enough.
MIN_HOLDOUT_ROWS = 200_000
MIN_BINNED_HOLDOUT_ROWS = 80_000  # each fold learns its bins again, which costs as much as the first fit
MIN_HOLDOUT_CELLS = 20_000_000
MIN_HOLDOUT_CLASS_ROWS = 500
MAX_PLOTTED_CLASSES = 10
MAX_CONFUSION_CLASSES = 100  # every list of models includes the matrix
MIN_RANKED_FOLD_ROWS = 20  # the trials of one input row tie, which pulls the AUC of a smaller fold toward 0.5


class ValidationResult(NamedTuple):
    metrics: Validation | None
    curves: Curves


@dataclass(frozen=True)
class FoldScorer:
    """Scores a fold's held-out rows with the fit to its training rows."""

    fold: Fold
    evaluator: TermEvaluator
    loss: BlockLoss
    threshold: float
    is_exact: bool
    has_sampling_weights: bool
    has_groups: bool

    def accumulate_block(self, block: InputBlock) -> MetricAccumulator:
        held_out = self.evaluator.build_row_block(self.fold.select_held_out_rows(block))
        family = self.loss.family
        probabilities = family.compute_probabilities(self.loss.compute_scores(held_out))
        predicted_classes = predict_labels(probabilities, family.positive_class_index, self.threshold)
        true_classes = family.decode_labels(held_out.labels)
        groups = held_out.groups if self.has_groups else None
        sampling = Sampling.from_rows(
            held_out.sample_weights, held_out.trial_counts, groups, has_sampling_weights=self.has_sampling_weights
        )
        accumulator = accumulate_metrics(
            probabilities,
            predicted_classes,
            true_classes,
            held_out.sample_weights,
            family.positive_class_index,
            sampling,
            max_points=MAX_EXACT_POINTS if self.is_exact or self.has_groups else 0,
        )
        return accumulator._replace(row_count=int(held_out.input_row_mask.sum()))


def validate_fit(
    data: TrainingData,
    config: ObjectiveConfig,
    options: TrainOptions,
    full_fit: FitResult,
    on_progress: ProgressCallback,
) -> ValidationResult:
    if options.time is None:
        folds = plan_folds(full_fit.objective, options)
    else:
        folds = _plan_time_folds(full_fit.objective, data.spec, options)
    if not folds:
        return ValidationResult(None, Curves())
    # A warm start from the full fit leaks nothing only if each fold converges to a unique optimum.
    warm_start = full_fit.coefficients if config.l2 and options.tolerance is None else None
    threshold = DEFAULT_THRESHOLD if options.threshold is None else options.threshold
    is_exact = data.row_count * config.family.score_count <= MAX_EXACT_POINTS / 4
    schema = data.spec.table_schema
    has_sampling_weights = schema.weight_type == "sampling"
    has_groups = bool(schema.group_column) and len(schema.classes) == 2  # only the AUC's interval needs them
    accumulators = []
    for index, fold in enumerate(folds):
        fold_data = data.select_training_rows(fold)
        problem = build_problem(fold_data, config, options, full_fit.objective.blocks.map(fold.select_training_rows))
        if options.firth:  # Firth's term is undefined if the fold has lost a level, or has too few rows
            redundancies = find_redundant_columns(problem.objective, options)
            problem = problem.fix_columns([redundancy.column for redundancy in redundancies if redundancy.is_exact])
        on_fold_progress = scale_progress(on_progress, index / len(folds), (index + 1) / len(folds))
        on_linear_progress = ignore_progress if options.has_penalized_curves else on_fold_progress
        objective = replace(problem.objective, shared_hessian=full_fit.objective.shared_hessian)
        linear_fit = fit_objective(objective, options, on_linear_progress, warm_start)
        spec, fit, *_ = fit_final_terms(fold_data, problem.evaluator.imputer, linear_fit, options, on_fold_progress)
        loss = fit.objective.bind_parameters(fit.solution.parameters)
        evaluator = TermEvaluator.from_spec(spec, problem.evaluator.imputer)
        scorer = FoldScorer(fold, evaluator, loss, threshold, is_exact, has_sampling_weights, has_groups)
        accumulator = data.blocks.map_reduce(scorer.accumulate_block)
        if data.fold_unit is FoldUnit.COUNT:  # a row can be in several folds, so its observations are counted instead
            accumulator = accumulator._replace(row_count=round(accumulator.confusion_matrix.sum()))
        accumulators.append(accumulator)
    if options.time is not None:
        return summarize_validation(accumulators, "out-of-time", data.spec, threshold, time=options.time)
    method = f"{len(folds)}-fold" if len(folds) > 1 else "holdout"
    return summarize_validation(
        accumulators, method, data.spec, threshold, schema.group_column, has_intercept=options.fit_intercept
    )


def _plan_time_folds(objective: Objective, spec: ModelSpec, options: TrainOptions) -> list[Fold]:
    """Return the holdout of the latest rows, or no fold. Raise if the earlier rows lack a class."""
    if options.validation == "none" or objective.summary.row_count < MIN_ROWS:
        return []
    fold = build_time_fold(objective)
    if fold is None:
        return []
    late_classes = spec.family.decode_labels(np.flatnonzero(fold.count_training_labels(objective) == 0))
    if late_classes.size:
        class_names = format_value_list(spec.table_schema.class_names[index] for index in late_classes)
        raise InvalidInputError(
            ErrorCode.CONFLICTING_OPTIONS,
            f"The class {class_names} occurs only in the latest rows by time={quote_value(options.time)}, so a fit "
            "to the earlier rows cannot predict it. Omit time, or set validation=none.",
        )
    return [fold]


def plan_folds(objective: Objective, options: TrainOptions) -> list[Fold]:
    """Return the folds to evaluate: none, one holdout, or all."""
    if options.validation == "none":
        return []
    planner = FoldPlanner(objective)
    second_largest_class, largest_class = np.sort(planner.label_unit_counts)[-2:].tolist()
    if second_largest_class < 2:
        return []
    if options.validation != "auto":
        max_fold_count = planner.unit_count if objective.fold_unit is FoldUnit.GROUP else largest_class
        return planner.build_folds(min(options.validation, max_fold_count), options.seed)

    row_count = objective.summary.row_count
    has_unsplit_counts = objective.fold_unit is FoldUnit.ROW and objective.mean_weight >= MIN_AMBIGUOUS_MEAN_WEIGHT
    if max(row_count, planner.unit_count) < (MIN_UNSPLIT_COUNT_ROWS if has_unsplit_counts else MIN_ROWS):
        return []
    folds = planner.build_folds(min(DEFAULT_FOLD_COUNT, second_largest_class), options.seed)
    has_many_cells = row_count * objective.design.sparse_start > MIN_HOLDOUT_CELLS and row_count > 10_000
    min_rows = MIN_BINNED_HOLDOUT_ROWS if options.terms == "binned" else MIN_HOLDOUT_ROWS
    is_large = row_count > min_rows or has_many_cells
    return folds[:1] if is_large and second_largest_class >= MIN_HOLDOUT_CLASS_ROWS else folds


def summarize_validation(
    accumulators: list[MetricAccumulator],
    method: str,
    spec: ModelSpec,
    threshold: float,
    group: str | None = None,
    time: str | None = None,
    *,
    has_intercept: bool = True,
) -> ValidationResult:
    total: MetricAccumulator = reduce(merge_results, accumulators)
    total = total._replace(row_count=min(total.row_count, limits.MAX_COUNT))  # frequency weights can exceed it
    # Pooled, the folds' slightly different intercepts would rank a small table's rows backward.
    fold_aucs = [auc for auc in (accumulator.auc for accumulator in accumulators) if auc is not None]
    has_tied_folds = spec.table_schema.trials_column and total.row_count < MIN_RANKED_FOLD_ROWS * len(accumulators)
    auc = float(np.mean(fold_aucs)) if fold_aucs and not has_tied_folds else total.auc
    if len(accumulators) > 1 and has_intercept:
        plotted_distributions = (item.score_distributions[:MAX_PLOTTED_CLASSES] for item in accumulators)
        total = total._replace(score_distributions=tuple(map(align_folds, zip(*plotted_distributions, strict=True))))
    class_count = len(spec.table_schema.classes)
    metrics = Validation(
        method=method,
        group=group,
        time=time,
        auc=auc,
        confusion_matrix=total.confusion_matrix.tolist() if class_count <= MAX_CONFUSION_CLASSES else None,
        **total.compute_metrics(),
        **dict(compute_decision_metrics(total, auc)),
    )
    curves = _build_curves(total, spec)
    if class_count == 2:
        curves = curves.replace_fields(thresholds=_build_threshold_table(accumulators, threshold))
    return ValidationResult(metrics, curves)


def _build_curves(total: MetricAccumulator, spec: ModelSpec) -> Curves:
    class_names = [spec.table_schema.class_names[index] for index in spec.family.scored_class_indices]
    plotted_classes = zip(class_names[:MAX_PLOTTED_CLASSES], total.score_distributions, strict=False)
    scores_by_class = {name: distribution.ranked for name, distribution in plotted_classes}
    bins_by_class = {name: compute_calibration_bins(scores) for name, scores in scores_by_class.items()}
    ranked_classes = [(name, scores) for name, scores in scores_by_class.items() if scores.has_both_classes]
    return Curves(
        roc={name: scores.sample_roc_curve() for name, scores in ranked_classes},
        precision_recall={name: scores.sample_precision_recall_curve() for name, scores in ranked_classes},
        calibration={name: [(item.predicted, item.observed) for item in bins] for name, bins in bins_by_class.items()},
        calibration_bins={
            name: [CalibrationBin(**item._asdict()) for item in bins] for name, bins in bins_by_class.items()
        },
    )


def _build_threshold_table(accumulators: list[MetricAccumulator], threshold: float) -> ThresholdTable:
    """The folds are not aligned, because a threshold applies to the probabilities as they were predicted."""
    folds = [accumulator.score_distributions[0].ranked for accumulator in accumulators]
    columns = count_flagged_weights(folds, threshold)
    positive_weight, negative_weight = np.sum([fold.cumulative_weights[:, -1] for fold in folds], axis=0).tolist()
    return ThresholdTable(
        positive_weight=positive_weight,
        negative_weight=negative_weight,
        **{name: column.tolist() for name, column in columns._asdict().items()},
    )
