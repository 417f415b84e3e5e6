"""Validation and evaluation metrics, compared with scikit-learn and with the expected metrics of noise."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import binom
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from logitd.optimizer.folds import FoldPlanner
from logitd.optimizer.row_blocks import FoldUnit
from logitd.partitions import InMemoryPartitions
from tests.objectives import build_objective
from tests.tables import make_table


@pytest.mark.parametrize(
    ("class_count", "options"), [(2, {}), (2, {"positive": 0, "threshold": 0.3}), (3, {})], ids=str
)
def test_evaluation_matches_scikit_learn(server, class_count, options):
    table = make_table(400, 1, class_count, level_counts=[3]).with_columns(
        pl.col("n0").round(), w=np.arange(400) % 3 + 1
    )
    model = server.train(table[:200], target="y", weight="w", **options)
    test_table = table[200:]
    evaluation = server.evaluate(model, test_table)

    true_labels = test_table["y"]
    sample_weights = test_table["w"]
    predicted_labels = [row["label"] for row in server.predict(model, test_table)]
    probabilities = np.array(server.predict_probabilities(model, test_table))
    scores = probabilities[:, 1] if class_count == 2 else probabilities
    expected_metrics = {
        "accuracy": metrics.accuracy_score(true_labels, predicted_labels, sample_weight=sample_weights),
        "log_loss": metrics.log_loss(true_labels, probabilities, sample_weight=sample_weights),
        "brier": metrics.brier_score_loss(true_labels, scores, sample_weight=sample_weights),
        "auc": metrics.roc_auc_score(true_labels, scores, multi_class="ovr", sample_weight=sample_weights),
    }
    assert {name: evaluation[name] for name in expected_metrics} == approx(expected_metrics)

    expected_matrix = metrics.confusion_matrix(true_labels, predicted_labels, sample_weight=sample_weights)
    assert evaluation["confusion_matrix"] == expected_matrix.tolist()

    for name, compute_metric in {"precision": metrics.precision_score, "recall": metrics.recall_score}.items():
        expected_values = compute_metric(
            true_labels, predicted_labels, average=None, zero_division=np.nan, sample_weight=sample_weights
        )
        assert np.array(list(evaluation[name].values()), float) == approx(expected_values, nan_ok=True)


@pytest.mark.parametrize("class_count", [2, 3])
def test_validation_of_sorted_table_matches_shuffled_folds(server, class_count):
    table = make_table(1000, 4, class_count).sort("y", "n0")
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    folds = StratifiedKFold(shuffle=True, random_state=0)
    fold_scores = cross_val_score(pipeline, table.drop("y").to_numpy(), table["y"], cv=folds, scoring="neg_log_loss")

    validation = server.train(table, target="y", l2=1)["validation"]
    assert validation["rows"] == 1000
    assert validation["log_loss"] == approx(-fold_scores.mean(), rel=0.02)


@pytest.mark.parametrize("options", [{}, {"l1": 1}, {"missing": "similar"}, {"missing": "regression"}], ids=str)
def test_validation_of_noise_is_at_chance_level(server, options):
    generator = np.random.default_rng(0)
    missing_mask = generator.random((200, 40)) < 0.05
    features = np.where(missing_mask, np.nan, generator.normal(size=(200, 40)))
    table = pl.DataFrame(features).with_columns(y=np.arange(200) % 2)

    validation = server.train(table, target="y", **options)["validation"]
    assert validation["auc"] == approx(0.5, abs=0.13)
    assert validation["log_loss"] > np.log(2) - 0.02


@pytest.mark.parametrize(
    ("class_row_counts", "expected_method"),
    [((4, 4), None), ((30, 1), None), ((30, 2), "2-fold"), ((30, 30, 1), "5-fold")],
)
def test_fold_count_depends_on_class_row_counts(server, class_row_counts, expected_method):
    labels = np.repeat(np.arange(len(class_row_counts)), class_row_counts)
    table = make_table(len(labels), 2).with_columns(y=labels)
    validation = server.train(table, target="y")["validation"]
    method = validation["method"] if validation else None
    assert method == expected_method


def test_firth_validates_when_fold_lacks_reference_level(server):
    # The reference level "a" occurs only in the first row.
    levels = pl.when(pl.int_range(60) > 0).then("c0").otherwise(pl.lit("a"))
    table = make_table(60, 2, level_counts=[3]).with_columns(c0=levels)
    firth_model = server.train(table, target="y", firth=True)
    ridge_model = server.train(table, target="y", l2=0.3)
    assert firth_model["validation"]["log_loss"] == approx(ridge_model["validation"]["log_loss"], rel=0.1)


@pytest.mark.parametrize("fold_count", [2, 5, 7])
def test_count_folds_partition_each_weight_like_random_assignment(fold_count):
    counts = np.repeat([1, 2.5, 3, 40, 1e9], 4000)
    objective = build_objective([np.zeros(len(counts))], np.arange(len(counts)) % 2, sample_weights=counts)
    folds = FoldPlanner(replace(objective, fold_unit=FoldUnit.COUNT)).build_folds(fold_count, seed=0)
    (block,) = objective.blocks.items
    held_out_weights = np.array([fold.compute_held_out_weights(block) for fold in folds])
    assert (held_out_weights >= 0).all()
    assert (held_out_weights.sum(axis=0) == counts).all()
    for count in (3, 40, 1e9):
        weights = held_out_weights[:, counts == count]
        expected_mean, expected_variance = binom.stats(int(count), 1 / fold_count)
        assert weights.mean(axis=1) == approx(expected_mean, rel=0.12)
        assert weights.var(axis=1) == approx(expected_variance, rel=0.15)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3)), min_size=1, max_size=60), st.integers(2, 6))
def test_group_folds_keep_groups_whole_and_every_class_in_training(rows, fold_count):
    groups, labels = np.array([(0, 0), (1, 1), *rows]).T
    objective = build_objective([np.zeros(len(labels))], labels)
    block = replace(objective.blocks.items[0], groups=groups)
    objective = replace(objective, blocks=InMemoryPartitions([block]), fold_unit=FoldUnit.GROUP)
    fold_counts_by_row = np.zeros(len(labels))
    for fold in FoldPlanner(objective).build_folds(fold_count, seed=0):
        held_out_mask = fold.compute_held_out_weights(block) > 0
        fold_counts_by_row += held_out_mask
        assert held_out_mask.any()
        assert set(groups[held_out_mask]).isdisjoint(groups[~held_out_mask])
        assert set(labels[~held_out_mask]) == set(labels)
    assert fold_counts_by_row.max() <= 1
    assert len(set(groups[fold_counts_by_row == 0])) <= len(set(labels))
