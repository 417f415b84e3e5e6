"""Derives the baseline and the ranking metrics that validation and evaluation share."""

from typing import Any

import numpy as np
from scipy.special import entr

from logitd.model.metrics import Baseline, DecisionMetrics, LiftDecile
from logitd.stats.calibration import compute_calibration_slope
from logitd.stats.metrics import MetricAccumulator
from logitd.stats.ranking import RankedScores


def compute_decision_metrics(accumulator: MetricAccumulator, auc: float | None) -> DecisionMetrics:
    """`auc` is the center of the interval. In cross-validation it is the mean over the folds."""
    class_weights = accumulator.confusion_matrix.sum(axis=1)
    frequencies = class_weights / class_weights.sum()
    baseline = Baseline(accuracy=frequencies.max(), log_loss=abs(entr(frequencies).sum()))
    if len(class_weights) > 2:
        return DecisionMetrics(baseline=baseline)
    ranking_metrics = _compute_ranking_metrics(accumulator.score_distributions[0].ranked, auc, accumulator.row_count)
    return DecisionMetrics(baseline=baseline, **ranking_metrics)


def _compute_ranking_metrics(scores: RankedScores, auc: float | None, row_count: int) -> dict[str, Any]:
    deciles = scores.compute_deciles(row_count)
    metrics: dict[str, Any] = {"lift": [LiftDecile(**decile._asdict()) for decile in deciles]}
    if auc is None:
        return metrics
    metrics["ks"] = scores.compute_ks()
    metrics["average_precision"] = scores.compute_average_precision()
    metrics["calibration_slope"] = compute_calibration_slope(scores)
    margin = scores.compute_auc_margin()
    if margin is not None:
        metrics["auc_low"], metrics["auc_high"] = np.clip([auc - margin, auc + margin], 0, 1).tolist()
    return metrics
