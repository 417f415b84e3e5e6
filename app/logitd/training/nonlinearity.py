"""Finds the curves and interactions that a linear fit clearly lacks, by score tests on a small sample."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.codes import WarningCode
from logitd.errors import format_value_list
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.row_blocks import FoldUnit
from logitd.optimizer.solvers.dispatch import FitResult, solve_objective
from logitd.options import TrainOptions
from logitd.partitions import InMemoryPartitions, Partitions
from logitd.record import ModelWarning
from logitd.schema.imputation import Imputer
from logitd.terms.bases import LevelBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Basis
from logitd.training.additive import screening
from logitd.training.additive.sample import draw_selection_sample, estimate_dispersion
from logitd.training.additive.screening import Residuals
from logitd.training.additive.stage import Stage
from logitd.training.row_blocks import TermEvaluator
from logitd.training.term_selection import configure_objective

MIN_ROWS = 50
MIN_SAMPLE_ROWS = 1500
MAX_SAMPLE_ROWS = 3000
MIN_ROWS_PER_FEATURE = 8
MAX_FEATURES = 100
COLUMNS_PER_FEATURE = 4
MAX_PAIR_COLUMNS = 48  # of all features together; the cost is quadratic in this
MIN_BAYES_FACTOR = 25  # times the number of candidates
MIN_GAIN_PER_ROW = 0.003  # in log loss, whose total gain a log Bayes factor approximates
REFIT_L2 = 0.1


class MissingEffects(NamedTuple):
    """Names of effects, in order of decreasing evidence."""

    curves: list[str]
    pairs: list[str]


def find_nonlinearity_warnings(
    blocks: Partitions[InputBlock], imputer: Imputer | None, spec: ModelSpec, fit: FitResult, options: TrainOptions
) -> Iterator[ModelWarning]:
    """Warn once if a curve or an interaction that `spec` lacks would clearly improve `fit`, which is not separated."""
    summary = fit.objective.summary
    is_at_optimum = fit.solution.is_converged and options.solver != "sgd" and not options.learning_rate
    if options.terms != "linear" or not is_at_optimum or summary.row_count < MIN_ROWS:
        return
    # A row costs more here than in the fit, so a table of medium size is sampled too.
    max_rows = min(max(summary.row_count // 2, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    sample = draw_selection_sample(blocks, spec.family, summary.label_counts, imputer, max_rows, options.seed)
    rows = sample.rows
    bases = _rank_main_bases(spec, fit, min(len(rows) // MIN_ROWS_PER_FEATURE, MAX_FEATURES))
    if not bases:
        return
    row_block = TermEvaluator.from_spec(spec, None).build_row_block(rows)
    intercept_shifts = sample.intercept_shifts[:, None]
    scores = fit.objective.bind_parameters(fit.solution.parameters).compute_scores(row_block)
    scores += intercept_shifts
    coefficients = fit.coefficients.copy()
    coefficients[:, :1] += intercept_shifts
    effects = _screen_effects(rows, spec, bases, _compute_residuals(rows, spec, coefficients, scores))
    if any(effects) and _has_imposed_bias(options):
        config = configure_objective(spec, l2=REFIT_L2, l1=0, fit_intercept=True)
        refit = solve_objective(config.build_objective(InMemoryPartitions([row_block])))
        scores = refit.objective.bind_parameters(refit.solution.parameters).compute_scores(row_block)
        effects = _screen_effects(rows, spec, bases, _compute_residuals(rows, spec, refit.coefficients, scores))
    if any(effects):
        yield ModelWarning(code=WarningCode.NONLINEAR, message=_describe_effects(effects, options))


def _has_imposed_bias(options: TrainOptions) -> bool:
    """Return whether `options` can keep the fit far from the best linear model, whose residuals then look curved."""
    return bool(options.l2 not in ("auto", 0) or options.l1 or options.monotone or not options.fit_intercept)


def _rank_main_bases(spec: ModelSpec, fit: FitResult, max_count: int) -> list[Basis]:
    """Return the bases of the `max_count` features whose contributions have the largest variance, in that order."""
    design = fit.objective.design
    column_variances = (design.scale_coefficients(fit.coefficients) ** 2).sum(axis=0)
    column_variances[design.sparse_start :] *= np.abs(fit.objective.summary.column_means[design.sparse_start :])
    term_variances = np.add.reduceat(column_variances, [columns.start for columns in spec.term_slices])
    ranked_terms = (spec.terms[index] for index in np.argsort(-term_variances, kind="stable"))
    main_terms = (term for term in ranked_terms if len(term.bases) == 1 and not term.is_zero_indicator)
    return list(islice((term.bases[0] for term in main_terms if term.constraint != "offset"), max_count))


def _compute_residuals(rows: InputBlock, spec: ModelSpec, coefficients: Floats, scores: Floats) -> Residuals:
    """Return residuals whose `hessian_weights` are the variances of the gradients under weights and groups.

    Half of each variance is the observed squared gradient, so that no single row can dominate a statistic.
    """
    # The statistics do not depend on the scale of the weights, and a mean of 1 keeps them in the range of float32.
    rows = rows.replace_weights(rows.sample_weights / rows.sample_weights.mean())
    gradients, hessian_weights = Residuals.from_scores(
        spec.family.bind_coefficients(coefficients), scores, rows.targets
    )
    weights = rows.sample_weights.astype(np.float32)
    variances = (hessian_weights * weights + gradients**2) / 2
    if rows.groups is not None:
        dispersion = estimate_dispersion(rows, Stage.from_coefficients(spec, coefficients), FoldUnit.GROUP)
        variances *= max(dispersion * float(hessian_weights.sum() / variances.sum()), 1)
    return Residuals(gradients, variances)


def _screen_effects(rows: InputBlock, spec: ModelSpec, bases: Sequence[Basis], residuals: Residuals) -> MissingEffects:
    columns = screening.build_columns(rows, bases, COLUMNS_PER_FEATURE, residuals)
    curves = _screen_curves(rows, spec, bases, columns, residuals)
    return MissingEffects(curves, _screen_pairs(spec, bases, columns, residuals))


def _screen_curves(
    rows: InputBlock, spec: ModelSpec, bases: Sequence[Basis], columns: Floats, residuals: Residuals
) -> list[str]:
    """Test each linear feature's `columns`, after projecting out its value and its zero indicator."""
    indices = [index for index, basis in enumerate(bases) if basis.kind == "linear"]
    if not indices:
        return []
    values = rows.numbers[[bases[index].input_index for index in indices]]
    centered = values - values.mean(axis=1, keepdims=True)
    scales = np.abs(centered).mean(axis=1, keepdims=True)
    model_columns = [centered / np.where(scales > 0, scales, 1)]
    indicated_features = {term.name for term in spec.terms[1 : 1 + spec.dense_column_count] if term.is_zero_indicator}
    if indicated_features:
        has_indicator = np.array([bases[index].feature in indicated_features for index in indices])
        model_columns.append((values == 0) & has_indicator[:, None])
    stacked = np.concatenate([np.stack(model_columns, axis=1), columns[indices]], axis=1, dtype=np.float32)
    orthonormal = screening.orthonormalize_columns(stacked, residuals.hessian_weights.sum(axis=0))
    log_factors = screening.score_curves(orthonormal[:, len(model_columns) :], residuals)
    return [bases[indices[index]].feature for (index,) in _select_significant(log_factors, len(indices), len(rows))]


