"""The checks `quality` and `labels`, which compare how well rows are ranked."""

import math
from itertools import combinations
from statistics import NormalDist

import numpy as np

from logitd.arrays import Floats
from logitd.errors import quote_value
from logitd.model.record import Model, PromotionCheck, ValidatedAuc
from logitd.promotion.noise import CRITICAL_Z, MIN_AUC_DIFFERENCE, SIGNIFICANCE_LEVEL, SamplingNoise
from logitd.promotion.sample import ScoredSample
from logitd.stats.ranking import RankedScores

MIN_BRIER_RATIO = 1.15  # in a large table any drift is significant
MAX_COMPARED_CLASSES = 20


def check_quality(
    live_model: Model, new_model: Model, sample: ScoredSample | None, noise: SamplingNoise
) -> PromotionCheck:
    """Compare the validation of a retrained or imported `new_model` with that of `live_model`."""
    live = live_model.validated_auc
    new = new_model.validated_auc
    if live is None or new is None:
        return PromotionCheck(
            code="quality", passed=True, detail="Not compared, because a version has no validated AUC."
        )
    detail = f"The validated AUC is {new.auc:.3f}, and the live version's is {live.auc:.3f}."
    if noise.is_auc_clearly_lower(new, live):
        return PromotionCheck(code="quality", passed=False, detail=detail)
    if sample and _is_brier_clearly_higher(live_model, new_model, sample, noise):
        detail += " Its probabilities are less accurate: the Brier score is clearly higher."
        return PromotionCheck(code="quality", passed=False, detail=detail)
    return PromotionCheck(code="quality", passed=True, detail=detail)


def check_training_quality(live_model: Model, own_sample: ScoredSample | None, noise: SamplingNoise) -> PromotionCheck:
    """Check a version whose out-of-time validation is not comparable with the validation of `live_model`.

    `own_sample` has its predictions for its training rows, whose AUC is an upper bound on that of random folds.
    """
    live = live_model.validated_auc
    if live is None or own_sample is None:
        detail = "Not compared, because only this version is validated out of time."
        return PromotionCheck(code="quality", passed=True, detail=detail)
    auc = _compute_mean_auc(own_sample, own_sample.labels == np.arange(len(own_sample.probabilities))[:, None])
    new = ValidatedAuc(auc=auc, rows=round(own_sample.multiplicities.sum()))
    detail = (
        f"Only this version is validated out of time. The AUC on its training rows is {new.auc:.3f}, and the live "
        f"version's validated AUC is {live.auc:.3f}."
    )
    return PromotionCheck(code="quality", passed=not noise.is_auc_clearly_lower(new, live), detail=detail)


def check_update_quality(
    live_model: Model, new_model: Model, sample: ScoredSample, noise: SamplingNoise
) -> PromotionCheck:
    """Compare the progressive validation of `new_model` with the validation and the predictions of `live_model`.

    A narrow batch is harder to rank than the whole table. So its AUC must also be clearly below what the live
    version's own probabilities imply for these rows.
    """
    validation = new_model.validation
    if validation is None or validation.auc is None:
        return PromotionCheck(code="quality", passed=True, detail="Not compared, because the new rows have one class.")
    observed = ValidatedAuc(auc=min(validation.auc, 1), rows=validation.rows)
    expected_auc = _compute_mean_auc(sample, sample.probabilities)
    references = [ValidatedAuc(auc=expected_auc, rows=max(live_model.training.rows, validation.rows))]
    if live_model.validated_auc:
        references.append(live_model.validated_auc)
    is_lower = all(noise.is_auc_clearly_lower(observed, reference) for reference in references)
    lowest_auc = min(reference.auc for reference in references)
    detail = f"The AUC on the new rows is {observed.auc:.3f}, where about {lowest_auc:.3f} is expected."
    return PromotionCheck(code="quality", passed=not is_lower, detail=detail)


def check_labels(class_names: list[str], sample: ScoredSample, noise: SamplingNoise) -> PromotionCheck:
    """Test each pair of classes, because the mean over all classes hides two that are swapped."""
    class_sizes = np.bincount(sample.labels, sample.multiplicities)
    largest_classes = np.argsort(-class_sizes, kind="stable")[
        : min(np.count_nonzero(class_sizes), MAX_COMPARED_CLASSES)
    ]
    pairs = list(combinations(sorted(largest_classes.tolist()), 2))
    for pair in pairs:
        first_weights, second_weights = (sample.total_weights * (sample.labels == label) for label in pair)
        scores = sample.probabilities[pair[0]] - sample.probabilities[pair[1]]
        auc = _compute_auc(scores, first_weights, second_weights)
        inverse_size = sum(((weights / weights.sum()) ** 2).sum() for weights in (first_weights, second_weights))
        standard_error = math.sqrt(noise.design_effect * inverse_size / 12)
        critical_z = -NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / len(pairs))
        if 0.5 - auc > max(MIN_AUC_DIFFERENCE, critical_z * standard_error):
            first_name, second_name = (quote_value(class_names[label]) for label in pair)
            detail = (
                f"The live version ranks the new rows of the classes {first_name} and {second_name} worse than "
                f"chance (AUC {auc:.3f}), so their labels may be swapped."
            )
            return PromotionCheck(code="labels", passed=False, detail=detail)
    return PromotionCheck(
        code="labels", passed=True, detail="The live version ranks the new rows no worse than chance."
    )


def _is_brier_clearly_higher(live_model: Model, new_model: Model, sample: ScoredSample, noise: SamplingNoise) -> bool:
    """The score depends on the class frequencies, so it must also exceed the live version's on the same rows."""
    if live_model.validation is None or new_model.validation is None:
        return False
    class_count = len(sample.probabilities)
    squared_errors = ((sample.probabilities - (sample.labels == np.arange(class_count)[:, None])) ** 2).sum(axis=0)
    same_rows_brier = np.average(squared_errors, weights=sample.total_weights) / (2 if class_count == 2 else 1)
    live_brier = max(live_model.validation.brier, float(same_rows_brier))
    new_brier = new_model.validation.brier
    inverse_size = 1 / min(live_model.validation.rows, len(sample.labels)) + 1 / new_model.validation.rows
    # A squared error rarely exceeds 1, so its variance is below its mean.
    standard_error = math.sqrt(new_brier * noise.mean_variance * inverse_size)
    return new_brier > max(MIN_BRIER_RATIO * live_brier, live_brier + CRITICAL_Z * standard_error)


def _compute_mean_auc(sample: ScoredSample, outcomes: Floats) -> float:
    """Return the mean AUC of the present classes, if each row is in each class with the (classes, rows) `outcomes`."""
    weights = sample.total_weights
    areas = [
        _compute_auc(sample.probabilities[label], weights * outcomes[label], weights * (1 - outcomes[label]))
        for label in np.unique(sample.labels)
    ]
    return min(float(np.mean(areas)), 1)


def _compute_auc(scores: Floats, positive_weights: Floats, negative_weights: Floats) -> float:
    points = np.array([scores, positive_weights, negative_weights])
    auc = RankedScores(points).auc
    return 0.5 if auc is None else auc
