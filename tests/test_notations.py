"""Indexes, placeholder labels, versions, units and serial dates, which look like other kinds of values."""

from datetime import date, timedelta

import pandas as pd
import polars as pl
import pytest
from pytest import approx

from logitd.tables.cells import TIME_UNIT, parse_number
from logitd.tables.column import Column
from tests.server import assert_error_response
from tests.tables import FIT_OPTIONS, get_warnings, serialize_parquet, serialize_workbook

LABELS = [0, 0, 1, 0, 1, 1, 0, 1] * 5
STEPS = list(range(1, 9)) * 5


def get_feature_types(model):
    return {feature["name"]: feature["type"] for feature in model["features"]}


def assert_same_probabilities(server, model, table, expected_table):
    actual = [row[1] for row in server.predict_probabilities(model, table)]
    assert actual == approx([row[1] for row in server.predict_probabilities(model, expected_table)])


@pytest.mark.parametrize("index_name", [None, "Unnamed: 0"])
@pytest.mark.parametrize("index", [list(range(10)) * 4, pd.date_range("2024-01-01", periods=40)], ids=["rows", "dates"])
def test_unnamed_index_of_a_text_file_is_no_feature(server, index, index_name):
    text = pd.DataFrame({"x": STEPS, "y": LABELS}, index=index).to_csv(index_label=index_name)
    assert list(get_feature_types(server.train(text, **FIT_OPTIONS))) == ["x"]
    column_name = index_name or "unnamed1"
    assert column_name in get_feature_types(server.train(text, features=column_name, **FIT_OPTIONS))


@pytest.mark.parametrize("values", [[0, 1] * 20, [0.5, 1.5, 2.5, 3] * 10, ["a", "b", "c", "d"] * 10])
def test_other_columns_without_a_name_are_features(server, values):
    text = pd.DataFrame({"x": STEPS, "y": LABELS}, index=values).to_csv()
    assert list(get_feature_types(server.train(text, **FIT_OPTIONS))) == ["unnamed1", "x"]


@pytest.mark.parametrize(
    ("classes", "is_reported"),
    [
        (["0", "1", "-"], True),
        (["0", "1", "unknown"], True),
        (["1", "2", "9"], True),
        (["0", "1", "-99"], True),
        (["no", "yes", "--"], True),
        (["7", "8", "9"], False),
        (["1", "4", "9"], False),
        (["1", "2", "3+"], False),
        (["-", "+", "++"], False),
        (["a", "b", "unknown"], False),
        (["-", "yes"], False),
    ],
)
def test_placeholder_among_the_classes_is_reported(server, classes, is_reported):
    table = pl.DataFrame({"x": STEPS, "y": (classes * 20)[:40]})
    assert (("marker_as_level", "y") in get_warnings(server.train(table, **FIT_OPTIONS))) == is_reported


@pytest.mark.parametrize("serialize", [pl.DataFrame.to_dicts, serialize_parquet])
@pytest.mark.parametrize(("label", "expected_word"), [(20, "total"), (0.5, "average")])
def test_summary_row_in_a_typed_format_is_rejected(server, serialize, label, expected_word):
    table = serialize(pl.DataFrame({"x": [*STEPS, 180], "y": [*map(float, LABELS), label]}))
    assert expected_word in assert_error_response(server.post("/train", table, **FIT_OPTIONS))
    assert len(server.train(table, categorical="y", **FIT_OPTIONS)["classes"]) == 3


@pytest.mark.parametrize(
    ("lowest_value", "zero_count", "is_reported"), [(18, 8, True), (18, 100, False), (18, 1, False), (3, 8, False)]
)
def test_rare_zero_far_below_measurements_is_a_possible_sentinel(server, lowest_value, zero_count, is_reported):
    values = [*range(lowest_value, lowest_value + 30)] * 6 + [0] * zero_count
    table = pl.DataFrame({"x": values}).with_columns(y=pl.int_range(pl.len()) % 2)
    assert (("possible_sentinel", "x") in get_warnings(server.train(table, **FIT_OPTIONS))) == is_reported


@pytest.mark.parametrize("labels", [[*LABELS, 2], [0] * 38 + [1, 1, 2]])
def test_class_of_one_row_is_no_summary(server, labels):
    assert server.train(pl.DataFrame({"x": [*STEPS, 4], "y": labels}), **FIT_OPTIONS)["classes"] == [0, 1, 2]


