"""The checks of promote=auto, and what a new version inherits from the live one."""

import subprocess
import uuid
from datetime import date

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from tests.server import LOGITD_EXECUTABLE, Server, assert_error_response, assert_json_response, build_environment
from tests.tables import get_validation_metrics, get_warnings

CHECK_CODES = ["quality", "labels", "row_count", "features", "leakage"]
NOT_PROMOTED_WARNING = ("not_promoted", None)


def make_customers(row_count=2000, seed=0, class_count=2):
    generator = np.random.default_rng(seed)
    age = generator.uniform(0, 100, row_count).round()
    balance = generator.normal(size=row_count)
    score = (age - 50) / 20 + balance / 2 + generator.logistic(size=row_count)
    columns = {
        "age": age,
        "balance": balance,
        "income": generator.lognormal(8, 1.5, row_count),
        "plan": generator.choice(["basic", "plus", "team"], row_count),
        "y": np.digitize(score, [0] if class_count == 2 else [-1, 1]),
    }
    return pl.DataFrame(columns)


def list_failed_checks(model):
    checks = model["promotion"]["checks"]
    assert [check["code"] for check in checks] == CHECK_CODES
    return [check["code"] for check in checks if not check["passed"]]


def train_live_version(server, table=None, **options):
    return server.train(make_customers() if table is None else table, target="y", name=f"n{uuid.uuid4()}", **options)


def retrain_model(server, live_model, table, **options):
    return server.train(table, target="y", name=live_model["name"], **options)


BAD_COLUMNS = {
    "shuffled labels": ({"y": pl.col("y").shuffle(seed=1)}, "quality"),
    "inverted labels": ({"y": pl.col("y").max() - pl.col("y")}, "labels"),
    "larger unit": ({"age": pl.col("age") / 100}, "features"),
    "smaller unit": ({"balance": pl.col("balance") * 12}, "features"),
    "cents": ({"income": pl.col("income") * 100}, "features"),
    "empty numbers": ({"income": None}, "features"),
    "empty levels": ({"plan": None}, "features"),
    "leak": ({"balance": pl.col("y") + pl.col("balance") / 100}, "leakage"),
}
BAD_RETRAINING_COLUMNS = {
    "threefold scale": ({"age": pl.col("age") * 3}, "features"),
    "constant numbers": ({"income": 3000}, "features"),
    "constant levels": ({"plan": pl.lit("basic")}, "features"),
}


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("case", BAD_COLUMNS | BAD_RETRAINING_COLUMNS)
def test_bad_retraining_is_withheld(server, case, class_count):
    columns, expected_code = (BAD_COLUMNS | BAD_RETRAINING_COLUMNS)[case]
    live_model = train_live_version(server, make_customers(class_count=class_count))
    model = retrain_model(server, live_model, make_customers(seed=1, class_count=class_count).with_columns(**columns))
    assert expected_code in list_failed_checks(model)
    assert f"the check {expected_code} failed" in model["warnings"][-1]["message"]
    assert server.get_model(live_model["name"])["id"] == model["promotion"]["compared_with"] == live_model["id"]


@pytest.mark.parametrize("case", BAD_COLUMNS)
def test_bad_update_is_withheld_and_next_update_builds_on_live_version(server, case):
    columns, expected_code = BAD_COLUMNS[case]
    live_model = train_live_version(server)
    withheld_model = server.update(live_model["name"], make_customers(400, seed=1).with_columns(**columns))
    assert expected_code in list_failed_checks(withheld_model)
    model = server.update(live_model["name"], make_customers(400, seed=2))
    assert (model["parent"], model["live"], model["training"]["rows"]) == (live_model["id"], True, 2400)


def test_small_and_narrow_updates_are_promoted_and_do_not_weaken_the_checks(server):
    name = train_live_version(server)["name"]
    table = make_customers(8000, seed=1)
    for batch in (
        table.filter(pl.col("age") < 6),
        table.filter(y=1).head(100),
        table.head(1),
        table.head(3).with_columns(income=None),
        table.filter(age=50, plan="team"),
        table.filter(pl.col("age").is_between(48, 52)),
    ):
        assert list_failed_checks(server.update(name, batch)) == []
    shuffled_batch = table.tail(200).with_columns(pl.col("y").shuffle(seed=0))
    assert list_failed_checks(server.update(name, shuffled_batch)) == ["quality"]


