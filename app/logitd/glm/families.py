"""Families: how scores become probabilities, and the second derivatives of the log loss.

Scores have the shape (score_count, rows). Probabilities are in the order of the schema's classes.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from logitd.arrays import Floats, Ints
from logitd.record import StoredRecord

MAX_EXPONENT = 700  # exp overflows above 709
MIN_VARIANCE = 1e-24  # keeps products clear of subnormal numbers, which are a hundred times slower
MIN_FLOAT64_VARIANCE = 1e-200  # the same in double precision, and negligible even times a squared outlier
MIN_LOG_GAP = -50
MAX_LOG_GAP = 20


class Targets(NamedTuple):
    labels: Ints  # as `encode_labels` returns them
    sample_weights: Floats

    def select_rows(self, rows: Ints | slice) -> Targets:
        return Targets(self.labels[rows], self.sample_weights[rows])


class RowHessians(NamedTuple):
    """Second derivatives of each row's weighted loss with respect to its scores."""

    diagonal: Floats  # (scores, rows)
    factors: Floats | None  # (scores, rows): the entry for scores i != j is -factors[i] * factors[j]


class BaseFamily(StoredRecord):
    @property
    @abstractmethod
    def score_count(self) -> int:
        """The number of scores for each row, and so of rows in the coefficient matrix."""

    @property
    def gap_count(self) -> int:
        """The number of the family's own parameters. They are the last coefficients, whose columns are all 0."""
        return 0

    def bind_coefficients(self, coefficients: Floats) -> Self:
        """Return the family with its own parameters, which it needs for probabilities and derivatives."""
        return self

    @property
    @abstractmethod
    def scored_class_indices(self) -> Sequence[int]:
        """The index of each class whose probability is modeled. Of two classes, that is the positive one."""

    @abstractmethod
    def encode_labels(self, class_indices: Ints) -> Ints:
        """Convert indices into the schema's classes to the labels that the loss takes."""

    @abstractmethod
    def decode_labels(self, labels: Ints) -> Ints:
        """Convert labels back to indices into the schema's classes."""

    @abstractmethod
    def compute_probabilities(self, scores: Floats) -> Floats:
        """Return the (classes, rows) probabilities."""

    @abstractmethod
    def compute_row_probabilities(self, scores: Sequence[float]) -> Sequence[float]:
        """Return one row's probabilities, in plain Python, which is faster than NumPy for one row."""

    @abstractmethod
    def compute_row_hessians(
        self, scores: Floats, targets: Targets, min_variance: float = MIN_VARIANCE
    ) -> RowHessians: ...

    @abstractmethod
    def compute_null_scores(self, label_weights: Floats) -> Floats:
        """Return the scores that predict each label in proportion to `label_weights`."""


class Binomial(BaseFamily):
    """Two classes. The one score is the log-odds of the positive class, whose label is 1."""

    kind: Literal["binomial"] = "binomial"
    positive_class_index: Literal[0, 1] = 1

    @property
    def class_count(self) -> int:
        return 2

    @property
    def score_count(self) -> int:
        return 1

    @property
    def scored_class_indices(self) -> Sequence[int]:
        return [self.positive_class_index]

    def encode_labels(self, class_indices: Ints) -> Ints:
        return class_indices if self.positive_class_index else 1 - class_indices

    def decode_labels(self, labels: Ints) -> Ints:
        return self.encode_labels(labels)

    def compute_probabilities(self, scores: Floats) -> Floats:
        probabilities = np.ones((2, scores.shape[1]))
        odds = probabilities[self.positive_class_index]
        np.exp(np.minimum(scores[0], MAX_EXPONENT), out=odds)
        probabilities /= odds + 1
        return probabilities

    def compute_row_probabilities(self, scores: Sequence[float]) -> Sequence[float]:
        odds = math.exp(min(scores[0], MAX_EXPONENT))
        negative = 1 / (1 + odds)
        positive = odds / (1 + odds)
        return (negative, positive) if self.positive_class_index else (positive, negative)

    def compute_row_hessians(self, scores: Floats, targets: Targets, min_variance: float = MIN_VARIANCE) -> RowHessians:
        probabilities = self.compute_probabilities(scores)
        variances = np.maximum(probabilities[:1] * probabilities[1:], min_variance)
        return RowHessians(variances * targets.sample_weights, None)

    def compute_null_scores(self, label_weights: Floats) -> Floats:
        return np.diff(np.log(label_weights))


class Multinomial(BaseFamily):
    """Three or more classes, with one score each and a softmax."""

    kind: Literal["multinomial"] = "multinomial"
    class_count: int = Field(ge=3)

    @property
    def positive_class_index(self) -> None:
        return None

    @property
    def score_count(self) -> int:
        return self.class_count

    @property
    def scored_class_indices(self) -> Sequence[int]:
        return range(self.class_count)

    def encode_labels(self, class_indices: Ints) -> Ints:
        return class_indices

    def decode_labels(self, labels: Ints) -> Ints:
        return labels

    def compute_probabilities(self, scores: Floats) -> Floats:
        probabilities: Floats = np.exp(scores - scores.max(axis=0))
        probabilities /= probabilities.sum(axis=0)
        return probabilities

    def compute_row_probabilities(self, scores: Sequence[float]) -> Sequence[float]:
        max_score = max(scores)
        exponentials = [math.exp(score - max_score) for score in scores]
        total = sum(exponentials)
        return [exponential / total for exponential in exponentials]

    def compute_row_hessians(self, scores: Floats, targets: Targets, min_variance: float = MIN_VARIANCE) -> RowHessians:
        probabilities = np.maximum(self.compute_probabilities(scores), math.sqrt(min_variance))
        # The floor changes the total. Subtracting from it, not from 1, keeps the Hessian positive semidefinite.
        complements = probabilities.sum(axis=0) - probabilities
        is_dominant = probabilities > 0.9  # where that subtraction cancels
        np.copyto(complements, np.sum(probabilities * ~is_dominant, axis=0), where=is_dominant)
        diagonal = probabilities * complements * targets.sample_weights
        return RowHessians(diagonal, probabilities * np.sqrt(targets.sample_weights))

    def compute_null_scores(self, label_weights: Floats) -> Floats:
        log_weights = np.log(label_weights)
        return np.asarray(log_weights - log_weights[0])


