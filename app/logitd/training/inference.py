"""Inference for an unpenalized fit: whether its optimum exists, and each coefficient's error and interval."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from logitd import limits
from logitd.arrays import Floats
from logitd.codes import ErrorCode, WarningCode
from logitd.errors import InvalidInputError, format_value_list
from logitd.model.record import Significance, TermTest
from logitd.model.significance import NO_SIGNIFICANCE
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky
from logitd.optimizer.objective import Objective
from logitd.optimizer.preconditioners import estimate_costs
from logitd.optimizer.profile_likelihood import ProfileLikelihood
from logitd.optimizer.recentering import recenter_fit
from logitd.optimizer.reduced_fits import Reduction, compute_deviances
from logitd.optimizer.separation import compute_metric, find_separating_columns, has_flat_direction
from logitd.optimizer.solvers.dispatch import FitResult, solve_objective
from logitd.optimizer.solvers.firth import evaluate_firth_objective, minimize_reduced_firth_objective
from logitd.optimizer.solvers.options import SolverOptions
from logitd.optimizer.solvers.second_order import minimize_newton
from logitd.options import TrainOptions
from logitd.record import ModelWarning
from logitd.stats.covariance import compute_standard_error
from logitd.stats.significance import Z_95, CoefficientTest, compute_deviance_p_value, compute_wald_test
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term
from logitd.training.covariance import CovarianceEstimate, estimate_covariance
from logitd.training.term_tests import JointTest, compute_variance_inflations, compute_wald_statistics, run_term_tests

MAX_PROFILE_COST = 1e9  # CostEstimate.full_hessian times the parameters; about half a minute
MAX_VARIANCE_INFLATION = 1e13  # above this, rounding errors hide the optimum and shrink the standard errors
MAX_WALD_BIAS = 0.15  # in standard errors; a level with about ten events has this
MAX_OPTIMUM_DISTANCE = 0.01  # in standard errors; a solution that is farther away gets no inference

# Takes a coefficient's contrast and standard error, in the scaled coordinates.
type ContrastTest = Callable[[Floats, float], CoefficientTest]
type ProfileDeviance = Callable[[tuple[float, ...]], float | None]  # where a contrast is 0


class InferenceResult(NamedTuple):
    fit: FitResult  # refined, where that was possible
    hessian: Floats | None = None
    significance: list[list[Significance | None]] | None = None
    interval_method: Literal["wald", "profile"] | None = None
    separating_terms: Sequence[Term] = ()  # if there are any, no finite optimum exists
    covariance: Floats | None = None  # of the parameters of `fit`, where they have standard errors
    estimate: CovarianceEstimate | None = None  # which `covariance` comes from
    term_tests: Mapping[int, TermTest] = {}  # by index in spec.effects
    variance_inflations: Mapping[int, float] = {}


def run_inference(fit: FitResult, spec: ModelSpec, options: TrainOptions, *, is_identified: bool) -> InferenceResult:
    """`is_identified` is False if redundant columns leave the optimum without a unique value."""
    objective = fit.objective
    if options.is_penalized or not is_identified:
        return InferenceResult(fit)
    if not 0 < objective.parameter_count <= limits.MAX_HESSIAN_COEFFICIENTS:
        return InferenceResult(fit)
    if options.firth:
        return _run_firth_inference(fit, spec, options)
    return _run_likelihood_inference(fit, spec, options)


def _run_likelihood_inference(fit: FitResult, spec: ModelSpec, options: TrainOptions) -> InferenceResult:
    objective = fit.objective
    # The caller's own solver settings determine the coefficients, even if those are not optimal.
    is_stopped_early = options.max_iter is not None and not fit.solution.is_converged
    is_refinable = not (is_stopped_early or options.is_first_order or options.tolerance is not None)
    optimum = _refine_fit(fit if is_refinable else solve_objective(objective))
    hessian = objective.compute_hessian(optimum.solution.parameters)
    optimum_hessian = hessian
    metric = compute_metric(objective)
    if has_flat_direction(hessian, metric):
        separating_columns = find_separating_columns(objective, optimum.solution.parameters, hessian, metric)
        if separating_columns.size:
            return InferenceResult(fit, separating_terms=spec.find_terms(separating_columns.tolist()))
        optimum = recenter_fit(optimum)
        optimum_hessian = optimum.objective.compute_hessian(optimum.solution.parameters)
        optimum.solution.is_converged &= _is_well_conditioned(optimum_hessian)
    if is_refinable:
        solution = replace(optimum.solution, iteration_count=fit.solution.iteration_count, history=fit.solution.history)
        fit = FitResult(optimum.objective, solution)
        hessian = optimum_hessian
    scaled_difference = optimum.objective.design.scale_coefficients(optimum.coefficients - fit.coefficients)
    step_to_optimum = objective.parameter_map.extract_parameters(scaled_difference)
    if not (optimum.solution.is_converged and _is_at_optimum(fit, step_to_optimum, optimum_hessian)):
        return InferenceResult(fit, hessian)
    estimate = estimate_covariance(optimum, optimum_hessian, spec.table_schema, options)
    test = partial(_run_wald_test, optimum.solution.parameters)
    joint_test: JointTest = partial(compute_wald_statistics, estimate)
    if estimate.kind == "model":
        joint_test = partial(compute_deviances, optimum, estimate.inverse_hessian)
    return _add_tests(InferenceResult(fit, hessian, interval_method="wald"), spec, estimate, test, joint_test)


def _run_firth_inference(fit: FitResult, spec: ModelSpec, options: TrainOptions) -> InferenceResult:
    objective = fit.objective
    parameters = fit.solution.parameters
    hessian = objective.compute_hessian(parameters)
    evaluation = evaluate_firth_objective(objective, parameters)
    if not _is_at_optimum(fit, evaluation.covariance @ evaluation.gradient, hessian):
        return InferenceResult(fit, hessian)
    is_profiled = estimate_costs(objective).full_hessian * objective.parameter_count <= MAX_PROFILE_COST
    if is_profiled:
        profile = ProfileLikelihood(objective, parameters)
        value = evaluate_firth_objective(objective, profile.optimum).value
        fit = replace(fit, solution=replace(fit.solution, parameters=profile.optimum, value=value))
        hessian = objective.compute_hessian(profile.optimum)
        compute_deviance = cache(lambda contrast: profile.compute_deviance_at_zero(np.array(contrast)))
        test = partial(_run_profile_test, profile, compute_deviance)
    else:
        _, likelihood_gradient = objective.compute_value_and_gradient(parameters)
        test = partial(_run_firth_wald_test, parameters, -evaluation.covariance @ likelihood_gradient)
    estimate = estimate_covariance(fit, hessian, spec.table_schema, options)
    joint_test: JointTest = partial(compute_wald_statistics, estimate)
    if is_profiled:
        joint_test = partial(_compute_firth_deviances, fit, compute_deviance)
    result = InferenceResult(fit, hessian, interval_method="profile" if is_profiled else "wald")
    return _add_tests(result, spec, estimate, test, joint_test)


def _add_tests(
    result: InferenceResult, spec: ModelSpec, estimate: CovarianceEstimate, test: ContrastTest, joint_test: JointTest
) -> InferenceResult:
    return result._replace(
        significance=_compute_significance(estimate, test),
        covariance=estimate.convert_to_design(result.fit.objective.design),
        estimate=estimate,
        term_tests=run_term_tests(result.fit.objective.parameter_map, spec, joint_test),
        variance_inflations=compute_variance_inflations(estimate, spec),
    )


def _compute_firth_deviances(
    fit: FitResult, compute_deviance: ProfileDeviance, reductions: Sequence[Reduction]
) -> Floats:
    """One parameter gets the deviance of its profile, which its own p-value has too."""
    parameters = fit.solution.parameters
    deviances = []
    for fixed_indices, _ in reductions:
        if len(fixed_indices) == 1:
            deviance = compute_deviance(tuple(np.eye(1, len(parameters), fixed_indices[0])[0]))
        else:
            value = minimize_reduced_firth_objective(fit.objective, parameters, fixed_indices)
            deviance = 2 * (value - fit.solution.value)
        deviances.append(deviance)
    return np.array(deviances, float)


def _is_well_conditioned(hessian: Floats) -> bool:
    variances = invert_cholesky(compute_cholesky(hessian, 1e-15)).diagonal()
    return bool((variances * hessian.diagonal()).max() <= MAX_VARIANCE_INFLATION)


def _is_at_optimum(fit: FitResult, step_to_optimum: Floats, hessian: Floats) -> bool:
    return fit.solution.is_converged and bool(step_to_optimum @ hessian @ step_to_optimum <= MAX_OPTIMUM_DISTANCE**2)


def _refine_fit(fit: FitResult) -> FitResult:
    """Continue until separated rows, if any, are fitted almost perfectly, however many other rows there are."""
    mean_weight = fit.objective.mean_weight
    tolerance = 1e-9 * mean_weight / max(fit.solution.value, mean_weight)
    solution = minimize_newton(fit.objective, fit.solution.parameters, SolverOptions(max_iter=60, tolerance=tolerance))
    # On many rows, rounding can prevent this tolerance, although the fit had converged.
    solution.is_converged |= fit.solution.is_converged
    return FitResult(fit.objective, solution)


def report_separation(terms: Sequence[Term], spec: ModelSpec, options: TrainOptions) -> ModelWarning:
    """Return a warning for the first-order solvers, and raise an error for the others."""
    term_names = [term.name for term in terms]
    firth_remedy = ", use firth=true" if spec.family.class_count == 2 else ""
    message = (
        f"The classes are separated by {format_value_list(term_names)}, completely or for some rows, so the "
        f"likelihood has no finite maximum. Use a penalty (omit l2=0){firth_remedy}, or list the column in ignore."
    )
    if not options.is_first_order:
        raise InvalidInputError(ErrorCode.SEPARATION, message)
    return ModelWarning(code=WarningCode.SEPARATION, column=term_names[0], message=message)


def _run_wald_test(parameters: Floats, contrast: Floats, standard_error: float) -> CoefficientTest:
    return compute_wald_test(float(contrast @ parameters), standard_error)


def _run_firth_wald_test(parameters: Floats, bias: Floats, contrast: Floats, standard_error: float) -> CoefficientTest:
    """`bias` is what Firth's term removed. Where it is large, the likelihood is skewed and that bound too narrow."""
    test = _run_wald_test(parameters, contrast, standard_error)
    relative_bias = contrast @ bias / standard_error
    if abs(relative_bias) <= MAX_WALD_BIAS:
        return test
    return test._replace(ci_high=None) if relative_bias > 0 else test._replace(ci_low=None)