def test_swapped_pair_of_classes_is_named(server):
    live_model = train_live_version(server, make_customers(class_count=3))
    table = make_customers(seed=1, class_count=3).with_columns(pl.col("y").replace({1: 2, 2: 1}))
    check = retrain_model(server, live_model, table)["promotion"]["checks"][1]
    pair = table.filter(pl.col("y") > 0)
    probabilities = np.array(server.predict_probabilities(live_model, pair))
    expected_auc = roc_auc_score(pair["y"] == 1, probabilities[:, 1] - probabilities[:, 2])
    assert not check["passed"]
    assert f"'1' and '2' worse than chance (AUC {expected_auc:.3f})" in check["detail"]


def test_row_count_and_validation_are_required(server):
    live_model = train_live_version(server, make_customers(1500))
    assert list_failed_checks(retrain_model(server, live_model, make_customers(999, seed=1))) == ["row_count"]
    assert list_failed_checks(retrain_model(server, live_model, make_customers(8, seed=1))) == ["quality", "row_count"]
    assert retrain_model(server, live_model, make_customers(1000, seed=1), validation="none")["live"]


def test_equal_ranking_with_worse_probabilities_is_withheld(server):
    model = retrain_model(server, train_live_version(server), make_customers(seed=1), l2=1e5)
    assert list_failed_checks(model) == ["quality"]


def test_ordinary_changes_are_promoted(server):
    row_index = pl.int_range(pl.len())

    def make_nightly_table(seed):
        day = date(1970 + 10 * seed, 1, 1) + pl.duration(days=row_index % 30)
        return make_customers(seed=seed).with_columns(day=day, flag=(row_index < 2).cast(int))

    live_model = train_live_version(server, make_nightly_table(0))
    for table, options in [
        (make_nightly_table(1).with_columns(income=pl.when(row_index > 0).then("income").otherwise(1e9)), {}),
        (make_nightly_table(2).filter((pl.col("y") == 0) | (row_index % 2 == 0)), {}),
        (make_nightly_table(3).with_columns(flag=(row_index < 300).cast(int)), {}),
        (make_nightly_table(4).with_columns(income=pl.lit("unknown")), {"ignore": "income"}),
    ]:
        assert retrain_model(server, live_model, table, **options)["live"]


def test_leakage_warning_of_unchanged_strong_column_is_not_evidence(server):
    def make_strong_table(seed, error_count):
        is_error = pl.int_range(200) < error_count
        return make_customers(200, seed).with_columns(y=(pl.col("age") > 50) ^ is_error)

    live_model = train_live_version(server, make_strong_table(0, error_count=9))
    table = make_strong_table(1, error_count=0)
    leaking_model = retrain_model(server, live_model, table.with_columns(balance=pl.col("y") + 0.5))
    assert list_failed_checks(leaking_model) == ["leakage"]
    model = retrain_model(server, live_model, table)
    assert ("leakage", "age") in get_warnings(model) - get_warnings(live_model)
    assert model["live"]


def test_rare_value_may_be_absent(server):
    live_model = train_live_version(server, make_customers().with_columns(flag=(pl.int_range(2000) < 2).cast(int)))
    assert retrain_model(server, live_model, make_customers(seed=1).with_columns(flag=0))["live"]


def test_live_version_that_rejects_missing_values_is_compared(server):
    live_model = train_live_version(server, missing="drop")
    table = make_customers(seed=1).with_columns(age=pl.when(pl.int_range(2000) > 5).then("age"), y=1 - pl.col("y"))
    assert list_failed_checks(retrain_model(server, live_model, table)) == ["labels"]


def test_counts_are_evidence_although_the_rows_are_few(server):
    table = pl.DataFrame({"plan": ["a", "a", "b", "b"], "y": [0, 1, 0, 1], "count": [900, 100, 500, 500]})
    live_model = train_live_version(server, table, weight="count")
    model = retrain_model(server, live_model, table.with_columns(y=1 - pl.col("y")), weight="count")
    assert list_failed_checks(model) == ["labels"]