class Ordinal(BaseFamily):
    """Proportional odds for three or more ordered classes: P(label <= k) = sigmoid(cutpoints[k] - score).

    In a fit the first cutpoint is 0, because the score has an intercept. The others are parameterized by the logarithm
    of each gap between adjacent cutpoints, so that all parameter values give increasing cutpoints.
    """

    kind: Literal["ordinal"] = "ordinal"
    class_count: int = Field(ge=3)
    # `bind_coefficients` sets these two, so they are not stored.
    log_gaps: tuple[float, ...] = Field(default=(), exclude=True)
    first_cutpoint: float = Field(default=0, exclude=True)

    @property
    def positive_class_index(self) -> None:
        return None

    @property
    def score_count(self) -> int:
        return 1

    @property
    def gap_count(self) -> int:
        return self.class_count - 2

    @property
    def scored_class_indices(self) -> Sequence[int]:
        return range(self.class_count)

    @cached_property
    def gaps(self) -> Floats:
        return np.asarray(np.exp(np.clip(self.log_gaps, MIN_LOG_GAP, MAX_LOG_GAP)))

    @cached_property
    def cutpoints(self) -> Floats:
        return self.first_cutpoint + np.cumulative_sum(self.gaps, include_initial=True)

    @cached_property
    def gap_factors(self) -> list[float]:
        """P(label = k) is P(label >= k) * P(label <= k) * gap_factors[k]. Unlike a difference, that does not cancel."""
        return [1.0, *(-np.expm1(-self.gaps)).tolist(), 1.0]

    def bind_coefficients(self, coefficients: Floats, first_cutpoint: float = 0) -> Self:
        log_gaps = tuple(coefficients[0, -self.gap_count :].tolist())
        return type(self)(class_count=self.class_count, log_gaps=log_gaps, first_cutpoint=first_cutpoint)

    def encode_labels(self, class_indices: Ints) -> Ints:
        return class_indices

    def decode_labels(self, labels: Ints) -> Ints:
        return labels

    def compute_probabilities(self, scores: Floats) -> Floats:
        odds = np.exp(np.minimum(scores - self.cutpoints[:, None], MAX_EXPONENT))
        probabilities = np.repeat(np.array(self.gap_factors)[:, None], scores.shape[1], axis=1)
        probabilities[:-1] /= 1 + odds
        probabilities[1:] *= odds / (1 + odds)
        return probabilities

    def compute_row_probabilities(self, scores: Sequence[float]) -> Sequence[float]:
        probabilities = self.gap_factors.copy()
        for index, cutpoint in enumerate(self.cutpoints.tolist()):
            odds = math.exp(min(scores[0] - cutpoint, MAX_EXPONENT))
            probabilities[index] /= 1 + odds
            probabilities[index + 1] *= odds / (1 + odds)
        return probabilities

    def compute_cutpoint_hessians(self, scores: Floats, targets: Targets, min_variance: float = MIN_VARIANCE) -> Floats:
        """Return the (2, rows) second derivatives of each row's binary losses at its lower and upper cutpoint.

        The first class has no lower cutpoint and the last has no upper one, so those entries are 0.
        """
        class_cutpoints = np.array([[0, *self.cutpoints], [*self.cutpoints, 0]])
        log_odds = scores - class_cutpoints.take(targets.labels, axis=1)
        has_cutpoint = np.array([targets.labels > 0, targets.labels < self.class_count - 1])
        smaller_odds = np.exp(-np.minimum(abs(log_odds), MAX_EXPONENT))
        variances = np.maximum(smaller_odds / (1 + smaller_odds) ** 2, min_variance)
        return np.asarray(variances * targets.sample_weights * has_cutpoint)

    def compute_row_hessians(self, scores: Floats, targets: Targets, min_variance: float = MIN_VARIANCE) -> RowHessians:
        cutpoint_hessians = self.compute_cutpoint_hessians(scores, targets, min_variance)
        return RowHessians(cutpoint_hessians.sum(axis=0, keepdims=True), None)

    def compute_cutpoint_jacobian(self) -> Floats:
        """Return the (cutpoints, gaps) derivatives of the cutpoints by the log gaps."""
        return np.tri(self.class_count - 1, self.gap_count, -1) * self.gaps

    def compute_null_scores(self, label_weights: Floats) -> Floats:
        return np.asarray(np.log([label_weights[1:].sum() / label_weights[0]]))

    def compute_null_log_gaps(self, label_weights: Floats) -> Floats:
        """Return the log gaps that belong to `compute_null_scores`."""
        weights_below = label_weights.cumsum()[:-2]
        weights_above = label_weights[::-1].cumsum()[::-1][2:]
        middle_weights = label_weights[1:-1]
        return np.asarray(np.log(np.log1p(middle_weights / weights_below) + np.log1p(middle_weights / weights_above)))


type Family = Annotated[Binomial | Multinomial | Ordinal, Field(discriminator="kind")]
