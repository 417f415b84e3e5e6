"""Approximations of the inverse Hessian, from cheap to exact, and the schedule for rebuilding them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from logitd import limits
from logitd.arrays import Floats
from logitd.optimizer.cholesky import compute_cholesky, solve_cholesky
from logitd.optimizer.objective import Objective

type Preconditioner = Callable[[Floats], Floats]

INITIAL_BUDGET_PASSES = 16
MAX_SAMPLED_HESSIAN_PASSES = 8
CHEAP_HESSIAN_PASSES = 4
STALE_REBUILD_COST_FACTOR = 4  # L-BFGS corrects much of what a stale approximation misses
MIN_SHARED_HESSIAN_NANOSECONDS = 1e8
MAX_SHARED_HESSIAN_PASSES = 64
FLOAT32_JITTER = 1e-7


def build_exact_preconditioner(
    objective: Objective, parameters: Floats, dtype: DTypeLike = np.float64
) -> Preconditioner:
    jitter = 1e-13 if dtype == np.float64 else FLOAT32_JITTER
    return partial(solve_cholesky, compute_cholesky(objective.compute_hessian(parameters, dtype), jitter))


def build_class_preconditioner(objective: Objective, parameters: Floats) -> Preconditioner:
    """Ignore the second derivatives between classes."""
    hessians = objective.compute_class_hessians(parameters, np.float32)
    return build_factor_preconditioner(objective, [compute_cholesky(hessian, FLOAT32_JITTER) for hessian in hessians])


def build_factor_preconditioner(objective: Objective, factors: Sequence[Floats]) -> Preconditioner:
    """`factors` holds the Cholesky factor of each score's block of the Hessian."""
    boundaries = np.cumsum([len(lower) for lower in factors])[:-1]

    def solve_by_class(vector: Floats) -> Floats:
        return np.concatenate(list(map(solve_cholesky, factors, np.split(vector, boundaries), strict=True)))

    return _wrap_with_centering(objective, solve_by_class)


def build_diagonal_preconditioner(objective: Objective, parameters: Floats) -> Preconditioner:
    diagonal = objective.compute_hessian_diagonal(parameters)
    inverse = 1 / np.maximum(diagonal, 1e-12 * diagonal.max())
    return _wrap_with_centering(objective, lambda vector: vector * inverse)


def _wrap_with_centering(objective: Objective, precondition: Preconditioner) -> Preconditioner:
    """An approximation by class misses that shifting all classes changes nothing, so its steps must be centered."""
    center = objective.center_across_classes
    return lambda vector: center(precondition(center(vector)))


class CostEstimate(NamedTuple):
    """Approximate nanoseconds. Only their ratios matter."""

    one_pass: float
    class_hessians: float
    full_hessian: float


def estimate_costs(objective: Objective) -> CostEstimate:
    design = objective.design
    row_count = objective.summary.row_count
    score_count = objective.family.score_count
    dense_count = design.sparse_start
    entry_count = design.sparse_entry_count
    one_pass = 40_000 + row_count * (dense_count * (1 + score_count / 8) + score_count * (2 * entry_count + 10))
    if design.is_densified:
        dense_count = design.column_count
        entry_count = 0
    gram_per_row = dense_count + dense_count**2 / 60 + entry_count * (dense_count + 5 * entry_count)
    gram = 10_000 + row_count * gram_per_row + 10 * design.column_count**2
    pair_count = score_count * (score_count - 1) / 2
    pairwise_grams = pair_count * (gram if entry_count else row_count * dense_count**2 / 30)
    return CostEstimate(
        one_pass=one_pass,
        class_hessians=one_pass + score_count * (gram + design.column_count**3 / 100),
        full_hessian=one_pass + score_count * gram + pairwise_grams + objective.parameter_count**3 / 100,
    )


