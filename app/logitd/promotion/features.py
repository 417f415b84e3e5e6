"""The check `features`: whether a feature of the live version is now empty or constant, or in another unit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from logitd.arrays import Floats
from logitd.errors import MAX_LISTED_VALUES, quote_value
from logitd.model.record import Model, PromotionCheck
from logitd.promotion.noise import CRITICAL_Z, SIGNIFICANCE_LEVEL
from logitd.promotion.sample import ScoredSample
from logitd.schema.features import Feature, NumericFeature
from logitd.schema.levels import MISSING_LEVEL

MIN_SCALE_RATIO = 2.5
MIN_MAXIMUM_RATIO = 1.5  # a new unit moves the maximum too, unlike a new frequency of zeros
MIN_BATCH_ROWS = 10  # fewer rows of an update may all be empty or small by chance
MIN_LARGE_FRACTION = 0.1  # of a batch's nonzero values; fewer are outliers
MIN_SHRINK_RATIO = 30  # a narrow batch may hold only the smallest values


@dataclass(frozen=True)
class NumericSummary:
    """A numeric feature in a model's training rows."""

    feature: NumericFeature
    mean: float
    deviation: float
    row_count: int

    @property
    def scale(self) -> float:
        """The root mean square."""
        return math.hypot(self.mean, self.deviation)

    @property
    def max_magnitude(self) -> float:
        return max(-self.feature.low, self.feature.high)

    @property
    def scale_interval(self) -> tuple[float, float]:
        """Confidence bounds on `scale`. They are wide if a few outliers determine it."""
        if not self.scale:
            return 0, 0
        margin = CRITICAL_Z / math.sqrt(self.row_count)
        relative_margin = margin * self.max_magnitude / self.scale  # bounds the kurtosis
        low = max(abs(self.mean) - margin * self.deviation, self.scale * math.sqrt(max(1 - relative_margin, 0)))
        return low, self.scale * math.sqrt(1 + relative_margin)

    @property
    def varying_fraction(self) -> float:
        """A lower bound on the fraction of rows that differ from the most common value."""
        low = self.feature.low
        high = self.feature.high
        if low >= high or not self.deviation:
            return 0
        fractions = []
        for mode in (low, high, min(max(0, low), high)):
            distance = math.hypot(self.mean - mode, self.deviation)
            fractions.append(max(abs(self.mean - mode) / distance, distance / max(high - mode, mode - low)))
        return min(*fractions, 1) ** 2


def check_features(live_model: Model, new_model: Model, sample: ScoredSample | None) -> PromotionCheck:
    """Check a retrained or, without `sample`, an imported `new_model`."""
    findings = dict(_find_scale_changes(live_model, new_model))
    if sample:
        findings |= _find_constant_features(live_model, sample)
        findings |= _find_empty_features(live_model, sample)
    return _build_check(findings, "No feature is newly empty or constant, or has another scale.")


def check_update_features(live_model: Model, sample: ScoredSample) -> PromotionCheck:
    findings = dict(_find_magnitude_changes(live_model, sample))
    if len(sample.labels) >= MIN_BATCH_ROWS:
        findings |= _find_empty_features(live_model, sample)
    return _build_check(findings, "No feature is empty or has values of another magnitude.")


def _build_check(findings: dict[str, str], passed_detail: str) -> PromotionCheck:
    sentences = [f"The feature {quote_value(name)} {finding}." for name, finding in findings.items()]
    if len(sentences) > MAX_LISTED_VALUES:
        sentences[MAX_LISTED_VALUES:] = [f"{len(sentences) - MAX_LISTED_VALUES:,} more features changed."]
    return PromotionCheck(code="features", passed=not findings, detail=" ".join(sentences) or passed_detail)


def _find_empty_features(live_model: Model, sample: ScoredSample) -> Iterator[tuple[str, str]]:
    row_count = live_model.training.rows
    for feature in live_model.table_schema.features:
        values = sample.values_by_feature.get(feature.name)
        is_empty = values is not None and not values.present_count
        if is_empty and _is_split_significant(row_count - feature.missing_count, row_count, len(sample.labels)):
            yield feature.name, "is empty"


