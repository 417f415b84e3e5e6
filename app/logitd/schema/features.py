"""The table schema: the columns of a training table, and the type of each feature."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, StrictBool, StrictInt, StrictStr, model_validator

from logitd.arrays import Floats
from logitd.record import StoredRecord
from logitd.schema.imputation import Imputer
from logitd.schema.levels import MISSING_LEVEL, PERIOD_TOKEN, LevelCodes
from logitd.tables.cells import format_level, normalize_column_name
from logitd.tables.dates import SECONDS_PER_DAY

MIN_DATE_MARGIN_DAYS = 31
MIN_MISSING_COUNT = 10  # fewer missing values get no column of their own, whose coefficient would be noise
NUMBER_MARGIN_FACTOR = 2  # times the width of the training range; new rows of real tables rarely exceed it

Label = StrictBool | StrictInt | StrictStr
WeightType = Literal["frequency", "sampling"]


class NumericFeature(StoredRecord):
    """A column of numbers, or of dates as days since 1970."""

    name: str
    type: Literal["numeric", "datetime"]
    missing_count: int = Field(default=0, alias="missing")
    low: float = 0
    high: float = 0
    unit: str = ""
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    is_offset: bool = Field(default=False, alias="offset")

    @property
    def is_zero_out_of_range(self) -> bool:
        return self.type == "numeric" and not self.is_offset and not self.low <= 0 <= self.high

    @property
    def marginal_terms(self) -> list[str]:
        return [self.name]

    @property
    def expected_range(self) -> tuple[float, float]:
        """The bounds outside which a value is far from those of training."""
        width = self.high - self.low
        if self.type == "datetime":
            margin = max(width, MIN_DATE_MARGIN_DAYS)
        else:
            margin = NUMBER_MARGIN_FACTOR * (width or max(abs(self.high), 1))
        return self.low - margin, self.high + margin

    def format_values(self, values: Floats) -> list[float] | list[str]:
        """Return `values` as a request would send them: as numbers or ISO dates."""
        if self.type == "numeric":
            return list(values.tolist())
        timestamps = np.rint(values * SECONDS_PER_DAY).astype("datetime64[s]")
        return list(np.datetime_as_string(timestamps, unit="s" if (values % 1).any() else "D").tolist())


class CategoricalFeature(StoredRecord):
    name: str
    type: Literal["categorical"] = "categorical"
    missing_count: int = Field(default=0, alias="missing")
    levels: Annotated[list[str], Field(min_length=1)]
    reference: str | None = None
    aliases: dict[str, str] = {}  # the level of each variant
    missing_tokens: list[str] = []  # missing in this feature, besides the standard tokens and `missing_values`

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        levels = set(self.levels)
        if len(levels) < len(self.levels):
            raise ValueError("levels must be distinct")
        if not levels | {None} >= {*self.aliases.values(), self.reference}:
            raise ValueError("the reference and every alias must name a level")
        return self

    @property
    def reference_index(self) -> int:
        """The level that marginal effects compare with. It is the first if the coefficients have no reference."""
        return 0 if self.reference is None else self.levels.index(self.reference)

    @property
    def marginal_terms(self) -> list[str]:
        reference = self.levels[self.reference_index]
        return [f"{self.name}={level}" for level in self.levels if level != reference]

    @property
    def has_averaged_rows(self) -> bool:
        """Whether training had missing values, but too few for a level. Those rows count as the average row."""
        return self.missing_count > 0 and MISSING_LEVEL not in self.levels


Feature = Annotated[NumericFeature | CategoricalFeature, Field(discriminator="type")]


class TableSchema(StoredRecord):
    columns: list[str]  # of the training table, in order, with the target
    target: str
    classes: Annotated[list[Label], Field(min_length=2)]
    class_aliases: dict[str, str] = {}
    positive: Label | None  # for two classes
    is_ordinal: bool = Field(default=False, alias="ordinal")  # `classes` is in increasing order
    features: Annotated[list[Feature], Field(min_length=1)]
    weight_column: str | None = Field(default=None, alias="weight")
    weight_type: WeightType = "frequency"
    weight_unit: PositiveFloat = 1  # the weight that counts as one row: the mean of the first fit's sampling weights
    group_column: str | None = Field(default=None, alias="group")
    trials_column: str | None = Field(default=None, alias="trials")
    is_target_proportion: bool = Field(default=False, alias="proportions")  # of the trials; otherwise a count
    missing_values: list[str] = []
    imputer: Imputer

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if len(set(map(normalize_column_name, self.columns))) < len(self.columns):
            raise ValueError("columns must be distinct")
        used_columns = [self.target, *(feature.name for feature in self.features)]
        if self.weight_column:
            used_columns.append(self.weight_column)
        if len(set(used_columns) & set(self.columns)) < len(used_columns):
            raise ValueError("the target, weight and features must be distinct columns")
        self.imputer.check_shapes(len(self.numeric_features), len(self.categorical_features))
        return self

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        class_names = set(self.class_names)
        if len(class_names) < len(self.classes) or not class_names >= set(self.class_aliases.values()):
            raise ValueError("classes must be distinct, and every alias must name one")
        valid_positives = self.classes if len(self.classes) == 2 else [None]
        if self.positive not in valid_positives:
            raise ValueError("positive must be one of two classes, or null for more")
        if self.is_ordinal and self.positive == self.classes[0]:
            raise ValueError("positive must be the higher of two ordinal classes")
        return self

    @cached_property
    def numeric_features(self) -> list[NumericFeature]:
        return [feature for feature in self.features if isinstance(feature, NumericFeature)]

    @cached_property
    def categorical_features(self) -> list[CategoricalFeature]:
        return [feature for feature in self.features if isinstance(feature, CategoricalFeature)]

    @cached_property
    def input_features(self) -> list[NumericFeature | CategoricalFeature]:
        """The features in the order of an encoded row: numeric, then categorical."""
        return [*self.numeric_features, *self.categorical_features]

    @cached_property
    def input_indices(self) -> dict[str, int]:
        """Each feature's index in `input_features`, by name."""
        return {feature.name: index for index, feature in enumerate(self.input_features)}

    @cached_property
    def class_names(self) -> list[str]:
        return [format_level(label) for label in self.classes]

    @property
    def score_classes(self) -> list[Label]:
        """The class whose probability each score increases. For an ordinal target it is the highest."""
        if self.positive is not None:
            return [self.positive]
        return self.classes[-1:] if self.is_ordinal else self.classes

    @cached_property
    def class_codes(self) -> LevelCodes:
        missing_values = [] if self.trials_column else self.missing_values  # the labels of trials are generated
        return LevelCodes(self.target, self.class_names, self.class_aliases, [*missing_values, PERIOD_TOKEN])

    @cached_property
    def level_codes(self) -> list[LevelCodes]:
        return [
            LevelCodes(feature.name, feature.levels, feature.aliases, [*self.missing_values, *feature.missing_tokens])
            for feature in self.categorical_features
        ]
