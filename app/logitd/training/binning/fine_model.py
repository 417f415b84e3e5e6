"""The model that bins are merged from: a smooth curve over many fine bins for each number, and every level."""

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.input_blocks import InputBlock
from logitd.options import TrainOptions
from logitd.schema.features import MIN_MISSING_COUNT, NumericFeature
from logitd.terms.bins import NumberBinBasis
from logitd.training.additive.curves import attach_prior
from logitd.training.additive.priors import TermPrior, build_covariance, build_curve_columns
from logitd.training.additive.stage import Stage, StageTerm
from logitd.training.binning.edges import choose_edges

MAX_FINE_BINS = 40
MIN_FINE_BINS = 10
MAX_NUMBER_COLUMNS = 640  # of all numeric features, unless each has MIN_FINE_BINS
MAX_LEVEL_COLUMNS = 600  # the features with the most levels keep their linear coefficients beyond this


def build_fine_stage(linear: Stage, rows: InputBlock, table_weights: Floats, options: TrainOptions) -> Stage:
    """Return the stage to fit. `table_weights` undo the sampling of `rows`.

    It starts at the class frequency, so that the bins do not depend on the folds that tuned the penalty of `linear`.
    """
    schema = linear.spec.table_schema
    linear_terms = [item.term for item in linear.terms if item.term.is_linear]
    bin_count = int(np.clip(MAX_NUMBER_COLUMNS // max(len(linear_terms), 1), MIN_FINE_BINS, MAX_FINE_BINS))
    null_scores = linear.family.compute_null_scores(np.bincount(rows.labels, rows.sample_weights, 2) + 0.5)
    terms = [linear.terms[0]._replace(coefficients=np.reshape(null_scores, (1, 1)))]
    for term in linear_terms:
        input_index = term.bases[0].input_index
        feature = schema.numeric_features[input_index]
        values = rows.columns[input_index]
        has_zero_bin = _has_imputed_zeros(feature, options) and 0 < np.count_nonzero(values) < len(values)
        interval_rows = values != 0 if has_zero_bin else slice(None)
        is_date = feature.type == "datetime"
        edges = choose_edges(values[interval_rows], table_weights[interval_rows], bin_count, is_date=is_date)
        basis = NumberBinBasis(
            feature=feature.name, input_index=input_index, edges=edges.tolist(), has_zero_bin=has_zero_bin
        )
        prior = _build_prior(basis, values, rows.sample_weights)
        terms.append(StageTerm(term.replace_fields(bases=(basis,)), np.zeros((1, basis.width)), prior))

    level_column_count = 0
    for item in sorted((item for item in linear.terms if not item.term.is_dense), key=lambda item: item.term.width):
        level_column_count += item.term.width
        if level_column_count <= MAX_LEVEL_COLUMNS:
            item = attach_prior(rows, item._replace(coefficients=np.zeros((1, item.term.width))))
        terms.append(item)
    return linear.replace_terms(sorted(terms, key=lambda item: [basis.input_index for basis in item.term.bases]))


def _has_imputed_zeros(feature: NumericFeature, options: TrainOptions) -> bool:
    is_zero_filled = options.missing == "zero" and feature.type == "numeric"
    return is_zero_filled and options.zero_indicator and feature.missing_count >= MIN_MISSING_COUNT


def _build_prior(basis: NumberBinBasis, values: Floats, weights: Floats) -> TermPrior:
    """The intervals have the prior of a curve. The bin of 0 is independent of them."""
    bins = basis.find_bins(values)
    bin_weights = np.bincount(bins, weights)
    bin_means = np.bincount(bins, weights / bin_weights[bins] * values)
    fractions = bin_weights / bin_weights.sum()
    intervals = basis.interval_columns
    covariances = {}
    if basis.edges:
        interval_fractions = fractions[intervals] / fractions[intervals].sum()
        for kind, columns in build_curve_columns(bin_means[intervals], interval_fractions).items():
            centered_columns = np.zeros((basis.width, columns.shape[1]))
            centered_columns[intervals] = columns - interval_fractions @ columns
            covariances[kind] = build_covariance(centered_columns, fractions)
    if basis.has_zero_bin or not basis.edges:
        covariances["indicator"] = build_covariance(np.eye(basis.width, 1), fractions)
    return TermPrior.from_components(covariances)
