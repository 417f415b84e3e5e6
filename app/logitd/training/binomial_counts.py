"""The statistics of successes out of trials that differ from those of the separate trials."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammaln

from logitd.codes import WarningCode
from logitd.optimizer.objective import BlockLoss, Objective
from logitd.optimizer.row_blocks import RowBlock
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.record import ModelWarning
from logitd.schema.features import TableSchema

MIN_DISPERSION = 1.5  # standard errors are then too small by 18%
SIGNIFICANCE_LEVEL = 0.005
MIN_VARIANCE = 0.05  # of a row's successes; one event in a row that expects almost none must not decide the test


class _PearsonSums(NamedTuple):
    statistic: float
    expectation: float  # at the true coefficients
    excess_variance: float  # over that of a chi-squared variable, from rows that expect few events
    row_count: float  # a frequency weight repeats its input row


def sum_log_binomial_coefficients(objective: Objective, schema: TableSchema) -> float:
    """Return the term of the binomial log-likelihood that counts the orderings of the trials. Without trials, 0."""
    return objective.blocks.map_reduce(_sum_block_coefficients) if schema.trials_column else 0


def _sum_block_coefficients(block: RowBlock) -> float:
    assert block.trial_counts is not None
    counts, trials = block.trial_counts.T
    log_coefficients = gammaln(trials + 1) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    return float(block.input_row_weights @ log_coefficients)


def count_input_rows(objective: Objective) -> float:
    """Each input row counts with its value in the weight column."""
    return objective.blocks.map_reduce(lambda block: float(block.input_row_weights.sum()))


def find_overdispersion_warnings(fit: FitResult, schema: TableSchema) -> Iterator[ModelWarning]:
    """Warn if Pearson's statistic clearly exceeds its degrees of freedom. `fit` has model-based standard errors."""
    if not schema.trials_column:
        return
    loss = fit.objective.bind_parameters(fit.solution.parameters)
    sums = fit.objective.blocks.map_reduce(partial(_sum_pearson_terms, loss))
    residual_df = sums.expectation * (1 - fit.objective.parameter_count / max(sums.row_count, 1))
    if residual_df < 0.5:
        return
    dispersion = sums.statistic / residual_df
    scale = 1 + max(sums.excess_variance, 0) / (2 * sums.expectation)  # Satterthwaite's approximation
    if dispersion > MIN_DISPERSION and chdtrc(residual_df / scale, sums.statistic / scale) < SIGNIFICANCE_LEVEL:
        message = (
            f"The successes vary {dispersion:,.1f} times as much as independent trials would (Pearson's chi-squared "
            "over its degrees of freedom), so the standard errors and p-values are too small. Set covariance=robust."
        )
        yield ModelWarning(code=WarningCode.OVERDISPERSION, column=schema.trials_column, message=message)


def _sum_pearson_terms(loss: BlockLoss, block: RowBlock) -> _PearsonSums:
    """A row of one trial cannot be overdispersed, so it is omitted."""
    assert block.trial_counts is not None
    counts, trials = block.trial_counts.T
    class_probabilities = loss.family.compute_probabilities(loss.compute_scores(block))
    probabilities = class_probabilities[loss.family.decode_labels(block.labels), np.arange(len(block))]
    variances = trials * probabilities * (1 - probabilities)
    row_weights = block.input_row_weights * (trials > 1)
    floored_variances = np.maximum(variances, MIN_VARIANCE)
    precisions = row_weights / floored_variances
    fourth_cumulants = variances * (1 - 6 * variances / trials)
    return _PearsonSums(
        statistic=float(precisions @ (counts - trials * probabilities) ** 2),
        expectation=float(precisions @ variances),
        excess_variance=float(precisions @ (fourth_cumulants / floored_variances)),
        row_count=float(row_weights.sum()),
    )
