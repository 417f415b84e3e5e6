"""Learns the variances of the terms' priors by MacKay's evidence update, which needs only the Hessian."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky
from logitd.optimizer.objective import Objective
from logitd.optimizer.preconditioners import PreconditionerOption, PreconditionerSchedule, build_factor_preconditioner
from logitd.optimizer.solvers.options import Solution, SolverOptions
from logitd.optimizer.solvers.quasi_newton import minimize_quasi_newton
from logitd.training.additive.priors import TermPrior
from logitd.training.additive.stage import Stage, StageTerm

POOLED_DF = 0.5  # the weight, in degrees of freedom, of a kind's mean variance in each component's estimate
MIN_VARIANCE = 1e-6
MAX_VARIANCE = 100
INTERMEDIATE_OPTIONS = SolverOptions(max_iter=4, tolerance=1e-5)


class EvidenceFit:
    """Alternates between the coefficients that minimize the penalized loss and the variances that explain them."""

    def __init__(self, stage: Stage, loss: Objective, hessian_source: Objective | None = None) -> None:
        """`loss` is from `stage.build_loss`. `hessian_source` is the same over a weighted sample of its rows."""
        self._stage = stage
        self._loss = loss
        self._hessian_source = hessian_source or loss
        self._parameters = loss.parameter_map.extract_parameters(loss.parameter_map.fixed_values)
        self._priors = {index: item.prior for index, item in enumerate(stage.terms) if item.prior}
        self._component_dfs: dict[int, Floats] = {}
        self._precisions: dict[int, Floats] = {}
        self._loss_hessians: list[Floats] = []  # of each score
        self._factors: list[Floats] = []  # Cholesky factors of those plus the precisions
        free_columns = np.flatnonzero(loss.parameter_map.free_column_mask)
        self._spans = {}  # of each term, among the free columns
        for term_index in self._priors:
            columns = stage.spec.term_slices[term_index]
            self._spans[term_index] = slice(*free_columns.searchsorted([columns.start, columns.stop]))

    def run(self, iteration_count: int, hessian_iterations: Collection[int], tolerance: float) -> Stage:
        for iteration in range(iteration_count):
            if iteration in hessian_iterations:
                self._loss_hessians = self._hessian_source.compute_class_hessians(self._parameters)
            self._solve_coefficients(INTERMEDIATE_OPTIONS)
            self._update_variances()
        solution = self._solve_coefficients(SolverOptions(max_iter=200, tolerance=tolerance))
        scaled_coefficients = self._loss.parameter_map.build_coefficients(self._parameters)
        coefficients = self._loss.design.unscale_coefficients(scaled_coefficients)
        terms = [
            StageTerm(item.term, coefficients[:, columns], self._priors.get(index), self._component_dfs.get(index))
            for index, (item, columns) in enumerate(zip(self._stage.terms, self._stage.spec.term_slices, strict=True))
        ]
        return replace(
            self._stage, terms=terms, log_gaps=coefficients[:, self._stage.spec.gap_columns], solution=solution
        )

    def _solve_coefficients(self, options: SolverOptions) -> Solution:
        self._precisions = {index: prior.compute_precision() for index, prior in self._priors.items()}
        self._factors = [compute_cholesky(self._add_precisions(hessian)) for hessian in self._loss_hessians]
        objective = self._loss.add_penalty(self._stage.build_penalty(self._precisions))
        precondition = build_factor_preconditioner(objective, self._factors)
        schedule = PreconditionerSchedule([PreconditionerOption(np.inf, lambda _: precondition)])
        evaluate = objective.compute_value_and_gradient
        start = objective.center_across_classes(self._parameters)
        solution = minimize_quasi_newton(evaluate, start, options, schedule, 0, objective.mean_weight)
        self._parameters = solution.parameters
        return solution

    def _add_precisions(self, loss_hessian: Floats) -> Floats:
        hessian = loss_hessian.copy()
        for term_index, span in self._spans.items():
            hessian[span, span] += self._stage.dispersion * self._precisions[term_index]
        return hessian

    def _update_variances(self) -> None:
        score_count = len(self._factors)
        coefficients = self._parameters.reshape(score_count, -1)
        matrices = list(zip(map(invert_cholesky, self._factors), self._loss_hessians, strict=True))
        # The classes' scores are centered, which removes one of them from the degrees of freedom.
        df_factor = (score_count - 1) / score_count if score_count > 1 else 1
        pooled_variances = _pool_variances(self._priors.values())
        for term_index, prior in self._priors.items():
            span = self._spans[term_index]
            precision = self._precisions[term_index]
            flat_covariances = prior.covariances.reshape(len(prior.kinds), -1)
            influence = df_factor * sum(inverse[span] @ hessian[span].T for inverse, hessian in matrices)
            dfs = np.maximum(prior.variances * (flat_covariances @ (precision @ influence).ravel()), 0)
            self._component_dfs[term_index] = dfs
            if prior.is_learned:
                multipliers = coefficients[:, span] @ precision
                squared_norms = prior.variances**2 * (flat_covariances @ (multipliers.T @ multipliers).ravel())
                pooled = np.array([pooled_variances[kind] for kind in prior.kinds])
                variances = (squared_norms + POOLED_DF * pooled) / (dfs + POOLED_DF)
                self._priors[term_index] = replace(prior, variances=variances.clip(MIN_VARIANCE, MAX_VARIANCE))


def _pool_variances(priors: Iterable[TermPrior]) -> dict[str, float]:
    """Return the geometric mean of each kind's variances. Shrinking toward it keeps small tables from overfitting."""
    log_variances = defaultdict(list)
    for prior in priors:
        for kind, log_variance in zip(prior.kinds, np.log(prior.variances).tolist(), strict=True):
            log_variances[kind].append(log_variance)
    return {kind: float(np.exp(np.mean(values))) for kind, values in log_variances.items()}
