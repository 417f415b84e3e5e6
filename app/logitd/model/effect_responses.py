"""The JSON response of `GET /models/{model}/effects/{name}`."""

from typing import Any

from pydantic import Field

from logitd.model.responses import BaseResponse
from logitd.schema.features import Label


class Distribution(BaseResponse):
    """The training distribution of a feature."""

    edges: list[Any] | None = Field(description="The edges of the bins. Null for levels, which are their own bins.")
    fractions: list[float] = Field(description="The weighted fraction of the training rows in each bin.")


class ZeroEffect(BaseResponse):
    """The effect of 0 and of a missing value, where that is apart from the curve."""

    log_odds: Any = Field(description="A number or, for three or more classes, one for each class.")
    low: Any
    high: Any
    fraction: float = Field(description="The weighted fraction of the training rows.")


class EffectResponse(BaseResponse):
    name: str
    features: list[str]
    classes: list[Label] = Field(description="The positive class of two, or all of three or more.")
    values: list[Any] = Field(description="The numbers, ISO dates or levels of the first feature.")
    y_values: list[Any] | None = Field(description="Those of a pair's second feature.")
    log_odds: list[Any] = Field(
        description="The contribution, indexed by class (for three or more), by value and by y_value (for a pair)."
    )
    low: list[Any] | None = Field(description="The pointwise 95% band, in the shape of log_odds.")
    high: list[Any] | None
    zero: ZeroEffect | None
    distribution: Distribution | None
    y_distribution: Distribution | None
