"""Converts a scorecard's coefficients to integer points. Predictions and the exports all add up these."""

import math

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.model.record import Model, Scorecard
from logitd.schema.inputs import BasisInputs, EncodedRow
from logitd.scoring.coefficients import FittedTerm
from logitd.scoring.column_scorer import compute_contributions


class PointScorer:
    """Each feature's points are relative to its training average, so `base_points` are those of the average row."""

    def __init__(self, model: Model, scorecard: Scorecard) -> None:
        points_per_log_odds = -scorecard.pdo / math.log(2)
        coefficients = np.array(model.coefficients)
        column_means = np.array(model.column_means)
        base_log_odds = float(coefficients[0] @ column_means) + math.log(scorecard.base_odds)
        self.base_points = round(scorecard.base_score + points_per_log_odds * base_log_odds)
        self.bin_points: list[Floats] = []  # of each term after the intercept, like the next
        self.fitted_terms: list[FittedTerm] = []  # with points as their coefficients
        for term, columns in zip(model.terms[1:], model.spec.term_slices[1:], strict=True):
            mean = coefficients[0, columns] @ column_means[columns]
            points = points_per_log_odds * (coefficients[:, columns] - mean)
            extended_term, extended_points = term.extend_for_scoring(points)
            self.bin_points.append(np.rint(points[0]))
            self.fitted_terms.append(FittedTerm(extended_term, np.rint(extended_points)))
        self._row_lookups = [
            (term.bases[0].evaluate_row, list(map(int, points[0]))) for term, points in self.fitted_terms
        ]

    def compute_points(self, inputs: BasisInputs) -> Ints:
        return np.asarray(self.base_points + compute_contributions(inputs, self.fitted_terms)[0], np.int64)

    def compute_row_points(self, row: EncodedRow) -> int:
        total = self.base_points
        for evaluate_row, points in self._row_lookups:
            ((column, _),) = evaluate_row(row)
            total += points[column]
        return total
