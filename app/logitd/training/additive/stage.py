"""An additive model between two steps of the selection, and the objective that refits it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from logitd.arrays import Floats
from logitd.glm.families import Family
from logitd.glm.penalties import BlockPenalty
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.objective import Objective
from logitd.optimizer.parameters import ParameterMap
from logitd.optimizer.solvers.options import Solution
from logitd.partitions import LazyPartitions, Partitions
from logitd.schema.imputation import Imputer
from logitd.terms.spec import ModelSpec
from logitd.terms.term import Term
from logitd.training.additive.priors import TermPrior
from logitd.training.row_blocks import TermEvaluator
from logitd.training.term_selection import configure_objective

MAX_STORED_ENTRIES = 100_000_000  # of the design matrix, at 12 bytes each; a larger one is evaluated on each pass


class StageTerm(NamedTuple):
    term: Term
    coefficients: Floats  # (scores, columns), unscaled
    prior: TermPrior | None = None  # without one, a term other than the intercept keeps its coefficients
    component_dfs: Floats | None = None  # the effective degrees of freedom of each component of the prior


@dataclass(frozen=True)
class Stage:
    linear_spec: ModelSpec
    terms: Sequence[StageTerm]  # in the order of `spec`
    log_gaps: Floats  # (scores, gaps): the coefficients after those of the terms
    dispersion: float = 1  # the factor by which the loss overstates the information in weighted or grouped rows
    solution: Solution | None = None  # of the fit that gave the coefficients

    @classmethod
    def from_coefficients(cls, spec: ModelSpec, coefficients: Floats) -> Self:
        pairs = zip(spec.terms, spec.term_slices, strict=True)
        terms = [StageTerm(term, coefficients[:, term_slice]) for term, term_slice in pairs]
        return cls(spec, terms, coefficients[:, spec.gap_columns])

    @cached_property
    def spec(self) -> ModelSpec:
        return self.linear_spec.replace_terms(item.term for item in self.terms)

    @property
    def coefficients(self) -> Floats:
        return np.hstack([*(item.coefficients for item in self.terms), self.log_gaps])

    @property
    def family(self) -> Family:
        return self.linear_spec.family.bind_coefficients(self.log_gaps)

    @property
    def free_column_count(self) -> int:
        return 1 + sum(item.term.width for item in self.terms if item.prior)

    def replace_terms(self, terms: Iterable[StageTerm]) -> Stage:
        return replace(self, terms=sorted(terms, key=lambda item: not item.term.is_dense))

    def replace_coefficients(self, coefficients: Floats) -> Stage:
        pairs = zip(self.terms, self.spec.term_slices, strict=True)
        terms = [item._replace(coefficients=coefficients[:, columns]) for item, columns in pairs]
        return replace(self, terms=terms, log_gaps=coefficients[:, self.spec.gap_columns])

    def shift_intercepts(self, shifts: Floats) -> Stage:
        intercept, *other_terms = self.terms
        shifted_intercept = intercept._replace(coefficients=intercept.coefficients + np.reshape(shifts, (-1, 1)))
        return self.replace_terms([shifted_intercept, *other_terms])

    def compute_scores(self, block: InputBlock) -> Floats:
        """Return the (scores, rows) scores of `block`, which has no missing numbers."""
        rows = TermEvaluator.from_spec(self.spec, None).build_row_block(block)
        intercepts, dense, sparse = np.split(self.coefficients, [1, 1 + len(rows.dense)], axis=1)
        scores: Floats = intercepts + dense @ rows.dense.to_matrix()
        return scores if rows.sparse is None else scores + (rows.sparse @ sparse.T).T

    def build_loss(self, blocks: Partitions[InputBlock], row_count: int, imputer: Imputer | None = None) -> Objective:
        """Return the loss over `blocks`, whose parameters are the intercept, the gaps and the terms with a prior."""
        build_row_block = TermEvaluator.from_spec(self.spec, imputer).build_row_block
        entry_count = sum(2 ** len(item.term.bases) if item.term.has_curve else 1 for item in self.terms)
        if blocks.pass_count is None and row_count * entry_count > MAX_STORED_ENTRIES:
            blocks = LazyPartitions(blocks, lambda block: [block])
        config = configure_objective(self.spec, l2=0, l1=0, fit_intercept=True)
        loss = config.build_objective(blocks.map(build_row_block))
        is_free = self.spec.repeat_by_column([bool(item.prior or not item.term.bases) for item in self.terms])
        is_free[self.spec.gap_columns] = True
        scaled_coefficients = loss.design.scale_coefficients(self.coefficients)
        free_mask = np.tile(is_free.astype(bool), (len(scaled_coefficients), 1))
        return replace(loss, parameter_map=ParameterMap(free_mask, scaled_coefficients))

    def build_penalty(self, precisions: Mapping[int, Floats]) -> BlockPenalty:
        """`precisions` holds the precision of each term's prior, by term index."""
        blocks = [(self.spec.term_slices[index], self.dispersion * matrix) for index, matrix in precisions.items()]
        return BlockPenalty(blocks, self.spec.column_count)
