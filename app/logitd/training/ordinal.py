"""The standard errors and intervals of an ordinal model's cutpoints."""

import numpy as np

from logitd.glm.families import Ordinal
from logitd.model.record import Significance
from logitd.model.significance import compute_wald_significance
from logitd.schema.features import TableSchema
from logitd.stats.covariance import compute_standard_error
from logitd.training.inference import InferenceResult


def compute_cutpoint_significance(schema: TableSchema, inference: InferenceResult) -> list[Significance]:
    """Return a test of each cutpoint by the delta method, or [] if the model has no cutpoints or no errors."""
    if not schema.is_ordinal or inference.significance is None or inference.covariance is None:
        return []
    objective = inference.fit.objective
    family = objective.bind_parameters(inference.fit.solution.parameters).family
    if not isinstance(family, Ordinal):
        return [_negate_significance(inference.significance[0][0])]
    gradients = np.tile(-objective.design.build_contrast(0), (family.class_count - 1, 1))
    gradients[:, -family.gap_count :] = family.compute_cutpoint_jacobian()
    cutpoints = family.cutpoints - inference.fit.coefficients[0, 0]
    entries = []
    for cutpoint, gradient in zip(cutpoints.tolist(), gradients, strict=True):
        contrast = objective.parameter_map.extract_parameters(gradient[None])
        is_variance_zero = inference.estimate and inference.estimate.is_variance_zero(contrast)
        standard_error = None if is_variance_zero else compute_standard_error(inference.covariance, contrast)
        entries.append(compute_wald_significance(cutpoint, standard_error))
    return entries


def _negate_significance(significance: Significance | None) -> Significance:
    """The one cutpoint of two classes is minus the intercept."""
    assert significance
    return significance.replace_fields(
        ci_low=None if significance.ci_high is None else -significance.ci_high,
        ci_high=None if significance.ci_low is None else -significance.ci_low,
    )
