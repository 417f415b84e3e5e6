"""The profile of Firth's penalized likelihood, by the iteration of Venzon and Moolgavkar.

That likelihood is not concave. Where single rows have high leverage, as in a small or separated table, it has several
local optima and its profiles have several branches, so each search starts from many points.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.optimizer.cholesky import compute_cholesky
from logitd.optimizer.firth_batches import BatchEvaluation, DenseFirthObjective, evaluate_sequentially
from logitd.optimizer.objective import Objective

MAX_STEPS = 500
MAX_STEPS_AFTER_FIRST_RESULT = 100
MAX_START_COUNT = 128
MIN_START_COUNT = 4  # a table that is too large for these is searched from the optimum alone
SEARCH_BUDGET = 2e7  # starts times rows times parameters cubed; about two seconds
MAX_DENSE_CELLS = 1_000_000  # a larger design matrix is evaluated in blocks, which fit the CPU cache
DEVIANCE_TOLERANCE = 1e-3
# The size of the last step, in standard errors. The error of a bound or a deviance is below its square.
OPTIMUM_STEP_TOLERANCE = 1e-5
MULTISTART_STEP_TOLERANCE = 1e-3
SINGLE_START_STEP_TOLERANCE = 1e-2  # on a large table the quadratic model is accurate, so the error is far smaller


class QuadraticModels(NamedTuple):
    """The local approximation of the profile along a contrast, at each point."""

    minimum_deviances: Floats  # relative to the optimum
    minimum_positions: Floats  # the contrast's value at that minimum
    variances: Floats  # of the contrast


class ProfileSteps(NamedTuple):
    steps: Floats  # (points, parameters)
    squared_lengths: Floats  # in the metric of the information
    deviances: Floats  # the quadratic model's, after the step


class ProfilePoint(NamedTuple):
    parameters: Floats
    deviance: float


class ProfileLikelihood:
    """The deviance along `contrast @ parameters`, minimized over all other directions."""

    def __init__(self, objective: Objective, local_optimum: Floats) -> None:
        start_count = int(SEARCH_BUDGET / (objective.summary.row_count * objective.parameter_count**3))
        self._start_count = min(start_count, MAX_START_COUNT) if start_count >= MIN_START_COUNT else 1
        self._step_tolerance = MULTISTART_STEP_TOLERANCE if self._start_count > 1 else SINGLE_START_STEP_TOLERANCE
        cell_count = objective.summary.row_count * objective.parameter_count
        if self._start_count > 1 or cell_count <= MAX_DENSE_CELLS:
            self._evaluate_points = DenseFirthObjective.from_objective(objective).evaluate_points
        else:
            self._evaluate_points = partial(evaluate_sequentially, objective)
        self._set_optimum(local_optimum)
        minima = self._follow_profile(
            np.ones(len(local_optimum)), lambda models: np.zeros(len(models.variances)), OPTIMUM_STEP_TOLERANCE
        )
        best_minimum = min(minima, key=lambda point: point.deviance, default=None)
        if best_minimum and best_minimum.deviance < -DEVIANCE_TOLERANCE:
            self._set_optimum(best_minimum.parameters)

    def find_bound(self, contrast: Floats, sign: int, deviance: float) -> float | None:
        """Return the contrast's farthest value, on the side of `sign`, at which the profile is `deviance`."""

        def compute_shifts(models: QuadraticModels) -> Floats:
            remaining_deviances = np.maximum(deviance - models.minimum_deviances, 0)
            return np.asarray(sign * np.sqrt(remaining_deviances * models.variances))

        points = self._follow_profile(contrast, compute_shifts, self._step_tolerance)
        positions = [
            float(contrast @ point.parameters) for point in points if point.deviance < deviance + DEVIANCE_TOLERANCE
        ]
        return max(positions, key=lambda position: sign * position, default=None)

    def compute_deviance_at_zero(self, contrast: Floats) -> float | None:
        points = self._follow_profile(contrast, lambda models: -models.minimum_positions, self._step_tolerance)
        return min((max(point.deviance, 0) for point in points), default=None)

    def _set_optimum(self, optimum: Floats) -> None:
        """Spread the starts around `optimum`: nearer to and farther from 0, and by up to several standard errors."""
        values, _, (covariance,) = self._evaluate_points(optimum[None])
        self.optimum = optimum
        self._optimal_value = values[0]
        self._standard_errors = np.sqrt(covariance.diagonal())
        generator = np.random.default_rng(0)
        magnitudes = np.exp(generator.uniform(-1.5, 2.5, (self._start_count, 1)))
        noise = generator.normal(size=(self._start_count, len(optimum))) @ compute_cholesky(covariance).T
        self._starts = magnitudes * (optimum + noise * generator.uniform(0, 1.5, magnitudes.shape))
        self._starts[0] = optimum
        with np.errstate(all="ignore"):
            self._start_evaluation = self._evaluate_points(self._starts)  # shared by every search

    def _follow_profile(
        self,
        contrast: Floats,
        compute_shifts: Callable[[QuadraticModels], Floats],
        step_tolerance: float,
    ) -> list[ProfilePoint]:
        """Iterate each start to a fixed point. `compute_shifts` gives the target's distance from a model's minimum."""
        points = self._starts
        dampings = np.ones(len(points))
        last_steps: Floats = np.zeros(points.shape)
        results: list[ProfilePoint] = []
        for step_index in range(MAX_STEPS):
            if not len(points) or (results and step_index >= MAX_STEPS_AFTER_FIRST_RESULT):
                break
            with np.errstate(all="ignore"):  # a distant start can overflow, and is then dropped
                evaluation = self._evaluate_points(points) if step_index else self._start_evaluation
                steps, squared_lengths, deviances = self._compute_steps(points, evaluation, contrast, compute_shifts)
                # The first test alone would accept a long step where the information vanishes.
                is_converged = squared_lengths < step_tolerance**2
                is_converged &= (abs(steps) < step_tolerance * self._standard_errors).all(axis=1)
                results += map(
                    ProfilePoint, (points + steps)[is_converged], deviances[is_converged].tolist(), strict=True
                )
                is_oscillating = np.vecdot(steps, last_steps) < -0.5 * np.vecdot(last_steps, last_steps)
                dampings = np.where(is_oscillating, dampings / 2, np.minimum(1.2 * dampings, 1))
                points = points + steps * np.minimum(dampings, 2 / abs(steps).max(axis=1))[:, None]
            is_active = ~is_converged & np.isfinite(points).all(axis=1)
            points = points[is_active]
            dampings = dampings[is_active]
            last_steps = steps[is_active]
        return results

    def _compute_steps(
        self,
        points: Floats,
        evaluation: BatchEvaluation,
        contrast: Floats,
        compute_shifts: Callable[[QuadraticModels], Floats],
    ) -> ProfileSteps:
        values, gradients, covariances = evaluation
        deviances = 2 * (values - self._optimal_value)
        newton_steps = -np.matvec(covariances, gradients)
        contrast_directions = covariances @ contrast
        models = QuadraticModels(
            minimum_deviances=deviances + np.vecdot(gradients, newton_steps),
            minimum_positions=(points + newton_steps) @ contrast,
            variances=contrast_directions @ contrast,
        )
        multipliers = (compute_shifts(models) / models.variances)[:, None]
        steps = newton_steps + multipliers * contrast_directions
        squared_lengths = np.vecdot(multipliers * contrast - gradients, steps)
        return ProfileSteps(steps, squared_lengths, deviances + 2 * np.vecdot(gradients, steps) + squared_lengths)
