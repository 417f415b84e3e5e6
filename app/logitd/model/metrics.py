"""The metrics that validation stores and that evaluation returns."""

from bisect import bisect_left, bisect_right
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from logitd.record import StoredRecord


def _convert_whole_number(value: float) -> int | float:
    return int(value) if value.is_integer() and value < 2**53 else float(value)


Fraction = Annotated[float, Field(ge=0, le=1)]
# A count of rows, unless they have weights. A whole float is converted to an integer.
Weight = Annotated[int | float, Field(ge=0, le=1e100), AfterValidator(_convert_whole_number)]


class Baseline(StoredRecord):
    """The metrics of always predicting the class frequencies of the same rows."""

    accuracy: Fraction
    log_loss: float


class LiftDecile(StoredRecord):
    rows: Weight
    rate: Fraction  # of the positive class
    lift: NonNegativeFloat | None  # `rate` over that of all rows; null without positive rows
    gain: Fraction | None  # the fraction of all positive rows in this decile and the higher ones


class DecisionMetrics(StoredRecord):
    """All are null in format 1, and all but `baseline` are null for three or more classes."""

    baseline: Baseline | None = None
    auc_low: Fraction | None = None
    auc_high: Fraction | None = None
    ks: Fraction | None = None
    average_precision: Fraction | None = None
    calibration_slope: float | None = None
    lift: list[LiftDecile] | None = None


class CalibrationBin(StoredRecord):
    predicted: Fraction
    observed: Fraction
    rows: Weight
    low: Fraction  # of the 95% interval of `observed`
    high: Fraction


class ThresholdTable(StoredRecord):
    """The weights of the validation rows whose probability exceeds each of the increasing `thresholds`."""

    positive_weight: Weight  # of all rows
    negative_weight: Weight
    thresholds: list[Fraction]
    true_positives: list[Weight]
    false_positives: list[Weight]
    expected_positives: list[Weight]  # `true_positives` without their sampling noise

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        columns = (self.true_positives, self.false_positives, self.expected_positives)
        if any(len(column) != len(self.thresholds) for column in columns):
            raise ValueError("each column of the threshold table must match its thresholds")
        if self.thresholds != sorted(set(self.thresholds) | {0, 1}):
            raise ValueError("the thresholds must increase from 0 to 1")
        if not self.positive_weight + self.negative_weight:
            raise ValueError("the threshold table must have a positive weight")
        if max(self.true_positives) > self.positive_weight or max(self.false_positives) > self.negative_weight:
            raise ValueError("the threshold table cannot flag more than the weight of a class")
        return self

    def find_flagged_weights(self, threshold: float) -> tuple[float, float] | None:
        """Return the true and false positives at `threshold`, or None if its neighbors in the table differ in them."""
        indices = (bisect_right(self.thresholds, threshold) - 1, bisect_left(self.thresholds, threshold))
        lower, upper = ((self.true_positives[index], self.false_positives[index]) for index in indices)
        return lower if lower == upper else None
