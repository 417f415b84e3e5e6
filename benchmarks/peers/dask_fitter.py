"""dask-ml's LogisticRegression, from Parquet files to coefficients."""

import time
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import Client, wait


class FitResult(NamedTuple):
    seconds: float
    scaled_intercept: float
    scaled_slopes: list[float]


def time_fit(
    scheduler_address: str, source: str, means: list[float], standard_deviations: list[float], tolerance: float
) -> FitResult:
    """Read, standardize and fit `source`. The time excludes computing `means` and `standard_deviations`."""
    with Client(scheduler_address):
        start_time = time.perf_counter()
        table = dd.read_parquet(source).to_dask_array(lengths=True).persist()
        features = ((table[:, :-1] - np.array(means)) / np.array(standard_deviations)).persist()
        labels = table[:, -1].persist()
        wait([features, labels])
        model = LogisticRegression(solver="lbfgs", C=1, tol=tolerance, max_iter=500).fit(features, labels)
        return FitResult(time.perf_counter() - start_time, float(model.intercept_), model.coef_.tolist())
