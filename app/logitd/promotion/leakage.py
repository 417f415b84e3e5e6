"""The check `leakage`: whether a column newly predicts the target almost perfectly."""

import math

from logitd.codes import WarningCode
from logitd.errors import format_value_list
from logitd.model.record import Model, PromotionCheck, ValidatedAuc
from logitd.promotion.noise import CRITICAL_Z, SamplingNoise

NEAR_LEAKAGE_AUC = 0.99  # of a model that has a column just short of a leakage warning


def check_leakage(live_model: Model, new_model: Model, noise: SamplingNoise) -> PromotionCheck:
    live_keys = {column.casefold() for column in _list_leaking_columns(live_model)}
    new_columns = [column for column in _list_leaking_columns(new_model) if column.casefold() not in live_keys]
    if not new_columns:
        return PromotionCheck(code="leakage", passed=True, detail="No column has a new leakage warning.")
    names = format_value_list(new_columns)
    if _is_warning_noise(live_model, new_model, new_columns, noise):
        detail = f"The leakage warning for {names} is new, but its values and the validated AUC are as before."
        return PromotionCheck(code="leakage", passed=True, detail=detail)
    detail = f"{names} alone predicts the target almost perfectly, unlike in the live version."
    return PromotionCheck(code="leakage", passed=False, detail=detail)


def _list_leaking_columns(model: Model) -> list[str]:
    return [warning.column or "" for warning in model.warnings if warning.code == WarningCode.LEAKAGE]


def _is_warning_noise(live_model: Model, new_model: Model, columns: list[str], noise: SamplingNoise) -> bool:
    """A column near the warning's threshold crosses it by chance.

    The live version is then almost perfect too, and the column is distributed as before.
    """
    live_auc = live_model.validated_auc
    row_count = new_model.validation.rows if new_model.validation else new_model.training.rows
    if live_auc is None or noise.is_auc_clearly_lower(live_auc, ValidatedAuc(auc=NEAR_LEAKAGE_AUC, rows=row_count)):
        return False
    return not any(_has_shifted_mean(live_model, new_model, column) for column in columns)


def _has_shifted_mean(live_model: Model, new_model: Model, feature_name: str) -> bool:
    """Compare a numeric feature's mean, and the frequency of each level or zero indicator."""
    live_inverse_size = 1 / live_model.training.rows
    new_inverse_size = 1 / new_model.training.rows
    is_nested = new_model.parent == live_model.id  # an update's means include the rows of its parent
    inverse_size = live_inverse_size - new_inverse_size if is_nested else live_inverse_size + new_inverse_size
    live_columns = _summarize_columns(live_model, feature_name)
    for name, (mean, deviation) in _summarize_columns(new_model, feature_name).items():
        live_mean, _ = live_columns.get(name, (0, 0))
        if abs(mean - live_mean) > CRITICAL_Z * deviation * math.sqrt(inverse_size):
            return True
    return False


def _summarize_columns(model: Model, feature_name: str) -> dict[str, tuple[float, float]]:
    """Return the mean and standard deviation of the feature and of its indicators, by name."""
    spec = model.spec
    summaries = {}
    for term_index in spec.effects.get((feature_name,), []):
        term = spec.terms[term_index]
        if term.is_linear or term.has_curve:  # knots differ between versions, so their columns are not comparable
            input_index = term.bases[0].input_index
            moments = model.numeric_moments
            summaries[feature_name] = moments.means[input_index], moments.deviations[input_index]
            continue
        columns = spec.term_slices[term_index]
        for name, mean in zip(spec.column_names[columns], model.column_means[columns], strict=True):
            summaries[name] = mean, math.sqrt(abs(mean * (1 - mean)))
    return summaries
