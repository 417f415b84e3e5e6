"""Repeated identifiers: which role they get, and the grouped folds of validation and tuning."""

import numpy as np
import polars as pl
import pytest
from pytest import approx

from logitd.discovery.column_profiles import has_id_word
from tests.server import Server, assert_error_response, assert_json_response
from tests.tables import get_coefficients, get_validation_metrics, get_warnings, make_table


def make_repeated_noise(subject_count, repeat_count, column_count=40):
    """Return `repeat_count` copies of each subject's row, whose label is independent of its features."""
    generator = np.random.default_rng(0)
    subjects = pl.DataFrame(generator.normal(size=(subject_count, column_count)).round(3))
    subjects = subjects.with_columns(user_id=np.arange(subject_count), y=generator.integers(0, 2, subject_count))
    return pl.concat([subjects] * repeat_count)


def get_feature_types(model):
    return {feature["name"]: feature["type"] for feature in model["features"]}


@pytest.mark.parametrize(
    "name", ["id", "Patient ID", "customerID", "idNumber", "user_id_2", "UUID", "用户ID", "userid"]
)
def test_name_has_id_word(name):
    assert has_id_word(name)


@pytest.mark.parametrize("name", ["paid", "COVID", "fluid", "idle", "IDH1", "idée", "width", "copy_number", "Index"])
def test_name_has_no_id_word(name):
    assert not has_id_word(name)


@pytest.mark.parametrize(
    ("repeat_count", "column_count", "identifier"),
    [(6, 40, pl.col("user_id")), (80, 40, pl.format("U{}", "user_id")), (2, 500, pl.col("user_id") * 1.0)],
    ids=["integers", "text in a large table", "floats in a wide table"],
)
def test_repeated_noise_validates_at_chance_level(server, repeat_count, column_count, identifier):
    table = make_repeated_noise(150, repeat_count, column_count).with_columns(user_id=identifier)
    model = server.train(table, target="y")
    validation = model["validation"]
    assert (validation["group"], validation["method"], validation["rows"]) == ("user_id", "5-fold", len(table))
    assert validation["auc"] == approx(0.5, abs=0.13)
    assert validation["log_loss"] == approx(np.log(2), abs=0.04)
    assert model["training"]["l2"] > 20 * repeat_count
    assert "user_id" not in get_feature_types(model)
    assert get_warnings(model) == {("unused_column", "user_id")}


@pytest.mark.parametrize(
    ("options", "expected_type", "expected_group", "expected_warning"),
    [
        ({"ignore": "user_id"}, None, "user_id", "repeated_identifier"),
        ({"features": "column_0"}, None, "user_id", "repeated_identifier"),
        ({"features": "column_0,user_id"}, "numeric", None, None),
        ({"numeric": "user_id"}, "numeric", None, None),
        ({"categorical": "user_id"}, "categorical", None, "leakage"),
        ({"group": "none"}, None, None, "unused_column"),
        ({"group": "USER_ID"}, None, "user_id", None),
        ({"group": "column_1"}, None, "column_1", "unused_column"),
        ({"group": "user_id", "features": "column_0,user_id"}, "numeric", "user_id", None),
    ],
    ids=str,
)
def test_options_override_role(server, options, expected_type, expected_group, expected_warning):
    model = server.train(make_repeated_noise(40, 5, 2), target="y", l2=1, **options)
    assert get_feature_types(model).get("user_id") == expected_type
    assert model["validation"]["group"] == expected_group
    assert {column: code for code, column in get_warnings(model)}.get("user_id") == expected_warning


@pytest.mark.parametrize(("store_count", "expected_type"), [(30, "categorical"), (31, "unused")])
def test_identifier_with_20_rows_for_each_value_is_categorical(server, store_count, expected_type):
    table = make_table(600, 2).with_columns(store_id=np.arange(600) % store_count)
    model = server.train(table, target="y")
    assert get_feature_types(model).get("store_id", "unused") == expected_type
    assert model["validation"]["group"] == ("store_id" if expected_type == "unused" else None)
    preview = assert_json_response(server.post("/preview", table, target="y"))
    assert preview["columns"][-1]["type"] == expected_type


def test_counts_are_rows_of_an_identifier(server):
    rows = [{"store_id": store, "y": label, "n": 20 + store * label} for store in range(8) for label in (0, 1)]
    assert get_feature_types(server.train(rows, target="y", weight="n")) == {"store_id": "categorical"}


def test_fractions_and_constants_are_no_identifiers(server):
    table = make_table(200, 1).with_columns(id_score=np.arange(200) % 50 / 4, tenant_id=pl.lit("a"))
    model = server.train(table, target="y")
    assert get_feature_types(model) == {"n0": "numeric", "id_score": "numeric"}
    assert model["validation"]["group"] is None


def test_outermost_of_nested_identifiers_is_the_group(server):
    row_indices = np.arange(240)
    table = make_table(240, 2).with_columns(visit_id=row_indices // 2, patient_id=row_indices // 8)
    model = server.train(table, target="y")
    assert model["validation"]["group"] == "patient_id"
    assert list(get_feature_types(model)) == ["n0", "n1"]


@pytest.mark.parametrize(("site_count", "expected_method"), [(1, None), (2, "2-fold"), (3, "3-fold"), (9, "5-fold")])
def test_fold_count_depends_on_group_count(server, site_count, expected_method):
    table = make_table(180, 2).with_columns(site=np.arange(180) % site_count)
    validation = server.train(table, target="y", group="site")["validation"]
    assert (validation["method"] if validation else None) == expected_method


def test_row_with_missing_group_is_its_own_group(server):
    table = make_table(100, 2).with_columns(site=pl.Series([None, "NA"] * 50))
    validation = server.train(table, target="y", group="site")["validation"]
    assert (validation["method"], validation["rows"]) == ("5-fold", 100)


def test_model_covariance_with_group_gets_a_warning(server):
    table = make_repeated_noise(40, 5, 2)
    model = server.train(table, target="y", l2=0, covariance="model")
    assert ("unadjusted_errors", "user_id") in get_warnings(model)
    assert ("unadjusted_errors", "user_id") not in get_warnings(server.update(model, table.drop("user_id")))


@pytest.mark.parametrize(("group", "expected_code"), [("y", "conflicting_options"), ("absent", "unknown_column")])
def test_invalid_group_is_rejected(server, group, expected_code):
    error = assert_error_response(server.post("/train", make_table(40, 2), target="y", group=group))
    assert error.startswith(expected_code)


def test_grouped_folds_do_not_depend_on_partitions(server, tmp_path):
    row_indices = np.arange(900)
    table = make_table(900, 3).with_columns(user_id=row_indices % 130, store_id=row_indices % 7)
    (tmp_path / "data").mkdir()
    for index, (partition, dtype) in enumerate(zip(table.iter_slices(300), [int, float, str], strict=True)):
        partition.with_columns(pl.col("user_id").cast(dtype)).write_parquet(tmp_path / "data" / f"{index}.parquet")
    with Server(tmp_path / "server", data_roots=tmp_path / "data", table_memory_mb=0.001) as streaming_server:
        model = streaming_server.train(None, source="*.parquet", target="y")
    expected_model = server.train(table.reverse(), target="y")
    assert model["training"]["passes"]
    assert model["validation"]["group"] == "user_id"
    assert get_validation_metrics(model) == approx(get_validation_metrics(expected_model), abs=1e-5)
    assert get_coefficients(model) == approx(get_coefficients(expected_model), abs=1e-6)
