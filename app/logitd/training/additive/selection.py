"""Selects curves and pairs on a sample of rows in memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.input_blocks import InputBlock
from logitd.partitions import CORE_COUNT, InMemoryPartitions
from logitd.terms.bases import LevelBasis, SplineBasis
from logitd.terms.term import Basis, Term
from logitd.training.additive import screening
from logitd.training.additive.curves import attach_prior, build_spline_basis, convert_to_curves, free_terms
from logitd.training.additive.evidence import EvidenceFit
from logitd.training.additive.stage import Stage, StageTerm
from logitd.training.term_request import TermRequest

MAX_FREE_COLUMNS = 1500  # for two classes; the cost of an evidence update is cubic in this
MAIN_EFFECT_FRACTION = 0.6  # of the free columns
MIN_CURVE_KNOTS = 5
MAX_CURVE_KNOTS = 64
ROOT_ROWS_PER_KNOT = 1.5
MIN_PAIR_SCORE = 1  # a log Bayes factor, to which the number of candidates adds
KNOTS_PER_ROOT_SCORE = 0.8
MIN_PAIR_KNOTS = 3
MAX_PAIR_KNOTS = 16
MAX_PAIR_COLUMNS = 300
MAX_PAIRED_FEATURES = 400
MAX_SCREENED_COLUMNS = 300
PAIR_ROUNDS = 3
PAIRS_PER_ROUND = 12
CURVE_ITERATIONS = 7
PAIR_ITERATIONS = 5
HESSIAN_ITERATIONS = (0, 1, 3)
TOLERANCE = 1e-7
MIN_PARALLEL_ROWS = 4000


@dataclass(frozen=True)
class SelectionSettings:
    request: TermRequest
    searches_pairs: bool
    ridge_strength: float  # of the linear fit
    learns_all_penalties: bool  # otherwise a term without a curve keeps `ridge_strength`
    row_count: float  # of the table that the sample represents


class TermSelector:
    def __init__(self, sample: InputBlock, linear: Stage, settings: SelectionSettings) -> None:
        self._sample = sample
        self._linear = linear
        self._settings = settings
        self._family = linear.spec.family
        max_columns = MAX_FREE_COLUMNS / self._family.score_count ** (1 / 3)
        self._max_columns = int(min(max(3 * len(sample), 200), max_columns))
        row_indices = np.array_split(np.arange(len(sample)), CORE_COUNT if len(sample) > MIN_PARALLEL_ROWS else 1)
        self._blocks = InMemoryPartitions([sample.select_rows(indices) for indices in row_indices])
        self._zero_bases = {term.name: term.bases[0] for term in linear.spec.terms if term.is_zero_indicator}
        self._residuals: screening.Residuals | None = None  # of the latest stage

    def select_stages(self) -> Iterator[Stage]:
        """Yield the linear model in the form of curves, the fitted curves, and then each stage with more pairs."""
        request = self._settings.request
        main_bases = self._choose_main_effects()
        converted = convert_to_curves(self._linear, self._build_curve_bases(main_bases))
        yield converted
        stage = free_terms(converted, self._sample, {basis.feature for basis in main_bases}, self._choose_variance)
        bases_by_feature = {basis.feature: basis for basis in self._ranked_bases}
        pairs = [self._build_pair([bases_by_feature[name] for name in pair], 8) for pair in request.surfaces]
        stage = self._refit(self._add_terms(stage, [term for terms in pairs for term in terms]), CURVE_ITERATIONS)
        yield stage
        for _ in range(PAIR_ROUNDS if self._settings.searches_pairs else 0):
            new_terms = self._choose_pairs(stage)
            if not new_terms:
                break
            stage = self._refit(self._add_terms(stage, new_terms), PAIR_ITERATIONS)
            yield stage

    def _choose_variance(self, term: Term) -> float | None:
        """Return the fixed prior variance of `term`, or None if it is learned."""
        if term.has_curve or (self._settings.learns_all_penalties and len(term.bases) == 1):
            return None
        return self._linear.dispersion / self._settings.ridge_strength

    @cached_property
    def _ranked_bases(self) -> list[Basis]:
        """The basis of each feature. If not all of them can be refitted, the most promising come first."""
        request = self._settings.request
        spec = self._linear.spec
        bases = screening.list_main_bases(spec)
        if sum(map(self._estimate_width, bases)) <= MAIN_EFFECT_FRACTION * self._max_columns:
            return bases
        residuals = self._compute_residuals(self._linear, self._linear.compute_scores(self._sample))
        loss = self._linear.build_loss(self._blocks, len(self._sample))
        column_variances = np.where(
            np.arange(spec.column_count) < loss.design.sparse_start, 1, loss.summary.column_means
        )
        variances = (loss.parameter_map.fixed_values**2).mean(axis=0) * column_variances
        named_features = request.splines.union(request.directions, *request.interactions)
        priorities = screening.score_curves(screening.build_columns(self._sample, bases, 4, residuals), residuals)
        for index, basis in enumerate(bases):
            linear_variance = sum(variances[spec.term_slices[term]].sum() for term in spec.effects[basis.feature,])
            priorities[index] += linear_variance * residuals.hessian_weights.sum() / 2
            if basis.feature in named_features:
                priorities[index] = math.inf
        return [bases[index] for index in np.argsort(-priorities, kind="stable")]

    def _estimate_width(self, basis: Basis) -> int:
        return MIN_CURVE_KNOTS if basis.feature in self._settings.request.curves else basis.width

    def _choose_main_effects(self) -> list[Basis]:
        """Return the bases of the features to refit. The others keep their linear coefficients."""
        remaining_columns = MAIN_EFFECT_FRACTION * self._max_columns
        bases = []
        for basis in self._ranked_bases:
            if self._estimate_width(basis) <= remaining_columns or basis.feature in self._settings.request.splines:
                remaining_columns -= self._estimate_width(basis)
                bases.append(basis)
        return bases

    def _build_curve_bases(self, main_bases: Sequence[Basis]) -> dict[str, SplineBasis]:
        curves = self._settings.request.curves
        curved_bases = [basis for basis in main_bases if basis.feature in curves]
        other_columns = sum(basis.width for basis in main_bases if basis.feature not in curves)
        available_knots = (MAIN_EFFECT_FRACTION * self._max_columns - other_columns) / max(len(curved_bases), 1)
        knot_count = min(math.sqrt(self._settings.row_count) / ROOT_ROWS_PER_KNOT, available_knots, MAX_CURVE_KNOTS)
        splines = (self._build_spline(basis, max(int(knot_count), MIN_CURVE_KNOTS)) for basis in curved_bases)
        return {spline.feature: spline for spline in splines if spline and spline.width > 2}

    def _build_spline(self, basis: Basis, knot_count: int) -> SplineBasis | None:
        return build_spline_basis(self._sample, basis, knot_count, skip_zeros=basis.feature in self._zero_bases)

    def _build_pair(self, bases: Sequence[Basis], knot_count: int) -> list[Term]:
        """Return a surface with up to `knot_count` knots on each numeric axis, and its products with zero indicators.

        The list is empty if a feature is constant.
        """
        level_count = math.prod(basis.width for basis in bases)
        knot_count = max(min(knot_count, MAX_PAIR_COLUMNS // level_count), 2)
        left, right = (
            basis if isinstance(basis, LevelBasis) else self._build_spline(basis, knot_count) for basis in bases
        )
        if not (left and right):
            return []
        terms = [Term(bases=(left, right))]
        if left.feature in self._zero_bases:
            terms.append(Term(bases=(self._zero_bases[left.feature], right)))
        if right.feature in self._zero_bases:
            terms.append(Term(bases=(left, self._zero_bases[right.feature])))
        return terms

    @cached_property
    def _pair_columns(self) -> Floats:
        assert self._residuals
        bases = self._ranked_bases[:MAX_PAIRED_FEATURES]
        column_count = min(max(MAX_SCREENED_COLUMNS // len(bases), 1), 6)
        return screening.build_columns(self._sample, bases, column_count, self._residuals)

    def _choose_pairs(self, stage: Stage) -> list[Term]:
        """Return the new pairs with the most evidence in the residuals. More evidence earns more knots."""
        assert self._residuals
        bases = self._ranked_bases[:MAX_PAIRED_FEATURES]
        is_numeric = [not isinstance(basis, LevelBasis) for basis in bases]
        scores = screening.score_pairs(self._pair_columns, is_numeric, self._residuals)
        min_score = MIN_PAIR_SCORE + math.log(max(math.comb(len(bases), 2), 1)) / 2
        candidates = sorted(np.argwhere(scores > min_score).tolist(), key=lambda indices: -scores[*indices])
        existing_pairs = set(map(frozenset, stage.spec.effects))
        remaining_columns = self._max_columns - stage.free_column_count
        column_order = self._linear.spec.table_schema.columns
        pairs: list[list[Term]] = []
        for indices in candidates[: 10 * PAIRS_PER_ROUND]:
            pair = sorted((bases[index] for index in indices), key=lambda basis: column_order.index(basis.feature))
            if len(pairs) == PAIRS_PER_ROUND or frozenset(basis.feature for basis in pair) in existing_pairs:
                continue
            knot_count = min(int(MIN_PAIR_KNOTS + KNOTS_PER_ROOT_SCORE * math.sqrt(scores[*indices])), MAX_PAIR_KNOTS)
            terms = self._build_pair(pair, knot_count)
            width = sum(term.width for term in terms)
            if 0 < width <= min(remaining_columns, MAX_PAIR_COLUMNS):
                remaining_columns -= width
                pairs.append(terms)
        return [term for terms in pairs for term in terms]

    def _add_terms(self, stage: Stage, terms: Sequence[Term]) -> Stage:
        new_terms = [StageTerm(term, np.zeros((self._family.score_count, term.width))) for term in terms]
        return stage.replace_terms([*stage.terms, *(attach_prior(self._sample, item) for item in new_terms)])

    def _refit(self, stage: Stage, iteration_count: int) -> Stage:
        loss = stage.build_loss(self._blocks, len(self._sample))
        stage = EvidenceFit(stage, loss).run(iteration_count, HESSIAN_ITERATIONS, TOLERANCE)
        assert stage.solution
        compute_scores = loss.bind_parameters(stage.solution.parameters).compute_scores
        scores = np.hstack(loss.blocks.map_reduce(lambda rows: [compute_scores(rows)]))
        self._residuals = self._compute_residuals(stage, scores)
        return stage

    def _compute_residuals(self, stage: Stage, scores: Floats) -> screening.Residuals:
        weighted_sample = self._sample.replace_weights(self._sample.sample_weights / self._linear.dispersion)
        return screening.Residuals.from_scores(stage.family, scores, weighted_sample.targets)
