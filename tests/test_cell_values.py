"""Cells whose text, precision or unit decides their value: levels, targets, measurements, times and tiny numbers."""

import json
import sqlite3
from contextlib import closing
from datetime import time, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

from logitd.tables.cells import TIME_UNIT, parse_number
from logitd.tables.column import Column
from tests.server import assert_error_response, assert_json_response
from tests.tables import FIT_OPTIONS, get_coefficients, get_warnings, serialize_parquet

UNPENALIZED_OPTIONS = FIT_OPTIONS | {"l2": 0}
LABELS = [0, 0, 1, 0, 1, 1, 0, 1] * 5
STEPS = list(range(1, 9)) * 5


def make_two_level_table(low_level, high_level, dtype=None):
    """Return a table in which y is 1 for a quarter of the rows of `low_level`, and three quarters of `high_level`."""
    cells = pl.Series([low_level] * 20 + [high_level] * 20, dtype=dtype)
    return pl.DataFrame({"x": cells, "y": [1, 0, 0, 0] * 5 + [1, 1, 1, 0] * 5})


def predict_positive(server, model, table):
    return [row[1] for row in server.predict_probabilities(model, table)]


def infer_float32(server, model, values):
    """Send `values` as a binary FP32 tensor, and return the probabilities of the second class."""
    data = np.array(values, np.float32).tobytes()
    tensor = {"name": "x", "datatype": "FP32", "shape": [len(values)], "parameters": {"binary_data_size": len(data)}}
    header = json.dumps({"inputs": [tensor]}).encode()
    headers = {"inference-header-content-length": str(len(header))}
    response = server.http.post(f"/v2/models/{model['id']}/infer", content=header + data, headers=headers)
    return assert_json_response(response)["outputs"][1]["data"][1::2]


def get_warning_message(model, code):
    return " ".join(warning["message"] for warning in model["warnings"] if warning["code"] == code)


def test_levels_that_differ_in_trailing_zeros_are_distinct(server):
    table = make_two_level_table("3.1", "3.10")
    model = server.train(table, categorical="x", **UNPENALIZED_OPTIONS)
    assert model["features"][0]["levels"] == ["3.1", "3.10"]
    assert ("similar_levels", "x") in get_warnings(model)
    for body in ([{"x": "3.1"}, {"x": "3.10"}], "x\n3.1\n3.10\n", "3.1\n3.10\n", "3.1,0\n3.10,1\n"):
        assert predict_positive(server, model, body) == approx([0.25, 0.75])
    assert assert_error_response(server.post("/predict", [{"x": 3.1}], model=model["id"])).startswith("ambiguous_level")

    sql = server.http.get(f"/models/{model['id']}/export", params={"format": "sql"}).text
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE input AS SELECT '3.1' AS x UNION ALL SELECT '3.10'")
        assert [row[-1] for row in database.execute(sql)] == approx([0.25, 0.75])


def test_number_matches_the_only_level_of_its_value(server):
    model = server.train(make_two_level_table("20.0", "3.10"), categorical="x", **UNPENALIZED_OPTIONS)
    assert model["features"][0]["levels"] == ["3.10", "20"]
    parquet = serialize_parquet(pl.DataFrame({"x": [20, 3.1]}, strict=False))
    for body in ([[20], [3.1]], [["20.00"], ["3.100"]], "x\n20\n3.1\n", parquet):
        assert predict_positive(server, model, body) == approx([0.25, 0.75])


def test_update_adds_a_level_that_differs_in_trailing_zeros(server):
    model = server.train(make_two_level_table("3.1", "3.9"), categorical="x", **FIT_OPTIONS)
    assert server.update(model, make_two_level_table("3.1", "3.10"))["features"][0]["levels"] == ["3.1", "3.9", "3.10"]
    assert server.update(model, make_two_level_table("3.10", "3.90"))["features"][0]["levels"] == ["3.1", "3.9"]


@pytest.mark.parametrize("has_header", [True, False])
def test_classes_that_differ_in_trailing_zeros_are_distinct(server, has_header):
    body = make_two_level_table("3.1", "3.10").select("y", "x").write_csv(include_header=has_header)
    model = server.train(body, **({"target": "x"} if has_header else {}))
    assert model["classes"] == ["3.1", "3.10"]
    assert server.evaluate(model, body)["confusion_matrix"] == [[15, 5], [5, 15]]


def test_float32_values_match_levels(server):
    model = server.train(make_two_level_table(0.1, 0.7), categorical="x", **UNPENALIZED_OPTIONS)
    narrow_table = pl.DataFrame({"x": [0.1, 0.7]}).cast(pl.Float32)
    assert infer_float32(server, model, [0.1, 0.7]) == approx([0.25, 0.75])
    for body in (serialize_parquet(narrow_table), serialize_parquet(narrow_table.cast(pl.Float64))):
        assert predict_positive(server, model, body) == approx([0.25, 0.75])


