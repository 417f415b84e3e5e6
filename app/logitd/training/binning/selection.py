"""Selects the bins of every feature, each given the other features, and fits their coefficients."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from logitd.arrays import Floats, Ints
from logitd.limits import MAX_BINS
from logitd.optimizer.input_blocks import InputBlock
from logitd.options import TrainOptions
from logitd.partitions import InMemoryPartitions
from logitd.schema.features import TableSchema
from logitd.terms.bases import LevelBasis
from logitd.terms.bins import LevelBinBasis, NumberBinBasis
from logitd.terms.term import Term
from logitd.training.additive.evidence import EvidenceFit
from logitd.training.additive.priors import TermPrior, build_ridge_prior
from logitd.training.additive.sample import SelectionSample
from logitd.training.additive.stage import Stage, StageTerm
from logitd.training.binning.fine_model import build_fine_stage
from logitd.training.binning.merging import merge_bins

# A bin needs this fraction of the rows, within these bounds. A tiny table still allows TINY_TABLE_BINS.
MIN_BIN_FRACTION = 0.02
MIN_BIN_ROWS = 20
SUFFICIENT_BIN_ROWS = 500
TINY_TABLE_BINS = 4
FINE_ITERATIONS = 4
FINE_HESSIAN_ITERATIONS = (0, 2)
FINE_TOLERANCE = 1e-5
TOLERANCE = 1e-8
MIN_WEIGHT = 1e-9  # keeps the means of a level that the sample lacks finite


class FineBins(NamedTuple):
    """The fine bins or the levels of one feature."""

    coefficients: Floats
    curvatures: Floats  # the second derivative of the loss by each coefficient
    weights: Floats  # in the table
    sizes: Floats  # the number of rows in the table

    def select_bins(self, indices: Ints | slice) -> FineBins:
        return FineBins(*(values[indices] for values in self))


def select_binned_stage(sample: SelectionSample, linear: Stage, ridge_strength: float, options: TrainOptions) -> Stage:
    """Return a stage with one binned term for each feature. It is fitted only if `sample` has all rows."""
    rows = sample.rows
    blocks = InMemoryPartitions([rows])
    fine = build_fine_stage(linear, rows, sample.reweight_rows().sample_weights, options)
    fine_fit = EvidenceFit(fine, fine.build_loss(blocks, len(rows)))
    fine = fine_fit.run(FINE_ITERATIONS, FINE_HESSIAN_ITERATIONS, FINE_TOLERANCE)
    merger = BinMerger.from_stage(fine, sample, ridge_strength)
    terms = [merger.merge_term(item) for item in fine.terms[1:]]
    if options.l2 != "auto":
        terms = [
            item._replace(prior=build_ridge_prior(item.term.width, fine.dispersion / options.l2)) for item in terms
        ]
    stage = fine.replace_terms([fine.terms[0], *terms])
    if not sample.is_complete:
        return stage
    return EvidenceFit(stage, stage.build_loss(blocks, len(rows))).run(1, [0], TOLERANCE)


@dataclass(frozen=True)
class BinMerger:
    schema: TableSchema
    rows: InputBlock  # with weights whose sums estimate those of the table
    row_curvatures: Floats
    row_counts: Floats | None  # that each row stands for; None if its weight is that count
    default_variance: float  # of the levels of a feature without a prior

    @classmethod
    def from_stage(cls, fine: Stage, sample: SelectionSample, ridge_strength: float) -> BinMerger:
        schema = fine.spec.table_schema
        rows = sample.reweight_rows()
        probabilities = expit(fine.compute_scores(rows)[0])
        curvatures = sample.rows.sample_weights * probabilities * (1 - probabilities) / fine.dispersion
        row_counts = None
        if schema.weight_type == "sampling" and not schema.trials_column:
            row_counts = 1 / sample.label_probabilities[rows.labels]
        return cls(schema, rows, curvatures, row_counts, fine.dispersion / ridge_strength)

    def merge_term(self, item: StageTerm) -> StageTerm:
        """Return the term over merged bins, with the prior of the means of their fine coefficients.

        That prior is not learned again: bins that were merged by outcome would overstate its variance.
        """
        (basis,) = item.term.bases
        if isinstance(basis, NumberBinBasis):
            fine_bins = self._measure_bins(item, basis.find_bins(self.rows.columns[basis.input_index]), slice(None))
            term, merged_bins = self._merge_intervals(item.term, basis, fine_bins)
        else:
            assert isinstance(basis, LevelBasis)
            codes = self.rows.codes[:, basis.input_index - len(self.schema.numeric_features)]
            fine_bins = self._measure_bins(item, codes, np.flatnonzero(codes >= 0))
            term, merged_bins = self._merge_levels(basis, fine_bins)
        averaging = (merged_bins == np.arange(term.width)[:, None]) * fine_bins.curvatures
        averaging /= averaging.sum(axis=1, keepdims=True)
        if item.prior:
            prior = replace(item.prior, covariances=averaging @ item.prior.covariances @ averaging.T, is_learned=False)
        else:
            covariances = (averaging @ averaging.T)[None]
            prior = TermPrior(("ridge",), covariances, np.array([self.default_variance]), is_learned=False)
        return StageTerm(term, item.coefficients @ averaging.T, prior)

    def _measure_bins(self, item: StageTerm, row_bins: Ints, row_indices: Ints | slice) -> FineBins:
        def sum_by_bin(values: Floats) -> Floats:
            return np.bincount(row_bins[row_indices], values[row_indices], item.term.width).astype(float)

        weights = sum_by_bin(self.rows.sample_weights)
        sizes = weights if self.row_counts is None else sum_by_bin(self.row_counts)
        return FineBins(item.coefficients[0], sum_by_bin(self.row_curvatures) + MIN_WEIGHT, weights, sizes)

    def _merge_bins(self, fine_bins: FineBins, max_bin_count: int) -> Ints:
        row_count = float(np.sum(self.rows.sample_weights if self.row_counts is None else self.row_counts))
        min_size = max(MIN_BIN_FRACTION * row_count, MIN_BIN_ROWS)
        min_size = min(min_size, SUFFICIENT_BIN_ROWS, row_count / TINY_TABLE_BINS)
        return merge_bins(fine_bins.coefficients, fine_bins.curvatures, fine_bins.sizes, min_size, max_bin_count)

    def _merge_intervals(self, term: Term, basis: NumberBinBasis, fine_bins: FineBins) -> tuple[Term, Ints]:
        intervals = fine_bins.select_bins(basis.interval_columns)
        if term.constraint:
            is_increasing = term.constraint == "increasing"
            monotone = isotonic_regression(
                intervals.coefficients, weights=intervals.curvatures, increasing=is_increasing
            )
            intervals = intervals._replace(coefficients=monotone.x)
        merged_bins = self._merge_bins(intervals, MAX_BINS - basis.has_zero_bin)
        edges = np.array(basis.edges)[np.diff(merged_bins) > 0].tolist()
        merged_term = Term(bases=(basis.replace_fields(edges=edges),), constraint=term.constraint if edges else None)
        return merged_term, np.r_[0, merged_bins + 1] if basis.has_zero_bin else merged_bins

    def _merge_levels(self, basis: LevelBasis, fine_bins: FineBins) -> tuple[Term, Ints]:
        order = fine_bins.coefficients.argsort(kind="stable")
        level_bins = np.empty(basis.width, int)
        level_bins[order] = self._merge_bins(fine_bins.select_bins(order), MAX_BINS)
        weights = fine_bins.weights + MIN_WEIGHT
        frequencies = weights / weights.sum()
        deviations = fine_bins.coefficients - fine_bins.coefficients @ frequencies
        bin_deviations = np.bincount(level_bins, deviations * frequencies) / np.bincount(level_bins, frequencies)
        merged_basis = LevelBinBasis(
            feature=basis.feature,
            input_index=basis.input_index,
            levels=basis.replace_fields(frequencies=frequencies.tolist()),
            level_bins=level_bins.tolist(),
            default_level=int(abs(bin_deviations)[level_bins].argmin()),
        )
        return Term(bases=(merged_basis.adapt_to_schema(self.schema),)), level_bins