def _screen_pairs(spec: ModelSpec, bases: Sequence[Basis], columns: Floats, residuals: Residuals) -> list[str]:
    """Test the pairs of the first `bases` that `spec` lacks."""
    bases = bases[:MAX_PAIR_COLUMNS]
    if len(bases) < 2:
        return []
    is_numeric = [not isinstance(basis, LevelBasis) for basis in bases]
    log_factors = screening.score_pairs(columns[: len(bases), : MAX_PAIR_COLUMNS // len(bases)], is_numeric, residuals)
    significant_indices = _select_significant(log_factors, math.comb(len(bases), 2), row_count=columns.shape[2])
    pairs = [(bases[left].feature, bases[right].feature) for left, right in significant_indices]
    missing_pairs = [pair for pair in pairs if pair not in spec.effects and pair[::-1] not in spec.effects]
    return [":".join(sorted(pair, key=spec.table_schema.columns.index)) for pair in missing_pairs]


def _select_significant(log_factors: Floats, candidate_count: int, row_count: int) -> list[list[int]]:
    """Return the array indices of the log Bayes factors above the threshold, the largest first."""
    threshold = max(math.log(MIN_BAYES_FACTOR * candidate_count), MIN_GAIN_PER_ROW * row_count)
    indices = np.argwhere(log_factors > threshold).tolist()
    return sorted(indices, key=lambda index: -log_factors[*index])


def _describe_effects(effects: MissingEffects, options: TrainOptions) -> str:
    findings = []
    if effects.curves:
        findings.append(f"a curve for {format_value_list(effects.curves)}")
    if effects.pairs:
        findings.append(f"the interaction {format_value_list(effects.pairs)}")
    conflicts = {
        "firth": options.firth,
        "l2=0": not (options.is_penalized or options.firth),
        "l1": options.l1 > 0,
        "solver": options.solver != "auto",
        "fit_intercept": not options.fit_intercept,
    }
    conflicting_options = " and ".join(name for name, is_set in conflicts.items() if is_set)
    remedy = f"terms=auto without {conflicting_options}" if conflicting_options else "terms=auto"
    if not options.is_penalized:
        remedy += ", or list them in splines and interactions"
    return f"The model would fit clearly better with {', and with '.join(findings)}. Use {remedy}."
