"""The values of a feature at which an effect is evaluated, and the histogram of its training values."""

import math
from dataclasses import dataclass

import numpy as np

from logitd.arrays import Floats
from logitd.model.record import Model
from logitd.schema.features import MIN_MISSING_COUNT, CategoricalFeature, NumericFeature
from logitd.tables.dates import SECONDS_PER_DAY
from logitd.terms.bases import SplineBasis
from logitd.terms.bins import LevelBinBasis, NumberBinBasis

MAX_DISCRETE_RANGE = 20  # integers in a range up to this are all evaluated
MAX_BINS = 30
MIN_WHOLE_DAY_RANGE = 60  # timestamps in a shorter range are rounded to seconds, and others to days
MAX_TAIL_RATIO = 0.5  # a plot omits a tail that is longer than this times the range of the quantiles
MAX_SKEWED_POSITION = 0.08  # an axis is logarithmic if the median is below this fraction of its range


@dataclass(frozen=True)
class LevelGrid:
    feature: CategoricalFeature
    values: Floats  # level codes
    fractions: Floats  # of the training weight, for each value


@dataclass(frozen=True)
class NumberGrid:
    feature: NumericFeature
    values: Floats  # increasing, and without 0 if that is a separate point
    edges: Floats  # of the histogram's bins; empty if the model stores no quantiles
    fractions: Floats  # of the training weight, for each bin
    zero_fraction: float | None  # of the training weight; None unless 0 is a separate point
    is_discrete: bool
    linear_width: float | None  # for a skewed feature, the bins are uniform in asinh(value / linear_width)
    has_steps: bool  # the effect is constant from each value to the next


type Grid = LevelGrid | NumberGrid


def build_grid(model: Model, feature_name: str, point_count: int, *, trim_tails: bool = False) -> Grid:
    """A numeric grid has `point_count` equally spaced values, up to as many quantiles, and every knot or edge."""
    schema = model.table_schema
    input_index = schema.input_indices[feature_name]
    feature = schema.input_features[input_index]
    if isinstance(feature, CategoricalFeature):
        term_index = model.spec.effects[feature_name,][0]
        fractions = np.array(model.column_means[model.spec.term_slices[term_index]])
        if isinstance(basis := model.terms[term_index].bases[0], LevelBinBasis):
            fractions = basis.levels.get_frequencies()
        return LevelGrid(feature, np.arange(len(feature.levels), dtype=float), fractions)

    quantiles = np.array(model.quantiles[input_index] if model.quantiles else [])
    low, high = _trim_tails(feature, quantiles) if trim_tails else (feature.low, feature.high)
    is_integer = bool(quantiles.size) and not (np.append(quantiles, [low, high]) % 1).any()
    is_discrete = is_integer and high - low <= MAX_DISCRETE_RANGE
    linear_width = None if is_discrete else _choose_linear_width(feature, quantiles, low, high)
    if is_discrete:
        values = low + np.arange(high - low + 1)
    else:
        uniform_values = _space_values(low, high, point_count, linear_width)
        quantile_values = quantiles[:: math.ceil(len(quantiles) / point_count) or 1]
        values = np.concatenate([uniform_values, quantile_values, _list_knots(model, feature_name)]).clip(low, high)
    if feature.type == "datetime":
        ticks_per_day = 1 if is_integer or high - low >= MIN_WHOLE_DAY_RANGE else SECONDS_PER_DAY
        values = np.rint(values * ticks_per_day) / ticks_per_day
    zero_fraction = _get_zero_fraction(model, feature)
    if zero_fraction is not None:
        values = values[values != 0]

    edges: Floats = np.zeros(0)
    fractions = np.zeros(0)
    if is_discrete or (quantiles.size and low < high):
        edges = _choose_edges(low, high, min(MAX_BINS, len(quantiles)), linear_width, is_integer=is_integer)
        missing_fraction = min(feature.missing_count / model.training.rows, 1)
        observed_fraction = 1 - (missing_fraction if zero_fraction is None else zero_fraction)
        fractions = observed_fraction * _compute_bin_fractions(feature, quantiles, edges, is_discrete=is_discrete)
    has_steps = model.spec.has_bins
    return NumberGrid(feature, np.unique(values), edges, fractions, zero_fraction, is_discrete, linear_width, has_steps)


