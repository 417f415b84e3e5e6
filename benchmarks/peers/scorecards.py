"""OptBinning's Scorecard with its default binning, and scikit-learn's default logistic regression."""

import time

import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss


def measure_scorecard(train_path: str, test_path: str) -> tuple[float, float]:
    """Return the time to read and fit a CSV file with the target `y` in seconds, and the test log loss."""
    start_time = time.perf_counter()
    features = pd.read_csv(train_path)
    labels, classes = pd.factorize(features.pop("y"), sort=True)
    text_types = dict.fromkeys(features.select_dtypes(exclude="number").columns, object)
    binning = BinningProcess(list(features.columns), categorical_variables=list(text_types))
    scorecard = Scorecard(binning, LogisticRegression()).fit(features.astype(text_types), labels)
    seconds = time.perf_counter() - start_time
    test_features = pd.read_csv(test_path).astype(text_types)
    test_labels = classes.get_indexer(test_features.pop("y"))
    return seconds, log_loss(test_labels, scorecard.predict_proba(test_features))
