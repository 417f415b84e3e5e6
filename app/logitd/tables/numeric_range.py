"""The range of a numeric column."""

import math
from dataclasses import dataclass

import numpy as np

from logitd.arrays import Floats


@dataclass(slots=True)
class NumericRange:
    """A column's missing count, minimum and maximum. `low` exceeds `high` if every value is missing."""

    missing_count: int
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Floats) -> NumericRange:
        low = float(np.minimum.reduce(values, initial=np.inf))
        if not math.isnan(low):  # NaN propagates, so no value is missing
            return cls(0, low, float(np.maximum.reduce(values, initial=-np.inf)))
        return cls(
            missing_count=int(np.count_nonzero(np.isnan(values))),
            low=float(np.fmin.reduce(values, initial=np.inf)),
            high=float(np.fmax.reduce(values, initial=-np.inf)),
        )

    def __add__(self, other: NumericRange) -> NumericRange:
        missing_count = self.missing_count + other.missing_count
        return NumericRange(missing_count, min(self.low, other.low), max(self.high, other.high))

    @property
    def is_finite(self) -> bool:
        """Whether no value is infinite."""
        return -math.inf < self.low and self.high < math.inf
