"""The standard error and test of a derived estimate, as it is stored and as a response lists it."""

from typing import TypedDict

from logitd.model.record import Significance
from logitd.stats.significance import compute_wald_test

NO_SIGNIFICANCE = Significance(std_error=None, p_value=None, ci_low=None, ci_high=None)


class SignificanceFields(TypedDict, total=False):
    std_error: float | None
    p_value: float | None
    ci_low: float | None
    ci_high: float | None


def compute_wald_significance(estimate: float, std_error: float | None) -> Significance:
    if not std_error:
        return NO_SIGNIFICANCE
    return Significance(std_error=std_error, **compute_wald_test(estimate, std_error)._asdict())


def add_significance(entry: SignificanceFields, significance: Significance) -> None:
    entry["std_error"] = significance.std_error
    entry["p_value"] = significance.p_value
    entry["ci_low"] = significance.ci_low
    entry["ci_high"] = significance.ci_high
