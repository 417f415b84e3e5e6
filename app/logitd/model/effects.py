"""A model's effects, ranked by importance: the weighted standard deviation of a contribution over the training rows.

Among three or more classes, it is the root mean square over the classes, each taken relative to the mean of all
classes. So it does not depend on which class is the reference.
"""

import math
from typing import Literal, TypedDict

import numpy as np

from logitd.arrays import Floats
from logitd.model.record import Model
from logitd.terms.bases import LevelBasis, LinearBasis, SplineBasis, ZeroBasis
from logitd.terms.bins import LevelBinBasis, NumberBinBasis
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term

type EffectKind = Literal["linear", "levels", "spline", "bins", "interaction"]


# A dict, because a model can have thousands of effects and a BaseModel for each is several times slower.
class EffectEntry(TypedDict):
    name: str
    features: list[str]
    kind: EffectKind
    importance: float
    df: float
    knots: list[float] | None
    statistic: float | None
    p_value: float | None
    vif: float | None


def list_effects(model: Model) -> list[EffectEntry]:
    """Return the effects, the most important first."""
    spec = model.spec
    term_dfs = _list_term_dfs(model)
    entries = []
    effects = zip(list_effect_names(spec), spec.effects.items(), list_importances(model), strict=True)
    for effect_index, (name, (features, term_indices), importance) in enumerate(effects):
        terms = [spec.terms[index] for index in term_indices]
        knots = _get_knots(terms) if len(features) == 1 else None
        test = model.term_tests.get(effect_index)
        entry: EffectEntry = {
            "name": name,
            "features": list(features),
            "kind": "spline" if knots else _get_parametric_kind(terms[0]),
            "importance": importance,
            "df": sum(term_dfs[index] for index in term_indices),
            "knots": knots,
            "statistic": test.statistic if test else None,
            "p_value": test.p_value if test else None,
            "vif": model.variance_inflations.get(effect_index),
        }
        entries.append(entry)
    return sorted(entries, key=lambda entry: -entry["importance"])


def list_effect_names(spec: ModelSpec) -> list[str]:
    """Return a distinct name for each of `spec.effects`. A pair `a:b` is `(a:b)` if a feature is named `a:b`."""
    names: dict[str, None] = {}
    for features in spec.effects:
        name = ":".join(features)
        while name in names:
            name = f"({name})"
        names[name] = None
    return list(names)


def list_importances(model: Model) -> list[float]:
    """Return the importance of each of `model.spec.effects`: the measured one, or else the closed form."""
    spec = model.spec
    coefficients = normalize_class_scores(np.array(model.coefficients))
    coefficient_norms = np.hypot.reduce(abs(coefficients), axis=0).tolist()
    deviations = model.numeric_moments.deviations
    importances = []
    for effect_index, term_indices in enumerate(spec.effects.values()):
        terms = [spec.terms[index] for index in term_indices]
        slices = [spec.term_slices[index] for index in term_indices]
        match model.measured_importances.get(effect_index), [term.bases[0] for term in terms]:
            case None, [LinearBasis() as basis]:
                importance = coefficient_norms[slices[0].start] * deviations[basis.input_index]
            case None, [LinearBasis() as basis, ZeroBasis()]:
                columns = [term_slice.start for term_slice in slices]
                means = [model.column_means[column] for column in columns]
                importance = _compute_indicated_importance(
                    coefficients[:, columns], means, deviations[basis.input_index]
                )
            case None, [LevelBasis() as basis] if len(terms[0].bases) == 1:
                importance = _compute_level_importance(model, basis, coefficients[:, slices[0]], slices[0])
            case None, [NumberBinBasis() | LevelBinBasis()]:
                frequencies = np.array(model.column_means[slices[0]]).clip(0, 1)
                differences = coefficients[0, slices[0]] - coefficients[0, slices[0]] @ frequencies
                importance = math.hypot(*differences * np.sqrt(frequencies))
            case measured_importance, _:
                importance = measured_importance or 0.0
        importances.append(importance)
    return importances


def list_measured_effects(spec: ModelSpec) -> dict[int, tuple[str, ...]]:
    """Return the features of each effect whose importance has no closed form, by its index in `spec.effects`."""
    features_to_measure = {
        feature for term in spec.terms if len(term.bases) == 2 or term.has_curve for feature in term.features
    }
    return {index: features for index, features in enumerate(spec.effects) if features[0] in features_to_measure}


def normalize_class_scores(scores: Floats) -> Floats:
    """Transform the first axis so that its Euclidean norm is the root mean square of the class-centered scores."""
    if len(scores) == 1:
        return scores
    return np.asarray((scores - scores.mean(axis=0)) / math.sqrt(len(scores)))


def _compute_indicated_importance(coefficients: Floats, means: list[float], deviation: float) -> float:
    """Split the variance of a line and its zero indicator into that within the nonzero rows and that between."""
    slopes, zero_effects = coefficients.T
    mean, zero_fraction = means
    if not 0 < zero_fraction < 1:
        return math.hypot(*slopes) * deviation
    indicator_deviation = math.sqrt(zero_fraction * (1 - zero_fraction))
    nonzero_mean = mean / (1 - zero_fraction)
    between_fraction = min(abs(nonzero_mean) * indicator_deviation / deviation, 1) if deviation else 1
    within = slopes * deviation * math.sqrt(1 - between_fraction**2)
    between = (zero_effects - slopes * nonzero_mean) * indicator_deviation
    return math.hypot(*within, *between)


def _compute_level_importance(model: Model, basis: LevelBasis, coefficients: Floats, columns: slice) -> float:
    frequencies = np.array(model.column_means[columns]).clip(0, 1)
    differences = coefficients - (coefficients @ frequencies)[:, None]
    feature = basis.get_feature(model.table_schema)
    if feature.has_averaged_rows:  # they count toward every level's frequency, but their contribution is 0
        frequencies *= max(1 - feature.missing_count / model.training.rows, 0)
    return float(np.hypot.reduce(abs(differences) * np.sqrt(frequencies), axis=None))


def _list_term_dfs(model: Model) -> list[float]:
    """Return each term's effective degrees of freedom where they were estimated, and else its number of contrasts."""
    spec = model.spec
    is_estimated = np.ones(spec.column_count, int)
    is_estimated[[*model.fixed_columns, *spec.reference_columns, *spec.offset_columns, *spec.gap_columns]] = 0
    column_counts = np.add.reduceat(is_estimated, [term_slice.start for term_slice in spec.term_slices])
    contrast_counts = (column_counts * max(spec.family.score_count - 1, 1)).tolist()
    return [model.effective_dfs.get(index, count) for index, count in enumerate(contrast_counts)]


def _get_knots(terms: list[Term]) -> list[float] | None:
    for term in terms:
        if isinstance(basis := term.bases[0], SplineBasis):
            return basis.knots
    return None


def _get_parametric_kind(term: Term) -> EffectKind:
    if len(term.bases) == 2:
        return "interaction"
    if term.is_binned:
        return "bins"
    return "levels" if isinstance(term.bases[0], LevelBasis) else "linear"
