"""exp and log1p as polynomials, accurate to a few units in the last place. The C library's cannot be vectorized."""

import math

import numpy as np

from logitd.optimizer.kernels.compiler import compile_scalar_helper

MIN_EXPONENT = -650.0  # below this the result is 0, which keeps its products clear of slow subnormal numbers
ROUNDING_SHIFT = 1.5 * 2**52  # adding it leaves the nearest integer in the lowest bits
LOG2_E = 1 / math.log(2)
LN2_HIGH = float(np.float32(math.log(2)))  # short enough that its product with an exponent is exact
LN2_LOW = -1.904654299957768e-09  # the remainder of ln(2)
EXP_SERIES = np.array([1 / math.factorial(power) for power in range(13, -1, -1)])
ATANH_SERIES = 1 / np.arange(33.0, 0, -2)


@compile_scalar_helper
def compute_exp(exponent: float) -> float:
    """Return exp(exponent) for an `exponent` of at most 0."""
    shifted = exponent * LOG2_E + ROUNDING_SHIFT
    power_of_two = shifted - ROUNDING_SHIFT
    remainder = exponent - power_of_two * LN2_HIGH - power_of_two * LN2_LOW
    series = 0.0
    for index in range(len(EXP_SERIES)):
        series = series * remainder + EXP_SERIES[index]
    scale_bits = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52)
    return 0.0 if exponent < MIN_EXPONENT else series * scale_bits.view(np.float64)


@compile_scalar_helper
def compute_log1p(value: float) -> float:
    """Return log(1 + value) for a `value` from 0 to 1, as 2 atanh(value / (2 + value))."""
    ratio = value / (2 + value)
    square = 0.0 if ratio < 1e-9 else ratio * ratio
    series = 0.0
    for index in range(len(ATANH_SERIES)):
        series = series * square + ATANH_SERIES[index]
    return 2 * ratio * series
