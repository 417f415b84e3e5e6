"""Type II tests of whole effects, and their variance inflation factors.

A feature that is in pairs is tested in the model without those pairs, so its test does not depend on the reference
level or the origin of the other feature.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from logitd.arrays import Floats, Ints
from logitd.glm.families import MAX_EXPONENT
from logitd.model.record import TermTest
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.reduced_fits import Reduction
from logitd.stats.covariance import compute_log_variance_inflation, compute_wald_statistic
from logitd.terms.spec import ModelSpec
from logitd.training.covariance import CovarianceEstimate

DEVIANCE_TOLERANCE = 1e-5
NESTED_DEVIANCE_TOLERANCE = 1e-10  # for two deviances whose difference may be far smaller than either

type ParameterSet = tuple[int, ...]
# Returns the statistic of each reduction against the full model, or NaN where there is none.
type JointTest = Callable[[Sequence[Reduction]], Floats]


class Hypothesis(NamedTuple):
    tested: ParameterSet
    excluded: ParameterSet  # 0 under both the hypothesis and its alternative

    @property
    def fixed(self) -> ParameterSet:
        return tuple(sorted(self.tested + self.excluded))


def run_term_tests(parameter_map: ParameterMap, spec: ModelSpec, run_joint_tests: JointTest) -> dict[int, TermTest]:
    """Return the test of each effect that has one, by its index in `spec.effects`."""
    hypotheses = _list_hypotheses(parameter_map, spec)
    tolerances = {hypothesis.fixed: DEVIANCE_TOLERANCE for hypothesis in hypotheses.values()}
    for hypothesis in hypotheses.values():
        if hypothesis.excluded:
            tolerances |= dict.fromkeys([hypothesis.fixed, hypothesis.excluded], NESTED_DEVIANCE_TOLERANCE)
    reductions = [Reduction(np.array(indices), tolerance) for indices, tolerance in tolerances.items()]
    statistics = dict(zip(tolerances, run_joint_tests(reductions).tolist(), strict=True))
    tests = {}
    for effect_index, hypothesis in hypotheses.items():
        difference = statistics[hypothesis.fixed] - statistics.get(hypothesis.excluded, 0)
        if math.isfinite(difference):
            statistic = max(difference, 0)
            tests[effect_index] = TermTest(statistic=statistic, p_value=chdtrc(len(hypothesis.tested), statistic))
    return tests


def compute_variance_inflations(estimate: CovarianceEstimate, spec: ModelSpec) -> dict[int, float]:
    """Return each effect's generalized factor under the model covariance, by its index in `spec.effects`."""
    parameter_map = estimate.optimum.objective.parameter_map
    hessian = estimate.hessian
    intercepts = list_intercept_parameters(parameter_map, spec)
    # This Schur complement is the inverse of the covariance of the other parameters.
    intercept_rows = hessian[intercepts]
    precision = hessian - intercept_rows.T @ np.linalg.solve(intercept_rows[:, intercepts], intercept_rows)
    # Every class repeats the inflation of the same columns.
    score_count = np.count_nonzero(parameter_map.free_score_mask)
    inflations = {}
    for effect_index, parameters in enumerate(_list_effect_parameters(parameter_map, spec).values()):
        if parameters:
            log_inflation = compute_log_variance_inflation(estimate.inverse_hessian, precision, np.array(parameters))
            if log_inflation < MAX_EXPONENT:
                inflations[effect_index] = math.exp(max(log_inflation, 0) / score_count)
    return inflations


def list_intercept_parameters(parameter_map: ParameterMap, spec: ModelSpec) -> Ints:
    """Return the parameters that belong to no effect."""
    return np.flatnonzero(_list_parameter_terms(parameter_map, spec) == 0)


def _list_parameter_terms(parameter_map: ParameterMap, spec: ModelSpec) -> Ints:
    column_terms = spec.repeat_by_column(range(len(spec.terms))).astype(int)
    return column_terms[np.nonzero(parameter_map.free_mask)[1]]


def _list_effect_parameters(parameter_map: ParameterMap, spec: ModelSpec) -> dict[tuple[str, ...], ParameterSet]:
    parameters: dict[tuple[str, ...], list[int]] = {features: [] for features in spec.effects}
    for parameter, term_index in enumerate(_list_parameter_terms(parameter_map, spec).tolist()):
        if features := spec.terms[term_index].features:
            parameters[features].append(parameter)
    return {features: tuple(indices) for features, indices in parameters.items()}


def _list_hypotheses(parameter_map: ParameterMap, spec: ModelSpec) -> dict[int, Hypothesis]:
    """An offset and an effect whose columns are all aliased have no parameter, and so no hypothesis."""
    parameters = _list_effect_parameters(parameter_map, spec)
    pairs = [features for features in parameters if len(features) == 2]
    hypotheses = {}
    for effect_index, (features, tested) in enumerate(parameters.items()):
        excluded = [index for pair in pairs if set(features) < set(pair) for index in parameters[pair]]
        if tested:
            hypotheses[effect_index] = Hypothesis(tested, tuple(sorted(excluded)))
    return hypotheses


def compute_wald_statistics(estimate: CovarianceEstimate, reductions: Sequence[Reduction]) -> Floats:
    parameters = estimate.optimum.solution.parameters
    compute_statistic = partial(compute_wald_statistic, parameters, estimate.matrix, estimate.inverse_hessian)
    return np.array([compute_statistic(reduction.fixed_indices) for reduction in reductions])
