"""Evaluates an effect's contribution, as an explanation reports it, and its pointwise 95% band."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.model.record import Model
from logitd.schema.features import TableSchema
from logitd.schema.inputs import ImputedInputs
from logitd.scoring.coefficients import ScoringCoefficients
from logitd.scoring.explanation import Explainer
from logitd.scoring.scorer import Scorer
from logitd.stats.significance import Z_95


class EffectCurve(NamedTuple):
    log_odds: Floats  # (scores, values) or, for a pair, (scores, values, values)
    margins: Floats | None  # half the width of the band, in the same shape

    def select_scores(self, score_indices: Ints) -> EffectCurve:
        return EffectCurve(self.log_odds[score_indices], None if self.margins is None else self.margins[score_indices])


def compute_effect_curve(
    scorer: Scorer, covariance_factor: Floats | None, values_by_feature: Mapping[str, Floats]
) -> EffectCurve:
    """Evaluate the effect of one feature, or of two in either order, at each combination of the values.

    `covariance_factor` is the result of `compute_covariance_factor`.
    """
    features = tuple(values_by_feature)
    if features not in scorer.model.spec.effects:
        features = features[::-1]
    inputs = _build_inputs(scorer.schema, values_by_feature)
    shape = (-1, *map(len, values_by_feature.values()))
    log_odds = scorer.explainer.compute_effect(inputs, features).reshape(shape)
    if covariance_factor is None:
        return EffectCurve(log_odds, None)
    standard_errors = _compute_standard_errors(scorer.model, covariance_factor, inputs, features)
    return EffectCurve(log_odds, Z_95 * standard_errors.reshape(shape))


def _build_inputs(schema: TableSchema, values_by_feature: Mapping[str, Floats]) -> ImputedInputs:
    """Return a row for each combination of the values. The effect does not depend on the other features."""
    meshes = np.meshgrid(*values_by_feature.values(), indexing="ij")
    numbers = np.zeros((len(schema.numeric_features), meshes[0].size))
    codes = np.zeros((len(schema.categorical_features), meshes[0].size), int)
    for name, mesh in zip(values_by_feature, meshes, strict=True):
        input_index = schema.input_indices[name]
        if input_index < len(numbers):
            numbers[input_index] = mesh.ravel()
        else:
            codes[input_index - len(numbers)] = mesh.ravel()
    return ImputedInputs(numbers, codes.T, {})


def _compute_standard_errors(
    model: Model, covariance_factor: Floats, inputs: ImputedInputs, features: tuple[str, ...]
) -> Floats:
    """Apply the delta method. A contribution is linear in the coefficients, so unit coefficients give its gradient."""
    spec = model.spec
    columns = np.flatnonzero(spec.repeat_by_column([set(features) <= set(term.features) for term in spec.terms]))
    unit_coefficients = np.eye(spec.column_count)[columns]
    unit_model = model.model_copy(update={"coefficients": unit_coefficients})
    gradients = Explainer(unit_model, ScoringCoefficients(spec, unit_coefficients)).compute_effect(inputs, features)
    score_factors = covariance_factor[:, :, columns].swapaxes(0, 1)
    return np.array([np.linalg.norm(factor @ gradients, axis=0) for factor in score_factors])
