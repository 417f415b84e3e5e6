"""P-values and 95% confidence intervals for one coefficient."""

import math
from statistics import NormalDist
from typing import NamedTuple

Z_95 = NormalDist().inv_cdf(0.975)


class CoefficientTest(NamedTuple):
    p_value: float | None
    ci_low: float | None
    ci_high: float | None


def compute_deviance_p_value(deviance: float) -> float:
    """Return the upper tail probability of `deviance` under chi-squared with one degree of freedom."""
    return math.erfc(math.sqrt(deviance / 2))


def compute_wald_test(estimate: float, standard_error: float) -> CoefficientTest:
    """Return the two-sided p-value for a true value of 0, and the 95% confidence interval."""
    z_score = estimate / standard_error
    p_value = math.erfc(abs(z_score) / math.sqrt(2))
    margin = Z_95 * standard_error
    return CoefficientTest(p_value, ci_low=estimate - margin, ci_high=estimate + margin)