def test_repeated_rows_of_a_group_are_no_additional_evidence(server):
    def make_visits(seed):
        customers = make_customers(60, seed).with_columns(customer_id="C" + pl.int_range(60).cast(str))
        return pl.concat([customers] * 40)

    live_model = train_live_version(server, make_visits(0))
    models = [retrain_model(server, live_model, make_visits(seed)) for seed in range(1, 7)]
    areas = [model["validation"]["auc"] for model in models]
    assert np.diff(areas).min() < -0.06
    assert [list_failed_checks(model) for model in models] == [[]] * len(models)
    inverted_table = make_visits(7).with_columns(y=1 - pl.col("y"))
    assert "labels" in list_failed_checks(retrain_model(server, live_model, inverted_table))


def test_streamed_table_with_rare_class_is_checked(tmp_path):
    table = make_customers(120_000).filter((pl.col("y") == 0) | (pl.int_range(pl.len()) % 1000 == 0))
    with Server(tmp_path, table_memory_mb=0.01) as server:
        live_model = train_live_version(server, table)
        model = retrain_model(server, live_model, table.with_columns(y=1 - pl.col("y")))
        assert model["training"]["passes"]
        assert list_failed_checks(model) == ["labels"]
        assert retrain_model(server, live_model, table)["live"]


def test_import_is_checked(server):
    name = train_live_version(server)["name"]
    table = make_customers(seed=1)
    for source_table, expected_codes in [
        (table.with_columns(pl.col("y").shuffle(seed=0)), ["quality"]),
        (table.with_columns(age=pl.col("age") * 12), ["features"]),
        (table, []),
    ]:
        export = server.http.get(f"/models/{server.train(source_table, target='y')['id']}/export").content
        model = assert_json_response(server.post("/models", export, name=name), 201)
        assert (list_failed_checks(model), model["live"]) == (expected_codes, not expected_codes)


def test_warning_disappears_on_promotion_and_stays_absent(server):
    live_model = train_live_version(server)
    model = retrain_model(server, live_model, make_customers(500))
    assert NOT_PROMOTED_WARNING in get_warnings(model)
    promoted_model = assert_json_response(server.http.post(f"/models/{model['id']}/promote"))
    assert NOT_PROMOTED_WARNING not in get_warnings(promoted_model)
    assert retrain_model(server, live_model, make_customers(100), promote=True)["live"]
    assert NOT_PROMOTED_WARNING not in get_warnings(server.get_model(model))


def test_new_version_keeps_live_threshold(server):
    first_model = train_live_version(server, threshold=0.2)
    table = make_customers(seed=1)
    model = retrain_model(server, first_model, table)
    assert model["threshold"] == 0.2
    assert get_validation_metrics(model) == approx(
        get_validation_metrics(server.train(table, target="y", threshold=0.2))
    )
    assert retrain_model(server, first_model, table, threshold=0.7)["threshold"] == 0.7
    assert server.update(first_model, table)["threshold"] == 0.7
    assert retrain_model(server, first_model, make_customers(class_count=3))["threshold"] is None


def test_update_requires_weight_and_feature_columns(server):
    table = make_customers().with_columns(exposure=0.01)
    name = train_live_version(server, table, weight="exposure")["name"]
    for column in ("exposure", "income"):
        error = assert_error_response(server.post(f"/models/{name}/update", table.drop(column)))
        assert error.startswith("absent_column")
        assert f"'{column}'" in error
    assert server.update(name, table)["live"]


def test_command_line_exits_with_6_and_prints_checks(server, tmp_path):
    name = train_live_version(server)["name"]
    result = subprocess.run(
        [LOGITD_EXECUTABLE, "train", "-", "--target", "y", "--name", name, "--url", server.url],
        input=make_customers(500).write_csv(),
        env=build_environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 6
    assert ["row_count", "FAILED"] in [line.split()[:2] for line in result.stdout.splitlines()]


def test_out_of_time_auc_is_not_compared_with_that_of_random_folds(server):
    table = make_customers().with_row_index("day")
    table = table.with_columns(y=pl.when(pl.col("day") < 1600).then("y").otherwise(1 - pl.col("y")))
    live_model = train_live_version(server, table, ignore="day")
    shuffled = retrain_model(server, live_model, table.with_columns(pl.col("y").shuffle(seed=1)), time="day")
    assert list_failed_checks(shuffled) == ["quality"]
    model = retrain_model(server, live_model, table, time="day")
    assert model["validation"]["auc"] < 0.3 < 0.65 < live_model["validation"]["auc"]
    assert model["live"]
