"""The options of fits and updates, and the checks for combinations that conflict."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from logitd.options.base import MODEL_ID_PATTERN, NAME_PATTERN, Options, StringList, _parse_string_list
from logitd.options.reading import PreviewOptions, SourceOptions
from logitd.options.scoring import ScoreOptions, Threshold

DEFAULT_SPLINE_DF = 4
PenaltyStrength = Annotated[float, Field(ge=0, le=1e100)]
CovarianceKind = Literal["model", "robust", "clustered"]


class PromoteOptions(Options):
    promote: Literal["auto"] | bool = Field(
        "auto", description="Whether the new version becomes live: auto, true or false."
    )


class UpdateOptions(PromoteOptions, SourceOptions):
    threshold: Threshold | None = Field(
        None, description="For two classes: the new threshold, from 0 to 1. Without a table, nothing else changes."
    )


class NameOptions(PromoteOptions):
    name: str | None = Field(
        None,
        description="A name has up to 64 letters, digits, '.', '_' and '-', starts with a letter or digit, "
        "and is not in the format of a model id.",
    )

    @field_validator("name")
    @classmethod
    def _validate_name(cls, value: str | None) -> str | None:
        if value is not None and (not NAME_PATTERN.fullmatch(value) or MODEL_ID_PATTERN.fullmatch(value)):
            raise ValueError
        return value


class TrainOptions(NameOptions, ScoreOptions, SourceOptions, PreviewOptions):
    positive: bool | str | None = Field(None, description="For two classes: the positive class.")
    ordinal: StringList | None = Field(
        None, description="A list of all classes from lowest to highest, for a proportional odds model."
    )
    features: StringList | None = Field(None, description="A list of the only columns to use.")
    ignore: StringList = Field([], description="A list of columns to exclude.")
    categorical: StringList = Field([], description="A list of columns to treat as categorical.")
    numeric: StringList = Field([], description="A list of columns to treat as numeric.")
    reference: StringList = Field([], description="A list of reference levels as column=level.")
    missing: Literal["zero", "mean", "constant", "drop", "similar", "regression"] = Field(
        "zero", description="How missing numeric values are imputed: zero, mean, constant, drop, similar or regression."
    )
    zero_indicator: bool = Field(
        True, description="false omits the term column=0 that a numeric feature with 10 or more imputed zeros gets."
    )
    fill_value: float | None = Field(None, description="The value that missing=constant imputes.")
    terms: Literal["linear", "smooth", "auto", "binned"] = Field(
        "linear",
        description="linear, smooth for a curve of each numeric feature, auto for curves and the pairs that help, "
        "or binned for a scorecard.",
    )
    pdo: float = Field(
        20, gt=0, le=1e6, description="With terms=binned, the points that double the odds: above 0, up to 1,000,000."
    )
    base_score: float = Field(
        600, ge=-1e6, le=1e6, description="With terms=binned, the points at base_odds, from -1,000,000 to 1,000,000."
    )
    base_odds: float = Field(
        50, gt=0, description="With terms=binned, the odds against the positive class at base_score, above 0."
    )
    splines: StringList = Field([], description="A list of numeric features that get a curve.")
    spline_df: int = Field(
        DEFAULT_SPLINE_DF,
        ge=2,
        le=50,
        description="With l2=0 or firth, the degrees of freedom of each curve, from 2 to 50.",
    )
    interactions: StringList = Field([], description="A list of pairs of features as a:b.")
    monotone: StringList = Field([], description="A list of column=increasing or column=decreasing.")
    l2: Literal["auto"] | PenaltyStrength = Field(
        "auto", description="The L2 penalty strength: auto, or a number of at least 0."
    )
    l1: PenaltyStrength = Field(0, description="The L1 penalty strength: a number of at least 0.")
    firth: bool = Field(False, description="true uses Firth's bias-reduced fit, for two classes.")
    weight: str | None = Field(None, description="A column of row weights.")
    weight_type: Literal["auto", "frequency", "sampling"] = Field(
        "auto",
        description="frequency if a weight counts repeated rows, sampling if only the ratios of weights matter, "
        "or auto, which is frequency if every weight is a whole number.",
    )
    group: str | None = Field(
        None,
        description="A column of subjects or clusters, whose rows stay in one fold, or none. "
        "By default, a repeated identifier.",
    )
    covariance: Literal["auto", CovarianceKind] = Field(
        "auto",
        description="The covariance behind standard errors: model, robust (HC0), clustered (by group), or auto, "
        "which is clustered with a group, robust with sampling weights, and otherwise model.",
    )
    time: str | None = Field(
        None, description="A column of dates or numbers. Validation and tuning hold out the latest fifth of the rows."
    )
    trials: str | None = Field(
        None, description="A column of trial counts. The target is then a count of successes, or their proportion."
    )
    offset: str | None = Field(None, description="A column of fixed log-odds.")
    solver: Literal["auto", "newton", "lbfgs", "gradient", "sgd"] = Field(
        "auto", description="The solver: auto, newton, lbfgs, gradient or sgd."
    )
    standardize: bool = Field(
        True, description="true applies the penalty to numeric features scaled by their standard deviation."
    )
    fit_intercept: bool = Field(True, description="false fits without an intercept.")
    learning_rate: float | None = Field(None, gt=0, description="The step size of gradient or sgd, above 0.")
    max_iter: int | None = Field(
        None, ge=1, le=10**9, description="The maximum number of iterations or passes, at least 1."
    )
    tolerance: float | None = Field(
        None, ge=0, description="The convergence tolerance, at least 0. With 0, the solver never stops early."
    )
    init: Literal["zeros", "ones"] | None = Field(None, description="The initial coefficients: zeros or ones.")
    shuffle: bool = Field(True, description="false makes sgd process the rows in order.")
    schedule: Literal["constant", "decay"] | None = Field(
        None, description="The learning rate schedule of sgd: constant or decay."
    )
    seed: int = Field(
        0, ge=0, lt=2**32, description="The random seed for folds, samples and shuffles, from 0 to 2^32 - 1."
    )
    validation: Literal["auto", "none"] | Annotated[int, Field(ge=2, le=100)] = Field(
        "auto", description="auto, none, or a number of folds from 2 to 100."
    )

    @field_validator("positive", mode="before")
    @classmethod
    def _convert_number_to_string(cls, value: Any) -> Any:
        return str(value) if type(value) in (int, float) else value

    @field_validator("ordinal", mode="before")
    @classmethod
    def _convert_booleans_to_strings(cls, value: Any) -> Any:
        labels = _parse_string_list(value)
        if not isinstance(labels, list):
            return labels
        return [str(label).lower() if isinstance(label, bool) else label for label in labels]

    @property
    def is_penalized(self) -> bool:
        return not self.firth and (self.l2 != 0 or self.l1 > 0)

    @property
    def is_first_order(self) -> bool:
        return self.solver in ("gradient", "sgd")

    @property
    def has_penalized_curves(self) -> bool:
        return self.is_penalized and (self.terms != "linear" or bool(self.splines))

    def find_conflicts(self) -> Iterator[str]:
        yield from self._find_scorecard_conflicts()
        yield from self._find_term_conflicts()
        yield from self._find_covariance_conflicts()
        if self.ordinal is not None:
            yield from self._find_ordinal_conflicts()
        solver_option = f"solver={self.solver}"
        if self.firth and (self.l1 or self.l2 not in ("auto", 0)):
            penalty_option = "l1" if self.l1 else "l2"
            yield f"firth replaces the penalty, so it cannot be combined with {penalty_option}. Omit one of them."
        if self.firth and self.solver not in ("auto", "newton"):
            yield f"firth is not supported by {solver_option}. Omit solver."
        if self.l1 and self.solver != "auto":
            yield f"l1 is not supported by {solver_option}, which produces no exact zeros. Omit solver."
        if self.learning_rate and not self.is_first_order:
            yield f"learning_rate has no effect with {solver_option}. Omit it, or use solver=gradient or solver=sgd."
        if (self.schedule or not self.shuffle) and self.solver != "sgd":
            sgd_option = "schedule" if self.schedule else "shuffle"
            yield f"{sgd_option} has no effect with {solver_option}. Omit it, or use solver=sgd."
        if (self.missing == "constant") != (self.fill_value is not None):
            yield "missing=constant and fill_value require each other. Set both or neither."
        if self.weight_type != "auto" and self.weight is None:
            yield "weight_type has no effect without weight. Name the column of weights, or omit weight_type."
        if self.time is not None and isinstance(self.validation, int):
            yield (
                f"time holds out the latest fifth of the rows, so it cannot be combined with "
                f"validation={self.validation}. Omit one of them."
            )
        if self.source and self.solver == "sgd":
            yield "solver=sgd needs random row access, so it cannot stream a source. Omit solver, or upload the table."
        if self.promote is True and self.name is None:
            yield "promote=true requires a name. Add name, or omit promote."

    def _find_covariance_conflicts(self) -> Iterator[str]:
        if self.covariance in ("auto", "model"):
            return
        covariance_option = f"covariance={self.covariance}"
        if self.firth:
            yield (
                f"{covariance_option} cannot be combined with firth, because it is far too small for separated rows. "
                "Use l2=0 instead of firth, or omit covariance."
            )
        if self.is_penalized:
            penalty_option = f"l1={self.l1:g}" if self.l1 else f"l2={self.l2}"
            yield (
                f"{covariance_option} cannot be combined with {penalty_option}, because a penalized fit has no "
                "standard errors. Set l2=0 without l1, or omit covariance."
            )

    def _find_ordinal_conflicts(self) -> Iterator[str]:
        if self.positive is not None:
            yield "positive cannot be combined with ordinal, whose order sets the direction. Omit positive."
        if self.trials is not None:
            yield "trials cannot be combined with ordinal. Send a row for each class, with its count in weight."
        if not self.fit_intercept:
            yield "fit_intercept=false cannot be combined with ordinal, whose cutpoints are intercepts. Omit it."
        if self.solver == "sgd":
            yield "ordinal is not supported by solver=sgd. Omit solver."

    def _find_scorecard_conflicts(self) -> Iterator[str]:
        if self.terms != "binned":
            for option in ("pdo", "base_score", "base_odds"):
                if getattr(self, option) != type(self).model_fields[option].default:
                    yield f"{option} has no effect with terms={self.terms}. Omit it, or set terms=binned."
            return
        if not self.is_penalized:
            yield (
                f"terms=binned chooses its bins from the target, which would invalidate the p-values of "
                f"{'firth' if self.firth else 'l2=0'}. Omit one of them."
            )
        for option in ("splines", "interactions", "offset", "reference"):
            if getattr(self, option):
                yield f"terms=binned cannot be combined with {option}: its only terms are bins. Omit one of them."

    def _find_term_conflicts(self) -> Iterator[str]:
        curve_option = "splines" if self.terms == "linear" else f"terms={self.terms}"
        term_option = "monotone" if self.monotone else curve_option
        unpenalized_option = "firth" if self.firth else "l2=0"
        if self.terms == "auto" and not self.is_penalized:
            yield (
                f"terms=auto requires a penalty, and would invalidate the p-values of {unpenalized_option}. "
                "Omit one of them, or name the terms with splines and interactions."
            )
        if self.monotone and not self.is_penalized:
            yield f"monotone would invalidate the p-values of {unpenalized_option}. Omit one of them."
        if self.monotone and self.missing in ("similar", "regression"):
            yield (
                f"monotone cannot hold with missing={self.missing}, under which a feature also changes the imputed "
                "values of the others. Use missing=mean, or omit monotone."
            )
        if self.spline_df != DEFAULT_SPLINE_DF and (self.is_penalized or not (self.splines or self.terms == "smooth")):
            yield "spline_df has no effect without splines or terms=smooth, or with a penalty. Omit it, or add l2=0."
        if self.has_penalized_curves or self.monotone:
            is_set = {"l1": self.l1 > 0, "solver": self.solver != "auto", "fit_intercept": not self.fit_intercept}
            for option in filter(is_set.get, is_set):
                yield f"{term_option} cannot be combined with {option}. Omit one of them."