def share_hessian(objective: Objective, parameters: Floats) -> Objective:
    """Store an expensive Hessian, so that the fits of other strengths and folds all start from this one."""
    costs = estimate_costs(objective)
    passes = costs.full_hessian / costs.one_pass
    is_expensive = costs.full_hessian > MIN_SHARED_HESSIAN_NANOSECONDS and passes > CHEAP_HESSIAN_PASSES
    is_affordable = passes <= MAX_SHARED_HESSIAN_PASSES and objective.parameter_count <= limits.MAX_HESSIAN_COEFFICIENTS
    if objective.shared_hessian is not None or not (is_expensive and is_affordable):
        return objective
    hessian = replace(objective, penalties=()).compute_hessian(parameters, np.float32)
    return replace(objective, shared_hessian=hessian / objective.summary.total_weight)


def build_shared_preconditioner(objective: Objective, parameters: Floats) -> Preconditioner:
    """The shared Hessian is that of other `parameters`."""
    lower = compute_cholesky(objective.scale_shared_hessian(), FLOAT32_JITTER)
    return _wrap_with_centering(objective, partial(solve_cholesky, lower))


class PreconditionerOption(NamedTuple):
    cost_passes: float
    build: Callable[[Floats], Preconditioner]
    is_exact: bool = False


def list_preconditioners(
    objective: Objective, sample_objective: Objective | None, *, float32_only: bool = False
) -> list[PreconditionerOption]:
    """Return every option that fits in memory, the best last."""
    source = sample_objective or objective
    full_costs = estimate_costs(objective)
    source_costs = estimate_costs(source)
    score_count, column_count = objective.parameter_map.free_mask.shape
    max_size = limits.MAX_HESSIAN_COEFFICIENTS
    options = [PreconditionerOption(2, partial(build_diagonal_preconditioner, source))]
    if score_count > 1 and column_count <= max_size and score_count * column_count**2 <= 2 * max_size**2:
        cost_passes = source_costs.class_hessians / full_costs.one_pass
        options.append(PreconditionerOption(cost_passes, partial(build_class_preconditioner, source)))
    if objective.parameter_count > max_size:
        return options
    exact_passes = full_costs.full_hessian / full_costs.one_pass
    is_expensive = exact_passes > CHEAP_HESSIAN_PASSES
    if sample_objective or float32_only or is_expensive:
        cost_passes = source_costs.full_hessian / full_costs.one_pass
        build = partial(build_exact_preconditioner, source, dtype=np.float32)
        options.append(PreconditionerOption(cost_passes, build, is_exact=not sample_objective))
    if not float32_only:
        cost_passes = INITIAL_BUDGET_PASSES + 2 * exact_passes if is_expensive else exact_passes
        if sample_objective:
            cost_passes = max(cost_passes, MAX_SAMPLED_HESSIAN_PASSES)
        options.append(PreconditionerOption(cost_passes, partial(build_exact_preconditioner, objective), is_exact=True))
    return options


class PreconditionerSchedule:
    """Moves to a better preconditioner once slow progress has cost as many passes as building it does."""

    def __init__(self, options: list[PreconditionerOption], first_index: int | None = None) -> None:
        self._options = options
        self._index = self._find_best_option(INITIAL_BUDGET_PASSES) if first_index is None else first_index
        self._passes_at_build = 0
        self._value_at_build = np.inf

    @property
    def is_rebuilt_every_step(self) -> bool:
        return not self._options[0].cost_passes

    def build_preconditioner(self, parameters: Floats, value: float, pass_count: int) -> Preconditioner:
        self._passes_at_build = pass_count
        self._value_at_build = value
        self._index = max(self._index, self._find_best_option(pass_count))
        return self._options[self._index].build(parameters)

    def is_rebuild_due(self, value: float, pass_count: int) -> bool:
        elapsed_passes = pass_count - self._passes_at_build
        if not elapsed_passes:
            return False
        if self._find_best_option(pass_count) > self._index:
            return True
        option = self._options[self._index]
        if option.is_exact:
            return elapsed_passes >= option.cost_passes / 2
        is_stale = self._value_at_build - value > 0.02 * abs(value)
        return is_stale and elapsed_passes >= STALE_REBUILD_COST_FACTOR * option.cost_passes

    def _find_best_option(self, budget_passes: float) -> int:
        return max((i for i, option in enumerate(self._options) if option.cost_passes <= budget_passes), default=0)
