"""Estimates how much a metric varies between two samples of the same population."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from logitd.model.record import Model, ValidatedAuc
from logitd.promotion.sample import ScoredSample

SIGNIFICANCE_LEVEL = 0.0005  # one-sided, for each test
CRITICAL_Z = -NormalDist().inv_cdf(SIGNIFICANCE_LEVEL)
MIN_AUC_DIFFERENCE = 0.03  # in a large table any drift is significant


@dataclass(frozen=True)
class SamplingNoise:
    """The first two fields are variances for one row. Divide them by the number of validated rows."""

    auc_variance: float  # relative to auc * (1 - auc)
    mean_variance: float  # relative to that of an unweighted, independent row
    design_effect: float  # the variance, relative to that of independent rows with these sampling weights

    @classmethod
    def from_sample(cls, model: Model, sample: ScoredSample) -> SamplingNoise:
        """`sample` has rows of the table to which `model` was fitted."""
        design_effect = _estimate_weight_effect(model, sample) * _estimate_group_effect(sample)
        # The validation of a table of counts reports observations, which outnumber the rows.
        row_count = max(float(sample.multiplicities.sum()), model.validation.rows if model.validation else 0)
        row_variance = design_effect * row_count
        present_classes = np.unique(sample.labels)
        class_weights = np.bincount(sample.labels, sample.total_weights)[present_classes]
        class_squares = np.bincount(sample.labels, sample.total_weights * sample.weights)[present_classes]
        mean_variance = row_variance * class_squares.sum() / class_weights.sum() ** 2
        if len(present_classes) < 2:
            return cls(math.inf, mean_variance, design_effect)
        other_weights = np.maximum(class_weights.sum() - class_weights, class_weights.min())
        inverse_sizes = class_squares / class_weights**2 + (class_squares.sum() - class_squares) / other_weights**2
        class_auc_variance = row_variance * inverse_sizes.mean() / 3
        # The AUC is a mean over the classes, whose areas are identical if there are two.
        return cls(class_auc_variance * 2 / len(present_classes), mean_variance, design_effect)

    @classmethod
    def from_validations(cls, *models: Model) -> SamplingNoise:
        """Without rows, the Brier score is a lower bound on the variance of the labels."""
        brier = max((model.validation.brier for model in models if model.validation), default=0)
        return cls(auc_variance=1 / (3 * max(brier, 1e-9)), mean_variance=1, design_effect=1)

    def is_auc_clearly_lower(self, new: ValidatedAuc, live: ValidatedAuc) -> bool:
        # After the arcsine transformation, the variance does not depend on the AUC.
        difference = 2 * (math.asin(math.sqrt(live.auc)) - math.asin(math.sqrt(new.auc)))
        standard_error = math.sqrt(self.auc_variance * (1 / live.rows + 1 / new.rows))
        return live.auc - new.auc > MIN_AUC_DIFFERENCE and difference > CRITICAL_Z * standard_error


def _estimate_weight_effect(model: Model, sample: ScoredSample) -> float:
    """Counts carry more evidence than their rows do. Weights that may be sampling weights do not."""
    schema = model.table_schema
    weights = sample.weights
    has_split_counts = model.validation is not None and model.validation.rows > model.training.rows
    has_cell_counts = not (schema.numeric_features or schema.trials_column)  # a row's trials can be correlated
    is_count_table = schema.weight_type == "frequency" and (has_split_counts or has_cell_counts)
    return float(weights.sum() / (weights**2).sum()) if is_count_table and (weights % 1 == 0).all() else 1


def _estimate_group_effect(sample: ScoredSample) -> float:
    """Return the clustered variance of the first row's class frequency, relative to its independent variance."""
    is_first_class = sample.labels == sample.labels[0]
    residuals = sample.total_weights * (is_first_class - np.average(is_first_class, weights=sample.total_weights))
    is_grouped = sample.groups != ""
    if is_first_class.all() or not is_grouped.any():
        return 1
    _, group_indices = np.unique(sample.groups[is_grouped], return_inverse=True)
    grouped_residuals = residuals[is_grouped]
    covariance = (np.bincount(group_indices, grouped_residuals) ** 2).sum() - (grouped_residuals**2).sum()
    return float(1 + max(covariance, 0) / (residuals**2 / sample.multiplicities).sum())
