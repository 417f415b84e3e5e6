"""The tuned penalty, compared with scikit-learn's grid search, and the elastic net's optimality conditions."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

from tests.tables import build_design_matrix, get_coefficients, make_arrays, make_table


@pytest.mark.parametrize(
    ("load_dataset", "train_row_count"),
    [(datasets.load_breast_cancer, 300), (datasets.load_wine, 100), (datasets.load_digits, 50)],
)
def test_tuned_penalty_matches_grid_search_log_loss(server, load_dataset, train_row_count):
    features, labels = load_dataset(return_X_y=True)
    train_indices, test_indices = train_test_split(
        np.arange(len(labels)), train_size=train_row_count, stratify=labels, random_state=0
    )
    scaled_features = StandardScaler().fit(features[train_indices]).transform(features)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"alpha": np.logspace(2, -2, 5)}, scoring="neg_log_loss")
    search.fit(scaled_features[train_indices], labels[train_indices])
    grid_search_loss = log_loss(labels[test_indices], search.predict_proba(scaled_features[test_indices]))

    table = pl.DataFrame(features).with_columns(y=labels)
    model = server.train(table[train_indices], target="y", validation="none")
    assert server.evaluate(model, table[test_indices])["log_loss"] < 1.05 * grid_search_loss + 0.01


@pytest.mark.parametrize("row_count", [2000, 12_000], ids=["tuned", "untuned"])
@pytest.mark.parametrize("scales", [(1e-4, 1), (1e-9, 1e6), (1e-5, 1e-5)], ids=str)
def test_unstandardized_penalty_keeps_feature_of_small_scale(server, row_count, scales):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(row_count, 2))
    labels = (features.sum(axis=1) + generator.logistic(size=row_count) > 0).astype(int)
    table = pl.DataFrame(features * scales, schema=["a", "b"]).with_columns(y=labels)
    model = server.train(table, target="y", standardize=False)
    assert model["training"]["converged"]
    coefficients = get_coefficients(model)
    assert np.array([coefficients["a"], coefficients["b"]]) * scales == approx(1, abs=0.15)


@pytest.mark.parametrize("shape", [(200, 30), (60, 200)], ids=["tall", "wide"])
def test_unstandardized_penalty_follows_common_scale_of_features(server, shape):
    features, labels = make_arrays(*shape)
    strengths = []
    for scale in (1, 1e-6, 1e6):
        table = pl.DataFrame(features * scale).with_columns(y=labels)
        model = server.train(table, target="y", standardize=False, validation="none")
        strengths.append(model["training"]["l2"] / scale**2)
    assert strengths == approx([strengths[0]] * 3, rel=0.2)


@pytest.mark.parametrize(
    ("row_count", "column_count", "class_count", "l1", "l2"),
    [(300, 10, 2, 5, 0), (300, 10, 4, 3, 0), (40, 400, 2, 2, 0), (40, 120, 3, 1, 2)],
)
def test_elastic_net_satisfies_kkt_conditions(server, row_count, column_count, class_count, l1, l2):
    level_count = 4
    table = make_table(row_count, column_count, class_count, level_counts=[level_count])
    model = server.train(table, target="y", l1=l1, l2=l2, validation="none")
    assert model["training"]["converged"]

    # The response has contrasts, so take the penalized coefficients from the export.
    export = server.http.get(f"/models/{model['id']}/export?format=json").json()
    coefficients = np.array(export["logitd_model"]["coefficients"])
    term_names = list(dict.fromkeys(entry["term"] for entry in model["coefficients"]))
    probabilities = np.array(server.predict_probabilities(model, table))
    residuals = probabilities - np.eye(class_count)[table["y"]]
    residuals = residuals[:, -len(coefficients) :]  # A binary model has coefficients for the last class only.
    assert residuals.sum(axis=0) == approx(0, abs=1e-4)

    # The penalty excludes the intercept, and applies to standardized numeric columns and unscaled indicators.
    penalized_columns = build_design_matrix(table, term_names[1:])
    column_scales = np.r_[penalized_columns[:, :-level_count].std(axis=0), np.ones(level_count)]
    scaled_coefficients = coefficients[:, 1:] * column_scales
    gradient = residuals.T @ penalized_columns / column_scales + l2 * scaled_coefficients
    nonzero_mask = scaled_coefficients != 0
    assert 0 < nonzero_mask.sum() < nonzero_mask.size
    assert gradient[nonzero_mask] == approx(-l1 * np.sign(scaled_coefficients[nonzero_mask]), abs=1e-4)
    assert abs(gradient[~nonzero_mask]).max() <= l1 + 1e-4
