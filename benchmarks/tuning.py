"""l2=auto against LogisticRegressionCV on real datasets: log loss on held-out halves, and fit time."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from statsmodels.datasets import anes96, fair
from threadpoolctl import threadpool_limits

from benchmarks.direct_fit import TypedTable, fit_table, predict_probabilities
from benchmarks.reporting import print_header, print_row
from benchmarks.timing import time_call
from tests.tables import PENGUINS_PATH


class Dataset(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def select_rows(self, row_indices: np.ndarray) -> Dataset:
        return Dataset(self.features[row_indices], self.labels[row_indices].astype(int))


class SplitResult(NamedTuple):
    logitd_log_loss: float
    peer_log_loss: float
    logitd_seconds: float
    peer_seconds: float


def load_datasets() -> dict[str, Dataset]:
    penguins = pl.read_csv(PENGUINS_PATH, null_values="NA").drop_nulls()
    penguin_features = penguins.select(pl.selectors.numeric()).to_numpy()
    votes = anes96.load().data
    affairs = fair.load().data
    datasets = {
        "iris": Dataset(*load_iris(return_X_y=True)),
        "wine": Dataset(*load_wine(return_X_y=True)),
        "breast_cancer": Dataset(*load_breast_cancer(return_X_y=True)),
        "digits": Dataset(*load_digits(return_X_y=True)),
        "penguins, sex": Dataset(penguin_features, penguins["sex"].to_numpy() == "male"),
        "anes96, vote": Dataset(votes.drop(columns="vote").to_numpy(), votes["vote"].to_numpy()),
        "fair, affairs": Dataset(affairs.drop(columns="affairs").to_numpy(), affairs["affairs"].to_numpy() > 0),
    }
    for name, row_count in (("breast_cancer", 569), ("digits", 500)):
        features, labels = datasets[name]
        expanded_features = PolynomialFeatures(include_bias=False).fit_transform(features[:row_count])
        datasets[f"{name}, with products"] = Dataset(expanded_features, labels[:row_count] % 2)
    return datasets


def measure_split(train_set: Dataset, test_set: Dataset) -> SplitResult:
    table = TypedTable(list(train_set.features.T.astype(float)), [], train_set.labels)
    scaler = StandardScaler().fit(train_set.features)
    peer_model = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=(0,))
    with threadpool_limits(1):  # on tables this small, the peer is also fastest on one thread
        fit = fit_table(table, tune_l2=True)
        logitd_seconds = time_call(fit_table, table, tune_l2=True)
        peer_seconds = time_call(peer_model.fit, scaler.transform(train_set.features), train_set.labels)
    logitd_log_loss = log_loss(test_set.labels, predict_probabilities(fit, test_set.features))
    peer_log_loss = log_loss(test_set.labels, peer_model.predict_proba(scaler.transform(test_set.features)))
    return SplitResult(logitd_log_loss, peer_log_loss, logitd_seconds, peer_seconds)


def run_benchmarks(temp_directory: Path) -> None:
    warnings.simplefilter("ignore")
    print_header("Table", "Shape", "Log loss", "Peer log loss", "Time", "Peer time", "Speedup")
    splitter = StratifiedShuffleSplit(5, test_size=0.5, random_state=0)
    for name, dataset in load_datasets().items():
        results = []
        for train_indices, test_indices in splitter.split(dataset.features, dataset.labels.astype(int)):
            results.append(measure_split(dataset.select_rows(train_indices), dataset.select_rows(test_indices)))
        mean_result = SplitResult(*np.mean(results, axis=0))
        print_row(
            name,
            f"{len(train_indices):,} × {dataset.features.shape[1]:,}",
            f"{mean_result.logitd_log_loss:.4f}",
            f"{mean_result.peer_log_loss:.4f}",
            f"{1000 * mean_result.logitd_seconds:.1f} ms",
            f"{1000 * mean_result.peer_seconds:.0f} ms",
            f"{mean_result.peer_seconds / mean_result.logitd_seconds:.1f}×",
        )
