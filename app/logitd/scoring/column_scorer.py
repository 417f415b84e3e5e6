"""Scores a batch of rows with NumPy."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from operator import iadd
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError
from logitd.schema.inputs import BasisInputs, EncodedInputs, ImputedInputs, impute_inputs
from logitd.schema.levels import MISSING_CODE
from logitd.scoring.coefficients import FittedTerm, ScoringCoefficients
from logitd.scoring.patch_table import PatchTable, is_tabulated
from logitd.scoring.row_warnings import InputChecker, RowWarning
from logitd.terms.bases import LevelBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import evaluate_terms

if TYPE_CHECKING:
    from logitd.scoring.reasons import ReasonBatch

MAX_CHUNK_ROWS = 10_000  # the temporary arrays of a curve or a pair then fit in the CPU cache
MAX_CHUNK_CELLS = 4_000_000  # rows times terms times scores


class ScoredBatch(NamedTuple):
    inputs: ImputedInputs
    probabilities: Floats  # (classes, rows)
    labels: Ints  # indices into the schema's classes
    warnings: list[RowWarning]
    scores: Floats  # (scores, rows)
    bounds: Floats | None = None  # if requested: a row for the lower bound of each scored class, then the upper ones
    ranking: Ints | None = None  # (2, rows): each row's rank and its number in the input, both from 1
    reasons: ReasonBatch | None = None


class LevelTable:
    """Scores the main effects of all categorical features with one lookup."""

    def __init__(self, fitted_terms: Sequence[FittedTerm], numeric_count: int) -> None:
        self._code_columns = np.array([item.term.bases[0].input_index - numeric_count for item in fitted_terms])
        # The negative codes index a term's last columns, so these move before its first level.
        term_coefficients = [np.roll(item.coefficients, -MISSING_CODE, axis=1) for item in fitted_terms]
        self._coefficients = np.hstack(term_coefficients)
        term_starts = np.cumsum([0, *(item.term.width for item in fitted_terms[:-1])])
        self._first_level_indices = term_starts[:, None] - MISSING_CODE

    def compute_scores(self, inputs: ImputedInputs) -> Floats:
        indices = inputs.codes.T.take(self._code_columns, axis=0) + self._first_level_indices
        scores: Floats = np.add.reduce(self._coefficients.take(indices, axis=1), axis=1)
        return scores


def predict_labels(probabilities: Floats, positive_class_index: int | None, threshold: float) -> Ints:
    """Return the index of each row's predicted class."""
    if positive_class_index is None:
        return np.asarray(probabilities.argmax(axis=0))
    is_second_class = probabilities[1] > threshold if positive_class_index else probabilities[0] <= threshold
    return np.asarray(is_second_class).view(np.int8)


def format_row_number(row_index: int) -> str:
    return f"row {row_index + 1}"


def compute_contributions(inputs: BasisInputs, fitted_terms: Sequence[FittedTerm]) -> Floats:
    """Return the (scores, rows) sum of one or more terms."""
    blocks = evaluate_terms((item.term for item in fitted_terms), inputs)
    contributions = (block.compute_scores(item.coefficients) for block, item in zip(blocks, fitted_terms, strict=True))
    return reduce(iadd, contributions)


def _multiply_in_fixed_order(slopes: Floats, numbers: Floats) -> Floats:
    scores = np.zeros((len(slopes), numbers.shape[1]))
    for feature_slopes, feature_numbers in zip(slopes.T, numbers, strict=True):
        scores += feature_slopes[:, None] * feature_numbers
    return scores


class ColumnScorer:
    def __init__(self, spec: ModelSpec, coefficients: ScoringCoefficients) -> None:
        self._spec = spec
        self._coefficients = coefficients
        self._input_checker = InputChecker(spec.table_schema)
        self._chunk_row_count = min(MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // (len(spec.terms) * spec.family.score_count) + 1)

    @cached_property
    def _term_scorers(self) -> list[Callable[[ImputedInputs], Floats]]:
        """Functions whose results sum to the scores of the nonlinear terms."""
        level_terms = []
        tabulated_terms = []
        remaining_terms = []
        for fitted_term in self._coefficients.other_terms:
            match fitted_term.term.bases:
                case [LevelBasis()]:
                    level_terms.append(fitted_term)
                case _ if self._spec.has_curves and is_tabulated(fitted_term.term):
                    tabulated_terms.append(fitted_term)
                case _:
                    remaining_terms.append(fitted_term)
        term_scorers: list[Callable[[ImputedInputs], Floats]] = []
        if level_terms:
            term_scorers.append(LevelTable(level_terms, len(self._spec.table_schema.numeric_features)).compute_scores)
        if tabulated_terms:
            term_scorers.append(PatchTable(tabulated_terms).compute_scores)
        if remaining_terms:
            term_scorers.append(partial(compute_contributions, fitted_terms=remaining_terms))
        return term_scorers

    def compute_scores(self, inputs: ImputedInputs, *, preserve_ties: bool = False) -> Floats:
        """With `preserve_ties`, equal rows get equal scores. The rounding of BLAS depends on a row's index."""
        slopes = self._coefficients.slopes
        scores: Floats = (
            _multiply_in_fixed_order(slopes, inputs.numbers) if preserve_ties else np.dot(slopes, inputs.numbers)
        )
        scores += self._coefficients.intercepts
        for compute_term_scores in self._term_scorers:
            if scores.shape[1] <= self._chunk_row_count:
                scores += compute_term_scores(inputs)
                continue
            for start in range(0, scores.shape[1], self._chunk_row_count):
                rows = slice(start, start + self._chunk_row_count)
                # Terms that are extended for scoring read no missing mask.
                scores[:, rows] += compute_term_scores(ImputedInputs(inputs.numbers[:, rows], inputs.codes[rows], {}))
        return scores

    def score_batch(
        self,
        encoded: EncodedInputs,
        threshold: float,
        format_row_location: Callable[[int], str] = format_row_number,
        *,
        preserve_ties: bool = False,
    ) -> ScoredBatch:
        family = self._spec.family
        is_regular = self._input_checker.is_within_training_data(encoded)
        with np.errstate(over="ignore", invalid="ignore"):
            if is_regular:
                inputs = ImputedInputs(encoded.numbers, encoded.codes, {})
            else:
                inputs = impute_inputs(self._spec.table_schema, encoded, format_row_location)
            scores = self.compute_scores(inputs, preserve_ties=preserve_ties)
            # The sum is the cheap test, but it can overflow by itself.
            if not math.isfinite(np.add.reduce(scores, axis=None)) and not np.isfinite(scores).all():
                location = format_row_location(int(np.isfinite(scores).all(axis=0).argmin()))
                detail = f"The numbers in {location} are too large to score. Check their units."
                raise InvalidInputError(ErrorCode.BAD_VALUE, detail)
            probabilities = family.compute_probabilities(scores)
        labels = predict_labels(probabilities, family.positive_class_index, threshold)
        warnings = [] if is_regular else self._input_checker.find_warnings(inputs)
        return ScoredBatch(inputs, probabilities, labels, warnings, scores)