@pytest.mark.parametrize("missing_number", [-999.9, 1e20])
def test_float32_values_match_missing_values(server, missing_number):
    table = pl.DataFrame({"x": [*STEPS[:-3], *[missing_number] * 3], "y": LABELS}, schema_overrides={"x": pl.Float32})
    model = server.train(serialize_parquet(table), missing_values=str(missing_number), **FIT_OPTIONS)
    assert model["features"][0]["missing"] == 3
    assert infer_float32(server, model, [missing_number]) == approx(predict_positive(server, model, [[None]]))


def test_integer_in_missing_values_matches_its_neighbor_only_in_float32():
    for dtype, expected_null_count in ((pl.Float64, 1), (pl.Float32, 2)):
        column = Column(pl.Series([99_999_999, 100_000_000], dtype=dtype), ["99999999"])
        assert column.cells.null_count() == expected_null_count


@pytest.mark.parametrize(("false_level", "true_level"), [("f", "t"), ("N", "Y")])
def test_booleans_match_single_letter_levels_and_classes(server, false_level, true_level):
    table = make_two_level_table(false_level, true_level)
    model = server.train(table, **UNPENALIZED_OPTIONS)
    for body in ([[False], [True]], "x\nFalse\nTRUE\n"):
        assert predict_positive(server, model, body) == approx([0.25, 0.75])
    class_model = server.train(table, target="x")
    assert server.evaluate(class_model, [{"y": 0, "x": False}, {"y": 1, "x": True}])["accuracy"] == 1


def test_false_does_not_match_the_level_for_female(server):
    model = server.train(make_two_level_table("F", "M"), **FIT_OPTIONS)
    assert server.predict(model, [[False]])[0]["warnings"][0]["code"] == "unseen_level"


def test_period_is_missing_among_numbers_and_labels(server):
    table = pl.DataFrame({"x": [*map(str, STEPS), ".", "1"], "y": [*map(str, LABELS), "1", "."]})
    for options in ({}, {"categorical": "x"}):
        model = server.train(table, **FIT_OPTIONS | options)
        assert (model["classes"], model["training"]["dropped_rows"], model["features"][0]["missing"]) == ([0, 1], 1, 1)
        assert server.predict(model, [["."]]) == server.predict(model, [[None]])


def test_period_is_an_unseen_level_if_training_had_none(server):
    model = server.train(make_two_level_table("a", "b"), **FIT_OPTIONS)
    assert server.predict(model, [["."]]) == server.predict(model, [["c"]])


@pytest.mark.parametrize(
    ("labels", "expected_word"),
    [
        ([0.05, 0.1, 0.25, 0.4, 0.55, 0.7, 0.9, 0.95], "proportions"),
        (["0%", "20%", "45%", "100%"] * 10, "proportions"),
        ([0, 1, 3, 6, 9, 13, 17, 20], "counts"),
    ],
)
def test_target_of_proportions_or_counts_is_rejected(server, labels, expected_word):
    table = pl.DataFrame({"x": range(len(labels)), "y": labels})
    error = assert_error_response(server.post("/train", table, **FIT_OPTIONS))
    assert error.startswith("not_classes")
    assert expected_word in error
    assert len(server.train(table, categorical="y", **FIT_OPTIONS)["classes"]) == len(set(labels))


@pytest.mark.parametrize(
    ("target", "labels", "is_reported"),
    [
        ("y", np.random.default_rng(0).poisson(2, 300), True),
        ("successes", list(range(6)) * 10, True),
        ("y", [0, 0.5, 1] * 10, True),
        ("y", list(range(10)) * 10, False),
        ("y", [1, 2, 3, 4] * 30 + [5], False),
        ("y", [101, 205, 310, 400] * 10, False),
    ],
)
def test_target_that_may_be_a_count_gets_a_warning(server, target, labels, is_reported):
    table = pl.DataFrame({"x": range(len(labels)), target: pl.Series(labels, strict=False)})
    model = server.train(table, **FIT_OPTIONS | {"target": target})
    assert (("numeric_target", target) in get_warnings(model)) == is_reported


@pytest.mark.parametrize(
    ("text", "decimal", "unit", "expected_value"),
    [
        ("71 kg", ".", "kg", 71),
        ("1.071,5kg", ",", "kg", 1071.5),
        ("\u22125 °C", ".", "°C", -5),
        ("80\u00a0m2", ".", "m2", 80),
        ("5.5 mg/dL", ".", "mg/dL", 5.5),
        ("1 year", ".", "years", 1),
        ("71", ".", "kg", 71),
        ("71 lb", ".", "kg", None),
        ("5 ms", ".", "m", None),
        ("$71", ".", "kg", None),
        ("71 kg", ".", "", None),
        ("13:30", ".", TIME_UNIT, 13.5),
        ("1:30:00 p.m.", ",", TIME_UNIT, 13.5),
        ("12:15 AM", ".", TIME_UNIT, 0.25),
        ("9am", ".", TIME_UNIT, 9),
        ("13.5", ".", TIME_UNIT, 13.5),
        ("13:75", ".", TIME_UNIT, None),
        ("13:30 PM", ".", TIME_UNIT, None),
        ("13:30", ".", "", None),
    ],
)
def test_cell_and_column_parsers_agree_on_units_and_times(text, decimal, unit, expected_value):
    values, invalid_mask = Column(pl.Series([text])).parse_numbers(decimal, unit)
    assert parse_number(text, decimal, unit) == expected_value
    assert (None if invalid_mask[0] else values[0]) == expected_value


