"""The immutable model, as it is stored."""

from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AwareDatetime, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from logitd.arrays import Floats
from logitd.glm.families import Family
from logitd.model.hessian import count_vector_entries, get_diagonal
from logitd.model.metrics import CalibrationBin, DecisionMetrics, ThresholdTable, Weight
from logitd.model.migrations import migrate_model
from logitd.model.training_request import TrainingRequest
from logitd.options import NAME_PATTERN, CovarianceKind, Threshold
from logitd.record import ModelWarning, StoredRecord
from logitd.schema.features import TableSchema, WeightType
from logitd.tables.detected_format import is_unicode_encoding
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term

Points = list[tuple[float, float]]


class Training(StoredRecord):
    rows: PositiveInt
    dropped_rows: NonNegativeInt
    solver: Literal["auto", "newton", "lbfgs", "gradient", "sgd"]
    l2: NonNegativeFloat
    l1: NonNegativeFloat
    firth: bool
    fit_intercept: bool
    missing: str
    weight_type: WeightType | None = None
    converged: bool
    iterations: NonNegativeInt
    log_likelihood: float | None
    null_log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    pseudo_r2: float | None = None  # McFadden's
    covariance: CovarianceKind | None = None  # behind the standard errors, if there are any
    cluster_count: PositiveInt | None = Field(default=None, alias="clusters")
    intervals: Literal["wald", "profile"] | None = None
    passes: dict[str, int] | None = None  # by stage, over a table that is not in memory
    seconds: dict[str, float]


class Validation(DecisionMetrics):
    method: str
    group: str | None = None  # the column whose rows stayed in one fold
    time: str | None = None  # the column whose latest rows were held out
    rows: int
    accuracy: float | None  # null after a change to a threshold at which the rows were not counted
    error_rate: float | None
    log_loss: float
    brier: float
    auc: float | None
    confusion_matrix: list[list[Weight]] | None = None  # (true class, predicted class)


class ValidatedAuc(StoredRecord):
    auc: Annotated[float, Field(ge=0, le=1)]
    rows: PositiveInt


class PromotionCheck(StoredRecord):
    code: Literal["quality", "labels", "row_count", "features", "leakage"]
    passed: bool
    detail: str


class Promotion(StoredRecord):
    compared_with: str | None  # the id of the version that was live, if any
    checks: list[PromotionCheck]


class Significance(StoredRecord):
    std_error: float | None
    p_value: float | None
    ci_low: float | None
    ci_high: float | None


class TermTest(StoredRecord):
    """A chi-squared test that all coefficients of an effect are 0."""

    statistic: NonNegativeFloat
    p_value: Annotated[float, Field(ge=0, le=1)]


class MarginalEffects(StoredRecord):
    """One value for each of the `marginal_terms` of each input feature."""

    effects: list[float]
    std_errors: list[PositiveFloat | None] | None = None


class CoefficientPaths(StoredRecord):
    """Selected coefficients at selected iterations of the solver."""

    iterations: Annotated[list[NonNegativeInt], Field(min_length=1)]
    labels: Annotated[list[str], Field(min_length=1, max_length=100)]
    values: list[list[float]]  # (labels, iterations)

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if list(map(len, self.values)) != [len(self.iterations)] * len(self.labels):
            raise ValueError("values must match labels and iterations")
        return self


class Curves(StoredRecord):
    roc: dict[str, Points] = {}  # by class, from validation
    calibration: dict[str, Points] = {}
    calibration_bins: dict[str, list[CalibrationBin]] = {}  # one for each point of `calibration`; none in format 1
    precision_recall: dict[str, Points] = {}  # (recall, precision)
    thresholds: ThresholdTable | None = None  # for two classes
    convergence: Points = []
    coefficient_paths: CoefficientPaths | None = None


class UpdateState(StoredRecord):
    """What an update needs besides the Hessian. The first four fields have a value for each dense column."""

    center: list[float] = Field(alias="centre")
    scale: list[PositiveFloat]
    deviation: list[NonNegativeFloat]
    penalty_factors: list[NonNegativeFloat] = Field(alias="units")
    total_weight: PositiveFloat = Field(alias="weight")  # of all rows so far
    gradient: list[float] = Field(default=[], alias="slope")  # of the objective without its L1 term; empty if it is 0
    pass_count: NonNegativeInt = Field(default=0, alias="passes")
    step: PositiveFloat | None = None
    learning_rate: PositiveFloat | None = None
    schedule: Literal["constant", "decay"] | None = None
    shuffle: bool = True
    seed: NonNegativeInt = 0
    earlier_auc: ValidatedAuc | None = None  # `validated_auc` of the parent
    requested_covariance: Literal["auto", CovarianceKind] = "auto"  # the option of the first fit


