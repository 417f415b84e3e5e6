"""The options of predictions, evaluations and thresholds."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from logitd.options.base import Options, StringList
from logitd.options.reading import ReadOptions, SourceOptions

DEFAULT_THRESHOLD = 0.5
ErrorCost = Annotated[float, Field(ge=0, le=1e100)]
Threshold = Annotated[float, Field(ge=0, le=1)]
PREDICTION_MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class ScoreOptions(ReadOptions):
    threshold: Threshold | None = Field(
        None, description="For two classes: the probability above which the label is positive, from 0 to 1."
    )


class EvaluateOptions(ScoreOptions, SourceOptions):
    by: str | None = Field(None, description="A column whose values each get their own metrics, as segments.")


class ThresholdsOptions(Options):
    false_negative_cost: ErrorCost = Field(1, description="The cost of a positive row that is not flagged, 0 or more.")
    false_positive_cost: ErrorCost = Field(1, description="The cost of a negative row that is flagged, 0 or more.")

    def find_conflicts(self) -> Iterator[str]:
        if not (self.false_negative_cost or self.false_positive_cost):
            yield "false_negative_cost and false_positive_cost cannot both be 0. Set one of them above 0."


class PredictOptions(ScoreOptions):
    model: str = Field(description="A model's id, a name for its live version, or name@version.")
    explain: bool = Field(False, description="true adds each feature's contribution to the score.")
    interval: float | None = Field(
        None, gt=0, lt=1, description="The level of an interval for each probability, between 0 and 1, such as 0.95."
    )
    top: int | None = Field(
        None, ge=1, le=10**12, description="Return only this many rows, at least 1: the most probable, in order."
    )
    reasons: int | None = Field(
        None, ge=1, description="The number of effects, at least 1, to list as raising each row's probability most."
    )
    keep: StringList | None = Field(
        None, description="A list of the input columns to return. By default, a table has all and JSON has none."
    )
