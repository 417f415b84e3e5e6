"""Scores one row in plain Python, which is faster than NumPy for a few rows."""

import math
from bisect import bisect_right
from operator import add
from typing import Any

from logitd.schema.inputs import EncodedRow
from logitd.scoring.coefficients import ScoringCoefficients
from logitd.scoring.points import PointScorer
from logitd.scoring.row_tables import RowTables
from logitd.terms.spec import ModelSpec

type Prediction = dict[str, Any]


class RowScorer:
    def __init__(
        self, spec: ModelSpec, coefficients: ScoringCoefficients, point_scorer: PointScorer | None = None
    ) -> None:
        schema = spec.table_schema
        self._classes = schema.classes
        self._class_names = schema.class_names
        self._family = spec.family
        self._positive_class_index = spec.family.positive_class_index
        self._numeric_count = len(schema.numeric_features)
        self._expected_ranges = [
            (index, *feature.expected_range) for index, feature in enumerate(schema.numeric_features)
        ]
        self._point_scorer = point_scorer
        self._tables = RowTables(coefficients)

    def compute_scores(self, row: EncodedRow) -> list[float]:
        """The loops are inline, because a call for each term would cost more than its arithmetic."""
        tables = self._tables
        numbers = row[: self._numeric_count]
        if tables.axes.input_indices:
            values = [float(row[input_index]) for input_index in tables.axes.input_indices]
            cells = list(map(bisect_right, tables.axes.breakpoints, values, strict=True))
        scores = []
        for score, slopes, levels, curves, surfaces, other_terms in tables.scores:
            if slopes:
                score += math.sumprod(slopes, numbers)
            for input_index, level_coefficients in levels:
                score += level_coefficients[row[input_index]]
            for axis, lines in curves:
                origin, slope, constant = lines[cells[axis]]
                score += slope * (values[axis] - origin) + constant
            for x_axis, y_axis, patches in surfaces:
                x_origin, y_origin, xy_slope, x_slope, y_slope, constant = patches[cells[x_axis]][cells[y_axis]]
                y = values[y_axis] - y_origin
                score += (xy_slope * y + x_slope) * (values[x_axis] - x_origin) + y_slope * y + constant
            for evaluate_row, coefficients in other_terms:
                for column, value in evaluate_row(row):
                    score += coefficients[column] * value
            scores.append(score)
        if tables.patch_table:
            return list(map(add, scores, tables.patch_table.compute_row_scores(values, cells), strict=True))
        return scores

    def score_row(self, row: EncodedRow, threshold: float) -> Prediction | None:
        """Return the prediction, or None if the row needs imputation, a warning or an error from ColumnScorer."""
        codes = row[self._numeric_count :]
        if codes and min(codes) < 0:
            return None
        for index, low, high in self._expected_ranges:
            if not low <= row[index] <= high:
                return None
        scores = self.compute_scores(row)
        if not math.isfinite(sum(scores)):
            return None
        probabilities = self._family.compute_row_probabilities(scores)
        names = self._class_names
        positive_index = self._positive_class_index
        if positive_index is None:
            label = self._classes[probabilities.index(max(probabilities))]
            return {"label": label, "probabilities": dict(zip(names, probabilities, strict=True)), "imputed": []}
        probability = probabilities[positive_index]
        prediction: Prediction = {
            "label": self._classes[positive_index if probability > threshold else 1 - positive_index],
            "probability": probability,
            "probabilities": {names[0]: probabilities[0], names[1]: probabilities[1]},
            "imputed": [],
        }
        if self._point_scorer:
            prediction["points"] = self._point_scorer.compute_row_points(row)
        return prediction
