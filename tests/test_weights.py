"""Frequency weights, compared with their expanded rows, and sampling weights, whose scale changes nothing."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx

from tests.server import assert_error_response
from tests.tables import get_coefficients, get_validation_metrics, get_warnings, make_table

WEIGHT_OPTIONS = {"target": "y", "weight": "w"}


def add_sampling_weights(table, scale=1):
    return table.with_columns(w=scale * np.random.default_rng(0).uniform(0.5, 3, len(table)))


def count_rows(table):
    return table.group_by(table.columns, maintain_order=True).len("w")


@pytest.mark.parametrize("row_count", [300, 12_000], ids=["tuned", "untuned"])
@pytest.mark.parametrize("options", [{}, {"l2": 0}, {"l2": 5}, {"l1": 5}], ids=str)
def test_scale_of_sampling_weights_changes_nothing(server, row_count, options):
    table = make_table(row_count, 3, level_counts=[3])
    expected = server.train(add_sampling_weights(table), **WEIGHT_OPTIONS, **options)
    assert expected["training"]["weight_type"] == "sampling"
    for scale in (1e-7, 1e7):
        model = server.train(add_sampling_weights(table, scale), **WEIGHT_OPTIONS, **options)
        for field in ("coefficient", "std_error"):
            assert get_coefficients(model, field) == approx(get_coefficients(expected, field), abs=1e-6)
        for field in ("l2", "log_likelihood", "aic"):
            assert model["training"][field] == approx(expected["training"][field])
        assert get_validation_metrics(model) == approx(get_validation_metrics(expected), abs=1e-5)


def test_sampling_weights_give_robust_standard_errors(server):
    table = add_sampling_weights(make_table(400, 3))
    design = sm.add_constant(table.drop("y", "w").to_numpy())
    reference = sm.GLM(table["y"].to_numpy(), design, sm.families.Binomial(), var_weights=table["w"].to_numpy())
    model = server.train(table, **WEIGHT_OPTIONS, l2=0)
    assert list(get_coefficients(model, "std_error").values()) == approx(reference.fit(cov_type="HC0").bse, rel=1e-5)
    assert get_warnings(server.train(table, **WEIGHT_OPTIONS, firth=True)) == {("unadjusted_errors", "w")}


def test_robust_standard_errors_of_three_classes_match_statsmodels(server):
    table = make_table(400, 2, class_count=3)
    reference = sm.MNLogit(table["y"].to_numpy(), sm.add_constant(table.drop("y").to_numpy()))
    model = server.train(table.with_columns(w=7), **WEIGHT_OPTIONS, weight_type="sampling", l2=0)
    errors = [error for error in get_coefficients(model, "std_error").values() if error is not None]
    assert errors == approx(reference.fit(cov_type="HC0", disp=0).bse.T.ravel(), rel=1e-5)


def test_update_keeps_scale_of_sampling_weights(server):
    table = add_sampling_weights(make_table(600, 3), 1e-4)
    first_batch = table[:500]
    second_batch = table[500:].with_columns(pl.col("w") * 3)
    updated = server.update(server.train(first_batch, **WEIGHT_OPTIONS, l2=1), second_batch)

    relative_weights = pl.col("w") / first_batch["w"].mean()
    parent = server.train(first_batch.with_columns(relative_weights), **WEIGHT_OPTIONS, l2=1, weight_type="frequency")
    expected = server.update(parent, second_batch.with_columns(relative_weights))
    assert get_coefficients(updated) == approx(get_coefficients(expected), abs=1e-6)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (make_table(1500, 0, level_counts=[4, 2]), {}),
        (make_table(1500, 0, class_count=3, level_counts=[4]), {}),
        (make_table(1500, 2).select((pl.all() > 0).cast(int)), {}),
        (make_table(1500, 1).with_columns(pl.col("n0").round()), {"weight_type": "frequency"}),
    ],
    ids=["levels", "three classes", "indicators", "explicit"],
)
def test_counts_validate_and_tune_like_their_expanded_rows(server, table, options):
    model = server.train(count_rows(table), **WEIGHT_OPTIONS, **options)
    expected = server.train(table, target="y")
    assert model["training"]["l2"] == approx(expected["training"]["l2"], rel=0.01)
    assert get_validation_metrics(model) == approx(get_validation_metrics(expected), abs=0.02)
    assert get_warnings(model) == get_warnings(expected)


def test_split_counts_of_noise_validate_at_chance_level(server):
    generator = np.random.default_rng(0)
    table = pl.DataFrame({"c": np.char.add("c", (np.arange(2000) % 100).astype(str))})
    counts = count_rows(table.with_columns(y=generator.integers(0, 2, 2000)))
    assert server.train(counts, **WEIGHT_OPTIONS, l2=0.1)["validation"]["auc"] == approx(0.5, abs=0.05)


def test_large_whole_weights_beside_continuous_feature_are_ambiguous(server):
    generator = np.random.default_rng(0)
    table = pl.DataFrame(generator.normal(size=(200, 40))).with_columns(y=np.arange(200) % 2)
    table = table.with_columns(w=generator.integers(500, 3000, 200))
    model = server.train(table, **WEIGHT_OPTIONS)
    assert model["training"]["weight_type"] == "frequency"
    assert get_warnings(model) == {("ambiguous_weights", "w")}
    assert model["validation"]["log_loss"] == approx(np.log(2), abs=0.04)
    assert not server.train(table, **WEIGHT_OPTIONS, weight_type="sampling")["warnings"]
    assert not server.train(table.with_columns(w=4), **WEIGHT_OPTIONS)["warnings"]


def test_weight_type_requires_weight(server):
    response = server.post("/train", make_table(40, 2), target="y", weight_type="sampling")
    assert assert_error_response(response).startswith("conflicting_options")