@pytest.mark.parametrize("serialize", [pl.DataFrame.write_csv, pl.DataFrame.to_dicts, serialize_parquet])
@pytest.mark.parametrize(
    ("versions", "expected_warnings"),
    [
        (["3.1", "3.2", "3.10", "3.3"], {("similar_levels", "v")}),
        (["3.1", "3.10"], {("unused_column", "v")}),
        (["3.10", "3.25", "3.5", "4"], set()),
    ],
)
def test_versions_that_are_read_as_equal_numbers_are_reported(server, serialize, versions, expected_warnings):
    table = pl.DataFrame({"v": (versions * 20)[:40], "x": sorted(STEPS), "y": LABELS})
    model = server.train(serialize(table), **FIT_OPTIONS)
    assert get_warnings(model) == expected_warnings
    assert all("'3.1', '3.10'" in warning["message"] for warning in model["warnings"])


@pytest.mark.parametrize(
    ("text", "unit", "expected_value"),
    [
        ("1,200 sq ft", "sq ft", 1200),
        ("12 fl. oz.", "fl. oz", 12),
        ("4.5 mg/100ml", "mg/100ml", 4.5),
        ("90 mL/min/1.73m2", "mL/min/1.73m2", 90),
        ("72/min", "/min", 72),
        ('27"', '"', 27),
        ("CHF 1'200.50", "CHF", 1200.5),
        ("Rs. 40", "Rs", 40),
        ("USD 40", "CHF", None),
        ("SKU 40", "SKU", None),
        ("13:30:00Z", TIME_UNIT, 13.5),
    ],
)
def test_cell_and_column_parsers_agree_on_compound_units(text, unit, expected_value):
    values, invalid_mask = Column(pl.Series([text])).parse_numbers(".", unit)
    assert parse_number(text, ".", unit) == expected_value
    assert (None if invalid_mask[0] else values[0]) == expected_value


@pytest.mark.parametrize("template", ["{} sq ft", "USD {}", '{}"', "{} years old"])
def test_column_with_a_compound_unit_is_numeric(server, template):
    model = server.train(pl.DataFrame({"x": list(map(template.format, STEPS)), "y": LABELS}), **FIT_OPTIONS)
    assert get_feature_types(model) == {"x": "numeric"}


@pytest.mark.parametrize("levels", [("1 very poor", "2 very good"), ("1st class", "2nd class"), ("1 to 4", "5 to 9")])
def test_numbered_phrases_are_levels(server, levels):
    model = server.train(pl.DataFrame({"x": levels * 20, "y": LABELS}), **FIT_OPTIONS)
    assert (get_feature_types(model), model["warnings"]) == ({"x": "categorical"}, [])


@pytest.mark.parametrize("name", ["length_mm", "Length (mm)", "length [mm]"])
def test_model_without_a_unit_accepts_the_unit_in_the_column_name(server, name):
    model = server.train(pl.DataFrame({name: STEPS, "y": LABELS}), **FIT_OPTIONS)
    assert_same_probabilities(server, model, [["4.5 mm"], [2]], [[4.5], [2]])
    assert_same_probabilities(server, model, f"{name}\n4.5 mm\n2mm\n", [[4.5], [2]])
    assert "without a unit" in assert_error_response(server.post("/predict", [["4.5 cm"]], model=model["id"]))
    assert "1,500 mm" in assert_error_response(server.post("/predict", [["1,500 mm"]], model=model["id"]))


def test_date_feature_accepts_serial_dates_near_the_training_range(server):
    days = [date(2024, 3, 1) + timedelta(days=10 * step) for step in STEPS]
    model = server.train(pl.DataFrame({"day": days, "y": LABELS}), **FIT_OPTIONS)
    expected_rows = [["2024-03-15"], ["2024-04-01 12:00"]]
    for table in ("day\n45366\n45383.5\n", serialize_workbook([["day"], [date(2024, 3, 15)], [45383.5]])):
        assert_same_probabilities(server, model, table, expected_rows)
    for table in ("day\n2024\n", "day\n19797\n", "day\n20240315\n", [[45366]]):
        assert "is not a date" in assert_error_response(server.post("/predict", table, model=model["id"]))


def test_units_row_above_a_single_scored_row_is_skipped(server):
    table = pl.DataFrame({"x": STEPS, "z": sorted(STEPS), "g": ["a", "b"] * 20, "y": LABELS})
    model = server.train(table, **FIT_OPTIONS)
    assert_same_probabilities(server, model, "x,z,g\nkg,cm,\n1,2,a\n", [[1, 2, "a"]])
    response = server.post("/predict", "x,z,g\nlow,high,b\n1,2,a\n", model=model["id"])
    assert "'low'" in assert_error_response(response)
