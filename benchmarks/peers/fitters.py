"""scikit-learn, glum and skglm. Each gets the table already scaled and encoded, in its fastest memory layout."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import skglm
import tabmat
from glum import GeneralizedLinearRegressor
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SOLVER_TOLERANCES = [10.0**-exponent for exponent in range(2, 13)]
OBJECTIVE_TOLERANCE = 1e-8  # relative
MAX_FIT_SECONDS = 120
MAX_NEWTON_CHOLESKY_COEFFICIENTS = 6000
SMALL_TABLE_ROW_COUNT = 5000


class Problem(NamedTuple):
    matrix_by_layout: dict[str, Any]
    glum_matrix: Any
    labels: np.ndarray
    l2: float
    l1: float

    @property
    def default_matrix(self) -> Any:
        return next(iter(self.matrix_by_layout.values()))


class Solver(NamedTuple):
    create_estimator: Callable[[float], Any]  # from a tolerance
    matrix: Any


class FitResult(NamedTuple):
    seconds: float
    objective: float


class SolverChoice(NamedTuple):
    seconds: float
    name: str | None
    tolerance: float | None


problem: Problem  # set by load_problem, and kept between calls


def load_problem(table_path: str, l2: float, l1: float) -> None:
    global problem
    with np.load(table_path) as arrays:
        features = arrays["numeric_columns"].T
        level_code_columns = arrays["level_code_columns"]
        labels = arrays["labels"]
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    column_major_features = np.asfortranarray(features)
    if len(level_code_columns):
        indicator_blocks = [encode_one_hot(level_codes) for level_codes in level_code_columns]
        matrix_by_layout = {"sparse": sparse.csr_matrix(sparse.hstack([features, *indicator_blocks]))}
        categorical_blocks = map(tabmat.CategoricalMatrix, level_code_columns)
        glum_matrix = tabmat.SplitMatrix([tabmat.DenseMatrix(column_major_features), *categorical_blocks])
    else:
        matrix_by_layout = {"rows": np.ascontiguousarray(features), "columns": column_major_features}
        glum_matrix = column_major_features
    problem = Problem(matrix_by_layout, glum_matrix, labels, l2, l1)


def encode_one_hot(level_codes: np.ndarray) -> sparse.csr_array:
    row_count = len(level_codes)
    return sparse.csr_array((np.ones(row_count), level_codes, np.arange(row_count + 1)))


def compute_objective(intercepts: ArrayLike, slopes: ArrayLike) -> float:
    """Return the summed log loss plus the penalties. A binary model has one row of `slopes`."""
    slopes = np.atleast_2d(slopes)
    row_count = len(problem.labels)
    scores = problem.default_matrix @ slopes.T + intercepts
    if len(slopes) == 1:
        scores = np.column_stack([np.zeros(row_count), scores])
    loss = (logsumexp(scores, axis=1) - scores[np.arange(row_count), problem.labels]).sum()
    return float(loss + problem.l2 / 2 * (slopes**2).sum() + problem.l1 * abs(slopes).sum())


def list_solvers() -> dict[str, Solver]:
    """Return the solvers that apply to the loaded problem, by name."""
    row_count, column_count = problem.default_matrix.shape
    class_count = problem.labels.max() + 1
    penalty_strength = problem.l1 + problem.l2
    strength_per_row = penalty_strength / row_count
    l1_ratio = problem.l1 / penalty_strength

    def create_sklearn_estimator(method: str, tolerance: float, max_iter: int = 5000) -> LogisticRegression:
        return LogisticRegression(
            alpha=penalty_strength,
            l1_ratio=l1_ratio,
            solver=method,
            tol=tolerance,
            max_iter=max_iter,
            random_state=0,  # so that saga reaches the same objective in the timed fits as in the search
        )

    def create_glum_estimator(method: str, tolerance: float) -> GeneralizedLinearRegressor:
        return GeneralizedLinearRegressor(
            family="binomial",
            alpha=strength_per_row,
            l1_ratio=l1_ratio,
            solver=method,
            gradient_tol=tolerance,
            max_iter=5000,
        )

    def create_skglm_estimator(tolerance: float) -> skglm.SparseLogisticRegression:
        return skglm.SparseLogisticRegression(strength_per_row, l1_ratio, tol=tolerance)

    solvers = {}
    if not problem.l1:
        sklearn_methods = ["lbfgs", "newton-cg"]
        if column_count * class_count < MAX_NEWTON_CHOLESKY_COEFFICIENTS:
            sklearn_methods.append("newton-cholesky")
        for method in sklearn_methods:
            for layout, matrix in problem.matrix_by_layout.items():
                solvers[f"scikit-learn {method}, {layout}"] = Solver(partial(create_sklearn_estimator, method), matrix)
    if class_count == 2:
        glum_methods = ["irls-cd"] if problem.l1 else ["irls-ls", "lbfgs"]
        for method in glum_methods:
            solvers[f"glum {method}"] = Solver(partial(create_glum_estimator, method), problem.glum_matrix)
    if problem.l1:
        solvers["skglm"] = Solver(create_skglm_estimator, problem.matrix_by_layout["columns"])
    # A signal cannot interrupt saga, and each of its passes is slow on a table with many rows.
    if problem.l1 or row_count <= SMALL_TABLE_ROW_COUNT:
        create_saga_estimator = partial(create_sklearn_estimator, "saga", max_iter=30)
        solvers["scikit-learn saga"] = Solver(create_saga_estimator, problem.default_matrix)
    return solvers


def time_fit(solver_name: str, tolerance: float) -> FitResult:
    solver = list_solvers()[solver_name]
    estimator = solver.create_estimator(tolerance)
    start_time = time.perf_counter()
    estimator.fit(solver.matrix, problem.labels)
    seconds = time.perf_counter() - start_time
    return FitResult(seconds, compute_objective(estimator.intercept_, estimator.coef_))


@contextmanager
def enforce_timeout(timeout_seconds: float) -> Iterator[None]:
    def raise_timeout_error(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, raise_timeout_error)
    signal.setitimer(signal.ITIMER_REAL, timeout_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def run_trial(solver_name: str, tolerance: float, best_seconds: float) -> FitResult:
    """Time a fit, or the fastest of seven if fits are short. Raise TimeoutError well beyond `best_seconds`."""
    is_short = len(problem.labels) <= SMALL_TABLE_ROW_COUNT and best_seconds < 0.05
    repeat_count = 7 if is_short else 1
    with enforce_timeout(1.5 * best_seconds + 0.3):
        return min(time_fit(solver_name, tolerance) for _ in range(repeat_count))


def find_fastest_solver(optimum: float) -> tuple[str | None, float | None]:
    """Return the name and loosest tolerance of the solver that first gets within OBJECTIVE_TOLERANCE of `optimum`."""
    max_objective = optimum * (1 + OBJECTIVE_TOLERANCE)
    best_choice = SolverChoice(MAX_FIT_SECONDS, None, None)
    for name in list_solvers():
        if name == "skglm":
            time_fit(name, 1e-1)  # triggers JIT compilation
        with suppress(TimeoutError, SystemError):  # Numba wraps a TimeoutError in a SystemError
            for tolerance in SOLVER_TOLERANCES:
                result = run_trial(name, tolerance, best_choice.seconds)
                if result.objective <= max_objective:
                    choice = SolverChoice(result.seconds, name, tolerance)
                    looser_result = run_trial(name, 3 * tolerance, best_choice.seconds)
                    if looser_result.objective <= max_objective:
                        choice = SolverChoice(looser_result.seconds, name, 3 * tolerance)
                    best_choice = min(best_choice, choice)
                    break
                if result.seconds > 1.5 * best_choice.seconds:
                    break
    return best_choice.name, best_choice.tolerance


def time_sgd_passes(pass_count: int) -> float:
    estimator = SGDClassifier("log_loss", alpha=1 / len(problem.labels), max_iter=pass_count, tol=None, random_state=0)
    start_time = time.perf_counter()
    estimator.fit(problem.matrix_by_layout["rows"], problem.labels)
    return time.perf_counter() - start_time


def time_training_pipeline(csv_path: str) -> tuple[float, float]:
    """Do the work of /train: read, cross-validate in five folds, and fit. Return the seconds and the mean AUC."""
    start_time = time.perf_counter()
    features = pd.read_csv(csv_path)
    labels = features.pop("y")
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    metrics = cross_validate(pipeline, features, labels, cv=5, scoring=["accuracy", "neg_log_loss", "roc_auc"])
    pipeline.fit(features, labels)
    return time.perf_counter() - start_time, metrics["test_roc_auc"].mean()
