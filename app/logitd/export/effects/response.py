"""Describes an effect as JSON."""

from typing import Any

import numpy as np

from logitd.arrays import Floats
from logitd.export.effects.curve import EffectCurve, compute_effect_curve
from logitd.export.effects.grids import Grid, LevelGrid, NumberGrid, build_grid, format_values
from logitd.export.effects.lookup import find_effect
from logitd.model.effect_responses import Distribution, EffectResponse, ZeroEffect
from logitd.scoring.scorer import Scorer

CURVE_POINTS = 101
PAIR_POINTS = 21


def describe_effect(scorer: Scorer, covariance_factor: Floats | None, name: str) -> EffectResponse:
    schema = scorer.schema
    features = find_effect(scorer.model.spec, name)
    is_pair = len(features) == 2
    grids = [build_grid(scorer.model, feature, PAIR_POINTS if is_pair else CURVE_POINTS) for feature in features]
    curve = compute_effect_curve(scorer, covariance_factor, {grid.feature.name: grid.values for grid in grids})
    return EffectResponse(
        name=scorer.explainer.effect_names[list(scorer.model.spec.effects).index(features)],
        features=list(features),
        classes=schema.score_classes,
        values=format_values(grids[0], grids[0].values),
        y_values=format_values(grids[1], grids[1].values) if is_pair else None,
        zero=None if is_pair else _describe_zero(scorer, covariance_factor, grids[0]),
        distribution=_describe_distribution(grids[0]),
        y_distribution=_describe_distribution(grids[1]) if is_pair else None,
        **_describe_curve(curve),
    )


def _describe_curve(curve: EffectCurve) -> dict[str, Any]:
    """Return `log_odds`, `low` and `high`, without the axis of the classes if there is one score."""
    scores = 0 if len(curve.log_odds) == 1 else slice(None)
    log_odds = curve.log_odds[scores]
    if curve.margins is None:
        return {"log_odds": log_odds.tolist(), "low": None, "high": None}
    margins = curve.margins[scores]
    return {"log_odds": log_odds.tolist(), "low": (log_odds - margins).tolist(), "high": (log_odds + margins).tolist()}


def _describe_zero(scorer: Scorer, covariance_factor: Floats | None, grid: Grid) -> ZeroEffect | None:
    if not isinstance(grid, NumberGrid) or grid.zero_fraction is None:
        return None
    log_odds, margins = compute_effect_curve(scorer, covariance_factor, {grid.feature.name: np.zeros(1)})
    point = EffectCurve(log_odds[:, 0], None if margins is None else margins[:, 0])
    return ZeroEffect(fraction=grid.zero_fraction, **_describe_curve(point))


def _describe_distribution(grid: Grid) -> Distribution | None:
    if not grid.fractions.size:
        return None
    edges = None if isinstance(grid, LevelGrid) else format_values(grid, grid.edges)
    return Distribution(edges=edges, fractions=grid.fractions.tolist())
