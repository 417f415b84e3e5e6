"""InterpretML's EBM and LightGBM. Each `measure_` function returns the fit time in seconds and the test log loss."""

import os
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.metrics import log_loss

CORE_COUNT = os.process_cpu_count()
LEAF_COUNTS = (4, 8, 31)
MAX_BOOSTING_ROUNDS = 2000
EARLY_STOPPING_ROUNDS = 50
TUNED_PARAMETERS = {"learning_rate": 0.03, "feature_fraction": 0.7, "min_data_in_leaf": 10, "verbose": -1, "seed": 0}


class Split(NamedTuple):
    train_features: pd.DataFrame
    train_labels: np.ndarray
    test_features: pd.DataFrame
    test_labels: np.ndarray


@cache
def read_split(train_path: str, test_path: str) -> Split:
    """Read two CSV or Parquet files with the target `y`. Text columns get the same categories in both."""
    read_table = pd.read_csv if Path(train_path).suffix == ".csv" else pd.read_parquet
    train_table = read_table(train_path)
    table = pd.concat([train_table, read_table(test_path)], ignore_index=True)
    labels = pd.factorize(table.pop("y"), sort=True)[0]
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number").columns, "category"))
    row_count = len(train_table)
    return Split(table[:row_count], labels[:row_count], table[row_count:], labels[row_count:])


def measure_classifier(classifier, split: Split) -> tuple[float, float]:
    start_time = time.perf_counter()
    classifier.fit(split.train_features, split.train_labels)
    seconds = time.perf_counter() - start_time
    return seconds, log_loss(split.test_labels, classifier.predict_proba(split.test_features))


def start_ebm_workers() -> None:
    """Fit a tiny model, so that no measured fit includes the startup of the worker processes."""
    features = np.random.default_rng(0).random((100, 2))
    ExplainableBoostingClassifier(n_jobs=CORE_COUNT, max_rounds=5).fit(features, features[:, 0] > 0.5)


def measure_ebm(train_path: str, test_path: str) -> tuple[float, float]:
    """Use the defaults, except for `n_jobs`, whose default leaves one core idle."""
    return measure_classifier(ExplainableBoostingClassifier(n_jobs=CORE_COUNT), read_split(train_path, test_path))


def measure_default_lightgbm(train_path: str, test_path: str) -> tuple[float, float]:
    classifier = lightgbm.LGBMClassifier(n_jobs=CORE_COUNT, verbose=-1)
    return measure_classifier(classifier, read_split(train_path, test_path))


def measure_tuned_lightgbm(train_path: str, test_path: str) -> tuple[float, float]:
    """Select the leaf count and the round count by five-fold early stopping. The time includes that search."""
    split = read_split(train_path, test_path)
    class_count = int(split.train_labels.max()) + 1
    objective = {"objective": "binary"} if class_count == 2 else {"objective": "multiclass", "num_class": class_count}
    parameters = TUNED_PARAMETERS | objective | {"num_threads": 1}  # threads do not help on tables this small
    start_time = time.perf_counter()
    dataset = lightgbm.Dataset(split.train_features, split.train_labels, free_raw_data=False)

    def compute_loss_history(leaf_count: int) -> list[float]:
        callbacks = [lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)]
        history = lightgbm.cv(
            parameters | {"num_leaves": leaf_count}, dataset, MAX_BOOSTING_ROUNDS, nfold=5, callbacks=callbacks
        )
        return next(losses for name, losses in history.items() if name.endswith("-mean"))

    histories = {leaf_count: compute_loss_history(leaf_count) for leaf_count in LEAF_COUNTS}
    best_leaf_count = min(histories, key=lambda leaf_count: histories[leaf_count][-1])
    booster = lightgbm.train(parameters | {"num_leaves": best_leaf_count}, dataset, len(histories[best_leaf_count]))
    seconds = time.perf_counter() - start_time
    return seconds, log_loss(split.test_labels, booster.predict(split.test_features))