def format_values(grid: Grid, values: Floats) -> list[float] | list[str]:
    """Return `values` as a request would send them: as levels, numbers or ISO dates."""
    if isinstance(grid, LevelGrid):
        return [grid.feature.levels[int(code)] for code in values]
    return grid.feature.format_values(values)


def _trim_tails(feature: NumericFeature, quantiles: Floats) -> tuple[float, float]:
    """Return the feature's range, without a long tail beyond the first or the last quantile."""
    if not quantiles.size or quantiles[0] == quantiles[-1]:
        return feature.low, feature.high
    max_tail = MAX_TAIL_RATIO * (quantiles[-1] - quantiles[0])
    low = quantiles[0] if quantiles[0] - feature.low > max_tail else feature.low
    high = quantiles[-1] if feature.high - quantiles[-1] > max_tail else feature.high
    return float(low), float(high)


def _choose_linear_width(feature: NumericFeature, quantiles: Floats, low: float, high: float) -> float | None:
    magnitudes = np.abs(quantiles[quantiles != 0])
    if feature.type == "datetime" or not magnitudes.size:
        return None
    if np.median(magnitudes) >= MAX_SKEWED_POSITION * (high - low):
        return None
    return float(quantiles[0] if quantiles[0] > 0 else np.quantile(magnitudes, 0.1))


def _space_values(low: float, high: float, count: int, linear_width: float | None) -> Floats:
    if linear_width is None:
        return np.linspace(low, high, count)
    values = linear_width * np.sinh(np.linspace(math.asinh(low / linear_width), math.asinh(high / linear_width), count))
    values[[0, -1]] = low, high  # without rounding errors
    return values


def _choose_edges(low: float, high: float, bin_count: int, linear_width: float | None, *, is_integer: bool) -> Floats:
    """The bins of integers end halfway between two, and hold equally many, so that the histogram has no aliasing."""
    if is_integer and linear_width is None:
        bin_width = math.ceil((high - low + 1) / bin_count)
        return low - 0.5 + float(bin_width) * np.arange(math.ceil((high - low + 1) / bin_width) + 1)
    edges = _space_values(low, high, bin_count + 1, linear_width)
    return np.unique(np.append(np.ceil(edges) - 0.5, high + 0.5)) if is_integer else edges


def _compute_bin_fractions(feature: NumericFeature, quantiles: Floats, edges: Floats, *, is_discrete: bool) -> Floats:
    if is_discrete:
        return np.asarray(np.histogram(quantiles, edges)[0] / len(quantiles))
    # The distribution function is linear between the quantiles.
    points = np.concatenate([[feature.low], quantiles, [feature.high]])
    probabilities = np.concatenate([[0], (np.arange(len(quantiles)) + 0.5) / len(quantiles), [1]])
    cumulative: Floats = np.interp(edges, points, probabilities)
    cumulative[edges <= feature.low] = 0  # a point mass at the minimum belongs to the first bin
    return np.diff(cumulative)


def _list_knots(model: Model, feature_name: str) -> list[float]:
    knots = []
    for basis in (basis for term in model.terms for basis in term.bases if basis.feature == feature_name):
        if isinstance(basis, SplineBasis):
            knots += basis.knots
        elif isinstance(basis, NumberBinBasis):
            knots += basis.edges
    return knots


def _get_zero_fraction(model: Model, feature: NumericFeature) -> float | None:
    """Return None unless 0 is apart from the curve: it has an indicator, or only missing values became 0."""
    for term_index in model.spec.effects[feature.name,]:
        term = model.terms[term_index]
        if term.is_zero_indicator or (isinstance(term.bases[0], NumberBinBasis) and term.bases[0].has_zero_bin):
            return model.column_means[model.spec.term_slices[term_index].start]
    is_zero_filled = model.table_schema.imputer.strategy == "zero" and feature.missing_count >= MIN_MISSING_COUNT
    return feature.missing_count / model.training.rows if is_zero_filled and feature.is_zero_out_of_range else None
