"""The log-odds of each of three or more classes against the others, and their gradients.

Everything is computed from logarithms, so it stays accurate where a probability rounds to 0 or 1.
"""

from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.glm.families import Ordinal


class ClassLogOdds(NamedTuple):
    values: Floats  # (classes, rows)
    gradients: Floats  # (classes, predictors, rows)


def compute_multinomial_log_odds(scores: Floats) -> ClassLogOdds:
    """The predictors are the (classes, rows) `scores`."""
    is_own_class = np.eye(len(scores), dtype=bool)[:, :, None]
    other_scores = np.where(is_own_class, -np.inf, scores)
    log_totals = np.logaddexp.reduce(other_scores, axis=1)
    return ClassLogOdds(scores - log_totals, is_own_class - np.exp(other_scores - log_totals[:, None]))


def compute_ordinal_log_odds(family: Ordinal, scores: Floats) -> ClassLogOdds:
    """The predictors are the (1, rows) `scores` minus each cutpoint."""
    predictors = scores - np.r_[-np.inf, family.cutpoints, np.inf][:, None]
    log_above = -np.logaddexp(0, -predictors)
    log_below = -np.logaddexp(0, predictors)
    log_probabilities = log_above[:-1] + log_below[1:] + np.log(family.gap_factors)[:, None]
    log_complements = np.logaddexp(log_below[:-1], log_above[1:])
    log_variances = log_probabilities + log_complements
    log_densities = (log_above + log_below)[1:-1]
    indices = np.arange(family.class_count - 1)
    gradients = np.zeros((family.class_count, *log_densities.shape))
    gradients[indices, indices] = -np.exp(log_densities - log_variances[:-1])
    gradients[indices + 1, indices] = np.exp(log_densities - log_variances[1:])
    return ClassLogOdds(log_probabilities - log_complements, gradients)
