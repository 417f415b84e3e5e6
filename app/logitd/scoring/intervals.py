"""Intervals for probabilities: the Wald interval of a class's log-odds, transformed."""

from statistics import NormalDist

import numpy as np

from logitd.arrays import Floats
from logitd.glm.class_log_odds import compute_multinomial_log_odds, compute_ordinal_log_odds
from logitd.glm.families import Binomial, Ordinal
from logitd.schema.inputs import ImputedInputs
from logitd.scoring.coefficients import ScoringCoefficients
from logitd.scoring.column_scorer import ScoredBatch, compute_contributions
from logitd.scoring.scorer import Scorer

MAX_CHUNK_CELLS = 250_000  # rows times parameters times classes; the products then fit in the CPU cache


class IntervalEstimator:
    def __init__(self, scorer: Scorer, covariance_factor: Floats, level: float) -> None:
        """`covariance_factor` is the result of `compute_covariance_factor`."""
        self._scorer = scorer
        self._covariance_factor = covariance_factor
        # Each row of the factor scores like coefficients, and the norm of those scores is the standard error.
        self._factor = ScoringCoefficients(scorer.model.spec, np.concatenate(covariance_factor))
        self._class_count = len(scorer.family.scored_class_indices)
        self._chunk_row_count = MAX_CHUNK_CELLS // ((len(covariance_factor) + 1) * self._class_count) + 1
        self._quantile = -NormalDist().inv_cdf((1 - level) / 2)

    def add_bounds(self, batch: ScoredBatch) -> ScoredBatch:
        inputs = batch.inputs
        log_odds = np.empty((self._class_count, len(batch.labels)))
        variances = np.empty_like(log_odds)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._scorer.column_scorer.compute_scores(inputs)
            for start in range(0, len(batch.labels), self._chunk_row_count):
                rows = slice(start, start + self._chunk_row_count)
                score_errors = self._compute_score_errors(
                    ImputedInputs(inputs.numbers[:, rows], inputs.codes[rows], {})
                )
                log_odds[:, rows], errors = self._convert_to_log_odds(scores[:, rows], score_errors)
                variances[:, rows] = np.einsum("pcr,pcr->cr", errors, errors)
            variances[np.isnan(variances)] = np.inf  # the difference of two products that overflowed
            margins = self._quantile * np.sqrt(variances)
            return batch._replace(bounds=1 / (1 + np.exp(np.vstack([margins - log_odds, -margins - log_odds]))))

    def _compute_score_errors(self, inputs: ImputedInputs) -> Floats:
        """Return the (parameters, scores, rows) scores of the covariance factor."""
        scores = self._factor.slopes @ inputs.numbers
        scores += self._factor.intercepts
        if self._factor.other_terms:
            scores += compute_contributions(inputs, self._factor.other_terms)
        return scores.reshape(*self._covariance_factor.shape[:2], scores.shape[1])

    def _convert_to_log_odds(self, scores: Floats, score_errors: Floats) -> tuple[Floats, Floats]:
        """Return each scored class's log-odds, and their (parameters, classes, rows) errors by the delta method."""
        predictor_errors = score_errors
        match self._scorer.family:
            case Binomial():
                return scores, score_errors
            case Ordinal() as family:
                gap_errors = self._covariance_factor[:, 0, -family.gap_count :]
                predictor_errors = score_errors - (gap_errors @ family.compute_cutpoint_jacobian().T)[:, :, None]
                log_odds = compute_ordinal_log_odds(family, scores)
            case _:
                log_odds = compute_multinomial_log_odds(scores)
        return log_odds.values, np.einsum("cjr,pjr->pcr", log_odds.gradients, predictor_errors)
