"""The statistics that compare an unpenalized fit with the null model and with other fits."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from logitd.optimizer.objective import Objective
from logitd.optimizer.reduced_fits import minimize_reduced_loss
from logitd.terms.spec import ModelSpec
from logitd.training.binomial_counts import count_input_rows, sum_log_binomial_coefficients
from logitd.training.term_tests import list_intercept_parameters


class FitStatistics(NamedTuple):
    """Fields of `Training`."""

    log_likelihood: float
    null_log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    pseudo_r2: float | None = None


def compute_fit_statistics(objective: Objective, spec: ModelSpec, loss: float, *, has_errors: bool) -> FitStatistics:
    """`loss` excludes any penalty. A fit without standard errors gets only its log-likelihood."""
    constant = sum_log_binomial_coefficients(objective, spec.table_schema)
    log_likelihood = constant - loss
    if not has_errors:
        return FitStatistics(log_likelihood)
    null_log_likelihood = constant - _compute_null_loss(objective, spec)
    has_null_model = null_log_likelihood < 0  # it is NaN if that fit did not converge
    return FitStatistics(
        log_likelihood=log_likelihood,
        null_log_likelihood=null_log_likelihood if has_null_model else None,
        aic=2 * (objective.parameter_count - log_likelihood),
        bic=math.log(_count_observations(objective, spec)) * objective.parameter_count - 2 * log_likelihood,
        pseudo_r2=1 - log_likelihood / null_log_likelihood if has_null_model else None,
    )


def _count_observations(objective: Objective, spec: ModelSpec) -> float:
    """A frequency weight repeats its row, and sampling weights have a mean of 1."""
    return count_input_rows(objective) if spec.table_schema.trials_column else objective.summary.total_weight


def _compute_null_loss(objective: Objective, spec: ModelSpec) -> float:
    """As in R, the null model keeps the offset, and has an intercept only if the model has one."""
    intercepts = list_intercept_parameters(objective.parameter_map, spec)
    if intercepts.size and not spec.offset_columns:
        label_weights = objective.summary.label_weights
        return -float(xlogy(label_weights, label_weights / label_weights.sum()).sum())
    return minimize_reduced_loss(objective, np.setdiff1d(np.arange(objective.parameter_count), intercepts))