@pytest.mark.parametrize("template", ["{}.5 kg", "{},5kg"])
def test_numbers_with_a_unit_give_the_model_of_plain_numbers(server, template):
    options = FIT_OPTIONS | {"missing_values": "8.5"}
    expected = server.train(pl.DataFrame({"x": np.add(STEPS, 0.5), "y": LABELS}), **options)
    model = server.train(pl.DataFrame({"x": list(map(template.format, STEPS)), "y": LABELS}), **options)
    assert model["features"][0]["unit"] == "kg"
    assert get_coefficients(model) == approx(get_coefficients(expected))
    assert predict_positive(server, model, [["3 kg"], [3]]) == approx(predict_positive(server, expected, [[3], [3]]))
    assert "in kg" in assert_error_response(server.post("/predict", [["3 lb"]], model=model["id"]))


@pytest.mark.parametrize(
    ("cells", "expected_code", "expected_text"),
    [
        ([f"{step} {'kg' if step > 3 else 'lb'}" for step in STEPS], "mixed_column", "'kg', 'lb'"),
        ([f"{index} {'kg' if index > 9 else 'lb'}" for index in range(40)], "unused_column", "'kg', 'lb'"),
        ([f"{step}.5k" if step > 3 else f"{step}00" for step in STEPS], "mixed_column", "'k', 'no unit'"),
    ],
)
def test_mixed_units_are_named(server, cells, expected_code, expected_text):
    model = server.train(pl.DataFrame({"x": cells, "z": STEPS, "y": LABELS}), **FIT_OPTIONS)
    assert expected_text in get_warning_message(model, expected_code)


@pytest.mark.parametrize("levels", [("1st", "2nd"), ("4th", "5th"), ("4G", "5G"), ("1a", "1b"), ("3 May", "4 May")])
def test_ordinals_and_codes_are_levels(server, levels):
    model = server.train(make_two_level_table(*levels), **FIT_OPTIONS)
    assert (model["features"][0]["levels"], model["warnings"]) == (list(levels), [])


def test_times_of_day_score_the_same_from_every_format(server):
    times = [time(8 + step, 30) for step in STEPS]
    hours_table = pl.DataFrame({"x": np.add(STEPS, 8.5), "y": LABELS})
    expected = predict_positive(server, server.train(hours_table, **FIT_OPTIONS), hours_table)
    bodies = [
        serialize_parquet(hours_table.with_columns(x=pl.Series(times))),
        hours_table.with_columns(x=pl.Series([f"{value:%H:%M}" for value in times])),
        [{"x": f"{value:%I:%M %p}", "y": label} for value, label in zip(times, LABELS, strict=True)],
    ]
    durations = serialize_parquet(pl.DataFrame({"x": [timedelta(hours=8.5 + step) for step in STEPS]}))
    for training_body in bodies:
        model = server.train(training_body, **FIT_OPTIONS)
        assert (model["features"][0]["type"], model["features"][0]["unit"]) == ("numeric", "h:mm")
        for body in (*bodies, durations, hours_table):
            assert predict_positive(server, model, body) == approx(expected)


def test_model_of_times_on_the_workbook_epoch_accepts_time_cells(server):
    model = server.train(pl.DataFrame({"x": [f"1899-12-31 0{step}:30" for step in STEPS], "y": LABELS}), **FIT_OPTIONS)
    expected = predict_positive(server, model, [["1899-12-31 03:30"]])
    assert predict_positive(server, model, serialize_parquet(pl.DataFrame({"x": [time(3, 30)]}))) == approx(expected)


@pytest.mark.parametrize(("offset", "scale"), [(0, 5e-324), (0, 1e-310), (1e-300, 1e-312)])
def test_column_with_a_subnormal_range_is_rejected(server, offset, scale):
    table = pl.DataFrame({"x": [offset + step * scale for step in STEPS], "y": LABELS})
    assert "column 'x' vary by under" in assert_error_response(server.post("/train", table, **FIT_OPTIONS))


def test_subnormal_number_or_weight_among_others_counts_as_zero(server):
    def fit_coefficients(first_value):
        table = pl.DataFrame({"x": [1.0, first_value, *STEPS[2:]], "w": [first_value] + [1.0] * 39, "y": LABELS})
        return get_coefficients(server.train(table, weight="w", **UNPENALIZED_OPTIONS))

    assert fit_coefficients(5e-324) == approx(fit_coefficients(0.0))
    table = pl.DataFrame({"x": STEPS, "w": 1e-310, "y": LABELS})
    assert assert_error_response(server.post("/train", table, weight="w", **FIT_OPTIONS)).startswith("empty_table")