class NumericMoments(StoredRecord):
    """The weighted mean and standard deviation of each numeric feature over all rows so far, after imputation."""

    means: list[float]
    deviations: list[NonNegativeFloat]


class Scorecard(StoredRecord):
    """The scale of a binned model's points, and the counts of each column over all rows so far."""

    pdo: PositiveFloat
    base_score: float
    base_odds: PositiveFloat
    row_counts: list[NonNegativeInt]
    negative_weights: list[NonNegativeFloat]
    positive_weights: list[NonNegativeFloat]


class Model(StoredRecord):
    format: Literal[2] = 2
    id: str = ""  # empty until the model is stored
    name: Annotated[str, Field(pattern=f"^{NAME_PATTERN.pattern}$")] | None = None
    version: PositiveInt | None = None
    parent: str | None = None  # the model that this one updates
    created_at: AwareDatetime
    table_schema: TableSchema = Field(alias="table")
    terms: list[Term]
    family: Family
    penalty_strengths: list[NonNegativeFloat]  # the L2 strength of each term
    threshold: Threshold
    coefficients: list[list[float]]  # (scores, columns), in the table's units
    fixed_columns: list[NonNegativeInt] = Field(default=[], alias="held")  # at 0: reference and redundant columns
    column_means: list[float] = Field(alias="means")  # the average training row of the design matrix
    measured_moments: NumericMoments | None = None  # read it through `numeric_moments`
    measured_importances: dict[int, NonNegativeFloat] = {}  # by index in spec.effects, where no closed form exists
    effective_dfs: dict[int, float] = {}  # by term index, where a penalty was learned
    # Of each numeric feature's observed values, at the probabilities (i + 0.5) / n. Empty where they are unknown.
    quantiles: list[list[float]] = []
    significance: list[list[Significance | None]] | None = None
    term_tests: dict[int, TermTest] = {}  # by index in spec.effects
    variance_inflations: dict[int, NonNegativeFloat] = {}  # by index in spec.effects
    # The robust or clustered covariance of the flattened coefficients, in the coordinates of the stored Hessian:
    # its upper triangle in row-major order. Empty for any other covariance, and where that Hessian is not a matrix.
    sandwich_covariance: list[float] = []
    cutpoint_significance: list[Significance] = []  # of an ordinal model that has `significance`
    marginal_effects: MarginalEffects | None = None
    scorecard: Scorecard | None = None
    training: Training
    validation: Validation | None
    curves: Curves
    detected_format: dict[str, Any] = Field(alias="input")
    inherited_encoding: str | None = None  # the parent's `training_encoding`
    warnings: list[ModelWarning]
    promotion: Promotion | None = None
    request: TrainingRequest | None = None  # that created this model; an import keeps it
    first_request: TrainingRequest | None = None  # of an update: the request of the first fit
    update_state: UpdateState = Field(alias="continuation")

    @model_validator(mode="before")
    @classmethod
    def _migrate_format(cls, document: Any) -> Any:
        return migrate_model(document)

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        spec = self.spec
        state = self.update_state
        for rows in (self.coefficients, self.significance or self.coefficients):
            if list(map(len, rows)) != [spec.column_count] * spec.family.score_count:
                raise ValueError(f"there must be {spec.column_count} coefficients for each class")
        if len(self.column_means) != spec.column_count or max(self.fixed_columns, default=0) >= spec.column_count:
            raise ValueError("means and held must match the coefficients")
        if len(self.cutpoint_significance) not in (0, spec.family.class_count - 1):
            raise ValueError("cutpoint_significance must match the cutpoints")
        if len(self.penalty_strengths) != len(self.terms):
            raise ValueError("penalty_strengths must match the terms")
        if len(self.quantiles) not in (0, len(self.table_schema.numeric_features)):
            raise ValueError("quantiles must match the numeric features")
        if len(state.gradient) not in (0, spec.coefficient_count):
            raise ValueError("slope must match the coefficients")
        if len(self.sandwich_covariance) not in (0, spec.coefficient_count * (spec.coefficient_count + 1) // 2):
            raise ValueError("sandwich_covariance must match the coefficients")
        dense_fields = (state.center, state.scale, state.deviation, state.penalty_factors)
        if any(len(values) != spec.dense_column_count for values in dense_fields):
            raise ValueError("centre, scale, deviation and units must match the dense columns")
        moments = self.numeric_moments
        if not len(moments.means) == len(moments.deviations) == len(self.table_schema.numeric_features):
            raise ValueError("measured_moments must match the numeric features")
        return self

    @model_validator(mode="after")
    def _check_marginal_effects(self) -> Self:
        if stored := self.marginal_effects:
            schema = self.table_schema
            level_count = sum(len(feature.levels) - 1 for feature in schema.categorical_features)
            lengths = {len(values) for values in (stored.effects, stored.std_errors) if values is not None}
            if lengths != {len(schema.numeric_features) + level_count}:
                raise ValueError("marginal_effects must match the features")
        return self

    @model_validator(mode="after")
    def _check_scorecard(self) -> Self:
        scorecard = self.scorecard
        spec = self.spec
        if scorecard is None:
            if spec.has_bins:
                raise ValueError("a model with bins must have a scorecard")
            return self
        binned_features = sorted(term.features for term in self.terms if term.is_binned and len(term.bases) == 1)
        if binned_features != sorted(spec.effects) or len(self.terms) != len(spec.effects) + 1:
            raise ValueError("a scorecard must have exactly one term of bins for each feature")
        counts = (scorecard.row_counts, scorecard.negative_weights, scorecard.positive_weights)
        if spec.family.kind != "binomial" or any(
            len(values) != spec.column_count or not values[0] for values in counts
        ):
            raise ValueError("scorecard must have the counts of two classes for each coefficient")
        return self

    @cached_property
    def spec(self) -> ModelSpec:
        return ModelSpec(table_schema=self.table_schema, terms=self.terms, family=self.family)

    @cached_property
    def numeric_moments(self) -> NumericMoments:
        """In format 1, which has no `measured_moments`, the dense columns are the numeric features."""
        if self.measured_moments:
            return self.measured_moments
        feature_count = len(self.table_schema.numeric_features)
        means = self.column_means[1 : 1 + feature_count]
        return NumericMoments(means=means, deviations=self.update_state.deviation[:feature_count])

    @property
    def coefficient_count(self) -> int:
        return self.spec.coefficient_count

    @property
    def is_incremental_fit(self) -> bool:
        """Whether an update with rows gave the coefficients. A change of the threshold alone also has a `parent`."""
        return bool(self.parent and self.validation and self.validation.method == "progressive")

    @property
    def display_name(self) -> str:
        return self.name or self.id

    @property
    def training_encoding(self) -> str | None:
        """The encoding of the latest training file that was not Unicode, including those of the model's parents."""
        encoding = self.detected_format.get("encoding")
        with suppress(LookupError, ValueError):  # an imported model can have any value here
            if isinstance(encoding, str) and not is_unicode_encoding(encoding):
                "a".encode(encoding)  # raises for a codec that is not a text encoding
                return encoding
        return self.inherited_encoding

    @property
    def validated_auc(self) -> ValidatedAuc | None:
        """The mean AUC of the first fit and every update, weighted by rows. One batch alone may be small or narrow."""
        earlier = self.update_state.earlier_auc
        if self.validation is None or self.validation.auc is None:
            return earlier
        auc = self.validation.auc
        row_count = self.validation.rows
        if earlier:
            row_count += earlier.rows
            auc += (earlier.auc - auc) * earlier.rows / row_count
        return ValidatedAuc(auc=min(max(auc, 0), 1), rows=row_count)

    def validate_hessian(self, hessian: Floats) -> Floats:
        """Return `hessian` if an update of this model can use it, and raise ValueError otherwise."""
        size = self.coefficient_count
        valid_shapes = [(0,)] if self.training.solver == "sgd" else [(count_vector_entries(self.spec),), (size, size)]
        if hessian.shape not in valid_shapes or not np.isfinite(hessian).all():
            raise ValueError("the curvature must match the coefficients")
        if (get_diagonal(hessian, self.spec) < 0).any():
            raise ValueError("the curvature cannot be negative")
        return hessian
