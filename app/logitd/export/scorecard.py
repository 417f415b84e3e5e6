"""Exports a binned model as a table of bins and points."""

from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError
from logitd.schema.features import TableSchema
from logitd.schema.levels import MISSING_CODE, UNSEEN_CODE
from logitd.scoring.coefficients import FittedTerm
from logitd.scoring.scorer import Scorer
from logitd.terms.bins import LevelBinBasis, NumberBinBasis
from logitd.terms.term import Basis

ABSENT_CLASS_WEIGHT = 0.5  # added to both classes of a bin that lacks one, so that its weight of evidence is finite


def export_scorecard(scorer: Scorer) -> bytes:
    return orjson.dumps(describe_scorecard(scorer), option=orjson.OPT_INDENT_2)


def describe_scorecard(scorer: Scorer) -> dict[str, Any]:
    model = scorer.model
    scorecard = model.scorecard
    point_scorer = scorer.point_scorer
    if scorecard is None or point_scorer is None:
        detail = "format=scorecard requires a model with bins. Train with terms=binned, or export with format=csv."
        raise InvalidInputError(ErrorCode.CANNOT_EXPORT, detail)
    class_weights = np.array([scorecard.negative_weights, scorecard.positive_weights])
    features = []
    for (name,), (term_index,) in model.spec.effects.items():
        columns = model.spec.term_slices[term_index]
        weights = class_weights[:, columns]
        adjusted_weights = weights + ABSENT_CLASS_WEIGHT * ~weights.all(axis=0)
        negative_fractions, positive_fractions = adjusted_weights / class_weights[:, :1]  # the intercept has all rows
        evidence_weights = np.log(negative_fractions / positive_fractions)
        bins = _describe_bin_values(model.terms[term_index].bases[0], scorer.schema)
        for index, entry in enumerate(bins):
            bin_weight = float(weights[:, index].sum())
            entry["rows"] = scorecard.row_counts[columns.start + index]
            entry["rate"] = float(weights[1, index]) / bin_weight if bin_weight else None
            entry["woe"] = float(evidence_weights[index])
            entry["points"] = int(point_scorer.bin_points[term_index - 1][index])
        features.append(
            {
                "name": name,
                "information_value": float((negative_fractions - positive_fractions) @ evidence_weights),
                **_describe_special_points(point_scorer.fitted_terms[term_index - 1], scorer.schema),
                "bins": bins,
            }
        )
    return {
        "model": model.id,
        "positive": scorer.schema.positive,
        "pdo": scorecard.pdo,
        "base_score": scorecard.base_score,
        "base_odds": scorecard.base_odds,
        "base_points": point_scorer.base_points,
        "features": features,
    }


def _describe_bin_values(basis: Basis, schema: TableSchema) -> list[dict[str, Any]]:
    if isinstance(basis, LevelBinBasis):
        return [{"levels": levels} for levels in basis.list_bin_levels(schema)]
    assert isinstance(basis, NumberBinBasis)
    bins: list[dict[str, Any]] = [{"levels": [0]}] if basis.has_zero_bin else []
    return bins + [{"low": low, "high": high} for low, high in pairwise([None, *basis.format_edges(schema), None])]


def _describe_special_points(fitted_term: FittedTerm, schema: TableSchema) -> dict[str, int | None]:
    """`missing_points` is None if a missing value is an error, or is imputed from the other columns of its row."""
    (basis,) = fitted_term.term.bases
    points = list(map(int, fitted_term.coefficients[0]))
    imputer = schema.imputer
    is_rejected = imputer.strategy == "drop"
    if not isinstance(basis, NumberBinBasis):
        return {"missing_points": None if is_rejected else points[MISSING_CODE], "unseen_points": points[UNSEEN_CODE]}
    if is_rejected or basis.input_index in imputer.predicted_columns:
        return {"missing_points": None}
    (fill_bin,) = basis.find_bins(np.array([imputer.fill_values[basis.input_index]]))
    return {"missing_points": points[fill_bin]}