def _find_constant_features(live_model: Model, sample: ScoredSample) -> Iterator[tuple[str, str]]:
    summaries = _summarize_numeric_features(live_model)
    for feature in live_model.table_schema.features:
        values = sample.values_by_feature.get(feature.name)
        if values is None or len(values.examples) != 1:
            continue
        summary = summaries.get(feature.name.casefold())
        varying_fraction = summary.varying_fraction if summary else _get_varying_level_fraction(live_model, feature)
        row_count = live_model.training.rows - feature.missing_count
        if _is_split_significant(varying_fraction * row_count, row_count, values.present_count):
            yield feature.name, "is constant"


def _find_scale_changes(live_model: Model, new_model: Model) -> Iterator[tuple[str, str]]:
    new_summaries = _summarize_numeric_features(new_model)
    for key, live in _summarize_numeric_features(live_model).items():
        new = new_summaries.get(key)
        if new is None or live.feature.type == "datetime":
            continue
        smaller, larger = sorted((live, new), key=lambda summary: summary.scale)
        if (
            larger.scale >= MIN_SCALE_RATIO * smaller.scale > 0
            and larger.max_magnitude >= MIN_MAXIMUM_RATIO * smaller.max_magnitude
            and larger.scale_interval[0] > smaller.scale_interval[1]
        ):
            yield live.feature.name, f"changed its scale (root mean square) from {live.scale:.3g} to {new.scale:.3g}"


def _find_magnitude_changes(live_model: Model, sample: ScoredSample) -> Iterator[tuple[str, str]]:
    summaries = _summarize_numeric_features(live_model)
    for feature, numbers in zip(live_model.table_schema.numeric_features, sample.numbers, strict=True):
        live = summaries.get(feature.name.casefold())
        values = numbers[~np.isnan(numbers)]
        if (
            live
            and feature.type == "numeric"
            and (_has_larger_values(live, values) or _has_smaller_values(live, values))
        ):
            new_range = f"{values.min():.3g} to {values.max():.3g}"
            yield feature.name, f"has values from {new_range}, but had {feature.low:.3g} to {feature.high:.3g}"


def _has_larger_values(live: NumericSummary, values: Floats) -> bool:
    large_count = int(np.count_nonzero(abs(values) > MIN_SCALE_RATIO * live.max_magnitude))
    is_common = large_count >= MIN_LARGE_FRACTION * int(np.count_nonzero(values))
    live_count = live.row_count - live.feature.missing_count
    return is_common and live.max_magnitude > 0 and _is_split_significant(large_count, len(values), live_count)


def _has_smaller_values(live: NumericSummary, values: Floats) -> bool:
    if np.count_nonzero(values) < MIN_BATCH_ROWS:
        return False
    min_magnitude = max(live.feature.low, -live.feature.high, 0)
    return bool(abs(values).max() < max(min_magnitude / MIN_SCALE_RATIO, live.scale_interval[0] / MIN_SHRINK_RATIO))


def _is_split_significant(marked_count: float, row_count: int, other_row_count: int) -> bool:
    """Return whether chance is unlikely to put all marked rows in one table and none in the other (Fisher's test)."""
    if not 0 < marked_count <= row_count:
        return False

    def count_log_permutations(total_count: int) -> float:
        return math.lgamma(total_count + 1) - math.lgamma(total_count - marked_count + 1)

    log_probability = count_log_permutations(row_count) - count_log_permutations(row_count + other_row_count)
    return log_probability < math.log(SIGNIFICANCE_LEVEL)


def _summarize_numeric_features(model: Model) -> dict[str, NumericSummary]:
    """Return a summary of each numeric feature, by its case-folded name."""
    moments = model.numeric_moments
    features = zip(model.table_schema.numeric_features, moments.means, moments.deviations, strict=True)
    return {
        feature.name.casefold(): NumericSummary(feature, mean, deviation, model.training.rows)
        for feature, mean, deviation in features
    }


def _get_varying_level_fraction(model: Model, feature: Feature) -> float:
    """Return the fraction of the rows with a value that are outside the most common level of `feature`."""
    term_slices = [model.spec.term_slices[term_index] for term_index in model.spec.effects[feature.name,]]
    if isinstance(feature, NumericFeature) or not term_slices:
        return 0
    level_frequencies = zip(feature.levels, model.column_means[term_slices[0]], strict=True)
    frequencies = [frequency for level, frequency in level_frequencies if level != MISSING_LEVEL and frequency > 0]
    return 1 - max(frequencies) / sum(frequencies) if frequencies else 0
