"""Successes out of trials, compared with statsmodels and with the table that has a row for each trial."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit

from tests.server import Server, assert_error_response, assert_json_response
from tests.tables import get_coefficients, get_validation_metrics, get_warnings

OPTIONS = {"target": "s", "trials": "n"}


def make_counts(row_count, seed=0, row_deviation=0.0, max_trials=30):
    random = np.random.default_rng(seed)
    x, z = random.standard_normal((2, row_count)).round(3)
    trials = random.integers(1, max_trials, row_count)
    probabilities = expit(x - 0.3 * z - 0.5 + row_deviation * random.standard_normal(row_count))
    return pl.DataFrame({"x": x, "z": z, "n": trials, "s": random.binomial(trials, probabilities)})


def expand_trials(table):
    rows = table[np.repeat(np.arange(len(table)), table["n"])]
    labels = np.concatenate([np.arange(trials) < successes for trials, successes in table["n", "s"].rows()])
    return rows.drop("n").with_columns(s=labels.astype(int))


def build_glm(table, columns=("x", "z"), **arguments):
    counts = np.column_stack([table["s"], table["n"] - table["s"]])
    design = sm.add_constant(table.select(columns).to_numpy())
    return sm.GLM(counts, design, family=sm.families.Binomial(), **arguments)


def list_coefficients(model, field="coefficient"):
    return list(get_coefficients(model, field).values())


TABLE = make_counts(120)


@pytest.mark.parametrize(
    "target",
    [
        pl.col("s"),
        pl.col("s") / pl.col("n"),
        (pl.col("s") / pl.col("n")).round(2),
        pl.format("{}%", (100 * pl.col("s") / pl.col("n")).round()),
    ],
    ids=["counts", "proportions", "rounded", "percentages"],
)
def test_fit_matches_statsmodels(server, target):
    expected = build_glm(TABLE).fit()
    model = server.train(TABLE.with_columns(s=target), l2=0, **OPTIONS)
    assert list_coefficients(model) == approx(expected.params, abs=1e-6)
    assert list_coefficients(model, "std_error") == approx(expected.bse, rel=1e-5)
    assert [model["training"][key] for key in ("log_likelihood", "aic")] == approx([expected.llf, expected.aic])
    assert model["training"]["rows"] == model["validation"]["rows"] == len(TABLE)
    assert (model["classes"], model["warnings"]) == ([0, 1], [])


def test_frequency_weights_and_offset_match_statsmodels(server):
    table = TABLE.with_columns(w=np.arange(len(TABLE)) % 3 + 1)
    expected = build_glm(table, ["x"], freq_weights=table["w"].to_numpy(), offset=table["z"].to_numpy()).fit()
    model = server.train(table, l2=0, weight="w", offset="z", **OPTIONS)
    assert list_coefficients(model)[:2] == approx(expected.params, abs=1e-6)
    assert list_coefficients(model, "std_error")[:2] == approx(expected.bse, rel=1e-5)
    assert model["training"]["log_likelihood"] == approx(expected.llf)


def test_term_test_and_marginal_effects_match_statsmodels(server):
    model = server.train(TABLE, l2=0, **OPTIONS)
    (effect,) = [effect for effect in model["effects"] if effect["name"] == "z"]
    assert effect["statistic"] == approx(2 * (build_glm(TABLE).fit().llf - build_glm(TABLE, ["x"]).fit().llf), rel=1e-4)
    rows = expand_trials(TABLE)
    expected = sm.Logit(rows["s"].to_numpy(), sm.add_constant(rows["x", "z"].to_numpy())).fit(disp=0).get_margeff()
    assert [effect["effect"] for effect in model["marginal_effects"]] == approx(expected.margeff, rel=1e-4)


def test_clustered_errors_match_statsmodels(server):
    table = make_counts(600, row_deviation=0.8).with_columns(herd=np.arange(600) % 150)
    expected = build_glm(table).fit(cov_type="cluster", cov_kwds={"groups": table["herd"].to_numpy()})
    model = server.train(table, l2=0, group="herd", **OPTIONS)
    assert list_coefficients(model, "std_error") == approx(expected.bse, rel=2e-3)
    assert model["warnings"] == []


def test_sampling_weights_match_statsmodels(server):
    weights = np.random.default_rng(0).uniform(0.5, 3, len(TABLE))
    expected = build_glm(TABLE, var_weights=weights).fit(cov_type="HC0")
    model = server.train(TABLE.with_columns(w=100 * weights), l2=0, weight="w", **OPTIONS)
    assert list_coefficients(model) == approx(expected.params, abs=1e-6)
    assert list_coefficients(model, "std_error") == approx(expected.bse, rel=1e-5)


@pytest.mark.parametrize("options", [{"firth": True}, {"l2": 3}, {"l1": 20}], ids=str)
def test_fit_matches_one_row_for_each_trial(server, options):
    expected = server.train(expand_trials(TABLE), target="s", **options)
    assert get_coefficients(server.train(TABLE, **OPTIONS, **options)) == approx(get_coefficients(expected), abs=1e-4)


def test_curve_recovers_a_quadratic_effect(server):
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, 300)
    table = pl.DataFrame({"x": x, "n": 20, "s": random.binomial(20, expit(x**2 - 1))})
    model = server.train(table, terms="auto", **OPTIONS)
    probabilities = server.predict_probabilities(model, [{"x": -1.5}, {"x": 0}, {"x": 1.5}])
    assert np.array(probabilities)[:, 1] == approx(expit(np.array([1.25, -1, 1.25])), abs=0.04)


def test_rows_without_trials_or_target_are_dropped_and_counted(server):
    unusable_rows = pl.DataFrame({"x": [1.0] * 3, "z": [1.0] * 3, "n": [0, None, 4], "s": [0, 2, None]})
    table = pl.concat([unusable_rows, TABLE])
    model = server.train(table, l2=0, **OPTIONS)
    assert list_coefficients(model) == approx(build_glm(TABLE).fit().params, abs=1e-6)
    assert (model["training"]["rows"], model["training"]["dropped_rows"]) == (len(TABLE), 3)
    evaluation = server.evaluate(model, table)
    assert (evaluation["rows"], evaluation["dropped_rows"]) == (len(TABLE), 3)


@pytest.mark.parametrize(
    ("is_proportion", "successes", "trials"),
    [
        (False, "6", "5"),
        (False, "1", "0"),
        (False, "-1", "5"),
        (False, "2.5", "5"),
        (False, "0.5", "4"),
        (False, "1", "-5"),
        (False, "1", "2.5"),
        (False, "1", "many"),
        (False, "some", "5"),
        (True, "1.2", "5"),
        (True, "0.5", "3"),
    ],
)
def test_invalid_row_names_both_columns(server, is_proportion, successes, trials):
    table = TABLE.with_columns(s=pl.col("s") / pl.col("n")) if is_proportion else TABLE
    text = f"{table.write_csv()}0.1,0.2,{trials},{successes}\n{table.write_csv(include_header=False)}"
    error = assert_error_response(server.post("/train", text, **OPTIONS))
    assert all(part in error for part in ("bad_value", "'s'", "'n'", "row 121"))


def test_target_of_proportions_without_trials_names_the_option(server):
    table = TABLE.with_columns(s=pl.col("s") / pl.col("n"))
    assert "trials" in assert_error_response(server.post("/train", table, target="s"))


def test_correlated_trials_stay_in_one_fold(server):
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.standard_normal((150, 60))).with_columns(
        n=40, s=random.binomial(40, random.beta(0.5, 0.5, 150))
    )
    assert server.train(table, **OPTIONS)["validation"]["auc"] < 0.58


def test_small_table_of_category_totals_is_validated_by_trial(server):
    table = pl.DataFrame({"arm": ["control", "treated"], "n": [1000, 1000], "s": [200, 400]})
    model = server.train(table, **OPTIONS)
    assert (model["training"]["rows"], model["validation"]["rows"]) == (2, 2000)
    assert np.array(server.predict_probabilities(model, table["arm",]))[:, 1] == approx([0.2, 0.4], abs=0.01)


def test_few_dose_levels_get_the_auc_of_all_trials(server):
    doses = np.linspace(-3, 3, 8)
    table = pl.DataFrame({"dose": doses, "n": 60, "s": np.rint(60 * expit(doses))})
    model = server.train(table, **OPTIONS)
    assert model["validation"]["auc"] == approx(server.evaluate(model, table)["auc"], abs=0.01)


def test_boundary_plot_draws_rows_with_trials(server):
    path = f"/models/{server.train(TABLE, **OPTIONS)['id']}/plots/boundary.svg"
    response = server.post(path, TABLE)
    assert response.status_code == 200
    assert response.content != server.http.get(path).content


def test_evaluation_and_update_match_one_row_for_each_trial(server):
    new_rows = make_counts(80, seed=1)
    model = server.train(TABLE, l2=1, **OPTIONS)
    expected_model = server.train(expand_trials(TABLE), target="s", l2=1)
    evaluation = server.evaluate(model, new_rows)
    expected = server.evaluate(expected_model, expand_trials(new_rows))
    assert evaluation["confusion_matrix"] == expected["confusion_matrix"]
    assert [evaluation["auc"], evaluation["log_loss"]] == approx([expected["auc"], expected["log_loss"]], rel=1e-5)

    updated_model = server.update(model, new_rows)
    expected_update = server.update(expected_model, expand_trials(new_rows))
    assert get_coefficients(updated_model) == approx(get_coefficients(expected_update), abs=1e-4)
    assert updated_model["training"]["rows"] == 200
    error = assert_error_response(server.post(f"/models/{model['id']}/update", new_rows.drop("n")))
    assert "absent_column" in error and "'n'" in error


def test_batch_of_zeros_and_ones_is_read_as_in_training(server):
    rows = [{"x": 0, "z": 0, "n": 10, "s": 1}, {"x": 1, "z": 0, "n": 10, "s": 0}]
    proportions = TABLE.with_columns(s=pl.col("s") / pl.col("n"))
    for table, expected_successes in ((TABLE, 1), (proportions, 10)):
        export = server.http.get(f"/models/{server.train(table, **OPTIONS)['id']}/export").json()
        imported_model = assert_json_response(server.http.post("/models", json=export), 201)
        assert sum(server.evaluate(imported_model, rows)["confusion_matrix"][1]) == expected_successes


def test_promotion_accepts_new_counts_and_rejects_swapped_outcomes(server):
    server.train(make_counts(300, row_deviation=1), name="counts", **OPTIONS)
    table = make_counts(300, seed=1, row_deviation=1)
    assert server.train(table, name="counts", **OPTIONS)["live"]
    assert not server.train(table.with_columns(s=pl.col("n") - pl.col("s")), name="counts", **OPTIONS)["live"]


def test_overdispersion_warning_names_robust_covariance(server):
    model = server.train(make_counts(120, row_deviation=0.8), l2=0, **OPTIONS)
    assert get_warnings(model) == {("overdispersion", "n")}
    assert "covariance=robust" in model["warnings"][0]["message"]


def test_streamed_partitions_share_one_decision_on_proportions(server, tmp_path):
    table = make_counts(2000, max_trials=4).with_columns(s=pl.col("s") / pl.col("n")).sort("s")
    (tmp_path / "counts").mkdir()
    for index, partition in enumerate(table.iter_slices(250)):  # the last partition has only the proportion 1
        partition.write_parquet(tmp_path / "counts" / f"{index}.parquet")
    with Server(tmp_path, data_roots=tmp_path / "counts", table_memory_mb=0.001) as streaming_server:
        model = streaming_server.train(None, source="*.parquet", **OPTIONS)
    expected = server.train(table, **OPTIONS)
    assert model["training"]["passes"]
    assert get_coefficients(model) == approx(get_coefficients(expected), abs=1e-6)
    assert get_validation_metrics(model) == approx(get_validation_metrics(expected), abs=1e-5)


@pytest.mark.parametrize("missing_value", [0, 1])
def test_missing_values_do_not_apply_to_counts_of_0_or_1(server, missing_value):
    table = pl.concat(
        [TABLE, TABLE.head(1).with_columns(x=float(missing_value)), TABLE.head(1).with_columns(s=-9)],
        how="vertical_relaxed",
    )
    assert missing_value in table["s"] and 1 in table["n"]
    model = server.train(table, l2=0, missing="drop", missing_values=f"{missing_value},-9", **OPTIONS)
    assert list_coefficients(model) == approx(build_glm(TABLE).fit().params, abs=1e-6)
    assert server.evaluate(model, TABLE)["rows"] == len(TABLE)
    assert server.update(model, TABLE)["training"]["rows"] == 2 * len(TABLE)