def _run_profile_test(
    profile: ProfileLikelihood, compute_deviance: ProfileDeviance, contrast: Floats, standard_error: float
) -> CoefficientTest:
    deviance = compute_deviance(tuple(contrast))
    return CoefficientTest(
        p_value=None if deviance is None else compute_deviance_p_value(deviance),
        ci_low=profile.find_bound(contrast, -1, Z_95**2),
        ci_high=profile.find_bound(contrast, 1, Z_95**2),
    )


def _compute_significance(estimate: CovarianceEstimate, run_test: ContrastTest) -> list[list[Significance | None]]:
    objective = estimate.optimum.objective
    design = objective.design
    scales = np.concatenate([[1], design.scale, np.ones(design.sparse_column_count)]).tolist()
    table: list[list[Significance | None]] = [[None] * design.column_count for _ in range(objective.family.score_count)]
    for score_index, column in np.argwhere(objective.parameter_map.free_mask).tolist():
        contrast = _build_contrast(objective, score_index, column)
        standard_error = compute_standard_error(estimate.matrix, contrast)
        if estimate.is_variance_zero(contrast):
            table[score_index][column] = NO_SIGNIFICANCE
            continue
        p_value, low, high = run_test(contrast, standard_error)
        scale = scales[column]
        table[score_index][column] = Significance(
            std_error=standard_error / scale,
            p_value=p_value,
            ci_low=None if low is None else low / scale,
            ci_high=None if high is None else high / scale,
        )
    return table


def _build_contrast(objective: Objective, score_index: int, column: int) -> Floats:
    """Return the vector for which `contrast @ parameters` is an unscaled coefficient times its column's scale."""
    contrast = np.zeros(objective.parameter_map.free_mask.shape)
    contrast[score_index] = objective.design.build_contrast(column)
    return objective.parameter_map.extract_parameters(contrast)
